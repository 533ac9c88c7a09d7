"""Nearest neighbours among the points of clouds, on any device."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from meshwb.core.parallel import each

_DISTANCES_AT_ONCE = 2**27


@torch.no_grad()
def nearest(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """(B, Q, 3), (B, N, 3) -> (B, Q, count) long: each query's nearest points, nearest first.

    With fewer than `count` points, all of them are given.
    """
    search = _in_trees if points.is_cpu else _among_all
    return search(queries.detach(), points.detach(), min(count, points.shape[1]))


def nearest_others(clouds: Tensor, count: int) -> Tensor:
    """(B, N, 3) -> (B, N, count) long: each point's nearest points, less itself or a copy."""
    return nearest(clouds, clouds, count + 1)[:, :, 1:]


def _in_trees(queries: Tensor, points: Tensor, count: int) -> Tensor:
    def search(asked: Tensor, known: Tensor) -> Tensor:
        tree = KDTree(known.nan_to_num(0, 0, 0).numpy(), balanced_tree=False)
        found = tree.query(asked.nan_to_num(0, 0, 0).numpy(), range(1, count + 1))[1]
        return torch.from_numpy(np.asarray(found, np.int64))

    return torch.stack(each(search, queries, points))


def _among_all(queries: Tensor, points: Tensor, count: int) -> Tensor:
    clouds = max(1, _DISTANCES_AT_ONCE // (queries.shape[1] * points.shape[1]))
    parts = zip(queries.split(clouds), points.split(clouds), strict=True)
    return torch.cat([torch.cdist(*part).topk(count, largest=False).indices for part in parts])
