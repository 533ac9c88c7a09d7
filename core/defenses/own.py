"""A user's function from clouds to clouds as a defence, with its faults put into words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from meshwb.core.errors import MeshwbError
from meshwb.core.foreign import as_tensor, calling, seeds_from
from meshwb.core.geometry.batch import take
from meshwb.core.geometry.neighbours import nearest
from meshwb.core.streams import Streams

CloudFunction = Callable[[Tensor], Any]
"""(1, N, 3) a cloud, z up and in the unit ball -> (1, M, 3), as a tensor or an array."""


@dataclass(frozen=True)
class OwnDefense:
    """The function sees one cloud at a time, so that each has its own seed and its own size.

    Where its answer has no gradient, each new point borrows that of the nearest old one. A
    function that is not `differentiable` is handed a cloud with no gradient, on the CPU.
    """

    function: CloudFunction
    differentiable: bool = True

    def __call__(self, clouds: Tensor, streams: Streams, exact: bool) -> list[Tensor]:
        seeds = [seed for (seed,) in seeds_from(streams, 1)]
        return list(map(self._defended, clouds.split(1), seeds))

    def _defended(self, cloud: Tensor, seed: int) -> Tensor:
        fed = cloud if self.differentiable else cloud.detach().cpu()
        with calling("the defence", self.function, seed, cloud.device):
            points = as_tensor(self.function(fed.clone(memory_format=torch.contiguous_format)))
        if points.ndim != 3 or points.shape[::2] != (1, 3):
            raise MeshwbError(f"the defence gave {tuple(points.shape)} where (1, M, 3) is due")
        points = points.to(cloud)
        if not points.isfinite().all() or (points == points[:, :1]).all():
            raise MeshwbError("the defence gave points that are not finite, or fewer than two")
        if cloud.requires_grad and not (self.differentiable and points.requires_grad):
            origins = take(cloud.mT, nearest(points, cloud, 1)[:, :, 0]).mT
            points = points.detach() + (origins - origins.detach())
        return points[0]
