"""Audits in studies, their ranking, and the leaderboard."""

import json

import numpy as np
import pytest

from meshwb.core.audit.config import VERSION
from meshwb.core.defenses.registry import DEFENSES
from meshwb.core.io.user_files import file_digest
from meshwb.models.cards import find_model, shipped_cards
from meshwb.workbench.reports.factors import short_digest
from meshwb.workbench.studies import leaderboard
from meshwb.workbench.studies.catalogue import find_studies
from meshwb.workbench.studies.grid import expand_study
from meshwb.workbench.workspace.library import add_source
from meshwb.workbench.workspace.models import victim_identity
from tests.audit.test_cascade import ellipsoid
from tests.jobs.support import CLASSES, write_victim
from tests.jobs.threads import work_off

STUDY = """
kind = "Audit"
cases = "cases.csv"
victim = ["swapped.safetensors", "right.safetensors"]
linf = "0.005,0.06"
device = "cpu"
"""


@pytest.fixture
def clouds(tmp_path, quiet):
    """Two tall clouds as the leaderboard's data set. One falls at small budgets, and one never."""
    folder = tmp_path / "modelnet40-points/very_tall/test"
    folder.mkdir(parents=True)
    for name, width in {"near": 0.97, "far": 0.5}.items():
        np.save(folder / f"{name}.npy", ellipsoid(width))
    add_source(quiet, tmp_path / "modelnet40-points")
    return folder


@pytest.fixture
def models(tmp_path):
    """A victim that is right about tall clouds, and one that never is."""
    right = write_victim(tmp_path / "right.safetensors")
    return right, write_victim(tmp_path / "swapped.safetensors", CLASSES[::-1])


@pytest.fixture
def add(meshwb, quiet, clouds, tmp_path, monkeypatch):
    """Run `meshwb leaderboard add` to its end, on a leaderboard that ships no rows."""
    monkeypatch.setattr(leaderboard, "SHIPPED_FILE", tmp_path / "shipped.json")
    monkeypatch.setattr(leaderboard, "CLASSES", CLASSES)

    def run(*words):
        queued = meshwb("leaderboard", "add", *words, "--device=cpu", "--detach")
        assert (queued.status, "Not complete yet" in queued.err) == (0, True)
        work_off(quiet)
        finished = meshwb("leaderboard", "add", *words, "--json")
        assert (finished.status, ", 0 to queue" in finished.err) == (0, True)
        return finished.json["tables"]

    return run


def test_a_study_ranks_its_audits_and_repeats_none(meshwb, quiet, clouds, models, tmp_path):
    rows = [f"{file},very_tall,deep" for file in clouds.iterdir()]
    (tmp_path / "cases.csv").write_text("\n".join(["mesh,label,target", *rows]))
    (study := tmp_path / "audits.toml").write_text(STUDY)
    assert meshwb("study", study, "--detach", "--json").json["queued"] == [1, 2]
    assert "Missing: no result for 2 of 2" in meshwb("report", study).out
    work_off(quiet)
    assert meshwb("study", study, "--json").json["queued"] == []
    for topic in (study, "all"):
        answer = meshwb("report", topic, "--format=markdown")
        assert (
            "| 1 | right | none | 100.0 [34, 100] n=2 | 100.0 [34, 100] | 50.0 [9, 91] | none |\n"
            "| 2 | swapped | none | 0.0 [0, 66] n=2 |"
        ) in answer.out
        assert "noise control" not in answer.err
    assert meshwb("report", study, "--format=html").out.count("<img") == 1

    study.write_text(STUDY.replace("Audit", "train"))
    assert "kind: must be 'attack' or 'audit'" in meshwb("study", study).err


def test_a_model_joins_the_shipped_rows_only_under_their_setup(add, meshwb, quiet, models, clouds):
    right, swapped = models
    add(swapped)
    leaderboard.leaderboard_file(quiet).rename(leaderboard.SHIPPED_FILE)
    [table] = add(right)
    ranks = [(row["rank"], row["victim"], row["is_own"]) for row in table["rows"]]
    assert ranks == [(1, "right", True), (2, "swapped", False)]
    assert [point["robust_accuracy"] for point in table["rows"][0]["curve"]] == [1, 0.5, 0.5, 0.5]
    for form in ("markdown", "csv", "latex", "html"):
        assert "right (yours)" in meshwb("leaderboard", "--format", form).out

    np.save(clouds / "near.npy", ellipsoid(0.6))
    assert [len(table["rows"]) for table in add(right)] == [2, 1]
    assert "since it differs in the shapes or their labels" in meshwb("leaderboard").out

    shipped = json.loads(leaderboard.SHIPPED_FILE.read_text())
    shipped["rows"][0]["setup"]["version"] += 1
    leaderboard.SHIPPED_FILE.write_text(json.dumps(shipped))
    assert len(meshwb("leaderboard", "--json").json["tables"]) == 3
    assert "since it differs in the audit's version." in meshwb("leaderboard").out

    assert meshwb("leaderboard", "remove", "swapped").status == 2
    assert "Removed 2 rows" in meshwb("leaderboard", "remove", "right").err
    assert "right" not in meshwb("leaderboard").out


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("meshnet-modelnet10", "meshnet-modelnet10: lacks these classes of ModelNet40: airplane"),
        ("pointnet-modelnet40", "`meshwb data get modelnet40-points` downloads it"),
        ("pointnet-modelnet4", "did you mean pointnet-modelnet40?"),
    ],
)
def test_mistakes_are_refused_before_queueing(meshwb, quiet, model, cause):
    answer = meshwb("leaderboard", "add", model)
    assert (answer.status, cause in answer.err) == (2, True), answer.err


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "is damaged"), ('{"format": 2, "rows": 0}', "from a newer meshwb")]
)
def test_a_file_that_cannot_be_read_is_named_and_kept(meshwb, quiet, text, cause):
    file = leaderboard.leaderboard_file(quiet)
    file.write_text(text)
    for words in ([], ["remove", "mine"]):
        answer = meshwb("leaderboard", *words)
        assert (answer.status, cause in answer.err, str(file) in answer.err) == (2, True, True)
    assert file.read_text() == text


def test_the_shipped_rows_are_of_todays_audit_and_weights():
    entries = leaderboard.read_entries(leaderboard.SHIPPED_FILE)
    [setup] = {entry.setup for entry in entries}
    assert (setup.version, setup.shapes) == (
        VERSION,
        find_studies("leaderboard")[0].grids[0].options.sample,
    )
    paths = {
        card.name: find_model(card.name)
        for card in shipped_cards()
        if card.takes.endswith("points")
    }
    assert {(entry.victim, entry.weights) for entry in entries} == {
        (name, short_digest(victim_identity(path, file_digest(path))))
        for name, path in paths.items()
    }


def test_the_study_has_every_shipped_point_victim_behind_every_defence(quiet, clouds):
    points = expand_study(quiet, find_studies("leaderboard")[0])
    victims = [card.name for card in shipped_cards() if card.takes.endswith("points")]
    assert "pointnet-modelnet40" in victims
    assert [(point.spec.defense, point.spec.victim) for point in points] == [
        (defense, victim) for defense in (None, *DEFENSES) for victim in victims
    ]
    assert {(point.spec.kind, point.spec.corruptions) for point in points} == {("audit", True)}
