"""The data types of a results table, which every file format and the TUI display."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from meshwb.core.evaluation.verdict import NOT_APPLICABLE
from meshwb.workbench.reports.metrics import Estimate, Metric
from meshwb.workbench.reports.records import Record
from meshwb.workbench.reports.series import Group

MISSING = "missing"
QUOTED = "quoted"


@dataclass(frozen=True)
class Note:
    """A footnote. It applies to the cells that carry its mark, or to all if it has none."""

    text: str
    mark: str = ""
    is_flag: bool = False
    """Whether the note warns that results are missing or cannot be compared."""
    causes: tuple[str, ...] = ()
    """If they cannot be compared, each reason why."""


@dataclass(frozen=True)
class Cell:
    """One formatted value, with the estimate and the series that it comes from."""

    text: str = ""
    detail: str = ""
    """The interval, the number of distinct shapes and the spread over seeds."""
    notes: tuple[Note, ...] = ()
    estimate: Estimate | None = None
    series: Group = ()
    is_best: bool = False
    """Whether a table for a paper prints it in bold."""

    @property
    def marks(self) -> str:
        """The marks of the cell's footnotes, separated by commas."""
        return ",".join(note.mark for note in self.notes)

    @property
    def flagged(self) -> bool:
        """Whether a footnote warns that the value is incomplete or not comparable."""
        return any(note.is_flag for note in self.notes)

    @property
    def runs(self) -> list[int]:
        """The ids of the runs behind the value."""
        return sorted({run.id for series in self.series for run in series.runs})

    @property
    def records(self) -> list[Record]:
        """The records behind the value under all seeds, including those that the metric omits."""
        return [record for series in self.series for record in series.records]


@dataclass(frozen=True)
class Column:
    """A column's headings, and the metric that it shows."""

    group: str
    """The upper heading, which adjacent columns share. It may be empty."""
    title: str
    metric: Metric | None = None
    key: str = ""
    """The name of a column without a metric in CSV and JSON, if it differs from the title."""

    @property
    def full_title(self) -> str:
        """Both headings in one line."""
        return ": ".join(filter(None, [self.group, self.title]))


@dataclass(frozen=True)
class Row:
    """A row of cells, with a label for each of the table's `stubs`."""

    labels: tuple[str, ...]
    cells: tuple[Cell, ...]
    kind: Literal["measured", "quoted"] = "measured"
    """A quoted row has the published figures for the row above it."""


@dataclass(frozen=True)
class Table:
    """A table with its title and footnotes."""

    title: str
    stubs: tuple[str, ...]
    """The headings of the rows' labels."""
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    notes: tuple[Note, ...] = ()
    source: str = ""
    """Where the quoted figures were published."""

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper headings with the number of columns that each spans, or an empty list."""
        spans = groupby(column.group for column in self.columns)
        groups = [(name, len(list(columns))) for name, columns in spans]
        return groups if any(name for name, _ in groups) else []


def format_number(value: float, metric: Metric, signed: bool = False) -> str:
    """Format a metric's value: a share in percent, anything else to three significant digits."""
    sign = "+" if signed else ""
    if metric.is_share:
        return f"{100 * value:{sign}.1f}"
    return f"{value:{sign}.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


def measured_cells(
    group: Group,
    metrics: Sequence[Metric],
    estimates: Sequence[Estimate | None],
    notes: tuple[Note, ...] = (),
) -> list[Cell]:
    """Format adjacent cells. The first gets the footnotes, and `n` is shown when it changes."""
    if any(record.verdict for series in group for record in series.records):
        placeholder = NOT_APPLICABLE
    else:
        placeholder = MISSING if group else ""
    cells: list[Cell] = []
    last_count = None
    for metric, estimate in zip(metrics, estimates, strict=True):
        text = placeholder
        detail = ""
        if estimate:
            text = format_number(estimate.value, metric, signed=estimate.p is not None)
            detail = format_detail(estimate, metric, with_count=estimate.meshes != last_count)
            last_count = estimate.meshes
        cells.append(Cell(text, detail, () if cells else notes, estimate, group))
    return cells


def format_detail(estimate: Estimate, metric: Metric, with_count: bool) -> str:
    """Format an estimate's interval, sample size, spread over seeds and p-value."""
    parts = []
    if estimate.interval:
        ends = (f"{100 * x:.0f}" if metric.is_share else f"{x:.2g}" for x in estimate.interval)
        parts.append(f"[{', '.join(ends)}]")
    if with_count:
        parts.append(f"n={estimate.meshes}")
    if estimate.seeds:
        low = format_number(min(estimate.seeds), metric)
        high = format_number(max(estimate.seeds), metric)
        parts.append(f"seeds {low} to {high}")
    if estimate.p is not None:
        parts.append("p<0.001" if estimate.p < 0.001 else f"p={estimate.p:.2g}")
    return " ".join(parts)
