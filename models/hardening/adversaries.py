"""The attacks and corruptions that training runs against.

An attack keeps each shape's last perturbation and continues from it in the next epoch, so that one
step does the work of many (ATTA: Zheng et al., 2020). It keeps them in a buffer, which the training
checkpoint stores.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.pgd.direction import SteepestAscent
from meshwb.core.attacks.projection import BudgetProjection
from meshwb.core.evaluation.budget import Budget
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.ops.spline import Spline
from meshwb.core.transforms.config import CORRUPTION_LEVELS, CORRUPTIONS
from meshwb.core.transforms.corruptions import corrupt
from meshwb.models.hardening.batches import Batch, draw_streams, to_clouds
from meshwb.models.hardening.config import HardenSettings, Threat

HANDLES = 256
"""The control points of a smooth deformation, which lie about 0.25 apart in the unit ball."""
STEP_SIZE = 1.0
"""The length of a batch's steps together, as a share of the budget."""
INITIAL_SIZE = 0.6
MIN_SIZE = 0.1
"""A shape's first and smallest smooth deformation, as shares of the limit."""
ADAPTATION_RATE = 0.43
"""The difference between the logarithms of that size after a right and after a wrong answer."""

Gradient = Callable[[Tensor], Tensor]
"""Maps a batch's shifts (B, V, 3) to the gradient (B, V, 3) of the attack's objective there."""


class Adversary(nn.Module):
    """Perturbs training shapes, called as `adversary(batch, gradient, strength) -> shapes`."""

    def adapt(self, rows: Tensor, is_correct: Tensor) -> None:
        """Learn which (B,) of the perturbed shapes at `rows` (B,) the victim got right."""


class SmoothAdversary(Adversary):
    """Projected gradient ascent on a smooth field, within a limit on the RMS shift.

    All shapes share the handles, so a stored field applies to any subset of a cloud's points.
    Each shape has its own size of deformation, which follows its distance from the decision
    boundary (instance-adaptive training: Balaji, Goldstein and Hoffman, 2019).
    """

    handle_shifts: Tensor
    sizes: Tensor

    def __init__(self, settings: HardenSettings, shapes: int, device: torch.device) -> None:
        super().__init__()
        self._budget = Budget(rms_shift=settings.deformation)
        self._steps = settings.attack_steps
        self._fooled_share = settings.fooled_share
        grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 21)] * 3)
        spline = Spline.from_points(grid[grid.norm(dim=1) < 0.95][None], HANDLES)
        self._spline = spline.to(device, torch.float32)
        self.register_buffer("handle_shifts", torch.zeros(shapes, 3, HANDLES, device=device))
        self.register_buffer("sizes", torch.full((shapes,), INITIAL_SIZE, device=device))

    def forward(self, batch: Batch, gradient: Gradient, strength: float) -> MeshBatch:
        """Return the batch's shapes, each deformed by the fraction `strength` of its size."""
        clean = batch.shapes
        # Applying the spline's inverse to the handles costs far less than to every point's basis.
        inverse = self._spline.inverse[0]
        basis = self._spline.basis_at(clean.vertices.flatten(0, 1)[None])
        field = HandleField(basis.view(len(clean), -1, len(inverse)))
        projection = BudgetProjection(self._budget, clean)
        scales = strength * self.sizes[batch.rows, None, None]

        def interpolate(handles: Tensor) -> Tensor:
            return field.vertex_shifts(handles @ inverse.T)

        def fill(handles: Tensor) -> Tensor:
            usage = projection.usage(interpolate(handles))
            return handles / usage.clamp_min(1e-6)[:, None, None]

        handles = fill(self.handle_shifts[batch.rows])
        for _ in range(self._steps):
            ascent = field.handle_gradient(gradient(scales * interpolate(handles))) @ inverse
            ascent = nn.functional.normalize(ascent.flatten(1)).view_as(handles)
            handles = fill(handles + STEP_SIZE / math.sqrt(self._steps) * fill(ascent))
        self.handle_shifts[batch.rows] = handles
        return clean.with_vertices(clean.vertices + scales * interpolate(handles))

    def adapt(self, rows: Tensor, is_correct: Tensor) -> None:
        """Enlarge the deformations that the victim withstood, and shrink the others.

        The two factors balance when a shape fools the victim in `fooled_share` of the epochs.
        """
        factors = (ADAPTATION_RATE * (self._fooled_share - (~is_correct).float())).exp()
        self.sizes[rows] = (self.sizes[rows] * factors).clamp(MIN_SIZE, 1)


class BudgetAdversary(Adversary):
    """Projected gradient ascent on each point or vertex, with the steps and projection of `pgd`."""

    shifts: Tensor

    def __init__(
        self, settings: HardenSettings, shapes: int, vertices: int, device: torch.device
    ) -> None:
        super().__init__()
        self._budget = settings.effective_budget
        self._steps = settings.attack_steps
        shifts = torch.zeros(shapes, vertices, 3, dtype=torch.float16, device=device)
        self.register_buffer("shifts", shifts)

    def forward(self, batch: Batch, gradient: Gradient, strength: float) -> MeshBatch:
        """Return the batch's shapes, perturbed by the fraction `strength` of the budget."""
        clean = batch.shapes
        budget = self._budget
        if budget.l2 is not None:
            budget = budget.model_copy(update={"l2": budget.l2 * math.sqrt(batch.density)})
        project = BudgetProjection(budget, clean)
        ascend = SteepestAscent(budget, clean)
        places = batch.rows[:, None], batch.columns
        shifts = self.shifts[places].to(clean.vertices)
        for _ in range(self._steps):
            step = ascend(gradient(strength * shifts))
            shifts = project(shifts + STEP_SIZE / math.sqrt(self._steps) * step)
        self.shifts[places] = shifts.half()
        return clean.with_vertices(clean.vertices + strength * shifts)


class Corrupter(Adversary):
    """Applies one of ModelNet-C's corruptions, at one of its levels, both chosen at random."""

    def forward(self, batch: Batch, gradient: Gradient, strength: float) -> MeshBatch:
        """Return the batch's clouds, corrupted. They may have another number of points."""
        corruption = CORRUPTIONS[int(torch.randint(len(CORRUPTIONS), ()))]
        level = CORRUPTION_LEVELS[int(torch.randint(len(CORRUPTION_LEVELS), ()))]
        clouds = corrupt(to_clouds(batch.shapes), corruption, level, draw_streams(batch.shapes))
        return MeshBatch.from_clouds(clouds)


def make_adversary(
    threat: Threat, settings: HardenSettings, shapes: int, vertices: int, device: torch.device
) -> Adversary:
    """Make the adversary for a training set of so many `shapes`, with at most these `vertices`."""
    if threat == "smooth":
        return SmoothAdversary(settings, shapes, device)
    if threat == "budget":
        return BudgetAdversary(settings, shapes, vertices, device)
    return Corrupter()
