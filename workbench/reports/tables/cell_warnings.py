"""Explain why a table's cell is incomplete, or cannot be compared with another."""

from collections import Counter
from collections.abc import Iterator

from meshwb.workbench.reports.factors import EVALUATION_FACTORS
from meshwb.workbench.reports.series import Group, Series

OTHER_SHAPES = "other shapes"
UNEQUAL_BUDGETS = "unequal budgets"


def count_states(group: Group) -> Counter[str]:
    """Count the meshes by state, once for each seed. Those in no run are `not queued`."""
    states = sum((series.states for series in group), Counter[str]())
    return states + Counter({"not queued": sum(series.unqueued for series in group)})


def describe_missing(group: Group) -> Iterator[str]:
    """Yield one sentence if any of the meshes has no result."""
    states = count_states(group)
    missing = {
        "not queued": states["not queued"],
        "waiting": states["pending"] + states["running"],
        "failed": states["failed"],
        "refused": states["refused"],
    }
    if lost := sum(missing.values()):
        causes = [f"{count:,} {cause}" for cause, count in missing.items() if count]
        runs = [run for series in group for run in series.runs if run.state != "done"]
        causes += [f"run {run.id} is {run.state}" for run in runs]
        word = "Missing" if lost == states.total() else "Incomplete"
        yield f"{word}: no result for {lost:,} of {states.total():,} shapes ({', '.join(causes)})."


def distinct_shapes(group: Group) -> set[str]:
    """Return the distinct shapes of the group, with a result or not."""
    return set().union(*(series.shapes for series in group))


def _targets_differ(group: Group, other: Group) -> bool:
    ours, theirs = (set().union(*(one.goals for one in each)) for each in (group, other))
    unmatched = {mesh for mesh, _ in ours ^ theirs}
    return bool(unmatched and unmatched & dict(ours).keys() & dict(theirs).keys())


def find_mismatches(group: Group, reference: Group) -> Iterator[str]:
    """Yield each difference between two cells that makes comparing them unfair."""
    ours = group[0].factors
    theirs = reference[0].factors

    def differs(*names: str) -> bool:
        return any(ours.get(name) != theirs.get(name) for name in names)

    all_queued = not any(series.unqueued for series in (*group, *reference))
    own = distinct_shapes(group)
    other = distinct_shapes(reference)
    if all_queued and own != other:
        shared = len(own & other)
        yield f"{OTHER_SHAPES} ({len(own):,} against {len(other):,}, {shared:,} in common)"
    if group[0].targeted != reference[0].targeted:
        yield "one is targeted and the other is not"
    elif _targets_differ(group, reference):
        yield "other targets"
    if group[0].attack.prepare != reference[0].attack.prepare:
        yield "the shapes were preprocessed differently"
    for name in ("judge", "judge_defense"):
        if not differs(name) and differs(f"{name}_weights"):
            yield f"{ours[name]} had other weights"
    if differs("method") and differs(*EVALUATION_FACTORS):
        yield "the victim or the conditions differ as well as the attack"
    yield from _unequal_budgets(group[0], reference[0])


def _unequal_budgets(ours: Series, theirs: Series) -> Iterator[str]:
    """Yield how the budgets differ. Noise without a size of its own matches any budget."""
    if any(one.is_control and not one.budget for one in (ours, theirs)):
        return
    if all(one.has_published_budget or not one.threat.has_budget for one in (ours, theirs)):
        return
    budgets = [one.threat.describe_budget() for one in (ours, theirs)]
    if budgets[0] != budgets[1]:
        yield f"{UNEQUAL_BUDGETS} ({' against '.join(budgets)})"
    elif (
        ours.threat.budget_from_imitator
        and ours.factors["judge"] == theirs.factors["judge"]
        and ours.factors["imitator"] != theirs.factors["imitator"]
    ):
        yield "each surrogate sets its own budget, unless one is given"
