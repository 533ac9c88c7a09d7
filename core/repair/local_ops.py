"""Edge collapses, edge flips and vertex moves that keep a mesh manifold and intersection-free.

Each pass takes a list of candidate edits, and applies the safe ones in order. An edit is made, the
faces that it changed are tested against nearby faces in a uniform grid, and it is undone if a face
flipped, became a sliver, folded onto a neighbour or touched another face. Faces that share only a
vertex seldom intersect, so only a `thorough` pass tests them.
"""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from meshwb.core.jit import Function, compiled
from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.core.ops.vec3 import Triangle, Vector, cross, dot, row, subtract, triangle

CLEARANCE = 0.04
"""No edit brings faces with no common vertex nearer than this share of the mean edge."""
MIN_DIHEDRAL_COSINE = float(np.cos(np.radians(150)))
MIN_NORMAL_COSINE = float(np.cos(np.radians(75)))
SAME_RAY_COSINE = float(np.cos(np.radians(0.1)))
"""Faces in one plane meet each other's plane along arbitrary rays, which differ by more."""
MIN_QUALITY = 0.2
"""A face of lower quality (1 is equilateral, 0 has no area) may only be replaced by better."""
MAX_EDITED_FACES = 32
"""No edit touches more faces than this."""

# Numba would compile a function once more for each plain literal that it is called with.
_NO_VERTEX, _ZERO, _TWO = cast(list[int], list(np.array([-1, 0, 2])))


class _EditableMesh(NamedTuple):
    """A mesh being edited, with a grid of cells that lists the faces near each position."""

    vertices: Floats
    faces: Indices
    """A face that was removed starts with -1."""
    fan_start: Indices
    fan_faces: Indices
    """The faces around each vertex when the pass began, as a compressed sparse row."""
    boxes: Floats
    """(F, 6) the lowest and highest corner of each face's bounding box."""
    origin: Floats
    cell: float
    gap: float
    thorough: bool
    heads: NDArray[np.int32]
    """(X, Y, Z) each cell's first entry in `links`, or 0."""
    links: NDArray[np.int32]
    """(N, 2) a face and the cell's next entry. Row 0 counts the entries and the searches."""
    seen: NDArray[np.int32]
    """(F,) the last search that met each face."""
    edited: Indices
    """(MAX_EDITED_FACES, 4) the faces of the edit under way, each with its former corners."""
    normals: Floats
    """(MAX_EDITED_FACES, 3) their normals."""


def collapse_edges(
    mesh: Mesh, ends: Indices, positions: Floats, max_collapses: int, thorough: bool
) -> tuple[Mesh, Indices]:
    """Collapse up to `max_collapses` edges `ends` (N, 2) to `positions` (N, 3), in that order.

    Returns:
        The new mesh, and the new index (V,) of each old vertex.
    """
    surface = _make_editable(mesh, thorough)
    joined = np.full(len(mesh.vertices), -1)
    own = np.arange(len(mesh.vertices))
    _collapse(surface, ends, positions, max_collapses, joined)
    joined = np.where(joined < 0, own, joined)
    kept = joined == own
    number = np.cumsum(kept) - 1
    faces = surface.faces[surface.faces[:, 0] >= 0]
    return Mesh(surface.vertices[kept], number[faces]), number[joined]


def flip_edges(mesh: Mesh, hinges: Indices, thorough: bool) -> Mesh:
    """Flip the edge between each pair of half-edges in `hinges` (N, 2), in that order."""
    surface = _make_editable(mesh, thorough)
    _flip(surface, hinges, np.zeros(len(mesh.vertices), bool))
    return Mesh(mesh.vertices, surface.faces)


def move_vertices(mesh: Mesh, positions: Floats, thorough: bool) -> Mesh:
    """Move each vertex to `positions` (V, 3) if that is safe, or else halfway if that is."""
    surface = _make_editable(mesh, thorough)
    _move(surface, positions)
    return mesh.with_vertices(surface.vertices)


def _make_editable(mesh: Mesh, thorough: bool) -> _EditableMesh:
    corners = mesh.faces.ravel()
    count = len(mesh.faces)
    origin = mesh.vertices.min(axis=0)
    size = mesh.vertices.max(axis=0) - origin
    sides = mesh.vertices[mesh.faces[::7, 0]] - mesh.vertices[mesh.faces[::7, 1]]
    cell = 2 * float(np.linalg.norm(sides, axis=1).mean())
    surface = _EditableMesh(
        mesh.vertices.copy(),
        mesh.faces.copy(),
        np.append(0, np.cumsum(np.bincount(corners))),
        np.empty_like(corners),
        np.empty((count, 6)),
        origin,
        cell,
        CLEARANCE * cell / 2,
        thorough,
        np.zeros((size / cell).astype(int) + 1, np.int32),
        np.zeros((32 * count + 4096, 2), np.int32),
        np.zeros(count, np.int32),
        np.empty((MAX_EDITED_FACES, 4), np.int64),
        np.empty((MAX_EDITED_FACES, 3)),
    )
    _build_grid(surface, surface.fan_start.copy())
    return surface


def _kernel(function: Function) -> Function:
    """Compile without reference counts, which these never need and which add half to their time."""
    return compiled(function, _nrt=False)


@_kernel
def _sides(t: Triangle) -> Triangle:
    return subtract(t[1], t[0]), subtract(t[2], t[1]), subtract(t[0], t[2])


@_kernel
def _normal_and_quality(t: Triangle) -> tuple[Vector, float]:
    """Return a triangle's unit normal and its quality."""
    u, v, w = _sides(t)
    n = cross(u, v)
    size = dot(n, n) ** 0.5 + 1e-300
    quality = 12**0.5 * size / (dot(u, u) + dot(v, v) + dot(w, w))
    return (n[0] / size, n[1] / size, n[2] / size), quality


@_kernel
def _is_separating_axis(axis: Vector, s: Triangle, t: Triangle, gap: float) -> bool:
    a, b, c = dot(axis, s[0]), dot(axis, s[1]), dot(axis, s[2])
    d, e, f = dot(axis, t[0]), dot(axis, t[1]), dot(axis, t[2])
    width = max(min(a, b, c) - max(d, e, f), min(d, e, f) - max(a, b, c))
    return bool(width > 0 and width * width > gap * gap * dot(axis, axis))


@_kernel
def _are_separated(s: Triangle, t: Triangle, gap: float) -> bool:
    """Tell by the separating axis test whether two triangles are more than `gap` apart."""
    p, q = _sides(s), _sides(t)
    m, n = cross(p[0], p[1]), cross(q[0], q[1])
    for k in range(3):
        if _is_separating_axis(cross(m, p[k]), s, t, gap) or _is_separating_axis(
            cross(n, q[k]), s, t, gap
        ):
            return True
    for k in range(9):
        if _is_separating_axis(cross(p[k // 3], q[k % 3]), s, t, gap):
            return True
    return bool(_is_separating_axis(m, s, t, gap) or _is_separating_axis(n, s, t, gap))


@_kernel
def _has_vertex(faces: Indices, face: int, vertex: int) -> bool:
    return bool(
        (faces[face, 0] == vertex) | (faces[face, 1] == vertex) | (faces[face, 2] == vertex)
    )


@_kernel
def _edges_from_shared_vertex(
    vertices: Floats, faces: Indices, face: int, other: int
) -> tuple[Vector, Vector]:
    """Return the two edges of `face` that start at the one vertex which it shares with `other`."""
    a, b, c = triangle(vertices, faces, face)
    if _has_vertex(faces, other, faces[face, 0]):
        return subtract(b, a), subtract(c, a)
    if _has_vertex(faces, other, faces[face, 1]):
        return subtract(c, b), subtract(a, b)
    return subtract(a, c), subtract(b, c)


@_kernel
def _ray_in_plane(u: Vector, v: Vector, normal: Vector) -> Vector:
    """Return the direction between `u` and `v` that is orthogonal to `normal`, or else zero."""
    height_u, height_v = dot(u, normal), dot(v, normal)
    if height_u * height_v >= 0:
        return 0.0, 0.0, 0.0
    p, q = abs(height_v), abs(height_u)
    return p * u[0] + q * v[0], p * u[1] + q * v[1], p * u[2] + q * v[2]


@_kernel
def _intersect_beyond_vertex(vertices: Floats, faces: Indices, face: int, other: int) -> bool:
    """Tell whether two faces with one common vertex intersect beyond that vertex.

    They do if each meets the other's plane along the same ray from the vertex.
    """
    a, b = _edges_from_shared_vertex(vertices, faces, face, other)
    c, d = _edges_from_shared_vertex(vertices, faces, other, face)
    first = _ray_in_plane(a, b, cross(c, d))
    if dot(first, first) == 0:
        return False
    second = _ray_in_plane(c, d, cross(a, b))
    return bool(
        dot(first, second) > SAME_RAY_COSINE * (dot(first, first) * dot(second, second)) ** 0.5
    )


@_kernel
def _fit_box(s: _EditableMesh, face: int) -> None:
    a, b, c = triangle(s.vertices, s.faces, face)
    for k in range(3):
        s.boxes[face, k] = min(a[k], b[k], c[k]) - s.gap / 2
        s.boxes[face, k + 3] = max(a[k], b[k], c[k]) + s.gap / 2


@_kernel
def _boxes_overlap(boxes: Floats, f: int, g: int) -> bool:
    meet = True
    for k in range(3):
        meet &= (boxes[f, k] <= boxes[g, k + 3]) & (boxes[g, k] <= boxes[f, k + 3])
    return meet


@_kernel
def _cells(s: _EditableMesh, low: float, high: float, axis: int) -> range:
    last = s.heads.shape[axis] - 1
    first = min(max(int((low - s.origin[axis]) / s.cell), 0), last)
    return range(first, min(max(int((high - s.origin[axis]) / s.cell), 0), last) + 1)


@_kernel
def _insert_in_grid(s: _EditableMesh, face: int) -> None:
    """List a face in the cells that it reaches. Older entries stay, and do no harm."""
    for x in _cells(s, s.boxes[face, 0], s.boxes[face, 3], 0):
        for y in _cells(s, s.boxes[face, 1], s.boxes[face, 4], 1):
            for z in _cells(s, s.boxes[face, 2], s.boxes[face, 5], 2):
                s.links[0, 0] = entry = min(s.links[0, 0] + 1, len(s.links))
                if entry < len(s.links):
                    s.links[entry, 0] = face
                    s.links[entry, 1] = s.heads[x, y, z]
                    s.heads[x, y, z] = entry


@_kernel
def _build_grid(s: _EditableMesh, filled: Indices) -> None:
    for face in range(len(s.faces)):
        _fit_box(s, face)
        _insert_in_grid(s, face)
        for k in range(3):
            s.fan_faces[filled[s.faces[face, k]]] = face
            filled[s.faces[face, k]] += 1


@_kernel
def _collect_faces(s: _EditableMesh, vertex: int, count: int, excluded: int) -> int:
    """Add the faces around `vertex` that lack the vertex `excluded` to the `count` being edited."""
    for face in s.fan_faces[s.fan_start[vertex] : s.fan_start[vertex + 1]]:
        if s.faces[face, 0] >= 0 and not _has_vertex(s.faces, face, excluded):
            if count < MAX_EDITED_FACES:
                s.edited[count, 3] = face
            count += 1
    return count


@_kernel
def _save_faces(s: _EditableMesh, count: int) -> float:
    """Save the corners and normals of the faces being edited, and return the quality to keep."""
    min_quality = MIN_QUALITY
    for i in range(count):
        normal, quality = _normal_and_quality(triangle(s.vertices, s.faces, s.edited[i, 3]))
        min_quality = min(min_quality, quality)
        for k in range(3):
            s.edited[i, k] = s.faces[s.edited[i, 3], k]
            s.normals[i, k] = normal[k]
    return min_quality


@_kernel
def _collides(s: _EditableMesh, count: int, other: int) -> bool:
    """Tell whether an edited face folds onto or touches the face `other`."""
    vertices, faces, boxes, edited = s.vertices, s.faces, s.boxes, s.edited
    a, b, c = faces[other, 0], faces[other, 1], faces[other, 2]
    for i in range(count):
        face = edited[i, 3]
        if face == other or faces[face, 0] < 0 or not _boxes_overlap(boxes, face, other):
            continue
        common = (
            _has_vertex(faces, face, a) + _has_vertex(faces, face, b) + _has_vertex(faces, face, c)
        )
        if common == 1:
            if s.thorough and _intersect_beyond_vertex(vertices, faces, face, other):
                return True
            continue
        this, that = triangle(vertices, faces, face), triangle(vertices, faces, other)
        if common == 0 and not _are_separated(this, that, s.gap):
            return True
        if (
            common > 1
            and dot(_normal_and_quality(this)[0], _normal_and_quality(that)[0])
            < MIN_DIHEDRAL_COSINE
        ):
            return True
    return False


@_kernel
def _is_safe(s: _EditableMesh, count: int, min_quality: float) -> bool:
    if s.links[0, 0] == len(s.links):  # the grid is full, and no longer knows every face
        return False
    x0 = y0 = z0 = np.inf
    x1 = y1 = z1 = -np.inf
    for i in range(count):
        face = s.edited[i, 3]
        if s.faces[face, 0] >= 0:
            normal, quality = _normal_and_quality(triangle(s.vertices, s.faces, face))
            if not (quality >= min_quality and dot(normal, row(s.normals, i)) > MIN_NORMAL_COSINE):
                return False
            _fit_box(s, face)
            x0, x1 = min(x0, s.boxes[face, 0]), max(x1, s.boxes[face, 3])
            y0, y1 = min(y0, s.boxes[face, 1]), max(y1, s.boxes[face, 4])
            z0, z1 = min(z0, s.boxes[face, 2]), max(z1, s.boxes[face, 5])
    s.links[0, 1] = search = s.links[0, 1] + 1
    for i in range(count):
        face = s.edited[i, 3]
        s.seen[face] = search
        if s.faces[face, 0] >= 0 and _collides(s, i, face):
            return False
    boxes = s.boxes
    for x in _cells(s, x0, x1, 0):
        for y in _cells(s, y0, y1, 1):
            for z in _cells(s, z0, z1, 2):
                entry = s.heads[x, y, z]
                while entry:
                    f = int(np.int64(s.links[entry, 0]))  # or `_collides` is compiled twice
                    entry = s.links[entry, 1]
                    near = (s.seen[f] != search) & (s.faces[f, 0] >= 0)
                    near &= (boxes[f, 0] <= x1) & (boxes[f, 1] <= y1) & (boxes[f, 2] <= z1)
                    near &= (boxes[f, 3] >= x0) & (boxes[f, 4] >= y0) & (boxes[f, 5] >= z0)
                    s.seen[f] = search
                    if near and _collides(s, count, f):
                        return False
    return True


@_kernel
def _commit_or_undo(
    s: _EditableMesh, count: int, min_quality: float, vertex: int, position: Vector
) -> bool:
    """Move `vertex` to `position`, then keep the current edit if it is safe, or else undo it."""
    former = row(s.vertices, vertex)
    s.vertices[vertex, 0], s.vertices[vertex, 1], s.vertices[vertex, 2] = position
    safe = _is_safe(s, count, min_quality)
    if not safe:
        s.vertices[vertex, 0], s.vertices[vertex, 1], s.vertices[vertex, 2] = former
    for i in range(count):
        face = s.edited[i, 3]
        if not safe:
            for k in range(3):
                s.faces[face, k] = s.edited[i, k]
            _fit_box(s, face)
        elif s.faces[face, 0] >= 0:
            _insert_in_grid(s, face)
    return bool(safe)


@_kernel
def _are_neighbours(s: _EditableMesh, a: int, b: int) -> bool:
    for face in s.fan_faces[s.fan_start[a] : s.fan_start[a + 1]]:
        if s.faces[face, 0] >= 0 and _has_vertex(s.faces, face, b):
            return True
    return False


@_kernel
def _collapse(
    s: _EditableMesh, ends: Indices, positions: Floats, max_collapses: int, joined: Indices
) -> None:
    """Collapse edges, setting `joined` (V,), which starts as -1, for both ends of each."""
    for edge in range(len(ends)):
        a, b = ends[edge, 0], ends[edge, 1]
        if max_collapses == 0 or joined[a] >= 0 or joined[b] >= 0:
            continue
        around_a = _collect_faces(s, a, _ZERO, _NO_VERTEX)
        count = _collect_faces(s, b, around_a, a)
        if not 5 <= count <= MAX_EDITED_FACES:
            continue
        # The surface stays a manifold if the ends have just two neighbours in common. Each
        # neighbour of `a` is in two of its faces.
        common = 0
        for i in range(3 * around_a):
            vertex = s.faces[s.edited[i // 3, 3], i % 3]
            common += vertex != a and vertex != b and _are_neighbours(s, b, vertex)
        if common != 4:
            continue
        min_quality = _save_faces(s, count)
        for i in range(count):
            face = s.edited[i, 3]
            for k in range(3):
                if s.faces[face, k] == b:
                    s.faces[face, k] = a
                    if i < around_a:
                        s.faces[face, 0] = -1
        if _commit_or_undo(s, count, min_quality, a, row(positions, edge)):
            joined[a] = joined[b] = a
            max_collapses -= 1


@_kernel
def _flip(s: _EditableMesh, hinges: Indices, used: NDArray[np.bool_]) -> None:
    """Flip edges. `used` (V,) marks the vertices whose list of faces a flip has made stale."""
    for hinge in range(len(hinges)):
        (f, i), (g, j) = divmod(hinges[hinge, 0], 3), divmod(hinges[hinge, 1], 3)
        a, b = s.faces[f, i], s.faces[g, j]
        c, d = s.faces[f, (i + 2) % 3], s.faces[g, (j + 2) % 3]
        if used[a] or used[b] or used[c] or used[d] or _are_neighbours(s, c, d):
            continue
        s.edited[0, 3], s.edited[1, 3] = f, g
        min_quality = _save_faces(s, _TWO)
        s.faces[f, (i + 1) % 3], s.faces[g, (j + 1) % 3] = d, c
        if _commit_or_undo(s, _TWO, min_quality, a, row(s.vertices, a)):
            used[a] = used[b] = used[c] = used[d] = True


@_kernel
def _move(s: _EditableMesh, positions: Floats) -> None:
    for vertex in range(len(positions)):
        count = _collect_faces(s, vertex, _ZERO, _NO_VERTEX)
        if count <= MAX_EDITED_FACES:
            min_quality = _save_faces(s, count)
            (x, y, z), (u, v, w) = row(positions, vertex), row(s.vertices, vertex)
            if not _commit_or_undo(s, count, min_quality, vertex, (x, y, z)):
                _commit_or_undo(
                    s, count, min_quality, vertex, ((x + u) / 2, (y + v) / 2, (z + w) / 2)
                )
