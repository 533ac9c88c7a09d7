import tarfile
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

from meshwb.core.attacks.types import Proposal
from meshwb.core.errors import InputError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.mesh import MeshVictim
from meshwb.models.cards import Card, ImitatorInfo, find_model, read_card, shipped_cards
from meshwb.models.checkpoints.digest import weights_digest
from meshwb.models.checkpoints.io import write_checkpoint
from meshwb.models.distill import calibration
from meshwb.models.distill.config import ImitateSettings
from meshwb.models.distill.train import imitate
from meshwb.models.loading import build_network, load_victim
from meshwb.models.walk.meshwalker import MeshWalker
from tests.toys import CPU, longest_axis, shaken, sphere, torus

KINDS = {
    "invariant": {},
    "upright": {"options": {"features": "upright", "walks": 4, "length": 33, "stride": 2}},
    "imitator": {"imitates": ImitatorInfo(name="victim", digest="")},
    "upright imitator": {
        "imitates": ImitatorInfo(name="victim", digest=""),
        "options": {"features": "upright", "walks": 4, "length": 24},
    },
    **{
        f"deep {features} imitator": {
            "imitates": ImitatorInfo(name="victim", digest=""),
            "options": {"features": features, "walks": 6, "length": 24}
            | {"width": 8, "depth": 2, "followed": 3},
        }
        for features in ("invariant", "upright")
    },
}


def card_of(**fields):
    options = {"features": "invariant", "walks": 4, "length": 24}
    usual = {"classes": tuple("abc"), "size": "compact", "faces": 320, "options": options}
    return Card(name="walker", architecture="meshwalker", **usual | fields)


def network_of(kind, device="cpu"):
    torch.manual_seed(0)
    return build_network(card_of(**KINDS[kind])).freeze().to(device)


def scores(network, *meshes, seeds=(1,), draws=2):
    return network(
        MeshBatch.from_meshes(meshes, CPU), BatchedRNG.from_seeds(seeds, "test", CPU), draws
    )


@pytest.mark.parametrize(("turn", "features"), [("any", "dxdydz"), ("none", "xyz")])
def test_the_published_size_has_the_published_parameters_and_learns(turn, features):
    options = MeshWalker.card_fields([torus()], "published", any_rotation=turn == "any")["options"]
    assert options["features"] == features
    classes = tuple(map(str, range(30)))
    network = MeshWalker(
        card_of(size="published", classes=classes, options=options | {"length": 9})
    )
    assert sum(weight.numel() for weight in network.parameters()) == 12_647_966
    streams, labels = BatchedRNG.from_seeds([1], "test", CPU), torch.tensor([3])
    network.loss(MeshBatch.from_meshes([torus()], CPU), streams, labels, 0.0)[0].backward()
    assert network.embed[0].weight.grad.abs().max() > 0


@pytest.mark.parametrize("kind", KINDS)
def test_only_upright_networks_see_a_turn_and_none_sees_size_or_place(kind):
    network, mesh = network_of(kind), shaken(torus(), 0.02)
    before = scores(network, mesh)
    assert torch.allclose(
        scores(network, mesh.with_vertices(3 * mesh.vertices + 1)), before, atol=1e-5
    )
    turned = mesh.with_vertices(mesh.vertices @ Rotation.from_rotvec([1, 2, 0.5]).as_matrix())
    assert torch.allclose(scores(network, turned), before, atol=1e-5) == ("upright" not in kind)


@pytest.mark.parametrize("kind", KINDS)
def test_an_answer_does_not_depend_on_its_batch(kind):
    network = network_of(kind)
    together = scores(network, sphere(3), torus(), seeds=[2, 1])
    assert torch.allclose(together[1], scores(network, torus())[0], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_at_the_vertices_matches_finite_differences(kind, device):
    network, device = network_of(kind, device).double(), torch.device(device)
    meshes = MeshBatch.from_meshes([shaken(sphere(1), 0.05)], device, torch.float64)
    walks = network.walk(meshes, BatchedRNG.from_seeds([1], "test", device), 1)
    assert torch.autograd.gradcheck(
        lambda vertices: network.read(meshes.with_vertices(vertices), walks),
        meshes.vertices.requires_grad_(),
        fast_mode=True,
        nondet_tol=1e-9,
    )


def test_an_answer_is_the_mean_of_its_walks_probabilities():
    network, meshes = network_of("invariant"), MeshBatch.from_meshes([torus()], CPU)
    walks = network.walk(meshes, BatchedRNG.from_seeds([1], "test", CPU), 1)
    singles = network.read(meshes, walks.transpose(1, 2)).exp()
    assert torch.allclose(network.read(meshes, walks).exp()[:, 0], singles.mean(1))


def test_the_card_gives_the_averaged_accuracy_and_says_so(shared, tmp_path):
    """Single walks score far lower, and are often mistaken for the figure that papers give."""
    path = find_model("meshwalker-shrec11")
    card, victim = read_card(path), load_victim(path)
    assert "averaged over 64 walks" in card.tested_on and card.total == 120
    with tarfile.open(shared / "data/shrec11.tar.xz") as archive:
        tests = [m for m in archive if "/test/" in m.name and m.name.endswith(".obj")]
        archive.extractall(tmp_path, tests, filter="data")
    files = sorted(tmp_path.rglob("*.obj"))[::2]
    meshes = MeshBatch.from_meshes([read_mesh(file).in_unit_ball() for file in files], CPU)
    labels = torch.tensor([card.classes.index(file.parents[1].name) for file in files])
    walks = victim.network.walk(meshes, BatchedRNG.from_seeds(range(len(files)), "test", CPU), 2)
    singles = victim.network.read(meshes, walks.flatten(1, 2)[:, :, None])
    averaged = (singles.exp().mean(1).argmax(1) == labels).float().mean()
    assert averaged == pytest.approx(card.accuracy, abs=0.05)
    assert (singles.argmax(2) == labels[:, None]).float().mean() < averaged - 0.05


def test_options_that_cannot_be_right_are_refused():
    with pytest.raises(InputError, match="bad walks"):
        build_network(card_of(options={"features": "invariant", "walks": 10**9, "length": 24}))


@pytest.fixture(scope="module")
def eggs(tmp_path_factory):
    """Unlabelled meshes, each longest along one axis, and a test split that must not be read."""
    folder, rng = tmp_path_factory.mktemp("eggs"), np.random.default_rng(0)
    for split in ("train", "test"):
        (folder / split).mkdir()
    for number in range(45):
        mesh = sphere(1, rng.uniform(0.4, 0.55, 3) + 0.5 * np.eye(3)[number % 3])
        trimesh.Trimesh(mesh.vertices, mesh.faces).export(folder / f"train/{number}.obj")
    (folder / "test/broken.obj").write_text("not a mesh")
    return folder


def imitated(victim, data, folder, listener=None, **settings):
    folder.mkdir(exist_ok=True)
    out, settings = folder / "imitator.safetensors", ImitateSettings(data=data, **settings)
    return imitate(victim, settings, out, folder, "cpu", listener, name="axis", digest="d1"), out


def test_an_imitator_learns_a_point_cloud_victim_from_counted_answers(eggs, tmp_path):
    asked, victim = [], replace(longest_axis(gain=5), points=64)

    def network(clouds, exact):
        asked.append(len(clouds))
        return victim.network(clouds, exact)

    card, out = imitated(replace(victim, network=network), eggs, tmp_path, queries=200)
    assert read_card(out) == card and not card.warnings
    assert (card.imitates.name, card.imitates.digest) == ("axis", "d1")
    assert card.imitates.queries == sum(asked)
    assert card.imitates.agreed >= 9 and card.imitates.asked == 10
    assert card.options["features"] == "upright"
    assert load_victim(out).classes == victim.classes


def test_a_stopped_imitation_ends_as_it_would_have_and_follows_a_victim_that_ignores_turns(
    eggs, tmp_path, monkeypatch
):
    def stop(progress):
        if progress.step == 2:
            raise KeyboardInterrupt

    victim = MeshVictim(network_of("invariant"), tuple("abc"), CPU, 80)
    settings = {"queries": 32, "meshes": 4}
    card, whole = imitated(victim, eggs, tmp_path / "whole", **settings)
    monkeypatch.setattr("meshwb.models.training.trainer.SECONDS_BETWEEN_REPORTS", 0)
    with pytest.raises(KeyboardInterrupt):
        imitated(victim, eggs, tmp_path / "parts", stop, **settings)
    resumed_card, resumed = imitated(victim, eggs, tmp_path / "parts", **settings)
    assert weights_digest(resumed) == weights_digest(whole) and resumed_card == card
    assert card.options["features"] == "invariant"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("imitator", [4.602, 0.47, -1.393]), ("upright imitator", [5.539, 1.29, -2.919])],
)
def test_an_imitator_whose_card_gives_no_shape_answers_as_it_was_stored(kind, expected):
    network = build_network(card_of(**KINDS[kind]))
    weights = {
        key: torch.arange(tensor.numel()).double().square().sin().view_as(tensor) / 4
        + key.endswith("_var")
        for key, tensor in network.weights().items()
    }
    found = scores(network.load_weights(weights).freeze(), shaken(torus(), 0.02), draws=1)
    assert found.flatten().tolist() == pytest.approx(expected, abs=2e-3)


def test_one_mesh_is_too_few_to_imitate_on(eggs, tmp_path):
    with pytest.raises(InputError, match="only one mesh"):
        imitated(longest_axis(), eggs / "train/0.obj", tmp_path)


def test_a_digest_follows_the_tensors_and_not_the_card(tmp_path):
    path = find_model("meshwalker-shrec11")
    tensors, copy = load_file(path), tmp_path / "copy.safetensors"
    write_checkpoint(copy, tensors, {"meshwb": "{}"})
    assert weights_digest(copy) == weights_digest(path)
    write_checkpoint(copy, tensors | {"scores.bias": tensors["scores.bias"] + 1e-3}, {})
    assert weights_digest(copy) != weights_digest(path)


def test_each_shipped_mesh_victim_has_an_imitator_of_its_very_weights():
    cards = {card.name: card for card in shipped_cards()}
    victims = [
        card for card in cards.values() if card.capabilities.takes_meshes and not card.imitates
    ]
    assert len(victims) >= 5
    for victim in victims:
        card = cards[f"{victim.name}-imitator"]
        assert card.imitates.name == victim.name and card.classes == victim.classes
        assert card.imitates.digest == weights_digest(find_model(victim.name))
        assert card.imitates.agreed > 0.75 * card.imitates.asked


def test_the_confidence_is_one_that_fools_all_the_meshes_at_once(monkeypatch):
    def attack(recipe, settings, victim, cases, **surrogates):
        return [Proposal((case.seed, settings.confidence)) for case in cases]

    def ask(trial):
        seed, confidence = trial if isinstance(trial, tuple) else (None, 0)
        fooled = confidence >= 3 or confidence == 1 + seed % 2 / 2 if confidence else False
        return torch.tensor([0.0, 1.0 if fooled else -1.0])

    monkeypatch.setattr(calibration, "run_attack", attack)
    assert calibration.calibrate_confidence(longest_axis(), ask, [torus()] * 11) == 3


@pytest.mark.parametrize(("meshes", "tried"), [(1, [2, 5, 12]), (6, [1, 2, 3, 5, 8, 12])])
def test_few_meshes_calibrate_among_few_confidences(meshes, tried, monkeypatch):
    seen = []

    def attack(recipe, settings, victim, cases, **surrogates):
        seen.append(settings.confidence)
        return [Proposal(case.mesh) for case in cases]

    def never_fooled(mesh):
        return torch.tensor([1.0, 0.0])

    monkeypatch.setattr(calibration, "run_attack", attack)
    assert calibration.calibrate_confidence(longest_axis(), never_fooled, [torus()] * meshes) == 12
    assert seen == tried
