"""What the default `iso` keeps from step to step and from round to round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from meshwb.core.attacks.iso.barriers import ThicknessBarrier
from meshwb.core.attacks.iso.config import IsoSettings
from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.iso.loss import DistortionLoss, DistortionWeights
from meshwb.core.attacks.iso.preconditioner import handle_preconditioner
from meshwb.core.attacks.task import Task
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops.surface_queries import SurfaceQueries

INITIAL_WEIGHT = 0.4
"""The first weight of the adversarial loss, where the distortion loss has 1."""
MAX_RETRY_LEVEL = 5
"""Each of this many further rounds asks for more safety, and allows a larger weight."""
SLOW_STEPS_FACTOR = 1.6
"""`cloud` and `ascent` converge more slowly than `lagrangian`, and take this multiple of steps."""


@dataclass(frozen=True)
class Round:
    """One round's length and aim. Later rounds are half as long, and ask for more safety."""

    index: int
    steps: int
    steps_before: int
    retry_level: int
    safety: float

    @classmethod
    def from_settings(cls, settings: IsoSettings, index: int) -> "Round":
        """Return the round with this `index`, which is 0 for the first."""
        retry_steps = math.ceil(settings.steps / 2)
        steps = retry_steps if index else settings.steps
        steps_before = settings.steps + index * retry_steps - steps
        retry_level = min(index, MAX_RETRY_LEVEL)
        return cls(index, steps, steps_before, retry_level, settings.safety + retry_level / 3)


def with_more_steps(task: Task, settings: IsoSettings) -> IsoSettings:
    """Return the settings for `cloud` and `ascent`. Robust settings have enough steps already."""
    factor = SLOW_STEPS_FACTOR if task.transformed is None else 1
    return settings.model_copy(update={"steps": math.ceil(factor * settings.steps)})


class Step(NamedTuple):
    """What one step has measured, and where it goes."""

    handle_move: Tensor
    """(B, 3, K) to be added to the handles' shifts."""
    gradient: Tensor
    """(B, V, 3) of the whole loss, for the vertex relaxation."""
    loss: Tensor
    """(B,)"""
    margins: Tensor
    """(B, draws)"""


class StepRule(Protocol):
    """Calls the victim, and weighs its gradient against the distortion's, for one round."""

    def __call__(self, step: int, meshes: MeshBatch, terms: dict[str, Tensor]) -> Step:
        """Return the step from `meshes`, whose vertices require gradients and gave `terms`."""
        ...


@dataclass
class DescentState:
    """The optimisation state of the meshes that still need a round."""

    task: Task
    loss: DistortionLoss
    field: HandleField
    preconditioner: Tensor
    """(B, 3K, 3K) for the handles' gradient."""
    starts: Sequence[Mesh]
    """The meshes that this round starts from. They have no new self-intersection."""
    offsets: Tensor
    """(B, V, 3) the shifts from the clean meshes to `starts`, plus the vertex relaxation."""
    handle_shifts: Tensor
    """(B, 3, K)"""
    log_weight: Tensor
    """(B,) the logarithm of the adversarial loss's weight."""
    chamfer_multiplier: Tensor
    """(B,) under transformations, the Lagrange multiplier of the limit on the Chamfer distance."""
    variance: Tensor
    """(B,) a moving average of the margin's variance across draws."""
    lr_scale: Tensor
    """(B,) a factor on the learning rate."""

    @classmethod
    def from_task(cls, task: Task, settings: IsoSettings) -> "DescentState":
        """Return the state for the first round, which starts from the clean meshes."""
        clean = task.batch
        loss = make_loss(task, settings)
        field = HandleField.from_meshes(clean, settings.handles)
        ones = clean.vertices.new_ones(len(clean))
        return cls(
            task=task,
            loss=loss,
            field=field,
            preconditioner=handle_preconditioner(loss, field),
            starts=task.meshes,
            offsets=torch.zeros_like(clean.vertices),
            handle_shifts=field.zero_shifts(),
            log_weight=ones * math.log(INITIAL_WEIGHT),
            chamfer_multiplier=torch.zeros_like(ones),
            variance=torch.zeros_like(ones),
            lr_scale=ones,
        )

    def for_next_round(
        self, kept: list[int], starts: list[Mesh], lr_scale: Tensor, barrier_scale: Tensor
    ) -> "DescentState":
        """Return the state for another round on the rows `kept`. The other arguments are theirs."""
        task = self.task[kept]
        batch = task.to_batch(starts)
        queries = self.loss.queries[kept]
        thickness = ThicknessBarrier.from_meshes(batch, queries)
        loss = DistortionLoss(task.batch, queries, self.loss.weights, thickness)
        loss.barrier_scale = barrier_scale
        field = self.field[kept]
        return DescentState(
            task=task,
            loss=loss,
            field=field,
            preconditioner=self.preconditioner[kept],
            starts=starts,
            offsets=batch.vertices - task.batch.vertices,
            handle_shifts=field.zero_shifts(),
            log_weight=self.log_weight[kept],
            chamfer_multiplier=self.chamfer_multiplier[kept],
            variance=self.variance[kept],
            lr_scale=lr_scale,
        )

    def shifts(self) -> Tensor:
        """Return the current (B, V, 3) shifts from the clean meshes."""
        return self.offsets + self.field.vertex_shifts(self.handle_shifts)


def make_loss(task: Task, settings: IsoSettings) -> DistortionLoss:
    """Return the distortion loss of the task's clean meshes."""
    clean = task.batch
    weights = DistortionWeights(
        chamfer=settings.chamfer_weight,
        curvature=settings.curvature_weight,
        stretch=settings.stretch_weight,
        bend=settings.bend_weight,
        squeeze=settings.squeeze_weight,
        shift=settings.shift_weight,
    )
    queries = SurfaceQueries.from_meshes(clean)
    thickness = ThicknessBarrier.from_meshes(clean, queries)
    return DistortionLoss(clean, queries, weights, thickness)
