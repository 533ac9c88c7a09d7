"""Choosing, pinning and reporting the surrogates of an attack."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import meshwb as api
from meshwb.core.audit.config import SURROGATES
from meshwb.core.errors import InputError
from meshwb.core.io.user_files import file_digest
from meshwb.models import cards
from meshwb.models.cards import HardeningInfo, find_model, read_card
from meshwb.models.checkpoints.digest import weights_digest
from meshwb.workbench.cluster.plugins import bundle_plugins
from meshwb.workbench.jobs import actions
from meshwb.workbench.planning import surrogates
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.planning.forms import Draft
from meshwb.workbench.planning.plan import make_plan
from meshwb.workbench.planning.surrogates import list_default_surrogates
from meshwb.workbench.plugins.loading import add_plugin
from meshwb.workbench.render.privacy import without_folders
from meshwb.workbench.reports.series import load_series
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.text import split_surrogates
from meshwb.workbench.workspace.db.runs import get_run, list_items, list_runs
from meshwb.workbench.workspace.results import read_result
from tests.jobs.support import CLASSES, write_egg, write_victim
from tests.jobs.threads import work_off

POINTNET, POINTNET2, DGCNN = (f"{name}-modelnet40" for name in ("pointnet", "pointnet2", "dgcnn"))
QUICK = {"attack": "transfer", "steps": 2, "handles": 8, "device": "cpu"}
PLUGIN = """
import meshwb, torch

class Spread(torch.nn.Module):
    def forward(self, clouds):
        return 30 * clouds.std(1).flip(1)

VICTIMS = {"spread": meshwb.module_victim(Spread(), ["Very tall", "deep", "wide"], up="z")}
"""


@pytest.fixture
def egg(tmp_path):
    return write_egg(tmp_path / "egg.obj")


@pytest.fixture
def other(tmp_path):
    return write_victim(tmp_path / "net++.safetensors", CLASSES[::-1])


def plan(workspace, egg, **values):
    values = {name: str(value) for name, value in (QUICK | values).items()}
    return make_plan(workspace, Draft(meshes=[str(egg)], values=values))


def defaults(workspace, victim):
    catalog = Catalog(workspace)
    found = list_default_surrogates(catalog, catalog.find_victim(str(victim)))
    return {each.card.name for each in found}


def test_the_default_is_the_other_shipped_models_with_the_victims_classes(quiet):
    assert defaults(quiet, POINTNET) >= {POINTNET2, DGCNN}
    assert POINTNET not in defaults(quiet, POINTNET)
    assert defaults(quiet, "meshcnn-shrec11") == {"meshwalker-shrec11", "pdmeshnet-shrec11"}
    assert defaults(quiet, "meshnet-modelnet10") >= {"meshwalker-modelnet10", POINTNET}


def write_fine_tuned(path, is_hardened):
    """Write PointNet with other weights, and perhaps with the card that hardening gives it."""
    start = find_model(POINTNET)
    card = read_card(start)
    if is_hardened:
        origin = {"start": POINTNET, "start_digest": weights_digest(start)}
        hardening = HardeningInfo(**origin, threat_model="", limits="")
        card = card.model_copy(update={"hardening": hardening})
    tensors = load_file(start)
    tuned = {key: 1.01 * each for key, each in tensors.items() if each.is_floating_point()}
    save_file(tensors | tuned, path, card.metadata())
    return path


def pinned(workspace, egg, kind, **values):
    [spec] = make_plan(workspace, Draft(kind=kind, meshes=[str(egg)], values=values)).specs
    return [Path(file.path).stem for file in spec.surrogate_files]


def test_new_models_change_no_audit_and_hardened_ones_no_attack(quiet, egg, tmp_path, monkeypatch):
    shipped = shutil.copytree(cards.SHIPPED, tmp_path / "weights", copy_function=os.symlink)
    for module in (cards, surrogates):
        monkeypatch.setattr(module, "SHIPPED", shipped)
    before = defaults(quiet, POINTNET)
    write_fine_tuned(shipped / "another.safetensors", is_hardened=False)
    write_fine_tuned(shipped / "hardened.safetensors", is_hardened=True)
    quiet.models.mkdir(exist_ok=True)
    write_fine_tuned(quiet.models / "mine.safetensors", is_hardened=False)
    assert defaults(quiet, POINTNET) == before | {"another"}
    assert pinned(quiet, egg, "audit", victim=POINTNET) == [DGCNN, POINTNET2]


def test_the_audits_surrogates_are_shipped():
    assert set(SURROGATES) <= {card.name for card in cards.shipped_cards()}


def test_a_hardened_victim_meets_its_starting_model_first(quiet, egg, tmp_path):
    victim = write_fine_tuned(tmp_path / "hardened.safetensors", is_hardened=True)
    assert pinned(quiet, egg, "audit", victim=str(victim)) == [POINTNET, DGCNN, POINTNET2]


def test_classes_match_in_any_order_and_spelling(quiet, tmp_path):
    victim = write_victim(tmp_path / "mine.safetensors", ("Night Stand", "chair", "bed"))
    assert defaults(quiet, victim) >= {POINTNET, POINTNET2, DGCNN}
    assert all(name.endswith("modelnet40") for name in defaults(quiet, victim))


def test_the_victims_weights_are_no_surrogate_under_another_name(quiet, egg, tmp_path):
    copy = tmp_path / "renamed.safetensors"
    tensors = load_file(find_model(POINTNET))
    doubles = {key: each.double() for key, each in tensors.items() if each.is_floating_point()}
    save_file(tensors | doubles, copy, read_card(find_model(POINTNET)).metadata())
    assert POINTNET not in defaults(quiet, copy)
    errors = plan(quiet, egg, surrogate=f"{DGCNN}+{copy}").errors
    assert "has the weights of the victim" in errors["surrogate"]


def test_the_victims_weights_are_recognised_inside_a_module(egg):
    wrapped = api.module_victim(
        api.load_module(POINTNET), read_card(find_model(POINTNET)).classes, up="z"
    )
    with pytest.raises(InputError, match="has the weights of the victim"):
        api.attack(egg, wrapped, surrogate=POINTNET, **QUICK)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"surrogate": "meshcnn-shrec11"}, "lacks these classes of the victim: airplane"),
        ({"surrogate": f"{DGCNN}+pointnet3"}, "pointnet3"),
        ({"surrogate": "none"}, "needs at least one"),
        ({"surrogate": "+"}, "names no model"),
        ({"surrogate": "meshnet-modelnet10-imitator"}, "is an imitator"),
    ],
)
def test_an_unusable_surrogate_is_refused_before_queueing(quiet, egg, values, cause):
    assert cause in plan(quiet, egg, **values).errors["surrogate"]


def test_a_victim_with_classes_of_its_own_is_asked_for_a_surrogate(quiet, egg, victim):
    assert "name a model that has them" in plan(quiet, egg, victim=victim).errors["surrogate"]


def test_the_order_of_the_names_does_not_matter(quiet, egg):
    first, second = (
        plan(quiet, egg, surrogate=text).specs
        for text in (f"{DGCNN}+{POINTNET2}", f"{POINTNET2} + {DGCNN}+{DGCNN}")
    )
    assert first == second
    assert first[0].threat.surrogates == (DGCNN, POINTNET2)


def test_a_plus_sign_may_be_part_of_a_name():
    known = {"net++", "a", "/c++/b"}.__contains__
    assert split_surrogates("net+++a+/c++/b", known) == ["net++", "a", "/c++/b"]


def test_runs_are_pinned_to_their_surrogates_and_told_apart(
    quiet, egg, victim, other, tmp_path, monkeypatch
):
    (tmp_path / "mine.py").write_text(PLUGIN)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    plugin = add_plugin(tmp_path / "mine.py")
    both = plan(quiet, egg, victim=victim, surrogate=f"spread+{other},spread", defense="sor")
    runs = [get_run(quiet, run) for run in actions.submit(quiet, both)]
    assert [each.plugin.file for each in bundle_plugins(runs[0])] == [plugin.file]
    assert str(tmp_path) not in without_folders(runs[0].spec).surrogate
    work_off(quiet)

    result = read_result(list_items(quiet, runs[0].id)[0].folder)
    assert result.verdict.queries == 0
    assert result.threat.adaptive is False
    digests = [file_digest(other), plugin.victims["spread"].digest]
    assert result.provenance.surrogate_digests == digests
    assert f"through {other} + spread" in dict(result.threat.rows("untargeted", 0))["Threat"]
    factors = [series.factors for series in load_series(quiet, runs)]
    assert [each["surrogate"] for each in factors] == ["net+++spread", "spread"]
    assert {each["adaptivity"] for each in factors} == {"not adaptive"}

    actions.pause(quiet, paused := actions.submit(quiet, both)[0])
    shutil.copy(victim, other)
    with pytest.raises(InputError, match="has changed since the run was queued"):
        actions.resume(quiet, paused)


def test_a_study_finds_surrogates_beside_it_and_reuses_only_their_results(
    quiet, egg, victim, other, meshwb, tmp_path
):
    write_victim(tmp_path / "third.safetensors", (*CLASSES[1:], CLASSES[0]))
    study = tmp_path / "study.toml"
    counts = []
    for surrogate in (other.name, other.name, f"{other.name}+third.safetensors"):
        study.write_text(
            f'meshes = "egg.obj"\nvictim = "{victim}"\ncontrol = false\n'
            f'[[grid]]\nattack = "transfer"\nsurrogate = "{surrogate}"\n'
        )
        assert meshwb("study", study, "--detach").status == 0
        counts.append(sum(run.kind == "attack" for run in list_runs(quiet)))
    assert counts == [1, 1, 2]


def test_python_takes_modules_beside_files(egg, victim, other):
    class Spread(torch.nn.Module):
        def forward(self, clouds):
            return 30 * clouds.std(1)

    own = api.module_victim(Spread(), CLASSES, up="z")
    result = api.attack(egg, victim, surrogate=[own, other], **QUICK)
    assert len(result.threat.surrogates) == 2
    assert result.verdict.queries == 0
    assert 0.0015 < result.verdict.distortion.chamfer <= 0.002


def test_a_stored_imitator_becomes_the_one_surrogate():
    file = {"path": "/models/imitator.safetensors", "digest": "abc"}
    spec = AttackSpec.model_validate({"attack": "walk", "imitator_file": file})
    assert [each.model_dump() for each in spec.surrogate_files] == [file]
