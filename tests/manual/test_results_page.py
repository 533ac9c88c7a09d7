"""The results page says so wherever today's recipes did not make it."""

import re
from dataclasses import replace

import pytest

from docs.tables import page as pages
from docs.tables import recipes
from docs.tables.claims import HIGHER, LOWER, Claim, describe_claim
from docs.tables.measuring import SectionError, delete_outdated_runs, describe_study
from docs.tables.sections import SECTIONS, StudySection
from meshwb.core.attacks.registry import ATTACKS
from meshwb.workbench.reports.series import load_series
from meshwb.workbench.studies.run import plan_studies, queue_studies
from meshwb.workbench.workspace.db.runs import list_judged_runs, list_runs
from tests.reports import fabric
from tests.reports.conftest import quiet, shapes, workspace  # noqa: F401
from tests.studies.test_shipped import stocked  # noqa: F401

PAGE = pages.PAGE.read_text("utf-8")
ADVICE = (
    "run `python -m docs.tables --mark`, measure the sections again, "
    "or give `--confirm NAME` for a block that you wrote from today's results"
)


def measured_today(name):
    page = pages.replace_block(PAGE, name, "METHOD\n\nFIGURES")
    return pages.mark_outdated(pages.confirm_block(page, name))


def change_iso(monkeypatch, **changes):
    presets = ATTACKS["iso"].presets
    monkeypatch.setitem(presets, "default", replace(presets["default"], **changes))


def test_every_block_is_current_or_marked():
    assert sorted(re.findall(r"<!-- ([\w-]+) -->", PAGE)) == sorted([*SECTIONS, pages.UNMEASURED])
    assert pages.mark_outdated(PAGE) == PAGE, ADVICE


@pytest.mark.parametrize("name", recipes.list_recipes())
def test_a_recipe_computes_what_its_version_did(name):
    assert recipes.is_unchanged(name, recipes.read_versions()[name]), ADVICE


def test_a_pinned_run_ends_before_rounding_decides_its_result(monkeypatch):
    def run_chaotic(name, steps, seed, trial=0):
        error = recipes.ROUNDING * 50**steps if seed else 1  # Seed 0 meets a tie.
        return [1 + bool(trial) * error]

    monkeypatch.setattr(recipes, "run_pinned", run_chaotic)
    assert recipes.pin_recipe("any") == {"steps": 2, "seed": 1, "result": [1]}
    monkeypatch.setattr(recipes, "run_pinned", lambda *_: [0.0])
    with pytest.raises(ValueError, match="moves nothing"):
        recipes.pin_recipe("any")


def test_only_unmeasured_sections_are_listed_as_such():
    name = "iso-robust"
    empty = pages.mark_outdated(pages.replace_block(PAGE, name, ""))
    assert f"`{name}`" in pages.read_block(empty, pages.UNMEASURED)
    assert f"`{name}`" not in pages.read_block(measured_today(name), pages.UNMEASURED)


def test_another_default_setting_marks_the_blocks_that_used_it(monkeypatch):
    page = measured_today("iso")
    assert pages.read_block(page, "iso").endswith("METHOD\n\nFIGURES")
    assert pages.mark_outdated(page) == page and "iso" not in pages.list_outdated(page)
    walk = measured_today("walk")
    defaults = ATTACKS["iso"].presets["default"].defaults
    change_iso(monkeypatch, defaults=defaults.model_copy(update={"steps": defaults.steps + 1}))
    block = pages.read_block(pages.mark_outdated(page), "iso")
    assert block.endswith("METHOD\n*Changed since: `iso/default`.*\n\nFIGURES")
    assert "walk" not in pages.list_outdated(walk)


def test_other_code_raises_the_version_and_drops_its_runs(workspace, shapes, monkeypatch, tmp_path):  # noqa: F811
    copy = tmp_path / "versions.json"
    copy.write_bytes(recipes.VERSIONS_FILE.read_bytes())
    monkeypatch.setattr(recipes, "VERSIONS_FILE", copy)
    monkeypatch.setattr(recipes, "list_recipes", lambda: ["iso/default"])
    fabric.queue(workspace, shapes)
    fabric.queue(workspace, shapes, preset="paper")
    fabric.queue(workspace, shapes, attack="noise", like=1)
    delete_outdated_runs(workspace)
    page = measured_today("iso")
    attack = ATTACKS["iso"].presets["default"].load_function()

    def with_longer_steps(task, settings):
        rate = 1.1 * settings.learning_rate
        return attack(task, settings.model_copy(update={"learning_rate": rate}))

    change_iso(monkeypatch, function=with_longer_steps)
    assert recipes.raise_versions() == ["iso/default"]
    assert recipes.raise_versions() == []
    assert "iso" in pages.list_outdated(page)
    delete_outdated_runs(workspace)
    assert [run.id for run in list_judged_runs(workspace)] == [2]


def test_a_claim_holds_only_if_every_paired_interval_supports_it(workspace, tmp_path):  # noqa: F811
    meshes = fabric.write_set(tmp_path / "many", 20)
    for attack, fooled in {"iso": 18, "knn": 2, "pgd": 17}.items():
        run = fabric.queue(workspace, meshes, attack=attack)
        fabric.finish(workspace, run, [32] * fooled + [0] * (20 - fooled), files=False)
    series = load_series(workspace, list_judged_runs(workspace))

    def line(direction, others, metric="success", margin=0.0):
        reference = others and {"attack": others}
        claim = Claim("So", metric, direction, {"attack": "iso"}, reference, margin)
        return describe_claim(claim, series)

    assert line(HIGHER, "knn").startswith("- So: **Holds.** `iso` − `knn`: +80.0 points [+")
    assert "**Does not hold.**" in line(LOWER, "knn")
    both = line(HIGHER, ("knn", "pgd"))
    assert "**Not settled.**" in both and "`pgd`: +5.0 points [-" in both
    assert "**Holds.**" in line(LOWER, None, "accuracy", margin=0.5)
    assert "**Not settled.**" in line(LOWER, None, "accuracy", margin=0.85)


@pytest.mark.parametrize(
    "name", [name for name in SECTIONS if isinstance(SECTIONS[name], StudySection)]
)
def test_a_finished_study_gives_its_tables_and_a_verdict_on_each_claim(stocked, name):  # noqa: F811
    section = SECTIONS[name]
    queue_studies(stocked, plan_studies(stocked, [section.study]))
    with pytest.raises(SectionError, match="missing"):
        describe_study(stocked, section, quick=False)
    for run in sorted(list_runs(stocked), key=lambda run: run.id):
        fabric.finish(stocked, run.id, [32])
    text = describe_study(stocked, section, quick=False)
    assert all(table.title in text for table in section.study.tables)
    assert text.count("**Not settled.**") == len(section.claims), "one shape settles nothing"
