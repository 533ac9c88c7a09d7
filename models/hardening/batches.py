"""Augmented training batches for a victim on points or on meshes, and its logits on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops.point_normals import current_normals
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.mesh import MeshVictim, normalize_meshes
from meshwb.core.victims.point_cloud import PointCloudVictim
from meshwb.models.ops.indexing import gather_rows
from meshwb.models.training import mesh_task, point_task


@dataclass(frozen=True)
class Batch:
    """Clean training shapes in the unit ball, with their places in the data set."""

    shapes: MeshBatch
    rows: Tensor
    """(B,) the index of each shape."""
    columns: Tensor
    """(B, V) the index of each point or vertex within its shape."""
    density: float = 1.0
    """The fraction of a full cloud's points that the shapes have."""


class BatchSource(Protocol):
    """A training set, and the victim that is being trained on it."""

    @property
    def max_vertices(self) -> int:
        """The number of points or vertices of the largest shape."""

    def draw(self, rows: Tensor, progress: float) -> Batch:
        """Augment the shapes at `rows` (B,), when the fraction `progress` of the run is done."""

    def classify(self, shapes: MeshBatch) -> Tensor:
        """Return the victim's logits (B, C)."""


class CloudSource:
    """A `BatchSource` of random subsets of clouds, which double in size at `doublings`."""

    def __init__(
        self, victim: PointCloudVictim, clouds: Sequence[Tensor], doublings: Sequence[float]
    ) -> None:
        self._victim = victim.approximate()
        self._clouds = torch.stack(list(clouds)).to(victim.device)
        self._doublings = doublings
        self.max_vertices = self._clouds.shape[1]

    def draw(self, rows: Tensor, progress: float) -> Batch:
        """Subsample, stretch and jitter the clouds at `rows` (B,)."""
        rows = rows.to(self._clouds.device, non_blocking=True)
        full_points = min(self._victim.points, self.max_vertices)
        points = point_task.count_points(full_points, self._doublings, progress)
        clouds = self._clouds[rows]
        columns = point_task.choose_points(clouds, points)
        shapes = MeshBatch.from_clouds(point_task.augment(gather_rows(clouds, columns)))
        return Batch(shapes, rows, columns, points / full_points)

    def classify(self, shapes: MeshBatch) -> Tensor:
        """Return the logits (B, C) of clouds, whose normals follow their deformation."""
        return self._victim.classify(to_clouds(shapes))


class MeshSource:
    """A `BatchSource` of whole meshes."""

    def __init__(self, victim: MeshVictim, meshes: Sequence[Mesh]) -> None:
        self._victim = victim
        self._meshes = [mesh.in_unit_ball() for mesh in meshes]
        self.max_vertices = max(len(mesh.vertices) for mesh in meshes)

    def draw(self, rows: Tensor, progress: float) -> Batch:
        """Stretch the meshes at `rows` (B,)."""
        device = self._victim.device
        meshes = MeshBatch.from_meshes([self._meshes[row] for row in rows.tolist()], device)
        shapes = normalize_meshes(mesh_task.augment(meshes, noise=0))
        columns = torch.arange(shapes.vertices.shape[1], device=device).expand(len(rows), -1)
        return Batch(shapes, rows.to(device, non_blocking=True), columns)

    def classify(self, shapes: MeshBatch) -> Tensor:
        """Return the logits (B, C) of one draw."""
        return self._victim(shapes, draw_streams(shapes))[:, 0]


def to_clouds(shapes: MeshBatch) -> Tensor:
    """Return a batch of clouds as (B, N, 3), or as (B, N, 6) if they have normals."""
    if shapes.point_normals is None:
        return shapes.vertices
    return torch.cat([shapes.vertices, current_normals(shapes)], dim=2)


def draw_streams(shapes: MeshBatch) -> BatchedRNG:
    """Seed a random stream for each shape from torch's global generator."""
    return BatchedRNG(torch.randint(2**62, (len(shapes),)).to(shapes.vertices.device))
