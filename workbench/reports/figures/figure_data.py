"""Compute the data of a report's figures, which matplotlib or the TUI then draws."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from meshwb.core.errors import InputError
from meshwb.core.evaluation.statistics import wilson_interval
from meshwb.core.mesh.mesh import Floats
from meshwb.workbench.reports.audit.summary import summarise_audit
from meshwb.workbench.reports.estimates import estimate, list_records
from meshwb.workbench.reports.factors import distinguishing_factors, format_label
from meshwb.workbench.reports.layouts import FigureLayout
from meshwb.workbench.reports.metrics import METRICS, Metric
from meshwb.workbench.reports.records import Record
from meshwb.workbench.reports.report import Report
from meshwb.workbench.reports.series import Group, Series
from meshwb.workbench.reports.tables import cell_warnings
from meshwb.workbench.reports.tables.builder import TableBuilder
from meshwb.workbench.reports.tables.grid import Grid, quoted_figure
from meshwb.workbench.reports.tables.table_data import QUOTED, Row, Table
from meshwb.workbench.workspace.results import read_curves, read_result
from meshwb.workbench.workspace.store import Workspace

MAX_LINES = 10
MAX_PANELS = 9
MAX_MATRIX_ROWS = 40
MAX_RESULTS_READ = 1200
"""The most results whose files one figure opens."""
CURVE_POINTS = 200
MAX_SWEEP_BINS = 36
GALLERY_MESHES = 4
GALLERY_ATTACKS = 5
SUCCESS = METRICS["success"]
BRACKETS = "Brackets hold 95% intervals over shapes."
NOT_ADAPTIVE = "These attacks are not adaptive (they did not see the defence)"


@dataclass(frozen=True)
class Curve:
    """One line of a plot, with values `x` (n,) and `y` (n,)."""

    label: str
    x: Floats
    y: Floats
    band: Floats | None = None
    """(2, n) the ends of the 95% intervals. NaN where there is none."""
    meshes: int = 0
    """The smallest number of shapes behind any point. It is 0 for published values."""
    style: int = 0
    """The index of its colour and dashes, which is the same in every panel and figure."""

    @property
    def quoted(self) -> bool:
        """Whether the values are published ones, rather than measured here."""
        return not self.meshes


@dataclass(frozen=True)
class Plot:
    """One panel of a figure: a metric against a budget, a step, an angle or a setting."""

    title: str
    x_title: str
    metric: Metric
    curves: Sequence[Curve]
    log_x: bool = False
    ticks: Sequence[str] = ()
    """The labels of a categorical axis, on which x is the index of a label."""


@dataclass(frozen=True)
class Gallery:
    """The results to show as pictures, with a row for each mesh and a column for each attack."""

    columns: Sequence[str]
    folders: Sequence[Sequence[Path]]
    """For each mesh, its result under each column."""


@dataclass(frozen=True)
class Figure:
    """A figure with its caption. Its content is line plots, a matrix or a gallery."""

    kind: str
    title: str
    caption: str
    content: Sequence[Plot] | Table | Gallery


def make_figures(workspace: Workspace, report: Report, shapes: Sequence[str] = ()) -> list[Figure]:
    """Compute the report's figures that have something to show. Galleries take `shapes`, if any."""
    figures = []
    styles: dict[str, int] = {}
    for layout, series in report.figures:
        builder = _FigureBuilder(workspace, layout, series, styles, shapes)
        make, caption = _KINDS[layout.kind]
        if content := make(builder):
            parts = [layout.note, caption, *builder.caveats()]
            title = layout.title or f"{report.title}: {layout.kind}"
            figures.append(Figure(layout.kind, title, " ".join(filter(None, parts)), content))
    return figures


def _share_curve(label: str, x: Floats, lines: Sequence[Floats], shapes: Sequence[str]) -> Curve:
    """Average one line (n,) for each mesh, so that every distinct shape has the same weight."""
    copies = Counter(shapes)
    y = np.average(lines, axis=0, weights=[1 / copies[shape] for shape in shapes])
    count = len(copies)
    band = np.array([wilson_interval(share * count, count) for share in np.clip(y, 0, 1)]).T
    return Curve(label, x, y, band, count)


def _read_distortion(record: Record, distortion: Metric) -> float | None:
    """Read a mesh's distortion, even if it was misclassified and so is left out of the medians."""
    return distortion.read(
        replace(record, state="fooled") if record.state == "misclassified" else record
    )


def _budget_curve(
    label: str, group: Group, metric: Metric, distortion: Metric, span: tuple[float, float]
) -> Curve | None:
    """Count each attacked mesh from the budget that it needed, and its clean mesh below that.

    The curve covers `span`, but ends at the run's cap: a larger budget was never tried.
    """
    budget = group[0].budget
    low, high = span
    records = [record for record in list_records(group) if metric.read(record) is not None]
    distortions = [
        _read_distortion(record, distortion) if record.verdict else 0 for record in records
    ]
    if not records or None in distortions:
        return None
    needed = np.array(distortions, float)
    if (cap := budget.limit_on(distortion.name)) is not None:
        high = cap
        needed[np.isclose(needed, cap, rtol=1e-3, atol=0)] = cap  # Saving a mesh rounds it.
    elif group[0].threat.has_budget and not group[0].has_published_budget:
        high = needed.max()  # The cap is on another distortion.
    if high <= low:
        return None
    x = np.geomspace(low, high, CURVE_POINTS)
    after = np.array([metric.read(record) for record in records], float)
    before = np.zeros_like(after)
    if metric.name == "accuracy":
        before[:] = [METRICS["clean_accuracy"].read(record) or 0 for record in records]
    lines = np.where(needed[:, None] <= x, after[:, None], before[:, None])
    return _share_curve(label, x, list(lines), [record.shape for record in records])


def _calls_curve(label: str, group: Group, most: int) -> Curve | None:
    """Count each mesh's success from the number of calls that it took in all, up to `most`."""
    records = [record for record in list_records(group) if SUCCESS.read(record) is not None]
    if not records:
        return None
    x = np.geomspace(1, most, CURVE_POINTS)
    lines = [np.where(_count_calls(each) <= x, SUCCESS.read(each) or 0.0, 0.0) for each in records]
    return _share_curve(label, x, lines, [record.shape for record in records])


def _count_calls(record: Record) -> int:
    return record.verdict.queries + record.verdict.evaluation_queries if record.verdict else 0


def _sample_evenly(records: Sequence[Record], count: int) -> list[Record]:
    """Pick at most `count` records, evenly spaced so that their outcomes play no part."""
    places = np.linspace(0, len(records) - 1, min(count, len(records))).round().astype(int)
    return [records[place] for place in places]


def _attacked_records(group: Group) -> list[Record]:
    return [r for series in group for r in series.records if r.state in ("fooled", "not fooled")]


class _FigureBuilder:
    """Computes one figure's content, with a method for each kind of figure."""

    def __init__(
        self,
        workspace: Workspace,
        layout: FigureLayout,
        series: Sequence[Series],
        styles: dict[str, int],
        shapes: Sequence[str],
    ) -> None:
        """`styles` numbers the lines by their labels, and is shared by a report's figures."""
        self._styles = styles
        self._shapes = shapes
        self.workspace = workspace
        self.layout = layout
        self.series = series
        along = (layout.x,) if layout.kind == "setting" else ()
        self.grid = Grid.from_series(series, layout.rows, layout.columns + along)
        self.rows = self.grid.rows[:MAX_LINES]
        panels = dict.fromkeys(key[: len(layout.columns)] for key in self.grid.columns)
        self.panels = list(panels)[:MAX_PANELS]
        self._truncated = len(self.grid.rows) > MAX_LINES or len(panels) > MAX_PANELS

    def caveats(self) -> Iterator[str]:
        """Yield the sentences that the caption needs. Call this after making the content."""
        grid = self.grid
        if self.layout.kind in _SELECTIONS and not self._shapes:
            yield _SELECTIONS[self.layout.kind]
        if self._truncated:
            yield "Not every run fits in the figure."
        if any(
            text for group in grid.groups.values() for text in cell_warnings.describe_missing(group)
        ):
            yield "Incomplete: some shapes have no result."
        if any(grid.mismatches.values()):
            yield "Not all of these are comparable: the table says why."
        threats = [(one.factors["method"], one.threat) for one in self.series]
        if non_adaptive := dict.fromkeys(
            name for name, threat in threats if threat.adaptive is False
        ):
            yield f"{NOT_ADAPTIVE}: {'; '.join(non_adaptive)}."
        if any(threat.judged.scan is not None for _, threat in threats):
            yield "Scans are simulated."
        if self.layout.quoted:
            yield f"Values marked {QUOTED} are from {self.layout.source}."

    def _folder(self, record: Record) -> Path:
        return self.workspace.result_folder(record.run, record.name)

    def _title(self, panel: tuple[str, ...]) -> str:
        return format_label(dict(zip(self.layout.columns, panel, strict=True)), self.layout.columns)

    def _assign_styles(self, curves: Sequence[Curve]) -> list[Curve]:
        styles = self._styles
        return [replace(one, style=styles.setdefault(one.label, len(styles))) for one in curves]

    def _plots(
        self, curve: Callable[[str, Group], Curve | None], x_title: str, metric: Metric = SUCCESS
    ) -> list[Plot]:
        plots = []
        for panel in self.panels:
            curves = []
            for row in self.rows:
                group = self.grid.at(row, panel)
                if group and (found := curve(self.grid.row_label(row), group)):
                    curves.append(found)
            if curves:
                plots.append(Plot(self._title(panel), x_title, metric, self._assign_styles(curves)))
        return plots

    def budget(self) -> list[Plot]:
        """Plot each metric against the distortion budget."""
        by_l2 = any(one.attack.is_limited_by_l2 for one in self.series if not one.is_control)
        distortion = METRICS[self.layout.x or ("l2" if by_l2 else "chamfer")]
        distortions = [
            value
            for record in list_records(self.series)
            if (value := _read_distortion(record, distortion))
        ]
        if not distortions:
            return []
        caps = [cap for one in self.series if (cap := one.budget.limit_on(distortion.name))]
        smallest = min([max(min(distortions), max(distortions) / 1e5), *caps])
        span = (smallest / 1.5, max([max(distortions) * 1.5, *caps]))
        plots = []
        for name in self.layout.metrics:
            metric = METRICS[name]
            bound = "upper" if name == "accuracy" else "lower"
            labelled = replace(metric, title=f"{metric.title}, {bound} bound")
            curve = partial(_budget_curve, metric=metric, distortion=distortion, span=span)
            plots += self._plots(curve, f"{distortion.title} budget", labelled)
        return [replace(plot, log_x=True) for plot in plots]

    def calls(self) -> list[Plot]:
        """Plot the attack success rate against the calls to the victim for each shape."""
        most = max([2, *map(_count_calls, list_records(self.series))])
        plots = self._plots(partial(_calls_curve, most=most), "Calls for each shape")
        return [replace(plot, log_x=True) for plot in plots]

    def audit(self) -> list[Plot]:
        """Plot each audit's robust accuracy against its budgets, from the clean accuracy at 0."""
        curves = defaultdict(list)
        audits = [one for one in self.series if one.is_audit][:MAX_LINES]
        named = ["victim", *distinguishing_factors([one.factors for one in audits], ["victim"])]
        for one in audits:
            plan = one.attack.audit_plan
            assert plan
            summary = summarise_audit(plan, one.records)
            if points := summary.curve:
                varied = plan.budgets.varied
                x = np.array([point.budget.get(varied, 0) for point in points], float)
                y = np.array([point.robust_accuracy for point in points])
                band = np.transpose([point.interval for point in points])
                label = format_label(one.factors, named)
                curves[varied].append(Curve(label, x, y, band, summary.shapes))
        return [
            Plot("", f"{varied} budget", METRICS["accuracy"], self._assign_styles(own))
            for varied, own in curves.items()
        ]

    def worst(self) -> Gallery | None:
        """Show the first results of each series, which an audit's report has put in order."""
        records = list_records(self.series)[:GALLERY_MESHES]
        chosen = [
            self.workspace.result_folder(run.id, name)
            for one in self.series
            for run in one.runs
            for name in self._shapes
        ]
        folders = [[folder] for folder in chosen or map(self._folder, records) if folder.is_dir()]
        return Gallery(["worst case"], folders) if folders else None

    def _sample_records(self, group: Group) -> list[Record]:
        return _sample_evenly(
            _attacked_records(group), MAX_RESULTS_READ // (len(self.rows) * len(self.panels))
        )

    def steps(self) -> list[Plot]:
        """Plot the attacks' running estimates of success against the optimisation step."""

        def curve(label: str, group: Group) -> Curve | None:
            traces = []
            shapes = []
            for record in self._sample_records(group):
                with suppress(InputError):
                    curves = read_curves(self._folder(record))
                    if len(curves.get("success", ())) > 1:
                        traces.append((curves["step"], curves["success"]))
                        shapes.append(record.shape)
            if not traces:
                return None
            x = np.linspace(
                min(s[0] for s, _ in traces), max(s[-1] for s, _ in traces), CURVE_POINTS
            )
            return _share_curve(label, x, [np.interp(x, *trace) for trace in traces], shapes)

        return self._plots(curve, "Step")

    def angle(self) -> list[Plot]:
        """Plot the attack success rate over the sweep of transformations."""
        axes: dict[str, None] = {}

        def curve(label: str, group: Group) -> Curve | None:
            sweeps = []
            shapes = []
            for record in self._sample_records(group):
                with suppress(InputError):
                    if sweep := read_result(self._folder(record)).sweep:
                        sweeps.append(sweep)
                        shapes.append(record.shape)
            if not sweeps:
                return None
            axes[sweeps[0].axis.capitalize()] = None
            table = np.array([sweeps[0].positions, *(sweep.hits for sweep in sweeps)])
            parts = np.array_split(table, min(MAX_SWEEP_BINS, table.shape[1]), axis=1)
            x, *lines = np.transpose([part.mean(1) for part in parts])
            return _share_curve(label, x, lines, shapes)

        plots = self._plots(curve, "")
        return [replace(plot, x_title=" or ".join(axes)) for plot in plots]

    def setting(self) -> list[Plot]:
        """Plot each metric against the values of one setting."""
        ticks = list(dict.fromkeys(key[-1] for key in self.grid.columns if key[-1]))
        with suppress(ValueError):
            ticks = sorted(ticks, key=float)
        plots = []
        for name in self.layout.metrics:
            for panel in self.panels:
                curves = [
                    curve
                    for row in self.rows
                    for curve in self._setting_curves(
                        self.grid.row_label(row),
                        [self.grid.at(row, (*panel, tick)) for tick in ticks],
                        METRICS[name],
                    )
                ]
                curves = self._assign_styles(curves)
                shown = [tick.removesuffix(".0") for tick in ticks]
                plots.append(
                    Plot(self._title(panel), self.layout.x, METRICS[name], curves, ticks=shown)
                )
        return [plot for plot in plots if plot.curves]

    def _setting_curves(self, label: str, groups: list[Group], metric: Metric) -> Iterator[Curve]:
        found = {x: e for x, group in enumerate(groups) if (e := estimate(group, metric))}
        if found:
            band = np.transpose([each.interval or (np.nan, np.nan) for each in found.values()])
            x = np.array(list(found), float)
            y = np.array([each.value for each in found.values()])
            yield Curve(label, x, y, band, min(each.meshes for each in found.values()))
        texts = [quoted_figure(self.layout, group, metric.name) for group in groups]
        quoted = {x: float(text.removesuffix("%")) for x, text in enumerate(texts) if text}
        if quoted and metric.name not in self.layout.not_comparable:
            y = np.array(list(quoted.values())) / (100 if metric.is_share else 1)
            yield Curve(label, np.array(list(quoted), float), y)

    def matrix(self) -> Table | None:
        """Tabulate the first metric for a heat map, as of transfer between victims."""
        layout = self.layout.model_copy(update={"metrics": self.layout.metrics[:1]})
        table = TableBuilder(layout, self.series).results()

        def label(row: Row) -> str:
            if row.kind == "quoted":
                return QUOTED
            if row.labels in self.grid.rows:
                return self.grid.row_label(row.labels)
            return ", ".join(filter(None, row.labels))

        rows = tuple(replace(row, labels=(label(row),)) for row in table.rows)
        measured = any(cell.estimate for row in rows for cell in row.cells)
        self._truncated = len(rows) > MAX_MATRIX_ROWS
        return replace(table, rows=rows[:MAX_MATRIX_ROWS]) if measured else None

    def gallery(self) -> Gallery | None:
        """Choose the results to show as pictures, from the meshes that all attacks share."""
        columns = {}
        for (row, panel), group in self.grid.groups.items():
            if records := _attacked_records(group[:1]):
                label = ", ".join(filter(None, [self.grid.row_label(row), self._title(panel)]))
                columns[label] = {record.mesh: record for record in records}
        self._truncated = len(columns) > GALLERY_ATTACKS
        if not (shown := list(columns.values())[:GALLERY_ATTACKS]):
            return None
        common = [r for mesh, r in shown[0].items() if all(mesh in other for other in shown)]
        by_name = {record.name: record for record in common}
        chosen = [by_name[name] for name in self._shapes if name in by_name]
        folders = [
            [self._folder(column[record.mesh]) for column in shown]
            for record in (chosen if self._shapes else _sample_evenly(common, GALLERY_MESHES))
        ]
        folders = [row for row in folders if all(folder.is_dir() for folder in row)]
        return Gallery(list(columns)[:GALLERY_ATTACKS], folders) if folders else None


_BANDS = "Bands are 95% intervals over shapes."
_PICTURES = "The pictures of a shape share one camera, and all share one colour scale."
_SELECTIONS = {
    "worst": "These shapes fell to the least distortion.",
    "gallery": "The shapes are evenly spaced through the run, not chosen by outcome.",
}
"""How each kind of gallery picks its shapes, unless the user has."""
_KINDS: dict[
    str, tuple[Callable[[_FigureBuilder], Sequence[Plot] | Table | Gallery | None], str]
] = {
    "budget": (
        _FigureBuilder.budget,
        "The curves are a lower bound on the attack success rate, and so an upper bound on robust "
        "accuracy, at each budget: a shape counts from the distortion at which its attack ended, "
        "and a run capped at a smaller budget can do better there. A capped run's curve ends at "
        f"its cap. Distances are measured with the clean shape in the unit ball. {_BANDS}",
    ),
    "steps": (
        _FigureBuilder.steps,
        "This is each attack's own estimate of its success while it ran, not the final "
        f"evaluation. A shape that stopped early keeps its last value. {_BANDS}",
    ),
    "calls": (
        _FigureBuilder.calls,
        "A shape counts from the number of calls at which its attack ended, with those of its "
        f"clean prediction and its verdict. The training of an imitator is not counted. {_BANDS}",
    ),
    "angle": (
        _FigureBuilder.angle,
        f"Measured on new samplings under simulated transformations. {_BANDS}",
    ),
    "setting": (
        _FigureBuilder.setting,
        "Measured on the saved shapes. Bars are 95% intervals over shapes.",
    ),
    "audit": (
        _FigureBuilder.audit,
        "Each shape counts by its worst case within the budget, with the clean shape in the unit "
        f"ball. A stronger attack can only lower the curve. {_BANDS}",
    ),
    "worst": (
        _FigureBuilder.worst,
        _PICTURES,
    ),
    "matrix": (_FigureBuilder.matrix, BRACKETS),
    "gallery": (
        _FigureBuilder.gallery,
        f"{_PICTURES} A rebuilt mesh shows its distance from the clean one.",
    ),
}
