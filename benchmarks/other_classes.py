"""The default and the published `iso`, on shapes of classes that neither was tuned on.

    python -m benchmarks.other_classes DATA/shrec_16 --shapes 120 --published 30

The shapes are remeshed test meshes, one of each class in turn. PointNet knows few of the classes,
so its own answer is the label. Targets are random. Each core attacks one mesh at a time.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch

from benchmarks.attack import WEIGHTS, attack_all
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge, predict
from meshwb.core.evaluation.statistics import median_interval
from meshwb.core.evaluation.verdict import Verdict
from meshwb.core.repair.config import PrepareSettings
from meshwb.core.resources import max_processes
from meshwb.core.seeds import derive_seed
from meshwb.models.loading import load_victim
from meshwb.models.training.mesh_task import read_and_prepare
from meshwb.workbench.studies.inputs import sample_by_class

METRICS = ("chamfer", "curvature", "stretch", "bend")
load_once = cache(load_victim)


def attack_file(path: Path, presets: list[str]) -> dict[str, Verdict]:
    """Attack one mesh with each preset, towards the same target."""
    torch.set_num_threads(1)
    victim, seed = load_once(WEIGHTS), derive_seed(0, path.stem)
    mesh = read_and_prepare(path, PrepareSettings(remesh="always"))
    label, classes = int(predict(victim, [mesh], [seed]).argmax()), len(victim.classes)
    target = (label + int(np.random.default_rng(abs(seed)).integers(1, classes))) % classes
    cases = [Case(mesh, label, target, seed)]
    return {name: judge(victim, cases, attack_all(victim, cases, name))[0] for name in presets}


def format_row(name: str, verdicts: list[Verdict]) -> str:
    medians = [median(getattr(each.distortion, key) for each in verdicts) for key in METRICS]
    cells = [
        f"{len(verdicts)} | {fmean(each.success for each in verdicts):.1%}",
        *(f"{value:.3g}" for value in medians),
        str(sum(each.distortion.adds_crossings for each in verdicts)),
    ]
    return f"| {name} | {' | '.join(cells)} |"


def format_ratio(pairs: list[dict[str, Verdict]], metric: str) -> str:
    """Return the median over meshes of the default's distortion over the published one's."""
    ratios = [
        getattr(pair["default"].distortion, metric) / getattr(pair["paper"].distortion, metric)
        for pair in pairs
    ]
    interval = median_interval(ratios)
    return f"{median(ratios):.2f}" + (" [{:.2f}, {:.2f}]".format(*interval) if interval else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder of CLASS/test/MESH")
    parser.add_argument("--shapes", type=int, default=120)
    parser.add_argument("--published", type=int, default=30, help="of these, for both recipes")
    args = parser.parse_args()
    tests = [entry for entry in find_meshes(args.data) if entry.split == "test"]
    entries, paired = (sample_by_class(tests, count) for count in (args.shapes, args.published))
    presets = [["default", "paper"] if entry in paired else ["default"] for entry in entries]
    with ProcessPoolExecutor(max_processes(), get_context("spawn")) as pool:
        results = list(pool.map(attack_file, [entry.path for entry in entries], presets))

    pairs = [result for result in results if "paper" in result]
    print("| Recipe | n | ASR | Chamfer | Curvature | Stretch | Bend | Self-intersecting |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    print(format_row("Default", [result["default"] for result in results]))
    print(format_row("Default, paired meshes", [pair["default"] for pair in pairs]))
    print(format_row("Published", [pair["paper"] for pair in pairs]))
    ratios = " | ".join(format_ratio(pairs, metric) for metric in METRICS)
    print(f"| Median ratio, with its 95% interval | {len(pairs)} | | {ratios} | |")


if __name__ == "__main__":
    main()
