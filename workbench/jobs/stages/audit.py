"""The stages in which an audit differs from an attack run."""

import time
from collections.abc import Sequence

from meshwb.core.audit.cascade import audit_cases
from meshwb.workbench.jobs.dependencies import check_audit_version
from meshwb.workbench.jobs.messages import ItemResult, NextStage
from meshwb.workbench.jobs.stages import attack as attack_stages
from meshwb.workbench.jobs.stages.answers import keeping_answers
from meshwb.workbench.jobs.stages.context import StageContext
from meshwb.workbench.jobs.stages.saving import PendingResult
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.workspace.db.runs import Item


def prepare(context: StageContext[AuditSpec], item: Item) -> NextStage | ItemResult:
    """Prepare a shape. One that is misclassified goes on too, since some draws may be right."""
    check_audit_version(context.spec)
    return attack_stages.prepare_shape(context, item, attacks_all=True)


def attack(
    context: StageContext[AuditSpec], items: Sequence[Item], batch: Sequence[PendingResult]
) -> list[NextStage]:
    """Take a batch of prepared shapes through the cascade, for every budget."""
    began = time.monotonic()
    victim = context.load_pipeline().defended
    surrogates = attack_stages.load_surrogates(context)
    cases = [pending.attack_case.case for pending in batch]
    budgets = context.spec.budgets.expand()
    with keeping_answers(context.workspace, items[0]):
        proposals = audit_cases(victim, cases, budgets, surrogates, context.spec.corruptions)
    seconds = (time.monotonic() - began) / len(items)
    return [
        NextStage("judge", attack_stages.with_proposal(context, pending, proposal, seconds))
        for pending, proposal in zip(batch, proposals, strict=True)
    ]
