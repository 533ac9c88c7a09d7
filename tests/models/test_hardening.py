import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from torch import nn

from meshwb.core.attacks.pgd.config import PGD, PgdSettings
from meshwb.core.attacks.run import run_attack
from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.io.mesh_io import read_mesh, write_obj
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.models.cards import Card, find_model, read_card
from meshwb.models.checkpoints.io import write_checkpoint
from meshwb.models.custom import function_victim, mesh_victim, module_victim
from meshwb.models.hardening.adversaries import SmoothAdversary
from meshwb.models.hardening.batches import Batch
from meshwb.models.hardening.config import HardenSettings
from meshwb.models.hardening.harden import harden
from meshwb.models.loading import build_network, load_victim
from meshwb.models.registry import ARCHITECTURES
from meshwb.models.training import trainer
from meshwb.models.training.classifier import train
from meshwb.models.training.config import TrainSettings
from tests import toys
from tests.devices.marks import on_hardware
from tests.models.small_networks import use_few_centres
from tests.models.test_training import stop_at

CLASSES = ["deep", "wide"]
POINTS = 32
EXTENTS = np.array([(0.4, 1, 0.005), (1, 0.4, 0.08)])
"""The outline tells the classes apart, and so does the thickness, which a small shift changes."""


def plates(count, seed=0):
    labels = np.arange(count) % 2
    points = np.random.default_rng(seed).uniform(-1, 1, (count, POINTS, 3))
    return {"points": points * EXTENTS[labels, None], "labels": labels, "classes": CLASSES}


class Gauge(nn.Module):
    """A user's network that begins by relying on the thickness."""

    def __init__(self, channels=3):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.features = nn.Conv1d(channels, 16, 1)
            self.norm = nn.BatchNorm1d(16)
            self.head = nn.Linear(16, 2)
        with torch.no_grad():
            self.features.weight[0] = 4 * torch.eye(channels)[2, :, None]
            self.features.bias[0] = -0.1
            self.head.weight[:, 0] = torch.tensor([-2.0, 2.0])
            self.head.weight[:, 1:] *= 0.1
            self.head.bias[:] = torch.tensor([0.2, -0.2])

    def forward(self, clouds):
        return self.head(self.norm(self.features(clouds)).amax(2))


def wrap(module):
    return module_victim(module, CLASSES, up="z", points=POINTS, channels_first=True)


@pytest.fixture(scope="module")
def own():
    return wrap(Gauge())


def run(start, folder, arrays=None, listener=None, name="hard", device="cpu", **changes):
    if "data" not in changes:
        np.savez(folder / "plates.npz", **(arrays or plates(20)))
    given = {"data": folder / "plates.npz", "epochs": 1, "batch_size": 4, **changes}
    out = folder / f"{name}.safetensors"
    return harden(start, HardenSettings(**given), out, folder / "work", device, listener)


def robust_accuracy(own, budget):
    unseen = plates(20, seed=1)
    victim = own.on(toys.CPU)
    cases = [
        Case(Mesh.from_points(points), int(label), None, seed)
        for seed, (points, label) in enumerate(zip(unseen["points"], unseen["labels"], strict=True))
    ]
    recipe = PGD.presets["default"]
    proposals = run_attack(recipe, PgdSettings(steps=20), victim, cases, budget=budget)
    attacked = torch.tensor(np.stack([each.mesh.vertices for each in proposals])).float()
    return (victim.classify(attacked).argmax(1).numpy() == unseen["labels"]).mean()


@pytest.mark.parametrize(("against", "trades"), [("budget", 0), ("budget", 3), ("smooth", 0)])
def test_a_users_module_gains_on_shapes_that_it_never_saw(tmp_path, own, against, trades):
    original = deepcopy(own.module.state_dict())
    budget = Budget(linf=0.08)
    threat = {"budget": budget} if against == "budget" else {"deformation": 0.1}
    events = []
    changes = {"epochs": 15, "batch_size": 8, "learning_rate": 0.05, "trades": trades, **threat}
    result = run(own, tmp_path, plates(40), events.append, **changes)
    hardened = own.with_weights(tmp_path / "hard.safetensors")

    assert result.accuracy_before == result.card.accuracy == 1
    assert robust_accuracy(own, budget) <= 0.2
    assert robust_accuracy(hardened, budget) >= 0.8
    assert events[-1].accuracy == 1 and events[-1].adversarial_accuracy > 0.8
    assert any(event.adversarial_accuracy < event.accuracy for event in events)
    assert hardened.card == result.card and result.card.hardening.start == "Gauge"
    torch.testing.assert_close(own.module.state_dict(), original, rtol=0, atol=0)
    assert own.module.training and all(each.grad is None for each in own.module.parameters())
    assert not list((tmp_path / "work").iterdir())


def test_a_smooth_deformation_grows_to_its_limit_and_shrinks_on_shapes_that_fall():
    clean = MeshBatch.from_clouds(torch.tensor(plates(2)["points"]).float())
    batch = Batch(clean, torch.tensor([2, 0]), torch.arange(POINTS).expand(2, -1))
    adversary = SmoothAdversary(HardenSettings(data="shapes.npz", deformation=0.05), 3, toys.CPU)
    for _ in range(10):
        adversary.adapt(batch.rows, torch.tensor([True, False]))
    upwards = torch.tensor([0.0, 0, 1]).expand_as(clean.vertices)
    shifts = adversary(batch, lambda shifts: upwards, 1.0).vertices - clean.vertices
    assert shifts.square().sum(2).mean(1).sqrt().tolist() == pytest.approx([0.05, 0.005], rel=1e-2)
    assert (shifts[..., 2].mean(1) > 0).all() and not shifts[..., :2].any()


@pytest.mark.parametrize("against", ["smooth", "smooth+budget+corruptions"])
def test_a_paused_run_ends_as_an_unbroken_one(tmp_path, own, monkeypatch, against):
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_REPORTS", 0)
    changes = {"against": against, "epochs": 4}
    run(own, tmp_path, name="whole", **changes)
    with pytest.raises(KeyboardInterrupt):
        run(own, tmp_path, listener=stop_at(7), **changes)
    with pytest.raises(InputError, match="other settings or data"):
        run(own, tmp_path, plates(20, seed=2), **changes)
    run(own, tmp_path, listener=stop_at(7), **changes)
    whole = (tmp_path / "whole.safetensors").read_bytes()
    assert (tmp_path / "hard.safetensors").read_bytes() == whole


def test_the_weights_load_into_the_plain_module_and_into_no_other(tmp_path, own):
    run(own, tmp_path)
    path = tmp_path / "hard.safetensors"
    Gauge().load_state_dict(load_file(path))
    assert read_card(path).architecture == "module"
    with pytest.raises(InputError, match="only weights for the module Gauge"):
        load_victim(path)
    other = Gauge()
    other.spare = nn.Linear(1, 1)
    with pytest.raises(InputError, match=r"does not fit Gauge.*spare"):
        wrap(other).with_weights(path)
    with pytest.raises(InputError, match="not a hardened module"):
        own.with_weights(find_model("pointnet-modelnet40"))


def test_a_frozen_module_of_half_precision_with_normals_is_trained(tmp_path):
    module = Gauge(6).bfloat16().requires_grad_(False)
    arrays = plates(20)
    with pytest.raises(InputError, match="has no normals"):
        run(wrap(module), tmp_path, arrays)
    arrays["normals"] = np.broadcast_to([0.0, 0, 1], arrays["points"].shape)
    with torch.no_grad():
        run(wrap(module), tmp_path, arrays, against="smooth+budget+corruptions", epochs=3)
    weight = load_file(tmp_path / "hard.safetensors")["features.weight"]
    assert weight.dtype == torch.bfloat16 and weight.isfinite().all()
    assert not torch.equal(weight, module.features.weight)


def assert_every_matrix_changed(before, after):
    matrices = [key for key, value in before.items() if key.endswith("weight") and value.ndim > 1]
    assert matrices and before.keys() == after.keys()
    assert [key for key in matrices if torch.equal(before[key].half(), after[key].half())] == []


@pytest.mark.parametrize(
    "architecture", [name for name, record in ARCHITECTURES.items() if not record.takes_meshes]
)
@on_hardware
def test_every_point_network_is_fine_tuned(tmp_path, architecture, device, monkeypatch):
    use_few_centres(monkeypatch)
    card = Card(name="start", architecture=architecture, classes=CLASSES, points=POINTS)
    start = tmp_path / "start.safetensors"
    write_checkpoint(start, build_network(card).weights(), card.metadata())
    result = run(start, tmp_path, plates(6), device=device, batch_size=2, against="budget")
    assert result.card == read_card(tmp_path / "hard.safetensors")
    assert_every_matrix_changed(load_file(start), load_file(tmp_path / "hard.safetensors"))


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meshes")
    for name, extents in zip(CLASSES, [(0.4, 1, 0.4), (1, 0.5, 0.3)], strict=True):
        for number, split in enumerate(["train", "train", "test"]):
            mesh = toys.shaken(toys.sphere(1, extents), 0.01, number)
            write_obj(folder / name / split / f"{name}{number}.obj", mesh)
    return folder


@pytest.mark.parametrize(
    "architecture", [name for name, record in ARCHITECTURES.items() if record.takes_meshes]
)
@on_hardware
def test_every_mesh_network_is_fine_tuned(tmp_path, meshes, architecture, device):
    start = tmp_path / "start.safetensors"
    train(TrainSettings(architecture=architecture, data=meshes, epochs=1), start, tmp_path, device)
    changes = {"data": meshes, "device": device, "batch_size": 2, "epochs": 2}
    result = run(start, tmp_path, against="smooth+budget", **changes)
    assert sorted(shape.path.name for shape in result.held_out) == ["deep2.obj", "wide2.obj"]
    assert_every_matrix_changed(load_file(start), load_file(tmp_path / "hard.safetensors"))
    with pytest.raises(InputError, match="corruptions works only on point clouds"):
        run(start, tmp_path, against="corruptions", **changes)


def test_a_users_module_learns_from_meshes_as_meshes_or_as_points(tmp_path, own, meshes):
    class OnVertices(Gauge):
        def forward(self, vertices, faces):
            return super().forward(vertices.T[None])[0]

    for start in (own, mesh_victim(OnVertices(), CLASSES, up="z", faces=80)):
        run(start, tmp_path, data=meshes, batch_size=2)
        weights = load_file(tmp_path / "hard.safetensors")
        assert_every_matrix_changed(start.module.state_dict(), weights)


def disguise(points):
    """Reorder, turn, scale, move and round clouds."""
    return (3 * points[:, ::-1, [1, 2, 0]] + 0.5).astype(np.float32)


def test_it_is_not_tested_on_copies_of_its_training_shapes(tmp_path, own):
    test = plates(10, seed=1)
    test["points"][:2] = disguise(plates(20)["points"][:2])
    path = tmp_path / "other.npz"
    np.savez(path, **test)
    result = run(own, tmp_path, test_data=path)
    assert sorted(int(shape.path.name) for shape in result.held_out) == list(range(2, 10))
    assert result.card.total == 8 and "Left out 2 of the 10 test" in result.card.warnings[0]
    for path_of_cloud, label in result.held_out:
        assert label == CLASSES[int(path_of_cloud.name) % 2] and read_mesh(path_of_cloud).is_cloud

    test["points"] = disguise(plates(20)["points"][:10])
    np.savez(path, **test)
    with pytest.raises(InputError, match=r"10 of the 10 test shapes are .* of plates\.npz"):
        run(own, tmp_path, test_data=path)
    hardened = own.with_weights(tmp_path / "hard.safetensors")
    with pytest.raises(InputError, match="10 of the 10 test shapes are training shapes of hard"):
        run(hardened, tmp_path, plates(20, seed=3), name="harder", test_data=path)


def test_it_is_not_tested_on_the_data_that_the_starts_card_names(tmp_path):
    start = find_model("pointnet-modelnet40")
    arrays = {**plates(6), "classes": ["Chair", "night stand"]}
    data = tmp_path / "modelnet40_points_train.npz"
    np.savez(data, **arrays)
    with pytest.raises(InputError, match="is what pointnet-modelnet40 was trained on"):
        run(start, tmp_path, data=data)
    assert "may have been trained on the held-out" in run(start, tmp_path, arrays).card.warnings[0]

    beside = tmp_path / "modelnet40_points_test.npz"
    np.savez(beside, **{**arrays, "points": plates(6, seed=1)["points"]})
    result = run(start, tmp_path, data=data)
    assert {shape.path.parent for shape in result.held_out} == {beside}
    assert set(result.card.per_class) == {"chair", "night_stand"}
    assert "accuracies do not cover: airplane" in result.card.warnings[0]


def test_what_cannot_be_hardened_is_refused(tmp_path, own):
    black_box = function_victim(lambda clouds: np.full((len(clouds), 2), 0.5), CLASSES, up="z")
    with pytest.raises(InputError, match="gives no gradient"):
        run(black_box, tmp_path)
    with pytest.raises(InputError, match="is an imitator"):
        run(find_model("meshcnn-shrec11-imitator"), tmp_path)
    with pytest.raises(InputError, match="has classes that Gauge lacks: flat"):
        run(own, tmp_path, {**plates(8), "classes": ["deep", "flat"]})


@pytest.mark.parametrize(
    "given",
    [
        {"budget": {"drop": 10}},
        {"budget": {"linf": 0}},
        {"budget": {"linf": 0.02}, "against": "smooth"},
        {"budget": {"linf": 0.02}, "deformation": 0.01},
    ],
)
def test_settings_that_would_have_no_effect_are_refused(given):
    with pytest.raises(ValidationError):
        HardenSettings(data="shapes.npz", **given)


def test_the_settings_import_no_torch():
    program = "import sys, meshwb.models.hardening.config; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
