"""Gauss–Newton Hessians of the distortion measures, from which attacks build preconditioners.

Every distortion is a weighted mean of squared residuals. If J is their Jacobian, a small
displacement c adds the distortion cᵀ JᵀJ c. This module computes JᵀJ in two forms:

- Restricted to K handles with the weights (B, V, K). The Hessian is then (B, 3K, 3K), for handle
  displacements that are laid out as (3, K).
- As its diagonal blocks (B, 3, 3, V), which describe each vertex moving alone.

Boundary edges are left out.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from meshwb.core.mesh.batch import EPS, MeshBatch, dot, gather, normalize_weights
from meshwb.core.parallel import as_array, on_cpu


@dataclass(frozen=True)
class Residuals:
    """The sparse Jacobian of R residuals, each of which depends on n different vertices."""

    vertices: Tensor
    """(B, n, R) long: the vertices that each residual depends on."""
    gradients: Tensor
    """(B, 3, n, R) each residual's gradient at those vertices."""
    weights: Tensor
    """(B, R) each residual's weight in the mean."""

    def jacobian(self, handles: Tensor) -> Tensor:
        """Return the Jacobian (B, R, 3K) with respect to the handles with weights (B, V, K)."""
        meshes, size, count = handles.shape
        first_rows = size * torch.arange(meshes, device=handles.device).view(-1, 1, 1, 1)
        factors = self.gradients.permute(0, 3, 1, 2)
        rows = (first_rows + self.vertices.mT[:, :, None]).expand_as(factors)
        # This sums weighted rows of `handles`, where indexing would first copy them all.
        sums = embedding_bag(
            rows.flatten(0, 2),
            handles.flatten(0, 1),
            mode="sum",
            per_sample_weights=factors.flatten(0, 2),
        )
        return sums.view(meshes, -1, 3 * count)

    def handle_hessian(self, handles: Tensor) -> Tensor:
        """Return the Hessian (B, 3K, 3K) with respect to the handles with weights (B, V, K)."""
        return gram_matrix(replace(self, gradients=self._weighted_gradients()).jacobian(handles))

    def diagonal_blocks(self, size: int) -> Tensor:
        """Return the Hessian's diagonal blocks (B, 3, 3, V) for V = `size` vertices."""
        return _scatter_add(_outer(self._weighted_gradients()), self.vertices, size)

    def _weighted_gradients(self) -> Tensor:
        return self.gradients * normalize_weights(self.weights).sqrt()[:, None, None]


def stretch_residuals(meshes: MeshBatch) -> Residuals:
    """Linearise the relative change of each edge's length."""
    return _across_hinges(meshes, _inverse_edges(meshes))


def bend_residuals(meshes: MeshBatch, weights: Tensor) -> Residuals:
    """Linearise the change of each dihedral angle, with the hinges weighted by `weights` (B, H)."""
    return Residuals(meshes.topology.hinge_vertices, bend_gradients(meshes), weights)


def bend_gradients(meshes: MeshBatch) -> Tensor:
    """Return the gradient (B, 3, 4, H) of each dihedral angle at its hinge's four vertices."""
    topology = meshes.topology
    inverse_edges = _inverse_edges(meshes)[:, :, None]
    points = gather(meshes.vertices.mT, topology.hinge_vertices)
    # Moving an opposite corner along its face's normal changes the angle by the distance moved,
    # divided by the face's height. The hinge's two ends share the opposite gradient.
    scaled_normals = gather(meshes.normals / meshes.double_areas[:, None], topology.hinge_faces)
    opposite = -scaled_normals * (dot(inverse_edges, inverse_edges) + EPS).rsqrt()[:, None]
    along = dot(points[:, :, 2:] - points[:, :, :1], inverse_edges)
    end = -(opposite * along[:, None]).sum(2, keepdim=True)
    return torch.cat([-opposite.sum(2, keepdim=True) - end, end, opposite], dim=2)


def curvature_hessian(meshes: MeshBatch, handles: Tensor) -> Tensor:
    """Return the Hessian (B, 3K, 3K) of the change of angle deficit, for handles (B, V, K)."""
    transfers = _deficit_transfers(meshes)
    per_hinge = transfers.jacobian(handles)
    starts, ends = (transfers.vertices[:, k, :, None].expand_as(per_hinge) for k in (0, 1))
    jacobian = per_hinge.new_zeros(*handles.shape[:2], per_hinge.shape[2])
    jacobian.scatter_add_(1, starts, per_hinge).scatter_add_(1, ends, per_hinge.neg_())
    return _gram(jacobian, meshes.topology.vertex_mask)


def curvature_blocks(meshes: MeshBatch) -> Tensor:
    """Return the diagonal blocks (B, 3, 3, V) of the Hessian of the change of angle deficit.

    A vertex that moves changes each neighbour's deficit, and changes its own by minus their sum.
    """
    transfers = _deficit_transfers(meshes)
    mask = meshes.topology.vertex_mask
    gradients = transfers.gradients[:, :, 1:]
    others, own = (
        _scatter_add(part, transfers.vertices, mask.shape[1])
        for part in (_outer(gradients), gradients)
    )
    return (others + _outer(own)) / mask.sum(1).view(-1, 1, 1, 1)


def normal_shift_hessian(meshes: MeshBatch, handles: Tensor) -> Tensor:
    """Return the Hessian (B, 3K, 3K) of the displacement along the vertex normals."""
    jacobian = (meshes.vertex_normals.mT[..., None] * handles[:, :, None]).flatten(2)
    return _gram(jacobian, meshes.vertex_areas)


def shift_hessian(meshes: MeshBatch, handles: Tensor) -> Tensor:
    """Return the Hessian (B, 3K, 3K) of the displacement in any direction."""
    axes = torch.eye(3, device=handles.device)[None]
    return torch.kron(axes, _gram(handles, meshes.topology.vertex_mask))


def gram_matrix(jacobian: Tensor) -> Tensor:
    """Return JᵀJ (B, N, N) of a `jacobian` (B, R, N), without a gradient."""
    if not on_cpu(jacobian):
        return jacobian.mT @ jacobian
    # NumPy computes only one triangle of such a product, with BLAS's syrk, and torch both.
    return torch.stack([torch.from_numpy(rows.T @ rows) for rows in as_array(jacobian)])


def _deficit_transfers(meshes: MeshBatch) -> Residuals:
    """Linearise the angle deficit that moves between a hinge's two ends as the hinge rotates."""
    topology = meshes.topology
    first, second = gather(meshes.normals, topology.hinge_faces).unbind(2)
    swing = torch.linalg.cross(first - second, _inverse_edges(meshes), dim=1)
    return _across_hinges(meshes, swing * topology.hinge_mask[:, None])


def _inverse_edges(meshes: MeshBatch) -> Tensor:
    """Return each hinge's edge vector (B, 3, H), divided by its squared length."""
    scaled = meshes.sides / meshes.squared_side_lengths[:, None]
    return gather(scaled.flatten(2), meshes.topology.hinge_sides)


def _across_hinges(meshes: MeshBatch, directions: Tensor) -> Residuals:
    """Linearise the motion of each hinge's end, relative to its start, along (B, 3, H)."""
    ends = meshes.topology.hinge_vertices[:, :2]
    mask = meshes.topology.hinge_mask
    return Residuals(ends, torch.stack([-directions, directions], dim=2), mask)


def _gram(jacobian: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted JᵀJ (B, N, N) of a `jacobian` (B, R, N) with `weights` (B, R)."""
    return gram_matrix(jacobian * normalize_weights(weights).sqrt()[:, :, None])


def _outer(vectors: Tensor) -> Tensor:
    """Return the outer product (B, 3, 3, ...) of each vector (B, 3, ...) with itself."""
    return vectors[:, :, None] * vectors[:, None]


def _scatter_add(values: Tensor, vertices: Tensor, size: int) -> Tensor:
    """Scatter-add `values` (B, ..., n or 1, R) at `vertices` (B, n, R) into (B, ..., size)."""
    shape = values.shape[:-2]
    values = values.expand(*shape, *vertices.shape[1:]).flatten(-2).flatten(1, -2)
    index = vertices.flatten(1)[:, None].expand_as(values)
    return values.new_zeros(*values.shape[:2], size).scatter_add_(2, index, values).view(*shape, -1)
