"""The step of `iso` under transformations: a penalty on near misses, with feedback on its weight.

The loss is distortion + weight × softplus(shortfall of the margin). In place of the binary search
of Carlini and Wagner, a feedback loop adjusts the weight at each step, so that the margin is just
met. The margin differs too much between transformations for `lagrangian` to aim at one value.

A limit on the Chamfer distance gets a multiplier of its own. The projection only scales a whole
deformation down, which also undoes the parts of it that add no Chamfer distance.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from meshwb.core.attacks.iso.margin import make_criterion
from meshwb.core.attacks.iso.optimizer import HandleOptimizer, cosine_schedule
from meshwb.core.attacks.iso.state import DescentState, Round, Step
from meshwb.core.mesh.batch import MeshBatch

EARLY_DETAIL = 0.25
LATE_DETAIL = 0.5
"""The share of its points that the victim sees in the first half of the first round, and later.

Transformations add more noise than point sampling does, which favours many draws of few points.
"""
MAX_WEIGHT = 40.0
"""The largest weight of the adversarial loss in the first round."""
WEIGHT_GAIN = 0.2
"""The largest change of the weight's logarithm in one step."""
ADVERSARIAL_BARRIER_SHARE = 0.2
"""This share of the squeeze term joins the adversarial loss, so no weight can overpower it."""
CHAMFER_AIM = 1.02
"""The share of its limit at which the loss's Chamfer term, a slight overestimate, is held."""


class PenaltyRule:
    """A `StepRule` with normalised steps down the penalised loss, of at most `peak_rate` (B,)."""

    def __init__(self, state: DescentState, current: Round, draws: int, peak_rate: Tensor) -> None:
        self._state = state
        self._round = current
        self._draws = draws
        self._peak_rate = peak_rate
        self._optimizer = HandleOptimizer(state.preconditioner)
        self._criterion = make_criterion(state.task)

    def __call__(self, step: int, meshes: MeshBatch, terms: dict[str, Tensor]) -> Step:
        """Return the step from `meshes`, and update the state's weight and multiplier."""
        state = self._state
        task = state.task
        current = self._round
        detail = LATE_DETAIL if current.index or step > current.steps / 2 else EARLY_DETAIL
        logits = task.victim.approximate(detail)(meshes, task.streams, self._draws)
        margins = task.goal.margins(logits)
        shortfall, control_error = self._criterion.assess(margins, current.safety)
        weight = state.log_weight.exp()
        constraints = ADVERSARIAL_BARRIER_SHARE * state.loss.weights.squeeze * terms["squeeze"]
        if limit := task.budget.max_chamfer:
            excess = terms["chamfer"] / limit - CHAMFER_AIM
            state.chamfer_multiplier = (state.chamfer_multiplier + excess.detach()).relu()
            constraints = constraints + state.chamfer_multiplier * excess
        loss = state.loss.total(terms) + weight * (softplus(shortfall).mean(1) + constraints)
        (gradient,) = torch.autograd.grad(loss.sum(), meshes.vertices)

        handle_gradient = state.field.handle_gradient(gradient) / (1 + 2 * weight)[:, None, None]
        rate = self._peak_rate * cosine_schedule(step, current.steps, self._criterion.final_rate)
        move = -rate[:, None, None] * self._optimizer.direction(handle_gradient, step)
        state.log_weight = adjust_weight(state.log_weight, control_error, current)
        # Past the first round's largest weight, the victim's noise would crumple the mesh.
        gradient = gradient * (MAX_WEIGHT / weight).clamp_max(1)[:, None, None]
        return Step(move, gradient, loss.detach(), margins.detach())


def adjust_weight(log_weight: Tensor, control_error: Tensor, current: Round) -> Tensor:
    """Return the logarithm (B,) of the adversarial loss's next weight."""
    change = WEIGHT_GAIN * control_error.clamp(-1, 1)
    return (log_weight + change).clamp_max(math.log(MAX_WEIGHT) + current.retry_level)
