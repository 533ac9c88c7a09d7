"""A point-cloud network as a victim: sampling, axes and normalisation in one place."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol

import torch
from torch import Tensor

from meshwb.core.attacks.recipes import VictimKind
from meshwb.core.geometry.batch import MeshBatch
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.geometry.sampling import sample_points
from meshwb.core.streams import Streams

Normalisation = Literal["ball", "cube"]
"""Subtract the mean, then divide by the largest norm (ball) or the largest coordinate (cube)."""
Axes = tuple[int, int, int]
"""The mesh axis that feeds each network axis: 1, 2, 3 for x, y, z, negative where reversed."""


class PointNetwork(Protocol):
    def __call__(self, clouds: Tensor, exact: bool) -> Tensor:
        """(B, N, 3) -> (B, C) logits. Unless `exact`, winners and neighbours may be approximate."""
        ...


class Sampler(Protocol):
    def __call__(
        self, meshes: MeshBatch, streams: Streams, draws: int, points: int, exact: bool
    ) -> Tensor:
        """(B draws, points, 3) each mesh's clouds in turn. Unless `exact`, a stand-in will do."""
        ...


def whole_surface(
    meshes: MeshBatch, streams: Streams, draws: int, points: int, exact: bool
) -> Tensor:
    return sample_points(meshes, streams, draws * points).reshape(-1, points, 3)


def normalise(clouds: Tensor, normalisation: Normalisation = "ball") -> Tensor:
    """(B, N, 3) -> (B, N, 3), centred and scaled."""
    centred = clouds - clouds.mean(1, keepdim=True)
    reach = centred.square().sum(2) if normalisation == "ball" else centred.square().amax(2)
    return centred * reach.amax(1).rsqrt()[:, None, None]


@dataclass(frozen=True)
class PointCloudVictim:
    network: PointNetwork
    classes: tuple[str, ...]
    device: torch.device
    points: int = 1024
    axes: Axes = (1, 2, 3)
    normalisation: Normalisation = "ball"
    fewest_points: int | None = None
    """How far `rough` may thin a cloud. None for networks whose neighbourhoods would change."""
    exact: bool = True
    sampler: Sampler = whole_surface
    kind: VictimKind = "points"
    draws: int = 32

    def fitted(self, mesh: Mesh) -> Mesh:
        return mesh

    def __call__(self, meshes: MeshBatch, streams: Streams, draws: int = 1) -> Tensor:
        clouds = self.sampler(meshes, streams, draws, self.points, self.exact)
        return self.classify(clouds).view(len(meshes), draws, -1)

    def classify(self, clouds: Tensor) -> Tensor:
        """(B, N, 3) points, z up and of any position and size -> (B, C) logits."""
        if self.axes != (1, 2, 3):
            columns = [clouds[..., a - 1] if a > 0 else -clouds[..., -a - 1] for a in self.axes]
            clouds = torch.stack(columns, dim=2)
        return self.network(normalise(clouds, self.normalisation), self.exact)

    def rough(self, detail: float = 1.0) -> "PointCloudVictim":
        points = max(round(detail * self.points), self.fewest_points or self.points)
        return replace(self, points=min(points, self.points), exact=False)
