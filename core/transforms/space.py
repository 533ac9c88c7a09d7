"""Parametrises compositions of transformations by the points of a unit cube.

A uniform point of the cube is a uniformly random transformation, so sampling, sweeps and searches
work alike for every type. M is the number of transformations, and D the number of parameters.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from meshwb.core.transforms.config import TRANSFORMS, TransformRange, parse_transforms

_EPSILON = 1e-4
"""Keeps arguments of roots away from 0, where the gradient is infinite."""


@dataclass(frozen=True)
class TransformSpace:
    """The parameter space [0, 1]^D of a composition of transformation ranges."""

    ranges: tuple[TransformRange, ...]

    @classmethod
    def from_text(cls, text: str) -> "TransformSpace":
        """Create the space of the ranges in `text`, such as `rotate-up+tilt:10`."""
        return cls(parse_transforms(text))

    @cached_property
    def wraps(self) -> tuple[bool, ...]:
        """For each of the D parameters, whether it is periodic."""
        return tuple(wraps for entry in self.ranges for wraps in entry.wraps)

    def __len__(self) -> int:
        """Return D, the number of parameters."""
        return len(self.wraps)

    def split(self, params: Tensor) -> Iterator[tuple[TransformRange, Tensor]]:
        """Yield each range together with its own columns of (M, D) `params`."""
        widths = [len(entry.wraps) for entry in self.ranges]
        return zip(self.ranges, params.split(widths, dim=1), strict=True)

    def matrices(self, params: Tensor) -> Tensor:
        """Map (M, D) parameters to the (M, 3, 3) linear parts, which act on column vectors."""
        product = torch.eye(3, device=params.device, dtype=params.dtype).expand(len(params), 3, 3)
        for entry, columns in self.split(params):
            if entry.kind in _LINEAR:
                product = _LINEAR[entry.kind](columns, entry.size) @ product
        return product

    def project(self, params: Tensor) -> Tensor:
        """Project (..., D) parameters onto the cube: wrap the periodic ones, and clamp the rest."""
        columns = zip(params.unbind(-1), self.wraps, strict=True)
        return torch.stack([c % 1 if wraps else c.clamp(0, 1) for c, wraps in columns], -1)

    def embed(self, params: Tensor) -> Tensor:
        """Embed (..., D) parameters so that Euclidean distances respect their periodicity.

        Each periodic parameter becomes two coordinates, on a circle of circumference 1.
        """
        columns = []
        for column, wraps in zip(params.unbind(-1), self.wraps, strict=True):
            angle = math.tau * column
            columns += [angle.cos() / math.tau, angle.sin() / math.tau] if wraps else [column]
        return torch.stack(columns, -1)

    def sobol_points(self, count: int) -> Tensor:
        """Return (count, D) fixed Sobol points, whose first parameter is evenly spaced."""
        sobol = torch.quasirandom.SobolEngine(len(self), scramble=True, seed=0).draw(count)
        sobol[:, 0] = torch.arange(count) / (count if self.wraps[0] else count - 1)
        return sobol

    @property
    def axis(self) -> str:
        """The name and unit of the first parameter, for the axis of a plot."""
        return TRANSFORMS[self.ranges[0].kind].axis

    def axis_values(self, params: Tensor) -> Tensor:
        """Map (M, D) parameters to the (M,) values of the first one, in the unit of `axis`."""
        first = params[:, 0]
        size = self.ranges[0].size
        match self.ranges[0].kind:
            case "rotate-up" | "shear":
                return size * to_signed(first)
            case "rotate":
                return _rotation_angles(first, size).rad2deg()
            case "scale":
                return torch.pow(size, to_signed(first))
            case "cutout":
                return first
        return size * first


def to_signed(fraction: Tensor) -> Tensor:
    """Map [0, 1] to [-1, 1]."""
    return 2 * fraction - 1


def rotation_matrices(axes: Tensor, angles: Tensor) -> Tensor:
    """Map (M, 3) unit axes and (M,) radians to (M, 3, 3) matrices, by Rodrigues' formula."""
    identity = torch.eye(3, device=axes.device, dtype=axes.dtype)
    cross = torch.linalg.cross(identity[None], axes[:, None].expand(-1, 3, -1))
    angles = angles[:, None, None]
    return torch.add(identity, angles.sin() * cross + (1 - angles.cos()) * cross @ cross)


def unit_vectors(heights: Tensor, azimuths: Tensor) -> Tensor:
    """Map (M,) z coordinates and (M,) azimuths, as fractions of a turn, to (M, 3) unit vectors."""
    radius = (1 - heights.square()).sqrt()
    angle = math.tau * azimuths
    return torch.stack([radius * angle.cos(), radius * angle.sin(), heights], 1)


def _rotation_angles(quantiles: Tensor, degrees: float) -> Tensor:
    """Return the (M,) angles at these quantiles of a uniform rotation of at most `degrees`.

    The angle's distribution function is proportional to a − sin a, which Newton's method inverts.
    """
    max_angle = math.radians(degrees)
    wanted = quantiles.double().clamp_min(_EPSILON) * (max_angle - math.sin(max_angle))
    angles = torch.pow(6 * wanted, 1 / 3)
    for _ in range(3):
        angles = angles - (angles - angles.sin() - wanted) / (1 - angles.cos()).clamp_min(1e-12)
    return angles.to(quantiles.dtype)


def _rotate_up(params: Tensor, degrees: float) -> Tensor:
    up = torch.eye(3, device=params.device, dtype=params.dtype)[2].expand(len(params), 3)
    return rotation_matrices(up, math.radians(degrees) * to_signed(params[:, 0]))


def _tilt(params: Tensor, degrees: float) -> Tensor:
    amount, azimuth = params.unbind(1)
    axes = unit_vectors(torch.zeros_like(azimuth), azimuth)
    return rotation_matrices(axes, math.radians(degrees) * amount)


def _rotate(params: Tensor, degrees: float) -> Tensor:
    amount, height, azimuth = params.unbind(1)
    axes = unit_vectors(to_signed(height.clamp(_EPSILON, 1 - _EPSILON)), azimuth)
    return rotation_matrices(axes, _rotation_angles(amount, degrees))


def _scale(params: Tensor, factor: float) -> Tensor:
    return torch.diag_embed(torch.pow(factor, to_signed(params)))


def _shear(params: Tensor, slope: float) -> Tensor:
    xz, yz, xy = (slope * to_signed(params)).unbind(1)
    one = torch.ones_like(xz)
    zero = torch.zeros_like(xz)
    return torch.stack([one, xy, xz, zero, one, yz, zero, zero, one], 1).view(-1, 3, 3)


_LINEAR: dict[str, Callable[[Tensor, float], Tensor]] = {
    "rotate-up": _rotate_up,
    "tilt": _tilt,
    "rotate": _rotate,
    "scale": _scale,
    "shear": _shear,
}
