"""Fast estimates of the Chamfer and Hausdorff distances of a deformed batch from the clean one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from meshwb.core.mesh.batch import EPS, MeshBatch, gather, weighted_mean
from meshwb.core.ops.knn import knn_points
from meshwb.core.ops.sampling import BarycentricPoints
from meshwb.core.ops.surface_queries import SurfaceQueries

SURFACE_POINTS = 1024
"""The stratified samples on each surface, beside its vertices."""
_PLASTIC_NUMBER = 1.324717957244746
"""Its inverse powers generate a low-discrepancy sequence in the plane (Roberts, 2018)."""


@dataclass(frozen=True)
class ShapeDistances:
    """How far each deformed shape is from its clean shape, in both directions."""

    chamfer: Tensor
    """(B,) the mean squared distance to the other shape, summed over both directions."""
    at_vertices: Tensor
    """(B, V) the largest distance at or beside each vertex. The maximum estimates Hausdorff."""


class ShapeDistance:
    """Measures shifts of a batch of `clean` shapes: exactly for clouds, by samples for surfaces.

    Args:
        clean: The shapes before the shifts.
        with_vertices: If false, a surface is measured at its samples alone, which Chamfer needs.
        with_chamfer: If false, Chamfer may be overestimated under a tolerance.
    """

    def __init__(
        self, clean: MeshBatch, with_vertices: bool = True, with_chamfer: bool = True
    ) -> None:
        self._clean = clean
        self._with_vertices = with_vertices
        self._with_chamfer = with_chamfer
        self._last_faces: dict[bool, Tensor] = {}
        """For each direction, the last call's closest faces, at which the next searches begin."""

    @torch.no_grad()
    def __call__(self, shifts: Tensor, tolerance: float = 0.0) -> ShapeDistances:
        """Measure the clean shapes against their copies moved by `shifts` (B, V, 3).

        In `at_vertices`, a distance below `tolerance` may be given as any value up to it. That
        spares most of the search.
        """
        clean = self._clean
        if shifts.is_cpu and not self._with_chamfer:
            lengths = shifts.norm(dim=2) * clean.topology.vertex_mask
            if lengths.max() <= tolerance:  # No point is farther away than it has moved.
                return ShapeDistances(2 * lengths.amax(1).square(), lengths)
        moved = clean.with_vertices(clean.vertices + shifts)
        measure: Callable[[MeshBatch, MeshBatch], ShapeDistances] = _measure_clouds
        if not clean.is_cloud:
            measure = partial(self._measure_surfaces, tolerance=tolerance)
        forward = measure(moved, clean)
        backward = measure(clean, moved)
        at_vertices = forward.at_vertices.maximum(backward.at_vertices)
        return ShapeDistances(forward.chamfer + backward.chamfer, at_vertices)

    @cached_property
    def _sites(self) -> BarycentricPoints:
        return _stratified_sites(self._clean)

    @cached_property
    def _queries(self) -> SurfaceQueries:
        return SurfaceQueries.from_meshes(self._clean)

    def _measure_surfaces(
        self, source: MeshBatch, surface: MeshBatch, tolerance: float
    ) -> ShapeDistances:
        """Return the distances in one direction, from `source` to `surface`."""
        sites = self._sites
        points = sites.positions(source)
        if self._with_vertices:
            points = torch.cat([points, source.vertices], dim=1)
        tolerances = np.full(points.shape[1], tolerance)
        if self._with_chamfer:
            tolerances[:SURFACE_POINTS] = 0
        is_forward = surface is self._clean
        guesses = self._last_faces.get(is_forward)
        closest = self._queries.closest_points(surface, points, guesses, tolerances)
        self._last_faces[is_forward] = closest.faces
        distances = (points - closest.positions(surface)).norm(dim=2)
        at_sites = distances[:, :SURFACE_POINTS]
        at_vertices = torch.zeros_like(source.vertices[..., 0])
        if self._with_vertices:  # A vertex that no face uses is no part of the surface.
            at_vertices = distances[:, SURFACE_POINTS:] * (self._clean.vertex_areas > 0)

        corners = gather(source.topology.faces, sites.faces).flatten(1)
        at_vertices = at_vertices.scatter_reduce(1, corners, at_sites.repeat(1, 3), "amax")
        growth = (source.double_areas / (self._clean.double_areas + EPS)).gather(1, sites.faces)
        return ShapeDistances(weighted_mean(at_sites.square(), growth), at_vertices)


def _measure_clouds(source: MeshBatch, other: MeshBatch) -> ShapeDistances:
    """Return the distances in one direction, from each point of `source` to the `other` cloud."""
    mask = source.topology.vertex_mask
    candidates = torch.where(mask[..., None] > 0, other.vertices, other.vertices[:, :1])
    nearest = knn_points(source.vertices, candidates, 1)[..., 0]
    distances = (source.vertices - gather(candidates.mT, nearest).mT).norm(dim=2) * mask
    return ShapeDistances(weighted_mean(distances.square(), mask), distances)


def _stratified_sites(meshes: MeshBatch) -> BarycentricPoints:
    """Return `SURFACE_POINTS` points on each mesh, spread evenly by area with no random draw."""
    cumulative = meshes.face_areas.double().cumsum(1)
    ranks = torch.arange(SURFACE_POINTS, dtype=torch.float64, device=cumulative.device) + 0.5
    faces = torch.searchsorted(cumulative, ranks / SURFACE_POINTS * cumulative[:, -1:])
    radial = (ranks / _PLASTIC_NUMBER % 1).sqrt()
    along = ranks / _PLASTIC_NUMBER**2 % 1
    weights = torch.stack([1 - radial, radial * (1 - along), radial * along])
    return BarycentricPoints(faces, weights.to(meshes.vertices).expand(len(meshes), -1, -1))
