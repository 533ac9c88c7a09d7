"""`meshwb.audit`: the robust accuracy of a victim on some shapes, with no workspace."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from meshwb.core.attacks.types import Proposal
from meshwb.core.audit.cascade import audit_cases
from meshwb.core.devices import run_with_fallback
from meshwb.core.errors import InputError
from meshwb.core.protocol.batching import attack_in_batches
from meshwb.core.protocol.cases import AttackCase, CaseRequest
from meshwb.core.repair.config import resolve_up
from meshwb.workbench.api.attack import load_surrogates, prepare_case
from meshwb.workbench.api.class_names import ClassNames, name_each_class
from meshwb.workbench.api.meshes import NamedMesh, Shapes, load_meshes
from meshwb.workbench.api.requests import (
    DefenseLike,
    VictimLike,
    name_objects,
    name_surrogates,
    resolve_call,
)
from meshwb.workbench.api.results import Origin, Result, build_result
from meshwb.workbench.api.victims import VictimLoader, caching_answers, worker_settings
from meshwb.workbench.reports.audit.summary import AuditSummary, summarise_audit
from meshwb.workbench.reports.audit.tables import format_headline
from meshwb.workbench.reports.records import Record
from meshwb.workbench.specs.attack import DEFAULT_VICTIM
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.workspace.db.verdicts import StoredVerdict


class Audit(AuditSummary):
    """An audit's figures and warnings, with each shape's worst case."""

    _results: list[Result]

    @property
    def results(self) -> list[Result]:
        """Each shape's worst case, in order. Its `verdict.audit` covers every budget."""
        return self._results

    def __str__(self) -> str:
        return "\n".join([format_headline(self), *(f"Warning: {text}" for text in self.warnings)])


def audit(
    shapes: Shapes,
    victim: VictimLike = DEFAULT_VICTIM,
    *,
    label: ClassNames = None,
    defense: DefenseLike | None = None,
    surrogate: VictimLike | Sequence[VictimLike] | None = None,
    corruptions: bool = False,
    seed: int = 0,
    device: str = "auto",
    **settings: Any,
) -> Audit:
    """Find each shape's worst case over a fixed set of attacks, and return the robust accuracy.

    Args:
        shapes: Meshes or point clouds, in any form that `attack` takes.
        victim: A model's name or path, or what `module_victim` and its relatives return.
        label: The true class, or one for each shape. By default, the victim's clean prediction.
        surrogate: The models for the black-box attacks. By default, the other shipped ones.
        corruptions: Whether to measure accuracy under ModelNet-C's corruptions too, and `mce`.
        settings: The budget, such as `linf=0.02`, and others of `meshwb audit --set`. A list such
            as `linf=[0.01, 0.02]` gives a curve, and no budget gives the standard ones.
    """
    with worker_settings(), caching_answers(victim):
        catalog, names = name_objects(victim, defense=defense)
        catalog, surrogate_names, own_surrogates = name_surrogates(catalog, surrogate)
        arguments = {**names, "surrogate": surrogate_names, "seed": seed, "device": str(device)}
        arguments["corruptions"] = corruptions
        spec: AuditSpec = resolve_call("audit", catalog, arguments, settings, other_names=["label"])
        loader = VictimLoader.from_call(catalog, spec.victim, victim)
        devices = loader.list_devices(spec.device)
        judge = loader.load_pipeline(spec, defense)

        inputs = load_meshes(shapes)
        if not inputs:
            raise InputError("shapes", "is empty")
        labels = name_each_class(label, len(inputs), "label", judge.base.classes)
        cases = [
            prepare_case(judge, spec, each, CaseRequest(name, None, spec.seed, attacks_all=True))
            for each, name in zip(inputs, labels, strict=True)
        ]
        proposals: dict[int, Proposal] = {}

        def audit_on(device: str) -> None:
            pipeline = loader.load_pipeline(spec, defense, device)
            surrogates = load_surrogates(spec, own_surrogates, pipeline.base.device)
            run = partial(
                audit_cases,
                pipeline.defended,
                budgets=spec.budgets.expand(),
                surrogates=surrogates,
                corruptions=spec.corruptions,
            )
            remaining = {i: each.case for i, each in enumerate(cases) if i not in proposals}
            proposals.update(attack_in_batches(run, remaining, pipeline.base, batches=True))

        def judge_case(index: int) -> Result:
            case = cases[index]
            up = resolve_up(inputs[index].mesh, spec.prepare.up)
            origin = Origin(up, case.case.seed, defense, inputs[index].path)
            proposal = proposals.pop(index)
            return build_result(loader, judge, spec.threat, case, proposal, origin, spec.budget)

        run_with_fallback(audit_on, devices)
        results = [judge_case(index) for index in range(len(cases))]
    records = list(map(_to_record, inputs, labels, cases, results))
    found = Audit(**dict(summarise_audit(spec.audit_plan, records)))
    found._results = results
    return found


def _to_record(given: NamedMesh, label: str | None, case: AttackCase, result: Result) -> Record:
    """Describe a result as the queue's database would."""
    verdict = StoredVerdict(**dict(result.verdict), evaluation_queries=result.evaluation_queries)
    return Record(
        run=0,
        name=given.name,
        path=given.name,
        stamp=None,
        state=result.outcome,
        labelled=bool(label),
        label=result.label,
        target=None,
        seconds=0.0,
        likely_up=case.likely_up,
        verdict=verdict,
        shape=given.mesh.digest,
    )
