import tarfile

import numpy as np
import pytest
import torch

from meshwb import sample_meshes
from meshwb.core.datasets.class_names import KNOWN_CLASSES
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.errors import InputError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.repair.config import PrepareSettings
from meshwb.models.cards import SHIPPED, find_model, read_card, shipped_cards
from meshwb.models.loading import load_victim
from meshwb.models.training.accuracy import log_probabilities
from meshwb.models.training.mesh_task import read_and_prepare
from meshwb.models.training.point_task import sample_cloud, to_cloud
from meshwb.models.training.rotations import rotate_randomly
from tests.models.test_conventions import logits_of, lumpy_mesh

FLOORS = {"pointnet": 0.88, "pointnet2": 0.89, "dgcnn": 0.89, "pointmlp": 0.89, "pct": 0.89}
FINE_TUNED_FLOOR = 0.865
NAMES = [card.name for card in shipped_cards() if card.capabilities.takes_points]
ON_MESHES = [
    card for card in shipped_cards() if card.capabilities.takes_meshes and not card.imitates
]
MESH_DATA = {"shrec11": (120, 0.95, 500, "Veltkamp"), "modelnet10": (300, 0.85, 2000, "Wu")}
RELEASED_LOGITS = {
    "dgcnn-modelnet40": [0.4026, -1.2194, -2.1569],
    "meshcnn-shrec11-imitator": [3.7263, 0.0184, 0.5558],
    "meshcnn-shrec11": [2.5145, -3.4975, -2.101],
    "meshnet-modelnet10-imitator": [-1.062, -1.0626, -1.5172],
    "meshnet-modelnet10": [-0.5081, -0.3683, -2.9745],
    "meshwalker-modelnet10-imitator": [-0.8286, -0.7415, -0.9773],
    "meshwalker-modelnet10": [-6.0738, -7.2051, -7.5347],
    "meshwalker-shrec11-imitator": [0.334, -6.379, 1.258],
    "meshwalker-shrec11": [-3.9886, -14.4649, -4.4697],
    "pct-modelnet40": [-0.1643, -0.8702, -1.0272],
    "pdmeshnet-shrec11-imitator": [-1.6325, -2.9689, 0.8515],
    "pdmeshnet-shrec11": [-6.4028, -8.3283, -4.915],
    "pointmlp-modelnet40": [-0.2309, -0.5709, -0.0417],
    "pointnet-modelnet40": [-8.1098, -7.5628, -7.6171],
    "pointnet-modelnet40-robust": [-3.0801, -2.4984, -2.504],
    "pointnet-modelnet40-rotated": [-10.258, -10.1066, -8.6205],
    "pointnet2-modelnet40": [-2.8099, -2.4694, -2.4739],
}
"""The first three logits on `lumpy_mesh(252)`, measured with the release that each came with."""


def answers(name, points):
    victim = load_victim(find_model(name))
    return np.array(victim.classes)[log_probabilities(victim, points).argmax(dim=1).numpy()]


@pytest.mark.parametrize("name", [card.name for card in shipped_cards()])
def test_every_shipped_model_gives_the_logits_that_it_was_released_with(name):
    found = logits_of(find_model(name), lumpy_mesh(252))[:3]
    assert found.tolist() == pytest.approx(RELEASED_LOGITS[name], abs=1e-3)


def test_the_cards_are_complete_and_the_weights_small():
    assert "pointnet-modelnet40" in NAMES
    for card in (read_card(find_model(name)) for name in NAMES):
        assert (card.classes, card.up, card.total) == (KNOWN_CLASSES["modelnet40"], "z", 2468)
        is_fine_tuned = card.hardening or card.fine_tuned_from
        floor = FINE_TUNED_FLOOR if is_fine_tuned else FLOORS[card.architecture]
        assert card.accuracy >= floor and not card.warnings
        command = "harden" if card.hardening else f"train {card.architecture}"
        assert "Wu" in card.data and card.command.startswith(f"meshwb {command} ")
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 40e6


def test_a_name_is_found_in_any_letter_case_and_a_wrong_one_gets_a_suggestion():
    assert find_model("PointNet-ModelNet40") == SHIPPED / "pointnet-modelnet40.safetensors"
    with pytest.raises(InputError, match=r"pointnet: .*did you mean pointnet-modelnet40\?"):
        find_model("pointnet")
    for name in ("~nobody-here/model.safetensors", "x" * 300):
        with pytest.raises(InputError, match="neither a file nor one of the models"):
            find_model(name)


@pytest.mark.parametrize("name", NAMES)
def test_points_from_meshes_are_classified(name):
    entries = find_meshes(sample_meshes.FOLDER)
    points = torch.stack([sample_cloud(read_mesh(entry.path), 1024, 0) for entry in entries])
    assert np.mean(answers(name, points) == [entry.label for entry in entries]) > 0.8


def test_only_the_rotated_pointnet_keeps_its_accuracy_under_turns(shared):
    with np.load(shared / "data/modelnet40_points_test.npz") as data:
        points, labels = data["points"][::12], data["classes"][data["labels"][::12]]
    torch.manual_seed(0)
    turned = rotate_randomly(torch.tensor(points).float(), "up")
    assert np.mean(answers("pointnet-modelnet40-rotated", turned) == labels) > 0.8
    assert np.mean(answers("pointnet-modelnet40", turned) == labels) < 0.6


@pytest.mark.parametrize("name", NAMES)
def test_the_card_tells_the_truth_about_three_hard_classes(name, shared):
    with np.load(file := shared / "data/modelnet40_points_test.npz") as data:
        points, labels = data["points"].astype(float), data["classes"][data["labels"]]
    for label in ("cup", "flower_pot", "radio"):
        right, total = read_card(find_model(name)).per_class[label]
        # Some networks depend on the order of the points, so this takes the card's order.
        shapes = map(Mesh.from_points, points[labels == label])
        found = answers(name, [to_cloud(file, shape, 1024, "z", seed=0) for shape in shapes])
        assert (np.sum(found == label), len(found)) == (pytest.approx(right, abs=1), total)


@pytest.mark.parametrize("card", ON_MESHES, ids=lambda card: card.name)
def test_a_mesh_model_has_a_complete_card_and_takes_the_samples_unchanged(card):
    total, floor, faces, credit = MESH_DATA[card.name.partition("-")[2]]
    assert (card.total, card.faces, card.size, card.warnings) == (total, faces, "compact", ())
    assert card.accuracy >= floor and credit in card.data and card.differences
    assert card.command.startswith(f"meshwb train {card.architecture} ")
    assert find_model(card.name).stat().st_size <= 2e6
    victim, entries = load_victim(find_model(card.name)), find_meshes(sample_meshes.FOLDER)
    meshes = {entry.label: read_mesh(entry.path) for entry in entries}
    assert all(victim.preprocess_mesh(mesh) is mesh for mesh in meshes.values())
    if known := [label for label in meshes if label in card.classes and faces == 2000]:
        assert np.mean(answers(card.name, [meshes[label] for label in known]) == known) >= 0.8


def test_the_shrec11_cards_tell_the_truth_about_their_weakest_classes(shared, tmp_path):
    cards = [card for card in ON_MESHES if card.name.endswith("shrec11")]
    weakest = {card.name: min(card.per_class, key=card.per_class.get) for card in cards}
    with tarfile.open(shared / "data/shrec11.tar.xz") as archive:
        for member in archive:
            if any(f"/{label}/test/" in member.name for label in weakest.values()):
                archive.extract(member, tmp_path, filter="data")
    assert cards
    for card in cards:
        label = weakest[card.name]
        paths = tmp_path.glob(f"**/{label}/test/*.obj")
        found = answers(card.name, [read_and_prepare(path, PrepareSettings()) for path in paths])
        assert (np.sum(found == label), len(found)) == card.per_class[label]
