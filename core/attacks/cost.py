"""What a deformation costs: the judge's distortions, weighted and made differentiable."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from meshwb.core.attacks.settings.iso import IsoSettings
from meshwb.core.attacks.task import Task
from meshwb.core.geometry import stiffness
from meshwb.core.geometry.batch import MeshBatch, take, weighted_mean
from meshwb.core.geometry.chamfer import SLIDE, Feet
from meshwb.core.geometry.curvature import angle_deficits, dihedral_angles
from meshwb.core.geometry.struts import Struts
from meshwb.core.geometry.tree import FaceTree
from meshwb.core.parallel import each

TERMS = ("chamfer", "curvature", "stretch", "bend", "squeeze", "shift")
FREE_SQUEEZE = 0.5
"""A plate or a gap may lose this share of its width at no cost."""
SLIVER = 0.05
"""A face whose height is under this share of its length is a sliver."""

# The Hessian at the clean mesh has to serve for the whole way. These make up for what it misses.
WRINKLING = 0.03
"""A flat sheet that bends two ways changes its curvature, but only to second order."""
LIFT = 0.25
"""Once a sheet has moved, the closest point is often on another."""
SQUEEZED = 0.1
"""Few struts are past their free squeeze at any time."""
RIDGE = 1e-4
"""Keeps the Hessian positive in float32, even where handles coincide."""


class Cost:
    """Every term is a change from the clean mesh, so the clean mesh costs nothing."""

    def __init__(
        self, task: Task, struts: Struts, weights: Mapping[str, float], firmness: Tensor
    ) -> None:
        self.clean = clean = task.batch
        self.weights = weights
        self.firmness = firmness
        """(B,) a factor on the squeeze."""
        self._deficits, self._dihedrals = angle_deficits(clean), dihedral_angles(clean)
        self._struts = struts
        self._trees = each(FaceTree.of, task.meshes)
        # A sliver's normal swings wildly and unseen, so its hinges count for less.
        slimness = clean.double_areas / clean.squared_side_lengths.amax(1)
        trust = (slimness / SLIVER).clamp_max(1).square()[:, None]
        trust = take(trust, clean.topology.hinge_faces)[:, 0].amin(1)
        self._hinge_weights = trust * clean.topology.hinge_mask

    @classmethod
    def of(cls, task: Task, struts: Struts, settings: IsoSettings) -> "Cost":
        weights = {name: getattr(settings, f"{name}_weight") for name in TERMS}
        return cls(task, struts, weights, task.batch.vertices.new_ones(len(task.batch)))

    def follow(self, meshes: MeshBatch) -> None:
        """Find the closest points again. Call it before `terms`, and then every few steps."""
        self._outward = Feet.of(meshes, self.clean, self._trees)
        self._homeward = Feet.of(self.clean, meshes, self._trees)

    def terms(self, meshes: MeshBatch) -> dict[str, Tensor]:
        """(B,) mean squares by name, not yet weighted."""
        clean, topology = self.clean, self.clean.topology
        bend = (dihedral_angles(meshes) - self._dihedrals + math.pi) % math.tau - math.pi
        squeeze = (self._struts.squeeze(meshes) - FREE_SQUEEZE).relu()
        residuals = {
            "curvature": (angle_deficits(meshes) - self._deficits, topology.vertex_mask),
            "stretch": (meshes.side_lengths / clean.side_lengths - 1, topology.side_share),
            "bend": (bend, self._hinge_weights),
            "squeeze": (squeeze * self.firmness.sqrt()[:, None], topology.face_mask),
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
        """(B, V, K) -> (B, 3K, 3K) the inverse Hessian: it turns a pull into the cheapest move."""
        clean, weights = self.clean, self.weights
        bend = weights["bend"] + WRINKLING * weights["curvature"]
        hessian = (SLIDE * weights["chamfer"] + weights["shift"]) * stiffness.of_shift(
            clean, handles
        )
        hessian += LIFT * weights["chamfer"] * stiffness.of_lift(clean, handles)
        hessian += weights["curvature"] * stiffness.of_curvature(clean, handles)
        hessian += weights["stretch"] * stiffness.of_stretch(clean, handles)
        hessian += bend * stiffness.of_bend(clean, handles, self._hinge_weights)
        hessian += (
            SQUEEZED * weights["squeeze"] * stiffness.of_squeeze(clean, handles, self._struts)
        )
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        diagonal += RIDGE * (diagonal + diagonal.mean(1, keepdim=True))
        return torch.cholesky_inverse(torch.linalg.cholesky(hessian))
