"""Self-intersections, found with exact predicates."""

import igl.predicates
import numpy as np

from meshwb.core.geometry.mesh import Indices, Mesh


def crossing_pairs(mesh: Mesh) -> Indices:
    """(N, 2) pairs of faces that intersect and share no vertex, the lower index first."""
    found = igl.predicates.find_self_intersections(mesh.vertices, mesh.faces)[1]
    pairs = np.sort(np.asarray(found, np.int64).reshape(-1, 2), axis=1)
    first, second = mesh.faces[pairs[:, 0], :, None], mesh.faces[pairs[:, 1], None, :]
    return np.asarray(pairs[~(first == second).any(axis=(1, 2))])


def new_crossing_pairs(mesh: Mesh, known: Indices) -> Indices:
    """(N, 2) the crossing pairs of `mesh` that are not among `known` (M, 2)."""
    pairs, key = crossing_pairs(mesh), np.array([len(mesh.faces), 1])
    return np.asarray(pairs[~np.isin(pairs @ key, known @ key)])
