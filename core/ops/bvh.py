"""A bounding volume hierarchy (BVH) for closest-point and line queries on a deforming mesh.

libigl answers the same queries, and the judge uses it. An attack needs dozens of queries for each
mesh, for hundreds of meshes at once, and libigl rebuilds its tree for each call and holds the GIL.
This BVH is built once and then only refitted, and its queries run on many threads.

The tree is complete and stored as a heap: node n has the children 2n and 2n + 1. With L leaves,
node L + i holds face i of `order`, or is empty.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meshwb.core.jit import compiled
from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.core.ops.vec3 import Vector, cross, dot, row, subtract, triangle

STACK_SIZE = 64
LINE_TOLERANCE = 1e-9
"""Line queries widen faces and boxes by this much, so that no line passes between two faces."""


@dataclass(frozen=True)
class BVH:
    """A BVH of axis-aligned boxes, which is refitted to the vertices that each query passes."""

    faces: Indices
    """(F, 3)"""
    order: Indices
    """(F,) the face in each leaf. Faces under one node were close together at build time."""

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> "BVH":
        """Build the hierarchy by splitting each node's faces along their longest extent."""
        centres = mesh.face_centres
        order = np.arange(len(centres))
        for level in range((len(centres) - 1).bit_length(), 0, -1):
            node = np.arange(len(order)) >> level
            starts = np.arange(0, len(order), 1 << level)
            points = centres[order]
            extent = np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)
            along = np.take_along_axis(points, extent.argmax(axis=1)[node, None], axis=1)[:, 0]
            order = order[np.lexsort((along, node))]
        return cls(mesh.faces, order)

    def closest_points(
        self,
        vertices: Floats,
        points: Floats,
        guesses: Indices | None = None,
        tolerances: Floats | None = None,
    ) -> tuple[Indices, Floats]:
        """Find the closest point on the mesh with `vertices` (V, 3) to each of `points` (N, 3).

        Args:
            vertices: The mesh's current vertices.
            points: The points to search from.
            guesses: (N,) a face to try first for each point, such as the last query's answer.
            tolerances: (N,) a point's search ends at the first face that is this close to it.

        Returns:
            The face (N,) and the barycentric coordinates (N, 3) of each closest point.
        """
        first = np.full(len(points), -1) if guesses is None else self._leaves[guesses]
        squared = np.zeros(len(points)) if tolerances is None else tolerances**2
        found, weights = _closest(vertices, self.faces[self.order], points, first, squared)
        return self.order[found], weights

    @cached_property
    def _leaves(self) -> Indices:
        """(F,) the leaf of each face."""
        return np.argsort(self.order)

    def intersect_lines(
        self, vertices: Floats, points: Floats, directions: Floats, min_distance: float
    ) -> tuple[Indices, Floats]:
        """Intersect the mesh with the line through each point, in both directions.

        Args:
            vertices: (V, 3) the mesh's current vertices.
            points: (N, 3) a point on each line.
            directions: (N, 3) the direction of each line.
            min_distance: Intersections that are nearer to the point than this are ignored.

        Returns:
            The face (N,) and the barycentric coordinates (N, 3) of the nearest intersection.
            The coordinates are all zero for a line that hits nothing.
        """
        found, weights = _intersect_lines(
            vertices, self.faces[self.order], points, directions, min_distance
        )
        return self.order[found], weights


@compiled
def refit(vertices: Floats, faces: Indices) -> Floats:
    """Refit the boxes: (2L, 6) lower and upper corners. An empty node has lower > upper."""
    leaves = 1
    while leaves < len(faces):
        leaves *= 2
    boxes = np.empty((2 * leaves, 6))
    for node in range(2 * leaves - 1, 0, -1):
        for axis in range(3):
            low, high = np.inf, -np.inf
            if node < leaves:
                low = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
                high = max(boxes[2 * node, axis + 3], boxes[2 * node + 1, axis + 3])
            elif node - leaves < len(faces):
                for corner in range(3):
                    value = vertices[faces[node - leaves, corner], axis]
                    low, high = min(low, value), max(high, value)
            boxes[node, axis], boxes[node, axis + 3] = low, high
    return boxes


@compiled
def _closest(
    vertices: Floats, faces: Indices, points: Floats, first: Indices, squared_tolerances: Floats
) -> tuple[Indices, Floats]:
    """Find closest points by a depth-first search that visits the nearer child first.

    Each search begins with its face of `first` (N,), unless that is -1.
    """
    boxes = refit(vertices, faces)
    leaves = len(boxes) // 2
    found = np.zeros(len(points), np.int64)
    weights = np.zeros((len(points), 3))
    stack = np.empty(STACK_SIZE, np.int64)
    stack_distances = np.empty(STACK_SIZE)
    for i in range(len(points)):
        point = row(points, i)
        best = np.inf
        stack[0] = 1
        stack_distances[0] = 0.0
        depth = 1
        if first[i] >= 0:
            stack[1] = leaves + first[i]
            stack_distances[1] = 0.0
            depth = 2
        while depth and best > squared_tolerances[i]:
            depth -= 1
            node = stack[depth]
            if not stack_distances[depth] < best:
                continue
            if node < leaves:
                left, right = (
                    _box_distance(boxes, 2 * node, point),
                    _box_distance(boxes, 2 * node + 1, point),
                )
                nearer = 2 * node + (right < left)
                stack[depth] = nearer ^ 1
                stack_distances[depth] = max(left, right)
                stack[depth + 1] = nearer
                stack_distances[depth + 1] = min(left, right)
                depth += 2
            elif node - leaves < len(faces):
                a, b, c = triangle(vertices, faces, node - leaves)
                squared, s, t = _triangle_distance(
                    subtract(point, a), subtract(b, a), subtract(c, a)
                )
                if squared < best:
                    best = squared
                    found[i] = node - leaves
                    weights[i, 0], weights[i, 1], weights[i, 2] = 1 - s - t, s, t
    return found, weights


@compiled
def _intersect_lines(
    vertices: Floats, faces: Indices, points: Floats, directions: Floats, min_distance: float
) -> tuple[Indices, Floats]:
    """Find each line's nearest hit, by the ray-triangle test of Möller and Trumbore (1997)."""
    boxes = refit(vertices, faces)
    leaves = len(boxes) // 2
    found = np.zeros(len(points), np.int64)
    weights = np.zeros((len(points), 3))
    stack = np.empty(STACK_SIZE, np.int64)
    for i in range(len(points)):
        point = row(points, i)
        direction = row(directions, i)
        best = np.inf
        stack[0] = 1
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            if not hits_box(boxes, node, point, direction, best):
                continue
            if node < leaves:
                stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                depth += 2
            elif node - leaves < len(faces):
                a, b, c = triangle(vertices, faces, node - leaves)
                u, v, offset = subtract(b, a), subtract(c, a), subtract(point, a)
                p, q = cross(direction, v), cross(offset, u)
                scale = 1 / dot(p, u)
                s = scale * dot(p, offset)
                t = scale * dot(q, direction)
                distance = abs(scale * dot(q, v))
                inside = min(s, t) >= -LINE_TOLERANCE and s + t <= 1 + LINE_TOLERANCE
                if inside and min_distance < distance < best:
                    best = distance
                    found[i] = node - leaves
                    weights[i, 0], weights[i, 1], weights[i, 2] = 1 - s - t, s, t
    return found, weights


@compiled
def hits_box(
    boxes: Floats, node: int, point: Vector, direction: Vector, max_distance: float
) -> bool:
    """Tell by the slab test whether a line is in a node's box within `max_distance` of `point`."""
    first, last = -max_distance, max_distance
    for axis in range(3):
        scale = 1 / direction[axis]
        low = (boxes[node, axis] - LINE_TOLERANCE - point[axis]) * scale
        high = (boxes[node, axis + 3] + LINE_TOLERANCE - point[axis]) * scale
        first = max(first, low if scale > 0 else high)
        last = min(last, high if scale > 0 else low)
    return first <= last and first < np.inf and last > -np.inf


@compiled
def _box_distance(boxes: Floats, node: int, point: Vector) -> float:
    """Return the squared distance from a point to a node's box."""
    total = 0.0
    for axis in range(3):
        total += max(boxes[node, axis] - point[axis], point[axis] - boxes[node, axis + 3], 0.0) ** 2
    return total


@compiled
def _triangle_distance(point: Vector, u: Vector, v: Vector) -> tuple[float, float, float]:
    """Return the squared distance to the triangle (0, u, v), and its closest point's s and t.

    That point is s u + t v.
    """
    uu, uv, vv, pu, pv = dot(u, u), dot(u, v), dot(v, v), dot(point, u), dot(point, v)
    determinant = uu * vv - uv * uv
    s = vv * pu - uv * pv
    t = uu * pv - uv * pu
    if s > 0 and t > 0 and s + t < determinant:
        s, t = s / determinant, t / determinant
        return dot(point, point) - s * pu - t * pv, s, t
    # The point projects outside the triangle, so its closest point is on one of the three edges.
    s, t = _clamp_ratio(pu, uu), _clamp_ratio(pv, vv)
    r = _clamp_ratio(pv - pu - uv + uu, uu - 2 * uv + vv)
    best = (np.inf, 0.0, 0.0)
    for a, b in ((s, 0.0), (0.0, t), (1 - r, r)):
        squared = dot(point, point) + a * (a * uu + 2 * (b * uv - pu)) + b * (b * vv - 2 * pv)
        if squared < best[0]:
            best = (squared, a, b)
    return best


@compiled
def _clamp_ratio(numerator: float, denominator: float) -> float:
    """Return `numerator / denominator`, clamped to [0, 1]."""
    return min(max(numerator / denominator, 0.0), 1.0) if denominator > 0 else 0.0
