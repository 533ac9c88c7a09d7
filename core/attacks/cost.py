"""What a deformation costs: the judge's distortions, weighted and made differentiable."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from meshwb.core.attacks.registry import IsoSettings
from meshwb.core.geometry import stiffness
from meshwb.core.geometry.batch import MeshBatch, take, weighted_mean
from meshwb.core.geometry.chamfer import SLIDE, Feet
from meshwb.core.geometry.curvature import angle_deficits, dihedral_angles
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.geometry.struts import Struts
from meshwb.core.geometry.tree import FaceTree
from meshwb.core.parallel import each

FREE_SQUEEZE = 0.5
SLIVER = 0.05
HB, HN, HF = 10.0, 0.5, 0.1


class Cost:
    """Every term is a change from the clean mesh, so the clean mesh costs nothing."""

    def __init__(self, meshes: Sequence[Mesh], clean: MeshBatch, settings: IsoSettings) -> None:
        self.clean = clean
        self.weights = {
            "chamfer": settings.chamfer_weight,
            "curvature": settings.curvature_weight,
            "stretch": settings.stretch_weight,
            "bend": settings.bend_weight,
            "shift": settings.shift_weight,
            "squeeze": settings.squeeze_weight,
        }
        self._deficits, self._dihedrals = angle_deficits(clean), dihedral_angles(clean)
        self._struts = Struts.of(meshes, clean)
        self._trees = each(FaceTree.of, meshes)
        # A sliver's normal swings wildly and unseen, so its hinges count for less.
        slimness = clean.double_areas / clean.squared_side_lengths.amax(1)
        trust = (slimness / SLIVER).clamp_max(1).square()[:, None]
        trust = take(trust, clean.topology.hinge_faces)[:, 0].amin(1)
        self._hinge_weights = trust * clean.topology.hinge_mask

    def follow(self, meshes: MeshBatch) -> None:
        """Find the closest points again. Call it before `terms`, and then every few steps."""
        self._outward = Feet.of(meshes, self.clean, self._trees)
        self._homeward = Feet.of(self.clean, meshes, self._trees)

    def terms(self, meshes: MeshBatch) -> dict[str, Tensor]:
        """(B,) mean squares by name, not yet weighted."""
        clean, topology = self.clean, self.clean.topology
        bend = (dihedral_angles(meshes) - self._dihedrals + math.pi) % math.tau - math.pi
        residuals = {
            "curvature": (angle_deficits(meshes) - self._deficits, topology.vertex_mask),
            "stretch": (meshes.side_lengths / clean.side_lengths - 1, topology.side_share),
            "bend": (bend, self._hinge_weights),
            "squeeze": ((self._struts.squeeze(meshes) - FREE_SQUEEZE).relu(), topology.face_mask),
        }
        shift = (meshes.vertices - clean.vertices).square().sum(2)
        return {
            "chamfer": self._outward.mean_squared_distance(meshes, clean)
            + self._homeward.mean_squared_distance(clean, meshes),
            **{
                name: weighted_mean(r.square(), weights) for name, (r, weights) in residuals.items()
            },
            "shift": weighted_mean(shift, topology.vertex_mask),
        }

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """(B,)"""
        return torch.stack([self.weights[name] * term for name, term in terms.items()]).sum(0)

    def compliance(self, handles: Tensor) -> Tensor:
        """(B, V, K) -> (B, 3K, 3K) the inverse Hessian, which turns a pull into the cheapest move.

        Curvature has no part of its own: to first order it is stretch, and beyond that, bend.
        """
        clean, weights = self.clean, self.weights
        parts = [
            (weights["stretch"], stiffness.stretch_residuals(clean)),
            (weights["bend"] + HB, stiffness.bend_residuals(clean, self._hinge_weights)),
            (weights["chamfer"] * HN, stiffness.lift_residuals(clean)),
            (weights["squeeze"] * HF, stiffness.squeeze_residuals(clean, self._struts)),
        ]
        mask = clean.topology.vertex_mask[:, :, None]
        mass = handles.mT @ (handles * mask / mask.sum(1, keepdim=True))
        axes = torch.eye(3, device=handles.device)[None]
        hessian = torch.kron(axes, mass * (weights["chamfer"] * SLIDE + weights["shift"]))
        for weight, residuals in parts:
            if weight:
                hessian.add_(residuals.stiffness(handles), alpha=weight)
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        diagonal += 1e-4 * (diagonal + diagonal.mean(1, keepdim=True))
        return torch.cholesky_inverse(torch.linalg.cholesky(hessian))
