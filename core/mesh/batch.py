"""A batch of triangle meshes of different sizes, in padded tensors on any device.

Each row is padded to the largest mesh by repeating its first vertex, face or hinge. Padding is
therefore valid geometry that produces no NaN, and the masks leave it out of every sum. A batch
of point clouds has no faces and no hinges.

Shapes are written with B meshes, V vertices, F faces and H hinges. A hinge is an edge with exactly
two faces. A side is a half-edge: side k of a face runs from its corner k to its corner k + 1.
Derived vectors keep their three coordinates in dimension 1, as in (B, 3, F), because a CPU
vectorises that layout best.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from meshwb.core.errors import MeshwbError
from meshwb.core.mesh.mesh import Floats, Indices, Mesh

EPS = 1e-20
"""Added under square roots, so that a collapsed edge or face has a finite gradient."""


@dataclass(frozen=True, eq=False)
class Topology:
    """The connectivity of a batch, which stays the same while its vertices move."""

    faces: Tensor
    """(B, 3, F) long: the vertex at each corner. Side k runs from corner k to corner k + 1."""
    hinge_faces: Tensor
    """(B, 2, H) long: the faces on either side of each hinge."""
    hinge_sides: Tensor
    """(B, H) long: each hinge as a side of its first face, numbered k F + f."""
    hinge_vertices: Tensor
    """(B, 4, H) long: each hinge's start and end, then the opposite corner of each of its faces."""
    vertex_mask: Tensor
    """(B, V) 1 for a mesh's own vertices and 0 for padding."""
    face_mask: Tensor
    """(B, F) 1 for a mesh's own faces and 0 for padding."""
    hinge_mask: Tensor
    """(B, H) 1 for a mesh's own hinges and 0 for padding."""
    side_share: Tensor
    """(B, 3, F) each side's share of its edge, so that weighted sums count an edge once."""

    def __getitem__(self, rows: Tensor) -> "Topology":
        return Topology(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def on_host(self) -> tuple[Indices, Indices, Indices]:
        """Return `faces` and the (B,) face and vertex counts, copied to the host only once."""
        face_counts, vertex_counts = (
            mask.count_nonzero(dim=1).cpu().numpy() for mask in (self.face_mask, self.vertex_mask)
        )
        return self.faces.cpu().contiguous().numpy(), face_counts, vertex_counts

    @cached_property
    def rows_by_vertex_count(self) -> dict[int, list[int]]:
        """The rows of the batch, grouped by their number of vertices."""
        groups: dict[int, list[int]] = {}
        for row, count in enumerate(self.on_host[2].tolist()):
            groups.setdefault(count, []).append(row)
        return groups


@dataclass(frozen=True, eq=False)
class MeshBatch:
    """A batch of meshes, whose derived geometry is differentiable and is computed once."""

    vertices: Tensor
    """(B, V, 3)"""
    topology: Topology
    point_normals: Tensor | None = None
    """(B, V, 3) the normals of clouds that all have them, as they were at `rest_points`."""
    rest_points: Tensor | None = None
    """(B, V, 3) where the points of such clouds were, or None if they have not moved."""

    @classmethod
    def from_meshes(
        cls, meshes: Sequence[Mesh], device: torch.device, dtype: torch.dtype = torch.float32
    ) -> "MeshBatch":
        """Pad `meshes` to one size, and copy them to `device`. None or all must be clouds."""
        if len({mesh.is_cloud for mesh in meshes}) > 1:
            raise ValueError("a batch cannot hold both meshes and point clouds")
        pad = partial(pad_and_stack, like=torch.empty(0, device=device, dtype=dtype))

        def mask(arrays: Sequence[NDArray[Any]]) -> Tensor:
            return pad([np.ones(len(array)) for array in arrays], repeat=False)

        vertices = [mesh.vertices for mesh in meshes]
        faces = [mesh.faces for mesh in meshes]
        hinges = [mesh.edges.hinges for mesh in meshes]
        shares = [1 / mesh.edges.face_count[mesh.edges.of_face] for mesh in meshes]
        sides = pad(hinges).mT.contiguous()
        topology = Topology(
            faces=pad(faces).mT.contiguous(),
            hinge_faces=sides // 3,
            hinge_sides=sides[:, 0] % 3 * max(map(len, faces)) + sides[:, 0] // 3,
            hinge_vertices=pad([_hinge_vertices(mesh) for mesh in meshes]).mT.contiguous(),
            vertex_mask=mask(vertices),
            face_mask=mask(faces),
            hinge_mask=mask(hinges),
            side_share=pad(shares, repeat=False).mT.contiguous(),
        )
        normals = [mesh.point_normals for mesh in meshes if mesh.point_normals is not None]
        return cls(pad(vertices), topology, pad(normals) if len(normals) == len(meshes) else None)

    @classmethod
    def from_clouds(cls, clouds: Tensor) -> "MeshBatch":
        """Wrap clouds (B, N, 3), or (B, N, 6) with normals, without leaving their device."""
        count, size, width = clouds.shape
        indices = partial(clouds.new_zeros, dtype=torch.long)
        topology = Topology(
            faces=indices(count, 3, 0),
            hinge_faces=indices(count, 2, 0),
            hinge_sides=indices(count, 0),
            hinge_vertices=indices(count, 4, 0),
            vertex_mask=clouds.new_ones(count, size),
            face_mask=clouds.new_zeros(count, 0),
            hinge_mask=clouds.new_zeros(count, 0),
            side_share=clouds.new_zeros(count, 3, 0),
        )
        return cls(clouds[..., :3], topology, clouds[..., 3:] if width == 6 else None)

    def __len__(self) -> int:
        return len(self.vertices)

    @property
    def is_cloud(self) -> bool:
        """Whether the batch holds point clouds."""
        return self.topology.faces.shape[2] == 0

    @property
    def is_ragged_cloud(self) -> bool:
        """Whether the batch holds point clouds of different sizes."""
        return self.is_cloud and len(self.topology.rows_by_vertex_count) > 1

    def __getitem__(self, rows: list[int]) -> "MeshBatch":
        index = torch.tensor(rows, dtype=torch.long).to(self.vertices.device, non_blocking=True)
        return self._map_rows(lambda part: part[index])

    def repeat_interleave(self, count: int) -> "MeshBatch":
        """Repeat each mesh `count` times in a row, as `torch.repeat_interleave` does."""
        if count == 1:
            return self
        return self._map_rows(
            lambda part: part[:, None].expand(-1, count, *part.shape[1:]).flatten(0, 1)
        )

    def _map_rows(self, function: Callable[[Tensor], Tensor]) -> "MeshBatch":
        parts = (getattr(self.topology, field.name) for field in fields(Topology))
        optional = (self.point_normals, self.rest_points)
        return MeshBatch(
            function(self.vertices),
            Topology(*map(function, parts)),
            *(None if part is None else function(part) for part in optional),
        )

    def with_vertices(self, vertices: Tensor) -> "MeshBatch":
        """Return a batch with the same topology and other vertices (B, V, 3)."""
        if self.point_normals is None:
            return MeshBatch(vertices, self.topology)
        rest_points = self.vertices if self.rest_points is None else self.rest_points
        return MeshBatch(vertices, self.topology, self.point_normals, rest_points)

    def with_normals_of(self, clean: "MeshBatch") -> "MeshBatch":
        """Return these clouds with normals that derive from those of `clean`, of any size."""
        moved = clean.with_vertices(self.vertices)
        return MeshBatch(self.vertices, self.topology, moved.point_normals, moved.rest_points)

    def vertices_list(self) -> list[Floats]:
        """Return each mesh's vertices (V, 3) without padding, in float64 on the host.

        Raises:
            MeshwbError: A coordinate is not finite.
        """
        *_, counts = self.topology.on_host
        return [row[:count] for row, count in zip(self._on_host, counts, strict=True)]

    @cached_property
    def _on_host(self) -> Floats:
        rows = self.vertices.detach().cpu().double().contiguous().numpy()
        if not np.isfinite(rows).all():
            raise MeshwbError("the attack's loss became NaN")
        return rows

    @cached_property
    def corners(self) -> Tensor:
        """Face corners (B, 3, 3, F), with coordinates in dimension 1 and corners in 2."""
        return gather(self.vertices.mT, self.topology.faces)

    @cached_property
    def sides(self) -> Tensor:
        """The vector (B, 3, 3, F) from each corner of a face to its next corner."""
        return self.corners.roll(-1, dims=2) - self.corners

    @cached_property
    def squared_side_lengths(self) -> Tensor:
        """The squared length (B, 3, F) of each side."""
        return dot(self.sides, self.sides) + EPS

    @cached_property
    def side_lengths(self) -> Tensor:
        """The length (B, 3, F) of each side."""
        return self.squared_side_lengths.sqrt()

    @cached_property
    def _cross_products(self) -> Tensor:
        first, second, _ = self.sides.unbind(2)
        return torch.cross(first, second, dim=1)

    @cached_property
    def double_areas(self) -> Tensor:
        """Twice the area (B, F) of each face, padding included."""
        return (dot(self._cross_products, self._cross_products) + EPS).sqrt()

    @cached_property
    def face_areas(self) -> Tensor:
        """The area (B, F) of each face, which is zero on padding."""
        return self.double_areas * self.topology.face_mask / 2

    @cached_property
    def normals(self) -> Tensor:
        """The unit normal (B, 3, F) of each face."""
        return self._cross_products / self.double_areas[:, None]

    @cached_property
    def vertex_normals(self) -> Tensor:
        """Unit vertex normals (B, 3, V), from the unweighted mean of the face normals."""
        sums = self.sum_at_vertices(self.normals[:, :, None])
        return sums * (dot(sums, sums) + EPS).rsqrt()[:, None]

    @cached_property
    def vertex_areas(self) -> Tensor:
        """The barycentric area (B, V) of each vertex: a third of the area of its faces."""
        return self.sum_at_vertices(self.double_areas[:, None, None] / 6).squeeze(1)

    def sum_at_vertices(self, values: Tensor) -> Tensor:
        """Sum corner values (B, D, 3, F) or face values (B, D, 1, F) at vertices (B, D, V)."""
        values = (values * self.topology.face_mask[:, None, None]).expand(-1, -1, 3, -1).flatten(2)
        index = self.topology.faces.flatten(1)[:, None].expand_as(values)
        empty = values.new_zeros(*values.shape[:2], self.vertices.shape[1])
        return empty.scatter_add(2, index, values)


def map_by_size(clouds: MeshBatch, function: Callable[[list[int]], Tensor]) -> Tensor:
    """Call `function` on the rows of each size of cloud, and join its results in batch order."""
    groups = clouds.topology.rows_by_vertex_count.values()
    results = torch.cat([function(rows) for rows in groups])
    return results[torch.tensor([row for rows in groups for row in rows]).argsort()]


def dot(first: Tensor, second: Tensor) -> Tensor:
    """Return the dot product (B, ...) of two batches of vectors (B, 3, ...)."""
    return (first * second).sum(1)


def gather(values: Tensor, index: Tensor) -> Tensor:
    """Gather `values` (B, D, N) along their last dimension at `index` (B, ...), as (B, D, ...)."""
    flat = index.flatten(1)[:, None].expand(-1, values.shape[1], -1)
    return values.gather(2, flat).view(*values.shape[:2], *index.shape[1:])


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return each row's weighted mean (B,) of `values` (B, ...), or zero if it has no weight."""
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp_min(EPS)


def normalize_weights(weights: Tensor) -> Tensor:
    """Scale each row of `weights` (B, ...) to a sum of 1, unless it has no weight."""
    return weights / weights.sum(tuple(range(1, weights.ndim)), keepdim=True).clamp_min(EPS)


def pad_and_stack(
    arrays: Sequence[NDArray[Any]], like: Tensor, size: int | None = None, repeat: bool = True
) -> Tensor:
    """Pad arrays (N, ...) of unequal N, and stack them into one tensor (B, size, ...).

    Args:
        arrays: One array for each row.
        like: The result has this tensor's device and, unless it holds indices, its dtype.
        size: The padded length. The default is that of the longest array.
        repeat: Pad with each array's first item if true, and with zeros if false.
    """
    size = max(map(len, arrays)) if size is None else size
    padded = np.zeros((len(arrays), size, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
        if repeat and len(array):
            row[len(array) :] = array[0]
    tensor = torch.from_numpy(padded)
    dtype = like.dtype if tensor.is_floating_point() else tensor.dtype
    return tensor.to(dtype).to(like.device, non_blocking=True)


def _hinge_vertices(mesh: Mesh) -> Indices:
    face, side = np.divmod(mesh.edges.hinges[:, [0, 0, 0, 1]], 3)
    return np.asarray(mesh.faces[face, (side + np.array([0, 1, 2, 2])) % 3])


def batch_size(device: torch.device) -> int:
    """Return how many meshes are best attacked together on `device`.

    One mesh keeps a CPU core busy and fits its cache, so a CPU gains more from one process for each
    core than from batching.
    """
    return 1 if device.type == "cpu" else 256


def batches_by_size(
    meshes: Sequence[Mesh], device: torch.device, limit: int | None = None
) -> Iterator[list[int]]:
    """Group the indices of `meshes` into batches in which no mesh is more than half padding.

    Point clouds and meshes never share a batch. `limit` replaces the device's `batch_size`.
    """
    limit = limit or batch_size(device)
    sizes = [len(mesh.vertices if mesh.is_cloud else mesh.faces) for mesh in meshes]
    for is_cloud in (False, True):
        of_kind = [row for row, mesh in enumerate(meshes) if mesh.is_cloud == is_cloud]
        rows: list[int] = []
        for row in sorted(of_kind, key=sizes.__getitem__):
            if rows and (len(rows) == limit or sizes[row] > 2 * sizes[rows[0]]):
                yield rows
                rows = []
            rows.append(row)
        if rows:
            yield rows
