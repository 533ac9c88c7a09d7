"""Preconditioned gradient ascent on a smooth deformation, within a distortion budget.

The gradient is preconditioned by the distortion loss. A step that passes the Chamfer limit is
followed by one down the distortion loss, back to the limit, which first removes what distorts most.
Where that would be unstable, the deformation is scaled down for the rest.
"""

import torch
from torch import Tensor

from meshwb.core.attacks.iso.area_gradient import AreaGradient
from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.projection import BudgetProjection
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.transfer.config import TransferSettings
from meshwb.core.attacks.transfer.regularizer import make_regularizer
from meshwb.core.evaluation.budget import Budget
from meshwb.core.mesh.batch import EPS, weighted_mean

SIGN_SOFTNESS = 0.3
"""Under a limit on each vertex, handles with over this share of the RMS step move equally far."""
MAX_OVERSHOOT = 1.5
"""The longest step down the distortion loss, as a multiple of Polyak's step."""
_FIT_RIDGE = 1e-3
"""Keeps the least-squares fit solvable where handles coincide."""


class ProjectedAscent:
    """Takes momentum steps on the shifts of a task's handles, and keeps them within its budget."""

    def __init__(self, task: Task, settings: TransferSettings) -> None:
        budget = task.budget
        clean = task.batch
        self._clean = clean
        self._momentum = settings.momentum
        self.field = HandleField.from_meshes(clean, settings.handles_for(clean.is_cloud))
        smoothness = settings.smoothness_for(clean.is_cloud)
        self._regularizer = make_regularizer(task, self.field, smoothness)
        on_points = [each.capabilities.takes_points for each in task.surrogates]
        samples_by_area = any(on_points) and not clean.is_cloud
        self._area_gradient = AreaGradient(clean, self.field) if samples_by_area else None
        self._max_chamfer = budget.max_chamfer
        self._typical_shift = task.project.typical_shift[:, None, None]
        others = budget.model_copy(update={"max_chamfer": None, "drop": None, "add": None})
        self._project_onto_others = BudgetProjection(others, clean) if others else None
        pointwise = Budget(linf=budget.linf, max_shift=budget.max_shift)
        self._clip = BudgetProjection(pointwise, clean).clip
        self._is_pointwise = bool(pointwise) or budget.max_hausdorff is not None
        weights = self.field.weights * clean.topology.vertex_mask[..., None]
        gram = weights.mT @ weights
        gram.diagonal(dim1=1, dim2=2).add_(_FIT_RIDGE)
        self._gram_factor = torch.linalg.cholesky(gram)
        self.handles = self.field.zero_shifts()
        self._velocity = self.field.zero_shifts()
        self._barrier_gradient = self.field.zero_shifts()
        self._steps = 0

    @property
    def preconditioner(self) -> Tensor:
        """(B, 3K, 3K) the inverse Hessian of the distortion loss by the handles' shifts."""
        return self._regularizer.preconditioner

    def shifts(self) -> Tensor:
        """Return the current shifts (B, V, 3) of the vertices."""
        return self._clip(self.field.vertex_shifts(self.handles))

    def step(self, gradient: Tensor, rate: Tensor | float) -> None:
        """Follow the `gradient` (B, V, 3) of an objective in logits, then return to the budget.

        `rate` (B, 1, 1) is the step's RMS shift, relative to one that fills the budget.
        """
        self.step_handles(self.handle_gradient(gradient), rate)

    def handle_gradient(self, gradient: Tensor) -> Tensor:
        """Turn a `gradient` (B, V, 3) into the one (B, 3, K) to follow at the handles.

        A batch of one shape also takes several gradients (n, V, 3).
        """
        if self._area_gradient:
            meshes = self._clean.with_vertices(self._clean.vertices + self.shifts())
            parts = gradient.split(len(meshes))
            gradient = gradient + torch.cat([self._area_gradient(meshes, part) for part in parts])
        return self.field.handle_gradient(gradient)

    def step_handles(self, gradient: Tensor, rate: Tensor | float) -> None:
        """Do what `step` does, given the `gradient` (B, 3, K) with respect to the handles."""
        natural = self._precondition(gradient - self._barrier_gradient)
        self._velocity = self._velocity.lerp(natural, 1 - self._momentum)
        direction = self._velocity
        if self._is_pointwise:
            squares = direction.square().sum(1, keepdim=True)
            floor = SIGN_SOFTNESS**2 * squares.mean(2, keepdim=True)
            direction = direction * (squares + floor + EPS).rsqrt()
        length = rate * self._typical_shift
        self.handles = self.handles + length * self._normalize(direction)
        if self._project_onto_others:
            shifts = self.field.vertex_shifts(self.handles)
            correction = self._project_onto_others(shifts) - shifts
            self.handles = self.handles + self._fit_handles(correction)
        self._regularize()
        self._steps += 1

    def _regularize(self) -> None:
        """Find the barrier's gradient, and descend the distortion loss to the Chamfer limit."""
        if self._clean.is_cloud and self._max_chamfer is None:
            return
        handles = self.handles.detach().requires_grad_()
        penalties = self._regularizer(self.field.vertex_shifts(handles), self._steps)

        def differentiate(value: Tensor) -> Tensor:
            return torch.autograd.grad(value.sum(), handles, retain_graph=True)[0]

        if penalties.barrier is not None:
            self._barrier_gradient = differentiate(penalties.barrier)
        if self._max_chamfer is None:
            return
        gradient = differentiate(penalties.total)
        descent = self._precondition(gradient)

        def length_to_zero(value: Tensor, its_gradient: Tensor) -> Tensor:
            """Return Newton's step (B,) on the root of `value`, which is nearly linear."""
            return 2 * value.detach() / (descent * its_gradient).sum((1, 2)).clamp_min(EPS)

        kept = (self._max_chamfer / (penalties.chamfer.detach() + EPS)).sqrt().clamp_max(1)
        for_chamfer = length_to_zero(penalties.chamfer, differentiate(penalties.chamfer))
        # A barrier is far stiffer than the preconditioner assumes, and a longer step would diverge.
        stable = MAX_OVERSHOOT * length_to_zero(penalties.total, gradient)
        length = (1 - kept) * for_chamfer.minimum(stable)
        left = 1 - length / (for_chamfer + EPS)
        scale = (kept / left.clamp_min(EPS))[:, None, None]
        self.handles = scale * (self.handles - length[:, None, None] * descent)

    def _fit_handles(self, shifts: Tensor) -> Tensor:
        """Return the handle shifts (B, 3, K) that give `shifts` (B, V, 3), by least squares."""
        masked = shifts * self._clean.topology.vertex_mask[..., None]
        return torch.cholesky_solve(self.field.handle_gradient(masked).mT, self._gram_factor).mT

    def _precondition(self, gradient: Tensor) -> Tensor:
        """Return the natural gradient (B, 3, K), scaled to an RMS vertex shift of 1."""
        natural = gradient.flatten(1)[:, None] @ self.preconditioner
        return self._normalize(natural.view_as(gradient))

    def _normalize(self, handle_shifts: Tensor) -> Tensor:
        squares = self.field.vertex_shifts(handle_shifts).square().sum(2)
        rms = weighted_mean(squares, self._clean.topology.vertex_mask).sqrt()
        return handle_shifts / rms.clamp_min(1e-30)[:, None, None]
