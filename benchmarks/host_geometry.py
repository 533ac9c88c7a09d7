"""The time that `iso` spends on the host's geometry when its tensors are on a GPU.

    python -m benchmarks.host_geometry [--device cuda] [--meshes 26]

Without a GPU it runs on the simulated one of the tests, where the host does the same work. It sums
the profiler's time in NumPy, SciPy, libigl, and meshwb's own code that works on their arrays.
"""

import argparse
import cProfile
import pstats
import re
from collections import Counter
from importlib import import_module

import torch

from benchmarks.attack import WEIGHTS, attack_all, make_cases, quality
from meshwb.core.evaluation.judge import judge
from meshwb.models.loading import load_victim

HOST_CODE = re.compile(
    r"numpy|scipy|\bigl\b|core/repair/|core/mesh/(mesh|topology|weld)\.py|pad_and_stack"
    r"|core/ops/(bvh|penetrations|self_intersections)\.py"
)
"""Matches a function's file and name. Calls into compiled code count towards their caller."""
ROWS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="standin:0")
    parser.add_argument("--meshes", type=int, default=26)
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.device.startswith("standin"):
        import_module("tests.devices.stand_in")
    victim = load_victim(WEIGHTS, args.device)
    cases = make_cases(victim, args.meshes)
    with cProfile.Profile() as profiler:
        meshes = attack_all(victim, cases)
    times: Counter[str] = Counter()
    for (file, _, name), (_, _, seconds, *_) in vars(pstats.Stats(profiler))["stats"].items():
        if HOST_CODE.search(f"{file} {name}"):
            times[f"{file.rpartition('/')[2]} {name}"] += 1e3 * seconds / len(cases)
    print(f"{times.total():.1f} ms of host geometry a mesh")
    for name, milliseconds in times.most_common(ROWS):
        print(f"{milliseconds:7.2f} ms  {name}")
    print(quality(judge(load_victim(WEIGHTS), cases, meshes)))


if __name__ == "__main__":
    main()
