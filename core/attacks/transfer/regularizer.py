"""The distortion loss of a transfer attack, for meshes and for clouds, and its preconditioner."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from meshwb.core.attacks.iso.config import IsoSettings
from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.iso.preconditioner import handle_preconditioner, invert_hessian
from meshwb.core.attacks.iso.state import make_loss
from meshwb.core.attacks.task import Task
from meshwb.core.mesh.batch import EPS, MeshBatch, gather, weighted_mean
from meshwb.core.ops.gauss_newton import shift_hessian
from meshwb.core.ops.knn import knn_points

UPDATE_EVERY = 2
"""Steps between updates of a mesh's closest points and contacts, which wait for the device."""
NEIGHBOURS = 6
"""A cloud's deformation is compared between each point and this many of its neighbours."""
CLOUD_STRAIN_WEIGHT = 0.003
CLOUD_SHIFT_WEIGHT = 0.2
"""The weights of the mean squared strain and shift of a cloud, where Chamfer has 1."""
MIN_SPACING = 0.02
"""Strain between nearer points is measured over this distance."""
_SMOOTHNESS_WEIGHTS = ("curvature_weight", "stretch_weight", "bend_weight")


@dataclass(frozen=True)
class Penalties:
    """Differentiable (B,) measures of a deformation."""

    chamfer: Tensor
    total: Tensor
    """The whole distortion loss, of which Chamfer is a part."""
    barrier: Tensor | None = None
    """The part that keeps a mesh from intersecting itself. A cloud has none."""


class Regularizer(Protocol):
    """A distortion loss on shifts (B, V, 3), with its preconditioner at the handles."""

    preconditioner: Tensor
    """(B, 3K, 3K) the inverse Gauss–Newton Hessian of the loss by the handles' shifts."""

    def __call__(self, shifts: Tensor, step: int) -> Penalties:
        """Measure `shifts` at the step of this number, counted from 0."""
        ...


def make_regularizer(task: Task, field: HandleField, smoothness: float) -> Regularizer:
    """Return the loss for the task's shapes. `smoothness` weights every term but Chamfer."""
    kind = CloudRegularizer if task.batch.is_cloud else MeshRegularizer
    return kind(task, field, smoothness)


class MeshRegularizer:
    """The distortion loss of the default `iso`."""

    def __init__(self, task: Task, field: HandleField, smoothness: float) -> None:
        iso = IsoSettings()
        scaled = {name: smoothness * getattr(iso, name) for name in _SMOOTHNESS_WEIGHTS}
        self._loss = make_loss(task, iso.model_copy(update=scaled))
        self.preconditioner = handle_preconditioner(self._loss, field)

    def __call__(self, shifts: Tensor, step: int) -> Penalties:
        """Measure `shifts` (B, V, 3), and update the correspondences every few steps."""
        loss = self._loss
        vertices = loss.clean.vertices + shifts
        if step % UPDATE_EVERY == 0:
            loss.update_correspondences(loss.clean.with_vertices(vertices.detach()))
        terms = loss.terms(loss.clean.with_vertices(vertices))
        barrier = loss.weights.squeeze * terms["squeeze"]
        return Penalties(terms["chamfer"], loss.total(terms), barrier)


class CloudRegularizer:
    """Chamfer, plus the shift and the strain on a cloud's nearest-neighbour graph."""

    def __init__(self, task: Task, field: HandleField, smoothness: float) -> None:
        clean = task.batch
        self._clean = clean
        mask = clean.topology.vertex_mask
        count = min(NEIGHBOURS + 1, clean.vertices.shape[1])
        self._neighbours = knn_points(clean.vertices, _hide_padding(clean), count)
        spacing = self._differences(clean.vertices).norm(dim=3).clamp_min(MIN_SPACING)
        is_real = mask[..., None] * gather(mask[:, None], self._neighbours)[:, 0]
        shares = is_real / is_real.sum((1, 2), keepdim=True)
        self._scales = (smoothness * CLOUD_STRAIN_WEIGHT * shares).sqrt() / spacing
        jacobian = self._strain(field.weights)
        axes = torch.eye(3, device=mask.device)[None]
        hessian = shift_hessian(clean, field.weights) + torch.kron(axes, jacobian.mT @ jacobian)
        self.preconditioner = invert_hessian(hessian)

    def __call__(self, shifts: Tensor, step: int) -> Penalties:
        """Measure `shifts` (B, V, 3)."""
        clean = self._clean
        moved = clean.with_vertices(clean.vertices + shifts)
        chamfer = _mean_squared_distance(moved, clean) + _mean_squared_distance(clean, moved)
        shift = weighted_mean(shifts.square().sum(2), clean.topology.vertex_mask)
        total = chamfer + CLOUD_SHIFT_WEIGHT * shift + self._strain(shifts).square().sum((1, 2))
        return Penalties(chamfer, total)

    def _differences(self, values: Tensor) -> Tensor:
        """Return the differences (B, V, k, D) of `values` (B, V, D) along the graph's edges."""
        return gather(values.mT, self._neighbours).movedim(1, 3) - values[:, :, None]

    def _strain(self, values: Tensor) -> Tensor:
        """Return the weighted derivatives (B, V × k, D) of `values` (B, V, D) along the edges."""
        strain: Tensor = self._scales[..., None] * self._differences(values)
        return strain.flatten(1, 2)


def _hide_padding(clouds: MeshBatch) -> Tensor:
    """Return the points (B, V, 3), with the padding so far away that it is nobody's neighbour."""
    return clouds.vertices.detach() + 10 * (1 - clouds.topology.vertex_mask[..., None])


def _mean_squared_distance(source: MeshBatch, other: MeshBatch) -> Tensor:
    nearest = knn_points(source.vertices.detach(), _hide_padding(other), 1)[..., 0]
    offsets = source.vertices - gather(other.vertices.mT, nearest).mT
    return weighted_mean(offsets.square().sum(2) + EPS, source.topology.vertex_mask)
