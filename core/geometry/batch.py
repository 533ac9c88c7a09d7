"""Many meshes of different sizes in one set of tensors, on any device.

Rows are padded to the largest mesh by repeating their first vertex, face or hinge. Padding is
therefore valid geometry, which yields no NaN, and the weights below leave it out of every sum.

B meshes have V vertices, F faces and H hinges (edges with two faces). Derived vectors keep their
three coordinates in dimension 1, as in (B, 3, F), where a CPU vectorises them best.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from meshwb.core.geometry.mesh import Floats, Mesh

TINY = 1e-20
"""Added under square roots, so that a collapsed edge or face has a finite gradient."""


@dataclass(frozen=True, eq=False)
class Topology:
    """All that stays the same while vertices move."""

    faces: Tensor
    """(B, 3, F) long: the vertex at each corner. Side k runs from corner k to corner k + 1."""
    hinge_faces: Tensor
    """(B, 2, H) long: the faces on either side of each hinge."""
    hinge_sides: Tensor
    """(B, H) long: each hinge as a side of its first face, numbered k F + f."""
    vertex_mask: Tensor
    """(B, V) 1 for a mesh's own vertices and 0 for padding."""
    face_mask: Tensor
    """(B, F) likewise."""
    hinge_mask: Tensor
    """(B, H) likewise."""
    side_share: Tensor
    """(B, 3, F) each side's share of its edge, so that weighted sums count an edge once."""

    def __getitem__(self, rows: Tensor | slice) -> "Topology":
        return Topology(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class MeshBatch:
    """Vertices on a topology. Derived geometry is differentiable, and is computed once."""

    vertices: Tensor
    """(B, V, 3)"""
    topology: Topology

    @classmethod
    def of(
        cls, meshes: Sequence[Mesh], device: torch.device, dtype: torch.dtype = torch.float32
    ) -> "MeshBatch":
        def rows(arrays: Sequence[NDArray[Any]], repeat: bool = True) -> Tensor:
            padded = torch.from_numpy(pad_rows(arrays, repeat))
            return padded.to(device, dtype if padded.is_floating_point() else None)

        def mask(arrays: Sequence[NDArray[Any]]) -> Tensor:
            return rows([np.ones(len(array)) for array in arrays], repeat=False)

        vertices, faces = [mesh.vertices for mesh in meshes], [mesh.faces for mesh in meshes]
        hinges = [mesh.edges.hinges for mesh in meshes]
        shares = [1 / mesh.edges.face_count[mesh.edges.of_face] for mesh in meshes]
        sides = rows(hinges).mT.contiguous()
        topology = Topology(
            faces=rows(faces).mT.contiguous(),
            hinge_faces=sides // 3,
            hinge_sides=sides[:, 0] % 3 * max(map(len, faces)) + sides[:, 0] // 3,
            vertex_mask=mask(vertices),
            face_mask=mask(faces),
            hinge_mask=mask(hinges),
            side_share=rows(shares, repeat=False).mT.contiguous(),
        )
        return cls(rows(vertices), topology)

    def __len__(self) -> int:
        return len(self.vertices)

    def __getitem__(self, rows: Tensor | slice) -> "MeshBatch":
        return MeshBatch(self.vertices[rows], self.topology[rows])

    def moved_to(self, vertices: Tensor) -> "MeshBatch":
        """The same topology on other vertices (B, V, 3)."""
        return MeshBatch(vertices, self.topology)

    def unpadded(self) -> list[Floats]:
        """Each mesh's own vertices (V, 3), on the host."""
        counts = self.topology.vertex_mask.count_nonzero(dim=1).tolist()
        rows = self.vertices.detach().cpu().double().numpy()
        return [row[:count] for row, count in zip(rows, counts, strict=True)]

    @cached_property
    def corners(self) -> Tensor:
        """(B, 3, 3, F) the coordinates (dimension 1) of each face's corners (dimension 2)."""
        return take(self.vertices.mT, self.topology.faces)

    @cached_property
    def sides(self) -> Tensor:
        """(B, 3, 3, F) the vector from each corner to the next."""
        return self.corners.roll(-1, dims=2) - self.corners

    @cached_property
    def squared_side_lengths(self) -> Tensor:
        """(B, 3, F)"""
        return dot(self.sides, self.sides) + TINY

    @cached_property
    def side_lengths(self) -> Tensor:
        """(B, 3, F)"""
        return self.squared_side_lengths.sqrt()

    @cached_property
    def _crossed_sides(self) -> Tensor:
        first, second, _ = self.sides.unbind(2)
        return torch.linalg.cross(first, second, dim=1)

    @cached_property
    def double_areas(self) -> Tensor:
        """(B, F) twice each face's area, padding included."""
        return (dot(self._crossed_sides, self._crossed_sides) + TINY).sqrt()

    @cached_property
    def face_areas(self) -> Tensor:
        """(B, F), zero on padding."""
        return self.double_areas * self.topology.face_mask / 2

    @cached_property
    def normals(self) -> Tensor:
        """(B, 3, F) unit face normals."""
        return self._crossed_sides / self.double_areas[:, None]

    def sum_at_vertices(self, values: Tensor) -> Tensor:
        """(B, D, 3, F) values at the corners -> (B, D, V) their sums at each vertex."""
        values = (values * self.topology.face_mask[:, None, None]).flatten(2)
        index = self.topology.faces.flatten(1)[:, None].expand_as(values)
        empty = values.new_zeros(*values.shape[:2], self.vertices.shape[1])
        return empty.scatter_add(2, index, values)


def dot(first: Tensor, second: Tensor) -> Tensor:
    """(B, 3, ...), (B, 3, ...) -> (B, ...)"""
    return (first * second).sum(1)


def take(values: Tensor, index: Tensor) -> Tensor:
    """(B, D, N) values, (B, ...) long -> (B, D, ...) the values at those places."""
    flat = index.flatten(1)[:, None].expand(-1, values.shape[1], -1)
    return values.gather(2, flat).view(*values.shape[:2], *index.shape[1:])


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """(B, ...), (B, ...) -> (B,), which is zero where all the weights are."""
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp_min(TINY)


def pad_rows(arrays: Sequence[NDArray[Any]], repeat: bool = True) -> NDArray[Any]:
    """Stack arrays (N, ...) of unequal N, filling up with each one's first item or with zeros."""
    longest = max(map(len, arrays))
    padded = np.zeros((len(arrays), longest, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
        if repeat and len(array):
            row[len(array) :] = array[0]
    return padded


def batch_size(device: torch.device) -> int:
    """How many meshes are best advanced together.

    One mesh keeps a CPU core busy and fits its cache, so CPUs gain from a process a core instead.
    """
    return 1 if device.type == "cpu" else 256


def similar_sizes(meshes: Sequence[Mesh], device: torch.device) -> Iterator[list[int]]:
    """Split the indices of `meshes` into batches, none of which is more than half padding."""
    rows: list[int] = []
    for row in sorted(range(len(meshes)), key=lambda row: len(meshes[row].faces)):
        full = len(rows) == batch_size(device)
        if rows and (full or len(meshes[row].faces) > 2 * len(meshes[rows[0]].faces)):
            yield rows
            rows = []
        rows.append(row)
    if rows:
        yield rows
