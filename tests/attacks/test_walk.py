from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.types import Proposal
from meshwb.core.errors import InputError
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge
from meshwb.core.evaluation.vertex_maps import LocalChanges
from meshwb.core.mesh.batch import gather
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops.random_walks import sample_walks
from meshwb.core.ops.self_intersections import find_self_intersections
from meshwb.core.victims.mesh import MeshVictim
from meshwb.models.cards import find_model
from meshwb.models.loading import load_victim
from tests.toys import CPU, budget_in, longest_axis, of, sample, sphere, torus

EGG = Case(sphere(2, (1, 0.9, 0.8)), label=0, target=None, seed=1)


class Spread:
    """Imitates `longest_axis` by how far a walk's vertices spread along each axis."""

    draws, reach, confidence = 1, 0.06, 6.0
    reads_positions = False

    def __init__(self, bias=(0, 0, 0)):
        self.bias = bias

    def walk(self, meshes, streams, draws):
        return sample_walks(meshes, streams, draws * 32, 12).unflatten(1, (draws, -1))

    def read(self, meshes, walks):
        points = gather(meshes.vertices.mT, walks.flatten(2))
        return 60 * points.square().mean(3).sqrt().mT + points.new_tensor(self.bias)


def imitator(device=CPU, **options):
    return MeshVictim(Spread(**options), ("x", "y", "z"), torch.device(device), 320)


def attacked(*cases, preset="default", victim=None, surrogate=None, listener=None, **changes):
    recipe, victim = ATTACKS["walk"].presets[preset], victim or longest_axis()
    settings = recipe.defaults.model_copy(update=changes)
    surrogate = surrogate or imitator(victim.device)
    return run_attack(
        recipe, settings, victim, cases, listener, [surrogate], budget=budget_in(changes)
    )


def verdict_on(case, proposal, victim=None):
    return judge(victim or longest_axis(), [case], [proposal.mesh])[0]


def counting(asked):
    victim = longest_axis()

    def network(clouds, exact):
        asked.append(len(clouds))
        return victim.network(clouds, exact)

    return replace(victim, network=network)


@pytest.mark.parametrize("target", [None, 2])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_both_presets_move_away_from_the_label_and_towards_a_target(preset, target, device):
    case, victim = replace(EGG, target=target), longest_axis(device)
    changes = {"l2": 2.0} if preset == "default" else {"learning_rate": 0.05, "steps": 400}
    (proposal,) = attacked(case, preset=preset, victim=victim, **changes)
    assert not verdict_on(case, Proposal(case.mesh)).fooled
    assert verdict_on(case, proposal).fooled


class StubbornRunnerUp(Spread):
    """Its runner-up, y, hardly follows the mesh. z is far behind, and follows it keenly."""

    def read(self, meshes, walks):
        x, y, z = meshes.vertices.square().mean(1, keepdim=True).sqrt().unbind(2)
        return torch.stack([0 * x + 3, y + 1, 400 * (z - EGG.mesh.vertices[:, 2].std()) - 6], dim=2)


@pytest.mark.parametrize(("rivals", "longest"), [(1, 1), (2, 2)])
def test_successive_halving_finds_a_class_that_is_easier_than_the_runner_up(rivals, longest):
    surrogate = replace(imitator(), network=StubbornRunnerUp())
    (proposal,) = attacked(EGG, surrogate=surrogate, rivals=rivals, l2=2.0, steps=1)
    assert (proposal.mesh.vertices.std(0) / EGG.mesh.vertices.std(0)).argmax() == longest


def test_a_step_of_the_paper_is_alpha_times_the_gradient_of_one_walk():
    (proposal,) = attacked(EGG, preset="paper", steps=1, length=40)
    (walk,) = proposal.paths["walks"]
    vertices = torch.tensor(EGG.mesh.vertices, requires_grad=True)
    loss = -(60 * vertices[walk].square().mean(0).sqrt()).log_softmax(0)[0]
    loss.backward()
    shift = proposal.mesh.vertices - EGG.mesh.vertices
    assert shift.any()
    assert shift == pytest.approx(0.01 * vertices.grad.numpy(), rel=1e-2, abs=1e-8)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_victim_is_never_asked(preset):
    asked = []
    (proposal,) = attacked(EGG, preset=preset, victim=counting(asked), steps=5)
    assert asked == [] and proposal.queries == 0


def test_queries_correct_an_imitator_that_is_fooled_too_soon():
    hasty = imitator(bias=(0, 30, 0))
    (blind,), (checked,) = (attacked(EGG, surrogate=hasty, l2=2.0, queries=n) for n in (0, 10))
    assert not verdict_on(EGG, blind).fooled
    assert verdict_on(EGG, checked).fooled
    assert verdict_on(EGG, checked).distortion.l2 < 1.5


@pytest.mark.parametrize("l2", [0.0, 0.15, 0.6])
def test_the_budget_is_kept_in_any_units(l2):
    mesh = EGG.mesh.with_vertices(250 * EGG.mesh.vertices + 1000)
    (proposal,) = attacked(replace(EGG, mesh=mesh), l2=l2, confidence=100)
    assert 0.98 * l2 <= np.linalg.norm(LocalChanges(mesh, proposal.mesh).shift) <= l2


def test_the_budget_is_kept_on_a_mesh_that_is_attacked_through_a_coarse_copy():
    mesh = of(trimesh.creation.uv_sphere(count=[40, 40]))
    assert len(mesh.faces) > 6000
    (proposal,) = attacked(replace(EGG, mesh=mesh), l2=0.3, confidence=100, steps=8)
    assert 0.25 < np.linalg.norm(LocalChanges(mesh, proposal.mesh).shift) <= 0.3
    assert len(proposal.maps["visits"]) == len(mesh.vertices)


def test_a_thin_plate_is_not_pushed_through_itself():
    case = Case(of(trimesh.creation.box((1, 0.9, 0.02)).subdivide().subdivide()), 2, 0, 1)
    options = {"smoothing": 0, "bend": 0, "flat_bend": 0, "l2": 1.5, "confidence": 1000}
    (proposal,) = attacked(case, **options)
    assert np.linalg.norm(LocalChanges(case.mesh, proposal.mesh).shift) > 0.1
    assert not len(find_self_intersections(proposal.mesh))


def test_flat_faces_stay_flat_and_their_edges_straight():
    crate = of(trimesh.creation.box((1, 0.9, 0.8)).subdivide().subdivide().subdivide())
    normals = crate.area_vectors[crate.edges.hinges // 3]
    flat = np.linalg.norm(np.cross(normals[:, 0], normals[:, 1]), axis=1) == 0
    edge = (crate.vertices[:, :2] == crate.vertices[:, :2].max(axis=0)).all(axis=1)

    def blemishes(**changes):
        (proposal,) = attacked(replace(EGG, mesh=crate), l2=0.6, confidence=100, **changes)
        line = proposal.mesh.vertices[edge]
        waver = np.linalg.svd(line - line.mean(axis=0))[1][1]
        return np.abs(LocalChanges(crate, proposal.mesh).bend[flat]).max(), waver

    bend, waver = blemishes()
    free_bend, free_waver = blemishes(flat_bend=0)
    assert bend < min(0.1, free_bend / 2)
    assert waver < free_waver


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_maps_and_walks_describe_the_run(preset):
    reports = []
    (proposal,) = attacked(EGG, preset=preset, steps=10, listener=reports.append)
    walks, visits = proposal.paths["walks"], proposal.maps["visits"]
    assert visits.sum() == ((10 + 5) * 32 * 12 if preset == "default" else 10 * 200)
    assert len(walks) == 8 and (visits[walks] > 0).all()
    assert proposal.maps["gradient"].shape == (len(EGG.mesh.vertices),)
    assert proposal.maps["gradient"].max() > 0
    assert reports[-1].step == 10 and {"loss", "success", "curvature"} <= set(reports[-1].curves)


@pytest.mark.parametrize("target", [None, 2])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_result_does_not_depend_on_its_batch(preset, target):
    ring = Case(torus(), 0, target, 2)
    options = {"preset": preset, "steps": 12} | ({"patience": 2} if preset == "paper" else {})
    (alone,), (_, together) = attacked(ring, **options), attacked(EGG, ring, **options)
    assert together.mesh.vertices == pytest.approx(alone.mesh.vertices, abs=1e-4)
    assert np.array_equal(together.maps["visits"], alone.maps["visits"])


def test_a_network_that_cannot_be_a_surrogate_is_refused():
    with pytest.raises(InputError, match="needs an imitator"):
        attacked(EGG, surrogate=longest_axis())
    with pytest.raises(InputError, match="other classes"):
        attacked(EGG, surrogate=replace(imitator(), classes=("y", "x", "z")))


def test_a_sliver_or_a_boundary_gives_no_nan():
    vertices = EGG.mesh.vertices.copy()
    a, b, c = EGG.mesh.faces[5]
    vertices[a] = (vertices[b] + vertices[c]) / 2
    (proposal,) = attacked(replace(EGG, mesh=Mesh(vertices, EGG.mesh.faces[1:])), steps=8)
    assert 0 < np.abs(proposal.mesh.vertices - vertices).max() < 0.5


@pytest.mark.parametrize("name", ["meshwalker-modelnet10", "meshnet-modelnet10"])
def test_a_shipped_imitator_fools_its_victim_on_a_sample(name):
    victim, surrogate = (load_victim(find_model(n)) for n in (name, f"{name}-imitator"))
    case = Case(sample("table"), victim.classes.index("table"), None, 1)
    (proposal,) = attacked(case, victim=victim, surrogate=surrogate)
    assert not verdict_on(case, Proposal(case.mesh), victim).fooled
    verdict = verdict_on(case, proposal, victim)
    assert verdict.fooled and not verdict.distortion.crossings
    (creased,) = attacked(case, victim=victim, surrogate=surrogate, relaxation_rounds=0)
    assert verdict.distortion.bend < 0.75 * verdict_on(case, creased, victim).distortion.bend
