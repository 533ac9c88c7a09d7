"""The part of a victim's gradient that comes from sampling points uniformly by area.

Autograd moves each sampled point with its face, and misses that a face which grows gets more
points. It therefore rewards sliding vertices along the surface, which changes no fresh sample.

The missing term has a pathwise form. After a deformation, a flow along the surface makes the moved
points uniform again. That flow is the gradient of a potential whose Laplacian is minus the relative
change of area. By the adjoint of this Poisson equation, the term is the gradient of Σ ψ × area,
where ∇ψ is the least-squares fit to the victim's gradient along the surface.
"""

import torch
from torch import Tensor

from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.iso.preconditioner import invert_hessian
from meshwb.core.mesh.batch import EPS, MeshBatch, dot, gather, weighted_mean
from meshwb.core.ops.gauss_newton import Residuals, gram_matrix

MIN_AREA_SHARE = 0.01
"""This share of the mean area is added to each area that divides, so that slivers stay harmless."""


class AreaGradient:
    """Computes the term for near-isometric deformations of `clean`, which keep its Laplacian.

    The potential ψ is sought among the functions that the handles of `field` interpolate.
    """

    def __init__(self, clean: MeshBatch, field: HandleField) -> None:
        self._basis = field.weights
        mean_area = weighted_mean(clean.face_areas, clean.topology.face_mask)
        self._min_area = MIN_AREA_SHARE * mean_area[:, None] + EPS
        scale = (clean.face_areas + self._min_area).rsqrt()[:, None, None]
        topology = clean.topology
        slopes = Residuals(topology.faces, _area_derivatives(clean) * scale, topology.face_mask)
        jacobian = slopes.jacobian(self._basis).view(len(clean), -1, self._basis.shape[2])
        self._inverse_laplacian = invert_hessian(gram_matrix(jacobian))

    def __call__(self, meshes: MeshBatch, gradient: Tensor) -> Tensor:
        """Return the term (B, V, 3) to add to autograd's `gradient` (B, V, 3) at `meshes`."""
        faces = meshes.topology.faces
        derivatives = _area_derivatives(meshes)
        density = gradient.mT / (meshes.vertex_areas + self._min_area)[:, None]
        on_faces = gather(density, faces).mean(2, keepdim=True)
        divergence = meshes.sum_at_vertices(dot(derivatives, on_faces)[:, None])
        potential = divergence @ self._basis @ self._inverse_laplacian @ self._basis.mT
        potential = gather(potential, faces).mean(2)[:, 0]
        potential = potential - weighted_mean(potential, meshes.face_areas)[:, None]
        return meshes.sum_at_vertices(derivatives * potential[:, None, None]).mT


def _area_derivatives(meshes: MeshBatch) -> Tensor:
    """Return the gradient (B, 3, 3, F) of each face's area at its corners. Padding has none."""
    normals = (meshes.normals * meshes.topology.face_mask[:, None])[:, :, None]
    derivatives: Tensor = torch.linalg.cross(normals, meshes.sides.roll(-1, dims=2), dim=1) / 2
    return derivatives
