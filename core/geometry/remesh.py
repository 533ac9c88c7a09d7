"""Rebuilding any triangle soup as a closed surface."""

import igl
import numpy as np
from scipy import ndimage

from meshwb.core.geometry.mesh import Mesh


def remesh(mesh: Mesh, faces: int) -> Mesh:
    low, high = mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)
    cell = (high - low).max() / 64
    shape = np.ceil((high - low) / cell).astype(int) + 5
    grid = np.indices(shape[::-1]).reshape(3, -1).T[:, ::-1] * cell + low - 2 * cell
    field = (
        np.sqrt(igl.point_mesh_squared_distance(grid, mesh.vertices, mesh.faces)[0]) - 0.7 * cell
    )
    regions = ndimage.label(field.reshape(shape[::-1]) > 0)[0].ravel()
    field = np.where(regions == regions[0], field, -np.abs(field))
    vertices, triangles, _ = igl.marching_cubes(field, grid, *shape, 0.0)
    return Mesh(*igl.decimate(vertices, triangles, faces, True)[:2])
