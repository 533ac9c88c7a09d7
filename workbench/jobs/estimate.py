"""How long work will take, going by the workspace's past runs."""

import math
from collections.abc import Sequence

from meshwb.workbench.jobs.queue import Run, select_runs
from meshwb.workbench.jobs.spec import AttackSpec, TrainSpec
from meshwb.workbench.workspace.store import Workspace

RECENT_RUNS = 200
REPEATS = ("steps", "rounds", "epochs")
"""The settings that an item's time grows in proportion to."""
ALIKE = ("attack", "preset", "victim", "architecture", "data", "device")


def _effort(spec: AttackSpec | TrainSpec) -> int:
    return math.prod(int(spec.settings.get(name) or 1) for name in REPEATS)


def _kinship(spec: AttackSpec | TrainSpec) -> tuple[object, ...]:
    return spec.kind, *map(spec.flat().get, ALIKE)


def estimate_seconds(
    workspace: Workspace, specs: Sequence[AttackSpec | TrainSpec], meshes: int
) -> float | None:
    """The time for all of `specs`, or None unless a run like each of them has been timed."""
    timed: dict[tuple[object, ...], list[tuple[int, Run]]] = {}
    condition = "kind != 'survey' AND done > refused + failed ORDER BY id DESC LIMIT ?"
    for run in select_runs(workspace, condition, RECENT_RUNS):
        if isinstance(run.spec, AttackSpec | TrainSpec):
            timed.setdefault(_kinship(run.spec), []).append((_effort(run.spec), run))
    total = longest = 0.0
    for spec in specs:
        if not (past := timed.get(_kinship(spec))):
            return None
        wanted = _effort(spec)
        effort, run = min(past, key=lambda known: abs(math.log(known[0] / wanted)))
        each = run.seconds / run.completed * wanted / effort
        total += each * max(meshes, 1) / run.parallel
        longest = max(longest, each)
    return max(total, longest)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
