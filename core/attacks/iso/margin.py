"""Margin criteria: they estimate from a few random draws whether the victim is reliably fooled.

A draw's *margin* is the best wanted logit less the best other logit. A mesh's *safety* is the
z-score of its margin: at a safety of 2, about 98% of draws fool the victim.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from meshwb.core.attacks.task import Task
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.transforms.victim import TransformedVictim

SAFETY_TOLERANCE = 0.5
"""A mesh is finished when fresh draws show a safety within this of the one asked for."""
EMA_DECAY = 0.9
"""The decay of the exponential moving averages over steps."""
_DRAWS_PER_CALL = 4
"""Measurements call the victim with this many draws at a time, to bound their memory."""


class MarginCriterion(Protocol):
    """Turns noisy margins into a loss, a control signal and a safety. It lasts for one round."""

    final_rate: ClassVar[float]
    """The last step's learning rate, as a share of the peak."""
    patience: ClassVar[int]
    """Rounds that may end with no hits before a restart, which distorts a mesh much more."""
    retries_at_budget: ClassVar[int]
    """Further rounds for a mesh that is near its goal, and has already used its whole budget."""
    max_surplus: ClassVar[float]
    """A deformation with this much more safety than was asked for is worth scaling down."""
    rescale_tolerance: ClassVar[float]
    """A rescaled deformation is kept if it has at most this much less than was asked for."""

    def assess(self, margins: Tensor, safety: float) -> tuple[Tensor, Tensor]:
        """Compare one step's `margins` (B, draws) with the `safety` asked for.

        Returns:
            The differentiable shortfall (B, draws) of each draw, and the control error (B,),
            which is above 0 where the adversarial loss needs more weight.
        """
        ...

    def measure_safety(self, task: Task, meshes: MeshBatch, needed: float | None = None) -> Tensor:
        """Return the safety (B,) of `meshes` on fresh draws.

        Fewer draws may be taken once a mesh is clearly above or below the `needed` safety.
        """
        ...


def make_criterion(task: Task) -> MarginCriterion:
    """Return a new criterion that suits the task's kind of randomness."""
    if task.transformed is None:
        return ZScoreMargin(task.batch.vertices.new_zeros(len(task.batch)))
    # MaxOT's draws are the worst ones, so more of them may be near misses.
    return QuantileMargin(task.transformed, allowed_share=0.12 if task.search is None else 0.25)


@dataclass
class ZScoreMargin:
    """Asks for a mean margin of `safety` standard deviations, as suits point-sampling noise."""

    variance: Tensor
    """(B,) a moving average of the margin's variance across draws."""
    steps: int = 0

    final_rate: ClassVar[float] = 0.15
    patience: ClassVar[int] = 1
    retries_at_budget: ClassVar[int] = 1
    max_surplus: ClassVar[float] = 4.0
    rescale_tolerance: ClassVar[float] = SAFETY_TOLERANCE
    MIN_CHECK_DRAWS = 12
    CHECK_DRAWS = 32
    MIN_STD = 0.02
    """In logits, so that a deterministic victim must still be fooled by some margin."""

    def assess(self, margins: Tensor, safety: float) -> tuple[Tensor, Tensor]:
        """Measure the shortfall in standard deviations. Its mean is the control error."""
        self.steps += 1
        self.variance = self.variance.lerp(margins.detach().var(1), ema_weight(self.steps))
        shortfall = safety - margins / self.variance.sqrt().clamp_min(self.MIN_STD)[:, None]
        return shortfall, shortfall.detach().mean(1) / 2

    @torch.no_grad()
    def measure_safety(self, task: Task, meshes: MeshBatch, needed: float | None = None) -> Tensor:
        """Return the mean margin over its standard deviation, by a sequential test."""
        # A stream of its own, so that the number of draws affects no later draw.
        streams = task.streams if needed is None else task.streams.spawn(1)
        safety = meshes.vertices.new_zeros(len(meshes))
        rows = list(range(len(meshes)))
        victim = task.victim.approximate()
        margins = safety.new_zeros(len(meshes), 0)
        for draws in range(_DRAWS_PER_CALL, self.CHECK_DRAWS + 1, _DRAWS_PER_CALL):
            logits = victim(meshes, streams, _DRAWS_PER_CALL)
            margins = torch.cat([margins, task.goal[rows].margins(logits)], dim=1)
            estimate = margins.mean(1) / margins.std(1).clamp_min(self.MIN_STD)
            safety[rows] = estimate
            if needed is None or draws < self.MIN_CHECK_DRAWS:
                continue
            standard_error = math.sqrt((1 + needed**2 / 2) / draws)
            kept = ((estimate - needed).abs() < standard_error).nonzero()[:, 0].tolist()
            if not kept:
                break
            rows = [rows[index] for index in kept]
            victim = victim.select(kept)
            meshes, streams, margins = meshes[kept], streams[kept], margins[kept]
        return safety


class FixedMargin:
    """Asks for a small margin in logits, as suits a victim whose answer has no noise."""

    final_rate: ClassVar[float] = 0.05
    patience: ClassVar[int] = 1
    retries_at_budget: ClassVar[int] = 1
    max_surplus: ClassVar[float] = 4.0
    rescale_tolerance: ClassVar[float] = SAFETY_TOLERANCE
    UNIT = ZScoreMargin.MIN_STD
    """The margin, in logits, that counts as one unit of safety."""
    SOFTNESS = 0.25
    """The shortfall's unit, in logits, over which the loss fades once the margin is met."""

    def assess(self, margins: Tensor, safety: float) -> tuple[Tensor, Tensor]:
        """Measure the shortfall of the one draw, which is also the control error."""
        shortfall = (safety * self.UNIT - margins) / self.SOFTNESS
        return shortfall, shortfall.detach()[:, 0]

    @torch.no_grad()
    def measure_safety(self, task: Task, meshes: MeshBatch, needed: float | None = None) -> Tensor:
        """Return the exact victim's margin, in units."""
        return task.goal.margins(task.victim(meshes, task.streams))[:, 0] / self.UNIT


@dataclass(frozen=True)
class QuantileMargin:
    """Limits the share of draws that nearly miss, as suits an attack under transformations.

    The margin is then wide under most transformations and narrow under a few, so its standard
    deviation says little. Margins are measured in a fixed unit instead.
    """

    victim: TransformedVictim
    allowed_share: float
    """The share of draws that may be near misses."""

    final_rate: ClassVar[float] = 0.05
    patience: ClassVar[int] = 0
    retries_at_budget: ClassVar[int] = 4
    max_surplus: ClassVar[float] = SAFETY_TOLERANCE
    rescale_tolerance: ClassVar[float] = 0.0
    CHECK_DRAWS = 48
    UNIT = 0.45
    """The margin, in logits, that counts as one unit of safety."""
    NEAR_MISS = 1.0
    """A draw with a larger shortfall than this is a near miss."""

    def assess(self, margins: Tensor, safety: float) -> tuple[Tensor, Tensor]:
        """Measure the shortfall in fixed units. The excess of near misses is the control error."""
        shortfall = safety - margins / self.UNIT
        near_misses = (shortfall > self.NEAR_MISS).to(margins).mean(1)
        return shortfall, (near_misses / self.allowed_share - 1) / 3

    @torch.no_grad()
    def measure_safety(self, task: Task, meshes: MeshBatch, needed: float | None = None) -> Tensor:
        """Return the probit of the smoothed success rate over evenly spread transformations."""
        victim = self.victim.approximate()
        params = (
            victim.space.sobol_points(self.CHECK_DRAWS)
            .to(victim.device)
            .expand(len(meshes), -1, -1)
        )
        parts = params.split(_DRAWS_PER_CALL, dim=1)
        logits = [victim.logits_at(meshes, task.streams, part) for part in parts]
        success = (2 * task.goal.margins(torch.cat(logits, dim=1)) / self.UNIT).sigmoid().mean(1)
        safety: Tensor = torch.special.ndtri(success.clamp(1e-30, 1 - 1e-6))
        return safety


def ema_weight(step: int) -> float:
    """Return the weight of the newest value in a moving average that starts as a plain mean."""
    return max(1 - EMA_DECAY, 1 / step)
