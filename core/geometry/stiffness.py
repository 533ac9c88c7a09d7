"""How fast each distortion grows as a mesh's handles move: its Gauss–Newton Hessian.

Every distortion is a mean of squared residuals. With J their Jacobian with respect to the
handles, a small move c costs cᵀ JᵀJ c. Each function takes handle weights (B, V, K) and returns
JᵀJ (B, 3K, 3K), for moves laid out as (3, K). Edges on a boundary are left out.
"""

import torch
from torch import Tensor

from meshwb.core.geometry.batch import TINY, MeshBatch, dot, take
from meshwb.core.geometry.struts import Struts


def of_stretch(meshes: MeshBatch, handles: Tensor) -> Tensor:
    """Relative change of edge length."""
    jacobian = _across_hinges(meshes, handles, _inverse_axes(meshes))
    return _mean_square(jacobian, meshes.topology.hinge_mask)


def of_curvature(meshes: MeshBatch, handles: Tensor) -> Tensor:
    """Change of angle deficit. A hinge that swings passes angle from one end to the other."""
    topology = meshes.topology
    first, second = take(meshes.normals, topology.hinge_faces).unbind(2)
    swing = torch.linalg.cross(first - second, _inverse_axes(meshes), dim=1)
    passed = _across_hinges(meshes, handles, swing * topology.hinge_mask[:, None])
    starts, ends = (topology.hinge_vertices[:, k, :, None].expand_as(passed) for k in (0, 1))
    jacobian = passed.new_zeros(*handles.shape[:2], passed.shape[2])
    jacobian.scatter_add_(1, starts, passed).scatter_add_(1, ends, -passed)
    return _mean_square(jacobian, topology.vertex_mask)


def of_bend(meshes: MeshBatch, handles: Tensor, weights: Tensor) -> Tensor:
    """Change of dihedral angle, with the hinges weighted by (B, H)."""
    jacobian = _jacobian(handles, meshes.topology.hinge_vertices, bend_gradients(meshes))
    return _mean_square(jacobian, weights)


def bend_gradients(meshes: MeshBatch) -> Tensor:
    """(B, 3, 4, H) the gradient of each dihedral angle at each of its hinge's four vertices."""
    topology, inverse_axes = meshes.topology, _inverse_axes(meshes)[:, :, None]
    points = take(meshes.vertices.mT, topology.hinge_vertices)
    # A wing's tip turns the hinge by its lift over its height. The hinge's ends share the reaction.
    lift = take(meshes.normals / meshes.double_areas[:, None], topology.hinge_faces)
    tips = -lift * (dot(inverse_axes, inverse_axes) + TINY).rsqrt()[:, None]
    along = dot(points[:, :, 2:] - points[:, :, :1], inverse_axes)
    end = -(tips * along[:, None]).sum(2, keepdim=True)
    return torch.cat([-tips.sum(2, keepdim=True) - end, end, tips], dim=2)


def of_lift(meshes: MeshBatch, handles: Tensor) -> Tensor:
    """Shift along the normal, which is distance from the surface."""
    normals = meshes.sum_at_vertices(meshes.normals[:, :, None])
    normals = normals * (dot(normals, normals) + TINY).rsqrt()[:, None]
    jacobian = (normals.mT[..., None] * handles[:, :, None]).flatten(2)
    return _mean_square(jacobian, meshes.vertex_areas)


def of_shift(meshes: MeshBatch, handles: Tensor) -> Tensor:
    """Shift in any direction."""
    axes = torch.eye(3, device=handles.device)[None]
    return torch.kron(axes, _mean_square(handles, meshes.topology.vertex_mask))


def of_squeeze(meshes: MeshBatch, handles: Tensor, struts: Struts) -> Tensor:
    """Relative change of a strut's whole length."""
    faces, weights = meshes.topology.faces, struts.ends.weights
    vertices = torch.cat([faces, take(faces, struts.ends.faces)], dim=1)
    shares = torch.cat([torch.full_like(weights, 1 / 3), -weights], dim=1)
    shares = shares * (struts.units * struts.tautness)[:, None]
    jacobian = _jacobian(handles, vertices, meshes.normals[:, :, None] * shares[:, None])
    return _mean_square(jacobian, meshes.topology.face_mask)


def _inverse_axes(meshes: MeshBatch) -> Tensor:
    """(B, 3, H) each hinge as a vector, divided by its squared length."""
    scaled = meshes.sides / meshes.squared_side_lengths[:, None]
    return take(scaled.flatten(2), meshes.topology.hinge_sides)


def _across_hinges(meshes: MeshBatch, handles: Tensor, directions: Tensor) -> Tensor:
    """The Jacobian of each hinge's end moving along (B, 3, H), relative to its start."""
    ends = meshes.topology.hinge_vertices[:, :2]
    return _jacobian(handles, ends, torch.stack([-directions, directions], dim=2))


def _jacobian(handles: Tensor, vertices: Tensor, gradients: Tensor) -> Tensor:
    """(B, R, 3K) for R residuals, each with gradients (B, 3, n, R) at n vertices (B, n, R)."""
    mesh = torch.arange(len(handles), device=handles.device)[:, None, None]
    return (gradients.permute(0, 3, 1, 2) @ handles[mesh, vertices.mT]).flatten(2)


def _mean_square(jacobian: Tensor, weights: Tensor) -> Tensor:
    """(B, R, N), (B, R) -> (B, N, N)"""
    shares = weights / weights.sum(1, keepdim=True).clamp_min(TINY)
    jacobian = jacobian * shares.sqrt()[:, :, None]
    return jacobian.mT @ jacobian
