"""Building networks from their cards, and loading model files as victims."""

import pkgutil
from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meshwb.core.errors import InputError
from meshwb.core.mesh.axes import mirrors
from meshwb.core.victims.mesh import MeshVictim
from meshwb.core.victims.point_cloud import PointCloudVictim
from meshwb.models.cards import Card, read_card
from meshwb.models.checkpoints.io import read_checkpoint
from meshwb.models.key_maps import describe_tensors, find_layout, rename_tensors
from meshwb.models.mesh.base import MeshNetwork
from meshwb.models.point.base import PointCloudNetwork
from meshwb.models.registry import Architecture, find_architecture
from meshwb.models.walk.imitator import Imitator

NetworkVictim = PointCloudVictim | MeshVictim


def load_victim(path: Path, device: torch.device | str = "cpu") -> NetworkVictim:
    """Load a model file as a victim on `device`."""
    card = read_card(path)
    if card.architecture == "module" and card.hardening:
        cause = f"holds only weights for the module {card.hardening.start}, and none of its code"
        raise InputError(path, cause)
    tensors, _ = read_checkpoint(path)
    return make_victim(path, tensors, card, torch.device(device))


def make_victim(
    source: Path, tensors: Mapping[str, Tensor], card: Card, device: torch.device
) -> NetworkVictim:
    """Make a victim from a card and its tensors. Errors name `source` as the file at fault."""
    network = restore_network(source, tensors, card).freeze().to(device)
    return wrap_network(source, network, card, device)


def wrap_network(
    source: Path, network: PointCloudNetwork | MeshNetwork, card: Card, device: torch.device
) -> NetworkVictim:
    """Make a victim of a network on `device`, with the preprocessing that its card states."""
    if isinstance(network, MeshNetwork):
        assert card.faces is not None
        if mirrors(card.axes):
            raise InputError(source, "has axes that mirror a mesh, which would turn it inside out")
        return MeshVictim(network, card.classes, device, card.faces, card.axes, network.template)
    architecture = find_architecture(card.architecture)
    return PointCloudVictim(
        network,
        card.classes,
        device,
        points=card.points,
        axes=card.axes,
        normalisation=card.normalisation,
        min_points=architecture.cheap_cloud_size,
        order_invariant=architecture.order_invariant,
        normals=card.normals,
    )


def restore_network(
    source: Path, tensors: Mapping[str, Tensor], card: Card
) -> PointCloudNetwork | MeshNetwork:
    """Build the card's network with these tensors, which must fit it exactly.

    They may have the network's own keys, or those of any of its architecture's layouts.
    """
    architecture = find_architecture(card.architecture)
    if card.normals and not architecture.channels_with_normals:
        raise InputError(source, f"states that it takes normals, which no {architecture.name} does")
    title, tensors = rename_to_network_keys(architecture, tensors)
    if architecture.class_bias_key:
        outputs = count_classes(source, architecture, tensors)
        if outputs != len(card.classes):
            raise InputError(source, f"scores {outputs} classes, but {len(card.classes)} are named")
    with torch.random.fork_rng([]):
        network = build_network(card, tensors)
    check_tensors(source, title, tensors, network.weights())
    return network.load_weights(tensors)


def rename_to_network_keys(
    architecture: Architecture, tensors: Mapping[str, Tensor]
) -> tuple[str, dict[str, Tensor]]:
    """Return the title of the tensors' layout, and the tensors under the network's own keys."""
    if found := find_layout(tensors, [architecture]):
        _, layout = found
        return layout.title, rename_tensors(layout, tensors)
    return architecture.name, dict(tensors)


def build_network(
    card: Card, keys: Container[str] | None = None
) -> PointCloudNetwork | MeshNetwork:
    """Build the network that a card describes, with weights from torch's generator.

    `keys` are those of the weights that it is about to load, which may select a variant.
    """
    return (
        Imitator(card) if card.imitates else network_class(card.architecture).from_card(card, keys)
    )


def network_class(architecture: str) -> type[PointCloudNetwork | MeshNetwork]:
    """Import the class of a registered architecture."""
    found: type[PointCloudNetwork | MeshNetwork] = pkgutil.resolve_name(
        find_architecture(architecture).network
    )
    return found


def tensor_shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor."""
    return {key: tuple(tensor.shape) for key, tensor in tensors.items()}


def count_classes(source: Path, architecture: Architecture, renamed: Mapping[str, Tensor]) -> int:
    """Count the classes that a checkpoint scores, from its tensors under the network's own keys."""
    if (key := architecture.class_bias_key) and key in renamed:
        return renamed[key].numel()
    raise InputError(
        source, f"has no layer of class scores. It holds {describe_tensors(tensor_shapes(renamed))}"
    )


def check_tensors(
    source: Path, title: str, tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor]
) -> None:
    """Raise an `InputError` for missing, extra, misshapen or invalid tensors."""
    found = tensor_shapes(tensors)
    expected_shapes = tensor_shapes(expected)
    problems = {
        "lacks {}": {key: shape for key, shape in expected_shapes.items() if key not in found},
        "also holds {}": {key: shape for key, shape in found.items() if key not in expected_shapes},
        "has {} of another shape": {
            key: shape for key, shape in found.items() if expected_shapes.get(key, shape) != shape
        },
        "has {} with impossible values": {
            key: found[key]
            for key, tensor in tensors.items()
            if key in expected and not _has_valid_values(key, tensor, expected[key])
        },
    }
    if causes := [
        template.format(describe_tensors(keys)) for template, keys in problems.items() if keys
    ]:
        raise InputError(source, f"looks like a {title}, but {', and '.join(causes)}")


def _has_valid_values(key: str, tensor: Tensor, expected: Tensor) -> bool:
    same_kind = tensor.is_floating_point() == expected.is_floating_point()
    if not same_kind or tensor.layout != torch.strided or tensor.is_meta:
        return False
    values = tensor.detach().float().numpy()
    if key == "deviation" and not (values > 0).all():
        return False
    return bool(np.isfinite(values).all() and (not key.endswith("_var") or (values >= 0).all()))
