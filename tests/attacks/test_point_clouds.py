"""Point clouds in the engine: draws, the judge, distortion, normals and every attack."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.robust.config import RobustSettings
from meshwb.core.attacks.run import run_attack
from meshwb.core.defenses.registry import SorSettings, SrsSettings
from meshwb.core.defenses.sor import Sor
from meshwb.core.defenses.srs import Srs
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.distortion import measure_distortion
from meshwb.core.evaluation.judge import judge, predict
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops.point_normals import deform_normals, estimate_normals
from meshwb.core.physical.config import ScanSettings
from meshwb.core.physical.scanner import with_scanner
from meshwb.core.rng import BatchedRNG
from meshwb.core.transforms.victim import with_transforms
from meshwb.core.victims.mesh import MeshVictim
from meshwb.core.victims.point_cloud import PointCloudVictim

CPU = torch.device("cpu")
RADII = np.array([0.8, 0.7, 1.0])


def ellipsoid(count=100, seed=0):
    directions = np.random.default_rng(seed).normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    normals = directions / RADII
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return Mesh.from_points(30 * directions * RADII + 500, normals)


class Spread:
    """Scores each axis by the cloud's variance along it, and keeps the clouds that it is shown."""

    def __init__(self, adjust=lambda logits, clouds: logits):
        self.adjust = adjust
        self.seen = []

    def __call__(self, clouds, exact):
        self.seen += list(clouds.detach())
        return self.adjust(30 * clouds.square().mean(1), clouds)


def make_victim(network=None, **fields):
    return PointCloudVictim(network or Spread(), ("x", "y", "z"), CPU, points=100, **fields)


def call(victim, clouds, seeds, draws=1):
    batch = MeshBatch.from_meshes([cloud.in_unit_ball() for cloud in clouds], CPU)
    return victim(batch, BatchedRNG.from_seeds(seeds, "test", CPU), draws)


def verdict_on(victim, cloud, attacked=None):
    return judge(victim, [Case(cloud, 2, None, 0)], [attacked or cloud])[0]


def attack(name, victim, clouds, target=None, robust=None, **settings):
    recipe = ATTACKS[name].presets["default"]
    cases = [Case(cloud, 2, target, len(cloud.vertices)) for cloud in clouds]
    settings = recipe.defaults.model_copy(update=settings)
    return [each.mesh for each in run_attack(recipe, settings, victim, cases, robust=robust)]


@pytest.mark.parametrize("size", [40, 90, 100, 110, 150])
def test_a_draw_is_the_whole_cloud_in_a_fresh_order(size):
    victim = make_victim(min_points=20)
    cloud = ellipsoid(size)
    call(victim.approximate(0.25), [cloud], [0], draws=2)
    first, second = victim.network.seen
    assert not torch.equal(first, second)
    for shown in (first, second):
        expected = np.sort(cloud.in_unit_ball().vertices, axis=0)
        np.testing.assert_allclose(shown.sort(0).values, expected, atol=1e-5)


def test_a_much_larger_cloud_gives_fresh_subsets():
    victim = make_victim(order_invariant=True)
    assert verdict_on(victim, ellipsoid(200)).draws == 32
    first, second = victim.network.seen[:2]
    assert len(first.unique(dim=0)) == 100
    assert not torch.allclose(first.sort(0).values, second.sort(0).values, atol=1e-3)


@pytest.mark.parametrize("defense", [None, Srs(SrsSettings()), Sor(SorSettings())])
def test_padding_changes_no_answer(defense):
    victim = with_transforms(make_victim(defense=defense), "tilt+cutout+jitter")
    clouds = [ellipsoid(size, size) for size in (90, 300, 120, 90)]
    together = call(victim, clouds, range(4), draws=2)
    alone = [call(victim, [cloud], [seed], draws=2) for seed, cloud in enumerate(clouds)]
    torch.testing.assert_close(together, torch.cat(alone))


@pytest.mark.parametrize("size", [90, 110])
def test_a_network_of_one_fixed_size_gets_that_size(size):
    def only_100(logits, clouds):
        if clouds.shape[1] != 100:
            raise MeshwbError("the victim raised RuntimeError")
        return logits

    victim = make_victim(Spread(only_100))
    assert predict(victim, [ellipsoid(size)], [0]).argmax() == 2
    assert len(victim.network.seen[-1].unique(dim=0)) == min(size, 100)


def test_an_invariant_network_is_asked_once_for_each_cloud():
    victim = make_victim(order_invariant=True)
    predict(victim, [ellipsoid(seed=seed) for seed in range(20)], range(20))
    assert len(victim.network.seen) == 20
    assert verdict_on(victim, ellipsoid()).draws == 1
    assert verdict_on(replace(victim, defense=Srs(SrsSettings())), ellipsoid()).draws == 32


def test_an_unknown_network_gets_fewer_draws_once_it_has_shown_that_they_agree():
    victim = make_victim()
    assert [verdict_on(victim, ellipsoid(seed=seed)).draws for seed in range(3)] == [32, 2, 2]


@pytest.mark.parametrize(
    "adjust",
    [
        lambda logits, clouds: logits + 0.1 * clouds[:, 0],
        lambda logits, clouds: logits + (clouds[:, 0, :1] > 0.4) * torch.tensor([9.0, 0, 0]),
        lambda logits, clouds: 5.0 * (logits == logits.amax(1, keepdim=True)),
    ],
    ids=["order", "rare", "labels"],
)
def test_a_network_that_may_vary_gets_every_draw(adjust):
    victim = make_victim(Spread(adjust))
    assert {verdict_on(victim, ellipsoid(seed=seed)).draws for seed in range(4)} == {32}


def test_distortion_is_measured_in_the_clean_clouds_unit_ball():
    clean = Mesh.from_points(np.vstack([10 * np.eye(3), -10 * np.eye(3)]) + 7)
    moved = clean.vertices.copy()
    moved[0, 1] += 1
    shifted = measure_distortion(clean, clean.with_vertices(moved), 0)
    assert shifted.chamfer == pytest.approx(2 * 0.01 / 6)
    assert (shifted.l2, shifted.max_shift) == pytest.approx((0.1, 0.1))
    assert shifted.rms_shift == pytest.approx(0.1 / 6**0.5)
    assert {shifted.curvature, shifted.stretch, shifted.crossings, shifted.dc} == {None}

    exchanged = clean.with_vertices(np.vstack([clean.vertices[1:], [7, 7, 7]]))
    resized = measure_distortion(clean, exchanged, 0, np.array([1, 2, 3, 4, 5, -1]))
    assert resized.chamfer == pytest.approx(2 / 6)
    assert resized.max_shift == 0


def test_normals_follow_a_stretch_and_can_be_estimated():
    cloud = ellipsoid(800)
    points = torch.tensor(cloud.vertices - 500)[None] / 30
    normals = torch.tensor(cloud.point_normals)[None]
    scales = torch.tensor([1.5, 1, 0.7])
    expected = torch.nn.functional.normalize(normals / scales, dim=2)
    found = deform_normals(points, normals, points * scales - points)
    assert (normals * expected).sum(2).min() < 0.95
    assert (found * expected).sum(2).min() > 0.998
    assert (estimate_normals(points) * normals).sum(2).min() > 0.95


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("iso", {"steps": 30, "handles": 16}),
        ("knn", {"steps": 40, "learning_rate": 0.01, "confidence": 1, "chamfer_weight": 0.1}),
        ("geoa3", {"steps": 40, "rounds": 1}),
    ],
)
def test_an_attack_moves_each_clouds_own_points(name, settings):
    victim = make_victim(order_invariant=True)
    clouds = [ellipsoid(90), ellipsoid(120)]
    for cloud, attacked in zip(clouds, attack(name, victim, clouds, **settings), strict=True):
        assert attacked.matches(cloud)
        assert not verdict_on(victim, cloud).fooled
        assert verdict_on(victim, cloud, attacked).fooled
        assert not np.allclose(attacked.point_normals, cloud.point_normals, atol=0.01)


def test_iso_takes_one_query_for_each_step_and_is_smooth():
    victim = make_victim(order_invariant=True)
    cloud = ellipsoid(150)
    [attacked] = attack("iso", victim, [cloud], target=1, steps=30, handles=16)
    assert len(victim.network.seen) == 1.6 * 30 + 1
    assert predict(victim, [attacked], [0]).argmax() == 1
    shifts = attacked.vertices - cloud.vertices
    nearest = np.linalg.norm(cloud.vertices[:, None] - cloud.vertices, axis=2).argsort()[:, 1]
    assert np.linalg.norm(shifts - shifts[nearest]) < 0.4 * np.linalg.norm(shifts)


@pytest.mark.parametrize("method", ["eot", "maxot-random"])
def test_iso_resists_a_defence_and_transformations(method):
    victim = make_victim(defense=Srs(SrsSettings(drop=0.1)))
    robust = RobustSettings(method=method, transform="tilt:10")
    [attacked] = attack("iso", victim, [ellipsoid()], robust=robust, steps=30, handles=16, rounds=2)
    assert verdict_on(with_transforms(victim, "tilt:10"), ellipsoid(), attacked).success > 0.9


def test_noise_slides_a_share_of_the_points():
    [attacked] = attack("noise", make_victim(), [ellipsoid()], share=0.3)
    assert (attacked.vertices != ellipsoid().vertices).any(1).sum() == 30


@pytest.mark.parametrize("name", ["walk", "gradient", "spectral", "mesh-attack"])
def test_an_attack_on_surfaces_refuses_a_cloud(name):
    with pytest.raises(InputError, match=f"has no faces, and {name} needs a mesh"):
        attack(name, make_victim(), [ellipsoid()])


def test_a_scan_and_a_mesh_victim_refuse_a_cloud():
    with pytest.raises(InputError, match="a simulated scan needs a mesh"):
        predict(with_scanner(make_victim(), ScanSettings()), [ellipsoid()], [0])
    with pytest.raises(InputError, match="a victim on meshes needs a mesh"):
        MeshVictim(None, ("a", "b"), CPU, faces=500).preprocess_mesh(ellipsoid())
