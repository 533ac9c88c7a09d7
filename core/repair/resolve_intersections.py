"""Removing the self-intersections that a deformation added, while keeping most of it."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.core.mesh.weld import distinct_faces
from meshwb.core.ops.device_intersections import find_batch_self_intersections
from meshwb.core.ops.self_intersections import has_self_intersections
from meshwb.core.parallel import on_cpu, thread_map
from meshwb.core.repair.new_intersections import make_intersection_finder

_AFFINE_WIDTHS = 0.3 * 1.12 ** np.arange(10)
_SHIFT_WIDTHS = 0.6 * 1.1 ** np.arange(24)
"""The widths of the patches that are repaired, as multiples of the intersecting faces' size."""
_KEPT_SHARES = (*0.8 ** np.arange(1, 24), 0.0)
"""The shares of a deformation that are tried in a blend with one that is safe."""
_RIGIDITY = 0.05
"""The weight that regularises each fitted map towards the nearest rotation."""
_MIN_SINGULAR_VALUE = 0.05
_NEIGHBOURS = 12


def resolve_intersections(
    clean: Mesh, moved: Mesh, constrain: Callable[[Floats], Floats] | None = None
) -> Mesh:
    """Change `moved` only around the self-intersections that it adds to `clean`.

    An affine map cannot make a patch intersect itself. So the deformation around each intersection
    is first replaced by the nearest affine map, which changes little. Where intersections are
    dense, those maps disagree, and the deformation is blended towards translations over ever wider
    patches. If that is not enough, the pass with the fewest intersections is blended towards one
    affine map of the whole mesh. Only if that fails too is the deformation scaled down.

    `constrain` is applied to the vertices (V, 3) after each change, to keep them within a budget.
    """
    if not has_self_intersections(moved):
        return moved
    surface = distinct_faces(clean)
    return _repair(clean, surface, moved, make_intersection_finder(surface), constrain)


def resolve_batch_intersections(
    cleans: Sequence[Mesh], moved: Sequence[Mesh], batch: MeshBatch
) -> list[Mesh]:
    """Apply `resolve_intersections` to each mesh, and search on the device of `batch`.

    The meshes lie near the unit ball, and `batch` holds their faces.
    """
    if on_cpu(batch.vertices):
        return thread_map(resolve_intersections, cleans, moved)
    results = list(moved)
    for row, pairs in enumerate(find_batch_self_intersections(moved, batch)):
        if len(pairs):
            surface = distinct_faces(cleans[row])
            faces = MeshBatch.from_meshes([surface], batch.vertices.device)
            find_new_pairs = make_intersection_finder(surface, partial(_find_on_device, faces))
            results[row] = _repair(cleans[row], surface, moved[row], find_new_pairs)
    return results


def _find_on_device(batch: MeshBatch, mesh: Mesh) -> Indices:
    return find_batch_self_intersections([mesh], batch)[0]


def _repair(
    clean: Mesh,
    surface: Mesh,
    moved: Mesh,
    find_new_pairs: Callable[[Mesh], Indices],
    constrain: Callable[[Floats], Floats] | None = None,
) -> Mesh:
    """Run the passes of `resolve_intersections`. `surface` is the distinct faces of `clean`."""

    def to_mesh(vertices: Floats) -> Mesh:
        return clean.with_vertices(constrain(vertices) if constrain else vertices)

    patches = [(width, True) for width in _AFFINE_WIDTHS]
    patches += [(width, False) for width in _SHIFT_WIDTHS]
    best, fewest = moved.vertices, math.inf
    for width, affine in patches:
        pairs = find_new_pairs(surface.with_vertices(moved.vertices))
        if not len(pairs):
            return moved
        if len(pairs) < fewest:
            best, fewest = moved.vertices, len(pairs)
        moved = to_mesh(_blend_patches(surface, moved.vertices, pairs, width, affine))
    for safe in _fit_affine_map(surface, best), clean.vertices:
        for share in _KEPT_SHARES:
            moved = to_mesh(safe + share * (best - safe))
            if not len(find_new_pairs(surface.with_vertices(moved.vertices))):
                return moved
    return clean


def _fit_affine_map(clean: Mesh, vertices: Floats) -> Floats:
    """Return the affine image (V, 3) of `clean`, with no reflection, that is nearest `vertices`."""
    used = np.unique(clean.faces)
    start, end = clean.vertices[used].mean(axis=0), vertices[used].mean(axis=0)
    offsets = clean.vertices[used] - start
    change = np.linalg.lstsq(offsets, vertices[used] - end - offsets)[0]
    mapped = vertices.copy()
    mapped[used] = end + offsets @ _keep_invertible(np.eye(3)[None] + change)[0]
    return mapped


def _blend_patches(
    clean: Mesh, vertices: Floats, pairs: Indices, width: float, affine: bool
) -> Floats:
    """Blend the `vertices` (V, 3) near intersecting `pairs` (N, 2) towards those pairs' motion."""
    corners = clean.faces[pairs].reshape(-1, 6)
    before, after = clean.vertices[corners], vertices[corners]
    starts, ends = before.mean(axis=1), after.mean(axis=1)
    sizes = np.ptp(before.reshape(-1, 2, 3, 3), axis=2).max(axis=(1, 2))

    tree = KDTree(before.reshape(-1, 3))
    ranks = np.arange(1, min(_NEIGHBOURS, corners.size) + 1)
    radius = 4 * width * sizes.max()
    near = np.isfinite(tree.query(clean.vertices, distance_upper_bound=radius)[0])
    distances, corner = tree.query(clean.vertices[near], ranks)
    pair = corner // 6
    weights = np.exp(-0.5 * (distances / (width * sizes[pair])) ** 2) + 1e-300
    offsets = clean.vertices[near, None] - starts[pair]
    if affine:
        maps = _linear_maps(before - starts[:, None], after - ends[:, None])
        offsets = np.einsum("vnx,vnxy->vny", offsets, maps[pair])
    blended = np.einsum(
        "vn,vnx->vx", weights / weights.sum(axis=1, keepdims=True), ends[pair] + offsets
    )
    vertices = vertices.copy()
    strength = 1.0 if affine else 0.5
    vertices[near] += strength * weights.max(axis=1, keepdims=True) * (blended - vertices[near])
    return vertices


def _linear_maps(before: Floats, after: Floats) -> Floats:
    """Fit linear maps (N, 3, 3) with no reflection from centred `before` (N, 6, 3) to `after`."""
    faces = before.reshape(-1, 2, 3, 3)
    within = (faces - faces.mean(axis=2, keepdims=True)).reshape(-1, 6, 3)
    left, _, right = _proper_svd(within.mT @ after)
    ridge = _RIGIDITY * np.square(within).sum(axis=(1, 2), keepdims=True)
    fitted = np.linalg.solve(
        before.mT @ before + ridge * np.eye(3), before.mT @ after + ridge * left @ right
    )
    return _keep_invertible(fitted)


def _keep_invertible(maps: Floats) -> Floats:
    """Raise the singular values of linear `maps` (N, 3, 3), so that none flattens or reflects."""
    left, scales, right = _proper_svd(maps)
    return np.asarray(left * np.maximum(scales, _MIN_SINGULAR_VALUE)[:, None] @ right)


def _proper_svd(matrices: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the signed SVD of (N, 3, 3): U Vᵀ is a rotation, and the last scale has the sign."""
    left, scales, right = np.linalg.svd(matrices)
    signs = np.linalg.det(left @ right)
    left[:, :, 2] *= signs[:, None]
    scales[:, 2] *= signs
    return left, scales, right
