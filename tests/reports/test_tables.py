"""The rules of honest evaluation, on results whose figures are known."""

import os
from dataclasses import replace

import pytest
from scipy import stats

from meshwb.core.errors import InputError
from meshwb.core.evaluation.statistics import paired_interval, sign_test, wilson_interval
from meshwb.workbench.jobs import actions
from meshwb.workbench.reports.report import make_report, report_on_runs
from meshwb.workbench.reports.series import load_series
from meshwb.workbench.reports.summary import summarise
from meshwb.workbench.specs.base import PinnedFile
from meshwb.workbench.workspace.db.runs import get_run
from tests.reports.fabric import finish, judgement, queue, write_set, write_victim


def report(workspace, *runs):
    return report_on_runs(workspace, list(map(str, runs)))


def cell(table, row, title):
    [place] = [at for at, column in enumerate(table.columns) if column.title.startswith(title)]
    return table.rows[row].cells[place]


def flags(table):
    return " ".join(note.text for note in table.notes if note.is_flag)


def test_every_mesh_is_accounted_for_and_failures_stay_in_the_denominator(workspace, shapes):
    run = queue(workspace, shapes, target="vase")
    finish(workspace, run, [32, 24, 0, "misclassified", "failed"])
    made = report(workspace, run)
    [table], counts = made.results, made.support[-1]
    success = cell(table, 0, "Attack success rate").estimate
    assert (success.value, success.meshes) == (pytest.approx(56 / 96), 3)
    assert success.interval == pytest.approx(wilson_interval(1.75, 3))
    assert success.value == summarise(workspace, run).success.value
    assert cell(table, 0, "Clean accuracy").text == "75.0"
    assert [c.text for c in counts.rows[0].cells[:9]] == [str(run), *"62110011"]
    assert "no result for 2 of 6 shapes (1 waiting, 1 failed, run 1 is queued)" in flags(table)
    assert not made.whole


def test_a_cell_knows_its_runs_and_meshes(workspace, shapes):
    run = finish(workspace, queue(workspace, shapes), [32] * 6)
    found = cell(report(workspace, "last").results[0], 0, "Attack success rate")
    assert found.runs == [run]
    assert sorted(record.name for record in found.records) == [f"m{n}" for n in range(6)]
    assert all(workspace.result_folder(r.run, r.name).is_dir() for r in found.records)


def test_seeds_are_not_further_meshes(workspace, shapes):
    for seed, hits in enumerate([32, 16, 0]):
        finish(workspace, queue(workspace, shapes, seed=seed), [hits] * 6, files=False)
    [table] = report(workspace, "1-3").results
    found = cell(table, 0, "Attack success rate")
    assert len(table.rows) == 1
    assert (found.estimate.value, found.estimate.meshes) == (0.5, 6)
    assert "seeds 0.0 to 100.0" in found.detail


def test_other_settings_and_repeated_runs_are_never_pooled(workspace, shapes):
    for steps, hits in [(5, 0), (10, 32), (10, 16)]:
        finish(workspace, queue(workspace, shapes, steps=steps), [hits] * 6, files=False)
    [table] = report(workspace, "all").results
    assert [cell(table, row, "Attack success rate").text for row in range(3)] == [
        "0.0",
        "100.0",
        "50.0",
    ]


def test_goals_are_never_mixed(workspace, shapes):
    endings = [32, 32, 8, 0, 0, "misclassified"]
    for target in ("vase", "none"):
        finish(workspace, queue(workspace, shapes, target=target), endings, files=False)
    made = report(workspace, 1, 2)
    targeted, untargeted = made.results
    assert not any(column.title.startswith("Robust accuracy") for column in targeted.columns)
    after = cell(untargeted, 0, "Robust accuracy").estimate
    assert (after.value, after.meshes) == (pytest.approx(2.75 / 6), 6)
    assert any("not comparable" in warning for warning in made.warnings)


def test_attacks_are_paired_mesh_by_mesh_and_each_mesh_has_its_worst_case(workspace, shapes):
    finish(workspace, queue(workspace, shapes), [32, 0, 0, 0, 0, 0], files=False)
    rebuilt = [judgement(hits, distortion={"l2": None}) for hits in (0, 32, 32, 32, 32, 0)]
    finish(workspace, queue(workspace, shapes, attack="knn"), rebuilt, files=False)
    made = report(workspace, 1, 2)
    gap = cell(made.support[0], 0, "Attack success rate").estimate
    assert made.support[0].rows[0].labels[-1] == "knn − iso"
    assert (gap.value, gap.meshes, gap.p) == (0.5, 6, pytest.approx(0.375))
    assert cell(made.results[0], 2, "Attack success rate").estimate.value == pytest.approx(5 / 6)
    assert cell(made.results[0], 2, "L2").text == ""
    assert not flags(made.results[0])


def test_the_best_of_several_attacks_does_not_depend_on_their_seeds(workspace, shapes):
    for seed in (0, 1, 2):
        finish(workspace, queue(workspace, shapes, seed=seed), [16, 0, 0, 0, 0, 0], files=False)
    finish(workspace, queue(workspace, shapes, attack="knn"), [0, *[32] * 5], files=False)
    best = cell(report(workspace, "1-3,4").results[0], 2, "Attack success rate").estimate
    assert (best.value, best.meshes, best.seeds) == (pytest.approx(5.5 / 6), 6, ())


def test_accuracy_covers_only_meshes_with_a_label(workspace, shapes):
    run = finish(workspace, queue(workspace, shapes), [32, 32, 32, 0, 0, 0], files=False)
    with workspace.db.write() as database:
        database.execute("UPDATE items SET labelled = 0 WHERE name IN ('m2', 'm5')")
    [table] = report(workspace, run).results
    after = cell(table, 0, "Robust accuracy").estimate
    assert (after.value, after.meshes) == (0.25, 4)
    assert after.value == summarise(workspace, run).accuracy_after.value
    assert any("no label" in note.text for note in table.notes)


def test_the_paired_statistics_are_the_textbook_ones():
    gaps = [1] * 14 + [-1] * 4 + [0] * 32
    assert sign_test(gaps) == pytest.approx(stats.binomtest(4, 18).pvalue)
    spread = stats.norm.ppf(0.975) * ((20 / 52 - (10 / 52) ** 2) / 52) ** 0.5
    assert paired_interval(gaps) == pytest.approx((10 / 52 - spread, 10 / 52 + spread))
    assert sign_test([0, 0]) == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"target": "lamp"}, "other targets"),
        ({"faces": 500}, "preprocessed differently"),
        ({"defense": "sor", "attack": "knn"}, "the conditions differ as well"),
        ({"preset": "thorough", "max_chamfer": 0.1}, "unequal budgets"),
    ],
)
def test_runs_that_cannot_be_compared_are_flagged(workspace, shapes, changes, cause):
    first = {"target": "vase"} | ({"max_chamfer": 0.01} if "max_chamfer" in changes else {})
    finish(workspace, queue(workspace, shapes, **first), [32] * 6, files=False)
    finish(workspace, queue(workspace, shapes, **first | changes), [32] * 6, files=False)
    made = report(workspace, 1, 2)
    assert cause in flags(made.results[0])
    assert len(made.results[0].rows) == 2 and len(made.support) == 1


def test_other_weights_under_one_name_are_flagged(workspace, shapes):
    for version in (0, 1):
        write_victim(workspace, version=version)
        finish(workspace, queue(workspace, shapes), [32] * 6, files=False)
    assert "toy had other weights" in flags(report(workspace, 1, 2).results[0])


def test_runs_through_two_imitators_of_one_name_are_never_pooled(workspace, shapes):
    runs = []
    for seed, digest in enumerate(["a1", "a1", "b2"]):
        run = get_run(
            workspace, finish(workspace, queue(workspace, shapes, seed=seed), [32], False)
        )
        pinned = PinnedFile(path="imitator", digest=digest)
        runs.append(replace(run, spec=run.spec.model_copy(update={"surrogate_files": (pinned,)})))
    [table] = make_report(workspace, load_series(workspace, runs), "", "").results
    assert [row.cells[0].runs for row in table.rows] == [[1, 2], [3]]


def test_a_mesh_is_known_by_its_content(workspace, shapes):
    finish(workspace, queue(workspace, shapes), [32] * 6)
    os.utime(shapes / "cone/m1.obj", (1, 1))
    write_set(shapes, 1, seed=1)
    finish(workspace, queue(workspace, shapes, steps=5), [0] * 6)
    made = report(workspace, 1, 2)
    assert "other shapes (6 against 6, 5 in common)" in flags(made.results[0])
    assert cell(made.support[0], 0, "Attack success rate").estimate.meshes == 5


def test_a_metric_that_does_not_apply_is_not_a_zero(workspace, shapes):
    rebuilt = judgement(0, distortion={"curvature": None})
    finish(workspace, queue(workspace, shapes, target="vase"), [rebuilt] * 6, files=False)
    queue(workspace, shapes, target="vase", steps=5)
    [table] = report(workspace, 1, 2).results
    assert [cell(table, row, "Curvature").text for row in (0, 1)] == ["n/a", "missing"]


def test_a_replay_says_so_even_when_its_attack_is_gone(workspace, shapes):
    finish(workspace, queue(workspace, shapes), [32] * 6)
    guarded = judgement(8, baseline={"right_without": True, "accuracy": 0.75})
    finish(workspace, queue(workspace, kind="evaluate", run=1, defense="sor"), [guarded] * 6)
    actions.delete(workspace, 1)
    made = report(workspace, 2)
    assert any("sor, non-adaptive" in note.text for note in made.results[0].notes)
    assert cell(made.results[0], 0, "Clean accuracy").text == "75.0"
    assert any("No adaptive attack" in warning for warning in made.warnings)


UNMOVED = judgement(0, distortion={"max_shift": 0})


@pytest.mark.parametrize(
    ("second", "ending", "warning"),
    [
        ({"steps": 140}, 32, "has not converged"),
        ({"attack": "noise", "like": 1}, 32, "Noise alone fools"),
        ({"attack": "noise", "like": 1}, 32, "without the victim's gradient beats"),
        ({"attack": "knn"}, UNMOVED, "zero gradient"),
        ({"attack": "knn"}, judgement(32, distortion={"max_shift": 0}), "were not moved"),
        ({"attack": "knn"}, 0, "No noise control"),
    ],
)
def test_controls_warn(workspace, shapes, second, ending, warning):
    finish(workspace, queue(workspace, shapes), [8] * 6, files=False)
    finish(workspace, queue(workspace, shapes, **second), [ending] * 6, files=False)
    assert warning in " ".join(report(workspace, 1, 2).warnings)


def test_a_cloud_that_only_lost_points_is_not_called_unmoved(workspace, shapes):
    thinned = judgement(32, distortion={"max_shift": 0, "hausdorff": 0.2})
    finish(workspace, queue(workspace, shapes), [thinned] * 6, files=False)
    assert "not moved" not in " ".join(report(workspace, 1).warnings)


def test_a_sound_evaluation_has_no_warning(workspace, shapes):
    finish(workspace, queue(workspace, shapes), [32] * 6, files=False)
    finish(workspace, queue(workspace, shapes, steps=140), [32] * 6, files=False)
    finish(workspace, queue(workspace, shapes, attack="noise", like=2), [0] * 6, files=False)
    made = report(workspace, "all")
    assert not made.warnings
    assert made.support[0].rows[-1].labels[-2:] == ("noise as large as iso − iso", "140")


def test_provenance_names_no_home_folder(workspace, shapes, monkeypatch):
    monkeypatch.setenv("HOME", str(shapes.parent))
    finish(workspace, queue(workspace, shapes, seed=7), [32] * 6)
    [origin] = report(workspace, 1).origins
    assert origin.facts["Command"] == "meshwb attack ~/shapes --victim toy --seed 7"
    assert "steps=56" in origin.facts["Settings"] and origin.facts["Device"] == "cpu (toy)"
    assert str(shapes.parent) not in str(origin)


@pytest.mark.parametrize("name", ["9", "5-9", "all"])
def test_runs_that_do_not_exist_are_refused(workspace, name):
    with pytest.raises(InputError, match=name):
        report(workspace, name)
