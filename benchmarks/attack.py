"""Time a mesh of the default `iso`, beside the published recipe on plain layers.

    python -m benchmarks.attack
    python -m benchmarks.attack --device cuda --meshes 2468 --plain-meshes 0

Both attack the sample meshes, each stretched at random and given a random target, on the shipped
PointNet and with the same threads. The baseline takes all of its 2,500 steps, and computes no
gradient for the weights. The default goes first, so the peak memory shown for it is its own.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file

from benchmarks.limit import least_seconds
from meshwb import sample_meshes
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.run import run_attack
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge
from meshwb.core.evaluation.verdict import Verdict
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.mesh.batch import batch_size
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.victims.base import Victim
from meshwb.models.cards import find_model
from meshwb.models.loading import load_victim
from tests.reference import iso as plain
from tests.reference.pointnet import PlainPointNet

WEIGHTS = find_model("pointnet-modelnet40", [])


def make_cases(victim: Victim, count: int) -> list[Case]:
    entries, rng = find_meshes(sample_meshes.FOLDER), np.random.default_rng(0)
    shapes = [(read_mesh(entry.path), victim.classes.index(str(entry.label))) for entry in entries]
    cases = []
    for seed in range(count):
        mesh, label = shapes[seed % len(shapes)]
        mesh = Mesh(mesh.vertices * rng.uniform(0.9, 1.1, 3), mesh.faces).in_unit_ball()
        target = (label + rng.integers(1, len(victim.classes))) % len(victim.classes)
        cases.append(Case(mesh, label, int(target), seed))
    return cases


def attack_all(victim: Victim, cases: Sequence[Case], preset: str = "default") -> list[Mesh]:
    recipe, size = ATTACKS["iso"].presets[preset], batch_size(victim.device)
    return [
        proposal.mesh
        for start in range(0, len(cases), size)
        for proposal in run_attack(recipe, recipe.defaults, victim, cases[start : start + size])
    ]


def load_plain_network(device: torch.device) -> PlainPointNet:
    network = PlainPointNet().eval().requires_grad_(False)
    network.load_state_dict(load_file(WEIGHTS))
    return network.to(device)


def time_published(cases: Sequence[Case], device: torch.device) -> tuple[float, list[Mesh]]:
    """Run the published recipe on plain layers, and return its seconds a mesh and its meshes."""
    network = load_plain_network(device)
    torch.manual_seed(0)
    start = time.perf_counter()
    meshes = [c.mesh.with_vertices(plain.attack(network, c.mesh, c.target, device)) for c in cases]
    return (time.perf_counter() - start) / len(cases), meshes


def quality(verdicts: Sequence[Verdict]) -> str:
    return (
        f"success {statistics.fmean(v.success for v in verdicts):.1%}, "
        f"median Chamfer {statistics.median(v.distortion.chamfer for v in verdicts):.4f}, "
        f"{sum(v.distortion.crossings > 0 for v in verdicts)} of {len(verdicts)} cross themselves"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--meshes", type=int, default=26)
    parser.add_argument("--plain-meshes", type=int, default=2, help="its time does not vary")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    victim = load_victim(WEIGHTS, args.device)
    cases = make_cases(victim, args.meshes)
    attack_all(victim, cases[:1])  # Loads the compiled loops.

    points = []

    def counted(clouds: torch.Tensor, exact: bool) -> torch.Tensor:
        points.append(clouds[..., 0].numel())
        return victim.network(clouds, exact)

    start = time.perf_counter()
    meshes = attack_all(replace(victim, network=counted), cases)
    ours = (time.perf_counter() - start) / len(cases)
    verdicts = judge(victim, cases, meshes)
    whole = time.perf_counter() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{args.device}, {args.threads} thread(s)")
    print(f"default    {ours:8.3f} s a mesh; {quality(verdicts)}")
    print(f"           {whole:8.1f} s to attack and judge all; peak memory {memory:.2f} GB")

    network = load_plain_network(args.device)
    least = least_seconds(lambda: network(torch.rand(1, 1024, 3, device=args.device)), args.device)
    least *= sum(points) / 1024 / len(cases)
    print(f"           {ours / least:8.1f} times its forward products at the matrix-product limit")

    if few := cases[: args.plain_meshes]:
        theirs, meshes = time_published(few, args.device)
        print(f"published  {theirs:8.3f} s a mesh; {quality(judge(victim, few, meshes))}")
        print(f"the default takes {theirs / ours:.0f} times less time")


if __name__ == "__main__":
    main()
