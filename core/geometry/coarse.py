"""Attacking a large mesh through a coarse one.

The coarse mesh's displacement is fitted with a smooth field in space: cubic B-splines on ever
finer grids, each fitted to what those before it left over. Surfaces that lie close together then
move together, and the two meshes need have no vertex or face in common.
"""

import numpy as np

from scipy.interpolate import NdBSpline
from scipy.sparse.linalg import lsqr
from scipy.spatial import KDTree

from meshwb.core.geometry.crossings import crossing_pairs, new_crossing_pairs
from meshwb.core.geometry.mesh import Floats, Mesh
from meshwb.core.geometry.remesh import remesh

SPACINGS = (1.0, 0.5, 0.25, 0.125, 0.0625)
"""Of the grids, as shares of the radius."""
DAMPING = 0.05
FIRST_REACH = 0.1
"""How far around a crossing the field first loses detail, as a share of the radius."""


def coarsen(mesh: Mesh, faces: int) -> Mesh:
    """A closed surface of about `faces` even faces, on the outer surface of any `mesh`."""
    return remesh(mesh, faces)


def carry_back(full: Mesh, coarse: Mesh, coarse_attacked: Mesh) -> Mesh:
    """`full`, displaced as `coarse` was, with no crossing that it did not have.

    Wherever faces would come to cross, the field gives up its finest layers until they do not.
    """
    radius = full.ball[1]
    points = full.in_unit_ball().vertices
    shifts = (coarse_attacked.vertices - coarse.vertices) / radius
    layers = _layers(coarse.in_unit_ball(full).vertices, shifts, points)
    known = crossing_pairs(full)
    detail, reach = np.full(len(points), float(len(layers))), FIRST_REACH
    while True:  # ends at the latest when no detail is left anywhere, and so nothing moves
        shares = np.clip(detail - np.arange(len(layers))[:, None], 0, 1)
        moved = full.moved_to(full.vertices + radius * np.einsum("lv,lvk->vk", shares, layers))
        crossing = new_crossing_pairs(moved, known)
        if not len(crossing):
            return moved
        sites = points[np.unique(full.faces[crossing])]
        sites = np.unique(np.round(sites * 8 / reach), axis=0) * reach / 8
        distance = KDTree(sites).query(points, distance_upper_bound=reach)[0]
        detail -= (1 + np.cos(np.pi * np.minimum(distance / reach, 1))) / 2
        reach *= 1.3


def _layers(known: Floats, shifts: Floats, points: Floats) -> Floats:
    """(L, N, 3) each grid's part of the field at `points` (N, 3), given `shifts` at `known`."""
    both = np.vstack([known, points])
    low, size = both.min(axis=0), np.ptp(both, axis=0)
    layers = np.empty((len(SPACINGS), len(points), 3))
    for layer, spacing in zip(layers, SPACINGS, strict=True):
        cells = (size / spacing).astype(int) + 1
        knots = tuple(
            start + spacing * np.arange(-3, n + 4) for start, n in zip(low, cells, strict=True)
        )
        basis = NdBSpline.design_matrix(known, knots, 3)
        basis.resize(len(known), np.prod(cells + 3))
        weights = np.column_stack([lsqr(basis, part, DAMPING, iter_lim=40)[0] for part in shifts.T])
        shifts = shifts - basis @ weights
        layer[:] = NdBSpline(knots, weights.reshape(*cells + 3, 3), 3)(points)
    return layers
