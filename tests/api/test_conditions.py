"""Conditions, users' defences, mesh victims and imitators from Python."""

import pytest
import torch

import meshwb
from meshwb.core.attacks.registry import ATTACKS
from meshwb.workbench.workspace.results import read_result
from tests.jobs.support import CLASSES, TINY, TINY_FLAGS, write_eggs

PLUGIN = """
import meshwb
import torch

DEFENSES = {"widen": meshwb.OwnDefense(lambda cloud: cloud * torch.tensor([4, 1, 1]))}
"""


def reach(vertices, faces):
    corners = vertices[faces].flatten(0, 1)
    return 20 * (corners.amax(0) - corners.amin(0))


def test_python_and_the_queue_agree_under_every_condition(command, workspace, victim, egg):
    flags = "--defense=srs", "--robust=eot", "--scan", "--set=scan_views=3", "--target=wide"
    answer = command("attack", egg, "--victim", victim, *flags, *TINY_FLAGS, "--json")
    saved = read_result(workspace.result_folder(answer.json["runs"][0]["id"], "egg"))
    options = {"defense": "srs", "robust": "eot", "scan": True, "scan_views": 3, "target": "wide"}
    result = meshwb.attack(egg, victim, **options, **TINY)
    assert (result.verdict, result.sweep, result.threat) == (
        saved.verdict,
        saved.sweep,
        saved.threat,
    )

    bare = meshwb.evaluate(result, victim, defense="none", transform="none", scan=False)
    assert not bare.threat.judged and bare.sweep is None
    assert meshwb.evaluate(bare, victim, transform="none").threat.adaptive


def test_a_plugins_defence_works_by_name_also_for_a_black_box(command, victim, egg, tmp_path):
    (file := tmp_path / "guard.py").write_text(PLUGIN)
    assert command("plugins", "add", file).status == 0
    labels = [
        command("predict", egg, "--victim", victim, *flags, "--json").json[0]["label"]
        for flags in ([], ["--defense=widen"], ["--defense=none"])
    ]
    assert labels == ["very_tall", "wide", "very_tall"]
    blind = meshwb.function_victim(
        lambda c: torch.tensor(20 * (c.max(1) - c.min(1))).softmax(1), CLASSES, up="z", points=64
    )
    assert meshwb.predict(egg, blind, defense="widen").label == "wide"

    def ask_twice(problem):
        assert not problem.logits(problem.vertices.requires_grad_(), draws=2).requires_grad
        return problem.vertices

    result = meshwb.attack(egg, blind, attack=meshwb.black_box(ask_twice), defense="widen")
    assert (result.outcome, result.verdict.queries) == ("misclassified", 2)
    file.write_text(PLUGIN + "# edited")
    assert "has changed" in command("attack", egg, "--defense=widen").err


def test_a_plugin_keeps_a_name_that_we_took_later(command, egg, tmp_path, monkeypatch):
    (file := tmp_path / "old.py").write_text(
        "import meshwb\nATTACKS = {'noise': meshwb.black_box(lambda p: p.vertices * 2)}"
    )
    with monkeypatch.context() as earlier:
        earlier.delitem(ATTACKS, "noise")
        assert command("plugins", "add", file).status == 0
    assert command("plugins", "add", file).status == 0
    result = meshwb.attack(egg, attack="noise")
    assert result.mesh.ball[1] == pytest.approx(2 * result.clean.ball[1])


def test_ones_own_mesh_victim_faces_gradients_and_walks(egg, tmp_path):
    mine = meshwb.mesh_victim(reach, CLASSES, up="z", faces=500)
    assert meshwb.attack(egg, mine, attack="gradient", l2=3, steps=20).fooled
    with pytest.raises(meshwb.InputError, match=r"meshwb\.imitate"):
        meshwb.attack(egg, mine)
    write_eggs(tmp_path / "eggs", 3)
    file = meshwb.imitate(mine, tmp_path / "copy.safetensors", data=tmp_path / "eggs", queries=16)
    result = meshwb.attack(egg, mine, imitator=file, steps=2, l2=0.1)
    assert (result.threat.attack, result.threat.imitator) == ("walk", "copy")
    assert 0 < result.verdict.distortion.l2 <= 0.1001
    with pytest.raises(meshwb.InputError, match="shape"):
        meshwb.mesh_victim(reach, CLASSES[:2], up="z", faces=500)
