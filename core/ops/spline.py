"""Triharmonic spline interpolation: the kernel r³ plus an affine map, in float64."""

from dataclasses import dataclass

import torch
from torch import Tensor

from meshwb.core.mesh.batch import gather
from meshwb.core.ops.farthest_points import farthest_points

_RIDGE = 1e-9
"""Keeps the interpolation solvable for flat shapes, and for fewer points than handles."""


@dataclass(frozen=True)
class Spline:
    """Interpolates values at K handles smoothly in space. It reproduces affine maps exactly."""

    handles: Tensor
    """(B, K, 3)"""
    inverse: Tensor
    """(B, K + 4, K) maps the values at the handles to the coefficients of `basis_at`."""

    @classmethod
    def from_points(cls, points: Tensor, count: int) -> "Spline":
        """Choose `count` handles among `points` (B, N, 3), by farthest point sampling."""
        outermost = points.square().sum(2).argmax(1)
        handles = gather(points.double().mT, farthest_points(points, count, outermost)).mT
        system = handles.new_zeros(len(points), count + 4, count + 4)
        system[:, :count] = _basis(points=handles, handles=handles)
        system[:, count:, :count] = system[:, :count, count:].mT
        diagonal = system.diagonal(dim1=1, dim2=2)
        diagonal[:, :count] += _RIDGE
        diagonal[:, count:] -= _RIDGE
        # One at a time: on a CPU with several threads, torch 2.13's batched LU corrupts its pivots.
        inverse = torch.stack([torch.linalg.inv_ex(matrix).inverse for matrix in system])
        return cls(handles, inverse[:, :, :count])

    def to(self, device: torch.device, dtype: torch.dtype) -> "Spline":
        """Move and cast the spline. float32 is enough where the handles lie well apart."""
        return Spline(self.handles.to(device, dtype), self.inverse.to(device, dtype))

    def basis_at(self, points: Tensor) -> Tensor:
        """Return the basis functions (B, N, K + 4) at `points` (B, N, 3)."""
        return _basis(points.to(self.handles.dtype), self.handles)

    def weights_at(self, points: Tensor) -> Tensor:
        """Return the weight (B, N, K) of each handle's value at `points` (B, N, 3)."""
        return self.basis_at(points) @ self.inverse


def _basis(points: Tensor, handles: Tensor) -> Tensor:
    kernel = torch.cdist(points, handles) ** 3
    return torch.cat([kernel, points, torch.ones_like(points[..., :1])], dim=2)
