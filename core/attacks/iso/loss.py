"""The distortion loss: differentiable forms of the reported distortion metrics, and their sum."""

import math
from dataclasses import astuple, dataclass, fields

import torch
from torch import Tensor

from meshwb.core.attacks.iso.barriers import Barrier, ContactBarrier, ThicknessBarrier
from meshwb.core.mesh.batch import MeshBatch, gather, normalize_weights, weighted_mean
from meshwb.core.ops.chamfer import ClosestPoints
from meshwb.core.ops.curvature import angle_deficits, dihedral_angles
from meshwb.core.ops.surface_queries import SurfaceQueries

FREE_SQUEEZE = 0.5
"""A plate or a gap may lose this share of its width with no penalty."""
CONTACT_WEIGHT = 2.0
"""The weight of the contact barrier in the squeeze term, where the thickness barrier has 1."""
SLIVER_ASPECT = 0.05
"""A face whose height is under this share of its length is a sliver."""


@dataclass(frozen=True)
class DistortionWeights:
    """The weight of each term of `DistortionLoss`. Every term is a mean of squares."""

    chamfer: float
    """Distance between the clean and the deformed surface, in both directions."""
    curvature: float
    """Change of each vertex's angle deficit."""
    stretch: float
    """Relative change of each edge's length."""
    bend: float
    """Change of each dihedral angle."""
    squeeze: float
    """Squeeze of the self-intersection barriers, beyond `FREE_SQUEEZE`."""
    shift: float
    """Displacement of each vertex."""


class DistortionLoss:
    """A weighted sum of distortions relative to a batch of clean meshes, which have a loss of 0.

    Call `update_correspondences` before the first `terms`, and again every few steps.

    Args:
        clean: The clean meshes, in the unit ball.
        queries: Finds closest points and contacts on deformations of the clean meshes.
        weights: The weight of each term.
        thickness: The barrier cast on the meshes that the optimisation starts from.
    """

    def __init__(
        self,
        clean: MeshBatch,
        queries: SurfaceQueries,
        weights: DistortionWeights,
        thickness: ThicknessBarrier,
    ) -> None:
        self.clean = clean
        self.queries = queries
        self.weights = weights
        self.thickness = thickness
        self.barrier_scale = clean.vertices.new_ones(len(clean))
        """(B,) a factor on each mesh's squeeze term, which the caller may replace."""
        self.hinge_weights = _discount_slivers(clean) * clean.topology.hinge_mask
        """(B, H) the weight of each dihedral angle in the bend term."""
        self._clean_deficits = angle_deficits(clean)
        self._clean_dihedrals = dihedral_angles(clean)
        topology = clean.topology
        # Residuals are concatenated, so that they share the kernels that square and weight them.
        on_vertices = normalize_weights(topology.vertex_mask)
        on_faces = normalize_weights(topology.face_mask)
        self._gap_shares = _concatenate([on_faces, CONTACT_WEIGHT * on_vertices])
        on_sides, on_hinges = map(normalize_weights, (topology.side_share, self.hinge_weights))
        shares = [on_vertices, on_sides, on_hinges, on_vertices[..., None].expand(-1, -1, 3)]
        self._shares = _concatenate(shares)
        self._sizes = [each.shape[1:].numel() for each in shares]
        self._term_weights = clean.vertices.new_tensor(astuple(weights))

    def update_correspondences(self, meshes: MeshBatch) -> None:
        """Find the closest points and the contacts of the deformed `meshes` again."""
        self._closest = ClosestPoints.from_meshes(meshes, self.clean, self.queries)
        self._contacts = ContactBarrier.from_meshes(meshes, self.clean, self.queries)

    @property
    def barriers(self) -> list[tuple[Barrier, float]]:
        """Each barrier, with its weight in the squeeze term."""
        return [(self.thickness, 1.0), (self._contacts, CONTACT_WEIGHT)]

    def terms(self, meshes: MeshBatch) -> dict[str, Tensor]:
        """Return the unweighted terms (B,), under the names of `DistortionWeights`."""
        clean = self.clean
        squeezes = _concatenate([barrier.squeeze(meshes) for barrier, _ in self.barriers])
        squeeze = ((squeezes - FREE_SQUEEZE).relu().square() * self._gap_shares).sum(1)
        residuals = [
            angle_deficits(meshes) - self._clean_deficits,
            meshes.side_lengths / clean.side_lengths - 1,
            self._bend(meshes),
            meshes.vertices - clean.vertices,
        ]
        squares = (_concatenate(residuals).square() * self._shares).split(self._sizes, dim=1)
        curvature, stretch, bend, shift = (part.sum(1) for part in squares)
        return {
            "chamfer": self._closest.chamfer(meshes),
            "curvature": curvature,
            "stretch": stretch,
            "bend": bend,
            "squeeze": self.barrier_scale * squeeze,
            "shift": shift,
        }

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """Return the weighted sum (B,) of `terms`."""
        ordered = [terms[field.name] for field in fields(self.weights)]
        return (torch.stack(ordered, dim=1) * self._term_weights).sum(1)

    @torch.no_grad()
    def metrics(self, meshes: MeshBatch, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """Turn the `terms` of `meshes` into (B,) metrics, as `Distortion` defines them."""
        return {
            "chamfer": terms["chamfer"],
            "curvature": terms["curvature"],
            "stretch": terms["stretch"].sqrt(),
            "bend": weighted_mean(
                self._bend(meshes).square(), self.clean.topology.hinge_mask
            ).sqrt(),
            "squeeze": terms["squeeze"],
            "rms_shift": terms["shift"].sqrt(),
        }

    def _bend(self, meshes: MeshBatch) -> Tensor:
        """Return the (B, H) change of each dihedral angle, from −π to π."""
        return (dihedral_angles(meshes) - self._clean_dihedrals + math.pi) % math.tau - math.pi


def _discount_slivers(clean: MeshBatch) -> Tensor:
    """Return (B, H) weights that are below 1 beside a sliver, whose normal turns invisibly."""
    aspect = clean.double_areas / clean.squared_side_lengths.amax(1)
    face_weights = (aspect / SLIVER_ASPECT).clamp_max(1).square()[:, None]
    return gather(face_weights, clean.topology.hinge_faces)[:, 0].amin(1)


def _concatenate(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.flatten(1) for part in parts], dim=1)
