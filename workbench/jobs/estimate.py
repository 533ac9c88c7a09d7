"""How long work will take, going by the workspace's past runs where it has any."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from meshwb.workbench.jobs.choices import find_attack
from meshwb.workbench.jobs.launch import default_processes
from meshwb.workbench.jobs.queue import Run, select_runs
from meshwb.workbench.jobs.spec import AttackSpec, TrainSpec
from meshwb.workbench.workspace.store import Workspace
from meshwb.workbench.workspace.victims import find_victim

RECENT_RUNS = 200
ALIKE = ("attack", "preset", "victim", "architecture", "data", "device")


def estimate_seconds(
    workspace: Workspace, specs: Sequence[AttackSpec | TrainSpec], meshes: int
) -> float | None:
    """The time for all of `specs`, or None if there is nothing to go by for one of them."""
    timed: dict[tuple[object, ...], list[Run]] = {}
    condition = "kind != 'survey' AND done > refused + failed ORDER BY id DESC LIMIT ?"
    for run in select_runs(workspace, condition, RECENT_RUNS):
        if isinstance(run.spec, AttackSpec | TrainSpec):
            timed.setdefault(_kinship(run.spec), []).append(run)
    total = longest = 0.0
    for spec in specs:
        past = timed.get(_kinship(spec))
        if not (pace := _timed_pace(spec, past) if past else _typical_pace(workspace, spec)):
            return None
        each, parallel = pace
        total += each * max(meshes, 1) / parallel
        longest = max(longest, each)
    return max(total, longest)


def _kinship(spec: AttackSpec | TrainSpec) -> tuple[object, ...]:
    return spec.kind, *map(spec.flat().get, ALIKE)


def _growth(spec: AttackSpec | TrainSpec, known: Mapping[str, Any]) -> float:
    """How many times longer an item takes under `spec` than under the settings `known`."""
    repeats: tuple[str, ...] = ("epochs",)
    if isinstance(spec, AttackSpec):
        repeats = find_attack(spec.attack).presets[spec.preset].repeats
    return math.prod(int(spec.settings.get(n) or 1) / int(known.get(n) or 1) for n in repeats)


def _timed_pace(spec: AttackSpec | TrainSpec, past: Sequence[Run]) -> tuple[float, int]:
    """Seconds for an item, and how many go at once, from the run most like this one."""
    run = min(past, key=lambda run: abs(math.log(_growth(spec, run.spec.flat()))))
    return run.seconds / run.completed * _growth(spec, run.spec.flat()), run.parallel


def _typical_pace(workspace: Workspace, spec: AttackSpec | TrainSpec) -> tuple[float, int] | None:
    if isinstance(spec, TrainSpec):
        return None
    recipe = find_attack(spec.attack).presets[spec.preset]
    architecture = find_victim(workspace, spec.victim).card.architecture
    if recipe.typical_seconds is None or architecture != "pointnet":
        return None
    return recipe.typical_seconds * _growth(spec, dict(recipe.defaults)), default_processes()


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
