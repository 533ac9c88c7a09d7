"""Transfer attacks on toy surrogates, whose best deformation is known."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from meshwb.core.attacks.ensemble import NO_DIVERSITY, Ensemble, InputDiversity, RoundRobin
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.transfer.ascent import ProjectedAscent
from meshwb.core.attacks.transfer.config import TransferSettings
from meshwb.core.attacks.transfer.ops import BasicOperators
from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.distortion import chamfer
from meshwb.core.evaluation.judge import judge
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops.self_intersections import find_self_intersections
from meshwb.core.victims.point_cloud import PointCloudVictim
from meshwb.core.victims.wrapper import VictimWrapper
from meshwb.models.point.base import PointCloudNetwork
from tests.toys import CPU, joined, longest_axis, sphere

EGG = Case(sphere(2, (1, 0.96, 0.93)), label=0, target=None, seed=1)
CLOUD = replace(EGG, mesh=Mesh.from_points(sphere(3, (1, 0.96, 0.93)).vertices))
QUICK = {"steps": 8, "handles": 24}


def spread(classes="xyz"):
    """A surrogate that names the axis of the largest variance. Any other class always wins."""

    def network(clouds, exact):
        scores = dict(zip("xyz", (60 * clouds.std(1)).unbind(1), strict=True))
        return torch.stack([scores.get(name.lower(), 99 + scores["x"]) for name in classes], 1)

    return PointCloudVictim(network, tuple(classes), CPU)


class Coarsening(VictimWrapper):
    """A network on meshes that takes only spheres of 320 faces."""

    def preprocess_mesh(self, mesh):
        return sphere(2)

    def approximate(self, detail=1.0):
        return self

    def __call__(self, meshes, rng, draws=1):
        return meshes.vertices.std(1)[:, None]


def refusing():
    def network(clouds, exact):
        raise AssertionError("the victim was called")

    return replace(longest_axis(), network=network)


def attacked(*cases, name="transfer", preset="default", surrogates=None, changes=QUICK, **limits):
    recipe = ATTACKS[name].presets[preset]
    settings = recipe.defaults.model_copy(update=changes)
    surrogates = [spread()] if surrogates is None else surrogates
    proposals = run_attack(
        recipe, settings, refusing(), cases, surrogates=surrogates, budget=Budget(**limits)
    )
    assert [proposal.queries for proposal in proposals] == [0] * len(cases)
    return [proposal.mesh for proposal in proposals]


def success(case, shape):
    return judge(replace(longest_axis(), draws=8), [case], [shape])[0].success


def shifts(case, shape):
    return shape.vertices - case.mesh.vertices


@pytest.mark.parametrize("clean", [EGG, CLOUD], ids=["mesh", "cloud"])
@pytest.mark.parametrize("target", [None, 2])
def test_it_spends_the_standard_budget_and_fools_a_victim_that_it_never_calls(clean, target):
    case = replace(clean, target=target)
    [shape] = attacked(case)
    assert success(case, case.mesh) == 0
    assert success(case, shape) == 1
    assert 0.0017 < chamfer(case.mesh, shape) <= 0.002


@pytest.mark.parametrize("case", [EGG, CLOUD], ids=["mesh", "cloud"])
def test_under_a_limit_on_each_vertex_most_vertices_move_nearly_that_far(case):
    [shape] = attacked(case, max_shift=0.05)
    lengths = np.linalg.norm(shifts(case, shape), axis=1)
    assert lengths.max() <= 0.05
    assert np.median(lengths) > 0.04
    assert success(case, shape) == 1


@pytest.mark.parametrize("limits", [{"l2": 0.3}, {"linf": 0.02}, {"max_hausdorff": 0.03}])
def test_it_follows_the_surrogates_under_every_limit(limits):
    [shape] = attacked(replace(EGG, target=1), **limits)
    x, y, _ = np.ptp(shape.vertices, axis=0) / np.ptp(EGG.mesh.vertices, axis=0)
    assert y > 1.01 > 0.99 > x


@pytest.mark.parametrize("limits", [{"max_chamfer": 0}, {"max_shift": 0}])
def test_a_budget_that_allows_no_movement_leaves_the_shape_alone(limits):
    [shape] = attacked(CLOUD, **limits)
    assert np.abs(shifts(CLOUD, shape)).max() < 1e-6


@pytest.mark.parametrize("preset", [("transfer", "default"), ("noise", "smooth")])
def test_nested_surfaces_do_not_come_to_intersect(preset):
    case = replace(EGG, mesh=joined(sphere(2), sphere(1, (0.95, 0.95, 0.95))))
    [shape] = attacked(case, name=preset[0], preset=preset[1], max_chamfer=0.005)
    assert not len(find_self_intersections(shape))
    assert chamfer(case.mesh, shape) > 0.002


def test_classes_are_matched_by_name_and_further_ones_are_ignored():
    case = replace(EGG, target=2)
    [plain] = attacked(case)
    [reordered] = attacked(case, surrogates=[spread("ZwXy")])
    assert reordered.vertices == pytest.approx(plain.vertices)


@pytest.mark.parametrize(("surrogates", "cause"), [([], "at least one"), ([spread("xy")], "lacks")])
def test_unusable_surrogates_are_refused(surrogates, cause):
    with pytest.raises(InputError, match=cause):
        attacked(EGG, surrogates=surrogates)


def test_a_mesh_surrogate_follows_the_deformation_on_its_own_copy():
    case = replace(EGG, mesh=sphere(3))
    coarse = Coarsening(longest_axis())
    task = Task.from_cases(longest_axis(), [case], surrogates=[coarse, spread()])
    ensemble = Ensemble.from_task(task)
    assert ensemble.members[0].clean.vertices.shape[1] < len(case.mesh.vertices)
    for axis in (1, 2):
        stretch = task.batch.vertices * torch.eye(3)[axis]
        assert ensemble.logits(stretch, task.streams).argmax(2).tolist() == [[axis, axis]]


@pytest.mark.parametrize(("count", "calls"), [(1, [6]), (2, [6] * 2), (3, [4] * 3), (6, [2] * 6)])
def test_surrogates_take_equal_turns_at_a_cost_that_does_not_grow(count, calls):
    networks = [Mock(spec=[], side_effect=spread().network) for _ in range(count)]
    surrogates = [replace(spread(), network=each) for each in networks]
    attacked(CLOUD, surrogates=surrogates, changes={"steps": 6, "handles": 8})
    assert [each.call_count for each in networks] == calls


def test_a_confident_surrogate_has_no_more_say_than_another():
    gains = (100, 10_000)
    surrogates = [replace(spread(), network=lambda x, _, g=gain: g * x.std(1)) for gain in gains]
    task = Task.from_cases(longest_axis(), [CLOUD], surrogates=surrogates)
    turns = RoundRobin(Ensemble.from_task(task), task.streams, NO_DIVERSITY)
    modest, confident = turns.gradients(0 * task.batch.vertices, lambda logits: logits[:, 1])
    assert modest.norm() > 0
    torch.testing.assert_close(confident, modest, rtol=1e-3, atol=1e-5)


def test_a_surrogate_is_told_how_sparse_its_cloud_is_and_stays_unchanged():
    seen = []

    class Recorder(PointCloudNetwork):
        def forward(self, clouds, exact):
            seen.append((clouds.shape[1], self.scale_count(20, clouds)))
            return clouds.std(1)

    task = Task.from_cases(
        longest_axis(), [EGG], surrogates=[replace(spread(), network=Recorder())]
    )
    for diversity in (InputDiversity(detail=0.5), NO_DIVERSITY):
        Ensemble.from_task(task).logits(0 * task.batch.vertices, task.streams, diversity)
    assert seen == [(512, 10), (1024, 20)]


def test_the_ascent_stays_near_the_chamfer_limit_between_close_surfaces():
    case = replace(EGG, mesh=joined(sphere(2), sphere(2, (0.98, 0.98, 0.98))))
    task = Task.from_cases(longest_axis(), [case], budget=Budget(max_chamfer=0.002))
    ascent = ProjectedAscent(task, TransferSettings(handles=24))
    usages = []
    for _ in range(12):
        ascent.step(task.streams.normal(*task.batch.vertices.shape[1:]), 0.6)
        usages.append(float(task.project.usage(ascent.shifts())))
    assert 0.5 < max(usages) < 1.3


def test_the_ascent_does_not_follow_a_gradient_that_only_slides_points():
    task = Task.from_cases(refusing(), [replace(EGG, mesh=sphere(3))], budget=Budget(l2=1))
    points = task.batch.vertices
    outward = points[..., 2:] * points
    sliding = points.new_tensor([0, 0, 1]) - outward
    plain = ProjectedAscent(task, TransferSettings())
    on_points = ProjectedAscent(replace(task, surrogates=[spread()]), TransferSettings())

    def gain(ascent, gradient):
        """How much the followed gradient rewards a deformation in its own direction."""
        handles = torch.linalg.lstsq(ascent.field.weights, gradient).solution.mT
        return float((ascent.handle_gradient(gradient) * handles).sum())

    assert abs(gain(on_points, sliding)) < 0.1 * gain(plain, sliding)
    assert gain(on_points, outward) == pytest.approx(gain(plain, outward), rel=0.1)


def test_a_cloud_does_not_depend_on_its_batch():
    small = replace(CLOUD, mesh=Mesh.from_points(EGG.mesh.vertices), seed=2)
    few = {"steps": 3, "handles": 24}
    [alone] = attacked(small, changes=few)
    _, together = attacked(CLOUD, small, changes=few)
    assert together.vertices == pytest.approx(alone.vertices, abs=2e-3)


def test_the_control_is_smooth_and_as_large_as_the_attack():
    first, second = attacked(EGG, replace(EGG, seed=2), name="noise", preset="smooth", changes={})
    assert 0.0017 < chamfer(EGG.mesh, first) <= 0.002
    starts, ends = shifts(EGG, first)[EGG.mesh.edges.ends.T]
    assert np.corrcoef(starts.ravel(), ends.ravel())[0, 1] > 0.6
    assert not np.allclose(first.vertices, second.vertices, atol=0.01)


@pytest.mark.parametrize("target", [None, 1])
def test_ops_fools_the_victim_within_its_published_budget(target):
    case = replace(CLOUD, target=target)
    [shape] = attacked(case, name="ops", changes={"neighbours": 2, "operators": 2})
    assert 0.059 < np.linalg.norm(shifts(case, shape), axis=1).max() <= 0.06
    assert success(case, shape) == 1


def test_ops_takes_26_gradients_in_a_step():
    inputs = []

    def network(clouds, exact):
        inputs.append(clouds.detach())
        return spread().network(clouds, exact)

    attacked(
        CLOUD, name="ops", surrogates=[replace(spread(), network=network)], changes={"steps": 1}
    )
    radii = [float(clouds.norm(dim=2).max()) for clouds in inputs]
    assert len(radii) == 26
    assert radii[0] == pytest.approx(1)
    assert min(radii) < 0.95  # The victim's normalisation does not undo the operators.


def test_the_basic_operators_of_ops():
    cloud = torch.tensor([[[1.0, 0, 0], [0, 1, 0]]])
    table = BasicOperators.from_published(cloud)
    moved = table.apply(cloud.expand(28, -1, -1), torch.arange(28)).numpy()
    assert moved[2] == pytest.approx(np.array([[0.3, 0, 0], [0, 1, 0]]))
    assert moved[7] == pytest.approx(np.array([[0.8, 0, 0], [0, 0.8, 0]]))
    assert moved[15, 0, 1] == pytest.approx(np.sin(np.radians(0.5)))
    assert moved[22] == pytest.approx(np.array([[1.04, 0, 0], [0.04, 1, 0]]))
