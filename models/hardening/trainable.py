"""A trainable copy of the model to harden, which is a model file or a user's module."""

from pathlib import Path
from typing import Protocol, cast

import torch
from torch import Tensor, nn

from meshwb.core.errors import InputError
from meshwb.models.cards import Card, read_card
from meshwb.models.checkpoints.digest import weights_digest
from meshwb.models.checkpoints.io import read_checkpoint
from meshwb.models.custom import OwnVictim
from meshwb.models.loading import NetworkVictim, make_victim, restore_network, wrap_network
from meshwb.models.training.trainer import to_fp16


class Trainable(Protocol):
    """A victim whose network's weights can be trained, and then exported."""

    card: Card
    digest: str
    """Identifies the weights that it began with."""
    victim: NetworkVictim

    @property
    def network(self) -> nn.Module:
        """The module that the victim calls."""

    def export(self) -> tuple[dict[str, Tensor], NetworkVictim]:
        """Return the weights as a file stores them, and the victim that loading them gives."""


class TrainableFile:
    """A `Trainable` for one of meshwb's own architectures."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self._path = path
        self.card = read_card(path)
        self.digest = weights_digest(path)
        self.network = restore_network(path, read_checkpoint(path)[0], self.card).eval().to(device)
        self.victim = wrap_network(path, self.network, self.card, device)

    def export(self) -> tuple[dict[str, Tensor], NetworkVictim]:
        """Return the weights with matrices in float16, and a victim with those weights."""
        weights = to_fp16(self.network.weights())
        return weights, make_victim(self._path, weights, self.card, self.victim.device)


class TrainableModule:
    """A `Trainable` for a user's module. Only a copy of it is ever changed.

    Parameters that the user froze stay as they are, unless all are frozen.
    """

    def __init__(self, own: OwnVictim, device: torch.device) -> None:
        self._own = own
        self.card = own.card
        self.digest = own.weights_digest()
        copy = own.copy_to(device)
        self.network = copy.module
        parameters = [each for each in self.network.parameters() if each.is_floating_point()]
        if not parameters:
            raise InputError(own.card.name, "is no torch.nn.Module with parameters to train")
        if any(each.element_size() < 4 for each in parameters):
            self.network.float()
        if not any(each.requires_grad for each in parameters):
            for parameter in parameters:
                parameter.requires_grad_()
        self.victim = cast(NetworkVictim, copy.on(copy.device))

    def export(self) -> tuple[dict[str, Tensor], NetworkVictim]:
        """Return the module's `state_dict` in its original precision, and a victim with it."""
        copy = self._own.copy_to(self.victim.device)
        copy.module.load_state_dict(self.network.state_dict())
        return copy.module.state_dict(), cast(NetworkVictim, copy.on(copy.device))
