"""Test, time and profile a GPU within ten minutes, on generated shapes.

    python -m benchmarks.gpu [--device cuda] [--shapes 2468] [--only attack profile]

The shapes are the sample meshes, stretched at random, and clouds of 1,024 points on them. The
victim is the shipped PointNet. Time runs from a command's start, with no worker running, to its
last saved and judged result. A small run before them fills numba's cache. A command that passes
its time limit is stopped, and its line says how many shapes it finished.

With `--device cpu`, the tests are those on the simulated GPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from meshwb import sample_meshes
from meshwb.core.io.mesh_io import read_mesh, write_obj
from meshwb.models.training.point_task import sample_cloud
from meshwb.workbench.environment import default_processes
from meshwb.workbench.jobs.worker.launch import stop_worker
from meshwb.workbench.workspace.db.runs import get_run
from meshwb.workbench.workspace.store import Workspace

GOAL_SHAPES = 2468
TIME_LIMITS = {
    "tests": 130,
    "attack": 130,
    "audit": 60,
    "profile": 70,
    "transfer": 40,
    "harden": 50,
}
"""Seconds for each part on a GPU. With the preparation, they add up to under ten minutes."""
GOAL_SECONDS = {"attack": 60, "audit": 30}
STRETCH = 1.2
"""The largest factor on an axis."""
ROOT = Path(__file__).parents[1]


def generate(folder: Path, count: int) -> None:
    """Write `count` meshes into `meshes/`, and as many clouds into each of two NPZ files."""
    samples = {p.parent.name: read_mesh(p) for p in sorted(sample_meshes.FOLDER.glob("*/*.obj"))}
    classes, rng = list(samples), np.random.default_rng(0)
    labels = np.arange(count) % len(classes)
    for number, label in enumerate(labels):
        mesh = samples[name := classes[label]]
        stretched = mesh.with_vertices(mesh.vertices * STRETCH ** rng.uniform(-1, 1, 3))
        write_obj(folder / "meshes" / name / f"{name}_{number}.obj", stretched)
    for seed, split in enumerate(("train", "test")):
        clouds = np.stack([sample_cloud(mesh, 1024, seed).numpy() for mesh in samples.values()])
        points = clouds[labels] * STRETCH ** rng.uniform(-1, 1, (count, 1, 3))
        np.savez(folder / f"{split}.npz", points=np.float32(points), labels=labels, classes=classes)


def run_command(folder: Path, arguments: str, limit: float | None, cores: int) -> str:
    """Run a meshwb command in `folder` with a new workspace, and describe how it went."""
    with tempfile.TemporaryDirectory() as place:
        command = [sys.executable, "-m", "meshwb", *arguments.split(), "--workspace", place]
        variables = os.environ | {"MESHWB_PROCESSES": str(cores)}
        workspace, began = Workspace.open(Path(place)), time.perf_counter()
        try:
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    command,
                    cwd=folder,
                    env=variables,
                    timeout=limit,
                    stdout=subprocess.DEVNULL,
                    check=True,
                )
            seconds = time.perf_counter() - began
        finally:
            stop_worker(workspace)
        run = get_run(workspace, "last")
        return f"{run.completed:,} of {run.total:,} items in {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shapes", type=int, default=GOAL_SHAPES)
    parser.add_argument("--only", nargs="+", choices=TIME_LIMITS, default=list(TIME_LIMITS))
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    if not on_cpu and not torch.cuda.is_available():
        parser.error("torch sees no GPU; `--device cpu --shapes 26` tries the script itself")
    cores, device = default_processes(), f"--device {options.device}"
    print("The CPU" if on_cpu else torch.cuda.get_device_name(options.device), f"and {cores} cores")

    modules = {
        "tests": "pytest -q " + ("tests/devices" if on_cpu else f"-m cuda -n {min(cores, 8)}"),
        "profile": f"benchmarks.gpu_profile {device} --shapes {min(options.shapes, 64)}",
    }
    commands = {
        "attack": "attack meshes --target random",
        "audit": "audit test.npz --set linf=0.02",
        "transfer": "attack meshes --attack transfer --max-chamfer 0.002",
        "harden": "harden --data train.npz --set epochs=5 --set audit_shapes=13",
    }
    failed = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        generate(folder, options.shapes)
        if commands.keys() & options.only:
            run_command(folder, f"attack meshes/airplane/airplane_0.obj {device}", None, 1)
        for part in options.only:
            limit = None if on_cpu else TIME_LIMITS[part]
            try:
                if part in modules:
                    command = [sys.executable, "-m", *modules[part].split()]
                    subprocess.run(command, cwd=ROOT, timeout=limit, check=True)
                    continue
                outcome = run_command(folder, f"{commands[part]} {device}", limit, cores)
                print(f"{part}: {outcome}", flush=True)
            except subprocess.SubprocessError as error:
                print(f"{part}: {error}", flush=True)
                failed.append(part)
    goals = ", ".join(f"{part} in {seconds} s" for part, seconds in GOAL_SECONDS.items())
    print(f"Goals for {GOAL_SHAPES:,} shapes on an H100 with 16 cores: {goals}")
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
