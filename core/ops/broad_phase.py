"""The broad phase of surface queries on a GPU: pairs of a query and a face that may matter.

A GPU gains little from a tree on a mesh of a few thousand faces. One matrix product compares every
query with every face's bounding sphere, and only the pairs that pass get an exact test.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from meshwb.core.mesh.batch import MeshBatch

SLACK = 1e-5
"""Widens each sphere by more than the error of a distance that comes from a matrix product."""
MAX_COMPARISONS = 2**25
MAX_PAIRS = 2**20
"""These limit the memory of one matrix of distances, and of one exact test."""


class Pairs(NamedTuple):
    """M pairs of a query and a face, as (M,) indices."""

    rows: Tensor
    """The mesh of the batch."""
    queries: Tensor
    faces: Tensor


@dataclass(frozen=True)
class BoundingSpheres:
    """A sphere around each face of a batch whose meshes lie near the unit ball."""

    centres: Tensor
    """(B, F, 3) the centroids."""
    radii: Tensor
    """(B, F)"""
    is_real: Tensor
    """(B, F) false for padding."""

    @classmethod
    def from_meshes(cls, meshes: MeshBatch) -> "BoundingSpheres":
        """Bound the faces of `meshes` in float64, since a user's code may have turned on TF32."""
        corners = meshes.corners.double()
        centres = corners.mean(2, keepdim=True)
        radii = (corners - centres).norm(dim=1).amax(1) + SLACK
        return cls(centres[:, :, 0].mT, radii, meshes.topology.face_mask > 0)

    def select_pairs(
        self, points: Tensor, keep: Callable[[Tensor, slice], Tensor]
    ) -> Iterator[Pairs]:
        """Yield the pairs of one of `points` (B, N, 3) and a face that `keep` selects.

        `keep` is given the distances (B, n, F) from a slice of the points to the centres, and that
        slice. It returns a mask of the same shape.
        """
        size = max(1, MAX_COMPARISONS // self.radii.numel())
        for first in range(0, points.shape[1], size):
            part = slice(first, first + size)
            distances = torch.cdist(points[:, part].double(), self.centres)
            found = (keep(distances, part) & self.is_real[:, None]).nonzero()
            for rows, queries, faces in (each.unbind(1) for each in found.split(MAX_PAIRS)):
                yield Pairs(rows, first + queries, faces)
