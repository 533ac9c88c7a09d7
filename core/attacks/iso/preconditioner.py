"""Gauss–Newton preconditioners for the distortion loss.

A gradient times the inverse Hessian of the distortion loss is the direction that gains most for a
given distortion. Tens of such steps do the work of thousands of plain gradient steps.
"""

import torch
from torch import Tensor

from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.iso.loss import FREE_SQUEEZE, DistortionLoss
from meshwb.core.mesh.batch import MeshBatch, dot
from meshwb.core.ops import gauss_newton
from meshwb.core.ops.chamfer import POINT_TO_POINT_WEIGHT

# The handles' Hessian is taken once, at the clean mesh. These make up for what it misses later.
CURVATURE_AS_BEND = 0.02
"""The share of the curvature weight added to bend: flat sheets gain curvature to second order."""
NORMAL_CHAMFER_SHARE = 0.25
"""Discounts motion along normals, since a moved surface is often closest to another part."""
ACTIVE_BARRIER_SHARE = 0.1
"""Discounts the thickness barrier, since few gaps are past their free squeeze at any time."""
RIDGE = 1e-4
"""Keeps the Hessian positive definite in float32, even where handles coincide."""

# The vertices' blocks are computed again every few steps, and need smaller corrections.
VERTEX_CURVATURE_AS_BEND = 0.01
VERTEX_RIDGE = 0.01
BARRIER_ACTIVATION = 0.1
"""A gap within this of its free squeeze already counts in its vertices' blocks."""


def handle_preconditioner(loss: DistortionLoss, field: HandleField) -> Tensor:
    """Return the (B, 3K, 3K) inverse Gauss–Newton Hessian of `loss` by the handles' shifts."""
    clean = loss.clean
    weights = loss.weights
    handles = field.weights
    bend = weights.bend + CURVATURE_AS_BEND * weights.curvature
    shift = POINT_TO_POINT_WEIGHT * weights.chamfer + weights.shift
    squeeze = ACTIVE_BARRIER_SHARE * weights.squeeze
    hessian = shift * gauss_newton.shift_hessian(clean, handles)
    hessian += (
        NORMAL_CHAMFER_SHARE * weights.chamfer * gauss_newton.normal_shift_hessian(clean, handles)
    )
    hessian += weights.curvature * gauss_newton.curvature_hessian(clean, handles)
    hessian += weights.stretch * gauss_newton.stretch_residuals(clean).handle_hessian(handles)
    hessian += bend * gauss_newton.bend_residuals(clean, loss.hinge_weights).handle_hessian(handles)
    hessian += squeeze * loss.thickness.residuals(clean, loss.thickness.weights).handle_hessian(
        handles
    )
    return invert_hessian(hessian)


def invert_hessian(hessian: Tensor) -> Tensor:
    """Add a small ridge to `hessian` (B, N, N) in place, and return its inverse."""
    diagonal = hessian.diagonal(dim1=1, dim2=2)
    diagonal += RIDGE * (diagonal + diagonal.mean(1, keepdim=True))
    return torch.cholesky_inverse(torch.linalg.cholesky(hessian))


@torch.no_grad()
def vertex_preconditioner(loss: DistortionLoss, meshes: MeshBatch) -> Tensor:
    """Return the block-Jacobi preconditioner (B, 3, 3, V) of `loss` at the deformed `meshes`.

    It is the inverse of each vertex's own 3 × 3 block of the Gauss–Newton Hessian.
    """
    weights = loss.weights
    size = meshes.vertices.shape[1]
    bend = weights.bend + VERTEX_CURVATURE_AS_BEND * weights.curvature
    blocks = weights.curvature * gauss_newton.curvature_blocks(meshes)
    blocks += weights.stretch * gauss_newton.stretch_residuals(meshes).diagonal_blocks(size)
    blocks += bend * gauss_newton.bend_residuals(meshes, loss.hinge_weights).diagonal_blocks(size)
    for barrier, share in loss.barriers:
        is_active = barrier.squeeze(meshes) > FREE_SQUEEZE - BARRIER_ACTIVATION
        factors = is_active * loss.barrier_scale.sqrt()[:, None]
        blocks += share * weights.squeeze * barrier.residuals(meshes, factors).diagonal_blocks(size)
    area_shares = meshes.vertex_areas / meshes.vertex_areas.sum(1, keepdim=True)
    isotropic = weights.chamfer * area_shares
    isotropic += weights.shift / meshes.topology.vertex_mask.sum(1, keepdim=True)
    diagonal = blocks.diagonal(dim1=1, dim2=2)
    diagonal += isotropic[..., None] + VERTEX_RIDGE * diagonal.sum(2, keepdim=True)
    # The inverse by cofactors: a batched LU of such small matrices is far slower.
    cofactors = torch.cross(blocks.roll(-1, dims=1), blocks.roll(-2, dims=1), dim=2)
    return cofactors / dot(blocks[:, 0], cofactors[:, 0])[:, None, None]
