"""Runs' names and ranges, in every command that takes a run."""

import json

import pytest

from meshwb.core.errors import InputError
from meshwb.workbench.workspace.db.runs import get_run, list_runs
from meshwb.workbench.workspace.run_selection import rename_runs, select_run, select_runs
from meshwb.workbench.workspace.store import Workspace
from tests.reports import fabric

AWKWARD = "Ours, no [bend] 100%_Ä'"


@pytest.fixture
def three(workspace, shapes):
    """Three finished attacks, of which the second has a name."""
    for steps in (10, 20, 30):
        fabric.queue(workspace, shapes / "bowl", steps=steps, run_name=AWKWARD * (steps == 20))
    fabric.work(workspace)
    return workspace


def ids(workspace, *texts):
    return [run.id for run in select_runs(workspace, texts)]


def queue_order(workspace):
    return [run.id for run in list_runs(workspace) if not run.finished]


def test_ids_ranges_and_names_select_runs(three):
    rename_runs(three, "two words", [3])
    assert ids(three, "3-2", "1") == [2, 3, 1]
    assert ids(three, "1, 3 2") == [1, 3, 2]
    assert ids(three, "ALL") == ids(three, "0-99") == [1, 2, 3]
    assert ids(three, AWKWARD.upper().replace("Ä", "A\u0308")) == [2]
    assert ids(three, "Two Words,1", "last") == [3, 1]
    with pytest.raises(InputError, match="two words"):
        ids(three, "two-words")
    with pytest.raises(InputError, match="3 runs"):
        select_run(three, "1-3")


@pytest.mark.parametrize(
    "name", ["7", "3-4", "1, 2", "Last", "all/1", "-x", "lab:1", "a\nb", "x" * 81, AWKWARD.lower()]
)
def test_a_name_that_is_ambiguous_or_taken_queues_nothing(three, shapes, meshwb, name):
    answer = meshwb("attack", shapes, "--victim=toy", f"--run-name={name}", "--detach")
    assert answer.status == 2 and "the name" in answer.err
    assert len(list_runs(three)) == 3


def test_a_sweep_shares_its_name_and_one_row(workspace, shapes, meshwb):
    meshwb("attack", shapes, "--victim=toy", "--seed=0,1", "--run-name=iso", "--detach")
    meshwb("rename", "iso", "Mine")
    fabric.work(workspace)
    assert [get_run(workspace, run).name for run in (1, 2)] == ["Mine/1", "Mine/2"]
    assert ids(workspace, "mine/2") == [2]
    meshwb("evaluate", "mine", "--defense=sor", "--detach")
    fabric.work(workspace)
    lines = json.loads(meshwb("report", "mine", "3-4", "--json").out)["lines"]
    rates = [line for line in lines if line.get("metric") == "success" and line["p"] is None]
    assert [(line["row"].split(", ")[-1], line["seeds"]) for line in rates] == [("Mine", 2)] * 2


def test_a_name_is_changed_cleared_and_freed_by_deletion(three, meshwb):
    assert meshwb("rename", "1", AWKWARD).status == 2
    meshwb("delete", AWKWARD, "--yes")
    assert meshwb("rename", "1", AWKWARD).status == 0
    assert AWKWARD in meshwb("jobs").out
    assert [run["id"] for run in meshwb("jobs", "2-3", "--json").json["runs"]] == [3]
    meshwb("rename", AWKWARD, "--clear")
    assert "NAME" not in meshwb("jobs").out


def test_a_training_has_a_name_apart_from_its_model(workspace, shapes, meshwb):
    meshwb("train", "pointnet", "--data", shapes, "--name=net", "--run-name=first try", "--detach")
    run = select_run(workspace, "first try")
    assert (run.name, run.model) == ("first try", "net")


def test_the_commands_that_read_runs_take_ranges(three, meshwb, tmp_path):
    shown = json.loads(meshwb("results", "1-2", "--json").out)["runs"]
    assert [run["name"] for run in shown] == ["", AWKWARD]
    assert json.loads(meshwb("results", AWKWARD, "--json").out)["id"] == 2
    assert len(json.loads(meshwb("results", "1-3", "--mesh=m0", "--json").out)["runs"]) == 3
    assert json.loads(meshwb("diff", "1-3", "--json").out)["settings"]["steps"] == [
        "10",
        "20",
        "30",
    ]
    assert meshwb("export", "2-3", "--out", tmp_path / "out").status == 0
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/m0.obj")) == ["run-2", "run-3"]


def test_the_commands_of_the_queue_take_ranges(three, meshwb):
    meshwb("clone", "1-3", "--set=seed=1", "--detach")
    meshwb("clone", AWKWARD, "--detach")
    assert not get_run(three, 7).name
    for runs, place, order in [
        ("6-7", "top", [6, 7, 4, 5]),
        ("6-7", "up", [6, 7, 4, 5]),
        ("6-7", "down", [4, 6, 7, 5]),
        ("1-5", "up", [4, 6, 5, 7]),
        ("1-5", "bottom", [6, 7, 4, 5]),
    ]:
        assert meshwb("move", runs, place).status == 0
        assert queue_order(three) == order
    assert meshwb("pause", "1-5").status == 0, "a range leaves out the finished runs"
    assert [get_run(three, run).state for run in (4, 5, 6)] == ["paused", "paused", "queued"]
    assert meshwb("log", "4-5").out.count("paused") == 2
    assert meshwb("cancel", "all").status == 0
    meshwb("delete", "4-7", "--yes")
    assert len(list_runs(three)) == 3


def test_a_bundle_keeps_the_name_unless_it_is_taken(three, meshwb, tmp_path):
    meshwb("export", "1-2", "--format=bundle", "--out", tmp_path / "out")
    for taken in (False, True):
        other = Workspace.open(tmp_path / f"other-{taken}")
        meshwb("import", tmp_path / "out/run-1.zip", "--workspace", other.root)
        rename_runs(other, AWKWARD * taken, [1])
        assert meshwb("import", tmp_path / "out/run-2.zip", "--workspace", other.root).status == 0
        assert get_run(other, 2).name == ("" if taken else AWKWARD)
