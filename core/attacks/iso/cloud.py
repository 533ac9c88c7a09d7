"""`iso` on point clouds: the same handle field and optimiser, with a loss on the k-NN graph.

A cloud has no self-intersections to avoid and no curvature to relax, so only the handles move.
Where the victim's answer does not depend on the draw, each step takes one query, and the result is
the least distorted step that fooled it. Otherwise the margin is judged as it is for meshes.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from meshwb.core.attacks.iso.ascent import CurveFunction, finish_within_budget
from meshwb.core.attacks.iso.cloud_loss import CloudDistortionLoss
from meshwb.core.attacks.iso.config import IsoSettings
from meshwb.core.attacks.iso.descent import UPDATE_EVERY
from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.iso.margin import (
    SAFETY_TOLERANCE,
    FixedMargin,
    MarginCriterion,
    ema_weight,
    make_criterion,
)
from meshwb.core.attacks.iso.optimizer import HandleOptimizer, cosine_schedule
from meshwb.core.attacks.iso.penalty import adjust_weight
from meshwb.core.attacks.iso.restarts import choose_restarts
from meshwb.core.attacks.iso.state import INITIAL_WEIGHT, Round, with_more_steps
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.victims.observations import draws_agree
from meshwb.core.victims.point_cloud import PointCloudVictim

TRIAL_DRAWS = 4
"""Draws of the clean clouds that show whether an unknown victim depends on the draw."""
MAX_BUDGET_USAGE = 1.5
"""The field may exceed the budget by this factor, before it is projected for the victim."""
ROUNDS_BEFORE_RESTART = 2
"""A cloud whose margin is still negative after this many rounds starts again, flattened."""


@dataclass
class _CloudState:
    """The optimisation state of the clouds that still need a round."""

    task: Task
    loss: CloudDistortionLoss
    field: HandleField
    preconditioner: Tensor
    """(B, 3K, 3K)"""
    offsets: Tensor
    """(B, N, 3) the shifts that the round starts from."""
    log_weight: Tensor
    """(B,) the logarithm of the adversarial loss's weight."""

    def __getitem__(self, rows: list[int]) -> "_CloudState":
        tensors = (self.preconditioner[rows], self.offsets[rows], self.log_weight[rows])
        return _CloudState(self.task[rows], self.loss[rows], self.field[rows], *tensors)


def attack(task: Task, settings: IsoSettings) -> list[Proposal]:
    """Deform each cloud smoothly, in rounds, until it fools the victim with enough safety."""
    settings = with_more_steps(task, settings)
    clean = task.batch
    loss = CloudDistortionLoss.from_clouds(clean, settings)
    field = HandleField.from_meshes(clean, min(settings.handles, clean.vertices.shape[1]))
    best_shifts = torch.zeros_like(clean.vertices)
    best_safety = clean.vertices.new_full((len(clean),), -math.inf)
    log_weight = torch.full_like(best_safety, math.log(INITIAL_WEIGHT))
    state = _CloudState(
        task, loss, field, loss.preconditioner(field), best_shifts.clone(), log_weight
    )
    is_deterministic = _ignores_draws(task)
    rows = list(range(len(clean)))
    tried_restarts: list[set[int]] = [set() for _ in rows]
    for round_index in range(settings.rounds):
        active = state.task
        current = Round.from_settings(settings, round_index)
        criterion = FixedMargin() if is_deterministic else make_criterion(active)
        shifts = _run_round(state, settings, criterion, current)
        deformed = active.batch.with_vertices(active.batch.vertices + shifts)
        safety = criterion.measure_safety(active, deformed)
        is_better = ~(safety <= best_safety[rows])  # NaN is kept, and reported below.
        best_shifts[rows] = torch.where(is_better[:, None, None], shifts, best_shifts[rows])
        best_safety[rows] = torch.where(is_better, safety, best_safety[rows])

        unfinished = safety < settings.safety - SAFETY_TOLERANCE
        if round_index >= ROUNDS_BEFORE_RESTART:  # A restart would not fit a budget that is spent.
            unfinished &= active.project.usage(shifts) < 0.99
        kept = unfinished.nonzero()[:, 0].tolist()
        if not kept or round_index + 1 == settings.rounds:
            break
        rows = [rows[index] for index in kept]
        state = replace(state, offsets=shifts)[kept]
        stuck = (safety[kept] < 0).nonzero()[:, 0].tolist()
        if stuck and round_index >= ROUNDS_BEFORE_RESTART and round_index % 2 == 0:
            part = state.task[stuck]
            starts = choose_restarts(part, [tried_restarts[rows[index]] for index in stuck])
            state.offsets[stuck] = part.to_batch(starts).vertices - part.batch.vertices
    results = finish_within_budget(
        task,
        settings,
        task.apply_shifts(best_shifts),
        best_safety.tolist(),
        current,
        _distortion_curves,
        is_deterministic,
    )
    return [Proposal(cloud) for cloud in results]


def _distortion_curves(task: Task, settings: IsoSettings) -> CurveFunction:
    """Return the function that gives the curves of distortion that `_run_round` reports."""
    loss = CloudDistortionLoss.from_clouds(task.batch, settings)
    return lambda shifts: _curves_of(task, shifts, loss.terms(shifts))


def _curves_of(task: Task, shifts: Tensor, terms: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        "curvature": task.curvature_change(shifts),
        "chamfer": terms["chamfer"],
        "rms_shift": terms["shift"].sqrt(),
    }


@torch.no_grad()
def _ignores_draws(task: Task) -> bool:
    """Whether one draw tells all that the victim will answer about these clouds."""
    victim = task.victim
    if victim.draws_for(task.meshes[0]) == 1:
        return True
    if not (isinstance(victim, PointCloudVictim) and victim.only_reorders(task.meshes[0])):
        return False
    return draws_agree(victim(task.batch, task.streams, TRIAL_DRAWS))


def _run_round(
    state: _CloudState, settings: IsoSettings, criterion: MarginCriterion, current: Round
) -> Tensor:
    """Run one round, with the weight feedback of `penalty`, and return its shifts (B, N, 3)."""
    task = state.task
    clean = task.batch
    is_deterministic = isinstance(criterion, FixedMargin)
    steps = current.steps
    victim = task.victim.approximate()
    optimizer = HandleOptimizer(state.preconditioner)
    handle_shifts = state.field.zero_shifts()
    best_shifts = state.offsets
    best_distortion = torch.full_like(state.log_weight, math.inf)
    success = torch.zeros_like(best_distortion)

    def current_shifts() -> Tensor:
        return state.offsets + state.field.vertex_shifts(handle_shifts)

    for step in range(1, steps + 1):
        shifts = task.project(current_shifts()).requires_grad_()
        terms = state.loss.terms(shifts)
        distortion = state.loss.total(terms)
        clouds = clean.with_vertices(clean.vertices + shifts)
        logits = victim(clouds, task.streams, 1 if is_deterministic else settings.draws)
        margins = task.goal.margins(logits)
        shortfall, control_error = criterion.assess(margins, current.safety)
        weight = state.log_weight.exp()
        loss = distortion + weight * softplus(shortfall).mean(1)
        (grad,) = torch.autograd.grad(loss.sum(), shifts)

        with torch.no_grad():
            if is_deterministic:
                improved = (shortfall[:, 0] <= 0) & (distortion < best_distortion)
                best_shifts = torch.where(improved[:, None, None], shifts, best_shifts)
                best_distortion = torch.where(improved, distortion, best_distortion)
            handle_grad = state.field.handle_gradient(grad) / (1 + 2 * weight)[:, None, None]
            rate = settings.learning_rate * cosine_schedule(step, steps, criterion.final_rate)
            handle_shifts = handle_shifts - rate * optimizer.direction(handle_grad, step)
            if task.budget:
                excess = task.project.usage(current_shifts()) / MAX_BUDGET_USAGE
                scale = 1 / excess.clamp_min(1)[:, None, None]
                handle_shifts = scale * handle_shifts
                state.offsets = scale * state.offsets
            state.log_weight = adjust_weight(state.log_weight, control_error, current)
            success = success.lerp((margins > 0).to(success).mean(1), max(ema_weight(step), 0.25))
        if step % UPDATE_EVERY == 0 or step == steps:
            curves = {
                "loss": loss,
                "success": success,
                "margin": margins.mean(1),
                **_curves_of(task, shifts, terms),
            }
            before = current.steps_before
            task.report(before + step, before + steps, curves, shifts, current.index)
    last_shifts = task.project(current_shifts())
    return torch.where(best_distortion.isinf()[:, None, None], last_shifts, best_shifts)
