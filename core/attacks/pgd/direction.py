"""Turns gradients into steps that suit the budget's norm and, on a mesh, its surface."""

import math

import torch
from torch import Tensor

from meshwb.core.attacks.projection import BudgetProjection
from meshwb.core.attacks.task import Task
from meshwb.core.evaluation.budget import Budget
from meshwb.core.mesh.batch import EPS, MeshBatch, gather
from meshwb.core.ops.knn import knn_points

SMOOTHING_WIDTH = 0.02
"""The standard deviation of the Gaussian kernel that smooths a mesh's gradient in space."""
SMOOTHING_NEIGHBORS = 16
TANGENT_WEIGHT = 0.4
"""Sliding along the surface moves one draw's points, but hardly changes those of the next."""
MESH_DAMPING = 0.5
CLOUD_DAMPING = 0.02
"""A vertex takes half a step when its momentum is this multiple of the mean over the shape."""


class GradientFilter:
    """Normalises each shape's gradient and, on a mesh, smooths it first.

    The smoothing is in space and not along the surface, so both sides of a thin plate move
    together.
    """

    def __init__(self, task: Task) -> None:
        batch = task.batch
        self._is_cloud = batch.is_cloud
        self._mask = batch.topology.vertex_mask[..., None]
        if self._is_cloud:
            return
        self._normals = batch.vertex_normals.mT
        self._tangent_weight = TANGENT_WEIGHT if task.victim.capabilities.takes_points else 1.0
        # Padding is moved out of the unit ball, where the kernel gives it no weight.
        vertices = torch.where(self._mask > 0, batch.vertices, 10.0)
        self._neighbors = knn_points(vertices, vertices, SMOOTHING_NEIGHBORS)
        offsets = gather(vertices.mT, self._neighbors) - vertices.mT[..., None]
        self._weights = (-offsets.square().sum(1) / (2 * SMOOTHING_WIDTH**2)).softmax(2)

    def __call__(self, gradient: Tensor) -> Tensor:
        """Return the filtered `gradient` (B, V, 3), with an L2 norm of 1 for each shape."""
        gradient = gradient.nan_to_num(0, 0, 0) * self._mask
        if not self._is_cloud:
            along_normal = (gradient * self._normals).sum(2, keepdim=True) * self._normals
            gradient = along_normal.lerp(gradient, self._tangent_weight)
            gradient = (gather(gradient.mT, self._neighbors) * self._weights[:, None]).sum(3).mT
        return _to_unit_norm(gradient)


class SteepestAscent:
    """Finds the step that gains the most in the norm of the budget's tightest limit.

    That is the sign for `linf`, a unit vector at each vertex for `max_shift` and `max_hausdorff`,
    and the gradient itself for the limits on a sum of squares.
    """

    def __init__(self, budget: Budget, batch: MeshBatch) -> None:
        def typical_shift(limits: Budget) -> Tensor:
            return BudgetProjection(limits, batch).typical_shift[:, None, None]

        budget = budget.with_implied_limits()
        self._length = typical_shift(budget)
        self._counts = batch.topology.vertex_mask.sum(1)[:, None, None]
        self._damping = CLOUD_DAMPING if batch.is_cloud else MESH_DAMPING
        on_sums = Budget(l2=budget.l2, rms_shift=budget.rms_shift, max_chamfer=budget.max_chamfer)
        pointwise = Budget(max_shift=budget.max_shift, max_hausdorff=budget.max_hausdorff)
        by_norm = [
            (on_sums, self._unit_rms),
            (pointwise, self._unit_vectors),
            (Budget(linf=budget.linf), self._signs),
        ]
        self._directions = [
            (typical_shift(limits) <= self._length, find) for limits, find in by_norm if limits
        ]
        """For each norm that the budget limits: where (B, 1, 1) it is tightest, and its step."""

    def __call__(self, momentum: Tensor) -> Tensor:
        """Map `momentum` (B, V, 3) to a step (B, V, 3) of about the budget's size."""
        (_, first), *others = self._directions
        direction = first(momentum)
        for is_tightest, find in others:
            direction = torch.where(is_tightest, find(momentum), direction)
        return self._length * direction

    def _signs(self, momentum: Tensor) -> Tensor:
        return self._divide(momentum, momentum.abs()) / math.sqrt(3)

    def _unit_vectors(self, momentum: Tensor) -> Tensor:
        return self._divide(momentum, momentum.norm(dim=2, keepdim=True))

    def _unit_rms(self, momentum: Tensor) -> Tensor:
        return _to_unit_norm(momentum) * self._counts.sqrt()

    def _divide(self, momentum: Tensor, sizes: Tensor) -> Tensor:
        """Divide by `sizes`, with damping so that a vertex with a faint gradient moves less."""
        mean = sizes.mean(2, keepdim=True).sum(1, keepdim=True) / self._counts
        return (1 + self._damping) * momentum / (sizes + self._damping * mean + EPS)


def _to_unit_norm(vectors: Tensor) -> Tensor:
    """Scale each row of `vectors` (B, V, 3) to an L2 norm of 1, however small or large it is."""
    largest = vectors.abs().amax((1, 2), keepdim=True)
    vectors = vectors / largest.clamp_min(torch.finfo(vectors.dtype).tiny)
    return vectors * (vectors.square().sum((1, 2), keepdim=True) + EPS).rsqrt()
