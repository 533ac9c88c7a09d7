"""A closed surface around any triangle soup, and the planes that it should be drawn in to."""

from dataclasses import dataclass
from functools import cached_property

import igl
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from meshwb.core.geometry.mesh import Floats, Mesh

LEAST_THICKNESS = 0.02
"""Sheets and wires are given this thickness, as a share of the radius."""
OFFSET = 0.6
"""The wrap's distance from the soup, in cells. Below 0.5 the outside would leak through faces."""
_MARGIN = 3


@dataclass(frozen=True)
class Wrap:
    """A fine closed manifold a little outside the soup."""

    mesh: Mesh
    feet: Floats
    """(V, 3) where each vertex belongs: on the soup, or just off it where the soup is thin."""
    normals: Floats
    """(V, 3) the outward direction there."""

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.feet, balanced_tree=False)

    def distance(self, points: Floats) -> Floats:
        """(N,) how far `points` (N, 3) lie from the plane of the nearest foot."""
        nearest = self._tree.query(points)[1]
        return np.asarray(np.abs(np.vecdot(points - self.feet[nearest], self.normals[nearest])))


def wrap(soup: Mesh, cell: float) -> Wrap:
    """Wrap a soup that lies in the unit ball. Gaps narrower than about `cell` are bridged."""
    tree = igl.AABB()
    tree.init(soup.vertices, soup.faces)

    def nearest(points: Floats) -> Floats:
        return np.asarray(tree.squared_distance(soup.vertices, soup.faces, points)[2])

    size = np.ptp(soup.vertices, axis=0)
    shape = 4 * np.ceil((size / cell + 2 * _MARGIN) / 4).astype(int) + 1
    # Off centre, so that a flat soup does not lie along a layer of the grid.
    origin = soup.vertices.min(axis=0) + size / 2 - (shape / 2 - 0.2) * cell

    # Each finer grid is measured only where the one before leaves a point near the wrap.
    distance = np.zeros((shape - 1) // 4 + 1)
    for stride in (4, 2, 1):
        unsure = np.ones(distance.shape, bool)
        if stride < 4:
            distance = _refined(distance, stride)
            unsure = distance < OFFSET + 0.3
            unsure[::2, ::2, ::2] = False
        points = origin + np.argwhere(unsure) * stride * cell
        distance[unsure] = np.linalg.norm(points - nearest(points), axis=1) / cell

    inside = _solid(distance < OFFSET)
    field = np.where(inside, -1, 1) * np.abs(distance - OFFSET)
    field[inside & (distance > OFFSET)] = -1
    level = np.where(inside, -1, 1) * np.clip(np.abs(field), 0.15, 0.6)
    grid = igl.grid(shape) * (shape - 1) * cell + origin
    vertices, faces, _ = igl.marching_cubes(level.ravel(order="F"), grid, *shape, 0.0)
    mesh = Mesh(vertices, faces)

    feet = nearest(mesh.vertices)
    normals = mesh.vertices - feet
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
    behind = feet - normals * (LEAST_THICKNESS + OFFSET * cell)
    lack = cell * ndimage.map_coordinates(
        field, ((behind - origin) / cell).T, order=1, mode="nearest"
    )
    lack = np.clip(lack, 0, LEAST_THICKNESS)
    for _ in range(2):
        np.maximum.at(lack, mesh.faces.ravel(), np.repeat(lack[mesh.faces].max(axis=1), 3))
    return Wrap(mesh, feet + normals * lack[:, None] / 2, normals)


def _refined(distance: Floats, stride: int) -> Floats:
    """Lower bounds on a distance, on a grid twice as fine, whose step is `stride`."""
    steps = np.zeros((1, 1, 1))
    for axis in range(3):
        count = 2 * distance.shape[axis] - 1
        index = np.arange(count)
        distance = np.maximum(
            distance.take(index // 2, axis), distance.take((index + 1) // 2, axis)
        )
        steps = steps + np.expand_dims(index % 2, [k for k in range(3) if k != axis])
    return np.asarray(distance - stride * np.sqrt(steps))


def _solid(shell: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """All that `shell` encloses, grown until no two cells touch by an edge alone.

    Marching cubes has no ambiguous face on such a solid, and so gives a manifold.
    """
    solid, count = shell.copy(), -1
    while count != (count := int(solid.sum())):
        for axes in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            view = solid.transpose(axes)
            a, b, c, d = view[:-1, :-1], view[1:, :-1], view[1:, 1:], view[:-1, 1:]
            chequered = (a == c) & (b == d) & (a != b)
            a |= chequered
            b |= chequered
    regions = ndimage.label(~solid)[0]
    return np.asarray(regions != regions[0, 0, 0])
