"""The search for self-intersections on a GPU, which leaves only the pairs in doubt to the host.

Two faces meet, other than in a shared vertex or edge, only if an edge of one passes through the
other, or if they share an edge and are folded flat. Orientation tests in float64 rule that out for
nearly all pairs. The faces of the other pairs go to the exact `find_self_intersections`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from meshwb.core.mesh.batch import MeshBatch, dot, pad_and_stack
from meshwb.core.mesh.mesh import Indices, Mesh
from meshwb.core.ops.broad_phase import BoundingSpheres, Pairs
from meshwb.core.ops.self_intersections import find_self_intersections

MIN_VOLUME = 1e-12
"""In the unit ball, a smaller determinant leaves an orientation in doubt."""
MIN_FOLD_COSINE = 1 - 1e-4
"""Faces on one edge are in doubt if the cosine of the angle between them is above this."""


def find_batch_self_intersections(meshes: Sequence[Mesh], batch: MeshBatch) -> list[Indices]:
    """Return what `find_self_intersections` does for each of `meshes`.

    The meshes lie near the unit ball, and `batch` holds their faces on the device.
    """
    like = batch.vertices.new_empty(0, dtype=torch.float64)
    vertices = pad_and_stack([mesh.vertices for mesh in meshes], like, batch.vertices.shape[1])
    in_doubt = find_faces_in_doubt(batch.with_vertices(vertices)).cpu().numpy()
    results = []
    for mesh, faces in zip(meshes, map(np.flatnonzero, in_doubt), strict=True):
        pairs = np.zeros((0, 2), np.int64)
        if len(faces):
            pairs = faces[find_self_intersections(Mesh(mesh.vertices, mesh.faces[faces]))]
        results.append(pairs)
    return results


def find_faces_in_doubt(meshes: MeshBatch) -> Tensor:
    """Tell (B, F) which faces of float64 `meshes` may intersect another."""
    spheres = BoundingSpheres.from_meshes(meshes)
    radii = spheres.radii
    numbers = torch.arange(radii.shape[1], device=radii.device)

    def may_overlap(distances: Tensor, part: slice) -> Tensor:
        is_later = numbers > numbers[part, None]
        return (distances <= radii[:, part, None] + radii[:, None]) & is_later

    counts = torch.zeros_like(radii)
    for pairs in spheres.select_pairs(spheres.centres, may_overlap):
        in_doubt = _may_intersect(meshes, pairs).to(counts)
        for faces in pairs.queries, pairs.faces:
            counts.view(-1).index_add_(0, pairs.rows * len(numbers) + faces, in_doubt)
    return counts > 0


def _may_intersect(meshes: MeshBatch, pairs: Pairs) -> Tensor:
    """Tell (M,) which `pairs` of faces the orientation tests cannot prove apart."""
    rows, *faces = pairs
    first, second = (meshes.topology.faces[rows, :, each] for each in faces)
    same = first[:, :, None] == second[:, None]
    one, other = (meshes.corners[rows, :, :, each] for each in faces)
    pierces = _may_pierce(one, other, same.any(2)) | _may_pierce(other, one, same.any(1))
    is_miswound = (same & same.roll((-1, -1), (1, 2))).any((1, 2))
    cosine = dot(*(meshes.normals[rows, :, each] for each in faces))
    is_folded = torch.where(is_miswound, cosine, -cosine) > MIN_FOLD_COSINE
    smaller = torch.minimum(*(meshes.double_areas[rows, each] for each in faces))
    has_no_normal = smaller.square() < MIN_VOLUME
    return pierces.logical_or((same.sum((1, 2)) > 1) & (is_folded | has_no_normal))


def _may_pierce(corners: Tensor, triangle: Tensor, is_shared: Tensor) -> Tensor:
    """Tell (M,) whether an edge between `corners` (M, 3, 3) may meet `triangle` (M, 3, 3).

    An edge that ends in a corner which `is_shared` (M, 3) is not tested.
    """
    sides = triangle.roll(-1, 2) - triangle
    normal = torch.linalg.cross(sides[:, :, :1], sides[:, :, 1:2], dim=1)
    heights = dot(corners - triangle[:, :, :1], normal)
    ends = torch.stack([heights, heights.roll(-1, 1)])
    is_on_one_side = (ends.amin(0) > MIN_VOLUME) | (ends.amax(0) < -MIN_VOLUME)
    edges = (corners.roll(-1, 2) - corners)[..., None]
    offsets = triangle[:, :, None] - corners[..., None]
    turns = dot(torch.linalg.cross(offsets, sides[:, :, None], dim=1), edges)
    passes_outside = (turns.amax(2) > MIN_VOLUME) & (turns.amin(2) < -MIN_VOLUME)
    is_clear = is_on_one_side | passes_outside | is_shared | is_shared.roll(-1, 1)
    return ~is_clear.all(1)
