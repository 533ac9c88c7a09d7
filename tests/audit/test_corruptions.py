"""The audit's corruptions and mCE, on toys whose answers are known."""

import numpy as np
import pytest
import torch
from torch import nn

import meshwb
from meshwb.core.datasets.class_names import KNOWN_CLASSES
from meshwb.core.errors import InputError
from meshwb.core.evaluation.corruption_error import DGCNN_ACCURACY, mean_corruption_error
from meshwb.core.transforms.config import CORRUPTIONS
from tests.audit.test_cascade import POINTS, Extent, audit, ellipsoid
from tests.jobs.threads import work_off
from tests.toys import sphere

MODELNET40 = KNOWN_CLASSES["modelnet40"]
TALL = [ellipsoid(0.5), ellipsoid(0.45)]


class Counting(Extent):
    """Calls a tall cloud a bed, unless it has gained points or lost over half of them."""

    def forward(self, clouds):
        logits = nn.functional.pad(super().forward(clouds[..., :3]), (0, 37))
        is_usual = POINTS // 2 <= clouds.shape[1] <= POINTS
        return logits + (0 if is_usual else 100) * torch.eye(40)[0]


def counting_victim(**options):
    return meshwb.module_victim(Counting(), MODELNET40, up="z", points=POINTS, **options)


def test_the_formula_gives_the_published_figures():
    pointnet = [0.881, 0.797, 0.591, 0.876, 0.778, 0.121, 0.562]
    assert mean_corruption_error(dict(zip(CORRUPTIONS, pointnet, strict=True))) == pytest.approx(
        1.422, abs=0.001
    )
    assert mean_corruption_error(DGCNN_ACCURACY) == 1


def test_each_corruption_and_level_has_its_own_accuracy():
    found = meshwb.audit(TALL, counting_victim(), label="bed", linf=0.01, corruptions=True)
    each = found.corruptions.by_corruption
    assert each["dropout_global"].levels == [1, 1, 1, 0, 0]
    assert [each[name].accuracy for name in ("jitter", "add_global", "add_local")] == [1, 0, 0]
    assert each["add_global"].ce == pytest.approx(1 / 0.295)
    assert found.mce == pytest.approx(np.mean([one.ce for one in each.values()]))
    low, high = found.corruptions.mce_interval
    assert low < found.mce < high
    assert "cover 1 of ModelNet40's 40 classes" in str(found)


def test_the_copies_change_neither_the_calls_nor_the_attacks():
    networks = [Extent(), Extent()]
    plain = audit(networks[0], TALL, linf=0.01)
    corrupted = audit(networks[1], TALL, linf=0.01, corruptions=True)
    assert (plain.corruptions, plain.mce) == (None, None)
    assert (corrupted.calls, corrupted.curve) == (plain.calls, plain.curve)
    assert networks[1].calls - networks[0].calls == 35 * len(TALL)
    assert corrupted.mce is None
    assert "There is no mCE" in str(corrupted)


def test_a_mesh_is_corrupted_as_sampled_points_with_their_normals():
    victim = counting_victim(normals=True)
    found = meshwb.audit(sphere(1, (0.3, 0.3, 1)), victim, label="bed", linf=1e-3, corruptions=True)
    assert found.corruptions.by_corruption["dropout_global"].levels == [1, 1, 1, 0, 0]


def test_a_mesh_victim_is_refused_by_name():
    with pytest.raises(InputError, match="meshnet-modelnet10: takes whole meshes"):
        meshwb.audit(meshwb.sample("chair"), "meshnet-modelnet10", corruptions=True)


def test_the_flag_reaches_the_page_and_the_json(meshwb, quiet, victim, tmp_path):
    (tmp_path / "very_tall").mkdir()
    np.save(tmp_path / "very_tall/cloud.npy", TALL[0])
    words = [tmp_path / "very_tall", "--victim", victim, "--set", "linf=0.01", "--device=cpu"]
    assert meshwb("audit", *words, "--corruptions", "--detach").status == 0
    work_off(quiet)
    found = meshwb("results", "--json").json
    assert found["corruptions"]["by_corruption"]["jitter"]["levels"] == [1] * 5
    assert found["mce"] is None
    assert "--corruptions" in found["command"]
    for page in (meshwb("results").out, meshwb("report", "--format=markdown").out):
        assert "dropout" in page and "There is no mCE" in page
