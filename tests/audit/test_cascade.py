"""The audit through `meshwb.audit`, on toys whose robust accuracy is known."""

import numpy as np
import pytest
import torch
from torch import nn

import meshwb
from meshwb.core.audit import cascade
from meshwb.core.ops.self_intersections import find_self_intersections
from tests.masking import MASKED, Wrapped
from tests.toys import sphere

CLASSES = ["wide", "deep", "tall"]
POINTS = 96
WIDTHS = (0.97, 0.93, 0.8, 0.5)
"""Of tall ellipsoids. Under `linf`, one falls once the budget exceeds about half of 1 - width."""


class Extent(nn.Module):
    """Its class is the axis along which a cloud reaches farthest. It counts the clouds it sees."""

    calls = 0

    def forward(self, clouds):
        self.calls += len(clouds)
        return 10 * (clouds.amax(1) - clouds.amin(1)) + 2 * clouds.std(1)


def ellipsoid(width):
    """A cloud with its six poles, each several times, so that dropping a few changes little."""
    directions = np.random.default_rng(0).normal(size=(POINTS // 2 - 9, 3))
    directions /= 1.3 * np.linalg.norm(directions, axis=1, keepdims=True)
    half = np.vstack([directions, *[np.eye(3)] * 3])
    return np.vstack([half, -half]) * (width, 0.4, 1)


CLOUDS = [ellipsoid(width) for width in WIDTHS]


def victim_of(module):
    return meshwb.module_victim(module, CLASSES, up="z", points=POINTS)


def audit(module, shapes=CLOUDS, label="tall", **options):
    return meshwb.audit(shapes, victim_of(module), label=label, **options)


def test_the_curve_is_the_true_one_and_every_call_is_counted():
    network = Extent()
    victim = victim_of(network)
    network.calls = 0
    labels = ["tall"] * 4 + ["deep"]
    shapes = [*CLOUDS, ellipsoid(0.6)]
    found = meshwb.audit(shapes, victim, label=labels, linf=[0.05, 0.02, 0.01, 0.15])
    assert [point.budget.get("linf") for point in found.curve] == [None, 0.01, 0.02, 0.05, 0.15]
    assert [point.robust_accuracy for point in found.curve] == [0.8, 0.8, 0.6, 0.4, 0.2]
    assert (found.clean_accuracy, found.robust_accuracy) == (0.8, 0.2)
    assert found.found_by == pytest.approx({"pgd": 0.6, "wrong when clean": 0.2})
    assert [shape.budget["linf"] for shape in found.worst_shapes] == [0.02, 0.05, 0.15]
    assert [each.label for each in found.weakest_classes] == ["deep", "tall"]
    assert found.calls * len(shapes) == pytest.approx(network.calls)
    assert not found.warnings
    for shape, result, limit in zip(shapes, found.results, (0.02, 0.05, 0.15, 0.15, 0)):  # noqa: B905
        assert np.abs(result.mesh.vertices - shape).max() <= limit


@pytest.mark.parametrize("name", MASKED)
def test_a_masked_model_is_flagged_and_gains_nothing(name):
    found = audit(MASKED[name](Extent()), CLOUDS[1:3], linf=0.06)
    cause = {
        "rounding": "gradient is zero",
        "saturated softmax": "saturated",
        "detached branch": "gradient is masked",
    }.get(name, "is random")
    assert found.robust_accuracy == pytest.approx(0.5, abs=0.05)
    assert any(cause in warning for warning in found.warnings)


class SlightlyOrdered(Extent):
    """Its logits depend a little on which point comes first, as those of PointNet++ do."""

    def forward(self, clouds):
        return super().forward(clouds) + 0.1 * clouds[:, 0]


def test_a_random_victim_costs_calls_only_where_the_outcome_is_open():
    network = SlightlyOrdered()
    victim = victim_of(network)
    network.calls = 0
    # Under this budget the first falls, the second ends near the boundary, the third far from it.
    shapes = [ellipsoid(width) for width in (0.97, 0.875, 0.65)]
    found = meshwb.audit(shapes, victim, label="tall", linf=0.06)
    fallen, near, far = (result.verdict for result in found.results)
    assert (fallen.accuracy_after, far.accuracy_after) == (0, 1)
    assert (fallen.draws, near.draws, far.draws) == (8, 32, 8)
    assert fallen.queries < 40 and far.queries < 40 and near.queries > 90
    assert found.calls * len(shapes) == pytest.approx(network.calls)


def test_a_clearly_wrong_cloud_costs_one_draw_for_each_other_up_axis():
    class AlwaysTall(SlightlyOrdered):
        def forward(self, clouds):
            return super().forward(clouds) + torch.tensor([0, 0, 30])

    [result] = audit(AlwaysTall(), CLOUDS[:1], label="wide", linf=0.06).results
    prediction, other_axes = 8, 5
    assert result.verdict.queries == 4
    assert result.evaluation_queries == prediction + other_axes + result.verdict.draws


class ThroughNumpy(Wrapped):
    """No gradient can be restored, and the one that it has points the wrong way."""

    def forward(self, clouds):
        scores = self.network(clouds)
        return 2 * torch.from_numpy(scores.detach().cpu().numpy()) - scores


def test_a_misleading_gradient_is_found_out():
    found = audit(ThroughNumpy(Extent()), CLOUDS[:1], linf=0.05)
    assert found.robust_accuracy == 0
    assert any("does not fall to zero" in warning for warning in found.warnings)


def test_a_shape_that_no_attack_can_move_is_named_and_not_robust():
    class Constant(nn.Module):
        def forward(self, clouds):
            return torch.tensor([0.0, 1.0, 2.0]) + 0 * clouds.sum((1, 2))[:, None]

    found = audit(Constant(), CLOUDS[:1], linf=0.01)
    assert (found.clean_accuracy, found.robust_accuracy) == (1, 0)
    assert "Not attacked properly, so not counted as robust: cloud 0" in found.warnings[-1]


def test_an_attack_that_fails_costs_only_its_own_shape(monkeypatch):
    run = cascade.Steps.pgd

    def pgd(*arguments, **keywords):
        def step(shapes, budget):
            if any(np.ptp(shape.case.mesh.vertices[:, 0]) < 1.1 for shape in shapes):
                raise meshwb.MeshwbError("too thin")
            return run(*arguments, **keywords)(shapes, budget)

        return step

    monkeypatch.setattr(cascade.Steps, "pgd", pgd)
    found = audit(Extent(), CLOUDS[2:], linf=0.03)
    assert [result.verdict.accuracy_after for result in found.results] == [1, 0]
    assert "cloud 1 (pgd failed: too thin)" in found.warnings[-1]


def test_a_victim_without_a_gradient_meets_the_black_box_attacks():
    def ask(clouds):
        return Extent()(torch.from_numpy(clouds)).softmax(1).numpy()

    victim = meshwb.function_victim(ask, CLASSES, up="z", points=POINTS)
    found = meshwb.audit(CLOUDS[::3], victim, label="tall", linf=0.05)
    assert found.robust_accuracy == 0.5
    assert "gives no gradient" in found.warnings[0]


def test_dropping_adding_and_moving_are_combined():
    # Neither dropping the six poles of z nor moving by 0.05 is enough alone.
    alone = [audit(Extent(), ellipsoid(0.66), **limit) for limit in ({"drop": 8}, {"linf": 0.05})]
    found = audit(Extent(), ellipsoid(0.66), drop=8, add=2, linf=0.05)
    assert [each.robust_accuracy for each in (*alone, found)] == [1, 1, 0]
    assert list(found.found_by) == ["combined"]


def test_a_mesh_is_audited_through_a_defence_and_gains_no_self_intersection():
    meshes = [sphere(1, (width, 0.4, 1)) for width in (0.9, 0.4)]
    found = audit(Extent(), meshes, max_shift=0.12, defense="sor")
    assert found.robust_accuracy == pytest.approx(0.5, abs=0.05)
    assert not found.warnings
    for result in found.results:
        assert result.verdict.draws == 32
        assert not len(find_self_intersections(result.mesh))


def test_a_victim_on_meshes():
    def classify(vertices, faces):
        return 10 * (vertices.amax(0) - vertices.amin(0))

    victim = meshwb.mesh_victim(classify, CLASSES, up="z", faces=80)
    meshes = [sphere(1, (width, 0.4, 1)) for width in (0.95, 0.5)]
    found = meshwb.audit(meshes, victim, label="tall")
    assert [point.budget.get("max_shift") for point in found.curve] == [None, 0.01, 0.03, 0.05]
    assert [point.robust_accuracy for point in found.curve] == [1, 1, 0.5, 0.5]


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"linf": [0.1, 0.2], "l2": [1, 2]}, "l2: takes one value here"),
        ({"linf": [0.1, -1]}, "linf: .*0"),
        ({"linf": []}, "linf: .*empty"),
        ({"drop": [1.5]}, "drop: "),
        ({"max_calls": 3}, "max_calls: no such setting"),
        ({"steps": 3}, "steps: no such setting"),
    ],
)
def test_bad_budgets_are_refused(options, cause):
    with pytest.raises(meshwb.InputError, match=cause):
        meshwb.audit(CLOUDS, **options)
