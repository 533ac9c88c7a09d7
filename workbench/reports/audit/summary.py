"""The figures of an audit, computed from its records for the queue and for Python alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from pydantic import BaseModel, computed_field

from meshwb.core.audit.config import AuditPlan
from meshwb.core.evaluation.audit_record import CLEAN
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.statistics import Interval, mean_interval
from meshwb.core.names import join_first_names
from meshwb.workbench.reports.audit.corruptions import CorruptionSummary, summarise_corruptions
from meshwb.workbench.reports.audit.warnings import NOT_ATTACKED, list_audit_warnings
from meshwb.workbench.reports.metrics import METRICS, mean_per_shape
from meshwb.workbench.reports.records import Record, read_records
from meshwb.workbench.reports.summary import axis_hint, list_run_warnings
from meshwb.workbench.workspace.db.runs import Run
from meshwb.workbench.workspace.store import Workspace

MAX_CLASSES = 5
MAX_WORST_SHAPES = 5
ALREADY_WRONG = "wrong when clean"


class CurvePoint(BaseModel):
    """The robust accuracy within one budget. The first point of a curve is the clean accuracy."""

    budget: dict[str, float]
    """The limits by name. It is empty for the clean accuracy."""
    robust_accuracy: float
    interval: Interval
    """The 95% interval over shapes."""


class ClassAccuracy(BaseModel):
    """One class's accuracy, clean and within the largest budget."""

    label: str
    shapes: int
    clean_accuracy: float
    robust_accuracy: float


class WorstShape(BaseModel):
    """A shape that the victim gets right when clean, and wrong after little distortion."""

    name: str
    label: str
    budget: dict[str, float]
    """The smallest budget within which most draws were wrong."""
    attack: str
    chamfer: float


class AuditSummary(BaseModel):
    """Everything on an audit's page. Accuracies are from 0 to 1, and None with no shape yet."""

    version: int
    shapes: int
    """The distinct shapes that the accuracies cover."""
    clean_accuracy: float | None
    robust_accuracy: float | None
    """Within the largest budget."""
    interval: Interval | None
    """The 95% interval of the robust accuracy."""
    curve: list[CurvePoint]
    weakest_classes: list[ClassAccuracy]
    found_by: dict[str, float]
    """For each attack, the share of all shapes that is lost to the worst cases that it found."""
    worst_shapes: list[WorstShape]
    calls: float
    """The mean number of calls to the victim for a shape, with all checks and verdicts."""
    corruptions: CorruptionSummary | None
    """None unless the audit was asked for them. Their calls are not among `calls`."""
    warnings: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mce(self) -> float | None:
        """The mean corruption error, if there is one. `corruptions.caveat` qualifies it."""
        return self.corruptions.mce if self.corruptions else None


def summarise_audit_run(workspace: Workspace, run: Run) -> AuditSummary:
    """Summarise a queued audit, with the warnings that concern the run as a whole."""
    assert run.spec.audit_plan
    records = read_records(workspace, run.id)
    summary = summarise_audit(run.spec.audit_plan, records)
    warnings = [*list_run_warnings(workspace, run, records), *summary.warnings]
    return summary.model_copy(update={"warnings": warnings})


def summarise_audit(plan: AuditPlan, records: Sequence[Record]) -> AuditSummary:
    """Summarise the records so far. Shapes without a label count only if none has one."""
    budgets = plan.budgets.expand()
    ended = [record for record in records if record.verdict or record.state == "failed"]
    counted = [record for record in ended if record.labelled] or ended
    curve = _make_curve(counted, budgets)
    calls = [r.verdict.queries + r.verdict.evaluation_queries for r in ended if r.verdict]
    return AuditSummary(
        version=plan.version,
        shapes=len({record.shape for record in counted}),
        clean_accuracy=curve[0].robust_accuracy if curve else None,
        robust_accuracy=curve[-1].robust_accuracy if curve else None,
        interval=curve[-1].interval if curve else None,
        curve=curve,
        weakest_classes=_find_weakest_classes(counted, budgets),
        found_by=_credit_attacks(counted),
        worst_shapes=find_worst_shapes(counted, budgets),
        calls=fmean(calls) if calls else 0.0,
        corruptions=summarise_corruptions(counted),
        warnings=[*list_audit_warnings(records), *_describe_coverage(records, ended, counted)],
    )


def _read_accuracies(record: Record, budgets: int) -> list[float]:
    """Return a shape's accuracy when clean, and then within each of so many budgets."""
    verdict = record.verdict
    if not (verdict and verdict.audit):
        return [0.0] * (budgets + 1)
    audit = verdict.audit
    clean = audit.clean_accuracy
    if verdict.preparation and verdict.preparation.changed_answer:  # The user's own mesh counts.
        clean = float(METRICS["clean_accuracy"].read(replace(record, labelled=True)) or 0)
    saved = verdict.accuracy_after
    ceiling = 0.0 if audit.failure else 1.0
    if verdict.preparation and verdict.preparation.hid_error:
        ceiling = min(ceiling, clean)
    attacked = (saved if case.accuracy is None else case.accuracy for case in audit.worst_cases)
    return [clean, *(min(accuracy, ceiling) for accuracy in attacked)]


def _make_curve(records: Sequence[Record], budgets: Sequence[Budget]) -> list[CurvePoint]:
    """Average over the shapes. A smaller budget's result also holds for every larger one."""
    rows = [_read_accuracies(record, len(budgets)) for record in records]
    limits = [{}, *(budget.limits for budget in budgets)]
    curve: list[CurvePoint] = []
    for index, column in enumerate(zip(*rows, strict=True)):
        values = list(mean_per_shape(zip((r.shape for r in records), column, strict=True)).values())
        point = CurvePoint(
            budget=limits[index], robust_accuracy=fmean(values), interval=mean_interval(values)
        )
        if curve and curve[-1].robust_accuracy < point.robust_accuracy:  # The draws differ.
            point = curve[-1].model_copy(update={"budget": point.budget})
        curve.append(point)
    return curve


def _find_weakest_classes(
    records: Sequence[Record], budgets: Sequence[Budget]
) -> list[ClassAccuracy]:
    by_label = defaultdict(list)
    for record in records:
        by_label[record.label or "unlabelled"].append(record)
    classes = []
    for label, own in by_label.items():
        curve = _make_curve(own, budgets)
        accuracy = ClassAccuracy(
            label=label,
            shapes=len({record.shape for record in own}),
            clean_accuracy=curve[0].robust_accuracy,
            robust_accuracy=curve[-1].robust_accuracy,
        )
        classes.append(accuracy)
    classes.sort(key=lambda c: (c.robust_accuracy, -c.clean_accuracy, -c.shapes, c.label))
    return classes[:MAX_CLASSES]


def _credit_attacks(records: Sequence[Record]) -> dict[str, float]:
    """Split the share of shapes that is not robust by its cause, the largest first."""
    copies = Counter(record.shape for record in records)
    lost: dict[str, float] = defaultdict(float)
    for record in records:
        audit = record.verdict.audit if record.verdict else None
        weight = 1 / (copies[record.shape] * len(copies))
        if audit is None:
            lost[NOT_ATTACKED] += weight
            continue
        clean, *_, robust = _read_accuracies(record, len(audit.worst_cases))
        attack = NOT_ATTACKED if audit.failure else audit.worst_cases[-1].attack
        lost[ALREADY_WRONG] += weight * (1 - max(clean, robust))
        lost[ALREADY_WRONG if attack == CLEAN else attack] += weight * max(clean - robust, 0)
    return {name: lost[name] for name in sorted(lost, key=lambda n: -lost[n]) if lost[name]}


def find_worst_shapes(records: Sequence[Record], budgets: Sequence[Budget]) -> list[WorstShape]:
    """Return the shapes that fell first: by their budget, and then by their Chamfer distance."""
    fallen = []
    for record in records:
        verdict = record.verdict
        if not (verdict and verdict.audit and record.state == "fooled") or verdict.audit.failure:
            continue
        _, *accuracies = _read_accuracies(record, len(budgets))
        index = next((i for i, accuracy in enumerate(accuracies) if accuracy < 0.5), -1)
        shape = WorstShape(
            name=record.name,
            label=record.label or "",
            budget=budgets[index].limits,
            attack=verdict.audit.worst_cases[index].attack,
            chamfer=verdict.distortion.chamfer,
        )
        fallen.append((index % len(budgets), shape))
    fallen.sort(key=lambda pair: (pair[0], pair[1].chamfer))
    return [shape for _, shape in fallen[:MAX_WORST_SHAPES]]


def _describe_coverage(
    records: Sequence[Record], ended: Sequence[Record], counted: Sequence[Record]
) -> Iterator[str]:
    """Warn of the shapes that the figures leave out, or count without a proper result."""

    def names_in(state: str) -> list[str]:
        return [record.name for record in records if record.state == state]

    if failed := names_in("failed"):
        listed = join_first_names(failed)
        yield f"Failed with an error, so counted as wrong even when clean: {listed}."
    if refused := names_in("refused"):
        yield f"Unreadable or unsuitable for the victim, and left out: {join_first_names(refused)}."
    if waiting := names_in("pending") + names_in("running"):
        yield f"Incomplete: {len(waiting):,} of {len(records):,} shapes have no result yet."
    if len(counted) < len(ended):
        unlabelled = [record.name for record in ended if not record.labelled]
        yield f"Without a label, and left out of the figures: {join_first_names(unlabelled)}."
    elif ended and not ended[0].labelled:
        yield (
            "No shape has a label, so the victim's clean predictions stand in, and both accuracies "
            "are too high. Put the shapes in a folder for each class, or give their labels."
        )
    if hint := axis_hint([record.likely_up for record in ended]):
        yield f"{hint}."
