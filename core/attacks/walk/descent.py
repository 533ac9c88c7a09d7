"""Momentum gradient ascent on a differentiable network's margin, within a budget.

The perturbation's direction and size are optimised separately:

- With no target, the runner-up is seldom the easiest class to reach. Successive halving picks one:
  the classes that are nearest to first order are attacked for a few steps, and the worse half is
  dropped after each.
- The direction is a moving average of gradients, each taken at a randomly perturbed mesh. The
  average drops what is peculiar to one network at one point, so the result transfers better.
  A Sobolev preconditioner makes it smooth.
- The size grows while the margin is below the confidence asked for, and shrinks while it is above.
  It never exceeds the budget.
- Removing self-intersections can undo a success, so every other step continues from the mesh that
  would be saved. Of those meshes, the latest with half the confidence is kept, or else the one
  with the largest positive margin. If none has one, the last is kept, which has spent the budget.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from meshwb.core.attacks.enforcement import shrink_to_budget
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.walk.config import DEFAULT_RMS_SHIFT, DescentSettings
from meshwb.core.attacks.walk.sobolev import SobolevPreconditioner, SobolevWeights
from meshwb.core.evaluation.goal import Goal
from meshwb.core.mesh.batch import EPS, MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.base import require_no_nan

LogitsFn = Callable[[MeshBatch, BatchedRNG], Tensor]
"""Maps meshes to differentiable logits (B, draws, C)."""

MOMENTUM = 0.85
SELECTION_MOMENTUM = 0.7
"""The momentum while the target class is being selected."""
FIRST_REDUCTION = 4
"""One in this many classes passes the first stage of the selection, and at least two do."""
NOISE_SHARE = 0.3
"""The norm of the noise under each gradient, as a share of the perturbation's norm."""
TEMPERATURE = 0.7
"""Of the smooth margin, in logits. Wanted classes within about this of the best are all raised."""
INITIAL_BUDGET_SHARE = 0.33
"""The perturbation's first norm, as a share of the budget."""
INITIAL_GAIN = 0.3
"""The largest change of the norm's logarithm in the first step."""
FINAL_GAIN = 0.05
"""The same in the last step."""
MIN_STEPS = 12
"""With fewer steps than this, the gains are raised, so that the budget can still be reached."""
TRUSTED_BUDGET_SHARE = 0.35
"""Up to this share of the budget, a surrogate's margin is taken at face value."""
SURROGATE_PENALTY = 2.0
"""The logits that each further `TRUSTED_BUDGET_SHARE` adds to the margin asked of a surrogate."""
PROJECT_EVERY = 2
"""Steps between two removals of self-intersections."""
REPORT_EVERY = 5


@dataclass(frozen=True)
class MarginGradient:
    """A network's logits at one perturbation, and the gradient of its margin there."""

    logits: Tensor
    """(B, draws, C)"""
    margin: Tensor
    """(B,) the goal's margin, averaged over the draws."""
    norm: Tensor
    """(B,) the gradient's norm under the preconditioner, in which one sliver cannot dominate."""
    gradient: Tensor
    """(B, V, 3) the gradient divided by `norm`."""
    direction: Tensor
    """(B, V, 3) the preconditioned `gradient`. Their inner product is 1."""


class L2Descent:
    """Optimises a smooth perturbation of each of the task's meshes, within the task's budget.

    Call `select_target_class`, and then either `run` or `step` for each step.

    Args:
        task: The meshes, their goals and a budget that limits movement.
        settings: The steps and the smoothness weights.
    """

    def __init__(self, task: Task, settings: DescentSettings) -> None:
        self.task = task
        self._settings = settings
        vertices = task.batch.vertices
        rms_budgets = task.project.typical_shift
        weights = [_smoothness_weights(settings, rms) for rms in rms_budgets.tolist()]
        self._preconditioner = SobolevPreconditioner(task.meshes, weights)
        self._full_norms = rms_budgets * task.batch.topology.vertex_mask.sum(1).sqrt()
        self._budget_share = vertices.new_full((len(vertices),), INITIAL_BUDGET_SHARE)
        self._direction = torch.zeros_like(vertices)
        self._step = 0
        self.shifts = torch.zeros_like(vertices)
        """(B, V, 3) the current perturbation."""
        self.gradient_sum = torch.zeros_like(vertices)
        """(B, V, 3) the sum of the normalised gradients so far."""

    def select_target_class(self, logits_fn: LogitsFn) -> None:
        """Point each untargeted mesh at its easiest class, found by successive halving."""
        task = self.task
        goal = task.goal
        streams = task.streams.spawn(1)
        count = min(self._settings.rivals, len(task.victim.classes) - 1)
        if count < 2 or all(case.target is not None for case in task.cases):
            return
        with torch.no_grad():
            scores = logits_fn(task.batch, streams).mean(1).masked_fill(~goal.wanted, -torch.inf)
        candidates = scores.topk(count).indices.T
        rows = torch.arange(len(scores), device=scores.device)
        directions = self._direction.new_zeros(count, *self._direction.shape)
        for stage, survivors in enumerate(_count_survivors(count)):
            shared = streams.spawn(1)  # Each candidate gets a copy, and so the same draws.
            ranks = []
            for candidate, direction in zip(candidates, directions, strict=True):
                ignored = goal.wanted.scatter(1, candidate[:, None], False)
                shifts = self._scale_to_share(direction)
                current = self.differentiate(logits_fn, replace(shared), shifts, ignored)
                direction.mul_(SELECTION_MOMENTUM).add_(current.direction)
                # At the clean mesh, that ratio is minus the distance to the class, to first order.
                ranks.append(current.margin / current.norm if stage == 0 else current.margin)
            kept = torch.stack(ranks).nan_to_num(-torch.inf).topk(survivors, dim=0).indices
            candidates = candidates[kept, rows]
            directions = directions[kept, rows]
        is_untargeted = goal.wanted.sum(1) > 1
        self._direction = directions[0] * is_untargeted[:, None, None]
        self.shifts = self._scale_to_share(self._direction)

    def step(self, logits_fn: LogitsFn, confidence: float, is_surrogate: bool = False) -> None:
        """Update the direction, and adjust the norm towards the `wanted_margin`."""
        task = self.task
        steps = self._settings.steps
        self._step += 1
        noisy = self.shifts + NOISE_SHARE * l2_norms(self.shifts) * self._draw_noise()
        current = self.differentiate(logits_fn, task.streams, noisy)
        self._direction = MOMENTUM * self._direction + current.direction
        self.gradient_sum += current.gradient

        gain = INITIAL_GAIN * (FINAL_GAIN / INITIAL_GAIN) ** (self._step / steps)
        gain *= max(1, MIN_STEPS / steps)
        wanted = self.wanted_margin(confidence, is_surrogate)
        shortfall = ((wanted - current.margin) / 2).clamp(-1, 1).nan_to_num(0)
        self._budget_share = (self._budget_share * (gain * shortfall).exp()).clamp_max(1)
        self.shifts = self._scale_to_share(self._direction)
        if self._step % REPORT_EVERY == 0 or self._step == steps:
            self._report(current.logits)

    def wanted_margin(self, confidence: float, is_surrogate: bool) -> Tensor:
        """Return the margin (B,) to aim for, in logits.

        It is `confidence`, or more for a surrogate, which errs more on a larger perturbation.
        """
        penalty = SURROGATE_PENALTY if is_surrogate else 0.0
        return confidence + penalty * (self._budget_share / TRUSTED_BUDGET_SHARE - 1).relu()

    def run(self, logits_fn: LogitsFn, confidence: float, is_surrogate: bool = False) -> list[Mesh]:
        """Take all the steps, and return the best version of each mesh."""
        task = self.task
        best_meshes = list(task.meshes)
        best_margins = [-math.inf] * len(best_meshes)
        for steps_left in reversed(range(self._settings.steps)):
            self.step(logits_fn, confidence, is_surrogate)
            if steps_left % PROJECT_EVERY:
                continue
            meshes = self.current_meshes()
            batch = task.to_batch(meshes)
            with torch.no_grad():
                logits = logits_fn(batch, task.streams)
            self.shifts = self.shifts_to(batch)
            self._direction = self.shifts * l2_norms(self._direction) / l2_norms(self.shifts)
            margins = require_no_nan(task.goal.margins(logits).mean(1))
            for row, margin in enumerate(margins.clamp(0, confidence / 2).tolist()):
                if margin >= best_margins[row]:
                    best_margins[row] = margin
                    best_meshes[row] = meshes[row]
        return best_meshes

    def current_meshes(self) -> list[Mesh]:
        """Return the meshes that would be saved now."""
        return self.to_meshes(self.shifts)

    def to_meshes(self, shifts: Tensor) -> list[Mesh]:
        """Apply `shifts` (B, V, 3), within the budget and with no new self-intersection."""
        deformed = self.task.apply_shifts(shifts)
        return list(map(partial(shrink_to_budget, self.task.budget), self.task.meshes, deformed))

    def shifts_to(self, deformed: MeshBatch) -> Tensor:
        """Return the shifts (B, V, 3) from the clean meshes to `deformed`."""
        clean = self.task.batch
        return (deformed.vertices - clean.vertices) * clean.topology.vertex_mask[..., None]

    def differentiate(
        self,
        logits_fn: LogitsFn,
        streams: BatchedRNG,
        shifts: Tensor,
        ignored: Tensor | None = None,
    ) -> MarginGradient:
        """Differentiate the smooth margin at `shifts`, without the classes `ignored` (B, C)."""
        clean = self.task.batch
        shifts = shifts.detach().requires_grad_()
        logits = logits_fn(clean.with_vertices(clean.vertices + shifts), streams)
        if ignored is not None:
            logits = logits.masked_fill(ignored[:, None], -torch.inf)
        (gradient,) = torch.autograd.grad(_smooth_margin(self.task.goal, logits).sum(), shifts)
        gradient = gradient.nan_to_num(0, 0, 0)
        smoothed = self._preconditioner.solve(gradient)
        norm = ((gradient * smoothed).sum((1, 2), keepdim=True) + EPS).sqrt()
        logits = logits.detach()
        margin = self.task.goal.margins(logits).mean(1)
        return MarginGradient(logits, margin, norm.flatten(), gradient / norm, smoothed / norm)

    def _scale_to_share(self, direction: Tensor) -> Tensor:
        """Scale `direction` (B, V, 3) to each mesh's current share of its budget."""
        project = self.task.project
        shifts = self._full_norms[:, None, None] * direction / l2_norms(direction)
        return self._budget_share[:, None, None] * project.fill(project.clip(shifts))

    def _draw_noise(self) -> Tensor:
        """Return smooth noise (B, V, 3) of norm 1.

        It comes from a stream of its own, so that the batch's padding changes no later draw.
        """
        noise = self.task.streams.spawn(1).normal(*self.shifts.shape[1:])
        noise = self._preconditioner.solve(noise.to(self.shifts))
        return noise / l2_norms(noise)

    def _report(self, logits: Tensor) -> None:
        margins = self.task.goal.margins(logits)
        curves = {
            "loss": -_smooth_margin(self.task.goal, logits),
            "success": (margins > 0).to(margins).mean(1),
            "margin": margins.mean(1),
            "curvature": self.task.curvature_change(self.shifts),
            "l2": self.shifts.flatten(1).norm(dim=1),
        }
        self.task.report(self._step, self._settings.steps, curves, self.shifts)


def _count_survivors(candidates: int) -> list[int]:
    """Return how many of the `candidates` are left after each stage of the selection."""
    counts = [max(math.ceil(candidates / FIRST_REDUCTION), 2)]
    while counts[-1] > 1:
        counts.append(math.ceil(counts[-1] / 2))
    return counts


def _smoothness_weights(settings: DescentSettings, rms_budget: float) -> SobolevWeights:
    """Scale up the settings' weights for a large budget, under which vertices must move as one."""
    scale = 1 + min(rms_budget / DEFAULT_RMS_SHIFT, 4) ** 4
    return SobolevWeights(
        smoothing=scale * settings.smoothing,
        bend=scale * settings.bend,
        flat_bend=scale * settings.flat_bend,
    )


def _smooth_margin(goal: Goal, logits: Tensor) -> Tensor:
    """Return the log-sum-exp margin (B,) of `logits` (B, draws, C), averaged over the draws."""
    return TEMPERATURE * goal.log_odds(logits / TEMPERATURE).mean(1)


def l2_norms(shifts: Tensor) -> Tensor:
    """Return the L2 norm (B, 1, 1) of each mesh's `shifts` (B, V, 3)."""
    return (shifts.square().sum((1, 2), keepdim=True) + EPS).sqrt()
