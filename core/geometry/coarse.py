"""Attacking a large mesh through a coarse one."""

import igl
from scipy.spatial import KDTree

from meshwb.core.geometry.mesh import Mesh


def coarsen(mesh: Mesh, faces: int) -> Mesh:
    return Mesh(*igl.decimate(mesh.vertices, mesh.faces, faces, True)[:2])


def carry_back(full: Mesh, coarse: Mesh, coarse_attacked: Mesh) -> Mesh:
    nearest = KDTree(coarse.vertices).query(full.vertices, k=8)[1]
    shift = (coarse_attacked.vertices - coarse.vertices)[nearest].mean(axis=1)
    return full.moved_to(full.vertices + shift)
