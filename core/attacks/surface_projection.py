"""The projection onto a budget, for an attack that deforms proxies of the user's surfaces.

The budget applies to the surface that is saved. It has other vertices than its proxy, and the
spline that carries it can overshoot. So the limits are measured on that surface.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from meshwb.core.attacks.projection import BudgetProjection
from meshwb.core.evaluation.budget import Budget
from meshwb.core.mesh.batch import EPS, MeshBatch, pad_and_stack
from meshwb.core.mesh.mesh import Indices, Mesh
from meshwb.core.ops.shape_distance import ShapeDistances
from meshwb.core.repair.embedding import Embedding

MAX_MEASURED_VERTICES = 20_000
"""A larger surface is too slow to measure at each step, so its proxy stands in for it."""
_CORRECTIONS = 3
_MAX_EXTRAPOLATION = 20.0
_RIDGE = 1e-3


@dataclass(frozen=True)
class _Field:
    """The linear maps between a proxy's V vertices, its K handles and a surface's S vertices."""

    fit: Tensor
    """(K, V)"""
    to_proxy: Tensor
    """(V, K)"""
    to_surface: Tensor
    """(S, K)"""
    from_surface: Tensor
    """(K, S) the least-squares inverse of `to_surface`."""


@dataclass(frozen=True, eq=False)
class CarriedSurface:
    """The surface that moves with one mesh of a task. With no `embedding`, it is that mesh."""

    proxy: Mesh
    embedding: Embedding | None
    device: torch.device

    @property
    def saved(self) -> Mesh:
        """The surface that the result holds: the user's own, or the proxy if that is the same."""
        return self.embedding.surface if self.embedding else self.proxy

    @property
    def measured(self) -> Mesh:
        """The mesh that is measured at each step."""
        return self.saved if len(self.saved.vertices) <= MAX_MEASURED_VERTICES else self.proxy

    @property
    def nearest(self) -> Indices:
        """(S,) the proxy's vertex that is nearest to each measured vertex."""
        if self.embedding and self.measured is self.embedding.surface:
            return self.embedding.nearest
        return np.arange(len(self.proxy.vertices))

    @property
    def scale(self) -> float:
        """The factor from lengths in the proxy's unit ball to those in the saved surface's."""
        return self.proxy.ball[1] / self.saved.ball[1]

    def carry(self, shifts: Tensor) -> Tensor:
        """Map the proxy's `shifts` (V, 3), padded or not, to those (S, 3) of the measured mesh."""
        shifts = self.scale * shifts[: len(self.proxy.vertices)]
        if field := self._field:
            return field.to_surface @ (field.fit @ shifts)
        return shifts[self._nearest_on_device]

    def correct(self, shifts: Tensor, excess: Tensor) -> Tensor:
        """Change the proxy's `shifts` (V, 3) so as to take `excess` (S, 3) off the surface's.

        A least-squares fit removes only part of a local excess, so the step is extrapolated, as in
        Pierra's (1984) method of projections.
        """
        if not (field := self._field):
            return shifts
        excess = excess[: len(field.to_surface)]
        handles = field.from_surface @ excess
        removed = (excess * (field.to_surface @ handles)).sum()
        factor = (excess.square().sum() / (removed + EPS)).clamp(0, _MAX_EXTRAPOLATION)
        corrected = shifts.clone()
        corrected[: len(field.to_proxy)] -= factor / self.scale * (field.to_proxy @ handles)
        return corrected

    @cached_property
    def _nearest_on_device(self) -> Tensor:
        return torch.from_numpy(self.nearest).to(self.device)

    @cached_property
    def _field(self) -> _Field | None:
        if not (self.embedding and (field := self.embedding.field)):
            return None
        mesh = self.measured
        is_used = np.bincount(mesh.faces.ravel(), minlength=len(mesh.vertices)) > 0
        weights = field.weights_at(mesh.in_unit_ball(of=self.proxy).vertices).double()
        weights *= torch.from_numpy(is_used)[:, None]
        gram = weights.T @ weights + _RIDGE * field.gram
        to_proxy = field.weights_at(self.proxy.in_unit_ball().vertices)
        maps = (field.fit, to_proxy, weights, torch.linalg.solve(gram, weights.T))
        return _Field(*(each.to(self.device, torch.float32) for each in maps))


class SurfaceProjection(BudgetProjection):
    """Brings the shifts of proxies to where the `surfaces` that they carry are within a budget."""

    def __init__(
        self, budget: Budget, proxies: MeshBatch, surfaces: Sequence[CarriedSurface]
    ) -> None:
        super().__init__(budget, proxies)
        self._surfaces = surfaces
        counts = [[len(each.saved.vertices), len(each.measured.vertices)] for each in surfaces]
        self._root_counts, root_measured = proxies.vertices.new_tensor(counts).sqrt().T
        self._l2_factors = self._root_counts / root_measured

    def _clip_vertices(self, shifts: Tensor) -> Tensor:
        clip = super()._clip_vertices
        shifts = clip(shifts)
        if self._budget.linf is None and self._budget.max_shift is None:
            return shifts
        for _ in range(_CORRECTIONS):
            carried = self._carry(shifts)
            rows = zip(self._surfaces, shifts, carried - clip(carried), strict=True)
            shifts = clip(torch.stack([each.correct(row, excess) for each, row, excess in rows]))
        return shifts

    def _l2(self, shifts: Tensor) -> Tensor:
        return torch.sqrt(self._carry(shifts).square().sum((1, 2)) + EPS).mul(self._l2_factors)

    def _measure(self, shifts: Tensor, tolerance: float = 0.0) -> ShapeDistances:
        distances = self._distance(self._carry(shifts), tolerance)
        is_real = self._measured.topology.vertex_mask
        nearest = pad_and_stack([each.nearest for each in self._surfaces], shifts)
        at_proxy = torch.zeros_like(shifts[..., 0])
        at_proxy.scatter_reduce_(1, nearest, distances.at_vertices * is_real, "amax")
        return ShapeDistances(distances.chamfer, at_proxy)

    def _carry(self, shifts: Tensor) -> Tensor:
        rows = [each.carry(row) for each, row in zip(self._surfaces, shifts, strict=True)]
        return pad_sequence(rows, batch_first=True)

    @cached_property
    def _measured(self) -> MeshBatch:
        meshes = [each.measured.in_unit_ball(of=each.saved) for each in self._surfaces]
        return MeshBatch.from_meshes(meshes, self._clean.vertices.device)
