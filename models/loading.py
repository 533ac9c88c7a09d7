"""From a model's file to a victim."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meshwb.core.errors import InputError
from meshwb.core.victims.axes import mirrors
from meshwb.core.victims.meshes import MeshVictim
from meshwb.core.victims.points import PointCloudVictim
from meshwb.models.cards import Card, read_card
from meshwb.models.checkpoints import read_checkpoint
from meshwb.models.layouts import SCORES, Layout, listing, recognise
from meshwb.models.networks.dgcnn import DGCNN
from meshwb.models.networks.imitator import Imitator
from meshwb.models.networks.layers import Network
from meshwb.models.networks.pointnet import PointNet
from meshwb.models.networks.pointnet2 import PointNet2
from meshwb.models.networks.surfaces import MeshNetwork

Loaded = PointCloudVictim | MeshVictim

_FEWEST_POINTS = 256
"""PointNet has no neighbourhoods, so a cloud this thin still looks much the same to it."""

_MESH_NETWORKS = {
    "meshwalker": "MeshWalker",
    "meshcnn": "MeshCNN",
    "pdmeshnet": "PDMeshNet",
    "meshnet": "MeshNet",
    "chebynet": "ChebyNet",
}
"""Each is in the module of its architecture's name, which is imported only when it is needed."""


def load_victim(path: Path, device: torch.device | str = "cpu") -> Loaded:
    card = read_card(path)
    tensors, _ = read_checkpoint(path)
    return make_victim(path, tensors, card, torch.device(device))


def make_victim(
    source: Path, tensors: Mapping[str, Tensor], card: Card, device: torch.device
) -> Loaded:
    network = restored(source, tensors, card).frozen().to(device)
    if isinstance(network, MeshNetwork):
        assert card.faces is not None
        if mirrors(card.axes):
            raise InputError(source, "has axes that mirror a mesh, which would turn it inside out")
        return MeshVictim(network, card.classes, device, card.faces, card.axes, network.template)
    return PointCloudVictim(
        network,
        card.classes,
        device,
        points=card.points,
        axes=card.axes,
        normalisation=card.normalisation,
        fewest_points=_FEWEST_POINTS if card.architecture == "pointnet" else None,
    )


def restored(source: Path, tensors: Mapping[str, Tensor], card: Card) -> Network | MeshNetwork:
    """The network with these tensors, which may be in any known layout and must fit it exactly."""
    layout = recognise(source, shapes_of(tensors))
    tensors = layout.renamed(tensors)
    outputs = class_count(source, layout, tensors) if layout.architecture in SCORES else None
    if outputs not in (None, len(card.classes)):
        raise InputError(source, f"scores {outputs} classes, but {len(card.classes)} are named")
    with torch.random.fork_rng([]):
        if layout.architecture == "pointnet":
            network: Network | MeshNetwork = PointNet.fitting(len(card.classes), tensors)
        else:
            network = untrained(card)
    check_fit(source, layout.title, tensors, network.weights())
    return network.load_weights(tensors)


def untrained(card: Card) -> Network | MeshNetwork:
    """The network that a card describes, with weights from torch's generator."""
    if card.imitates:
        return Imitator(card)
    if card.kind == "mesh":
        return mesh_network(card.architecture)(card)
    if card.architecture == "dgcnn":
        return DGCNN(len(card.classes), neighbours=card.neighbours)
    return (PointNet2 if card.architecture == "pointnet2" else PointNet)(len(card.classes))


def mesh_network(architecture: str) -> type[MeshNetwork]:
    place = f"meshwb.models.networks.{architecture}:{_MESH_NETWORKS[architecture]}"
    network: type[MeshNetwork] = pkgutil.resolve_name(place)
    return network


def shapes_of(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(tensor.shape) for key, tensor in tensors.items()}


def class_count(source: Path, layout: Layout, renamed: Mapping[str, Tensor]) -> int:
    if (key := SCORES.get(layout.architecture, "")) in renamed:
        return renamed[key].numel()
    raise InputError(
        source, f"has no layer of class scores. It holds {listing(shapes_of(renamed))}"
    )


def check_fit(
    source: Path, title: str, tensors: Mapping[str, Tensor], own: Mapping[str, Tensor]
) -> None:
    """Refuse `tensors` that cannot take the place of a network's `own`."""
    found, wanted = shapes_of(tensors), shapes_of(own)
    faults = {
        "lacks {}": {key: shape for key, shape in wanted.items() if key not in found},
        "also holds {}": {key: shape for key, shape in found.items() if key not in wanted},
        "has {} of another shape": {
            key: shape for key, shape in found.items() if wanted.get(key, shape) != shape
        },
        "has {} with impossible values": {
            key: found[key]
            for key, tensor in tensors.items()
            if key in own and not _sound(key, tensor, own[key])
        },
    }
    if causes := [words.format(listing(keys)) for words, keys in faults.items() if keys]:
        raise InputError(source, f"looks like a {title}, but {', and '.join(causes)}")


def _sound(key: str, tensor: Tensor, own: Tensor) -> bool:
    same_kind = tensor.is_floating_point() == own.is_floating_point()
    if not same_kind or tensor.layout != torch.strided or tensor.is_meta:
        return False
    values = tensor.detach().float().numpy()
    if key == "deviation" and not (values > 0).all():
        return False
    return bool(np.isfinite(values).all() and (not key.endswith("_var") or (values >= 0).all()))
