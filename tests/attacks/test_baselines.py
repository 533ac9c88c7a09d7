"""The attacks that `iso` and `walk` are compared with."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from meshwb.core.attacks.baselines import geoa3, knn, point_cloud
from meshwb.core.attacks.baselines.spectral import laplace_eigenbasis
from meshwb.core.attacks.cw_search import binary_search_weight
from meshwb.core.attacks.enforcement import shrink_to_budget
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.robust.config import RobustSettings
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.walk import descent
from meshwb.core.errors import MeshwbError
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.distortion import chamfer, measure_distortion
from meshwb.core.evaluation.judge import judge, predict
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.mesh.topology import find_topology_defects
from meshwb.core.ops.knn import knn_graph
from meshwb.core.ops.self_intersections import find_self_intersections
from meshwb.core.repair.config import PrepareSettings
from meshwb.core.victims.config import (
    Capabilities,
)
from meshwb.models.cards import find_model
from meshwb.models.defenses.loading import apply_defense
from meshwb.models.loading import load_victim
from meshwb.workbench.specs.attack import AttackSpec
from tests.devices.marks import on_hardware
from tests.toys import CPU, box, budget_in, joined, longest_axis, sample, shaken, sphere

EGG = Case(sphere(2, (1, 0.94, 0.6)), label=0, target=1, seed=1)
QUICK = {
    "knn": {"steps": 25, "points": 2000, "learning_rate": 0.01, "rebuilt_faces": 500},
    "geoa3": {"steps": 20, "rounds": 2, "rebuilt_faces": 500},
    "mesh-attack": {"steps": 20, "rounds": 2, "beta": 1},
    "gradient": {"steps": 20, "l2": 1.0},
    "spectral": {"steps": 40, "rounds": 2, "learning_rate": 0.003},
    "noise": {},
}
OPTIMISING = [name for name in QUICK if name != "noise"]


@dataclass(frozen=True)
class LongestAxisOfVertices:
    """A mesh victim with nothing random in it."""

    classes = ("x", "y", "z")
    capabilities, draws, device = Capabilities("meshes"), 1, CPU

    def preprocess_mesh(self, mesh):
        return mesh

    def select(self, rows):
        return self

    def approximate(self, detail=1.0):
        return self

    def __call__(self, meshes, streams, draws=1):
        extents = meshes.vertices.amax(1) - meshes.vertices.amin(1)
        return 20 * extents[:, None].expand(-1, draws, -1)


@pytest.fixture
def skip_reconstruction(monkeypatch):
    """Rebuilding takes most of a short attack's time, and has tests of its own."""
    monkeypatch.setattr(point_cloud, "EXTRA_POINTS", 10)
    monkeypatch.setattr(point_cloud, "reconstruct", lambda *_, **__: sphere(1))


def attacked(name, victim, *cases, listener=None, robust=None, **changes):
    recipe = ATTACKS[name].presets["default"]
    settings = recipe.defaults.model_copy(update=QUICK[name] | changes)
    return run_attack(
        recipe,
        settings,
        victim,
        cases,
        listener,
        robust=robust,
        budget=budget_in(QUICK[name] | changes),
    )


def verdict_of(name, victim, case, **options):
    (proposal,) = attacked(name, victim, case, **options)
    return judge(victim, [case], [proposal.mesh], [proposal.points])[0]


def moved(proposal):
    return proposal.mesh.vertices if proposal.points is None else proposal.points


@pytest.mark.parametrize("name", ["knn", "geoa3"])
@on_hardware
def test_an_attack_on_points_gives_a_cloud_and_a_closed_mesh_in_the_inputs_frame(name, device):
    victim, far = longest_axis(device), EGG.mesh.with_vertices(EGG.mesh.vertices * 1000 + 5e7)
    case = replace(EGG, mesh=far)
    (proposal,) = attacked(name, victim, case)
    (verdict,) = judge(victim, [case], [proposal.mesh], [proposal.points])
    assert verdict.as_points.hits >= 30
    assert np.abs(proposal.points - 5e7).max() == pytest.approx(1000, rel=0.2)
    assert len(proposal.mesh.faces) == 500 and not find_topology_defects(proposal.mesh)
    assert verdict.distortion.chamfer < 0.002 and verdict.distortion.crossings == 0
    assert verdict.distortion.l2 is None


def test_a_mesh_follows_its_cloud():
    cloud = point_cloud.SurfaceCloud.from_task(Task.from_cases(longest_axis(), [EGG]), 1024)
    (proposal,) = cloud.to_proposals(cloud.points * torch.tensor([-0.3, 0, 0.3]), 500)
    assert chamfer(sphere(2, (0.7, 0.94, 0.78)), proposal.mesh) < 3e-4


def test_an_unattacked_cloud_is_rebuilt_with_its_thin_parts_and_its_label():
    victim = load_victim(find_model("pointnet-modelnet40", []), "cpu")
    task = Task.from_cases(victim, [Case(sample("chair"), victim.classes.index("chair"), None, 0)])
    cloud = point_cloud.SurfaceCloud.from_task(task, 1024)
    (proposal,) = cloud.to_proposals(torch.zeros_like(cloud.points), 4000)
    assert chamfer(task.meshes[0], proposal.mesh) < 1e-4
    assert predict(victim, [proposal.mesh], [0])[0, task.cases[0].label] > 0.9


@pytest.mark.parametrize("name", ["mesh-attack", "gradient", "spectral"])
@on_hardware
def test_an_attack_on_vertices_fools_and_keeps_the_faces(name, device):
    events = []
    verdict = verdict_of(name, longest_axis(device), EGG, listener=events.append)
    assert verdict.hits >= 28 and verdict.as_points is None
    assert 0 < verdict.distortion.l2 < 1.3
    assert {"loss", "success", "curvature"} <= set(events[-1].curves)


@pytest.mark.parametrize("name", ["gradient", "spectral"])
def test_a_mesh_victim_is_fooled(name):
    assert verdict_of(name, LongestAxisOfVertices(), EGG).hits == 1


@pytest.mark.usefixtures("skip_reconstruction")
@pytest.mark.parametrize("name", QUICK)
@on_hardware
def test_a_result_depends_on_its_seed_and_not_on_its_batch(name, device):
    victim, other = longest_axis(device), Case(sphere(3, (0.5, 1, 0.7)), 1, None, 5)
    (alone,) = attacked(name, victim, EGG)
    _, together, reseeded = attacked(name, victim, other, EGG, replace(EGG, seed=2))
    apart = np.abs(moved(reseeded) - moved(alone)).mean()
    assert np.abs(moved(together) - moved(alone)).mean() < min(2e-4, apart / 5)


@pytest.mark.parametrize("name", OPTIMISING)
def test_a_victim_that_answers_nan_gives_an_error_and_never_a_verdict(name):
    with pytest.raises(MeshwbError, match="NaN"):
        verdict_of(name, longest_axis(gain=math.nan), EGG, steps=3)


@pytest.mark.usefixtures("skip_reconstruction")
@pytest.mark.parametrize("name", ["knn", "geoa3", "mesh-attack"])
def test_it_works_through_a_random_defence(name):
    verdict = verdict_of(name, apply_defense(longest_axis(), "srs"), EGG, steps=40)
    assert (verdict.as_points or verdict).hits >= 26


@pytest.mark.parametrize("name", OPTIMISING)
def test_transformations_are_optimised_through_or_refused(name):
    robust = RobustSettings(method="eot", transform="tilt:3")
    if ATTACKS[name].moves_points:
        with pytest.raises(MeshwbError, match="attack on points"):
            attacked(name, longest_axis(), EGG, robust=robust)
    else:
        assert verdict_of(name, longest_axis(), EGG, robust=robust).fooled


def test_no_setting_of_an_attack_hides_another_of_its_run():
    others = {*AttackSpec.model_fields, *PrepareSettings.model_fields}
    recipes = [recipe for attack in ATTACKS.values() for recipe in attack.presets.values()]
    assert not others & {name for recipe in recipes for name, _ in recipe.defaults}


def test_each_mesh_searches_its_own_weight_and_keeps_a_round_that_succeeded():
    limits = torch.tensor([13.0, 50.0, 0.0])

    def attempt(beta, number):
        return beta[:, None, None], beta <= limits

    task = Task.from_cases(longest_axis(), [EGG] * 3)
    assert binary_search_weight(task, attempt, 10, 5).flatten().tolist() == [12.5, 40, 0.625]
    assert binary_search_weight(task, attempt, 10, 3, max_beta=80).flatten().tolist() == [
        10,
        45,
        2.5,
    ]


@pytest.mark.usefixtures("skip_reconstruction")
def test_knn_moves_no_point_inward_or_past_the_cap():
    ball = replace(EGG, mesh=sphere(4))
    (still,), (proposal,) = (attacked("knn", longest_axis(), ball, max_shift=s) for s in (0, 0.03))
    shifts = proposal.points - still.points
    assert np.linalg.norm(shifts, axis=1).max() == pytest.approx(0.03, rel=1e-3)
    assert np.vecdot(shifts, still.points).min() > -0.002


def test_knn_takes_only_the_inward_part_from_a_shift():
    shifts, up = torch.tensor([[[1.0, -2, -3], [1, -2, 3]]]), torch.tensor([0.0, 0, 1])
    assert knn.project_outward(shifts, up).tolist() == [[[1, -2, 0], [1, -2, 3]]]


def test_knn_penalises_only_outliers():
    assert knn.outlier_loss(torch.tensor([[1.0, 1, 1, 2, 1, 9]])).item() == 9


def test_geoa3s_curvature_on_a_sphere_is_half_the_chord_over_the_radius():
    normals = torch.tensor(sphere(2).vertices)[None]
    points, neighbours = 3 * normals, knn_graph(normals, 16)
    chords = point_cloud.squared_distances(points, points, neighbours).sqrt()
    torch.testing.assert_close(
        geoa3.point_curvatures(points, normals, neighbours), chords.mean(2) / 6
    )


def test_mesh_attack_moves_no_vertex_past_the_cap():
    verdict = verdict_of("mesh-attack", longest_axis(), EGG, max_shift=0.02)
    assert verdict.distortion.max_shift == pytest.approx(0.02, rel=1e-3)


def test_the_eigenbasis_of_a_sphere_starts_with_the_constant_and_the_coordinates():
    mesh = sphere(3)
    wanted = np.column_stack([np.ones(len(mesh.vertices)), mesh.vertices])
    assert np.linalg.lstsq(laplace_eigenbasis(mesh, 4), wanted)[1].max() < 1e-3


@pytest.mark.parametrize(
    "mesh",
    [
        EGG.mesh,
        box(1, 0.94, 0.6),
        joined(EGG.mesh, Mesh([[0, 0, 0], [0.1, 0, 0], [0.2, 0, 0], [0, 0.1, 0]], [[0, 1, 2]])),
    ],
    ids=["egg", "eight vertices", "a flat face and a loose vertex"],
)
def test_a_spectral_shift_lies_in_its_band(mesh):
    victim, case = LongestAxisOfVertices(), replace(EGG, mesh=mesh)
    (proposal,) = attacked("spectral", victim, case, eigenvectors=9)
    shifts, basis = (
        proposal.mesh.vertices - mesh.vertices,
        laplace_eigenbasis(mesh.in_unit_ball(), 9),
    )
    assert np.abs(shifts).max() > 0.005
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, shifts)[0], shifts, atol=1e-6)


def test_spectral_does_not_translate_a_mesh_that_the_victim_centres():
    (proposal,) = attacked("spectral", longest_axis(), EGG, steps=5, rounds=1)
    shifts = proposal.mesh.vertices - EGG.mesh.vertices
    translation = np.average(shifts[EGG.mesh.faces].mean(1), 0, EGG.mesh.face_areas)
    assert np.linalg.norm(translation) < 1e-3 * np.abs(shifts).max()


def test_the_gradient_attack_keeps_its_budget_on_a_large_mesh():
    case = replace(EGG, mesh=sphere(5, (50, 25, 10)))
    (proposal,) = attacked("gradient", longest_axis(), case, l2=0.3, steps=16)
    l2 = np.linalg.norm(proposal.mesh.vertices - case.mesh.vertices) / case.mesh.ball[1]
    assert 0.25 < l2 <= 0.3


def test_the_gradient_attack_keeps_a_success_that_removing_intersections_later_undoes(monkeypatch):
    calls = itertools.count()

    def untangled(budget, clean, moved):
        return moved if next(calls) < 3 else clean

    monkeypatch.setattr(descent, "shrink_to_budget", untangled)
    assert verdict_of("gradient", LongestAxisOfVertices(), EGG, steps=20).fooled
    assert next(calls) > 3


def test_removing_intersections_keeps_a_budget():
    clean = sphere(2, (1, 1, 0.02))
    crossed = shaken(clean, 0.02)
    assert len(find_self_intersections(crossed))
    mesh = shrink_to_budget(budget_in({"l2": 0.2}), clean, crossed)
    assert not len(find_self_intersections(mesh))
    assert 0.1 < np.linalg.norm(mesh.vertices - clean.vertices) <= 0.2


def test_noise_slides_three_vertices_in_ten_along_an_edge():
    mesh, (proposal,) = EGG.mesh, attacked("noise", longest_axis(), EGG)
    shifts = proposal.mesh.vertices - mesh.vertices
    starts, ends = np.vstack([mesh.edges.ends, mesh.edges.ends[:, ::-1]]).T
    edges = mesh.vertices[ends] - mesh.vertices[starts]
    share = np.vecdot(shifts[starts], edges) / np.vecdot(edges, edges)
    along = np.isclose(shifts[starts], share[:, None] * edges).all(axis=1)
    slid = set(starts[along & (share >= 0.2) & (share <= 0.5)])
    assert slid == set(np.flatnonzero(shifts.any(axis=1)))
    assert len(slid) == round(0.3 * len(shifts))


@pytest.mark.parametrize(
    ("other", "match", "metric"),
    [
        (sphere(2, (1, 1, 0.65)), "l2", "l2"),
        (sphere(2, (1, 1, 0.65)), "chamfer", "chamfer"),
        (sphere(1, (1, 1, 0.65)), "l2", "chamfer"),
        (EGG.mesh, "chamfer", "chamfer"),
    ],
    ids=["l2", "chamfer", "rebuilt", "unmoved"],
)
def test_noise_matches_another_attacks_distortion(other, match, metric):
    case = replace(EGG, matched=measure_distortion(EGG.mesh, other, 0))
    (proposal,) = attacked("noise", longest_axis(), case, like="1", match=match)
    found, wanted = measure_distortion(EGG.mesh, proposal.mesh, 0), getattr(case.matched, metric)
    assert getattr(found, metric) == pytest.approx(wanted, rel=0.011)


@pytest.mark.parametrize("l2", [0, 0.3])
def test_noise_has_the_l2_asked_for_in_any_unit(l2):
    case = replace(EGG, mesh=Mesh(EGG.mesh.vertices * 40, EGG.mesh.faces))
    assert verdict_of("noise", longest_axis(), case, l2=l2).distortion.l2 == pytest.approx(
        l2, rel=1e-3
    )


def test_noise_refuses_a_run_with_nothing_to_match():
    with pytest.raises(MeshwbError, match="run 1 has no result"):
        attacked("noise", longest_axis(), EGG, like="1")


def test_a_victim_of_the_wrong_kind_is_refused_with_the_attacks_name():
    with pytest.raises(MeshwbError, match="net: takes whole meshes, and knn works only on point"):
        ATTACKS["knn"].check_victim("knn", "net", Capabilities("meshes"))
