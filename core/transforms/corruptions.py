"""The seven corruptions of ModelNet-C (Ren, Pan and Liu, 2022), on batches of point clouds.

Each follows the distribution of that benchmark's generator. Clouds are (B, N, 3), or (B, N, 6) with
unit normals. They have z up and are normalised to the unit ball.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from meshwb.core.errors import InputError
from meshwb.core.ops.knn import knn_points
from meshwb.core.ops.point_normals import transform_normals
from meshwb.core.ops.sampling import sample_subsets
from meshwb.core.rng import BatchedRNG
from meshwb.core.transforms.config import CORRUPTION_LEVELS, Corruption
from meshwb.core.transforms.space import rotation_matrices, to_signed, unit_vectors
from meshwb.core.victims.point_cloud import normalise

REFERENCE_POINTS = 1024
"""The size of the benchmark's clouds. Others lose or gain the same share of their points."""
MAX_CLUSTERS = 7
_ROTATION_ORDER = (1, 2, 0)
"""The benchmark turns about z, y and then x, with y up. These are the same axes with z up."""


def corrupt(clouds: Tensor, corruption: Corruption, level: int, rng: BatchedRNG) -> Tensor:
    """Map (B, N, 3) clouds to (B, M, 3) corrupted ones, each by its own row of `rng`.

    M depends only on N, the corruption and the level, which is from 1 to 5. Normals follow scaling
    and rotation, and an added point takes the normal of the nearest original point.
    """
    if level not in CORRUPTION_LEVELS:
        raise InputError("level", f"must be from 1 to {CORRUPTION_LEVELS[-1]}, not {level}")
    return _CORRUPTIONS[corruption](clouds, level, rng)


def _scale(clouds: Tensor, level: int, rng: BatchedRNG) -> Tensor:
    """Scale each axis by a uniform factor, and normalise again."""
    limit = 1.5 + 0.1 * level
    factors = 1 / limit + (limit - 1 / limit) * rng.uniform(3).to(clouds)
    return normalise(_map_linearly(clouds, torch.diag_embed(factors)))


def _jitter(clouds: Tensor, level: int, rng: BatchedRNG) -> Tensor:
    """Add Gaussian noise to each coordinate."""
    noise = 0.01 * level * rng.normal(clouds.shape[1], 3).to(clouds)
    return torch.cat([clouds[..., :3] + noise, clouds[..., 3:]], dim=2)


def _rotate(clouds: Tensor, level: int, rng: BatchedRNG) -> Tensor:
    """Turn about each axis by a uniform angle."""
    angles = math.radians(6 * level) * to_signed(rng.uniform(3).to(clouds))
    identity = torch.eye(3, device=clouds.device, dtype=clouds.dtype).expand(len(clouds), 3, 3)
    product = identity
    for axis in _ROTATION_ORDER:
        product = rotation_matrices(identity[:, axis], angles[:, axis]) @ product
    return _map_linearly(clouds, product)


def _drop_globally(clouds: Tensor, level: int, rng: BatchedRNG) -> Tensor:
    """Keep a random subset of the points."""
    size = clouds.shape[1]
    kept = math.ceil(size * (1 - 0.125 * (level + 1)))
    return _take(clouds, sample_subsets(rng, size, 1, kept)[:, 0])


def _drop_locally(clouds: Tensor, level: int, rng: BatchedRNG) -> Tensor:
    """Drop clusters in turn, each the nearest neighbours of a random point that is left."""
    points = clouds[..., :3].detach()
    count = _count_points(clouds, 100 * level)
    clusters = _assign_clusters(rng, count)
    ranks = torch.arange(count, device=clouds.device)
    is_dropped = torch.zeros_like(points[..., 0], dtype=torch.bool)
    for cluster in range(MAX_CLUSTERS):
        priorities = rng.uniform(points.shape[1]).masked_fill(is_dropped, -1)
        centres = _take(points, priorities.argmax(1, keepdim=True))
        distances = (points - centres).square().sum(2).masked_fill(is_dropped, math.inf)
        nearest = distances.topk(count, largest=False).indices
        is_member = ranks < (clusters == cluster).sum(1, keepdim=True)
        is_dropped = is_dropped | torch.zeros_like(is_dropped).scatter(1, nearest, is_member)
    keys = rng.uniform(points.shape[1]).masked_fill(is_dropped, -1)
    return _take(clouds, keys.topk(points.shape[1] - count).indices)


def _add_globally(clouds: Tensor, level: int, rng: BatchedRNG) -> Tensor:
    """Add points that are uniform in the unit ball."""
    count = _count_points(clouds, 10 * level)
    volumes, heights, azimuths = rng.uniform(count, 3).to(clouds).flatten(0, 1).unbind(1)
    added = volumes[:, None] ** (1 / 3) * unit_vectors(to_signed(heights), azimuths)
    return _append(clouds, added.view(len(clouds), count, 3), rng)


def _add_locally(clouds: Tensor, level: int, rng: BatchedRNG) -> Tensor:
    """Add Gaussian clusters around random points. Invert what falls outside the unit ball."""
    count = _count_points(clouds, 100 * level)
    clusters = _assign_clusters(rng, count)
    centres = _take(clouds[..., :3], sample_subsets(rng, clouds.shape[1], 1, MAX_CLUSTERS)[:, 0])
    deviations = 0.075 + 0.05 * rng.uniform(MAX_CLUSTERS, 1).to(clouds)
    added = _take(centres, clusters) + _take(deviations, clusters) * rng.normal(count, 3).to(clouds)
    return _append(clouds, added / added.square().sum(2, keepdim=True).clamp_min(1), rng)


def _count_points(clouds: Tensor, reference_count: int) -> int:
    """Return the number of points that corresponds to `reference_count` in the benchmark."""
    return math.ceil(reference_count * clouds.shape[1] / REFERENCE_POINTS)


def _assign_clusters(rng: BatchedRNG, count: int) -> Tensor:
    """Choose from 1 to 7 clusters for each cloud, and return one for each of (B, count) points."""
    cluster_counts = (MAX_CLUSTERS * rng.uniform(1)).floor() + 1
    return (cluster_counts * rng.uniform(count)).long()


def _take(rows: Tensor, indices: Tensor) -> Tensor:
    """Select (B, M) `indices` from (B, N, C) `rows`."""
    return rows.take_along_dim(indices[:, :, None], 1)


def _map_linearly(clouds: Tensor, matrices: Tensor) -> Tensor:
    points = clouds[..., :3] @ matrices.mT
    if clouds.shape[2] == 3:
        return points
    return torch.cat([points, transform_normals(clouds[..., 3:], matrices)], dim=2)


def _append(clouds: Tensor, added: Tensor, rng: BatchedRNG) -> Tensor:
    """Add (B, K, 3) points and shuffle, since a network of fixed size reads only the first."""
    if clouds.shape[2] == 6:
        nearest = knn_points(added, clouds[..., :3], 1)[..., 0]
        added = torch.cat([added, _take(clouds[..., 3:], nearest)], dim=2)
    joined = torch.cat([clouds, added], dim=1)
    return _take(joined, rng.uniform(joined.shape[1]).argsort(dim=1, stable=True))


_CORRUPTIONS: dict[Corruption, Callable[[Tensor, int, BatchedRNG], Tensor]] = {
    "scale": _scale,
    "jitter": _jitter,
    "rotate": _rotate,
    "dropout_global": _drop_globally,
    "dropout_local": _drop_locally,
    "add_global": _add_globally,
    "add_local": _add_locally,
}
