"""A user's torch module, or function that gives probabilities, as a model that can be attacked."""

import hashlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from meshwb import sample_meshes
from meshwb.core.data.datasets import find_meshes
from meshwb.core.data.files import read_mesh
from meshwb.core.data.source import blaming
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.foreign import foreign_code
from meshwb.core.geometry.batch import MeshBatch
from meshwb.core.geometry.preparation import UpAxis
from meshwb.core.streams import Streams
from meshwb.core.victims.meshes import MeshVictim
from meshwb.core.victims.own import (
    BlackBox,
    FunctionNetwork,
    ModuleNetwork,
    OwnSurfaceNetwork,
    ProbabilityFunction,
    are_probabilities,
)
from meshwb.core.victims.points import Normalisation, PointCloudVictim, normalise
from meshwb.core.victims.protocol import Victim
from meshwb.models.cards import Card, make_card, stated_fields


@dataclass(frozen=True)
class OwnVictim:
    """What `module_victim`, `function_victim` and `mesh_victim` make."""

    card: Card
    network: ModuleNetwork | FunctionNetwork | OwnSurfaceNetwork

    @property
    def _module(self) -> torch.nn.Module:
        code = getattr(self.network, "module", getattr(self.network, "code", None))
        return code if isinstance(code, torch.nn.Module) else torch.nn.Module()

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(chain(self._module.parameters(), self._module.buffers()), torch.empty(0)).device

    def weights_digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in chain(self._module.parameters(), self._module.buffers()):
            digest.update(tensor.detach().cpu().double().numpy().tobytes())
        return digest.hexdigest()

    def on(self, device: torch.device) -> Victim:
        """The victim on this device. A module that is elsewhere is copied, and never moved."""
        card, network = self.card, self.network
        victim: Victim
        if device != self.device:
            with foreign_code("the victim"):
                if isinstance(network, ModuleNetwork):
                    network = replace(network, module=deepcopy(network.module).to(device))
                elif isinstance(network, OwnSurfaceNetwork) and network.code is self._module:
                    network = replace(network, code=deepcopy(self._module).to(device))
        if isinstance(network, OwnSurfaceNetwork):
            assert card.faces
            victim = MeshVictim(network, card.classes, device, card.faces, card.axes)
        else:
            victim = PointCloudVictim(
                network, card.classes, device, card.points, card.axes, card.normalisation
            )
        return victim if card.differentiable else BlackBox(victim)


def module_victim(
    module: torch.nn.Module,
    classes: Sequence[str],
    *,
    up: UpAxis,
    normalisation: Normalisation = "ball",
    points: int = 1024,
    channels_first: bool = False,
) -> OwnVictim:
    """A victim from a module that maps clouds (B, N, 3), or (B, 3, N), to scores (B, C).

    `up` is the axis that pointed up in its training data. Scores are logits, log-probabilities
    or probabilities, alone or first in a tuple. The module is tried once, here.
    """
    name = type(module).__name__
    if not isinstance(module, torch.nn.Module):
        raise InputError(name, "is not a torch.nn.Module; function_victim takes a function")
    card = _card(name, classes, up, normalisation, points)
    network = ModuleNetwork(module, len(card.classes), channels_first)
    clouds = _trial_clouds(card).to(OwnVictim(card, network).device)
    try:
        with torch.no_grad():
            network = replace(network, gives_probabilities=are_probabilities(network(clouds, True)))
    except MeshwbError as error:
        shape = f"(B, 3, {points})" if channels_first else f"(B, {points}, 3)"
        cause = f"{error}. It was given {shape}, as channels_first={channels_first}"
        raise InputError(name, cause) from error
    if _has_gradient(network, clouds):
        card = card.model_copy(update={"architecture": "module"})
    return OwnVictim(card, network)


def function_victim(
    function: ProbabilityFunction,
    classes: Sequence[str],
    *,
    up: UpAxis,
    normalisation: Normalisation = "ball",
    points: int = 1024,
) -> OwnVictim:
    """A victim from a function that maps NumPy clouds (B, N, 3) to probabilities (B, C).

    `up` is the axis that pointed up in its training data. The function is tried once, here.
    """
    name = getattr(function, "__name__", type(function).__name__)
    card = _card(name, classes, up, normalisation, points)
    network = FunctionNetwork(function, len(card.classes))
    with blaming(name):
        network(_trial_clouds(card), True)
    return OwnVictim(card, network)


@torch.inference_mode(False)
@torch.enable_grad()
def mesh_victim(
    code: Callable[[Tensor, Tensor], Any],
    classes: Sequence[str],
    *,
    up: UpAxis,
    faces: int,
    draws: int = 1,
) -> OwnVictim:
    """A victim from a module or a function that maps vertices (V, 3) and faces (F, 3) to (C,).

    It is handed one closed mesh in the unit ball, with roughly as many faces as its training
    meshes had: `faces`. A random one wants more `draws`. It is tried once, here.
    """
    name = getattr(code, "__name__", type(code).__name__)
    if not isinstance(draws, int) or not 1 <= draws <= 1024:
        raise InputError(name, "bad draws: must be a whole number from 1 to 1024")
    stated = stated_fields(name, {"up": str(up)})
    card = make_card(name, name=name, architecture="module", classes=classes, faces=faces, **stated)
    network = OwnSurfaceNetwork(code, len(card.classes), draws)
    device = OwnVictim(card, network).device
    victim = OwnVictim(card, network).on(device)
    sample = victim.fitted(read_mesh(find_meshes(sample_meshes.FOLDER)[0].path))
    batch, streams = MeshBatch.of([sample], device), Streams.of([0], "trial", device)
    with blaming(name), torch.no_grad():
        network = replace(network, gives_probabilities=are_probabilities(victim(batch, streams)[0]))
    vertices = batch.vertices.clone().requires_grad_()
    try:
        torch.autograd.grad(network(batch.moved_to(vertices), streams, 1).sum(), vertices)
    except (MeshwbError, RuntimeError):
        card = card.model_copy(update={"architecture": "black box"})
    return OwnVictim(card, network)


def _card(name: str, classes: Sequence[str], up: str, normalisation: str, points: int) -> Card:
    stated = stated_fields(name, {"up": str(up), "normalisation": str(normalisation)})
    return make_card(
        name, name=name, architecture="black box", classes=classes, points=points, **stated
    )


def _trial_clouds(card: Card) -> Tensor:
    """(2, N, 3)"""
    generator = torch.Generator().manual_seed(0)
    clouds = torch.rand(2, card.points, 3, generator=generator, dtype=torch.float32)
    return normalise(clouds, card.normalisation)


@torch.inference_mode(False)
@torch.enable_grad()
def _has_gradient(network: ModuleNetwork, clouds: Tensor) -> bool:
    clouds = clouds.clone().requires_grad_()
    try:
        torch.autograd.grad(network(clouds.clone(), True).sum(), clouds)  # it may write in place
    except (MeshwbError, RuntimeError):
        return False
    return True
