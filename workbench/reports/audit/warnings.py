"""The warnings of an audit: what its checks found, and what to do about it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meshwb.core.evaluation.audit_record import AuditRecord, Finding
from meshwb.core.names import join_first_names
from meshwb.workbench.reports.records import Record

_UPPER_BOUND = "A white-box attack on a working gradient would probably lower the figure"
_STRAIGHT_THROUGH = "a straight-through gradient, such as x + (x.round() - x).detach()"


class Advice(NamedTuple):
    """How one finding is reported."""

    problem: str
    remedy: str
    min_share: float = 0.0
    """The share of the attacked shapes that must show it, where a few may do so by chance."""


ADVICE: dict[Finding, Advice] = {
    "no gradient": Advice(
        "The victim gives no gradient",
        f"The audit ran black-box attacks. {_UPPER_BOUND}: audit a differentiable torch module",
    ),
    "zero gradient": Advice(
        "The victim's gradient is zero",
        "Rounding, detach() and a saturated softmax do this. The audit restored the gradient where "
        "it could, and ran black-box attacks. Return logits, and give each step function "
        f"{_STRAIGHT_THROUGH}",
    ),
    "non-finite gradient": Advice(
        "The victim's gradient is not finite",
        "The audit ran black-box attacks too. Add a small epsilon to each sqrt, log and division; "
        "torch.autograd.detect_anomaly() finds the operation",
    ),
    "masked gradient": Advice(
        "The victim's gradient is masked: a branch is detached, rounded or under no_grad",
        "The audit restored the gradient, and ran black-box attacks. Other tools will overstate "
        f"this model's robustness: remove the detach(), or use {_STRAIGHT_THROUGH}",
    ),
    "saturated": Advice(
        "The victim's softmax is saturated",
        "This masks the gradient of cross-entropy. The audit attacked the margin between the "
        "logits, where it could find them. Return logits, without a temperature",
        min_share=0.5,
    ),
    "random": Advice(
        "The victim is random: it gives the same points different answers",
        "Randomness masks single gradients. The audit averaged them over draws, and counts each "
        "shape by its share of fresh draws. Audit the model without its randomness too",
        min_share=0.5,
    ),
    "noise does as well": Advice(
        "Random noise did about as well as the white-box attacks",
        "The gradient is probably masked, so the audit also ran a smoothed gradient and black-box "
        f"attacks. {_UPPER_BOUND}: look for steps that are not differentiable",
    ),
    "survives any budget": Advice(
        "Accuracy does not fall to zero as the budget grows",
        "Either the gradient is masked, or the victim ignores its input. The audit also ran "
        "black-box attacks. Look for steps that are not differentiable",
    ),
    "black-box wins": Advice(
        "A black-box attack beat the white-box ones",
        "Its result counts, but the gradient may be masked on other shapes too. Compare with "
        "`meshwb attack --attack transfer` and `--attack query` at the same budget",
    ),
}
NOT_ATTACKED = "not attacked properly"
_UNLABELLED = "unlabelled"
WARNING_MEANINGS: dict[str, str] = {
    **{finding: advice.problem for finding, advice in ADVICE.items()},
    NOT_ATTACKED: "Some shapes could not be attacked properly, and do not count as robust",
    _UNLABELLED: "The victim's clean predictions stand in for labels, so accuracies are too high",
}
"""By the short name that a ranked table gives each warning."""


def name_audit_warnings(records: Sequence[Record]) -> list[str]:
    """Return the short names of the warnings about these records."""
    names: list[str] = [finding for finding, _, _ in _count_findings(records)]
    if any(audit.failure for audit in _list_audits(records)):
        names.append(NOT_ATTACKED)
    if not any(record.labelled for record in records):
        names.append(_UNLABELLED)
    return names


def _list_audits(records: Sequence[Record]) -> list[AuditRecord]:
    return [record.verdict.audit for record in records if record.verdict and record.verdict.audit]


def _count_findings(records: Sequence[Record]) -> Iterator[tuple[Finding, int, int]]:
    """Yield each finding that is frequent enough, with its count and that of attacked shapes."""
    attacked = [audit for audit in _list_audits(records) if audit.clean_accuracy or audit.findings]
    for finding, advice in ADVICE.items():
        count = sum(finding in audit.findings for audit in attacked)
        if count and count >= advice.min_share * len(attacked):
            yield finding, count, len(attacked)


def list_audit_warnings(records: Sequence[Record]) -> Iterator[str]:
    """Yield a warning for each finding, and for the shapes that were not attacked properly."""
    for finding, count, attacked in _count_findings(records):
        advice = ADVICE[finding]
        yield f"{advice.problem} (on {count} of {attacked} shapes). {advice.remedy}."
    causes: dict[str, list[str]] = {}
    for record in records:
        if record.verdict and record.verdict.audit and (cause := record.verdict.audit.failure):
            causes.setdefault(cause, []).append(record.name)
    for cause, names in causes.items():
        listed = join_first_names(names)
        yield f"Not attacked properly, so not counted as robust: {listed} ({cause})."
