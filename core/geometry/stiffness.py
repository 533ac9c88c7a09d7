"""How fast each distortion grows as a clean mesh's handles move: its Gauss–Newton Hessian.

Every distortion is a mean of squared residuals, each of which depends on a few vertices. With J
the residuals' Jacobian with respect to the handles, a small move c costs cᵀ JᵀJ c.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from meshwb.core.geometry.batch import TINY, MeshBatch, dot, take
from meshwb.core.geometry.struts import Struts

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Residuals:
    """R residuals, each of n vertices, to first order."""

    vertices: Tensor
    """(B, n, R) long"""
    gradients: Tensor
    """(B, 3, n, R) with respect to those vertices."""
    weights: Tensor
    """(B, R) in the mean."""

    def stiffness(self, handles: Tensor) -> Tensor:
        """(B, V, K) handle weights -> (B, 3K, 3K), for moves laid out as (3, K)."""
        share = self.weights / self.weights.sum(1, keepdim=True).clamp_min(TINY)
        gradients = (self.gradients * share.sqrt()[:, None, None]).permute(0, 3, 1, 2)
        mesh = torch.arange(len(handles), device=handles.device)[:, None, None]
        total = handles.new_zeros(len(handles), 3 * handles.shape[2], 3 * handles.shape[2])
        for start in range(0, share.shape[1], _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            jacobian = (gradients[:, rows] @ handles[mesh, self.vertices.mT[:, rows]]).flatten(2)
            total.baddbmm_(jacobian.mT, jacobian)
        return total


def stretch_residuals(clean: MeshBatch) -> Residuals:
    """Relative change of length of each hinge."""
    ends = clean.topology.hinge_vertices[:, :2]
    start, end = take(clean.vertices.mT, ends).unbind(2)
    pull = (end - start) / (dot(end - start, end - start) + TINY)[:, None]
    return Residuals(ends, torch.stack([-pull, pull], dim=2), clean.topology.hinge_mask)


def bend_residuals(clean: MeshBatch, weights: Tensor) -> Residuals:
    """Change of each hinge's dihedral angle, weighted by (B, H)."""
    points = take(clean.vertices.mT, clean.topology.hinge_vertices)
    axis, wings = (points[:, :, 1:] - points[:, :, :1]).split([1, 2], dim=2)
    squared_length = dot(axis, axis) + TINY
    # A wing's tip turns the hinge by its lift over its height. The hinge's ends share the reaction.
    lift = take(clean.normals / clean.double_areas[:, None], clean.topology.hinge_faces)
    tips = -lift * squared_length.sqrt()[:, None]
    end = -(tips * (dot(wings, axis) / squared_length)[:, None]).sum(2, keepdim=True)
    start = -tips.sum(2, keepdim=True) - end
    return Residuals(clean.topology.hinge_vertices, torch.cat([start, end, tips], dim=2), weights)


def lift_residuals(clean: MeshBatch) -> Residuals:
    """Each vertex's shift along its normal: its distance from the clean surface."""
    normals = clean.sum_at_vertices(clean.normals[:, :, None])
    normals = normals * (dot(normals, normals) + TINY).rsqrt()[:, None]
    index = torch.arange(normals.shape[2], device=normals.device).expand(len(clean), 1, -1)
    return Residuals(index, normals[:, :, None], clean.vertex_areas)


def squeeze_residuals(clean: MeshBatch, struts: Struts) -> Residuals:
    """Relative change of length of each strut."""
    faces, weights = clean.topology.faces, struts.ends.weights
    vertices = torch.cat([faces, take(faces, struts.ends.faces)], dim=1)
    shares = torch.cat([torch.full_like(weights, 1 / 3), -weights], dim=1) * struts.units[:, None]
    gradients = clean.normals[:, :, None] * shares[:, None]
    return Residuals(vertices, gradients, clean.topology.face_mask)
