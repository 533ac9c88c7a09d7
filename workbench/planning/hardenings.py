"""Resolving a request to harden a victim, with the audits that compare it before and after."""

import math
from collections.abc import Iterator
from pathlib import Path

from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import NO_BUDGET, Budget
from meshwb.models.cards import Card
from meshwb.models.hardening.config import HardenSettings, check_hardenable
from meshwb.models.hardening.splits import find_test_file, with_victims_labels
from meshwb.models.training.datasets import HOLD_OUT_EVERY, read_splits
from meshwb.workbench.planning.audits import audit_defaults, resolve_audit
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.planning.checker import INPUT_ERRORS, Checker
from meshwb.workbench.planning.imitators import choose_model_name
from meshwb.workbench.planning.trainings import locate_data
from meshwb.workbench.planning.values import Values
from meshwb.workbench.specs.attack import DEFAULT_VICTIM
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.fields import Fields
from meshwb.workbench.specs.harden import HardenSpec

_UNUSED = {
    "defense": "hardening trains the network alone; audit the new model with the defence",
    "drop": "cannot be trained against; set against=corruptions",
    "add": "cannot be trained against; set against=corruptions",
}


def hardening_fields(catalog: Catalog, values: Values) -> Iterator[Fields]:
    """Yield the settings of a hardening, which are always the same."""
    yield HardenSpec.common_fields()


def explain_unused_setting(catalog: Catalog, name: str) -> str | None:
    """Say why a hardening lacks a setting that attacks and audits have."""
    return _UNUSED.get(name)


def resolve_hardening(checker: Checker, values: Values) -> HardenSpec | None:
    """Return the specification of one hardening."""
    victim = None
    with checker.blame("victim"):
        victim = checker.catalog.find_victim(str(values.get("victim", DEFAULT_VICTIM)))
    takes_points = victim is None or victim.card.capabilities.takes_points
    located = locate_data(checker, HardenSpec.common_fields(), values, takes_points)
    spec = checker.validate(HardenSpec, located)
    budget = checker.validate(Budget, located) or NO_BUDGET
    settings = checker.validate_settings(HardenSettings, located, budget=budget)
    if not (spec and victim and settings) or checker.errors:
        return None

    with checker.blame("victim"):
        check_hardenable(victim.card, settings)
    # On a cluster, only the files that the settings name reach a node.
    test_data = settings.test_data or find_test_file(settings.data)
    settings = settings.model_copy(update={"test_data": test_data})
    if checker.errors:
        return None
    try:
        spec = _count_shapes(spec, settings, victim.card)
    except INPUT_ERRORS as error:
        is_test_data = isinstance(error, InputError) and error.source == str(settings.test_data)
        checker.errors["test_data" if is_test_data else "data"] = str(error)
    name = spec.name
    if not name and checker.catalog.workspace:
        name = choose_model_name(checker.catalog.workspace, victim, "hardened")
    spec = spec.revise(victim=victim.reference, name=name, settings=settings)
    audits = [_resolve_audit(checker, spec, settings, each) for each in _list_audits(settings)]
    return None if checker.errors else spec.revise(audits=audits)


def _count_shapes(spec: HardenSpec, settings: HardenSettings, card: Card) -> HardenSpec:
    """List the two splits without reading a shape, and check their classes."""
    training, test = read_splits(settings.data, settings.test_data, Path)
    if len(set(with_victims_labels(settings.data, training, card).labels)) < 2:
        raise InputError(settings.data, "has only one class; training needs two")
    count = len(training.labels)
    if test:
        with_victims_labels(settings.test_data or settings.data, test, card)
        return spec.revise(training_shapes=count, held_out_shapes=len(test.labels))
    held_out = math.ceil(count / HOLD_OUT_EVERY)
    return spec.revise(training_shapes=count - held_out, held_out_shapes=held_out)


def _list_audits(settings: HardenSettings) -> list[Values]:
    """Return the settings of each audit. Corruptions join the first, or one that moves nothing."""
    first, *others = [budget.limits for budget in settings.audit_budgets] or [{"linf": 0}]
    return [{**first, "corruptions": "corruptions" in settings.threats}, *others]


def _resolve_audit(
    checker: Checker, spec: HardenSpec, settings: HardenSettings, own: Values
) -> AuditSpec | None:
    """Return the audit that `meshwb audit` would make of the victim, with the settings `own`."""
    values: dict[str, object] = {"victim": spec.victim, "device": spec.device}
    values |= {"seed": settings.seed, "up": settings.up, **own}
    for defaults in audit_defaults(checker.catalog, values):
        values = {**defaults, **values}
    return resolve_audit(checker, values)
