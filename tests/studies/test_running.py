"""What a study queues, and what it finds done."""

import os
import shutil
import subprocess
import sys

import pytest

from meshwb.workbench.jobs import actions
from meshwb.workbench.studies.catalogue import find_studies, recent_studies
from meshwb.workbench.studies.run import plan_studies, queue_studies, report_on_studies
from meshwb.workbench.studies.schema import StudyError
from meshwb.workbench.workspace.db.runs import get_run, list_items, list_runs
from tests.jobs.support import DEEP, WIDE, write_egg
from tests.jobs.threads import work_off
from tests.reports.fabric import finish, queue, work, write_set, write_victim

BASE = 'meshes = "shapes"\nvictim = "toy"\ncontrol = false\n'
DEFENDED = BASE + '[[evaluate]]\ndefense = ["none", "sor", "srs"]\n'


@pytest.fixture
def run(workspace, shapes):
    """Queue a study, and give the kind and the meshes of each new run."""

    def run(*texts, quick=False):
        files = [shapes.parent / f"study{number}.toml" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        run.studies = [find_studies(str(file), quick)[0] for file in files]
        plans = plan_studies(workspace, run.studies)
        new = [get_run(workspace, each) for each in queue_studies(workspace, plans)[0]]
        assert sum(step.to_queue for p in plans for step in p.steps) == sum(r.total for r in new)
        return [(r.kind, sorted(item.name for item in list_items(workspace, r.id))) for r in new]

    return run


ALL = [f"m{number}" for number in range(6)]


def test_one_attack_serves_its_evaluations_and_nothing_is_queued_twice(workspace, run):
    assert run(DEFENDED) == [("attack", ALL), ("evaluate", ALL), ("evaluate", ALL)]
    assert [get_run(workspace, n).spec.after for n in (2, 3)] == [1, 1]
    assert run(DEFENDED) == []
    work(workspace)
    assert run(DEFENDED) == []
    assert recent_studies(workspace) == [(run.studies[0].reference, False)]


def test_only_a_changed_or_new_mesh_is_done_again(workspace, shapes, run):
    run(DEFENDED)
    work(workspace)
    write_set(shapes, 7)
    write_set(shapes, 1, seed=1)
    os.utime(shapes / "cone/m1.obj", (1, 1))
    assert run(DEFENDED) == [(kind, ["m0", "m6"]) for kind in ("attack", "evaluate", "evaluate")]
    work(workspace, hits=0)
    [table] = report_on_studies(workspace, run.studies)[0].results
    success = table.rows[1].cells[2]
    assert (success.estimate.value, success.runs) == (pytest.approx(5 / 7), [2, 5])
    assert not any(note.is_flag for note in table.notes)


def test_a_changed_model_is_attacked_again_and_a_changed_judge_only_judges(workspace, run):
    write_victim(workspace, "other")
    text = BASE + '[evaluate]\nvictim = ["toy", "other"]\n'
    run(text)
    work(workspace)
    write_victim(workspace, "other", version=1)
    assert run(text) == [("evaluate", ALL)]
    write_victim(workspace, version=1)
    assert run(text) == [("attack", ALL), ("evaluate", ALL)]


def test_work_is_shared_with_other_studies_and_plain_runs(workspace, shapes, run):
    finish(workspace, queue(workspace, shapes / "bowl", steps=56, device="cpu"), [32, 32])
    assert run(BASE, DEFENDED + "\n[[grid]]\nseed = [0, 1]\nevaluate = []") == [
        ("attack", ["m1", "m2", "m4", "m5"]),
        ("attack", ALL),
    ]
    assert run(BASE + "steps = [56, 57]") == [("attack", ALL)]


def test_a_sample_is_spread_over_classes_and_grows_by_adding(run):
    text = BASE + "sample = 5\nquick.sample = 3"
    [(_, first)], [(_, more)] = run(text, quick=True), run(text)
    assert {int(name[1]) % 3 for name in first} == {0, 1, 2}
    assert len(more) == 2 and not set(first) & set(more)


def test_an_attack_in_two_grids_takes_the_larger_sample(run):
    grids = '[[grid]]\nevaluate.defense = "sor"\n[[grid]]\nsample = 2'
    assert run(BASE + grids) == [("attack", ALL), ("evaluate", ALL)]


def test_failed_cancelled_and_deleted_work_is_done_again_but_not_refused(workspace, shapes, run):
    run(DEFENDED)
    finish(workspace, 1, [32, 32, "failed", "refused"])
    for number in (1, 2, 3):
        actions.cancel(workspace, number)
    shutil.rmtree(workspace.result_folder(1, "m0"))
    again = ["m0", "m1", "m2", "m5"]
    assert run(DEFENDED) == [("attack", again), *[("evaluate", again), ("evaluate", ["m3"])] * 2]


def test_a_case_list_whose_target_changed(workspace, shapes, run):
    text = 'cases = "cases.csv"\nvictim = "toy"\ncontrol = false'
    for target, expected in (("vase", ["m0", "m1"]), ("Lamp", ["m1"]), ("lamp", None)):
        rows = f"shapes/bowl/m0.obj,bowl,vase\nshapes/cone/m1.obj,cone,{target}"
        (shapes.parent / "cases.csv").write_text(f"mesh,label,target\n{rows}")
        assert run(text) == ([("attack", expected)] if expected else [])
        work(workspace)


def test_a_setting_goes_to_the_attacks_that_have_it(workspace, run):
    assert len(run(BASE + 'attack = ["iso", "knn"]\nhandles = [16, 32]')) == 3


def test_noise_is_matched_to_each_attack_by_default(workspace, run):
    text = 'meshes = "shapes"\nvictim = "toy"\nsteps = [5, 9]'
    assert len(run(text)) == 4
    assert [get_run(workspace, n).spec.settings.like for n in (2, 4)] == ["1", "3"]
    work(workspace)
    assert run(text) == []


def test_noise_is_judged_under_the_defence_that_its_attack_worked_through(workspace, run):
    text = 'meshes = "shapes"\nvictim = "toy"\ndefense = ["none", "sor"]'
    assert [kind for kind, _ in run(text)] == ["attack"] * 4 + ["evaluate"]
    work(workspace)
    assert run(text) == []
    [table] = report_on_studies(workspace, run.studies)[0].results
    assert [row.labels[1:] + tuple(row.cells[0].runs) for row in table.rows] == [
        ("none", "iso", 1),
        ("none", "noise as large as iso", 2),
        ("sor", "iso", 3),
        ("sor", "noise as large as iso", 5),
    ]


def test_a_missing_imitator_is_trained_once_before_its_attacks(workspace, run):
    text = 'meshes = "shapes"\nvictim = "toy"\nattack = "walk"\nseed = [0, 1]'
    assert len(run(text)) == 4
    assert [(r.kind, r.spec.after) for r in list_runs(workspace)] == [
        ("imitate", None),
        *[("attack", after) for after in (1, 2, 1, 4)],
    ]
    assert run(text) == []


def test_a_report_before_the_runs_flags_them_and_quotes(workspace, shapes):
    table = '[[table]]\ncolumns = "judge_defense"\nsource = "Them"\n'
    quoted = 'quoted = [["judge_defense", "success"], ["sor", "85.42%"]]'
    (file := shapes.parent / "s.toml").write_text(DEFENDED + table + quoted)
    [report] = report_on_studies(workspace, find_studies(str(file)))
    ours, theirs = report.results[0].rows
    assert [(cell.text, cell.flagged) for cell in ours.cells] == [("missing", True)] * 3
    assert ([cell.text for cell in theirs.cells], theirs.kind) == (["", "85.42", ""], "quoted")
    assert not list_runs(workspace)


def test_rows_by_class(workspace, run):
    run(BASE + '[[table]]\nrows = "class"')
    finish(workspace, 1, [32, 32, 32, 0, 0, 0])
    [table] = report_on_studies(workspace, run.studies)[0].results
    found = {row.labels[0]: row.cells[0].text for row in table.rows}
    assert found == {"bowl": "100.0", "cone": "50.0", "lamp": "0.0", "all": "50.0"}


def test_the_command_with_real_attacks(quiet, victim, meshwb, tmp_path):
    write_egg(tmp_path / "eggs/wide/a.obj", WIDE)
    write_egg(tmp_path / "eggs/deep/b.obj", DEEP)
    (file := tmp_path / "s.toml").write_text(
        f'meshes = "eggs"\nvictim = "{victim}"\nsteps = 2\nrounds = 1\nhandles = 16\n'
        '[[evaluate]]\ndefense = "srs"'
    )
    plan = meshwb("study", file, "--plan", "--json").json["studies"][0]["steps"]
    assert [step["to_queue"] for step in plan] == [2, 2, 2] and plan[0]["seconds"] > 0
    assert not list_runs(quiet)
    assert meshwb("study", file, "--detach", "--json", "--device", "cpu").json["queued"] == [
        1,
        2,
        3,
    ]
    work_off(quiet)
    answer = meshwb("study", file, "--out", tmp_path / "r.md")
    assert answer.status == 0 and "6 results: 6 done, 0 to queue" in answer.err
    text = (tmp_path / "r.md").read_text("utf-8")
    assert "noise as large as iso" in text and "non-adaptive" in text and "ncomplete" not in text


def test_planning_and_tables_import_nothing_heavy(workspace, shapes):
    (file := shapes.parent / "s.toml").write_text(DEFENDED)
    code = (
        "import sys; from meshwb.workbench.cli.app import app\n"
        f"app(['study', {str(file)!r}, '--detach'], standalone_mode=False)\n"
        f"app(['report', {str(file)!r}, '--format', 'latex'], standalone_mode=False)\n"
        "sys.exit(str({'torch', 'matplotlib', 'scipy', 'numba'} & sys.modules.keys()))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8")
    assert done.stderr.endswith("set()\n") and "\\toprule" in done.stdout


def test_a_failed_attack_counts_as_wrong_under_each_defence(workspace, run):
    run(DEFENDED + '[[table]]\ncolumns = "judge_defense"\nmetrics = "accuracy"')
    finish(workspace, 1, [0] * 3 + ["failed"] * 3)
    for replay in (2, 3):
        finish(workspace, replay, [0] * 3 + ["refused"] * 3)
    [report] = report_on_studies(workspace, run.studies)
    assert [cell.text for cell in report.results[0].rows[0].cells] == ["50.0"] * 3


def test_a_metric_that_a_figure_cannot_show_is_refused(run):
    with pytest.raises(StudyError, match="steps figure cannot show accuracy"):
        run(BASE + '[[figure]]\nkind = "steps"\nmetrics = "accuracy"')


def test_results_with_z_up_serve_auto_unless_the_file_defines_another_axis(workspace, shapes, run):
    file = shapes / "cone/m1.obj"
    file.write_text("# Up axis: y\n" + file.read_text())
    assert run(BASE + 'up = "z"\n') == [("attack", ALL)]
    work(workspace)
    assert run(BASE) == [("attack", ["m1"])]


def test_an_earlier_releases_results_are_repeated_and_kept(workspace, run):
    queued = run(DEFENDED)
    work(workspace)
    with workspace.db.write() as database:
        database.execute("UPDATE items SET verdict = json_remove(verdict, '$.methods_version')")
    [report] = report_on_studies(workspace, run.studies)
    assert report.whole and "An earlier release of meshwb made 18 of" in report.warnings[0]
    assert not any(step.done for step in plan_studies(workspace, run.studies)[0].steps)

    assert run(DEFENDED) == queued
    work(workspace, hits=0)
    assert run(DEFENDED) == []
    [report] = report_on_studies(workspace, run.studies)
    assert not any("earlier release" in warning for warning in report.warnings)
    success = report.results[0].rows[1].cells[2]
    assert (success.estimate.value, success.runs) == (0, [5])
    assert [item.state for item in list_items(workspace, 1)] == ["fooled"] * 6
