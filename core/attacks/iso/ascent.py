"""The last resort of `iso` under a budget: projected gradient ascent that spends all of it.

A nearly isometric deformation uses only part of what a budget allows. A shape that still resists
is therefore attacked with no distortion loss and with every vertex free. The gradient is smoothed
over neighbours in space, so that both sides of a thin part move together, and self-intersections
are removed every few steps.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from meshwb.core.attacks.enforcement import shrink_to_budget
from meshwb.core.attacks.iso.config import IsoSettings
from meshwb.core.attacks.iso.margin import FixedMargin, make_criterion
from meshwb.core.attacks.iso.state import Round
from meshwb.core.attacks.task import Task
from meshwb.core.mesh.batch import EPS, gather, weighted_mean
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops.knn import knn_points
from meshwb.core.parallel import thread_map

SUFFICIENT_SAFETY = 2.3
"""At this safety 99% of draws fool the victim, which is not worth a rougher surface."""
NEIGHBORS = 10
"""The nearest vertices over which the gradient of a mesh is averaged."""
SMOOTHING_PASSES = 2
MOMENTUM = 0.8
FIRST_RATE = 0.4
LAST_RATE = 0.08
"""The first and the last step's size, as shares of the shift that fills the budget."""
SATURATION = 0.5
"""Under a limit on each vertex, one with this share of the mean gradient takes half a step."""
REPORT_EVERY = 5
CHECK_EVERY = 15
"""Steps between two removals of self-intersections, after which the safety is measured."""

CurveFunction = Callable[[Tensor], dict[str, Tensor]]
"""Maps shifts (B, V, 3) to the curves (B,) of distortion that the earlier rounds reported."""


def finish_within_budget(
    task: Task,
    settings: IsoSettings,
    results: Sequence[Mesh],
    safety: Sequence[float],
    last_round: Round,
    make_curves: Callable[[Task, IsoSettings], CurveFunction],
    is_deterministic: bool = False,
) -> list[Mesh]:
    """Return `results`, after spending the budget on those whose `safety` is too low.

    `last_round` is the round that progress reports continue from. `is_deterministic` says that the
    victim's answer does not depend on the draw.
    """
    results = list(results)
    enough = 0 if is_deterministic else min(settings.safety, SUFFICIENT_SAFETY)
    rows = [row for row, reached in enumerate(safety) if reached <= enough]
    if not (rows and task.budget.limits_movement):
        return results
    starts = [results[row] for row in rows]
    task = task[rows]
    meshes, new_safety = _ascend(
        task, settings, starts, last_round, make_curves(task, settings), is_deterministic
    )
    # A result that fools no draw gives way to one that shows what the whole budget achieved.
    for row, mesh, reached in zip(rows, meshes, new_safety, strict=True):
        if reached > safety[row] or safety[row] < -enough:
            results[row] = mesh
    return results


def _ascend(
    task: Task,
    settings: IsoSettings,
    starts: Sequence[Mesh],
    last_round: Round,
    distortion_curves: CurveFunction,
    is_deterministic: bool,
) -> tuple[list[Mesh], list[float]]:
    """Maximise the margin within the budget from `starts`, until it has the safety asked for.

    Returns:
        The safest version of each shape, which has no new self-intersection, and its safety.
    """
    steps = settings.steps
    steps_before = last_round.steps_before + last_round.steps
    round_index = last_round.index + 1
    clean = task.batch
    victim = task.victim.approximate()
    draws = 1 if is_deterministic else settings.draws
    criterion = FixedMargin() if is_deterministic else make_criterion(task)
    smooth = _Smoother(task)
    shifts = task.to_batch(starts).vertices - clean.vertices
    velocity = torch.zeros_like(shifts)
    best_meshes = list(starts)
    best_safety = [-torch.inf] * len(starts)
    for step in range(1, steps + 1):
        shifts = shifts.requires_grad_()
        logits = victim(clean.with_vertices(clean.vertices + shifts), task.streams, draws)
        log_odds = task.goal.log_odds(logits).mean(1)
        (gradient,) = torch.autograd.grad(log_odds.sum(), shifts)
        velocity = velocity.lerp(_with_unit_rms(task, smooth(gradient)), 1 - MOMENTUM)
        rate = FIRST_RATE * (LAST_RATE / FIRST_RATE) ** (step / steps) * task.project.typical_shift
        direction = _steepest_direction(task, velocity)
        shifts = task.project(shifts.detach() + rate[:, None, None] * direction)
        if step % REPORT_EVERY == 0 or step == steps:
            margins = task.goal.margins(logits.detach())
            curves = {
                "loss": -log_odds,
                "success": (margins > 0).to(margins).mean(1),
                "margin": margins.mean(1),
                **distortion_curves(shifts),
            }
            task.report(steps_before + step, steps_before + steps, curves, shifts, round_index)
        if step % CHECK_EVERY and step < steps:
            continue

        shrink = partial(shrink_to_budget, task.budget)
        meshes = thread_map(shrink, task.meshes, task.apply_shifts(shifts))
        batch = task.to_batch(meshes)
        shifts = batch.vertices - clean.vertices
        for row, safety in enumerate(criterion.measure_safety(task, batch).tolist()):
            if best_safety[row] < min(safety, settings.safety):
                best_safety[row] = safety
                best_meshes[row] = meshes[row]
        if min(best_safety) >= settings.safety:
            break
    return best_meshes, best_safety


class _Smoother:
    """Averages a field on the vertices over their nearest neighbours. It leaves a cloud's as is."""

    def __init__(self, task: Task) -> None:
        clean = task.batch
        self._mask = clean.topology.vertex_mask[..., None]
        self._passes = 0 if clean.is_cloud else SMOOTHING_PASSES
        # Padding is moved out of the unit ball, where it is no vertex's neighbour.
        positions = clean.vertices + 10 * (1 - self._mask)
        self._neighbors = knn_points(positions, positions, NEIGHBORS)

    def __call__(self, field: Tensor) -> Tensor:
        field = field.nan_to_num(0, 0, 0) * self._mask
        for _ in range(self._passes):
            field = gather(field.mT, self._neighbors).mean(3).mT * self._mask
        return field


def _steepest_direction(task: Task, gradient: Tensor) -> Tensor:
    """Return the step (B, V, 3) of about unit size that suits the budget's kind of norm."""
    budget = task.budget
    if budget.linf is not None:
        sizes = gradient.abs()
    elif budget.max_shift is not None or budget.max_hausdorff is not None:
        sizes = gradient.norm(dim=2, keepdim=True)
    else:
        return _with_unit_rms(task, gradient)
    mean = weighted_mean(sizes.mean(2), task.batch.topology.vertex_mask)[:, None, None]
    return gradient / (sizes + SATURATION * mean + EPS)


def _with_unit_rms(task: Task, field: Tensor) -> Tensor:
    mean_square = weighted_mean(field.square().sum(2), task.batch.topology.vertex_mask)
    return field * (mean_square + EPS).rsqrt()[:, None, None]
