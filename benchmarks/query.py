"""Untargeted success of `query` against calls, beside SimBA, a control and a white-box attack.

    python -m benchmarks.query rows.jsonl --meshes ModelNet10

The surrogates are the given networks of another architecture than the victim's. A stopped run
continues from the first file.

The calls are the attack's own, with those that confirm its success and without the verdict's. In
the median, a shape that is not fooled counts as needing more than the limit.
"""

import argparse
import math
from collections.abc import Iterator
from functools import partial
from statistics import fmean, median

from benchmarks.black_box import CONTROL, Method, Trial, make_parser, measure, other_architectures
from meshwb.core.evaluation.budget import Budget

WHITE_BOX = "white-box iso"
BASELINE = "SimBA"
SCORES = Method("query", queries=200)
LABELS = Method("query", queries=1000, sees_labels=True)
METHODS = {
    WHITE_BOX: Method("iso"),
    "scores": SCORES,
    "labels": LABELS,
    "scores, no surrogate": SCORES,
    "labels, no surrogate": LABELS,
    BASELINE: Method("query", "simba", queries=1000),
    "control": CONTROL,
}
WITH_SURROGATES = {"scores", "labels"}


def make_trial(args: argparse.Namespace, victim: str, name: str) -> Trial:
    surrogates = other_architectures(args.models, victim) if name in WITH_SURROGATES else ()
    return Trial(victim, METHODS[name], Budget(max_chamfer=args.chamfer), surrogates)


def list_trials(args: argparse.Namespace, victim: str, is_cloud: bool) -> Iterator[Trial]:
    return (make_trial(args, victim, name) for name in args.methods)


def print_table(victim: str, rows: dict[str, list[dict[str, float]]]) -> None:
    """Print a line for each method in `rows`, which holds its figures on each shape."""
    success = {name: fmean(each["success"] for each in row) for name, row in rows.items()}
    calls = {
        name: [each["calls"] if each["fooled"] else math.inf for each in row]
        for name, row in rows.items()
    }
    white_box = success.get(WHITE_BOX)
    # If the baseline mostly fails, its limit gives an upper bound on the share of its calls.
    baseline = BASELINE in calls and min(median(calls[BASELINE]), METHODS[BASELINE].queries)
    for name, row in rows.items():
        limit = METHODS[name].queries
        cells = (
            victim,
            name,
            limit or "",
            len(row),
            f"{success[name]:.0%}",
            f"{success[name] / white_box:.2f}" if white_box else "",
            sum(each["fooled"] for each in row),
            sum(each <= 200 for each in calls[name]) if limit else "",
            f"{median(calls[name]):g}" if limit else "",
            f"{median(calls[name]) / baseline:.2f}" if limit and baseline else "",
            sum(each["crosses"] for each in row),
            f"{fmean(each['seconds'] for each in row):.1f}",
        )
        print(*cells, sep=" | ")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--chamfer", type=float, default=0.002)
    args = parser.parse_args()
    for results in measure(args, partial(list_trials, args)):
        print("victim | method | limit | shapes | success | of white-box | fooled", end=" | ")
        print("within 200 | median calls | of SimBA's | cross | s")
        victims = sorted({trial.victim for trial in results})
        groups = {victim: [victim] for victim in victims}
        for title, group in (groups | ({"all": victims} if len(victims) > 1 else {})).items():
            rows = {
                name: [each for v in group for each in results[make_trial(args, v, name)].values()]
                for name in args.methods
            }
            print_table(title, rows)


if __name__ == "__main__":
    main()
