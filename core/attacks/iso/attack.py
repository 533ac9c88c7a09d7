"""The default `iso`: the least distortion at which the victim is reliably fooled.

The aim is that of ε-ISO (Miao et al., 2022), whose published recipe is in `paper`. The parts are:

- `handles`: vertices follow a few handles, through a deformation field that is smooth in space.
- `loss` and `barriers`: the distortion loss, with penalties against self-intersection.
- `preconditioner`: gradients are multiplied by the inverse Gauss–Newton Hessian of that loss.
- `relaxation`: each vertex also takes small steps of its own, which preserve its curvature.
- `margin`: the wanted class must lead by `safety` standard deviations across random draws.
- `descent` and `state`: one round of optimisation.
- `lagrangian`: its step, which keeps the margin just met. Under transformations, `penalty` does.
- `area_gradient`: the part of the victim's gradient that comes from sampling points by area.
- `restarts`: a mesh that stays far from its goal starts again, flattened along some axes.
- `cloud` and `cloud_loss`: the rounds and the distortion loss for point clouds.
- `ascent`: under a budget, a mesh that still resists gives up smoothness and spends all of it.

This module runs the rounds. After each, it removes any new self-intersection, rescales the
deformation so that the margin is just met, and keeps each mesh's safest result.
"""

import math
from functools import partial

import torch
from torch import Tensor

from meshwb.core.attacks.enforcement import enforce_budget
from meshwb.core.attacks.iso import cloud
from meshwb.core.attacks.iso.ascent import CurveFunction, finish_within_budget
from meshwb.core.attacks.iso.config import IsoSettings
from meshwb.core.attacks.iso.descent import run_round
from meshwb.core.attacks.iso.margin import SAFETY_TOLERANCE, make_criterion
from meshwb.core.attacks.iso.restarts import choose_restarts
from meshwb.core.attacks.iso.state import DescentState, Round, make_loss, with_more_steps
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.parallel import thread_map
from meshwb.core.repair.resolve_intersections import resolve_batch_intersections

MAX_BUDGET_USAGE = 0.9
"""A mesh that uses more than this share of its budget gets no further round."""
MIN_SAFETY_TO_RETRY = -2.0
"""Above this safety it still gets a few, which may spare it the rougher `ascent`."""
SCALE_PER_SAFETY = 0.025
"""Scaling a deformation by this share changes its safety by about 1."""
MAX_SHRINK = 0.1
"""The largest share by which a deformation is scaled down."""
MIN_SAFETY_TO_RESCALE = 1.5
"""Below this safety, a larger deformation of the same shape is unlikely to be enough."""
BARRIER_GROWTH = 3.0
"""The factor on the barriers' weight after a round that ended with self-intersections."""
RESTART_BELOW_SUCCESS = 0.05
"""A mesh that ends a round with a lower success rate is restarted."""
RESTART_LR_SCALE = 0.6
"""The factor on the learning rate in the round after a restart."""


def attack(task: Task, settings: IsoSettings) -> list[Proposal]:
    """Deform each mesh smoothly, in rounds, until it fools the victim with the safety asked for."""
    if task.batch.is_cloud:
        return cloud.attack(task, settings)
    state = DescentState.from_task(task, settings)
    best_meshes = list(task.meshes)
    best_safety = [-math.inf] * len(task.meshes)
    tried_restarts: list[set[int]] = [set() for _ in task.meshes]
    needed = settings.safety - SAFETY_TOLERANCE
    for round_index in range(settings.rounds):
        active = state.task
        current = Round.from_settings(settings, round_index)
        success = run_round(state, settings, current)
        deformed = active.apply_shifts(state.shifts())
        meshes = resolve_batch_intersections(state.starts, deformed, active.batch)
        had_intersections = [new is not old for new, old in zip(meshes, deformed, strict=True)]
        has_room = active.project.usage(state.shifts()) < MAX_BUDGET_USAGE
        meshes = _fit_to_budget(active, meshes)
        criterion = make_criterion(active)
        safety = criterion.measure_safety(active, active.to_batch(meshes), needed)
        meshes, safety = _rescale(active, meshes, safety, settings.safety)
        for row, reached, mesh in zip(active.rows, safety.tolist(), meshes, strict=True):
            if reached > best_safety[row]:
                best_safety[row] = reached
                best_meshes[row] = mesh

        is_close = (safety > MIN_SAFETY_TO_RETRY) & (round_index < criterion.retries_at_budget)
        unfinished = (safety < needed) & (has_room | is_close)
        kept = _true_rows(unfinished)
        if not kept or round_index + 1 == settings.rounds:
            break
        if active.search is not None:  # MaxOT's own draws are the worst, and understate success.
            success = success.maximum(torch.special.ndtr(safety))
        # Large steps suit a mesh that is far from its goal. A mesh that succeeded until its
        # self-intersections were removed needs small ones.
        lr_scale = (0.75 - safety / 4).clamp_min(0.25).minimum(2 - 1.5 * success)
        growth = BARRIER_GROWTH ** lr_scale.new_tensor(had_intersections)
        barrier_scale = state.loss.barrier_scale * growth
        stuck = _true_rows(unfinished & (success < RESTART_BELOW_SUCCESS))
        if stuck and round_index >= criterion.patience:
            tried = [tried_restarts[active.rows[row]] for row in stuck]
            for row, mesh in zip(stuck, choose_restarts(active[stuck], tried), strict=True):
                meshes[row] = mesh
                lr_scale[row] = RESTART_LR_SCALE
                barrier_scale[row] = 1.0
        starts = _fit_to_budget(active[kept], [meshes[row] for row in kept])
        state = state.for_next_round(kept, starts, lr_scale[kept], barrier_scale[kept])
    results = finish_within_budget(
        task, with_more_steps(task, settings), best_meshes, best_safety, current, _distortion_curves
    )
    return [Proposal(mesh) for mesh in results]


def _distortion_curves(task: Task, settings: IsoSettings) -> CurveFunction:
    """Return the function that gives the curves of distortion that `run_round` reports."""
    loss = make_loss(task, settings)

    def measure(shifts: Tensor) -> dict[str, Tensor]:
        meshes = task.batch.with_vertices(task.batch.vertices + shifts)
        loss.update_correspondences(meshes)
        return loss.metrics(meshes, loss.terms(meshes))

    return measure


def _fit_to_budget(task: Task, meshes: list[Mesh]) -> list[Mesh]:
    """Return `meshes` as they will be saved, so that their safety is that of the result."""
    fitted = thread_map(partial(enforce_budget, task.budget), task.meshes, [*map(Proposal, meshes)])
    return [proposal.mesh for proposal in fitted]


def _rescale(
    task: Task, meshes: list[Mesh], safety: Tensor, wanted_safety: float
) -> tuple[list[Mesh], Tensor]:
    """Scale each deformation towards `wanted_safety`, and keep it if fresh draws then reach that.

    This undoes an overshoot, and saves a further round for a mesh that fell just short.
    Returns the meshes and their safety (B,).
    """
    surplus = safety - wanted_safety
    criterion = make_criterion(task)
    is_off = (surplus < -SAFETY_TOLERANCE) | (surplus > criterion.max_surplus)
    rows = _true_rows(is_off & (safety > MIN_SAFETY_TO_RESCALE))
    if not rows:
        return meshes, safety
    task = task[rows]
    scales = 1 - (SCALE_PER_SAFETY * surplus[rows]).clamp_max(MAX_SHRINK)
    shifts = task.to_batch([meshes[row] for row in rows]).vertices - task.batch.vertices
    rescaled = task.apply_shifts(scales[:, None, None] * shifts)
    rescaled = _fit_to_budget(task, resolve_batch_intersections(task.meshes, rescaled, task.batch))
    needed = wanted_safety - criterion.rescale_tolerance
    new_safety = make_criterion(task).measure_safety(task, task.to_batch(rescaled), needed)
    meshes = list(meshes)
    safety = safety.clone()
    for row, mesh, reached in zip(rows, rescaled, new_safety.tolist(), strict=True):
        if reached >= needed:
            meshes[row] = mesh
            safety[row] = reached
    return meshes, safety


def _true_rows(mask: Tensor) -> list[int]:
    return mask.nonzero()[:, 0].tolist()
