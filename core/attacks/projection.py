"""The projection onto a distortion budget, which attacks call at each step, on their device."""

import math
from functools import cached_property

import torch
from torch import Tensor

from meshwb.core.evaluation.budget import Budget
from meshwb.core.mesh.batch import EPS, MeshBatch, gather
from meshwb.core.ops.knn import knn_points
from meshwb.core.ops.shape_distance import ShapeDistance, ShapeDistances

NORM_SHARE = 0.9999
"""The share of a limit on shifts that is used, which leaves room for rounding."""
CHAMFER_SHARE = 0.975
HAUSDORFF_SHARE = 0.98
"""The shares used between surfaces, which leave room for an estimate from other samples."""
_SHRINK_PASSES = 3
"""Chamfer and Hausdorff are only roughly proportional to the shifts, so scaling is repeated."""
_SETTLED_SCALE = 0.9
"""After a milder scaling than this, a surface is within the error of its estimate."""
_UNDERSHOOT = 0.998
_TOLERATED_SHARE = 0.9995
"""A place that is within this share of the Hausdorff limit need not be measured exactly."""
_COVERING_PASSES = 4
_GROW_PASSES = 2
_MAX_GROWTH = 100.0


def clip_norm(vectors: Tensor, max_norm: float | Tensor) -> Tensor:
    """Scale down each of the `vectors` (..., D) that is longer than `max_norm`."""
    scale = max_norm * (vectors.square().sum(-1, keepdim=True) + EPS).rsqrt()
    return vectors * scale.clamp_max(1)


def project_cloud(clean: Tensor, shifts: Tensor, limit: float) -> Tensor:
    """Bring the `shifts` of `clean` clouds, both (B, N, 3), within a Hausdorff distance of `limit`.

    A point may travel any distance if it ends near a clean point, and another stays near its start.
    """
    radius = NORM_SHARE * limit
    offsets = offsets_from_nearest(clean + shifts, clean)
    shifts = shifts - offsets + clip_norm(offsets, radius)
    clipped = clip_norm(shifts, radius)
    for _ in range(_COVERING_PASSES):
        is_uncovered = offsets_from_nearest(clean, clean + shifts).norm(dim=2, keepdim=True) > limit
        if shifts.is_cpu and not is_uncovered.any():
            return shifts
        shifts = torch.where(is_uncovered, clipped, shifts)
    # Calling a point back can uncover another. If that has not ended, every point is called back.
    distances = offsets_from_nearest(clean, clean + shifts).norm(dim=2)
    return torch.where(distances.amax(1)[:, None, None] > limit, clipped, shifts)


def offsets_from_nearest(points: Tensor, others: Tensor) -> Tensor:
    """Return the vectors (B, N, 3) to `points` (B, N, 3) from the nearest of `others` (B, M, 3)."""
    return points - gather(others.mT, knn_points(points, others, 1)[..., 0]).mT


class BudgetProjection:
    """Brings the shifts (B, V, 3) of a batch of meshes or clouds within a budget.

    The limits on the shifts themselves are met exactly. Chamfer and Hausdorff are estimated, and
    between surfaces each estimate waits for the device. `enforce_budget` corrects what is left.
    No method looks at self-intersections or has a gradient.

    Args:
        budget: The limits. Those on the number of points play no part here.
        clean: The clean shapes, in the unit ball.
    """

    def __init__(self, budget: Budget, clean: MeshBatch) -> None:
        self._budget = budget.with_implied_limits()
        self._clean = clean
        self._mask = clean.topology.vertex_mask[..., None]
        self._root_counts = self._mask.sum((1, 2)).sqrt()
        self._limits_distance = budget.max_chamfer is not None or budget.max_hausdorff is not None

    @torch.no_grad()
    def __call__(self, shifts: Tensor) -> Tensor:
        """Return `shifts` within the budget. Shifts that are within it are left as they are."""
        shifts = self.clip(shifts)
        if self._limits_distance:
            tolerance = _TOLERATED_SHARE * (self._max_hausdorff or 0)
            for _ in range(_SHRINK_PASSES):
                scales = self._distance_scales(self._measure(shifts, tolerance))
                shifts = shifts * scales[..., None]
                if not self._clean.is_cloud and scales.min() > _SETTLED_SCALE:
                    break
                if shifts.is_cpu and scales.min() == 1:
                    break
        return shifts

    @torch.no_grad()
    def clip(self, shifts: Tensor) -> Tensor:
        """Apply only `linf`, `max_shift`, `l2` and `rms_shift`, which need no search."""
        shifts = self._clip_vertices(shifts)
        if self._max_l2 is not None:
            scales = NORM_SHARE * self._max_l2 / self._l2(shifts)
            shifts = shifts * scales.clamp_max(1)[:, None, None]
        return shifts

    @torch.no_grad()
    def usage(self, shifts: Tensor) -> Tensor:
        """Return the share (B,) of the tightest limit that `shifts` use, or 0 with no budget.

        The share is that of a length, so Chamfer counts by its square root. It is 1 where the
        projection begins to act.
        """
        budget = self._budget
        shifts = shifts * self._mask
        shares = [torch.zeros_like(self._root_counts)]
        if budget.linf is not None:
            shares.append(shifts.abs().amax((1, 2)) / (NORM_SHARE * budget.linf + EPS))
        if budget.max_shift is not None:
            shares.append(shifts.norm(dim=2).amax(1) / (NORM_SHARE * budget.max_shift + EPS))
        if self._max_l2 is not None:
            shares.append(self._l2(shifts) / (NORM_SHARE * self._max_l2 + EPS))
        if self._limits_distance:
            distances = self._measure(shifts)
            if self._max_chamfer is not None:
                shares.append((distances.chamfer / (self._max_chamfer + EPS)).sqrt())
            if self._max_hausdorff is not None:
                shares.append(distances.at_vertices.amax(1) / (self._max_hausdorff + EPS))
        return torch.stack(shares).amax(0)

    @torch.no_grad()
    def fill(self, shifts: Tensor) -> Tensor:
        """Scale each shape's `shifts` up or down, until they just reach the tightest limit."""
        if not self._budget:
            return shifts
        for _ in range(_GROW_PASSES if self._limits_distance else 1):
            shifts = shifts / self.usage(shifts).clamp_min(1 / _MAX_GROWTH)[:, None, None]
        return self(shifts)

    @cached_property
    def typical_shift(self) -> Tensor:
        """The RMS shift (B,) of a perturbation that fills the budget, from which to size steps.

        It is infinite with no budget, and only a rough figure for Chamfer and Hausdorff.
        """
        budget = self._budget
        lengths = [math.inf, budget.max_shift, budget.max_hausdorff]
        if budget.linf is not None:
            lengths.append(math.sqrt(3) * budget.linf)
        if budget.max_chamfer is not None:
            # Each direction counts the part of a shift along the normal, about half of its square.
            lengths.append(math.sqrt(budget.max_chamfer))
        shortest = min(length for length in lengths if length is not None)
        typical = torch.full_like(self._root_counts, shortest)
        if self._max_l2 is None:
            return typical
        return typical.minimum(self._max_l2 / self._root_counts)

    def _clip_vertices(self, shifts: Tensor) -> Tensor:
        budget = self._budget
        if budget.linf is not None:
            shifts = shifts.clamp(-NORM_SHARE * budget.linf, NORM_SHARE * budget.linf)
        if budget.max_shift is not None:
            shifts = clip_norm(shifts, NORM_SHARE * budget.max_shift)
        return shifts

    def _measure(self, shifts: Tensor, tolerance: float = 0.0) -> ShapeDistances:
        return self._distance(shifts, tolerance)

    def _distance_scales(self, distances: ShapeDistances) -> Tensor:
        """Return the factors (B, V), at most 1, that would meet the Chamfer and Hausdorff limits.

        Hausdorff is a limit on each place, so only the vertices that exceed it are held back.
        """
        scales = torch.ones_like(distances.at_vertices)
        if self._max_chamfer is not None:
            ratio = self._max_chamfer / (distances.chamfer + EPS)
            scales = scales.minimum(ratio.sqrt()[:, None])
        if self._max_hausdorff is not None:
            scales = scales.minimum(self._max_hausdorff / (distances.at_vertices + EPS))
        # Aiming a little lower lets the next pass find that nothing is left to do.
        return torch.where(scales < 1, _UNDERSHOOT * scales, scales)

    def _l2(self, shifts: Tensor) -> Tensor:
        return ((shifts * self._mask).square().sum((1, 2)) + EPS).sqrt()

    @cached_property
    def _measured(self) -> MeshBatch:
        """The clean shapes from which Chamfer and Hausdorff are measured."""
        return self._clean

    @cached_property
    def _distance(self) -> ShapeDistance:
        return ShapeDistance(
            self._measured,
            with_vertices=self._max_hausdorff is not None,
            with_chamfer=self._max_chamfer is not None,
        )

    @cached_property
    def _max_l2(self) -> Tensor | None:
        """The tighter (B,) of `l2` and `rms_shift`, as an L2 norm."""
        budget = self._budget
        limits = []
        if budget.l2 is not None:
            limits.append(torch.full_like(self._root_counts, budget.l2))
        if budget.rms_shift is not None:
            limits.append(budget.rms_shift * self._root_counts)
        return torch.stack(limits).amin(0) if limits else None

    @property
    def _max_chamfer(self) -> float | None:
        limit = self._budget.max_chamfer
        share = NORM_SHARE if self._clean.is_cloud else CHAMFER_SHARE
        return None if limit is None else share * limit

    @property
    def _max_hausdorff(self) -> float | None:
        limit = self._budget.max_hausdorff
        share = NORM_SHARE if self._clean.is_cloud else HAUSDORFF_SHARE
        return None if limit is None else share * limit
