"""A network that reads random walks, as a victim or as an imitator."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from meshwb.core.attacks.recipes import VictimKind
from meshwb.core.geometry.batch import MeshBatch
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.geometry.walks import draw_walks
from meshwb.core.streams import Streams


class WalkNetwork(Protocol):
    def __call__(self, meshes: MeshBatch, walks: Tensor) -> Tensor:
        """Vertices (B, draws, count, length) -> (B, draws, C) logits, one for each set of walks."""
        ...


@dataclass(frozen=True)
class WalkVictim:
    """One draw is `walks` fresh walks of `length` vertices, which give one answer together."""

    network: WalkNetwork
    classes: tuple[str, ...]
    device: torch.device
    walks: int
    length: int
    kind: VictimKind = "mesh"
    draws: int = 4

    def fitted(self, mesh: Mesh) -> Mesh:
        return mesh

    def __call__(self, meshes: MeshBatch, streams: Streams, draws: int = 1) -> Tensor:
        return self.network(meshes, self.walk(meshes, streams, draws))

    def walk(self, meshes: MeshBatch, streams: Streams, draws: int = 1) -> Tensor:
        """(B, draws, walks, length) vertices."""
        walks = draw_walks(meshes, streams, draws * self.walks, self.length)
        return walks.unflatten(1, (draws, self.walks))

    def rough(self, detail: float = 1.0) -> "WalkVictim":
        return self
