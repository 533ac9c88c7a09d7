"""Struts across thin plates and narrow gaps, which tell when two sheets are about to cross."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from meshwb.core.geometry.batch import MeshBatch, dot, stacked
from meshwb.core.geometry.mesh import Floats, Indices, Mesh
from meshwb.core.geometry.sampling import Sites
from meshwb.core.geometry.tree import FaceTree
from meshwb.core.parallel import each

_LONGEST = 0.1
"""A longer strut, in the unit ball, is slack until it is this short."""
_SHORTEST = 0.004
"""A shorter strut is measured in this length, or it would outweigh all the others."""
_OFFSET = 1e-5
"""A strut is at least this long, and so does not end on its own face."""


@dataclass(frozen=True)
class Struts:
    """From the centre of each face, along its normal, to the nearest sheet in front or behind."""

    ends: Sites
    lengths: Tensor
    """(B, F) from which each counts as squeezed; negative behind the face."""
    units: Tensor
    """(B, F) the reciprocal of that length, and zero where there is no strut."""
    tautness: Tensor
    """(B, F) that length as a share of the one that it was made with."""

    @classmethod
    def of(cls, meshes: Sequence[Mesh], batch: MeshBatch) -> "Struts":
        faces, weights, found = (
            stacked(column, batch.vertices, batch.topology.faces.shape[2], repeat=False)
            for column in zip(*each(_cast, meshes), strict=True)
        )
        ends = Sites(faces, weights.mT.contiguous())
        whole = _lengths(ends, batch)
        lengths = whole.clamp(-_LONGEST, _LONGEST)
        units = found * lengths.sign() / lengths.abs().clamp_min(_SHORTEST)
        return cls(ends, lengths, units, _LONGEST / whole.abs().clamp_min(_LONGEST))

    def squeeze(self, meshes: MeshBatch) -> Tensor:
        """(B, F) the share of its length that each strut has lost. Past 1, sheets cross."""
        return (self.lengths - _lengths(self.ends, meshes)) * self.units


def _lengths(ends: Sites, meshes: MeshBatch) -> Tensor:
    return dot(ends.on(meshes).mT - meshes.corners.sum(2) / 3, meshes.normals)


def _cast(mesh: Mesh) -> tuple[Indices, Floats, Floats]:
    """Each strut's far face (F,), barycentric weights there (F, 3) and 1 (F,) if it has one."""
    normals = mesh.area_vectors / np.maximum(mesh.face_areas, 1e-300)[:, None]
    faces, weights = FaceTree.of(mesh).met(mesh.vertices, mesh.face_centres, normals, _OFFSET)
    return faces, weights, weights.any(axis=1).astype(float)
