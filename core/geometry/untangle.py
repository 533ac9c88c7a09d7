"""Takes back as little of a deformation as leaves no new self-intersection."""

import numpy as np
from scipy.spatial import KDTree

from meshwb.core.geometry.crossings import crossing_pairs, new_crossing_pairs
from meshwb.core.geometry.mesh import Floats, Indices, Mesh

_LOCAL_PASSES = 24
_WIDENING = 1.1
_NEIGHBOURS = 8


def untangle(clean: Mesh, moved: Mesh) -> Mesh:
    """`moved`, changed only round the faces that cross in it and do not in `clean`.

    A patch that is only shifted cannot come to cross itself. So the shifts round each crossing
    are drawn towards their local mean, over a patch that widens until the crossing is gone. If
    that is not enough, the whole deformation shrinks, in the end to nothing.
    """
    if not len(crossing_pairs(moved)):
        return moved
    known = crossing_pairs(clean)
    shift = moved.vertices - clean.vertices
    for attempt in range(2 * _LOCAL_PASSES):
        pairs = new_crossing_pairs(moved, known)
        if not len(pairs):
            return moved
        if attempt < _LOCAL_PASSES:
            shift = _evened(clean, shift, pairs, _WIDENING**attempt)
        else:
            shift = 0.8 * shift
        moved = clean.moved_to(clean.vertices + shift)
    return clean


def _evened(clean: Mesh, shift: Floats, pairs: Indices, width: float) -> Floats:
    """(V, 3) shifts, drawn towards those of the crossing `pairs` (N, 2) within `width` faces."""
    corners = clean.faces[pairs]
    points = clean.vertices[corners]
    centres = points.mean(axis=2)
    radii = width * np.linalg.norm(points - centres[:, :, None], axis=3).max(axis=2).ravel()
    means = np.repeat(shift[corners].mean(axis=(1, 2)), 2, axis=0)
    nearest = np.arange(1, min(_NEIGHBOURS, len(radii)) + 1)
    distances, index = KDTree(centres.reshape(-1, 3)).query(clean.vertices, nearest)
    pull = np.exp(-0.5 * (distances / radii[index]) ** 2)
    goal = np.einsum("vn,vnx->vx", pull, means[index]) / (pull.sum(axis=1)[:, None] + 1e-300)
    return np.asarray(shift + 0.5 * pull.max(axis=1)[:, None] * (goal - shift))
