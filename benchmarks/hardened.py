"""The Chamfer distance that untargeted `iso` needs, before and after hardening.

    python -m benchmarks.hardened rows.jsonl --meshes ModelNet10 --shapes 48

`--models` names the start, and then the models that were hardened from it. A stopped run continues
from the first file. The medians cover the shapes that the start gets right. A shape that another
model gets wrong when clean counts as 0, and one on which the attack fails counts as infinite.
"""

from statistics import fmean

import numpy as np

from benchmarks.black_box import Method, Results, Trial, make_parser, measure
from meshwb.core.evaluation.budget import NO_BUDGET

RESAMPLES = 2000


def needed_chamfer(figures: dict[str, float] | None) -> float:
    if figures is None:
        return 0.0
    return figures["chamfer"] if figures["fooled"] else np.inf


def print_table(results: Results) -> None:
    """Print each model's median, and its ratio to the start's with a paired bootstrap interval."""
    start = next(iter(results.values()))
    before = np.array([needed_chamfer(figures) for figures in start.values()])
    samples = np.random.default_rng(0).integers(len(start), size=(RESAMPLES, len(start)))
    print("victim | right | fooled | Chamfer | ratio [95% interval] | s")
    for trial, shapes in results.items():
        after = np.array([needed_chamfer(shapes.get(name)) for name in start])
        ratios = np.median(after[samples], axis=1) / np.median(before[samples], axis=1)
        low, high = np.quantile(ratios, [0.025, 0.975])
        print(
            f"{trial.victim} | {len(shapes)} | {sum(each['fooled'] for each in shapes.values())} | "
            f"{np.median(after):.5f} | {np.median(after) / np.median(before):.1f} "
            f"[{low:.1f}, {high:.1f}] | {fmean(each['seconds'] for each in shapes.values()):.1f}"
        )


def main() -> None:
    parser = make_parser(__doc__)
    parser.set_defaults(models=["pointnet-modelnet40", "pointnet-modelnet40-robust"], shapes=48)
    args = parser.parse_args()
    for results in measure(args, lambda victim, _: [Trial(victim, Method("iso"), NO_BUDGET)]):
        ordered = sorted(results, key=lambda trial: args.models.index(trial.victim))
        print_table({trial: results[trial] for trial in ordered})


if __name__ == "__main__":
    main()
