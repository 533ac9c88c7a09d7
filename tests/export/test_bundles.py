import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from meshwb.workbench.export.anonymize import hide_folders
from meshwb.workbench.reports.summary import summarise
from meshwb.workbench.workspace.db.runs import get_run, has_runnable_work, list_items, list_runs
from meshwb.workbench.workspace.results import read_result
from meshwb.workbench.workspace.store import Workspace
from tests.jobs.support import queue, write_egg
from tests.jobs.threads import work_off


@pytest.fixture
def export(meshwb, quiet, origin, tmp_path, victim):
    shutil.copy(victim, tmp_path)  # import finds a model that lies beside the bundle

    def export(run, workspace=origin):
        out = tmp_path / "run.zip"
        options = ["--format", "bundle", "--out", out, "--workspace", workspace.root]
        assert meshwb("export", run, *options).status == 0
        return out

    return export


def files_of(folder):
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    return files | {"result.json": hide_folders(json.loads(files["result.json"]))}


def test_a_run_arrives_whole_once_and_can_be_judged_again(meshwb, quiet, origin, export):
    bundle = export(1)
    assert meshwb("import", bundle, "--json").json == [{"id": 1, "was": 1, "added": 2}]
    assert meshwb("import", bundle, "--json").json == [{"id": 1, "was": 1, "added": 0}]
    assert summarise(quiet, 1) == summarise(origin, 1) and len(list_runs(quiet)) == 1
    for here, there in zip(list_items(quiet, 1), list_items(origin, 1), strict=True):
        hidden = hide_folders({"path": there.path, "cause": there.cause})
        assert (here.path, here.cause) == (hidden["path"], hidden["cause"])
        assert (here.state, here.verdict) == (there.state, there.verdict)
        assert not there.folder or files_of(here.folder) == files_of(there.folder)
    assert get_run(quiet, 1).spec.out is None and not has_runnable_work(quiet)

    report = bundle.with_name("report.md")
    assert meshwb("report", 1, "--format", "markdown", "--out", report).status == 0
    assert "iso" in report.read_text()
    assert meshwb("evaluate", 1, "--detach").status == 0
    work_off(quiet)
    assert summarise(quiet, 2) == summarise(origin, 2)
    assert meshwb("import", bundle, "--workspace", origin.root, "--json").json[0]["added"] == 0


def test_an_evaluation_brings_its_attack_under_new_numbers(meshwb, quiet, victim, export, tmp_path):
    queue(quiet, victim, write_egg(tmp_path / "own.obj"))
    imported = meshwb("import", export(2), "--json").json
    assert [(each["was"], each["id"]) for each in imported] == [(1, 2), (2, 3)]
    assert get_run(quiet, 3).spec.run == 2
    item = list_items(quiet, 3)[0]
    assert Path(item.path) == list_items(quiet, 2)[0].folder
    assert read_result(item.folder).provenance.attack.run == 1


def test_a_later_bundle_completes_an_earlier_one(meshwb, quiet, origin, export, tmp_path):
    early = Workspace.open(shutil.copytree(origin.root, tmp_path / "early"))
    with early.db.write() as database:
        database.execute("UPDATE items SET state = 'pending' WHERE run = 1 AND number = 1")
    meshwb("import", export(1, early))
    assert (get_run(quiet, 1).state, get_run(quiet, 1).done) == ("cancelled", 2)
    assert meshwb("import", export(1), "--json").json == [{"id": 1, "was": 1, "added": 1}]
    assert summarise(quiet, 1) == summarise(origin, 1)


def test_the_first_releases_runs_travel_and_a_missing_model_is_named(meshwb, export, tmp_path):
    released = Path(__file__).parents[1] / "workspace" / "format_1"
    old = Workspace.open(shutil.copytree(released, tmp_path / "old"))
    with old.db.write() as database:
        database.execute("UPDATE runs SET victim_digest = 'no model has this'")
    answer = meshwb("import", export(2, old))
    assert answer.status == 0 and "is not here" in answer.err
    assert meshwb("results", 2).status == 0


def test_a_bundle_that_was_unpacked_or_packed_again(meshwb, export, tmp_path):
    shutil.unpack_archive(export(1), tmp_path / "around" / "run")
    assert meshwb("import", tmp_path / "around" / "run", "--json").json[0]["added"] == 2
    again = shutil.make_archive(tmp_path / "again", "gztar", tmp_path / "around")
    assert meshwb("import", again, "--workspace", tmp_path / "new", "--json").json[0]["added"] == 2


def changed(name, change):
    def apply(files):
        document = json.loads(files[name])
        change(document)
        files[name] = json.dumps(document)

    return apply


def arrays(save, **content):
    def apply(files):
        with np.load(io.BytesIO(files[ARRAYS])) as saved:
            save(file := io.BytesIO(), **{**saved, **content})
        files[ARRAYS] = file.getvalue()

    return apply


MANIFEST, RESULT, ARRAYS = "bundle.json", "runs/1/wide/result.json", "runs/1/wide/arrays.npz"
NO_DRAWS = {"hits": 0, "draws": 0, "probabilities": [1, 0, 0]}
NO_ANGLES = {"transform": "tilt", "axis": "", "positions": [], "hits": [], "probabilities": []}
NO_ANGLES |= {"worst_position": 0, "worst_hits": 0, "worst_draws": 8}


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda files: files.pop(MANIFEST), "is no bundle"),
        (lambda files: files.update({MANIFEST: "[1"}), "bundle.json is damaged"),
        (lambda files: files.pop(ARRAYS), "runs/1/wide is damaged"),
        (lambda files: files.update({"../outside.json": "{}"}), "outside"),
        (changed(MANIFEST, lambda m: m.update(format=2)), "newer meshwb"),
        (changed(RESULT, lambda r: r.update(format=2)), "newer meshwb"),
        (changed(MANIFEST, lambda m: m["runs"][0]["spec"].update(new=1)), "upgrade meshwb"),
        (changed(MANIFEST, lambda m: m["runs"][0]["items"][0].update(name="../x")), "items.0.name"),
        (changed(MANIFEST, lambda m: m["runs"][0]["items"][0].update(name="WIDE")), "one name"),
        (changed(RESULT, lambda r: r.update(name="../x")), "runs/1/wide is damaged"),
        (changed(RESULT, lambda r: r.update(classes=["wide"])), "runs/1/wide is damaged"),
        (changed(RESULT, lambda r: r["verdict"]["distortion"].update(dc=np.nan)), "is damaged"),
        (changed(RESULT, lambda r: r["verdict"].update(as_points=NO_DRAWS)), "is damaged"),
        (changed(RESULT, lambda r: r.update(sweep=NO_ANGLES)), "is damaged"),
        (changed(MANIFEST, lambda m: m["runs"][0]["spec"]["settings"].update(steps="x")), "steps"),
        (arrays(np.savez, points=np.array([{}], object)), "runs/1/wide is damaged"),
        (arrays(np.savez, points=np.zeros((64, 2))), "runs/1/wide is damaged"),
        (arrays(np.savez, influence=np.zeros(3)), "runs/1/wide is damaged"),
        (arrays(np.savez, cloud=np.array([["x", "y", "z"]])), "runs/1/wide is damaged"),
        (arrays(np.savez, parent_faces=np.zeros(5, int)), "runs/1/wide is damaged"),
        (arrays(np.savez, origins=np.full(66, -2)), "runs/1/wide is damaged"),
        (arrays(np.savez, map_bend=np.zeros(5)), "runs/1/wide is damaged"),
        (arrays(np.savez, path_walks=np.array([[0, 66]])), "runs/1/wide is damaged"),
        (lambda files: files.update({"runs/1/wide/curves.csv": "loss\n1\n"}), "wide is damaged"),
        (arrays(np.savez_compressed, points=np.zeros((10**5, 3))), "runs/1/wide is damaged"),
    ],
)
def test_a_bad_bundle_is_refused_and_leaves_nothing(meshwb, quiet, export, damage, cause):
    with zipfile.ZipFile(bundle := export(1)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    damage(files)
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    answer = meshwb("import", bundle)
    assert answer.status == 2 and "run.zip" in answer.err and cause in answer.err
    assert not list_runs(quiet) and [file.name for file in quiet.runs.iterdir()] in ([], [".lock"])


def test_a_run_of_plug_ins_that_are_not_here_can_be_used(meshwb, quiet, origin, export, tmp_path):
    with origin.db.write() as database:
        theirs = "json_set(spec, '$.attack', 'theirs', '$.defense', 'shield', '$.settings.own', 1)"
        database.execute(f"UPDATE runs SET spec = {theirs} WHERE id = 1")
    assert meshwb("import", export(1)).status == 0
    assert meshwb("results", 1).status == meshwb("evaluate", 1, "--detach").status == 0
    assert meshwb("report", 1, "--out", report := tmp_path / "report.md").status == 0
    assert "theirs" in report.read_text()


def test_a_damaged_result_is_named_before_it_travels(meshwb, origin, tmp_path):
    np.savez(origin.result_folder(1, "wide") / "arrays.npz", points=np.zeros(3))
    options = ["--format", "bundle", "--workspace", origin.root, "--out", tmp_path / "run.zip"]
    answer = meshwb("export", 1, *options)
    assert answer.status == 2 and "wide/arrays.npz: is damaged" in answer.err
    assert not (tmp_path / "run.zip").exists()


def test_a_setting_of_another_release_does_not_keep_a_run_out(meshwb, origin, export):
    with origin.db.write() as database:
        database.execute("UPDATE runs SET spec = json_set(spec, '$.settings.old', 1) WHERE id = 1")
    assert meshwb("import", export(1), "--json").json[0]["added"] == 2


def test_a_bundle_past_the_size_limit_is_refused(meshwb, export, monkeypatch):
    monkeypatch.setattr("meshwb.core.io.limits.MAX_ARCHIVE_BYTES", 1000)
    assert "over the limit of 1,000 unpacked bytes" in meshwb("import", export(1)).err


def test_a_bundle_replaces_only_a_bundle(meshwb, origin, tmp_path):
    (paper := tmp_path / "paper.zip").write_text("a year's work")
    options = ["--format", "bundle", "--workspace", origin.root, "--out"]
    assert meshwb("export", 1, *options, paper).status == 2
    assert paper.read_text() == "a year's work"
    assert meshwb("export", 1, *options, tmp_path).status == 0
    assert zipfile.is_zipfile(tmp_path / "run-1.zip")


def test_a_defences_weights_are_hidden_and_a_class_name_is_not():
    defense = "dup-net:weights=/home/ada/w.safetensors,k=2"
    document = {"spec": {"defense": defense}, "command": f"x --defense {defense}", "label": "/a/b"}
    hidden = hide_folders(document)
    assert "ada" not in json.dumps(hidden) and hidden["label"] == "/a/b"
    assert hidden["command"].endswith("/w.safetensors,k=2") and hide_folders(hidden) == hidden
