"""Reduce a report's table to what a paper prints: display names, values, and the best in bold."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from meshwb.core.evaluation.budget import Budget
from meshwb.workbench.reports.metrics import METRICS, OVER_ALL_MESHES
from meshwb.workbench.reports.paper.display_names import DisplayNames, format_setting
from meshwb.workbench.reports.paper.ranking import find_best
from meshwb.workbench.reports.tables.builder import assign_marks
from meshwb.workbench.reports.tables.cell_warnings import OTHER_SHAPES, UNEQUAL_BUDGETS
from meshwb.workbench.reports.tables.table_data import (
    Cell,
    Column,
    Note,
    Row,
    Table,
    format_detail,
)

MAX_DECIMALS = 6
SHORT_TITLES = {
    "success": "ASR (%)",
    "worst_success": "Worst-case ASR (%)",
    "point_success": "Point ASR (%)",
    "accuracy": "Robust acc. (%)",
    "clean_accuracy": "Clean acc. (%)",
    "unconditioned_accuracy": "Undefended acc. (%)",
    "new_crossings": "Self-int. (%)",
}
_USERS_STUBS = ("Class", "Shape", "Shapes", "Label")
"""The headings under which every label is the user's, even one that looks like an attack's name."""
_COUNT = Column("", "n")


@dataclass(frozen=True)
class PaperTable:
    """A bare table, and a caption that is kept apart from it."""

    table: Table
    caption: str


def make_paper_table(table: Table, intervals: bool = False) -> PaperTable:
    """Return the bare form of a table. Its only footnotes mark values that could mislead.

    Paired differences keep their intervals, and other values do so if `intervals` is true.
    """
    table = _with_aligned_decimals(table)
    best, best_as = find_best(table)
    counts = [_count_shapes(row.cells, table.columns) for row in table.rows]
    shows_counts = len(set(filter(None, counts))) > 1 and not table.groups
    evident = [OTHER_SHAPES] if shows_counts else []
    if {"Budget", *Budget.model_fields}.intersection(table.stubs):
        evident.append(UNEQUAL_BUDGETS)
    cells = [cell for row in table.rows for cell in row.cells]
    flags = {n: flag for cell in cells for n in cell.notes if (flag := _restate(n, evident))}
    marked = assign_marks([list(flags.values())])
    labels = [label for row in table.rows for label in row.labels]
    names = DisplayNames([*labels, *(column.group for column in table.columns)])

    def format_text(heading: str, text: str) -> str:
        return text if heading in _USERS_STUBS else names.format(text)

    def format_cell(cell: Cell, column: Column, is_best: bool) -> Cell:
        notes = tuple(dict.fromkeys(marked[flags[note]] for note in cell.notes if note in flags))
        detail = ""
        if column.metric and cell.estimate and (intervals or cell.estimate.p is not None):
            detail = format_detail(replace(cell.estimate, seeds=()), column.metric, False)
        text = cell.text if column.metric else format_text(column.title, cell.text)
        return replace(cell, text=text, detail=detail, notes=notes, is_best=is_best)

    rows = []
    for down, row in enumerate(table.rows):
        places = enumerate(zip(row.cells, table.columns, strict=True))
        own = [format_cell(*pair, (down, across) in best) for across, pair in places]
        if shows_counts:
            own.append(Cell(str(counts[down] or "")))
        rows.append(Row(tuple(map(format_text, table.stubs, row.labels)), tuple(own), row.kind))
    columns = [_format_column(column, names) for column in table.columns]
    if len(table.groups) > 1 and len({column.title for column in columns}) == 1:
        # The only metric stands once, above all columns.
        columns = [replace(each, group=each.title, title=each.group) for each in columns]
    bare = replace(
        table,
        stubs=tuple(map(format_setting, table.stubs)),
        columns=(*columns, _COUNT) if shows_counts else tuple(columns),
        rows=tuple(rows),
        notes=tuple(marked.values()),
    )
    return PaperTable(bare, _write_caption(bare, counts, best_as if best else ""))


def describe_sample(counts: Iterable[int]) -> str:
    """Return a sentence with the range of sample sizes, or an empty text if there is none."""
    sizes = sorted(filter(None, counts))
    span = " to ".join(f"{size:,}" for size in dict.fromkeys(sizes[:1] + sizes[-1:]))
    return span and f"n = {span} {'shape' if sizes[-1] == 1 else 'shapes'}."


def _format_column(column: Column, names: DisplayNames) -> Column:
    metric, _, budget = (column.metric.name if column.metric else "").partition(" ")
    title = SHORT_TITLES.get(metric, column.title)
    if budget:  # Ranked audits have a column for each budget.
        return replace(column, group=title, title=names.format(budget))
    return replace(column, group=names.format(column.group), title=title)


def _count_shapes(cells: Sequence[Cell], columns: Sequence[Column]) -> int:
    """Return the shapes behind a row: those that were attacked, or else all that are labelled."""
    counts = [
        (column.metric.name in OVER_ALL_MESHES, cell.estimate.meshes)
        for cell, column in zip(cells, columns, strict=True)
        if cell.estimate and column.metric
    ]
    return min(counts, key=lambda count: count[0])[1] if counts else 0


def _restate(note: Note, evident: Sequence[str]) -> Note | None:
    """Return a warning as a short footnote, unless the table itself shows what it warns of."""
    if note.is_flag and not note.causes:
        return Note("Incomplete: some shapes have no result.", is_flag=True)
    causes = [cause for cause in note.causes if not cause.startswith(tuple(evident))]
    return Note(f"Not comparable: {'; '.join(causes)}.", is_flag=True) if causes else None


def _with_aligned_decimals(table: Table) -> Table:
    """Give all measured values of a distortion the same number of decimals."""
    sizes = defaultdict(list)
    for row in table.rows:
        for cell, column in zip(row.cells, table.columns, strict=True):
            if cell.estimate and cell.estimate.value and column.metric:
                sizes[column.metric].append(abs(cell.estimate.value))

    def align(cell: Cell, column: Column) -> Cell:
        metric = column.metric
        if not cell.estimate or not metric or metric.is_share or metric not in sizes:
            return cell
        decimals = _choose_decimals(sizes[metric])
        sign = "" if cell.estimate.p is None else "+"
        if cell.estimate.value and not round(cell.estimate.value, decimals):
            return replace(cell, text=f"{cell.estimate.value:{sign}.0e}")
        return replace(cell, text=f"{cell.estimate.value:{sign}.{decimals}f}")

    rows = (replace(row, cells=tuple(map(align, row.cells, table.columns))) for row in table.rows)
    return replace(table, rows=tuple(rows))


def _choose_decimals(sizes: Sequence[float]) -> int:
    """Show two significant digits of the smallest size, but no more than four of the largest."""
    if all(float(size).is_integer() for size in sizes):
        return 0
    smallest, largest = (math.floor(math.log10(size)) for size in (min(sizes), max(sizes)))
    return max(0, min(1 - smallest, 3 - largest, MAX_DECIMALS))


def _write_caption(table: Table, counts: Sequence[int], best_as: str) -> str:
    metrics = [column.metric for column in table.columns if column.metric]
    cells = [cell for row in table.rows for cell in row.cells]
    series = [one for cell in cells for one in cell.series]
    budgets = {str(one.budget) for one in series if one.budget and not one.attack.audit_plan}
    has_one_budget = len(budgets) == 1 and all(one.budget or one.is_control for one in series)
    victims = {DisplayNames([]).format(one.factors["judge"]) for one in series}
    labels = {label for row in table.rows for label in row.labels}
    sentences = {
        f"{table.title.rstrip('.')}.": True,
        f"Victim: {''.join(victims)}.": len(victims) == 1 and not victims & labels,
        f"Budget: {''.join(budgets)}.": has_one_budget,
        describe_sample(counts): True,
        "ASR is the attack success rate.": any("ASR" in each.full_title for each in table.columns),
        "Distortions are medians.": any(not m.is_share and m.name in METRICS for m in metrics),
        "Brackets hold 95% intervals.": any("[" in cell.detail for cell in cells),
        "p is from an exact sign test.": any("p" in cell.detail for cell in cells),
        f"Bold marks {best_as}.": best_as,
        "Unless called adaptive, attacks did not see the defence.": any(
            one.threat.adaptive is False for one in series
        ),
        f"Rows in italics are from {table.source}.": table.source,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if sentence and applies)
