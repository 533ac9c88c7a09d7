"""The audit beside the union of Foolbox's PGD and torchattacks' APGD-CE and APGD-T.

    python -m benchmarks.audit POINTS.npz --victim pointnet-modelnet40 --clouds 200 --linf 0.01
    python -m benchmarks.audit POINTS.npz --clouds 5 --linf 0.02 --plain

POINTS.npz has z-up `points` (n, N, 3), `labels` and `classes`. The clouds are evenly spaced
through it. `benchmarks/peers.py` says how to install the peers. They run in turn and stop at their
first success, and their clouds are kept under `--store`, so that a stopped run resumes.

Both sides' clouds are scored here in the same way, by the share of fresh point orders that the
network gets right, after a check of the budget. With `--plain`, the peers attack the network on
plain layers and nothing is stored, which gives the ratio of times. A first audit of one cloud loads
the compiled kernels, and is timed apart.
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

import meshwb
from benchmarks.peers import PeerResult, run_peers
from meshwb.models.cards import find_model, read_card
from meshwb.models.loading import load_victim
from tests.reference.pairs import PAIRS

ORDERS = 8
Classifier = Callable[[Tensor], Tensor]


def load_plain(path: Path) -> Classifier:
    """Load a z-up model into its reference implementation, behind unit-ball normalisation."""
    card = read_card(path)
    network = PAIRS[card.architecture][1](len(card.classes)).eval().requires_grad_(False)
    network.load_state_dict(load_file(path), strict=False)

    def classify(clouds: Tensor) -> Tensor:
        centred = clouds - clouds.mean(1, keepdim=True)
        return network(centred / centred.norm(dim=2).amax(1)[:, None, None])

    return classify


def load_or_run(file: Path | None, *arguments: object) -> PeerResult:
    """Return the peers' result from `file`, or else run them and store it there."""
    if file and file.exists():
        with np.load(file) as stored:
            cloud = torch.from_numpy(stored["cloud"])
            fooled_by = str(stored["fooled_by"]) or None
            return PeerResult(cloud, fooled_by, int(stored["calls"]), float(stored["seconds"]))
    result = run_peers(*arguments)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, **vars(result) | {"fooled_by": result.fooled_by or ""})
    return result


@torch.no_grad()
def share_right(classify: Classifier, cloud: Tensor, label: int, count: int) -> float:
    """Return the share of `count` fresh orders of `cloud` (N, 3) that get the label."""
    generator = torch.Generator().manual_seed(1)
    orders = torch.rand(count, len(cloud), generator=generator).argsort(1)
    return float((classify(cloud[orders]).argmax(1) == label).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("points", type=Path)
    parser.add_argument("--victim", default="pointnet-modelnet40")
    parser.add_argument("--clouds", type=int, default=200)
    parser.add_argument("--linf", type=float, default=0.01)
    parser.add_argument("--store", type=Path, default=Path("build/peers"))
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--audit-only", action="store_true", help="leave out the peers")
    args = parser.parse_args()
    torch.set_num_threads(1)

    with np.load(args.points) as data:
        indices = np.linspace(0, len(data["labels"]) - 1, args.clouds).round().astype(int)
        clouds = torch.from_numpy(data["points"][indices].astype(np.float32))
        names = data["classes"][data["labels"][indices]].tolist()
    path = find_model(args.victim)
    victim = load_victim(path, "cpu")
    labels = [victim.classes.index(name) for name in names]

    start = time.process_time()
    meshwb.audit(clouds[0].numpy(), args.victim, linf=args.linf)
    print(f"loading the kernels and auditing one cloud took {time.process_time() - start:.1f} s")
    start = time.process_time()
    audit = meshwb.audit(list(clouds.numpy()), args.victim, label=names, linf=args.linf)
    audit_seconds = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    ours = [torch.tensor(result.mesh.vertices).float() for result in audit.results]

    def score(results: list[Tensor]) -> np.ndarray:
        shift = (torch.stack(results) - clouds).abs().amax((1, 2))
        radii = (clouds - clouds.mean(1, keepdim=True)).norm(dim=2).amax(1)
        if (shift > args.linf * radii.clamp_min(1) + 1e-6).any():
            raise AssertionError(f"a cloud moved by {shift.max():g}")
        pairs = zip(results, labels, strict=True)
        orders = 1 if victim.order_invariant else ORDERS
        return np.array([share_right(victim.classify, *pair, orders) for pair in pairs])

    clean = score(list(clouds))
    after_audit = np.minimum(clean, score(ours))
    print(f"{args.victim}, linf {args.linf}, {args.clouds} clouds, {clean.sum():.1f} right clean")
    print(f"  audit: {after_audit.sum():.1f} right, {audit.calls:.0f} calls a cloud")
    print(f"  it reports {audit.robust_accuracy:.1%}, in {audit_seconds:.1f} s and {memory:.0f} MB")
    for warning in audit.warnings:
        print(f"  warning: {warning}")
    if args.audit_only:
        return

    attacked = load_plain(path) if args.plain else victim.classify
    folder = None if args.plain else args.store / f"{args.victim}-{args.linf}"
    peers = [
        load_or_run(folder and folder / f"{index}.npz", attacked, cloud, label, args.linf)
        for index, cloud, label in zip(indices, clouds, labels, strict=True)
    ]

    after_peers = np.minimum(clean, score([peer.cloud for peer in peers]))
    peer_calls = np.mean([peer.calls for peer in peers])
    print(f"  peers: {after_peers.sum():.1f} right, {peer_calls:.0f} calls a cloud")
    print(f"  the audit has {audit.calls / peer_calls:.2f} of the peers' calls")
    print(f"  fooled only by the peers: {(after_audit - after_peers > 0.5).sum()}")
    if args.plain:
        peer_seconds = sum(peer.seconds for peer in peers)
        print(f"  the peers took {peer_seconds / audit_seconds:.0f} times as long on plain layers")


if __name__ == "__main__":
    main()
