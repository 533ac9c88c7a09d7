"""`meshwb harden` and `meshwb.harden`, on a module whose weakness is known."""

import runpy
import signal
from functools import partial

import numpy as np
import pytest
import torch

import meshwb as api
from meshwb.models.cards import read_card
from meshwb.workbench.cluster.plugins import bundle_plugins
from meshwb.workbench.jobs.messages import BatchFailure, DeviceCapacity
from meshwb.workbench.jobs.worker.executor import execute
from meshwb.workbench.workspace.db.runs import get_run, list_items
from meshwb.workbench.workspace.results import read_curves
from tests.jobs.threads import ThreadMachine, work_off

SOURCE = """
import meshwb
import torch


class Extents(torch.nn.Module):
    '''Tells the classes by their thickness, which small shifts change, and not by their outline.'''

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, 2)
        self.head.weight.data = torch.tensor([[0.0, 0, -1], [0, 0, 1]])
        self.head.bias.data = torch.tensor([0.045, -0.045])

    def forward(self, clouds):
        return 20 * self.head(clouds.amax(1) - clouds.amin(1))


net, classes = Extents(), ["wide", "deep"]
VICTIMS = {
    "extents": meshwb.module_victim(net, classes, up="z", points=32),
    "remote": meshwb.function_victim(
        lambda clouds: net(torch.tensor(clouds)).softmax(1), classes, up="z", points=32
    ),
}
"""
SETTINGS = {"linf": 0.05, "epochs": 8, "batch_size": 8, "learning_rate": 0.1, "audit_shapes": 2}
FLAGS = [f"--set={name}={value}" for name, value in SETTINGS.items()]


def make_clouds(count, seed=0):
    labels = np.arange(count) % 2
    extents = np.array([[1, 0.3, 0.01], [0.3, 1, 0.04]])[labels, None]
    return extents * np.random.default_rng(seed).uniform(-1, 1, (count, 32, 3)), labels


def write_clouds(path, count=40, seed=0, classes=("wide", "deep")):
    points, labels = make_clouds(count, seed)
    np.savez(path, points=points, labels=labels, classes=classes)
    return path


@pytest.fixture
def plugin(quiet, meshwb, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # The stages run in threads here.
    (file := tmp_path / "mine.py").write_text(SOURCE)
    assert meshwb("plugins", "add", file).status == 0
    return file


@pytest.fixture
def harden(plugin, meshwb, tmp_path):
    data = write_clouds(tmp_path / "plates.npz")
    return partial(meshwb, "harden", "--victim=extents", "--data", data, "--name=tough", *FLAGS)


def test_a_plugins_module_gains_and_is_used_by_name(quiet, harden, plugin, meshwb, tmp_path):
    assert harden("--detach").out == "1\n"
    assert "run 1 is training a model of this name" in harden().err
    work_off(quiet)

    [run] = meshwb("wait", 1, "--json").json["runs"]
    [robust] = run["robust"]
    assert (run["state"], run["total"], run["fooled"]) == ("done", 6, 0)
    assert (robust["threat"], robust["shapes"]) == ("linf=0.05", 2)
    assert (robust["before"], robust["after"], run["clean"]["change"]) == (0, 1, 0)
    assert "adversarial_accuracy" in read_curves(quiet.run_folder(1))
    assert "robust, linf=0.05" in meshwb("models", "show", "tough").out
    assert "a model of this name exists" in harden().err

    np.save(shape := tmp_path / "new.npy", make_clouds(2, seed=1)[0][1])
    audit = partial(meshwb, "audit", shape, "--victim=tough", "--set=linf=0.05", "--detach")
    audit()
    assert [bundle.plugin.file for bundle in bundle_plugins(get_run(quiet, 2))] == [plugin]
    work_off(quiet)
    assert [(item.label, item.state) for item in list_items(quiet, 2)] == [("deep", "not fooled")]

    model = quiet.models / "tough.safetensors"
    plugin.write_text(SOURCE.replace("20 *", "-20 *"))
    meshwb("plugins", "add", plugin)
    with pytest.raises(api.MeshwbError, match="answers differently since the code of extents"):
        api.harden(model, tmp_path / "plates.npz", path=tmp_path / "again.safetensors")
    meshwb("plugins", "remove", plugin)
    with pytest.raises(api.MeshwbError, match="extents, which no registered plug-in has"):
        api.harden(model, tmp_path / "plates.npz", path=tmp_path / "again.safetensors")


def test_a_paused_run_publishes_nothing_and_a_failed_audit_is_not_robust(quiet, harden, meshwb):
    stages = []

    def respond(request):
        name = request.items[0].name
        stages.append(request.stage)
        if stages == ["train", "prepare"]:
            meshwb("pause", 1)
        if name.startswith("after") and request.stage == "attack":
            return BatchFailure("error", "it broke")
        return execute(quiet, request)

    machine = ThreadMachine(respond, 1, {"cpu": DeviceCapacity()})
    harden("--detach")
    work_off(quiet, machine)
    assert get_run(quiet, 1).state == "paused"
    assert list(quiet.models.iterdir()) == []

    meshwb("resume", 1)
    work_off(quiet, machine)
    assert stages.count("train") == 1
    comparison = read_card(quiet.models / "tough.safetensors").comparison
    assert comparison.robust[0].after == 0
    assert any(text.startswith("After: Failed with an error") for text in comparison.warnings)
    assert meshwb("wait", 1).status == 1


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--victim=remote"], "remote: cannot be hardened"),
        (["--victim=pointnet-modelnet40"], "has classes that pointnet-modelnet40 lacks"),
        (["--victim=meshcnn-shrec11"], "--data: "),
        (["--test-data=plates.npz"], "--test-data: "),
        (["--set=against=budget+noise"], "against: must be"),
        (["--name=pointnet-modelnet40"], "a model of this name exists"),
        (["--set=defense=sor"], "audit the new model with the defence"),
        (["--set=against=smooth"], "against: against=smooth uses no budget"),
        (["--set=drop=10"], "set against=corruptions"),
    ],
)
def test_bad_input_is_refused_before_it_is_queued(harden, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    answer = harden(*flags)
    assert answer.status == 2
    assert message in " ".join(answer.err.split())


def test_copies_of_the_training_shapes_are_not_tested_on(quiet, harden, meshwb, tmp_path):
    harden("--test-data", write_clouds(tmp_path / "copy.npz", count=10), "--detach")
    work_off(quiet)
    assert "10 of the 10 test shapes are training shapes" in meshwb("wait", 1).err
    assert list(quiet.models.iterdir()) == []


def test_the_plan_has_a_time_that_grows_with_the_epochs_and_the_audit(quiet, meshwb, tmp_path):
    data = write_clouds(tmp_path / "things.npz", classes=("chair", "table"))

    def plan(*settings):
        return meshwb("harden", "--data", data, "--plan", "--json", *settings).json

    short = plan("--set=epochs=1", "--set=audit_shapes=1", "--set=linf=0.02")
    assert short["specs"][0]["name"] == "pointnet-modelnet40-hardened"
    assert short["specs"][0]["audits"][0]["budget"]["linf"] == 0.02
    for longer in (["--set=epochs=9", "--set=audit_shapes=1"], ["--set=epochs=1"]):
        assert plan(*longer, "--set=linf=0.02")["seconds"] > short["seconds"] > 0


def test_threats_join_in_any_order_and_the_up_axis_reaches_the_audits(harden):
    [spec] = harden("--set=against=budget+smooth", "--up=y", "--plan", "--json").json["specs"]
    assert spec["settings"]["against"] == "smooth+budget"
    assert [audit["prepare"]["up"] for audit in spec["audits"]] == ["y", "y"]


def test_python_returns_a_hardened_copy_of_a_module(plugin, tmp_path):
    victim = runpy.run_path(plugin)["VICTIMS"]["extents"]
    weights = victim.weights_digest()
    path = tmp_path / "tough.safetensors"
    with torch.no_grad():
        hardened = api.harden(victim, make_clouds(40), path=path, **SETTINGS)

    assert victim.weights_digest() == weights
    assert type(hardened.module) is type(victim.module)
    assert hardened.card.comparison.robust[0].change == 1
    assert victim.with_weights(path).weights_digest() == hardened.weights_digest() != weights
    with pytest.raises(api.InputError, match="must be a new file"):
        api.harden(victim, make_clouds(40), path=path)
