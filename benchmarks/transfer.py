"""Untargeted success of `transfer` on networks that it never saw, beside its control and OPS.

    python -m benchmarks.transfer rows.jsonl --meshes ModelNet10 --clouds modelnet40_points_test.npz

Success is the share of wrong draws. A stopped run continues from the first file. The tables are:

- `others`: the surrogates are all the given networks of another architecture than the victim's.
- `single`: one surrogate, judged on each other architecture, as in Table C.4 of Miao et al. (2022).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean, median

from benchmarks.black_box import (
    CONTROL,
    Method,
    Results,
    Trial,
    make_parser,
    measure,
    other_architectures,
)
from meshwb.core.evaluation.budget import Budget

TABLES = {
    "others": (Budget(max_chamfer=0.002), Budget(max_chamfer=0.005)),
    "single": (Budget(max_chamfer=0.005),),
}
"""The budgets of each table on meshes."""
CLOUD_BUDGET = Budget(max_shift=0.06)


def list_trials(
    models: Sequence[str], tables: Sequence[str], own: str, is_cloud: bool
) -> Iterator[Trial]:
    """Yield the trials that leave out the architecture of `own`, and those with it alone."""
    others = other_architectures(models, own)
    pairs = {"others": [(own, others)], "single": [(victim, (own,)) for victim in others]}
    for table in tables:
        for budget in (CLOUD_BUDGET,) if is_cloud else TABLES[table]:
            for victim, surrogates in pairs[table]:
                yield Trial(victim, CONTROL, budget)
                for attack in ("transfer", "ops") if is_cloud else ("transfer",):
                    yield Trial(victim, Method(attack), budget, surrogates)


def print_table(results: Results) -> None:
    """Print each attack beside its control on the same shapes, and then the means over victims."""
    lines = []
    rates = defaultdict(list)
    for trial, shapes in results.items():
        if trial.method == CONTROL:
            continue
        controls = results[Trial(trial.victim, CONTROL, trial.budget)]
        control = fmean(controls[shape]["success"] for shape in shapes)
        values = {
            key: [each[key] for each in shapes.values()] for key in next(iter(shapes.values()))
        }
        source = "the others" if len(trial.surrogates) > 1 else trial.surrogates[0]
        setup = f"{trial.budget.format_short()} | {source} | {trial.method.attack}"
        rates[setup].append((fmean(values["success"]), control))
        lines.append(
            f"{setup} | {trial.victim} | {len(shapes)} | {fmean(values['success']):.0%} | "
            f"{control:.0%} | {median(values['chamfer']):.4f} | {median(values['stretch']):.2f} | "
            f"{sum(values['crosses'])} | {fmean(values['seconds']):.1f}"
        )
    for setup, pairs in rates.items():
        success, control = map(fmean, zip(*pairs, strict=True))
        lines.append(f"{setup} | mean of {len(pairs)} | | {success:.0%} | {control:.0%}")
    header = "budget | surrogates | attack | victim | shapes | success | control"
    print(f"{header} | Chamfer | stretch | cross | s", *sorted(lines), sep="\n")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    args = parser.parse_args()
    for results in measure(args, partial(list_trials, args.models, args.tables)):
        print_table(results)


if __name__ == "__main__":
    main()
