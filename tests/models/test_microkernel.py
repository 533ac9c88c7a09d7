import os
import subprocess
import sys

import pytest
import torch

from meshwb.models.ops.neighbors import sort_spatially
from meshwb.models.ops.packed_weight import PackedWeight


def test_tiles_fit_the_instructions_that_numba_compiles_for():
    """A tile for AVX-512 does not fit the registers of AVX2, and takes twice as long there."""
    program = "from meshwb.models.ops.gemm_microkernel import LANES; print(LANES)"
    for features, lanes in ("+avx,+avx2", "16"), ("+avx2,+avx512bw", "64"):
        variables = os.environ | {"NUMBA_CPU_FEATURES": features}
        output = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
        assert output.strip() == lanes


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_skipping_zero_columns_leaves_wide_products_as_they_are(exact, density):
    torch.manual_seed(0)
    rows = torch.randn(2, 37, 20) * (torch.rand(2, 37, 20) < density)
    packed, bias = PackedWeight(torch.randn(520, 20)), torch.randn(520)
    products = rows @ packed.weight.T
    maxima, _ = packed.matmul_max(rows, exact)
    torch.testing.assert_close(maxima, products.amax(1), rtol=0, atol=1e-5 if exact else 2e-3)
    torch.testing.assert_close(packed.dense(rows[0], bias, 0), (products[0] + bias).relu())


def test_spatial_sorting_keeps_every_point_and_brings_near_ones_together():
    torch.manual_seed(0)
    clouds = torch.rand(2, 1000, 6) * 2 - 1
    clouds[0, :3, 0] = torch.tensor([torch.nan, 7, -torch.inf])
    ordered = sort_spatially(clouds)
    assert ordered[..., 3:].sort(dim=1).values.equal(clouds[..., 3:].sort(dim=1).values)
    assert ordered[1, :, :3].diff(dim=0).norm(dim=1).mean() < 0.35
