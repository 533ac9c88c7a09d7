"""An attacked NPY cloud keeps the precision of its input, and its budget holds on the file."""

import numpy as np
import pytest

import meshwb as api
from tests.jobs.threads import work_off

LINF = 0.02


@pytest.mark.parametrize("dtype, offset", [("f4", 0), ("f4", 3000), ("f8", 0)])
def test_the_saved_cloud_has_the_type_of_its_input(quiet, victim, meshwb, tmp_path, dtype, offset):
    points = np.random.default_rng(0).normal(size=(200, 3)) * (0.6, 1, 2) + offset
    clean = points.astype("f4").astype(dtype)
    np.save(source := tmp_path / "egg.npy", clean)
    options = "--attack=pgd", f"--set=linf={LINF}", "--set=steps=2", "--detach"
    meshwb("attack", source, "--victim", victim, "--out", tmp_path / "out", *options)
    work_off(quiet)
    result = api.attack(source, victim, attack="pgd", linf=LINF, steps=2)
    result.save(tmp_path / "saved.npy")

    assert np.array_equal(np.load(tmp_path / "saved.npy"), result.mesh.vertices)
    radius = result.clean.ball[1]
    for file in ("out/egg.npy", "saved.npy"):
        saved = np.load(tmp_path / file)
        assert saved.dtype == dtype
        assert 0 < np.abs(saved.astype("f8") - clean).max() <= LINF * radius
