"""Closest-point and line queries on a deforming batch, on the batch's own device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from meshwb.core.mesh.batch import MeshBatch, pad_and_stack
from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.core.ops import device_queries
from meshwb.core.ops.bvh import BVH
from meshwb.core.ops.sampling import BarycentricPoints
from meshwb.core.parallel import as_array, on_cpu, thread_map


@dataclass(frozen=True)
class SurfaceQueries:
    """Answers queries on any deformation of one batch. No answer has a gradient."""

    trees: Sequence[BVH]
    """A BVH for each mesh on a CPU. Other devices need none."""

    @classmethod
    def from_meshes(cls, meshes: MeshBatch) -> "SurfaceQueries":
        """Prepare for queries on deformations of `meshes`."""
        if not on_cpu(meshes.vertices):
            return cls(())
        faces, face_counts, _ = meshes.topology.on_host
        rows = zip(meshes.vertices_list(), faces, face_counts, strict=True)
        unpadded = [Mesh(vertices, corners.T[:count]) for vertices, corners, count in rows]
        return cls(thread_map(BVH.from_mesh, unpadded))

    def __getitem__(self, rows: list[int]) -> "SurfaceQueries":
        return SurfaceQueries(self.trees and [self.trees[row] for row in rows])

    def closest_points(
        self,
        surface: MeshBatch,
        points: Tensor,
        guesses: Tensor | None = None,
        tolerances: Floats | None = None,
    ) -> BarycentricPoints:
        """Find the closest point on `surface` to each of `points` (B, N, 3).

        `guesses` (B, N) and `tolerances` (N,) only save time on a CPU. See `BVH.closest_points`.
        """
        if not self.trees:
            return device_queries.closest_points(_detach(surface), points.detach())
        found = thread_map(
            BVH.closest_points,
            self.trees,
            surface.vertices_list(),
            _to_host(points),
            [None] * len(points) if guesses is None else as_array(guesses),
            [tolerances] * len(points),
        )
        return _stack(found, points)

    def intersect_lines(
        self, surface: MeshBatch, points: Tensor, directions: Tensor, min_distance: float
    ) -> BarycentricPoints:
        """Intersect `surface` with the lines through `points` along unit `directions` (B, N, 3).

        A line that hits nothing farther than `min_distance` from its point has weights of zero.
        """
        if not self.trees:
            lines = points.detach(), directions.detach()
            return device_queries.intersect_lines(_detach(surface), *lines, min_distance)
        found = thread_map(
            BVH.intersect_lines,
            self.trees,
            surface.vertices_list(),
            _to_host(points),
            _to_host(directions),
            [min_distance] * len(points),
        )
        return _stack(found, points)


def _detach(meshes: MeshBatch) -> MeshBatch:
    return meshes.with_vertices(meshes.vertices.detach())


def _to_host(values: Tensor) -> Floats:
    return np.asarray(as_array(values.nan_to_num(0, 0, 0)), np.float64)


def _stack(found: Sequence[tuple[Indices, Floats]], like: Tensor) -> BarycentricPoints:
    faces, weights = (pad_and_stack(rows, like) for rows in zip(*found, strict=True))
    return BarycentricPoints(faces, weights.mT.contiguous())
