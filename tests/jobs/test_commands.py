import os
import subprocess
import sys

import numpy as np
import pytest

from meshwb.core.repair.config import PrepareSettings
from meshwb.workbench.jobs import actions
from meshwb.workbench.jobs.worker.launch import worker_status
from meshwb.workbench.workspace import library
from meshwb.workbench.workspace.db.runs import get_run, list_runs
from meshwb.workbench.workspace.live import read_live
from meshwb.workbench.workspace.results import read_curves
from meshwb.workbench.workspace.sessions import save_session
from meshwb.workbench.workspace.store import Workspace
from tests.jobs.support import (
    CLASSES,
    DEEP,
    TALL,
    TINY_FLAGS,
    WIDE,
    command,
    finished,
    queue,
    until,
    write_egg,
)


def test_queue_commands_import_nothing_heavy(quiet):
    script = (
        "import sys, meshwb.workbench.cli.app;"
        "print({'torch', 'numba', 'scipy', 'igl', 'trimesh', 'textual'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_workspace_is_named_before_or_after_the_command(quiet, victim, meshwb, tmp_path):
    other = Workspace.open(tmp_path / "other")
    queue(other, victim, write_egg(tmp_path / "egg.obj"))
    assert meshwb("jobs", "--json").json == {"worker": None, "runs": []}
    for order in (["--workspace", other.root, "jobs"], ["jobs", "--workspace", other.root]):
        [run] = meshwb(*order, "--json").json["runs"]
        assert (run["id"], run["state"], run["done"], run["total"]) == (1, "queued", 0, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "needs a terminal"),
        ("attack", "give a file"),
        ("attack missing.obj", "missing.obj"),
        ("attack samples --set steps", "KEY=VALUE"),
        ("attack --cases missing.csv", "missing.csv"),
        ("inspect missing.obj", "missing.obj"),
        ("predict", "either shapes or --cases"),
        ("wait 7", "no such run"),
        ("results last", "no such run"),
        ("evaluate first", "no run's number or name"),
        ("cancel", "--all"),
        ("retry", "--failed"),
        ("models show nobody", "nobody"),
        ("models remove ../meshwb", "not a model"),
        ("sessions --delete nobody", "no such session"),
        ("jobs --workspace /dev/null/below", "cannot be a workspace"),
    ],
)
def test_bad_input_gives_status_2_and_a_cause(quiet, meshwb, arguments, words):
    answer = meshwb(*arguments.split())
    assert (answer.status, answer.out) == (2, "") and words in answer.err


def test_the_queue_is_steered_from_the_command_line(quiet, victim, meshwb, tmp_path):
    egg = write_egg(tmp_path / "egg.obj")
    assert (
        meshwb("attack", egg, "--victim", victim, "--plan", "--seed", "0,1", "--json").json["jobs"]
        == 2
    )
    assert meshwb("attack", egg, "--victim", victim, "--detach").out == "1\n"
    assert meshwb("clone", "1", "--set", "seed=4", "--detach", "--json").json["runs"][0]["id"] == 2
    assert meshwb("diff", "1", "2", "--json").json["settings"] == {"seed": ["0", "4"]}
    assert meshwb("move", "last", "top", "--json").json == {"queue": [2, 1]}
    steps = {"pause": "paused paused", "resume 1": "paused queued", "cancel 2": "queued cancelled"}
    for arguments, states in steps.items():
        assert meshwb(*arguments.split()).status == 0
        assert " ".join(run.state for run in list_runs(quiet)) == states
    assert [line.split()[-1] for line in meshwb("log", "2", "--json").json] == [
        "paused",
        "cancelled",
    ]
    assert meshwb("wait", "2").status == meshwb("wait", "--timeout", "0").status == 1
    assert meshwb("delete", "1").status == 2
    assert meshwb("delete", "1", "2", "--yes").status == 0
    assert not list_runs(quiet) and not list(quiet.runs.iterdir())
    assert meshwb("wait").status == 0


def test_sessions_are_listed_and_deleted(quiet, meshwb):
    for name in ("paper", "thesis"):
        save_session(quiet, name, {})
    assert meshwb("sessions", "--delete", "paper", "--json").json == ["thesis"]


def test_inspect_describes_the_file_before_repair(quiet, meshwb, tmp_path):
    (tmp_path / "sheet.obj").write_text("v 0 0 0\nv 2 0 0\nv 2 3 0\nv 0 3 0\nf 1 2 3 4\n")
    found = meshwb("inspect", tmp_path / "sheet.obj", "--json").json
    assert [found[key] for key in ("vertices", "triangles", "area", "watertight")] == [
        4,
        2,
        6,
        False,
    ]


def test_predict_answers_in_order_and_fills_the_library(workspace, victim, meshwb, tmp_path):
    eggs = [write_egg(tmp_path / f"{i}.obj", radii) for i, radii in enumerate((TALL, WIDE, DEEP))]
    (bad := tmp_path / "bad.obj").write_text("v 0 0 0\n")
    answer = meshwb("predict", eggs[2], bad, *eggs, "--victim", victim, "--json")
    assert [row["label"] for row in answer.json] == ["deep", None, "very_tall", "wide", "deep"]
    assert answer.json[0]["mesh"] == str(eggs[2]) and answer.json[0]["probability"] > 0.9
    assert answer.status == 1 and "bad.obj" in answer.err
    assert meshwb("predict", bad, "--victim", victim).status == 2

    library.add_source(workspace, tmp_path, "predicted")
    first, *_, last = library.list_meshes(workspace, "predicted", str(victim))
    assert (first.health.triangles, first.prediction.label) == (128, "very_tall")
    assert last.problem and not last.health
    write_egg(eggs[0], WIDE)
    assert library.list_meshes(workspace, "predicted", str(victim))[0].prediction is None
    assert meshwb("predict", eggs[0], "--victim", victim, "--json").json[0]["label"] == "wide"


def test_names_stay_text_in_every_view_of_a_run(workspace, victim, meshwb, tmp_path):
    egg = write_egg(tmp_path / "[bold]'; DROP TABLE runs;\x1b[2J 椅子.obj")
    answer = meshwb("attack", egg, "--victim", victim, *TINY_FLAGS)
    name = meshwb("results", "--json").json["meshes"][0]["name"]
    for shown in (answer, meshwb("results", "--mesh", name), meshwb("log", "last")):
        assert shown.status == 0 and "\x1b" not in shown.out + shown.err
        assert "[bold]" in shown.out and "椅子" in shown.out
    assert meshwb("jobs", "--json").json["worker"] == worker_status(workspace).pid


def test_a_name_that_is_not_text_is_refused_by_name(quiet, victim, meshwb, tmp_path):
    egg = write_egg(tmp_path / os.fsdecode(b"caf\xe9.obj"))
    answer = meshwb("attack", egg, "--victim", victim)
    assert answer.status == 2 and "caf\\xe9.obj" in answer.err and "UTF-8" in answer.err


def test_results_are_copied_out_and_space_is_freed(workspace, victim, meshwb, tmp_path):
    run = finished(workspace, queue(workspace, victim, write_egg(tmp_path / "egg.obj")))
    assert meshwb("export", run.id, "--out", tmp_path).status == 2
    before = meshwb("disk", "--json").json
    after = meshwb("disk", "--free", "--json").json
    assert before["parts"]["prepared"] > after["parts"]["prepared"] == 0
    assert before["runs"][str(run.id)] == after["runs"][str(run.id)] > 0
    assert meshwb("export", run.id, "--out", tmp_path / "out").status == 0
    assert [file.name for file in (tmp_path / "out").glob("[!.]*")] == ["egg.obj"]


def test_preparing_ahead_fills_the_cache_that_attacks_use(workspace, victim, tmp_path):
    egg = write_egg(tmp_path / "egg.obj", seed=77)
    (tmp_path / "bad.obj").write_text("v 0 0 0\n")
    before = set(workspace.prepared.iterdir())
    run = finished(workspace, actions.prepare(workspace, [str(tmp_path)], PrepareSettings()))
    assert (run.state, run.completed, run.refused) == ("done", 1, 1)
    [cached] = set(workspace.prepared.iterdir()) - before
    made = cached.stat()
    assert finished(workspace, queue(workspace, victim, egg)).completed == 1
    assert set(workspace.prepared.iterdir()) == before | {cached}
    assert cached.stat().st_ino == made.st_ino


def test_a_checkpoint_is_imported_under_a_name(quiet, victim, meshwb, tmp_path):
    import torch
    from safetensors.torch import load_file

    torch.save(load_file(victim), tmp_path / "net.pth")
    (tmp_path / "names.txt").write_text("\n".join(CLASSES))
    adding = ["models", "add", tmp_path / "net.pth", "--name", "mine"]
    stated = ["--classes", tmp_path / "names.txt", "--set", "up=z", "--set", "normalisation=ball"]
    assert meshwb(*adding, "--set", "classes=3").status == 2
    assert meshwb(*adding, *stated).status == 0
    assert meshwb("models", "show", "mine", "--json").json["classes"] == list(CLASSES)
    assert "choose another name" in meshwb(*adding, *stated).err


def test_a_model_is_trained_through_the_queue(workspace, meshwb, tmp_path):
    labels = np.arange(24) % 3
    points = np.random.default_rng(0).normal(size=(24, 32, 3)) * (1 + 3 * np.eye(3))[labels, None]
    np.savez(tmp_path / "blobs.npz", points=points, labels=labels, classes=CLASSES)
    settings = ("--set=epochs=12", "--set=points=32", "--device=cpu", "--detach")
    answer = meshwb(
        "train", "pointnet", "--data", tmp_path / "blobs.npz", "--name", "blobs", *settings
    )
    run_id = int(answer.out)
    [live] = until(lambda: read_live(workspace, run_id))
    meshwb("pause")
    until(lambda: not get_run(workspace, run_id).running)
    meshwb("resume")
    answer = meshwb("wait", run_id)
    assert answer.status == 0 and "Accuracy" in answer.out
    curves = read_curves(workspace.run_folder(run_id))
    assert (curves["step"][0], curves["round"][-1]) == (live.curves["step"][0], 12)
    assert (np.diff(curves["step"]) > 0).all()
    [card] = [card for card in meshwb("models", "--json").json if card["name"] == "blobs"]
    assert 0 <= card["accuracy"] <= 1
    assert card["command"].startswith("meshwb train pointnet --name blobs --device cpu --data")
    assert meshwb("predict", write_egg(tmp_path / "egg.obj"), "--victim", "blobs").status == 0
    assert meshwb("models", "remove", "blobs").status == 0


def test_the_shell_completes_commands_and_values(quiet):
    def completions(line):
        asked = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        variables = os.environ | asked | {"_MESHWB_COMPLETE": "complete_bash"}
        return subprocess.check_output(command(), env=variables, text=True).split()

    assert completions("meshwb att") == ["attack"]
    assert completions("meshwb attack --preset pap")[0] == "paper"


def test_doctor_names_what_is_wrong(meshwb, tmp_path):
    (tmp_path / "meshwb.sqlite").write_text("no database at all " * 100)
    answer = meshwb("doctor", "--workspace", tmp_path, "--json")
    checks = {check["name"]: check for check in answer.json}
    assert answer.status == 1 and checks["engine"]["ok"] and "torch" in checks["engine"]["detail"]
    assert not checks["workspace"]["ok"] and "meshwb.sqlite" in checks["workspace"]["detail"]


def test_predict_counts_copies_of_a_shape_once(workspace, victim, meshwb, tmp_path):
    for number in range(4):
        write_egg(tmp_path / "copies" / "wide" / f"egg{number}.obj", WIDE)
    answer = meshwb("predict", tmp_path / "copies" / "wide", "--victim", victim)
    assert "4/4  100.0% [21, 100] over 1 distinct shape" in answer.err
