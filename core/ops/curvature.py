"""Differentiable discrete curvature of a batch of meshes."""

import math

import torch
from torch import Tensor

from meshwb.core.mesh.batch import MeshBatch, dot, gather


def corner_angles(meshes: MeshBatch) -> Tensor:
    """Return the interior angle (B, 3, F) at each corner of each face, in radians."""
    squared = meshes.squared_side_lengths
    # By the law of cosines, this is the dot product of the two sides that leave each corner.
    adjacent = squared.sum(1, keepdim=True) / 2 - squared.roll(-1, dims=1)
    return torch.atan2(meshes.double_areas[:, None], adjacent)


def angle_deficits(meshes: MeshBatch) -> Tensor:
    """Return the Gaussian curvature (B, V) as 2π less a vertex's angles, not divided by area."""
    total = meshes.sum_at_vertices(corner_angles(meshes)[:, None]).squeeze(1)
    return (2 * math.pi - total) * meshes.topology.vertex_mask


def dihedral_angles(meshes: MeshBatch) -> Tensor:
    """Return the angle (B, H) between the normals at each hinge: radians, positive if convex."""
    topology = meshes.topology
    first, second = gather(meshes.normals, topology.hinge_faces).unbind(2)
    axis = gather((meshes.sides / meshes.side_lengths[:, None]).flatten(2), topology.hinge_sides)
    return torch.atan2(dot(torch.linalg.cross(first, second, dim=1), axis), dot(first, second))


def mean_curvatures(meshes: MeshBatch) -> Tensor:
    """Return the integrated mean curvature (B, V): ¼ Σ edge length × dihedral angle."""
    topology = meshes.topology
    lengths = meshes.side_lengths.flatten(1)
    per_hinge = (
        lengths.gather(1, topology.hinge_sides) * dihedral_angles(meshes) * topology.hinge_mask
    )
    by_side = torch.zeros_like(lengths).scatter_add(1, topology.hinge_sides, per_hinge / 4)
    by_side = by_side.view_as(meshes.side_lengths)
    return meshes.sum_at_vertices((by_side + by_side.roll(1, dims=1))[:, None])[:, 0]
