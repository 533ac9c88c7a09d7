"""What a walk network is told of each step. N walks have L vertices, laid out as (3, L, N)."""

import torch
from torch import Tensor

from meshwb.core.geometry.batch import TINY, MeshBatch, dot, weighted_mean

LOOKS_BACK = (1, 2, 3, 5, 8)
LEAD = max(LOOKS_BACK)
"""A walk's first so many vertices are only looked back to."""
INVARIANTS = len(LOOKS_BACK) + 6


def standardised(meshes: MeshBatch) -> MeshBatch:
    """Each mesh with its vertices' mean at the origin, and at an RMS distance of 1 from it."""
    mask = meshes.topology.vertex_mask
    centred = meshes.vertices - vertex_mean(meshes)
    scale = weighted_mean(centred.square().sum(2), mask).rsqrt()
    return meshes.moved_to(centred * scale[:, None, None])


def vertex_mean(meshes: MeshBatch) -> Tensor:
    """(B, 1, 3)"""
    mask = meshes.topology.vertex_mask[:, None]
    return mask @ meshes.vertices / mask.sum(2, keepdim=True)


def vertex_normals(meshes: MeshBatch) -> Tensor:
    """(B, 3, V) the mean normal of the faces round each vertex by area: shorter at a corner."""
    sums = meshes.sum_at_vertices((meshes.normals * meshes.double_areas[:, None])[:, :, None])
    return sums / (6 * meshes.vertex_areas[:, None] + TINY)


def places(walks: Tensor, size: int) -> Tensor:
    """(B, ..., L) vertices of meshes padded to `size` -> (L, N) their places in the whole batch."""
    first = size * torch.arange(len(walks), device=walks.device)
    return (walks.flatten(1, -2) + first[:, None, None]).flatten(0, 1).T.contiguous()


def along(values: Tensor, where: Tensor) -> Tensor:
    """(B, D, V) values at vertices, (L, N) places -> (D, L, N)."""
    table = values.transpose(0, 1).flatten(1)
    return table.gather(1, where.view(1, -1).expand(len(table), -1)).view(-1, *where.shape)


def invariants(points: Tensor) -> Tensor:
    """(3, L, N) -> (INVARIANTS, L - LEAD, N), which no rotation about the origin changes."""
    length = points.shape[1]

    def back(values: Tensor, steps: int) -> Tensor:
        return values.narrow(-2, values.shape[-2] - (length - LEAD) - steps, length - LEAD)

    def inner(first: Tensor, second: Tensor) -> Tensor:
        return dot(first[None], second[None])[0]

    def norm(vectors: Tensor) -> Tensor:
        return (inner(vectors, vectors) + TINY).sqrt()

    here, moves = back(points, 0), points[:, LEAD - 3 :].diff(dim=1)
    strides = norm(moves)
    last, second, third = (back(moves / strides, steps) for steps in range(3))
    plane, radius = torch.cross(second, last, dim=0), norm(here)
    features = [
        back(strides, 0),
        *(norm(here - back(points, steps)) for steps in LOOKS_BACK[1:]),
        inner(last, second),
        inner(last, third),
        inner(plane, third),
        radius,
        inner(last, here) / radius,
        inner(plane, here).abs() / radius,
    ]
    return torch.stack(features)
