"""One round of the default `iso`: the handles' steps, the vertex relaxation and the budget."""

import torch
from torch import Tensor

from meshwb.core.attacks.iso.config import IsoSettings
from meshwb.core.attacks.iso.lagrangian import LagrangianRule
from meshwb.core.attacks.iso.margin import ema_weight
from meshwb.core.attacks.iso.optimizer import cosine_schedule
from meshwb.core.attacks.iso.penalty import PenaltyRule
from meshwb.core.attacks.iso.relaxation import VertexRelaxation
from meshwb.core.attacks.iso.state import DescentState, Round, StepRule

HANDLES_ONLY_SHARE = 0.3
"""For this share of the first round, only the handles move."""
FINAL_RELAXATION_RATE = 0.03
"""Where the learning-rate schedule of the vertex relaxation ends."""
UPDATE_EVERY = 5
"""Steps between updates of the correspondences, and between reports. Both wait for the device."""
TIGHT_BUDGET = 0.07
"""Under a budget with a smaller typical shift, steps are made smaller, or would overshoot it."""


def run_round(state: DescentState, settings: IsoSettings, current: Round) -> Tensor:
    """Advance `state` by one round, and return the success rate (B,) of the last draws."""
    task = state.task
    clean = task.batch
    distortion = state.loss
    steps = current.steps
    tightness = (task.project.typical_shift / TIGHT_BUDGET).clamp_max(1)
    peak_rate = settings.learning_rate * state.lr_scale * tightness
    make_rule = LagrangianRule if task.transformed is None else PenaltyRule
    rule: StepRule = make_rule(state, current, settings.draws, peak_rate)
    relaxation = VertexRelaxation(distortion, settings.relaxation)
    success = clean.vertices.new_zeros(len(clean))
    for step in range(1, steps + 1):
        shifts = state.shifts()
        meshes = clean.with_vertices((clean.vertices + shifts).requires_grad_())
        if (step - 1) % UPDATE_EVERY == 0:
            # A separate batch, because `meshes` must not cache normals that have no gradient.
            detached = clean.with_vertices(meshes.vertices.detach())
            distortion.update_correspondences(detached)
            if current.index or step > HANDLES_ONLY_SHARE * steps:
                relaxation.update_preconditioner(detached)
        terms = distortion.terms(meshes)
        handle_move, gradient, loss, margins = rule(step, meshes, terms)

        with torch.no_grad():
            state.handle_shifts = state.handle_shifts + handle_move
            schedule = cosine_schedule(step, steps, FINAL_RELAXATION_RATE)
            state.offsets = state.offsets + relaxation.step(gradient, schedule)
            if task.budget:
                unprojected = state.shifts()
                state.offsets = state.offsets + task.project(unprojected) - unprojected
            success = success.lerp((margins > 0).to(success).mean(1), max(ema_weight(step), 0.25))
        if step % UPDATE_EVERY == 0 or step == steps:
            curves = {"loss": loss, "success": success, "margin": margins.mean(1)}
            curves |= distortion.metrics(meshes, terms)
            before = current.steps_before
            task.report(before + step, before + steps, curves, shifts, current.index)
    return success
