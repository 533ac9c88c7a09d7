"""A differentiable Chamfer distance between surfaces, with closest points that are reused."""

from dataclasses import dataclass

import torch
from torch import Tensor

from meshwb.core.mesh.batch import EPS, MeshBatch, dot, gather, weighted_mean
from meshwb.core.ops.sampling import BarycentricPoints
from meshwb.core.ops.surface_queries import SurfaceQueries

POINT_TO_POINT_WEIGHT = 0.1
"""The weight of the point-to-point distance beside the point-to-plane one.

Sliding along a plane adds no distance, but a real surface curves away from its tangent plane.
"""
_NORMAL_OFFSET = 1e-3
"""A vertex this near to the surface takes its direction from the surface's normal."""


@dataclass(frozen=True)
class ClosestPoints:
    """The closest point on one batch's surfaces to each vertex of another batch.

    As in point-to-plane ICP, the correspondences are found every few steps and held fixed in
    between.
    """

    sites: BarycentricPoints
    directions: Tensor
    """(B, 3, V) unit vectors from each closest point towards its vertex."""

    @classmethod
    @torch.no_grad()
    def from_meshes(
        cls, source: MeshBatch, surface: MeshBatch, queries: SurfaceQueries
    ) -> "ClosestPoints":
        """Find the closest points on `surface`."""
        sites = queries.closest_points(surface, source.vertices)
        offsets = (source.vertices - sites.positions(surface)).mT
        normals = gather(surface.normals, sites.faces)
        side = torch.where(dot(offsets, normals) < 0, -1, 1)[:, None]
        away = offsets + _NORMAL_OFFSET * normals * side
        return cls(sites, away * (dot(away, away) + EPS).rsqrt()[:, None])

    def mean_squared_distance(self, source: MeshBatch, surface: MeshBatch) -> Tensor:
        """Return the area-weighted mean squared distance (B,) from `source` to `surface`.

        The value is exact at the vertices until either batch moves, and is then a point-to-plane
        estimate.
        """
        offsets = source.vertices.mT - self.sites.positions(surface).mT
        squared = (
            dot(offsets, self.directions)
            .square()
            .lerp(dot(offsets, offsets), POINT_TO_POINT_WEIGHT)
        )
        return weighted_mean(squared, source.vertex_areas)
