"""From a model's file to a victim."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from meshwb.core.victims.points import PointCloudVictim
from meshwb.models.cards import read_card
from meshwb.models.networks.pointnet import PointNet


def load_victim(path: Path, device: torch.device | str = "cpu") -> PointCloudVictim:
    card = read_card(path)
    network = PointNet(len(card.classes)).load_weights(load_file(path)).frozen().to(device)
    return PointCloudVictim(
        network, card.classes, torch.device(device), points=card.points, fewest_points=256
    )
