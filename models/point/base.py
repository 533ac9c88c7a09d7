"""The base class of networks on point clouds."""

from collections.abc import Container
from copy import copy
from typing import Self

import torch
from torch import Tensor

from meshwb.models.cards import Card
from meshwb.models.checkpointable import Checkpointable
from meshwb.models.layers import checkpoint_weights, linear_layers


class PointCloudNetwork(Checkpointable):
    """A network on point clouds, called as `network(clouds (B, N, 3), exact) -> logits (B, C)`.

    Unless `exact`, max pooling may select a point that is within rounding error of the maximum.
    A network that was built with `normals` takes (B, N, 6).
    """

    density = 1.0
    """The fraction of a full cloud's points that the network is given."""

    @classmethod
    def from_card(cls, card: Card, keys: Container[str] | None = None) -> Self:
        """Build the network that `card` describes. By default it is given its number of classes.

        `keys` are those of the weights that it is about to load, if there are any.
        """
        return cls(len(card.classes), normals=True) if card.normals else cls(len(card.classes))

    def with_density(self, density: float) -> Self:
        """Return the network for clouds with this fraction of its points. It shares the weights."""
        network = copy(self)
        network.density = density
        return network

    def scale_count(self, count: int, clouds: Tensor) -> int:
        """Scale a count of centres or neighbours by `density`, to keep neighbourhoods' size."""
        return min(count, max(4, round(count * self.density)), clouds.shape[1])

    def weights(self) -> dict[str, Tensor]:
        """Return every tensor under its checkpoint key."""
        return checkpoint_weights(self)

    def freeze(self) -> Self:
        """Fuse the batch norms into the linear layers, and switch to inference."""
        for layer in linear_layers(self):
            layer.fuse_norm()
        return super().freeze()


def one_member_per_group(members: Tensor) -> Tensor:
    """Pick one member (B, S) from each group of (B, S, k), cycling through the k slots.

    This sample is large enough to estimate batch norm statistics over all the members.
    """
    _, groups, size = members.shape
    numbers = torch.arange(groups, device=members.device)
    return members[:, numbers, numbers % size]
