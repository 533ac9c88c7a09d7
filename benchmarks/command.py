"""Time the whole `meshwb attack` command on one core, beside the published recipe on plain layers.

    python -m benchmarks.command [--meshes 10] [--only avx2]

The meshes are those of `benchmarks.attack`, with random targets. The command starts with no worker
and a new workspace, but with numba's cache filled. Its memory is the largest proportional set size
of all its processes together. The published recipe always takes 2,500 steps, so it is timed on one
mesh and scaled. Under `avx2`, torch, oneDNN, MKL, OpenBLAS and numba are kept from AVX-512.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from benchmarks.attack import WEIGHTS, make_cases, time_published
from meshwb.core.io.mesh_io import write_obj
from meshwb.models.loading import load_victim
from meshwb.workbench.jobs.worker.launch import stop_worker
from meshwb.workbench.workspace.store import Workspace

INSTRUCTION_SETS = {
    "native": {},
    "avx2": {
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
    },
}
POLL_SECONDS = 0.5


def measure_memory(workspace: str) -> int:
    """Return the proportional set size, in bytes, of the processes that use `workspace`."""
    total = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("MESHWB_WORKSPACE") == workspace:
                total += process.memory_full_info().pss
    return total


def run_command(meshes: Path, with_memory: bool) -> tuple[float, int]:
    """Return the seconds that the command takes and, if asked, its peak memory in bytes."""
    with tempfile.TemporaryDirectory() as workspace:
        command = [sys.executable, "-m", "meshwb", "attack", meshes, "--target", "random"]
        variables = os.environ | {"MESHWB_WORKSPACE": workspace, "MESHWB_PROCESSES": "1"}
        start, peak = time.perf_counter(), 0
        try:
            process = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
            while with_memory and process.poll() is None:
                peak = max(peak, measure_memory(workspace))
                time.sleep(POLL_SECONDS)
            if process.wait():
                raise SystemExit(f"the command ended with status {process.returncode}")
            return time.perf_counter() - start, peak
        finally:
            stop_worker(Workspace.open(Path(workspace)))


def compare(count: int) -> str:
    """Time both sides with this process's instruction set."""
    torch.set_num_threads(1)
    cases = make_cases(load_victim(WEIGHTS), count)
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            write_obj(Path(folder, f"mesh_{case.seed}.obj"), case.mesh)
        _, peak = run_command(Path(folder), with_memory=True)  # This also fills numba's cache.
        ours, _ = run_command(Path(folder), with_memory=False)
    theirs = count * time_published(cases[:1], torch.device("cpu"))[0]
    return (
        f"{torch.backends.cpu.get_cpu_capability()}: the command takes {ours:.1f} s and "
        f"{peak / 1e9:.2f} GB, the published recipe {theirs:.0f} s: {theirs / ours:.0f} times"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--meshes", type=int, default=10)
    parser.add_argument("--only", choices=INSTRUCTION_SETS)
    args = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if args.only and INSTRUCTION_SETS[args.only].items() <= os.environ.items():
        print(compare(args.meshes))
        return
    for name in [args.only] if args.only else INSTRUCTION_SETS:
        # The libraries read these variables when they are imported.
        command = [sys.executable, "-m", __spec__.name, f"--meshes={args.meshes}", f"--only={name}"]
        subprocess.run(command, env=os.environ | INSTRUCTION_SETS[name], check=True)


if __name__ == "__main__":
    main()
