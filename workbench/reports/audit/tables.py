"""The tables of an audit's page, which the terminal, the TUI and every report format show."""

from dataclasses import replace

from meshwb.core.evaluation.budget import Budget
from meshwb.core.transforms.config import CORRUPTION_LEVELS
from meshwb.workbench.reports.audit.corruptions import MCE_MEANING, CorruptionSummary
from meshwb.workbench.reports.audit.summary import AuditSummary
from meshwb.workbench.reports.metrics import METRICS, Estimate, Metric
from meshwb.workbench.reports.series import Group
from meshwb.workbench.reports.tables.table_data import (
    MISSING,
    Cell,
    Column,
    Note,
    Row,
    Table,
    measured_cells,
)

_CLEAN = METRICS["clean_accuracy"]
_ROBUST = METRICS["accuracy"]
_LOST = Metric("share_lost", "Share of all shapes", "", lambda record: None)
_CHAMFER = METRICS["chamfer"]
_CORRUPTED = Metric("corrupted_accuracy", "Accuracy", "", lambda record: None)
_CE = Metric("ce", "CE", "", lambda record: None, is_share=False)


def format_budget(limits: dict[str, float]) -> str:
    """Spell the limits of a point on the curve as they are typed, or `clean` if it has none."""
    return Budget.model_validate(limits).format_short() if limits else "clean"


def format_headline(summary: AuditSummary) -> str:
    """Return the sentence with the robust accuracy, its interval and budget, and any mCE."""
    if summary.interval is None:
        return "No shape has been audited yet."
    low, high = summary.interval
    budget = format_budget(summary.curve[-1].budget)
    shapes = f"{summary.shapes:,} {'shape' if summary.shapes == 1 else 'shapes'}"
    headline = (
        f"Robust accuracy {summary.robust_accuracy:.1%} [{100 * low:.0f}, {100 * high:.0f}] at "
        f"{budget}, from {summary.clean_accuracy:.1%} clean, on {shapes}."
    )
    if not (corruptions := summary.corruptions):
        return headline
    mce = None if corruptions.mce is None else f"mCE {corruptions.mce:.2f}."
    return " ".join(filter(None, [headline, mce, corruptions.caveat]))


def make_tables(summary: AuditSummary, group: Group = ()) -> list[Table]:
    """Return the curve, and those of the other tables that have rows. Cells link to `group`."""

    def cell(metric: Metric, estimate: Estimate) -> Cell:
        return measured_cells(group, [metric], [estimate])[0]

    def plain_cell(metric: Metric, value: float, shapes: int) -> Cell:
        estimate = Estimate(value, None, shapes)
        return Cell(cell(metric, estimate).text, estimate=estimate, series=group)

    def column(metric: Metric) -> Column:
        return Column("", metric.heading, metric)

    method = Note(
        f"Audit version {summary.version}, with {summary.calls:,.0f} calls to the victim for a "
        "shape. Each shape counts by the share of fresh draws of its worst case that get its "
        "label. Brackets hold 95% intervals over shapes."
    )
    curve = [
        Row(
            (format_budget(point.budget),),
            (cell(_ROBUST, Estimate(point.robust_accuracy, point.interval, summary.shapes)),),
        )
        for point in summary.curve
    ] or [Row((format_budget({}),), (Cell(MISSING),))]
    classes = [
        Row(
            (each.label,),
            (
                Cell(str(each.shapes)),
                plain_cell(_CLEAN, each.clean_accuracy, each.shapes),
                plain_cell(_ROBUST, each.robust_accuracy, each.shapes),
            ),
        )
        for each in summary.weakest_classes
    ]
    causes = [
        Row((name,), (plain_cell(_LOST, share, summary.shapes),))
        for name, share in summary.found_by.items()
    ]
    worst = [
        Row(
            (shape.name,),
            (
                Cell(shape.label),
                Cell(format_budget(shape.budget)),
                Cell(shape.attack),
                plain_cell(_CHAMFER, shape.chamfer, 1),
            ),
        )
        for shape in summary.worst_shapes
    ]
    class_columns = (Column("", "Shapes"), column(_CLEAN), column(_ROBUST))
    worst_columns = (*(Column("", t) for t in ("Label", "Falls at", "Attack")), column(_CHAMFER))
    others = [
        Table("Weakest classes", ("Class",), class_columns, tuple(classes)),
        Table("Worst cases by attack", ("Attack",), (column(_LOST),), tuple(causes)),
        Table("Worst shapes", ("Shape",), worst_columns, tuple(worst)),
    ]
    first = Table("Robust accuracy", ("Budget",), (column(_ROBUST),), tuple(curve), (method,))
    if summary.corruptions:
        others.insert(0, _make_corruption_table(summary.corruptions, summary.shapes, group))
    return [first, *(table for table in others if table.rows)]


def _make_corruption_table(summary: CorruptionSummary, shapes: int, group: Group) -> Table:
    columns = [
        Column("", _CORRUPTED.heading, _CORRUPTED),
        *(Column("", f"Level {level}", _level_metric(level)) for level in CORRUPTION_LEVELS),
        *([] if summary.mce is None else [Column("", _CE.heading, _CE)]),
    ]
    metrics = [column.metric for column in columns if column.metric]
    rows = []
    for name, each in summary.by_corruption.items():
        values = [*each.levels, *([] if each.ce is None else [each.ce])]
        estimates = [Estimate(each.accuracy, each.interval, shapes)]
        estimates += [Estimate(value, None, shapes) for value in values]
        rows.append(Row((name,), tuple(measured_cells(group, metrics, estimates))))
    notes = [Note(summary.caveat, is_flag=True)] if summary.caveat else []
    if summary.mce is not None:
        mce = measured_cells(group, [_CE], [Estimate(summary.mce, summary.mce_interval, shapes)])
        rows.append(Row(("mCE",), (*[Cell()] * (len(columns) - 1), *mce)))
        notes.append(Note(MCE_MEANING))
    return Table("Corruptions", ("Corruption",), tuple(columns), tuple(rows), tuple(notes))


def _level_metric(level: int) -> Metric:
    return replace(_CORRUPTED, name=f"{_CORRUPTED.name}_{level}")
