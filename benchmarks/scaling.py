"""Time and memory of attacking and judging one mesh, as its faces grow tenfold and tenfold again.

    python -m benchmarks.scaling

Each size runs in a process of its own. Memory is the peak above that of the loaded victim.
"""

import argparse
import multiprocessing
import os
import resource
import time

import numpy as np
import torch
import trimesh

from benchmarks.attack import WEIGHTS, attack_all, make_cases, quality
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge
from meshwb.core.mesh.mesh import Mesh
from meshwb.models.loading import load_victim


def refined(mesh: Mesh, faces: int) -> Mesh:
    """The same surface with `faces` faces: all split in four while they fit, then some in three."""
    vertices, triangles = mesh.vertices, mesh.faces
    while len(triangles) * 4 <= faces:
        vertices, triangles = trimesh.remesh.subdivide(vertices, triangles)
    split, kept = np.split(triangles, [(faces - len(triangles)) // 2])
    centres = len(vertices) + np.arange(len(split))
    fans = [np.column_stack([split[:, k], split[:, (k + 1) % 3], centres]) for k in range(3)]
    return Mesh(np.vstack([vertices, vertices[split].mean(axis=1)]), np.vstack([kept, *fans]))


def measure(faces: int) -> None:
    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3

    torch.set_num_threads(1)
    victim = load_victim(WEIGHTS)
    before = peak()
    chair = next(c for c in make_cases(victim, 13) if victim.classes[c.label] == "chair")
    attack_all(victim, [Case(refined(chair.mesh, min(faces, 8000)), chair.label, None, 0)])
    case = Case(refined(chair.mesh, faces), chair.label, victim.classes.index("toilet"), 0)
    start = time.perf_counter()
    meshes = attack_all(victim, [case])
    attacked = time.perf_counter()
    verdicts = judge(victim, [case], meshes)
    print(
        f"{len(case.mesh.faces):>8,} {attacked - start:9.2f} {time.perf_counter() - attacked:8.2f}"
        f" {peak() - before:6.0f}  {quality(verdicts)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faces", type=int, nargs="+", default=[2000, 20_000, 200_000])
    args = parser.parse_args()
    os.environ["IGL_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{'faces':>8} {'attack s':>9} {'judge s':>8} {'MB':>6}", flush=True)
    for faces in args.faces:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=[faces])
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
