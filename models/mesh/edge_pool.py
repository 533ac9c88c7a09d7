"""MeshCNN's pooling by edge collapse, which also records the edges merged into each survivor.

When the authors' code deletes a vertex of valence 3, the deleted edges stay in the edge lists of
its three neighbours. The ends of these stale edges count as neighbours in the link condition, which
then refuses some valid collapses. Their weights were learnt that way, so both effects are kept:

- Within a pooling, the edges between the three neighbours can no longer collapse.
- Later poolings read a stale edge as the mesh's first edge. A vertex that lists one therefore
  counts both ends of the first edge among its neighbours.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from meshwb.core.jit import compiled
from meshwb.core.mesh.mesh import Floats, Indices
from meshwb.models.mesh.halfedge import HalfEdges

_DELETED = -1
"""The value of `next_half` for a half-edge that no longer exists."""
_LISTS_STALE_EDGE = 2
"""A column of a vertex's flags. Columns 0 and 1 say if one reaches that end of the first edge."""


@dataclass(frozen=True, eq=False)
class PooledEdges(HalfEdges):
    """The half-edges that a pooling leaves, with the state that the next pooling needs."""

    lists_stale_edge: NDArray[np.bool_]
    """For each vertex, whether its edge list in the authors' code holds a deleted edge."""


def collapse_edges(
    edges: HalfEdges, costs: Floats, target_counts: Indices, keep_stale_edges: bool = True
) -> tuple[PooledEdges, Indices]:
    """Collapse each mesh's cheapest edges until `target_counts` (B,) remain, or none can collapse.

    Without `keep_stale_edges`, the link condition sees only the edges that still exist. Returns the
    remaining half-edges, and (2, K) pairs of a new edge and an old edge that was merged into it.
    """
    next_half = edges.next_half.copy()
    origin = edges.origin.copy()
    if isinstance(edges, PooledEdges):
        flags = np.repeat(edges.lists_stale_edge[:, None], 3, axis=1)
    else:
        flags = np.zeros((origin.max() + 1, 3), np.bool_)
    starts = np.cumsum(edges.counts) - edges.counts
    by_mesh = zip(starts, np.split(costs, starts[1:]), strict=True)
    order = np.concatenate([start + np.argsort(own, kind="stable") for start, own in by_mesh])
    counts, absorbed = _collapse_all(
        next_half, origin, edges.counts, order, target_counts, flags, keep_stale_edges
    )
    alive = next_half != _DELETED
    renumbered = np.cumsum(alive) - 1
    remaining = PooledEdges(
        renumbered[next_half[alive]], origin[alive], counts, flags[:, _LISTS_STALE_EDGE]
    )
    return remaining, _merge_groups(np.flatnonzero(alive[::2]), absorbed, len(costs))


@compiled
def _collapse_all(
    next_half: Indices,
    origin: Indices,
    counts: Indices,
    order: Indices,
    target_counts: Indices,
    flags: NDArray[np.bool_],
    keep_stale_edges: bool,
) -> tuple[Indices, Indices]:
    """Pool every mesh, changing `next_half`, `origin` and the vertices' `flags` (V, 3) in place.

    `order` lists each mesh's edges in turn, the cheapest first. Returns each mesh's new count, and
    (N, 2) pairs of an edge and one that it absorbed.
    """
    absorbed = np.empty((2 * len(order), 2), np.int64)
    record_count = 0
    seen_from = np.full(len(flags), -1)
    blocked = np.zeros(len(order), np.bool_)
    remaining = counts.copy()
    first = 0
    for mesh, count in enumerate(counts):
        first_ends = origin[2 * first : 2 * first + 2].copy()
        for edge in order[first : first + count]:
            if remaining[mesh] <= target_counts[mesh]:
                break
            if next_half[2 * edge] == _DELETED:
                continue
            for half in (2 * edge, 2 * edge + 1):
                while remaining[mesh] > target_counts[mesh] and _apex_has_valence_3(
                    next_half, half
                ):
                    if _in_tetrahedron(next_half, half):
                        break
                    if keep_stale_edges:
                        _mark_stale_edges(next_half, origin, half, first_ends, flags, blocked)
                    _remove_apex(next_half, half, absorbed[record_count : record_count + 6])
                    remaining[mesh] -= 3
                    record_count += 6
            if remaining[mesh] <= target_counts[mesh] or blocked[edge]:
                continue
            if _shares_stale_neighbour(next_half, origin, edge, first_ends, flags):
                continue
            if _meets_link_condition(next_half, origin, edge, seen_from):
                _merge_stale_edges(next_half, origin, edge, first_ends, flags, blocked)
                _collapse(next_half, origin, edge, absorbed[record_count : record_count + 4])
                remaining[mesh] -= 3
                record_count += 4
        first += count
    return remaining, absorbed[:record_count]


@compiled
def _apex_has_valence_3(next_half: Indices, half: int) -> bool:
    """Whether the corner opposite `half` has only three edges."""
    inward = next_half[half]
    outward = next_half[inward]
    return bool(next_half[next_half[inward ^ 1]] ^ 1 == next_half[outward ^ 1])


@compiled
def _in_tetrahedron(next_half: Indices, half: int) -> bool:
    """Whether the connected component of `half` is a tetrahedron, which cannot be simplified."""
    return _apex_has_valence_3(next_half, half) and _apex_has_valence_3(next_half, next_half[half])


@compiled
def _remove_apex(next_half: Indices, half: int, absorbed: Indices) -> None:
    """Delete the corner opposite `half`. Each rim edge absorbs the two spokes that touch it."""
    rim = np.empty(3, np.int64)
    for place in range(3):
        inward = next_half[half]
        rim[place] = half
        _record(absorbed, 2 * place, half // 2, inward // 2)
        _record(absorbed, 2 * place + 1, half // 2, next_half[inward] // 2)
        half = next_half[inward ^ 1]
    for place in range(3):
        _delete(next_half, next_half[rim[place]])
        next_half[rim[place]] = rim[(place + 1) % 3]


@compiled
def _mark_stale_edges(
    next_half: Indices,
    origin: Indices,
    half: int,
    first_ends: Indices,
    flags: NDArray[np.bool_],
    blocked: NDArray[np.bool_],
) -> None:
    """Record the stale edges that deleting the corner opposite `half` is about to leave."""
    corner = origin[next_half[next_half[half]]]
    for _ in range(3):
        blocked[half // 2] = True
        flags[origin[half], _LISTS_STALE_EDGE] = True
        for end in range(2):
            if first_ends[end] == corner:
                flags[origin[half], end] = True
        half = next_half[next_half[half] ^ 1]


@compiled
def _merge_stale_edges(
    next_half: Indices,
    origin: Indices,
    edge: int,
    first_ends: Indices,
    flags: NDArray[np.bool_],
    blocked: NDArray[np.bool_],
) -> None:
    """Pass the records of stale edges on to the vertex and edges that will survive a collapse."""
    survivor = origin[2 * edge]
    merged = origin[2 * edge + 1]
    for column in range(3):
        flags[survivor, column] |= flags[merged, column]
    for side in range(2):
        if first_ends[side] == merged:
            first_ends[side] = survivor
        kept = next_half[2 * edge + side]
        blocked[kept // 2] |= blocked[next_half[kept] // 2]


@compiled
def _shares_stale_neighbour(
    next_half: Indices, origin: Indices, edge: int, first_ends: Indices, flags: NDArray[np.bool_]
) -> bool:
    """Whether stale edges alone make an end of the first edge a neighbour of both ends of this."""
    tail = origin[2 * edge]
    head = origin[2 * edge + 1]
    for end, vertex in enumerate(first_ends):
        if vertex in (tail, head) or not (flags[tail, end] or flags[head, end]):
            continue
        joins_tail = _is_neighbour(next_half, origin, 2 * edge, vertex)
        joins_head = _is_neighbour(next_half, origin, 2 * edge + 1, vertex)
        is_listed_by_both = (joins_tail or flags[tail, end]) and (joins_head or flags[head, end])
        if is_listed_by_both and not (joins_tail and joins_head):
            return True
    return False


@compiled
def _is_neighbour(next_half: Indices, origin: Indices, half: int, vertex: int) -> bool:
    """Whether an edge other than that of `half` joins its origin to `vertex`."""
    spoke = next_half[half ^ 1]
    while spoke != half:
        if origin[spoke ^ 1] == vertex:
            return True
        spoke = next_half[spoke ^ 1]
    return False


@compiled
def _meets_link_condition(
    next_half: Indices, origin: Indices, edge: int, seen_from: Indices
) -> bool:
    """Whether the edge's ends share exactly two neighbours, so its collapse leaves a manifold."""
    shared = 0
    for start in (2 * edge, 2 * edge + 1):
        spoke = next_half[start ^ 1]
        while spoke != start:
            shared += seen_from[origin[spoke ^ 1]] == edge
            seen_from[origin[spoke ^ 1]] = edge
            spoke = next_half[spoke ^ 1]
    return shared == 2 and not _in_tetrahedron(next_half, 2 * edge)


@compiled
def _collapse(next_half: Indices, origin: Indices, edge: int, absorbed: Indices) -> None:
    """Collapse an edge. In each of its faces, the next edge absorbs it and the third edge."""
    spoke = next_half[2 * edge]
    while spoke != 2 * edge + 1:
        origin[spoke] = origin[2 * edge]
        spoke = next_half[spoke ^ 1]
    for side in range(2):
        kept = next_half[2 * edge + side]
        third = next_half[kept]
        _record(absorbed, 2 * side, kept // 2, third // 2)
        _record(absorbed, 2 * side + 1, kept // 2, edge)
        next_half[kept] = next_half[third ^ 1]
        next_half[next_half[next_half[kept]]] = kept
        _delete(next_half, third)
    _delete(next_half, 2 * edge)


@compiled
def _record(absorbed: Indices, row: int, survivor: int, merged: int) -> None:
    # Assigning a whole row would have numba compile its error messages, which takes seconds.
    absorbed[row, 0] = survivor
    absorbed[row, 1] = merged


@compiled
def _delete(next_half: Indices, half: int) -> None:
    next_half[half] = next_half[half ^ 1] = _DELETED


@compiled
def _merge_groups(survivors: Indices, absorbed: Indices, edges: int) -> Indices:
    """Return (2, K) pairs of a survivor's new index and each edge merged into it, once each."""
    last_record = np.full(edges, -1)
    previous_record = np.empty(len(absorbed), np.int64)
    for record in range(len(absorbed)):
        previous_record[record] = last_record[absorbed[record, 0]]
        last_record[absorbed[record, 0]] = record
    group_of = np.full(edges, -1)
    pairs = np.empty((2, 2 * edges), np.int64)
    count = 0
    for place, survivor in enumerate(survivors):
        if pairs.shape[1] < count + edges:
            pairs = np.hstack((pairs, pairs))
        pairs[1, count] = survivor
        end = count + 1
        while count < end:
            record = last_record[pairs[1, count]]
            while record >= 0:
                if group_of[absorbed[record, 1]] != place:
                    group_of[absorbed[record, 1]] = place
                    pairs[1, end] = absorbed[record, 1]
                    end += 1
                record = previous_record[record]
            pairs[0, count] = place
            count += 1
    return pairs[:, :count]
