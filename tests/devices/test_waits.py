"""A step keeps a GPU busy: it waits only for work that the host must do, and starts few kernels."""

from dataclasses import replace

import pytest

from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.robust.config import RobustSettings
from meshwb.core.attacks.run import run_attack
from meshwb.core.evaluation.budget import Budget
from meshwb.core.mesh.mesh import Mesh
from tests.devices.marks import off_the_cpu
from tests.devices.support import CASES, shipped, waits_in
from tests.reference.pairs import scores_and_gradient, surface_clouds

STEPS = 5
"""Both attacks report once in so many steps, and `iso` finds its closest points again."""


class EnoughStepsError(Exception):
    """Ends an attack at a report, before the work that follows its steps."""


def attack(name, device, steps, robust=None):
    """The first `steps` of the default recipe with a listener, as the queue runs it."""
    recipe, victim, surrogates = ATTACKS[name].presets["default"], "pointnet-modelnet40", []
    changes = {"steps": 2 * STEPS, "rounds": 1, "handles": 12, "safety": 1000}
    if name == "walk":
        victim, changes = "meshcnn-shrec11", {"steps": 2 * STEPS, "rivals": 2}
        surrogates = [shipped(f"{victim}-imitator", device)]
    settings, victim = recipe.defaults.model_copy(update=changes), shipped(victim, device)

    def listen(progress):
        if progress.step == steps:
            raise EnoughStepsError

    def run():
        with pytest.raises(EnoughStepsError):
            run_attack(recipe, settings, victim, CASES, listen, surrogates, robust)

    return run


@off_the_cpu
@pytest.mark.parametrize(
    ("name", "robust", "expected"),
    [
        ("iso", None, 4),  # For the number of pairs in three surface queries, and for the report.
        ("iso", RobustSettings(method="maxot-random"), 4),
        ("walk", None, 5 * STEPS),  # For walks, sparse solves, untangling and the report.
    ],
)
def test_the_waits_in_five_steps(name, robust, expected, device):
    few, more = (waits_in(attack(name, device, n * STEPS, robust), device) for n in (1, 2))
    assert more - few <= expected < more


@pytest.mark.parametrize("device", ["standin:0"], indirect=True)
@pytest.mark.parametrize(("name", "most"), [("iso", 640), ("walk", 1130)])
def test_the_kernels_in_a_step(name, most, device):
    from tests.devices.stand_in import launches

    def count(steps):
        run = attack(name, device, steps)
        launches.clear()
        run()
        return launches.total()

    assert 0 < count(2 * STEPS) - count(STEPS) < most * STEPS


@pytest.mark.parametrize("device", ["standin:0"], indirect=True)
def test_the_kernels_and_waits_in_a_step_of_the_audit(device):
    from tests.devices.stand_in import launches

    recipe, victim = ATTACKS["pgd"].presets["default"], shipped("pointnet-modelnet40", device)
    clouds = [replace(case, mesh=Mesh.from_points(case.mesh.vertices[:128])) for case in CASES[:1]]

    def count(steps):
        settings = recipe.defaults.model_copy(update={"steps": steps, "give_up": None})
        launches.clear()
        waits = waits_in(
            lambda: run_attack(recipe, settings, victim, clouds, budget=Budget(linf=1e-4)), device
        )
        return launches.total(), waits

    (kernels, waits), (more_kernels, more_waits) = count(10), count(20)
    assert 0 < more_kernels - kernels < 300 * 10
    assert more_waits - waits <= 5 * 10


@off_the_cpu
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", ["pointnet", "pointnet2", "dgcnn"])
def test_a_network_on_points_never_waits(name, exact, device):
    network, clouds = (
        shipped(f"{name}-modelnet40", device).network,
        surface_clouds(2, 40, device=device),
    )
    assert not waits_in(lambda: scores_and_gradient(network, clouds, exact), device)
