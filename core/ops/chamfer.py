"""A differentiable Chamfer distance between surfaces, with closest points that are reused."""

from dataclasses import dataclass

import torch
from torch import Tensor

from meshwb.core.mesh.batch import EPS, MeshBatch, dot, gather, weighted_mean
from meshwb.core.ops.surface_queries import SurfaceQueries

POINT_TO_POINT_WEIGHT = 0.1
"""The weight of the point-to-point distance beside the point-to-plane one.

Sliding along a plane adds no distance, but a real surface curves away from its tangent plane.
"""
_NORMAL_OFFSET = 1e-3
"""A vertex this near to the surface takes its direction from the surface's normal."""


@dataclass(frozen=True)
class ClosestPoints:
    """The closest points between B deformed meshes and their clean ones, in both directions.

    As in point-to-plane ICP, the correspondences are found every few steps and held fixed in
    between. The two directions share each kernel as one batch of 2B rows. The first B rows go from
    the deformed vertices to the clean surfaces.
    """

    clean: MeshBatch
    corners: Tensor
    """(2B, 3, V) long: the corners of the face that each vertex's closest point lies on."""
    weights: Tensor
    """(2B, 3, V) the barycentric coordinates of those points."""
    metric: Tensor
    """(2B, 3, 3, V) the quadratic forms that turn offsets from them into squared distances."""

    @classmethod
    @torch.no_grad()
    def from_meshes(
        cls, meshes: MeshBatch, clean: MeshBatch, queries: SurfaceQueries
    ) -> "ClosestPoints":
        """Find the closest points between the deformed `meshes` and `clean`."""
        twice = [*range(len(clean))] * 2
        surfaces = clean[twice].with_vertices(torch.cat([clean.vertices, meshes.vertices]))
        points = torch.cat([meshes.vertices, clean.vertices])
        sites = queries[twice].closest_points(surfaces, points)
        offsets = (points - sites.positions(surfaces)).mT
        normals = gather(torch.cat([clean.normals, meshes.normals]), sites.faces)
        side = torch.where(dot(offsets, normals) < 0, -1, 1)[:, None]
        away = offsets.addcmul(normals, side, value=_NORMAL_OFFSET)
        to_plane = away[:, :, None] * (away / (dot(away, away) + EPS)[:, None])[:, None]
        to_point = torch.eye(3, dtype=away.dtype, device=away.device)[..., None]
        corners = gather(surfaces.topology.faces, sites.faces)
        return cls(clean, corners, sites.weights, to_plane.lerp(to_point, POINT_TO_POINT_WEIGHT))

    def chamfer(self, meshes: MeshBatch) -> Tensor:
        """Return the area-weighted mean squared distance (B,), summed over both directions.

        The value is exact at the vertices until `meshes` move, and is then a point-to-plane
        estimate.
        """
        clean = self.clean
        points = torch.cat([meshes.vertices.mT, clean.vertices.mT])
        surfaces = points.roll(len(clean), dims=0)
        offsets = points - (gather(surfaces, self.corners) * self.weights[:, None]).sum(2)
        squared = dot(offsets, (self.metric * offsets[:, None]).sum(2))
        areas = torch.cat([meshes.vertex_areas, clean.vertex_areas])
        return weighted_mean(squared, areas).view(2, -1).sum(0)
