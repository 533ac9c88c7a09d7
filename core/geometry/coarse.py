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
from meshwb.core.geometry.mesh import Floats, Indices, Mesh
from meshwb.core.geometry.remesh import remesh

SPACINGS = (1.0, 0.5, 0.25, 0.125, 0.0625)
"""Of the grids, as shares of the radius."""
DAMPING = 0.05
FIRST_REACH = 0.2
"""How far around a crossing the field is first eased, as a share of the radius."""
EASING = 0.3
EASINGS = 20


def coarsen(mesh: Mesh, faces: int) -> Mesh:
    """A closed surface of about `faces` even faces, on the outer surface of any `mesh`."""
    return remesh(mesh, faces)


def carry_back(full: Mesh, coarse: Mesh, coarse_attacked: Mesh) -> Mesh:
    """`full`, displaced as `coarse` was, with no crossing that it did not have.

    Wherever faces would come to cross, the field is eased ever more widely until they do
    not. Should even that fail, as it may where faces cross already, nothing moves.
    """
    radius = full.ball[1]
    points = full.in_unit_ball().vertices
    coarse_shifts = (coarse_attacked.vertices - coarse.vertices) / radius
    shifts = _field(coarse.in_unit_ball(full).vertices, coarse_shifts, points)
    known = crossing_pairs(full)
    for attempt in range(EASINGS):
        moved = full.moved_to(full.vertices + radius * shifts)
        crossing = new_crossing_pairs(moved, known)
        if not len(crossing):
            return moved
        sites = full.faces[crossing].ravel()
        shifts = _eased(points, shifts, sites, FIRST_REACH * 1.2**attempt)
    return full


def _field(known: Floats, shifts: Floats, points: Floats) -> Floats:
    """(N, 3) the smooth field at `points` (N, 3) that has the values `shifts` at `known` (M, 3)."""
    both = np.vstack([known, points])
    low, size = both.min(axis=0), np.ptp(both, axis=0)
    field = np.zeros_like(points)
    for spacing in SPACINGS:
        cells = (size / spacing).astype(int) + 1
        knots = tuple(low[k] + spacing * np.arange(-3, cells[k] + 4) for k in range(3))
        basis = NdBSpline.design_matrix(known, knots, 3)
        basis.resize(len(known), np.prod(cells + 3))
        weights = np.column_stack([lsqr(basis, part, DAMPING, iter_lim=40)[0] for part in shifts.T])
        shifts = shifts - basis @ weights
        field += NdBSpline(knots, weights.reshape(*cells + 3, 3), 3)(points)
    return field


def _eased(points: Floats, shifts: Floats, sites: Indices, reach: float) -> Floats:
    """`shifts` (N, 3), drawn towards a plain translation within `reach` of the points `sites`."""
    sites = sites[np.unique(np.floor(points[sites] * 2 / reach), axis=0, return_index=True)[1]]
    tree = KDTree(points, balanced_tree=False)
    total, pull = np.zeros(len(points)), np.zeros_like(shifts)
    for site in sites:
        near = np.array(tree.query_ball_point(points[site], reach))
        weight = (
            1 + np.cos(np.linalg.norm(points[near] - points[site], axis=1) * np.pi / reach)
        ) / 2
        total[near] += weight
        pull[near] += weight[:, None] * (shifts[site] - shifts[near])
    return shifts + EASING * pull / np.maximum(total, 1)[:, None]
