"""From a model's file to a victim."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meshwb.core.errors import InputError
from meshwb.core.victims.points import PointCloudVictim
from meshwb.models.cards import Card, read_card
from meshwb.models.checkpoints import read_checkpoint
from meshwb.models.layouts import Layout, listing, recognise
from meshwb.models.networks.dgcnn import DGCNN
from meshwb.models.networks.layers import Network
from meshwb.models.networks.pointnet import PointNet
from meshwb.models.networks.pointnet2 import PointNet2

_FEWEST_POINTS = 256
"""PointNet has no neighbourhoods, so a cloud this thin still looks much the same to it."""


def load_victim(path: Path, device: torch.device | str = "cpu") -> PointCloudVictim:
    card = read_card(path)
    tensors, _ = read_checkpoint(path)
    return make_victim(path, tensors, card, torch.device(device))


def make_victim(
    source: Path, tensors: Mapping[str, Tensor], card: Card, device: torch.device
) -> PointCloudVictim:
    """The victim with these tensors, which may be in any known layout and must fit it exactly."""
    layout = recognise(source, shapes_of(tensors))
    tensors = layout.renamed(tensors)
    outputs = class_count(source, tensors)
    if outputs != len(card.classes):
        raise InputError(source, f"scores {outputs} classes, but {len(card.classes)} are named")
    with torch.random.fork_rng([]):
        network = _network(layout, shapes_of(tensors), card)
    _check_fit(source, layout, tensors, shapes_of(network.weights()))
    return PointCloudVictim(
        network.load_weights(tensors).frozen().to(device),
        card.classes,
        device,
        points=card.points,
        axes=card.axes,
        normalisation=card.normalisation,
        fewest_points=_FEWEST_POINTS if layout.architecture == "pointnet" else None,
    )


def shapes_of(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(tensor.shape) for key, tensor in tensors.items()}


def class_count(source: Path, renamed: Mapping[str, Tensor]) -> int:
    for key in ("fc3.bias", "linear3.bias"):
        if key in renamed:
            return renamed[key].numel()
    raise InputError(
        source, f"has no layer of class scores. It holds {listing(shapes_of(renamed))}"
    )


def _network(layout: Layout, shapes: Mapping[str, tuple[int, ...]], card: Card) -> Network:
    if layout.architecture == "pointnet2":
        return PointNet2(len(card.classes))
    if layout.architecture == "dgcnn":
        return DGCNN(len(card.classes), neighbours=card.neighbours)
    return PointNet(
        len(card.classes),
        input_transform="feat.stn.conv1.weight" in shapes,
        feature_transform="feat.fstn.conv1.weight" in shapes,
        deep=layout.deep,
    )


def _check_fit(
    source: Path,
    layout: Layout,
    tensors: Mapping[str, Tensor],
    wanted: Mapping[str, tuple[int, ...]],
) -> None:
    found = shapes_of(tensors)
    faults = {
        "lacks {}": {key: shape for key, shape in wanted.items() if key not in found},
        "also holds {}": {key: shape for key, shape in found.items() if key not in wanted},
        "has {} of another shape": {
            key: shape for key, shape in found.items() if wanted.get(key, shape) != shape
        },
        "has {} with impossible values": {
            key: found[key] for key, tensor in tensors.items() if not _sound(key, tensor)
        },
    }
    if causes := [words.format(listing(keys)) for words, keys in faults.items() if keys]:
        raise InputError(source, f"looks like a {layout.title}, but {', and '.join(causes)}")


def _sound(key: str, tensor: Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.layout != torch.strided or tensor.is_meta:
        return False
    values = tensor.detach().float().numpy()
    return bool(np.isfinite(values).all() and (not key.endswith("_var") or (values >= 0).all()))
