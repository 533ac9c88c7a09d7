from dataclasses import replace

import numpy as np
import pytest
import torch

from meshwb.core.attacks.iso import ascent
from meshwb.core.attacks.iso.descent import run_round
from meshwb.core.attacks.iso.state import DescentState, Round
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.robust.bayes_opt import select_by_expected_improvement
from meshwb.core.attacks.robust.config import RobustSettings
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.task import Task
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge
from meshwb.core.evaluation.transform_sweep import sweep_transforms
from meshwb.core.transforms.space import TransformSpace
from tests.devices.marks import on_hardware
from tests.toys import longest_axis, sphere

EGG = Case(sphere(2, (1, 0.6, 0.7)), label=0, target=2, seed=1)
_LONG = sphere(2, (1, 0.3, 0.6))
SLANTED = replace(
    EGG, mesh=_LONG.with_vertices(_LONG.vertices @ [[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
)
"""To be taller than it is wide at every turn, it must be taller than its longest chord."""
SHORT = {"steps": 30, "rounds": 4, "handles": 24}


def propose(victim, cases, robust, attack="iso", preset="default", **changes):
    recipe = ATTACKS[attack].presets[preset]
    settings = recipe.defaults_for(robust is not None).model_copy(update=changes)
    return run_attack(recipe, settings, victim, cases, robust=robust)


@pytest.mark.parametrize("method", ["eot", "maxot", "maxot-random"])
@on_hardware
def test_a_robust_mesh_fools_at_every_angle(method, device):
    victim = longest_axis(device)
    [proposal] = propose(victim, [SLANTED], RobustSettings(method=method), **SHORT)
    assert sweep_transforms(victim, SLANTED, proposal.mesh, "rotate-up").success >= 0.93
    assert judge(victim, [SLANTED], [proposal.mesh])[0].distortion.crossings == 0
    assert (proposal.searched is None) == (method == "eot")


def test_a_plain_mesh_does_not():
    victim = longest_axis()
    [proposal] = propose(victim, [SLANTED], None, **SHORT)
    assert judge(victim, [SLANTED], [proposal.mesh])[0].hits >= 30
    assert sweep_transforms(victim, SLANTED, proposal.mesh, "rotate-up").success < 0.7


def robust_task(limit):
    task = Task.from_cases(longest_axis(), [SLANTED], budget=Budget(max_chamfer=limit))
    settings = ATTACKS["iso"].presets["default"].defaults_for(True).model_copy(update=SHORT)
    return task.with_robustness(RobustSettings(method="eot")), settings


@pytest.mark.parametrize("limit, binds", [(0.002, True), (10, False)])
def test_a_chamfer_limit_has_a_multiplier_only_while_it_binds(limit, binds):
    task, settings = robust_task(limit)
    state = DescentState.from_task(task, settings)
    run_round(state, settings, Round.from_settings(settings, 0))
    assert bool(state.chamfer_multiplier > 0) == binds


@pytest.mark.parametrize("smooth, kept", [(-0.1, True), (-2.9, False)])
def test_a_result_that_fools_some_draws_outlasts_a_weaker_ascent(monkeypatch, smooth, kept):
    task, settings = robust_task(0.002)
    monkeypatch.setattr(ascent, "_ascend", lambda *_: ([EGG.mesh], [-3.0]))
    [result] = ascent.finish_within_budget(
        task, settings, [SLANTED.mesh], [smooth], None, lambda *_: None
    )
    assert result is (SLANTED.mesh if kept else EGG.mesh)


def searched(robust, sign=1, uses=40):
    """Where MaxOT looks on a mesh that stays still, as degrees from the nearest worst turn."""
    task = Task.from_cases(longest_axis(), [EGG]).with_robustness(robust)
    for _ in range(uses):
        vertices = task.batch.vertices.clone().requires_grad_()
        margins = task.goal.margins(
            task.victim(task.batch.with_vertices(vertices), task.streams, 2)
        )
        torch.autograd.grad(sign * margins.sum(), vertices)
    angles = task.search_trace(0)[:, 0]
    return np.abs((angles + 45) % 90 - 45)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_ascent_finds_the_worst_turns_whichever_way_the_attack_signs_its_loss(sign):
    off = searched(RobustSettings(method="maxot-random", lifetime=100), sign)
    assert off[:4].mean() > 12 and off[-16:].mean() < 8


def test_ascent_steps_climb_before_a_start_is_used():
    off = searched(RobustSettings(ascent_steps=6, lifetime=1, worst=2), uses=4).reshape(4, 14)
    assert off[:, -2:].mean() < 8


def test_bayesian_starts_are_worse_for_the_attack_than_random_ones():
    bayesian, random = (
        searched(RobustSettings(method=method, lifetime=1))[16:].mean()
        for method in ("maxot", "maxot-random")
    )
    assert bayesian < 0.75 * random


def test_starts_are_diverse_and_see_across_the_ends_of_a_turn():
    seen = torch.linspace(0.03, 0.85, 20)[None, :, None]
    losses = torch.exp(-seen[..., 0] / 0.05)
    candidates = torch.tensor([0.3, 0.5, 0.7, 0.99, 0.991, 0.8])[None, :, None]
    with torch.no_grad():
        first, second = select_by_expected_improvement(
            TransformSpace.from_text("rotate-up"), seen, losses, candidates, 2
        ).flatten()
        assert first > 0.98
        assert second != first
        nearby = torch.tensor([0.02, 0.021, 0.97])[None, :, None]
        chosen = select_by_expected_improvement(
            TransformSpace.from_text("rotate-up"), seen, losses, nearby, 2
        ).flatten()
    assert chosen.max() == pytest.approx(0.97)


def test_meshes_that_finish_at_different_times_keep_their_own_search():
    tall = replace(EGG, mesh=sphere(2, (0.5, 0.5, 1)), seed=2)
    options = {"steps": 4, "rounds": 2, "handles": 16}
    done, going = propose(longest_axis(), [tall, EGG], RobustSettings(), **options)
    assert (len(done.searched), len(going.searched)) == (4 * 4, 6 * 4)
    assert done.searched[:, 1].min() > 0.99 > going.searched[:4, 1].max()


@pytest.mark.parametrize(
    ("attack", "preset", "changes"),
    [
        ("iso", "paper", {"rounds": 1}),
        ("mesh-attack", "default", {"rounds": 1}),
        ("gradient", "default", {}),
        ("spectral", "default", {}),
    ],
)
def test_every_attack_by_gradients_can_use_maxot(attack, preset, changes):
    robust = RobustSettings(transform="rotate-up+cutout+jitter")
    [proposal] = propose(longest_axis(), [EGG], robust, attack, preset, steps=10, **changes)
    assert len(proposal.searched) >= 10
    assert not np.array_equal(proposal.mesh.vertices, EGG.mesh.vertices)


def test_a_goal_that_no_gradient_points_to_is_reached_by_a_restart():
    def network(clouds, exact):
        sizes = clouds.amax(1) - clouds.amin(1)
        flat = (0.3 - sizes[:, 1] / sizes[:, 0]).clamp_min(-0.1)
        decoy = 0.01 * sizes[:, 2]  # A gradient of zero would be refused.
        return torch.stack([0 * flat, 0 * flat - 9, 50 * flat + decoy], dim=1)

    victim = replace(longest_axis(), network=network)
    for rounds, fooled in ((2, False), (4, True)):
        [proposal] = propose(victim, [EGG], None, steps=16, rounds=rounds, handles=16)
        [verdict] = judge(victim, [EGG], [proposal.mesh])
        assert (verdict.fooled, verdict.distortion.crossings) == (fooled, 0)
