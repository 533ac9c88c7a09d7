"""Where one process spends its time in `iso`, the audit and `transfer`, on the host and the GPU.

    python -m benchmarks.gpu_profile [--device cuda] [--shapes 64]

Each runs twice through the Python interface: under Python's profiler, for the host's functions,
and then under torch's, for the GPU's kernels. Profilers slow a run, so compare only shares.
"""

import argparse
import cProfile
import pstats
from collections.abc import Callable
from functools import partial

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

import meshwb
from meshwb import sample_meshes
from meshwb.core.io.mesh_io import read_mesh
from meshwb.models.training.point_task import sample_cloud

ROWS = 12


def print_host_profile(work: Callable[[], object], shapes: int) -> None:
    with cProfile.Profile() as profiler:
        work()
    stats = pstats.Stats(profiler).strip_dirs().get_stats_profile()
    print(f"  host: {1e3 * stats.total_tt / shapes:.1f} ms a shape")
    functions = sorted(stats.func_profiles.items(), key=lambda item: -item[1].tottime)
    for name, function in functions[:ROWS]:
        print(f"  {1e3 * function.tottime / shapes:9.2f} ms  {function.file_name} {name}")


def print_kernel_profile(work: Callable[[], object], shapes: int) -> None:
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
    kernels = [row for row in profiler.key_averages() if row.device_type == DeviceType.CUDA]
    total = sum(row.device_time_total for row in kernels) / 1e3 / shapes
    print(f"  GPU: {total:.1f} ms a shape, and {sum(row.count for row in kernels):,} launches")
    for row in sorted(kernels, key=lambda row: -row.device_time_total)[:ROWS]:
        print(f"  {row.device_time_total / 1e3 / shapes:9.2f} ms  {row.count:7,} × {row.key[:70]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shapes", type=int, default=64)
    options = parser.parse_args()
    samples = sorted(sample_meshes.FOLDER.glob("*/*.obj"))
    meshes = [samples[number % len(samples)] for number in range(options.shapes)]
    clouds = [sample_cloud(read_mesh(path), 1024, seed) for seed, path in enumerate(meshes)]
    attack = partial(meshwb.attack, device=options.device)
    attack(meshes[0])  # Loads the compiled loops.
    workloads = {
        "iso": partial(attack, meshes, target="random"),
        "audit": partial(meshwb.audit, clouds, linf=0.02, device=options.device),
        "transfer": partial(attack, meshes, attack="transfer", max_chamfer=0.002),
    }
    for name, work in workloads.items():
        print(name, flush=True)
        print_host_profile(work, options.shapes)
        if torch.device(options.device).type == "cuda":
            print_kernel_profile(work, options.shapes)


if __name__ == "__main__":
    main()
