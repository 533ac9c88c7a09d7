import math

import pytest
import torch
from scipy.stats import kstest

from meshwb.core.errors import InputError
from meshwb.core.rng import BatchedRNG
from meshwb.core.transforms.config import CORRUPTIONS
from meshwb.core.transforms.corruptions import corrupt
from tests.toys import CPU


def streams(seeds, device=CPU):
    return BatchedRNG.from_seeds(seeds, "test", device)


def spheres(count, points=1024):
    """Copies of one random cloud on the unit sphere, in which a point is its own normal."""
    cloud = torch.nn.functional.normalize(streams([99]).normal(points, 3), dim=2)
    return cloud.expand(count, -1, -1)


def run(name, level, clouds):
    return corrupt(clouds, name, level, streams(range(len(clouds))))


def distances_to(points, others):
    return torch.cdist(points.double(), others.double()).amin(2)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("dropout_global", [768, 640, 512, 384, 256]),
        ("dropout_local", [924, 824, 724, 624, 524]),
        ("add_global", [1034, 1044, 1054, 1064, 1074]),
        ("add_local", [1124, 1224, 1324, 1424, 1524]),
    ],
)
def test_sizes_are_the_benchmarks(name, sizes):
    clouds = spheres(2)
    for level, size in enumerate(sizes, 1):
        corrupted = run(name, level, clouds)
        assert corrupted.shape == (2, size, 3)
        assert len(corrupted[1].unique(dim=0)) == size
        assert (distances_to(corrupted, clouds) < 1e-6).sum(1).tolist() == [min(size, 1024)] * 2
    assert run(name, 5, spheres(1, 512)).shape[1] == sizes[-1] // 2


def test_jitter_has_the_levels_deviation():
    clouds = spheres(4)
    assert (run("jitter", 3, clouds) - clouds).std() == pytest.approx(0.03, rel=0.03)


def test_scaling_is_normalised_and_reaches_its_range():
    axes = torch.cat([torch.eye(3), -torch.eye(3)]).expand(2000, 6, 3)
    factors = run("scale", 5, axes)[:, :3].diagonal(dim1=1, dim2=2)
    assert factors.amax(1).allclose(torch.ones(2000))
    assert 0.25 <= factors.min() < 0.27


def test_rotation_has_three_uniform_angles():
    matrices = run("rotate", 4, torch.eye(3).expand(500, 3, 3)).mT
    angles = [
        torch.atan2(matrices[:, 2, 1], matrices[:, 1, 1]),
        torch.atan2(matrices[:, 0, 2], matrices[:, 0, 0]),
        torch.asin(matrices[:, 0, 1]),
    ]
    for angle in angles:
        assert kstest(angle.rad2deg(), "uniform", (-24, 48)).pvalue > 0.001


def test_local_dropout_leaves_holes_and_global_dropout_does_not():
    clouds = spheres(20)
    assert distances_to(clouds, run("dropout_local", 5, clouds)).amax(1).min() > 0.45
    assert distances_to(clouds, run("dropout_global", 3, clouds)).max() < 0.4


def test_global_outliers_fill_the_ball_evenly():
    radii = run("add_global", 5, spheres(20)).norm(dim=2)
    assert kstest(radii[radii < 0.99999] ** 3, "uniform").pvalue > 0.001


def test_local_clusters_have_their_deviation_and_stay_in_the_ball():
    added = run("add_local", 5, torch.zeros(200, 128, 3))
    mean_square = (0.125**3 - 0.075**3) / (3 * 0.05)
    assert added[added != 0].std() == pytest.approx(math.sqrt(mean_square), rel=0.03)
    assert run("add_local", 5, spheres(4)).norm(dim=2).max() < 1 + 1e-6


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_cloud_is_corrupted_alike_in_any_batch_and_keeps_its_normals(name, device):
    device = torch.device(device)
    clouds = spheres(3, 256).repeat(1, 1, 2).to(device)
    together = corrupt(clouds, name, 2, streams([5, 6, 7], device)).cpu()
    alone = run_alone(clouds[:1, :, :3].cpu(), name)
    assert together[1, :, :3].allclose(alone, atol=1e-5)
    assert not together[0].allclose(together[1])
    points, normals = together.split(3, dim=2)
    assert normals.norm(dim=2).allclose(torch.ones(1))
    assert (points * normals).sum(2).min() > 0


def run_alone(cloud, name):
    return corrupt(cloud, name, 2, streams([6]))[0]


def test_an_unknown_level_is_refused():
    with pytest.raises(InputError, match="from 1 to 5"):
        run("jitter", 0, spheres(1))
