"""How fast each kind of run typically goes, for workspaces that have not timed one like it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from meshwb.models.registry import ARCHITECTURES
from meshwb.workbench.environment import default_processes
from meshwb.workbench.planning.validation import find_attack
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.evaluate import EvaluateSpec
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.specs.imitate import ImitateSpec
from meshwb.workbench.workspace.models import find_victim
from meshwb.workbench.workspace.store import Workspace

DEFENSE_COST = {"srs": 0, "sor": 0.5, "dup-net": 3, "if-defense": 10}
"""What each defence adds to an architecture's `attack_cost`."""
ROBUST_SLOWDOWN = 1.5
"""How many times longer a step takes under transformations, which need more draws."""
VERDICT_SECONDS = 0.4
"""The time to judge one mesh, on PointNet and one core."""
SWEEP_SECONDS = 0.6
"""The time to sweep one mesh's transformations, on PointNet and one core."""
QUERY_SECONDS = 0.015
"""The time that a surrogate's training takes for each query."""
AUDIT_SECONDS = 4.0
"""The time to audit one shape within one budget, on PointNet and one core."""
HARDENING_SECONDS = 0.01
"""The time to train against one threat on one shape for one epoch, on PointNet and one core."""
MAX_TRAINING_SPEEDUP = 4
"""How many cores a training is assumed to make use of."""


class Pace(NamedTuple):
    """The speed of a run."""

    seconds: float
    """The time for one item: a mesh, or a whole training."""
    parallel: int
    """The number of items that are worked on at once."""


def work_ratio(names: Iterable[str], ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> float:
    """Return how many times more work `ours` is, if work is proportional to the named settings."""
    return math.prod(int(ours.get(name) or 1) / int(theirs.get(name) or 1) for name in names)


def attack_repeats(spec: AttackSpec) -> tuple[str, ...]:
    """Return the settings that an attack's time is proportional to."""
    return find_attack(spec.attack).presets[spec.preset].repeats


def attack_pace(workspace: Workspace, spec: AttackSpec) -> Pace | None:
    """Estimate an attack's pace from its recipe's typical time."""
    attack = find_attack(spec.attack)
    recipe = attack.presets[spec.preset]
    cost = _victim_cost(workspace, spec)
    if cost is None or recipe.typical_seconds is None:
        return None
    ratio = work_ratio(recipe.repeats, spec.flat(), dict(recipe.defaults))
    seconds = recipe.typical_seconds * ratio
    if spec.robust:
        seconds *= ROBUST_SLOWDOWN
    if attack.surrogates in (None, "optional"):
        seconds *= cost
    if spec.transform:
        seconds += SWEEP_SECONDS * cost
    return Pace(seconds, default_processes())


def evaluation_pace(workspace: Workspace, spec: EvaluateSpec) -> Pace | None:
    """Estimate an evaluation's pace from the cost of its victim."""
    cost = _victim_cost(workspace, spec)
    if cost is None:
        return None
    seconds = VERDICT_SECONDS + SWEEP_SECONDS if spec.transform else VERDICT_SECONDS
    return Pace(seconds * cost, default_processes())


def imitation_pace(workspace: Workspace, spec: ImitateSpec) -> Pace:
    """Estimate the time of a surrogate's training from its number of queries."""
    return Pace(QUERY_SECONDS * spec.flat()["queries"], 1)


def audit_pace(workspace: Workspace, spec: AuditSpec) -> Pace | None:
    """Estimate an audit's pace from the cost of its victim and its number of budgets."""
    cost = _victim_cost(workspace, spec)
    if cost is None:
        return None
    return Pace(AUDIT_SECONDS * cost * len(spec.budgets.expand()), default_processes())


def hardening_pace(workspace: Workspace, spec: HardenSpec) -> Pace | None:
    """Estimate the time of a hardening's training, without that of its audits."""
    network = ARCHITECTURES.get(find_victim(workspace, spec.victim).card.architecture)
    if network is None:
        return None
    passes = spec.training_shapes * spec.flat()["epochs"] * len(spec.audits)
    speedup = max(1, min(default_processes(), MAX_TRAINING_SPEEDUP))
    return Pace(HARDENING_SECONDS * network.attack_cost * passes / speedup, 1)


def _victim_cost(workspace: Workspace, spec: AttackSpec | EvaluateSpec) -> float | None:
    """Return the defended victim's cost relative to PointNet, or None for a user's own."""
    network = ARCHITECTURES.get(find_victim(workspace, spec.victim).card.architecture)
    defense = DEFENSE_COST.get(spec.defense.partition(":")[0]) if spec.defense else 0
    if network is None or defense is None:
        return None
    return network.attack_cost + defense
