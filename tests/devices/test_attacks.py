"""A few steps of each attack go the same way on a device as on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from meshwb.core.attacks.baselines import point_cloud
from meshwb.core.attacks.plugin_schema import white_box
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.robust.config import RobustSettings
from meshwb.core.attacks.run import run_attack
from meshwb.core.evaluation.budget import Budget
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops import gauss_newton, surface_queries
from tests.devices.marks import off_the_cpu
from tests.devices.support import CASES, assert_alike, shipped, toy

pytestmark = off_the_cpu
TINY = {
    "rivals": 3,
    "steps": 3,
    "rounds": 2,
    "handles": 12,
    "points": 200,
    "eigenvectors": 5,
    "queries": 1,
}
RECIPES = [
    (name, preset)
    for name, attack in ATTACKS.items()
    for preset, recipe in attack.presets.items()
    if preset == "default" or recipe is not attack.presets["default"]
    if not recipe.default_budget.limits_count
]


@pytest.fixture(autouse=True)
def _same_ties(monkeypatch):
    """A vertex is equally close to all its faces, and a BVH picks another one than a GPU does."""
    monkeypatch.setattr(surface_queries, "on_cpu", lambda _: False)


@pytest.fixture(autouse=True)
def _same_hessian(monkeypatch):
    """Its rounding decides the signs of the eigenvectors along which `query` draws its probes."""
    monkeypatch.setattr(gauss_newton, "on_cpu", lambda _: False)


def moves(attack, device, preset="default", robust=None, cases=CASES, **changes):
    """All that the attack moved, in one row."""
    recipe, victim, imitator = attack.presets[preset], toy(device), None
    if attack.uses_imitator:
        victim, imitator = (shipped(f"meshcnn-shrec11{end}", device) for end in ("", "-imitator"))
    tiny = {name: TINY[name] for name in TINY if hasattr(recipe.defaults, name)}
    settings, shown = recipe.defaults.model_copy(update=tiny | changes), []

    def listener(progress):
        clean, moved = progress.snapshot(0)
        shown.append(moved.vertices - clean.vertices)

    proposals = run_attack(recipe, settings, victim, cases, listener, [imitator or victim], robust)
    if attack.moves_points:
        return shown[-1].ravel()
    return np.concatenate(
        [p.mesh.vertices - case.mesh.vertices for p, case in zip(proposals, cases, strict=True)]
    ).ravel()


@pytest.mark.parametrize(("name", "preset"), RECIPES)
def test_a_preset(name, preset, device, monkeypatch):
    monkeypatch.setattr(point_cloud, "EXTRA_POINTS", 10)
    monkeypatch.setattr(point_cloud, "reconstruct", lambda *_, **__: CASES[0].mesh)
    changes = {"queries": 8} if preset == "simba" else {}  # Its first query is the clean shape.
    found = moves(ATTACKS[name], device, preset, **changes)
    assert_alike(found, moves(ATTACKS[name], "cpu", preset, **changes), 0.1)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("name", ["drop", "add"])
def test_dropping_and_adding_points(name, preset, device):
    recipe = ATTACKS[name].presets[preset]
    tiny = {key: TINY[key] for key in TINY if hasattr(recipe.defaults, key)}
    settings = recipe.defaults.model_copy(update=tiny)
    points = np.random.default_rng(0).normal(size=(100, 3)) * (1, 0.5, 0.4)
    cases = [replace(CASES[0], mesh=Mesh.from_points(points))]
    found, expected = (
        run_attack(recipe, settings, toy(d), cases, budget=Budget(**{name: 4}))[0].mesh.vertices
        for d in (device, "cpu")
    )
    assert found == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("method", ["eot", "maxot", "maxot-random"])
def test_a_robust_attack(method, device):
    robust = RobustSettings(method=method, worst=2, lifetime=1, ascent_steps=1)
    found, expected = (moves(ATTACKS["iso"], d, robust=robust, steps=2) for d in (device, "cpu"))
    assert_alike(found, expected, 0.1)


def test_a_users_attack_draws_by_the_meshs_seed_alone(device):
    def shake(problem):
        moved = problem.vertices + 0.01 * torch.randn_like(problem.vertices)
        problem.report(1, 1, moved, problem.margins(moved).sum())
        return moved

    attack = white_box(shake).outline.attack(lambda: shake)
    first, again, other = (
        moves(attack, device, cases=[replace(CASES[0], seed=seed)]) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.allclose(first, other)
