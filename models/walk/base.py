"""The base class of MeshWalker and the imitator."""

import math
from typing import Literal, Self, TypeVar

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor, nn

from meshwb.core.attacks.walk.config import DEFAULT_RMS_SHIFT
from meshwb.core.errors import InputError
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.ops.random_walks import sample_walks
from meshwb.core.rng import BatchedRNG
from meshwb.models.cards import Card
from meshwb.models.mesh.base import MeshNetwork
from meshwb.models.ops.precision import has_bfloat16
from meshwb.models.walk.config import MAX_WALKS
from meshwb.models.walk.walk_features import MAX_LAG

_Options = TypeVar("_Options", bound=BaseModel)


class WalkOptions(BaseModel):
    """A walk network's `Card.options`."""

    model_config = ConfigDict(frozen=True)

    features: Literal["xyz", "dxdydz", "invariant", "upright"]
    walks: int = Field(ge=1, le=MAX_WALKS)
    """The number of walks in one prediction."""
    length: int = Field(gt=MAX_LAG, le=10_000)
    """The number of vertices in a walk."""
    stride: int = Field(default=1, ge=1)
    """The network reads every `stride`-th vertex of a walk."""


def read_options(card: Card, model: type[_Options]) -> _Options:
    """Validate a card's options against a pydantic `model`, or raise an `InputError`."""
    try:
        return model.model_validate(card.options)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(card.name, f"bad {first['loc'][0]}: {first['msg']}") from None


class WalkNetwork(MeshNetwork):
    """A network that classifies a mesh from random walks on it. A subclass defines `read`."""

    draws = 4

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.confidence = card.imitates.confidence if card.imitates else math.inf
        self.options = read_options(card, WalkOptions)

    @property
    def reads_positions(self) -> bool:
        """Whether its features include the vertices' coordinates. See `Walker`."""
        return self.options.features in ("xyz", "upright")

    @property
    def reach(self) -> float:
        """The typical shift that fools it, which is larger if it reads positions. See `Walker`."""
        return DEFAULT_RMS_SHIFT * (2 if self.reads_positions else 1)

    def forward(self, meshes: MeshBatch, streams: BatchedRNG, draws: int = 1) -> Tensor:
        """Sample random walks, and return their logits (B, draws, C)."""
        return self.read(meshes, self.walk(meshes, streams, draws))

    def walk(self, meshes: MeshBatch, streams: BatchedRNG, draws: int) -> Tensor:
        """Sample random walks, as vertex indices (B, draws, walks, length)."""
        walks = sample_walks(meshes, streams, draws * self.options.walks, self.options.length)
        return torch.unflatten(walks, 1, (draws, -1))

    def read(self, meshes: MeshBatch, walks: Tensor) -> Tensor:
        """Return the logits (B, draws, C) of given walks (B, draws, walks, length)."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but keep recurrent layers in training mode, which cuDNN's backward needs.

        They have no dropout, so their outputs are the same in either mode.
        """
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.RNNBase):
                module.train()
        return self

    def autocast(self, like: Tensor) -> torch.autocast:
        """Return a context that enables bfloat16 while training on a CPU that supports it."""
        enabled = self.training and like.is_cpu and like.dtype == torch.float32
        return torch.autocast("cpu", torch.bfloat16, enabled and has_bfloat16(like))
