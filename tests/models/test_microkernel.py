import os
import subprocess
import sys


def test_tiles_fit_the_instructions_that_numba_compiles_for():
    """A tile for AVX-512 does not fit the registers of AVX2, and takes twice as long there."""
    program = "from meshwb.models.ops.gemm_microkernel import LANES; print(LANES)"
    for features, lanes in ("+avx,+avx2", "16"), ("+avx2,+avx512bw", "64"):
        variables = os.environ | {"NUMBA_CPU_FEATURES": features}
        output = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
        assert output.strip() == lanes
