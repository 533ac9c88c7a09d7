"""Estimating how long runs will take, from the workspace's past runs where it has any."""

import math
from collections import defaultdict
from collections.abc import Sequence

from meshwb.workbench.planning.pace import Pace, work_ratio
from meshwb.workbench.planning.planners import PLANNERS
from meshwb.workbench.specs.runs import Planned, Spec
from meshwb.workbench.workspace.db.runs import Run, list_items, list_timed_runs
from meshwb.workbench.workspace.store import Workspace

MAX_PAST_RUNS = 200
"""How many of the newest timed runs an estimate considers."""


def estimate_seconds(workspace: Workspace, specs: Sequence[Planned], meshes: int) -> float | None:
    """Estimate the total time of `specs`, or return None if any of them has no estimate."""
    times = estimate_each(workspace, [(spec, meshes) for spec in specs])
    return None if None in times else sum(filter(None, times))


def estimate_each(workspace: Workspace, work: Sequence[tuple[Planned, int]]) -> list[float | None]:
    """Estimate the seconds for each pair of a specification and its number of meshes."""
    similar_runs = defaultdict(list)
    for run in list_timed_runs(workspace, MAX_PAST_RUNS):
        similar_runs[_speed_key(run.spec)].append(run)

    def estimate(spec: Planned, meshes: int) -> float | None:
        if past := similar_runs.get(_speed_key(spec)):
            pace: Pace | None = _measured_pace(workspace, spec, past)
        else:
            pace = PLANNERS[spec.kind].typical_pace(workspace, spec)
        later = [estimate(*work) for work in spec.later_work]
        if pace is None or None in later:
            return None
        items = 1 if spec.makes_model else meshes
        return pace.seconds * max(items / pace.parallel, min(items, 1)) + sum(filter(None, later))

    return [estimate(spec, meshes) for spec, meshes in work]


def _speed_key(spec: Spec) -> tuple[object, ...]:
    """Return a key that is equal for runs whose times can be scaled into each other."""
    values = spec.flat()
    names = [name for name, field in spec.setting_fields().items() if field.usage.affects_speed]
    return spec.kind, frozenset((name, values.get(name)) for name in names)


def _measured_pace(workspace: Workspace, spec: Planned, past: Sequence[Run]) -> Pace:
    """Scale the pace of the past run whose amount of work is nearest to that of `spec`."""
    repeats = PLANNERS[spec.kind].repeats(spec)
    settings = spec.flat()

    def ratio(run: Run) -> float:
        return work_ratio(repeats, settings, run.spec.flat())

    nearest = min(past, key=lambda run: abs(math.log(ratio(run))))
    if spec.makes_model:
        return Pace(list_items(workspace, nearest.id)[0].seconds * ratio(nearest), 1)
    items = max(nearest.completed - nearest.skipped, 1)
    return Pace(nearest.seconds / items * ratio(nearest), nearest.parallel)


def format_duration(seconds: float | None) -> str:
    """Format a time as in `40 s`, `12 min` or `2.5 h`. An unknown time is an empty text."""
    if seconds is None:
        return ""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
