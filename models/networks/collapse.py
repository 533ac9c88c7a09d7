"""MeshCNN's pooling: edges collapse in a given order, and the survivors hold what they absorbed."""

import numpy as np

from meshwb.core.compiled import compiled
from meshwb.core.geometry.mesh import Floats, Indices
from meshwb.models.networks.halfedges import HalfEdges

_GONE = -1
"""What follows a half-edge that no longer exists."""


def collapse(edges: HalfEdges, costs: Floats, goals: Indices) -> tuple[HalfEdges, Indices]:
    """Collapse each mesh's cheapest edges until it has its goal (B,), or no other may collapse.

    Returns what is left, and (2, K) pairs of a surviving edge and an old edge that it holds.
    """
    following, origin = edges.following.copy(), edges.origin.copy()
    counts, absorbed = _collapse_all(following, origin, edges.counts, costs, goals)
    alive = following != _GONE
    renumbered = np.cumsum(alive) - 1
    left = HalfEdges(renumbered[following[alive]], origin[alive], counts)
    return left, _holdings(np.flatnonzero(alive[::2]), absorbed, len(costs))


@compiled
def _collapse_all(
    following: Indices, origin: Indices, counts: Indices, costs: Floats, goals: Indices
) -> tuple[Indices, Indices]:
    """Returns each mesh's new count, and (N, 2) pairs of an edge and one that it absorbed."""
    absorbed, notes = np.empty((2 * len(costs), 2), np.int64), 0
    seen_from = np.full(origin.max() + 1, -1)
    left, first = counts.copy(), 0
    for mesh, count in enumerate(counts):
        for edge in first + np.argsort(costs[first : first + count], kind="mergesort"):
            if left[mesh] <= goals[mesh]:
                break
            if following[2 * edge] == _GONE:
                continue
            for half in (2 * edge, 2 * edge + 1):
                while left[mesh] > goals[mesh] and _faces_a_tripod(following, half):
                    if _in_tetrahedron(following, half):
                        break
                    _remove_tripod(following, half, absorbed[notes : notes + 6])
                    left[mesh], notes = left[mesh] - 3, notes + 6
            if left[mesh] > goals[mesh] and _may_collapse(following, origin, edge, seen_from):
                _collapse(following, origin, edge, absorbed[notes : notes + 4])
                left[mesh], notes = left[mesh] - 3, notes + 4
        first += count
    return left, absorbed[:notes]


@compiled
def _faces_a_tripod(following: Indices, half: int) -> bool:
    """Whether the corner opposite `half` has only three edges."""
    inward = following[half]
    outward = following[inward]
    return bool(following[following[inward ^ 1]] ^ 1 == following[outward ^ 1])


@compiled
def _in_tetrahedron(following: Indices, half: int) -> bool:
    """Whether the part that `half` is in has four faces, and so cannot get any smaller."""
    return _faces_a_tripod(following, half) and _faces_a_tripod(following, following[half])


@compiled
def _remove_tripod(following: Indices, half: int, absorbed: Indices) -> None:
    """Delete the corner opposite `half`. Each rim edge absorbs the two spokes that touch it."""
    rim = np.empty(3, np.int64)
    for place in range(3):
        inward = following[half]
        rim[place] = half
        absorbed[2 * place] = half // 2, inward // 2
        absorbed[2 * place + 1] = half // 2, following[inward] // 2
        half = following[inward ^ 1]
    for place in range(3):
        _delete(following, following[rim[place]])
        following[rim[place]] = rim[(place + 1) % 3]


@compiled
def _may_collapse(following: Indices, origin: Indices, edge: int, seen_from: Indices) -> bool:
    """Whether the edge's ends share just two neighbours, so that a manifold would be left."""
    shared = 0
    for start in (2 * edge, 2 * edge + 1):
        spoke = following[start ^ 1]
        while spoke != start:
            shared += seen_from[origin[spoke ^ 1]] == edge
            seen_from[origin[spoke ^ 1]] = edge
            spoke = following[spoke ^ 1]
    return shared == 2 and not _in_tetrahedron(following, 2 * edge)


@compiled
def _collapse(following: Indices, origin: Indices, edge: int, absorbed: Indices) -> None:
    """In either face, the next edge absorbs this one and the third, whose place it takes."""
    spoke = following[2 * edge]
    while spoke != 2 * edge + 1:
        origin[spoke] = origin[2 * edge]
        spoke = following[spoke ^ 1]
    for side in range(2):
        kept = following[2 * edge + side]
        third = following[kept]
        absorbed[2 * side] = kept // 2, third // 2
        absorbed[2 * side + 1] = kept // 2, edge
        following[kept] = following[third ^ 1]
        following[following[following[kept]]] = kept
        _delete(following, third)
    _delete(following, 2 * edge)


@compiled
def _delete(following: Indices, half: int) -> None:
    following[half] = following[half ^ 1] = _GONE


@compiled
def _holdings(survivors: Indices, absorbed: Indices, edges: int) -> Indices:
    """(2, K) each survivor's place, with each edge that it holds: once, by whatever way it came."""
    latest, earlier = np.full(edges, -1), np.empty(len(absorbed), np.int64)
    for note in range(len(absorbed)):
        earlier[note], latest[absorbed[note, 0]] = latest[absorbed[note, 0]], note
    held_by = np.full(edges, -1)
    pairs, count = np.empty((2, 2 * edges), np.int64), 0
    for place, survivor in enumerate(survivors):
        if pairs.shape[1] < count + edges:
            pairs = np.hstack((pairs, pairs))
        pairs[1, count], end = survivor, count + 1
        while count < end:
            note = latest[pairs[1, count]]
            while note >= 0:
                if held_by[absorbed[note, 1]] != place:
                    held_by[absorbed[note, 1]] = place
                    pairs[1, end], end = absorbed[note, 1], end + 1
                note = earlier[note]
            pairs[0, count], count = place, count + 1
    return pairs[:, :count]
