"""Resolving a request for an audit."""

from collections.abc import Iterator

from meshwb.core.audit.config import AUDIT, SURROGATES, AuditBudgets
from meshwb.core.protocol.threat_model import ThreatModel
from meshwb.core.repair.config import PrepareSettings
from meshwb.core.victims.config import NEEDS_POINTS, check_requirements
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.planning.checker import Checker
from meshwb.workbench.planning.surrogates import bind_surrogates
from meshwb.workbench.planning.values import Values, absolute
from meshwb.workbench.specs.attack import DEFAULT_VICTIM
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.fields import Fields


def audit_fields(catalog: Catalog, values: Values) -> Iterator[Fields]:
    """Yield the settings of an audit, with the standard budgets as defaults if none is set."""
    has_budget = not values.keys().isdisjoint(AuditBudgets.model_fields)
    yield AuditSpec.common_fields() | ({} if has_budget else AuditSpec.standard_fields())


def audit_defaults(catalog: Catalog, values: Values) -> Iterator[Values]:
    """Yield the preparation of meshes that the victim asks for."""
    yield catalog.find_victim(str(values.get("victim", DEFAULT_VICTIM))).card.preparation


def resolve_audit(checker: Checker, values: Values) -> AuditSpec | None:
    """Return the specification of one audit. Its parts are checked even if others are wrong."""
    spec = checker.validate(AuditSpec, values, meshes=values.get("meshes", ()))
    prepare = checker.validate(PrepareSettings, values)
    budgets = checker.validate(AuditBudgets, values)
    victim = largest = None
    with checker.blame():
        largest = budgets.expand()[-1] if budgets else None
    with checker.blame("victim"):
        victim = checker.catalog.find_victim(str(values.get("victim", DEFAULT_VICTIM)))
    if not (spec and prepare and largest and victim):
        return None

    spec = checker.resolve_conditions(spec, values, victim.card)
    if spec.corruptions:
        with checker.blame("corruptions"):
            card = victim.card
            check_requirements(card.name, card.capabilities, "a corruption", NEEDS_POINTS)
    knowledge = "black-box" if victim.card.is_black_box else "white-box"
    threat = ThreatModel.from_attack(AUDIT, knowledge, None, spec.conditions, victim.digest)
    spec = spec.revise(
        victim=victim.reference,
        victim_faces=victim.card.preparation.get("faces"),
        cases=spec.cases and absolute(spec.cases),
        prepare=prepare,
        budgets=budgets,
        budget=largest,
        threat=threat.with_budget(largest),
    )
    with checker.blame("surrogate"):
        bound = bind_surrogates(checker.catalog, spec, victim, required=False, among=SURROGATES)
        # The threat model names no surrogate, since most shapes never meet one.
        return spec.revise(surrogate=bound.surrogate, surrogate_files=bound.surrogate_files)
    return None
