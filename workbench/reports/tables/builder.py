"""Build a table of results, and its table of paired differences, from series and a layout."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean
from string import ascii_lowercase

from meshwb.core.evaluation.budget import Budget
from meshwb.workbench.reports.estimates import difference, estimate, list_records, per_shape
from meshwb.workbench.reports.factors import CLASS, TITLES, changed_settings
from meshwb.workbench.reports.layouts import Layout
from meshwb.workbench.reports.metrics import (
    METRICS,
    OVER_ALL_MESHES,
    Metric,
    PreparationCounts,
    fails_accuracy,
    mean_queries,
)
from meshwb.workbench.reports.series import Group, Series
from meshwb.workbench.reports.tables import cell_warnings
from meshwb.workbench.reports.tables.grid import Grid, GridKey, quoted_figure
from meshwb.workbench.reports.tables.table_data import (
    QUOTED,
    Cell,
    Column,
    Note,
    Row,
    Table,
    measured_cells,
)

STRONGEST = "best of these, per shape"
"""The label of the row that takes the strongest attack for each mesh."""

_PAIRED = (
    "Each row is the difference between two rows, on the shapes that both cover: the mean "
    "difference in percentage points for a rate, and otherwise the median difference. Brackets "
    "hold 95% intervals. p is from the two-sided sign test, uncorrected for multiple comparisons."
)


class TableBuilder:
    """Builds the tables of one layout from the series that it selects."""

    def __init__(self, layout: Layout, series: Sequence[Series]) -> None:
        self.layout = layout
        self.grid = Grid.from_series(layout.select(series), layout.rows, layout.columns)
        self.metrics = [METRICS[name] for name in layout.metrics]
        self.title = layout.title or ", ".join(metric.title for metric in self.metrics)

    def results(self) -> Table:
        """Build the table of results, with any published values under the measured ones."""
        grid = self.grid
        cell_notes = {place: list(self._cell_notes(*place)) for place in grid.groups}
        notes = assign_marks(list(cell_notes.values()))
        caveats = self._quoted_caveats(first_mark=sum(bool(note.mark) for note in notes.values()))
        rows: list[Row] = []
        for block in grid.blocks:
            for index, row in enumerate(block):
                cells: list[Cell] = []
                for column in grid.columns:
                    own = [notes[note] for note in cell_notes.get((row, column), ())]
                    cells += self._cells(grid.at(row, column), [n for n in own if n.mark])
                rows.append(Row(row, tuple(cells)))
                quoted = self._quoted_values(row)
                later = filter(any, map(self._quoted_values, block[index + 1 :]))
                if any(quoted) and quoted != next(later, None):
                    labels = (*row[:-1], f"{row[-1]}, {QUOTED}")
                    rows.append(Row(labels, self._quoted_cells(quoted, caveats), "quoted"))
            rows += self._strongest_row(block)
        source = self.layout.source if any(row.kind == "quoted" for row in rows) else ""
        general = map(Note, filter(None, self._general_notes(source)))
        ordered = sorted(notes.values(), key=lambda note: bool(note.mark))
        ordered += caveats.values() if source else ()
        return self._table(self.title, self.metrics, rows, [*general, *ordered], source)

    def paired(self) -> Table | None:
        """Build the table of paired differences, or return None if no two rows are comparable."""
        metrics = [metric for metric in self.metrics if metric.name != "clean_accuracy"]
        rows = []
        for row in self.grid.rows:
            references = {column: self.grid.reference(row, column) for column in self.grid.columns}
            for other in filter(None, dict.fromkeys(references.values())):
                cells: list[Cell] = []
                for column, reference in references.items():
                    blank = [Cell()] * len(metrics)
                    cells += (
                        self._difference_cells(row, other, column, metrics)
                        if reference == other
                        else blank
                    )
                if any(cell.estimate for cell in cells):
                    labels = (
                        a if a == b else f"{a} − {b}" for a, b in zip(row, other, strict=True)
                    )
                    rows.append(Row(tuple(labels), tuple(cells)))
        title = f"{self.title}: paired differences"
        return self._table(title, metrics, rows, [Note(_PAIRED)]) if rows else None

    def _table(
        self,
        title: str,
        metrics: list[Metric],
        rows: list[Row],
        notes: list[Note],
        source: str = "",
    ) -> Table:
        columns = tuple(
            Column(self.grid.column_label(column), metric.heading, metric)
            for column in self.grid.columns
            for metric in metrics
        )
        stubs = tuple(TITLES.get(name, name) for name in self.grid.row_factors)
        return Table(title, stubs, columns, tuple(rows), tuple(notes), source)

    def _cells(self, group: Group, notes: Sequence[Note]) -> list[Cell]:
        estimates = [estimate(group, metric) for metric in self.metrics]
        return measured_cells(group, self.metrics, estimates, tuple(notes))

    def _quoted_values(self, row: GridKey) -> list[str]:
        return [
            quoted_figure(self.layout, self.grid.at(row, column), metric.name).removesuffix("%")
            for column in self.grid.columns
            for metric in self.metrics
        ]

    def _quoted_caveats(self, first_mark: int) -> dict[str, Note]:
        """Return a footnote for each metric whose published values measure something else."""
        return {
            metric: Note(f"Not comparable: {why}.", _format_mark(number), causes=(why,))
            for number, (metric, why) in enumerate(self.layout.not_comparable.items(), first_mark)
        }

    def _quoted_cells(self, texts: list[str], caveats: dict[str, Note]) -> tuple[Cell, ...]:
        return tuple(
            Cell(text, notes=(caveats[metric.name],) if text and metric.name in caveats else ())
            for text, metric in zip(texts, cycle(self.metrics))
        )

    def _difference_cells(
        self, row: GridKey, other: GridKey, column: GridKey, metrics: list[Metric]
    ) -> list[Cell]:
        """Compare two cells. They may cover different meshes, since only shared ones count."""
        ours = self.grid.at(row, column)
        theirs = self.grid.at(other, column)
        if any(
            not why.startswith(cell_warnings.OTHER_SHAPES)
            for why in self.grid.mismatches[row, column]
        ):
            return [Cell("not comparable")] * len(metrics)
        differences = [difference(ours, theirs, metric) for metric in metrics]
        return measured_cells([*ours, *theirs], metrics, differences)

    def _cell_notes(self, row: GridKey, column: GridKey) -> Iterator[Note]:
        group = self.grid.at(row, column)
        for text in cell_warnings.describe_missing(group):
            yield Note(text, is_flag=True)
        causes = self.grid.mismatches[row, column]
        other = self.grid.reference(row, column)
        if causes and other:
            named = self.grid.row_label(other)
            text = f"Not comparable with {named}: {'; '.join(causes)}."
            yield Note(text, is_flag=True, causes=tuple(causes))
        records = list_records(group)
        failed = sum(map(fails_accuracy, records))
        if failed and METRICS["accuracy"] in self.metrics:
            text = f"Robust accuracy is a lower bound: failed shapes ({failed:,}) count as wrong."
            yield Note(text, is_flag=True)
        goal = "targeted" if group[0].targeted else "untargeted"
        facts = dict(group[0].threat.rows(goal, mean_queries(records)))
        if group[0].is_control:
            facts["Threat"] = f"{goal}, a control that never queries the victim"
            if group[0].budget:
                facts["Threat"] += f", {group[0].budget}"
        prepared = PreparationCounts.from_records(records)
        if prepared.mended or prepared.remeshed:
            facts["Preprocessing"] = str(prepared)
        for title, text in facts.items():
            yield Note(f"{title}: {text}.")

    def _strongest_row(self, block: list[GridKey]) -> list[Row]:
        """Build a row of each mesh's strongest attack, if several comparable attacks were run."""
        cells: list[Cell] = []
        for column in self.grid.columns:
            rows = [row for row in block if self.grid.at(row, column)]
            groups = [self.grid.at(row, column) for row in rows]
            attacks = [group for group in groups if not group[0].is_control]
            fair = (
                len({group[0].factors["attack"] for group in attacks}) > 1
                and not any(self.grid.mismatches[row, column] for row in rows)
                and not any(
                    cell_warnings.describe_missing(
                        [series for group in attacks for series in group]
                    )
                )
            )
            strongest = _select_strongest(attacks) if fair else []
            # A metric that one attack lacks would cover only the meshes that the others won.
            shared = [m for m in self.metrics if all(per_shape(group, m) for group in attacks)]
            estimates = [estimate(strongest, metric) for metric in shared]
            pooled = [replace(each, seeds=()) if each else None for each in estimates]
            found = dict(zip(shared, measured_cells(strongest, shared, pooled), strict=True))
            cells += [found.get(metric, Cell()) for metric in self.metrics]
        if not any(cell.estimate for cell in cells):
            return []
        labels = [a if len({a, *others}) == 1 else "" for a, *others in zip(*block, strict=True)]
        labels[labels.index("")] = STRONGEST
        return [Row(tuple(labels), tuple(cells))]

    def _general_notes(self, source: str) -> Iterator[str]:
        yield self.layout.note
        over_all = [metric.title for metric in self.metrics if metric.name in OVER_ALL_MESHES]
        exception = f" ({' and '.join(over_all).lower()}: all labelled shapes)" if over_all else ""
        yield (
            "Values cover the n distinct shapes that the victim classified correctly before the "
            f"attack, whether or not the attack succeeded{exception}. Brackets hold 95% intervals "
            "over shapes."
        )
        if METRICS["accuracy"] in self.metrics:
            yield "Robust accuracy holds against these attacks only; a stronger one may lower it."
        if distortions := [metric for metric in self.metrics if not metric.is_share]:
            meanings = " ".join(f"{metric.title}: {metric.meaning}" for metric in distortions)
            yield f"Distortions are medians, with the clean shape in the unit ball. {meanings}"
        groups = self.grid.groups.values()
        shown = {*self.grid.row_factors, *self.grid.column_factors}
        whole = (group for group in groups if not any(series.unqueued for series in group))
        if (
            CLASS not in shown
            and len({frozenset(cell_warnings.distinct_shapes(g)) for g in whole}) > 1
        ):
            yield "The cells do not all cover the same shapes."
        if any(not record.labelled for g in groups for record in g[0].records if record.verdict):
            yield (
                "Some shapes have no label among the victim's classes, so its clean prediction "
                "is used as their label."
            )
        if changes := "; ".join(
            _describe_changes([g[0] for g in groups if not g[0].is_matched], shown)
        ):
            yield f"Changed from the presets: {changes}."
        if source:
            yield f"Rows marked {QUOTED} were not measured here. They are from {source}."


def assign_marks(cell_notes: list[list[Note]]) -> dict[Note, Note]:
    """Give a mark to each flag, and to each other note that does not hold for every cell."""
    notes: dict[Note, Note] = {}
    marks = 0
    for note in dict.fromkeys(note for own in cell_notes for note in own):
        notes[note] = note
        if note.is_flag or not all(note in own for own in cell_notes):
            notes[note] = replace(note, mark=_format_mark(marks))
            marks += 1
    return notes


def _format_mark(number: int) -> str:
    laps, letter = divmod(number, len(ascii_lowercase))
    return f"{ascii_lowercase[letter]}{laps or ''}"


def _describe_changes(series: Sequence[Series], shown: set[str]) -> Iterator[str]:
    """Yield, for each attack, the settings that differ from its preset and are in no heading.

    Budgets are left out, since each cell's threat model gives its own.
    """
    found: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for one in series:
        for name, text in changed_settings(one.attack).items():
            if name not in shown and name not in Budget.model_fields:
                found[one.factors["method"]][name][text] = None
    for method, settings in found.items():
        listed = (f"{name} = {' or '.join(texts)}" for name, texts in settings.items())
        yield f"{method} has {', '.join(listed)}"


def _select_strongest(groups: Sequence[Group]) -> list[Series]:
    """For each shape and target, keep the most successful attack, or else the least distorted."""
    best: dict[tuple[str, str | None], tuple[float, float, int]] = {}
    for place, group in enumerate(groups):
        verdicts = defaultdict(list)
        for record in list_records(group):
            if record.verdict:
                verdicts[record.shape, record.target].append(record.verdict)
        for case, own in verdicts.items():
            success = fmean(verdict.success for verdict in own)
            rank = (-success, fmean(verdict.distortion.chamfer for verdict in own), place)
            best[case] = min(rank, best.get(case, rank))
    winners = {case: place for case, (_, _, place) in best.items()}
    return [
        replace(
            series, records=[r for r in series.records if winners.get((r.shape, r.target)) == place]
        )
        for place, group in enumerate(groups)
        for series in group
    ]
