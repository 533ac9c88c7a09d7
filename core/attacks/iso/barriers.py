"""Penalties that keep a deforming mesh from intersecting itself.

Each barrier casts rays along normals to the opposite surface, and measures the *squeeze* of those
gaps: the share of its reference width that a gap has lost. At a squeeze of 1 the surfaces touch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from meshwb.core.mesh.batch import MeshBatch, dot, gather
from meshwb.core.ops.gauss_newton import Residuals
from meshwb.core.ops.sampling import BarycentricPoints
from meshwb.core.ops.surface_queries import SurfaceQueries

MAX_THICKNESS = 0.1
"""The widest reference gap of a `ThicknessBarrier`. A wider gap may shrink to this freely."""
MAX_CONTACT_GAP = 0.04
"""The same for a `ContactBarrier`. Both are lengths in the unit ball."""
_MIN_GAP = 0.004
"""A narrower gap's squeeze is relative to this width, or it would outweigh all the others."""
_RAY_OFFSET = 1e-5
"""Hits nearer than this are ignored, so that a ray does not hit the face that it starts on."""
_MIN_SIDE_COSINE = 0.25
"""The least cosine, in the clean mesh, at which a vertex lies clearly on one side of a face."""


@dataclass(frozen=True)
class ThicknessBarrier:
    """Measures the squeeze of thin plates and narrow gaps, with one ray from each face's centre.

    The rays are cast once. Each finds the nearest surface in front of its face or behind it.
    """

    hits: BarycentricPoints
    """Where each ray meets the opposite surface."""
    reference_gaps: Tensor
    """(B, F) the signed width at which the squeeze is 0. It is negative behind the face."""
    inverse_gaps: Tensor
    """(B, F) the reciprocal of the reference gap, and 0 where the ray hit nothing."""
    weights: Tensor
    """(B, F) the reference gap as a share of the real one: below 1 where the gap has slack."""

    @classmethod
    def from_meshes(cls, meshes: MeshBatch, queries: SurfaceQueries) -> "ThicknessBarrier":
        """Cast the rays on `meshes`."""
        centres = meshes.corners.mean(2).mT
        hits = _cast_rays(queries, meshes, centres, meshes.normals.mT, meshes.topology.face_mask)
        gaps = cls._signed_gaps(hits, meshes)
        reference_gaps = gaps.clamp(-MAX_THICKNESS, MAX_THICKNESS)
        weights = MAX_THICKNESS / gaps.abs().clamp_min(MAX_THICKNESS)
        return cls(hits, reference_gaps, _invert_gaps(hits, reference_gaps), weights)

    def squeeze(self, meshes: MeshBatch) -> Tensor:
        """Return the (B, F) share of its width that each gap has lost. Past 1, surfaces cross."""
        return (self.reference_gaps - self._signed_gaps(self.hits, meshes)) * self.inverse_gaps

    def residuals(self, meshes: MeshBatch, factors: Tensor) -> Residuals:
        """Return the Jacobian of the squeeze times `factors` (B, F), with normals held fixed."""
        faces = meshes.topology.faces
        barycentric = self.hits.weights
        vertices = torch.cat([faces, gather(faces, self.hits.faces)], dim=1)
        shares = torch.cat([torch.full_like(barycentric, 1 / 3), -barycentric], dim=1)
        along = meshes.normals * (self.inverse_gaps * factors)[:, None]
        return Residuals(vertices, along[:, :, None] * shares[:, None], meshes.topology.face_mask)

    @staticmethod
    def _signed_gaps(hits: BarycentricPoints, meshes: MeshBatch) -> Tensor:
        return dot(hits.positions(meshes).mT - meshes.corners.mean(2), meshes.normals)


@dataclass(frozen=True)
class ContactBarrier:
    """Measures the squeeze between each vertex and the face that its normal now points at.

    The rays are cast again every few steps. They find a corner that pokes between the rays of a
    `ThicknessBarrier`, and surfaces that were far apart at first. The clean mesh says on which side
    of the face the vertex belongs, so a vertex that has passed through is pulled back. Only nearby
    faces count, because a distant one may have turned round since.
    """

    hits: BarycentricPoints
    """Where each ray meets the opposite surface."""
    reference_gaps: Tensor
    """(B, V) the signed width at which the squeeze is 0. It is negative behind the face."""
    inverse_gaps: Tensor
    """(B, V) the reciprocal of the reference gap, and 0 where there is no contact."""

    @classmethod
    @torch.no_grad()
    def from_meshes(
        cls, meshes: MeshBatch, clean: MeshBatch, queries: SurfaceQueries
    ) -> "ContactBarrier":
        """Cast the rays on the deformed `meshes`, and measure the reference gaps on `clean`."""
        normals = meshes.vertex_normals.mT
        hits = _cast_rays(queries, meshes, meshes.vertices, normals, meshes.topology.vertex_mask)
        clean_gaps = cls._signed_gaps(hits, clean)
        clean_distances = (clean.vertices - hits.positions(clean)).norm(dim=2)
        reference_gaps = clean_gaps.clamp(-MAX_CONTACT_GAP, MAX_CONTACT_GAP)
        is_near = (meshes.vertices - hits.positions(meshes)).norm(dim=2) < MAX_CONTACT_GAP
        has_clear_side = clean_gaps.abs() > _MIN_SIDE_COSINE * clean_distances
        inverse_gaps = _invert_gaps(hits, reference_gaps) * (is_near & has_clear_side)
        return cls(hits, reference_gaps, inverse_gaps)

    def squeeze(self, meshes: MeshBatch) -> Tensor:
        """Return the (B, V) share of its width that each gap has lost. Past 1, surfaces cross."""
        return (self.reference_gaps - self._signed_gaps(self.hits, meshes)) * self.inverse_gaps

    def residuals(self, meshes: MeshBatch, factors: Tensor) -> Residuals:
        """Return the Jacobian of the squeeze times `factors` (B, V), with normals held fixed."""
        mask = meshes.topology.vertex_mask
        hit_corners = gather(meshes.topology.faces, self.hits.faces)
        origins = torch.arange(mask.shape[1], device=mask.device).expand_as(hit_corners[:, :1])
        shares = torch.cat([-torch.ones_like(mask)[:, None], self.hits.weights], dim=1)
        along = gather(meshes.normals, self.hits.faces) * (self.inverse_gaps * factors)[:, None]
        vertices = torch.cat([origins, hit_corners], dim=1)
        return Residuals(vertices, along[:, :, None] * shares[:, None], mask)

    @staticmethod
    def _signed_gaps(hits: BarycentricPoints, meshes: MeshBatch) -> Tensor:
        return dot(
            (meshes.vertices - hits.positions(meshes)).mT, gather(meshes.normals, hits.faces)
        )


Barrier = ThicknessBarrier | ContactBarrier


def _cast_rays(
    queries: SurfaceQueries, meshes: MeshBatch, points: Tensor, normals: Tensor, mask: Tensor
) -> BarycentricPoints:
    """Cast rays both ways along `normals` (B, N, 3). Padding, where `mask` is 0, hits nothing."""
    hits = queries.intersect_lines(meshes, points, normals, _RAY_OFFSET)
    return BarycentricPoints(hits.faces, hits.weights * mask[:, None])


def _invert_gaps(hits: BarycentricPoints, gaps: Tensor) -> Tensor:
    return hits.weights.any(dim=1) * gaps.sign() / gaps.abs().clamp_min(_MIN_GAP)
