"""The table from each kind of run to its planner. A new kind of run adds one entry."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from meshwb.workbench.planning import (
    attacks,
    audits,
    evaluations,
    hardenings,
    pace,
    queueing,
    trainings,
)
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.planning.checker import INPUT_ERRORS, Checker
from meshwb.workbench.planning.values import Kind, Values
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.base import RunSpec
from meshwb.workbench.specs.evaluate import EvaluateSpec
from meshwb.workbench.specs.fields import Fields
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.specs.imitate import ImitateSpec
from meshwb.workbench.specs.train import TrainSpec
from meshwb.workbench.workspace.store import Workspace

Spec = TypeVar("Spec", bound=RunSpec)


@dataclass(frozen=True)
class Planner(Generic[Spec]):
    """How one kind of run is planned."""

    spec_class: type[Spec]
    fields: Callable[[Catalog, Values], Iterable[Fields]]
    """Yields the settings that a request has, which depend on the values of some of them."""
    resolve: Callable[[Checker, Values], Spec | None]
    """Makes the specification from one value of each setting, and records any mistakes."""
    plan: Callable[[Checker, Workspace, queueing.Plan, Spec, str], Spec]
    """Completes a specification for the queue."""
    defaults: Callable[[Catalog, Values], Iterable[Values]] = lambda catalog, values: ()
    """Yields the defaults that follow from other values."""
    repeats: Callable[[Spec], tuple[str, ...]] = lambda spec: ()
    """Returns the settings that the run's time is proportional to."""
    typical_pace: Callable[[Workspace, Spec], pace.Pace | None] = lambda workspace, spec: None
    """Estimates the run's pace where no run like it has been timed."""
    explain_unused: Callable[[Catalog, str], str | None] = lambda catalog, name: None
    """Says why the run lacks the named setting, if this kind of run has a reason of its own."""

    def list_fields(self, catalog: Catalog, values: Values) -> Fields:
        """Return the settings of a request. Where several recipes share one, the first counts."""
        fields: Fields = {}
        for part in self.fields(catalog, values):
            fields |= {name: field for name, field in part.items() if name not in fields}
        return fields

    def imply_defaults(self, catalog: Catalog, values: Values) -> dict[str, object]:
        """Return the implied defaults. A victim or a run that cannot be found implies none."""
        defaults: dict[str, object] = {}
        with suppress(*INPUT_ERRORS):
            for part in self.defaults(catalog, values):
                defaults.update(part)
        return defaults


PLANNERS: dict[Kind, Planner[Any]] = {
    "attack": Planner(
        AttackSpec,
        attacks.attack_fields,
        attacks.resolve_attack,
        queueing.plan_attack,
        attacks.attack_defaults,
        pace.attack_repeats,
        pace.attack_pace,
        attacks.explain_unused_setting,
    ),
    "audit": Planner(
        AuditSpec,
        audits.audit_fields,
        audits.resolve_audit,
        queueing.plan_audit,
        audits.audit_defaults,
        typical_pace=pace.audit_pace,
    ),
    "evaluate": Planner(
        EvaluateSpec,
        evaluations.evaluation_fields,
        evaluations.resolve_evaluation,
        queueing.plan_evaluation,
        evaluations.evaluation_defaults,
        typical_pace=pace.evaluation_pace,
    ),
    "train": Planner(
        TrainSpec,
        trainings.training_fields,
        trainings.resolve_training,
        queueing.plan_training,
        repeats=lambda spec: ("epochs",),
    ),
    "imitate": Planner(
        ImitateSpec,
        trainings.imitation_fields,
        trainings.resolve_imitation,
        queueing.plan_training,
        trainings.imitation_defaults,
        repeats=lambda spec: ("queries",),
        typical_pace=pace.imitation_pace,
    ),
    "harden": Planner(
        HardenSpec,
        hardenings.hardening_fields,
        hardenings.resolve_hardening,
        queueing.plan_training,
        repeats=lambda spec: ("epochs",),
        typical_pace=pace.hardening_pace,
        explain_unused=hardenings.explain_unused_setting,
    ),
}
