"""The step of the default `iso`: an augmented Lagrangian method, with one constraint.

It minimises the distortion, subject to a margin of `safety` standard deviations. Each step is a
damped Newton step on the Lagrangian, plus a correction along the victim's gradient that closes the
gap to that margin. The multiplier absorbs the corrections, so no search for it is needed.

Lengths are in the norm of the distortion's Hessian, where a length of 1 is a distortion of about 1.
The victim's gradient is scaled to unit length, so nothing depends on the scale of its logits.
"""

from collections import deque

import torch
from torch import Tensor

from meshwb.core.attacks.iso.area_gradient import AreaGradient
from meshwb.core.attacks.iso.margin import ZScoreMargin
from meshwb.core.attacks.iso.state import DescentState, Round, Step
from meshwb.core.mesh.batch import EPS, MeshBatch

NEWTON_SHARE = 0.4
"""The share of the Newton step that is taken at the start of a round."""
FINAL_RATE = 0.1
"""Where the linear schedule of that share ends, as a factor on it."""
CORRECTION_SHARE = 0.9
"""The share of the linearised gap to the wanted margin that a step closes, at first."""
MOMENTUM = 0.5
INITIAL_MULTIPLIER = 1.5
"""The first multiplier, as a multiple of the linearised distance to the wanted margin."""
MULTIPLIER_RATE = 0.25
MIN_MULTIPLIER = 0.01
MAX_MULTIPLIER = 25.0
"""The largest multiplier in the first round. Each retry level adds as much again."""
BARRIER_SHARE = 0.04
"""This share of the squeeze term grows with the multiplier, which so cannot overpower it."""
FIRST_TEMPERATURE = 3.0
LAST_TEMPERATURE = 1.5
"""The softness of the margin whose gradient is followed, in standard deviations of the margin.

Near the optimum several classes tie, and the gradient of the plain margin jumps between them.
"""
EXTRA_SAFETY = 0.4
"""Steps aim this far above the safety asked for, so that few rounds end just short of it."""
FIRST_SAFETY_SHARE = 0.4
SAFETY_RAMP = 0.75
"""The first round asks for that share of the safety at first, and for all after this share."""
MEASURE_EVERY = 5
MEASURING_SHARE = 0.25
"""Every so many steps, and this last share of a round, take all draws to measure the variance."""
VARIANCE_RATE = 0.12
SLOPE_RATE = 0.3
"""The weights of the newest value in the moving averages of that variance and of the slope."""
HISTORY = 10
HISTORY_WEIGHT = 1.7
"""So many changes of the victim's gradient are added to the Hessian, each with this weight."""


class LagrangianRule:
    """A `StepRule` whose steps are no longer than `peak_rate` (B,).

    The state's `log_weight` holds the logarithm of the multiplier.
    """

    def __init__(self, state: DescentState, current: Round, draws: int, peak_rate: Tensor) -> None:
        self._state = state
        self._round = current
        self._draws = draws
        self._peak_rate = peak_rate
        task = state.task
        samples_points = task.victim.capabilities.takes_points
        self._area_gradient = AreaGradient(task.batch, state.field) if samples_points else None
        self._preconditioner = SecantPreconditioner(state.preconditioner)
        self._velocity = state.field.zero_shifts()
        self._squared_slopes = peak_rate.new_zeros(len(task.batch), 2)
        self._measurements = 0

    def __call__(self, step: int, meshes: MeshBatch, terms: dict[str, Tensor]) -> Step:
        """Return the step from `meshes`, and update the state's multiplier and variance."""
        state = self._state
        current = self._round
        progress = (step - 1) / max(1, current.steps - 1)
        margins, deviation, ascent = self._call_victim(step, progress, meshes)
        ramp = 1 if current.index else min(1, step / current.steps / SAFETY_RAMP)
        share = FIRST_SAFETY_SHARE + (1 - FIRST_SAFETY_SHARE) * ramp
        gap = share * (current.safety + EXTRA_SAFETY) * deviation - margins.mean(1)

        distortion = state.loss.total(terms)
        barrier_weight = BARRIER_SHARE * state.loss.weights.squeeze * state.log_weight.exp()
        penalised = distortion + barrier_weight * terms["squeeze"]
        (distortion_gradient,) = torch.autograd.grad(penalised.sum(), meshes.vertices)

        pair = state.field.handle_gradient(torch.cat([distortion_gradient / -2, ascent], dim=2))
        move, slope = self._move_handles(step, progress, pair.view(len(pair), 2, -1), gap)
        self._velocity = self._velocity.lerp(move.view_as(self._velocity), 1 - MOMENTUM)
        multiplier = state.log_weight.exp()
        weight = 2 * multiplier / slope
        # Past the first round's largest multiplier, the victim's noise would crumple the mesh.
        scale = (MAX_MULTIPLIER / multiplier).clamp_max(1)[:, None, None]
        gradient = scale * distortion_gradient.addcmul(weight[:, None, None], ascent, value=-1)
        loss = distortion.detach().addcmul(weight, gap.relu())
        return Step(self._velocity, gradient, loss, margins)

    def _call_victim(
        self, step: int, progress: float, meshes: MeshBatch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the margins (B, draws), their standard deviation (B,), and a gradient (B, V, 3).

        The deviation is a moving average, and the gradient is that of the margins' soft mean.
        """
        state = self._state
        task = state.task
        measures = step % MEASURE_EVERY == 1 or progress > 1 - MEASURING_SHARE
        # A separate batch, so that the two backward passes share no part of the graph.
        shown = meshes.with_vertices(meshes.vertices.detach().requires_grad_())
        draws = self._draws if measures else self._draws // 2
        logits = task.victim.approximate()(shown, task.streams, draws)
        margins = task.goal.margins(logits.detach())
        if draws > 1:
            self._measurements += 1
            rate = max(VARIANCE_RATE, 0 if self._round.index else 1 / self._measurements)
            state.variance = state.variance.lerp(margins.var(1), rate)
        softness = FIRST_TEMPERATURE + (LAST_TEMPERATURE - FIRST_TEMPERATURE) * progress
        deviation = state.variance.sqrt().clamp_min(ZScoreMargin.MIN_STD)
        temperature = softness * deviation
        soft_margins = task.goal.log_odds(logits / temperature[:, None, None]).mean(1) * temperature
        (gradient,) = torch.autograd.grad(soft_margins.sum(), shown.vertices)
        if self._area_gradient:
            with torch.no_grad():
                gradient = gradient + self._area_gradient(meshes, gradient)
        return margins, deviation, gradient

    def _move_handles(
        self, step: int, progress: float, gradients: Tensor, gap: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the handles' move (B, 3K), and the margin's slope (B,) per unit of length.

        `gradients` (B, 2, 3K) are those of minus half the distortion and of the margin. `gap` (B,)
        is the wanted margin less the measured one.
        """
        state = self._state
        plain, directions = self._preconditioner(gradients)
        squared = (torch.stack([plain[:, 1], directions[:, 1]], dim=1) * gradients[:, 1:]).sum(2)
        self._squared_slopes = self._squared_slopes.lerp(squared, max(SLOPE_RATE, 1 / step))
        plain_square, damped_square = (self._squared_slopes.clamp_min(0) + EPS).unbind(1)
        slope = plain_square.sqrt()
        self._preconditioner.record(torch.stack([gradients[:, 1], plain[:, 1]]) / slope[:, None])

        largest = MAX_MULTIPLIER * (1 + self._round.retry_level)
        multiplier = state.log_weight.exp()
        if step == 1 and not self._round.index:
            multiplier = (INITIAL_MULTIPLIER * gap / slope).clamp(MIN_MULTIPLIER, largest)
        schedule = 1 - (1 - FINAL_RATE) * progress
        share = NEWTON_SHARE * schedule * state.lr_scale.clamp_max(1)
        correction = (CORRECTION_SHARE * gap / slope).minimum(self._peak_rate) * schedule**0.5
        push = (share * multiplier + correction * plain_square / damped_square).clamp_min(0)
        multiplier = multiplier.lerp(push / share, MULTIPLIER_RATE)
        state.log_weight = multiplier.clamp(MIN_MULTIPLIER, largest).log()

        coefficients = torch.stack([share, push / slope], dim=1)[:, None]
        move = coefficients @ directions
        length = ((move @ (coefficients @ gradients).mT).clamp_min(0) + EPS).sqrt()
        max_length = self._peak_rate * min(1, 2 * schedule)
        return move[:, 0] * (max_length[:, None] / length[:, 0]).clamp_max(1), slope


class SecantPreconditioner:
    """The distortion's inverse Hessian, damped where the victim's gradient has lately changed.

    Along those few directions the margin is sharply curved or noisy, and a full step would
    oscillate. They are added to the Hessian as a low-rank term, by the Woodbury identity.

    Args:
        inverse_hessian: (B, N, N)
    """

    def __init__(self, inverse_hessian: Tensor) -> None:
        self._inverse_hessian = inverse_hessian
        self._history: deque[Tensor] = deque(maxlen=HISTORY + 1)

    def record(self, pair: Tensor) -> None:
        """Remember a `pair` (2, B, N): a gradient of about unit length, and its plain product."""
        self._history.append(pair)

    def __call__(self, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """Multiply `gradients` (B, n, N) by the plain inverse Hessian, and by the damped one."""
        plain = gradients @ self._inverse_hessian
        if len(self._history) < 2:
            return plain, plain
        changes, products = torch.stack(list(self._history), dim=2).diff(dim=2)
        system = changes @ products.mT
        system.diagonal(dim1=1, dim2=2).add_(1 / HISTORY_WEIGHT)
        solution = torch.linalg.solve_ex(system, products @ gradients.mT).result
        return plain, plain - solution.mT @ products
