"""Comparing the audits of a model before and after hardening."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from meshwb.models.cards import Card
from meshwb.models.comparison import AccuracyChange, Comparison
from meshwb.workbench.reports.audit.summary import AuditSummary
from meshwb.workbench.reports.audit.tables import format_budget

AuditPair = tuple[AuditSummary, AuditSummary]
"""The same audit of the same shapes, before and after."""


def compare_audits(card: Card, accuracy_before: float, pairs: Sequence[AuditPair]) -> Comparison:
    """Set the gain in robust accuracy beside the cost in clean accuracy.

    Args:
        card: The hardened model's, which has its clean accuracy on all held-out shapes.
        accuracy_before: The clean accuracy on those shapes before hardening.
        pairs: The audits, of a sample of those shapes.
    """
    clean = AccuracyChange(shapes=card.total, before=accuracy_before, after=card.accuracy or 0.0)
    robust = [change for pair in pairs for change in _compare_pair(*pair)]
    warnings = [*_describe_weak_gains(robust)]
    warnings += [f"After: {text}" for _, after in pairs for text in after.warnings]
    warnings += [f"Before: {text}" for before, _ in pairs for text in before.warnings]
    return Comparison(
        audit_version=pairs[0][1].version,
        clean=clean,
        robust=tuple(robust),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _compare_pair(before: AuditSummary, after: AuditSummary) -> Iterator[AccuracyChange]:
    """Yield the change within each budget above 0, and the mean change under corruptions."""
    for old, new in zip(before.curve, after.curve, strict=True):
        if any(old.budget.values()):
            yield AccuracyChange(
                threat=format_budget(old.budget),
                shapes=after.shapes,
                before=old.robust_accuracy,
                after=new.robust_accuracy,
                interval_before=old.interval,
                interval_after=new.interval,
            )
    if before.corruptions and after.corruptions:
        yield AccuracyChange(
            threat="corruptions",
            shapes=after.shapes,
            before=fmean(each.accuracy for each in before.corruptions.by_corruption.values()),
            after=fmean(each.accuracy for each in after.corruptions.by_corruption.values()),
        )


def _describe_weak_gains(robust: Sequence[AccuracyChange]) -> Iterator[str]:
    for change in robust:
        if change.after <= change.before:
            yield (
                f"Hardening gained nothing under {change.threat}. "
                "Try more epochs, more data or a smaller budget."
            )
