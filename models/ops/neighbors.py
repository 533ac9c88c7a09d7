"""Neighbour search in point clouds: ball query, nearest neighbours, their argmax, and sorting."""

from functools import partial

import torch
from torch import Tensor

from meshwb.core.parallel import compute_indices, on_cpu
from meshwb.models.ops import cpu_kernels
from meshwb.models.ops.indexing import gather_rows, split_groups


@torch.no_grad()
def ball_query(clouds: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """Find the first `count` points within `radius` of each centre, as in PointNet++.

    `clouds` is (B, N, 3), and `centres` (B, S) indexes its points. Returns indices (B, S, count). A
    ball with too few points is padded with its centre.
    """
    members = points_in_balls(clouds, gather_rows(clouds, centres), radius, count)
    return members.where(members < clouds.shape[1], centres[:, :, None])


@torch.no_grad()
def points_in_balls(clouds: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """Find the first `count` points of (B, N, 3) within `radius` of each position (B, S, 3).

    Returns indices (B, S, count). A ball with too few points is padded with N.
    """
    if on_cpu(clouds):
        kernel = partial(cpu_kernels.ball_query, radius)
        return compute_indices(kernel, (*centres.shape[:2], count), clouds.mT, centres)
    parts = []
    ranks = torch.arange(1, count + 1, dtype=torch.int32, device=clouds.device)
    for points, positions in split_groups(clouds.shape[1] * centres.shape[1], clouds, centres):
        inside = torch.cdist(positions, points) <= radius
        wanted = ranks.repeat(*positions.shape[:2], 1)
        parts.append(torch.searchsorted(inside.cumsum(dim=2, dtype=torch.int32), wanted))
    return torch.cat(parts)


@torch.no_grad()
def knn_graph(features: Tensor, count: int, queries: Tensor | None = None) -> Tensor:
    """Return the indices (B, Q, count) of the rows (B, N, K) nearest to `queries` (B, Q, K).

    By default the queries are the rows, and each row is among its own neighbours.
    """
    targets = features if queries is None else queries
    size = targets.shape[1]
    parts = []
    for rows, asked in split_groups(size * features.shape[1], features, targets):
        mean = rows.mean(dim=1, keepdim=True)
        rows = rows - mean
        asked = rows if queries is None else asked - mean
        with torch.autocast(rows.device.type, enabled=False):
            closeness = torch.baddbmm(rows.square().sum(dim=2)[:, None] / -2, asked, rows.mT)
        if on_cpu(rows):
            chosen = compute_indices(
                cpu_kernels.topk, (len(rows) * size, count), closeness.flatten(0, 1)
            )
            parts.append(chosen.view(-1, size, count))
        else:
            parts.append(closeness.topk(count, dim=2, sorted=False).indices)
    return torch.cat(parts)


@torch.no_grad()
def knn_with_distances(rows: Tensor, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Find the rows (B, N, K) nearest to `queries` (B, Q, K), with the nearest first.

    Returns their Euclidean distances and their indices, both (B, Q, count).
    """
    if not 0 < count <= rows.shape[1]:
        raise ValueError(f"cannot find {count} neighbours among {rows.shape[1]} points")
    indices = knn_graph(rows, count, queries)
    distances = torch.linalg.vector_norm(gather_rows(rows, indices) - queries[:, :, None], dim=3)
    distances, order = distances.sort(dim=2, stable=True)
    return distances, indices.gather(2, order)


@torch.no_grad()
def neighbor_argmax(values: Tensor, neighbours: Tensor) -> Tensor:
    """Return, for each point and channel, the neighbour with the largest value.

    `values` is (B, N, C) and `neighbours` is (B, Q, k). The result (B, Q, C) indexes N.
    """
    if on_cpu(values):
        shape = (*neighbours.shape[:2], values.shape[2])
        return compute_indices(cpu_kernels.neighbor_argmax, shape, values, neighbours)
    parts = split_groups(neighbours[0].numel() * values.shape[2], values, neighbours)
    return torch.cat(
        [indices.gather(2, gather_rows(rows, indices).argmax(dim=2)) for rows, indices in parts]
    )


def sort_spatially(clouds: Tensor) -> Tensor:
    """Reorder the points of normalised CPU `clouds` (B, N, C), so that near ones are adjacent."""
    order = compute_indices(cpu_kernels.morton_order, clouds.shape[:2], clouds)
    return gather_rows(clouds, order)
