"""The queries of `BVH` as tensor operations on a whole batch, so that they stay on a GPU."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from meshwb.core.mesh.batch import MeshBatch, dot
from meshwb.core.ops.broad_phase import BoundingSpheres, Pairs
from meshwb.core.ops.bvh import LINE_TOLERANCE
from meshwb.core.ops.sampling import BarycentricPoints

PairTest = Callable[[Pairs], tuple[Tensor, Tensor]]
"""Returns each pair's distance (M,), and the barycentric coordinates (M, 3) of its point."""


def closest_points(surface: MeshBatch, points: Tensor) -> BarycentricPoints:
    """Find the closest point on `surface` to each of `points` (B, N, 3)."""
    spheres = BoundingSpheres.from_meshes(surface)

    def may_be_closest(distances: Tensor, part: slice) -> Tensor:
        # The nearest centre is a point of the surface, so the closest point is no farther away.
        return distances - spheres.radii[:, None] <= distances.amin(2, keepdim=True)

    def test(pairs: Pairs) -> tuple[Tensor, Tensor]:
        return _closest_on_triangles(*_to_face_frames(surface, points, pairs))

    return _find_nearest(spheres.select_pairs(points, may_be_closest), test, points)


def intersect_lines(
    surface: MeshBatch, points: Tensor, directions: Tensor, min_distance: float
) -> BarycentricPoints:
    """Find the nearest hit of each line, as `BVH.intersect_lines` does.

    The lines pass through `points` (B, N, 3), along unit `directions` (B, N, 3).
    """
    spheres = BoundingSpheres.from_meshes(surface)
    directions = normalize(directions.double(), dim=2)
    origins = (points * directions).sum(2, keepdim=True)

    def may_hit(distances: Tensor, part: slice) -> Tensor:
        along = torch.baddbmm(-origins[:, part], directions[:, part], spheres.centres.mT)
        return distances.square() - along.square() <= spheres.radii[:, None].square()

    def test(pairs: Pairs) -> tuple[Tensor, Tensor]:
        direction = directions[pairs.rows, pairs.queries]
        return _hit_triangles(*_to_face_frames(surface, points, pairs), direction, min_distance)

    return _find_nearest(spheres.select_pairs(points, may_hit), test, points)


def _find_nearest(candidates: Iterable[Pairs], test: PairTest, points: Tensor) -> BarycentricPoints:
    """Keep the nearest candidate of each of `points` (B, N, 3), and the last face among equals."""
    count, size, _ = points.shape
    nearest = points.new_full((count * size,), torch.inf, dtype=torch.float64)
    faces = torch.zeros_like(nearest, dtype=torch.long)
    weights = points.new_zeros(count * size + 1, 3)  # The pairs that lose write to the last row.
    for pairs in candidates:
        keys = torch.add(pairs.queries, pairs.rows, alpha=size)
        distances, coordinates = test(pairs)
        nearest.scatter_reduce_(0, keys, distances, "amin")
        # A query's faces come in rising order, so a later winner replaces an earlier one.
        is_nearest = (distances == nearest[keys]) & (distances < torch.inf)
        faces.scatter_reduce_(0, keys, pairs.faces * is_nearest, "amax")
        loses = ~is_nearest | (pairs.faces != faces[keys])
        weights[keys.masked_fill(loses, -1)] = coordinates.to(weights)
    weights = weights[:-1].view(count, size, 3).mT.contiguous()
    return BarycentricPoints(faces.view(count, size), weights)


def _to_face_frames(
    surface: MeshBatch, points: Tensor, pairs: Pairs
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the point and the two sides, each (M, 3) in float64, from a face's first corner."""
    a, b, c = surface.corners[pairs.rows, :, :, pairs.faces].double().unbind(2)
    return points[pairs.rows, pairs.queries].double() - a, b - a, c - a


def _closest_on_triangles(point: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Return the squared distances (M,) to the triangles (0, u, v), and the coordinates (M, 3)."""
    uu, uv, vv, pu, pv = dot(u, u), dot(u, v), dot(v, v), dot(point, u), dot(point, v)
    determinant = uu * vv - uv * uv
    s, t = (vv * pu - uv * pv) / determinant, (uu * pv - uv * pu) / determinant
    is_inside = (s > 0) & (t > 0) & (s + t < 1)
    ratios = torch.stack([pu / uu, pv / vv, (pv - pu - uv + uu) / (uu - 2 * uv + vv)])
    on_u, on_v, on_third = ratios.nan_to_num(0).clamp(0, 1)
    zero = torch.zeros_like(s)
    # The candidates are the projection onto the plane, if it is inside, and one on each edge.
    s = torch.stack([s.where(is_inside, zero), on_u, zero, 1 - on_third], dim=1)
    t = torch.stack([t.where(is_inside, zero), zero, on_v, on_third], dim=1)
    offsets = point[..., None] - s[:, None] * u[..., None] - t[:, None] * v[..., None]
    squared, best = dot(offsets, offsets).min(1, keepdim=True)
    return squared[:, 0], _to_barycentric(s.gather(1, best)[:, 0], t.gather(1, best)[:, 0])


def _hit_triangles(
    point: Tensor, u: Tensor, v: Tensor, direction: Tensor, min_distance: float
) -> tuple[Tensor, Tensor]:
    """Return each line's distance (M,) to its hit, or infinity, and the coordinates (M, 3)."""
    p, q = torch.linalg.cross(direction, v), torch.linalg.cross(point, u)
    volume = dot(p, u)
    weights = _to_barycentric(dot(p, point) / volume, dot(q, direction) / volume)
    distances = (dot(q, v) / volume).abs()
    is_hit = (weights >= -LINE_TOLERANCE).all(1) & (distances > min_distance)
    return distances.masked_fill(~is_hit, torch.inf), weights


def _to_barycentric(s: Tensor, t: Tensor) -> Tensor:
    return torch.stack([1 - s - t, s, t], dim=1)
