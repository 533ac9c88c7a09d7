"""What earlier releases stored opens whole, and its runs can be named.

Release 0.4.0 wrote the folder `release_0_4`: an attack, its evaluation, an audit, and its own
report and bundle. Only the absolute paths in it were replaced.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

from meshwb.workbench.export.bundle_import import import_bundle
from meshwb.workbench.workspace.db.runs import list_items, list_runs
from meshwb.workbench.workspace.results import check_result, read_result
from meshwb.workbench.workspace.run_selection import rename_runs, select_run
from meshwb.workbench.workspace.store import Workspace
from tests.jobs.conftest import meshwb  # noqa: F401
from tests.workspace.test_release_0_3 import contains

STORED = Path(__file__).with_name("release_0_4")


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "MESHWB_WORKSPACE", str(shutil.copytree(STORED / "workspace", tmp_path / "w"))
    )
    monkeypatch.setenv("MESHWB_PROCESSES", "0")
    return Workspace.open()


def test_its_results_keep_every_stored_value(old, meshwb):  # noqa: F811
    runs = list_runs(old)
    assert [(run.kind, run.state) for run in runs] == [
        ("audit", "done"), ("evaluate", "done"), ("attack", "done"),
    ]  # fmt: skip
    for run in runs:
        [item] = list_items(old, run.id)
        check_result(item.folder)
        stored = json.loads((item.folder / "result.json").read_text())
        assert contains(read_result(item.folder).model_dump(mode="json"), stored)
    assert meshwb("results", "all").status == 0
    assert old.database.read_bytes() == (STORED / "workspace/meshwb.sqlite").read_bytes()


def test_its_report_has_the_same_values(old, meshwb):  # noqa: F811
    def values(text):
        lines = csv.DictReader(text.splitlines())
        return {(x["row"], x["metric"], x["value"]) for x in lines if x["kind"] == "measured"}

    stored = values((STORED / "report.csv").read_text())
    assert len(stored) > 10
    assert stored <= values(meshwb("report", "1-2", "--format=csv").out)


def test_its_bundle_is_imported(workspace):
    [imported] = import_bundle(workspace, STORED / "attack.zip")
    assert (imported.added, imported.run.name) == (1, "")


@pytest.mark.parametrize("folder", ["format_1", "release_0_3/workspace", "release_0_4/workspace"])
def test_a_name_changes_nothing_else_and_keeps_the_format(folder, tmp_path):
    workspace = Workspace.open(shutil.copytree(STORED.parent / folder, tmp_path / "old"))

    def rows():
        return [
            list(map(tuple, workspace.db.read(f"SELECT * FROM {t}"))) for t in ("runs", "items")
        ]

    before = rows()
    rename_runs(workspace, "first", [1])
    assert select_run(Workspace.open(workspace.root), "first").id == 1
    assert rows() == before and workspace.db.read_format() == 1
