"""Checking a study's tables and figures against its grid points, before anything is queued."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from meshwb.core.names import suggest_name
from meshwb.workbench.reports.factors import CLASS, same_value
from meshwb.workbench.reports.layouts import FigureLayout, Layout
from meshwb.workbench.reports.metrics import METRICS, REMOVED_METRICS, SUCCESS_RATES
from meshwb.workbench.studies.grid import GridPoint
from meshwb.workbench.studies.schema import Study, StudyError

FactorValues = dict[str, dict[str, None]]
"""The values that each factor takes, in order."""
Mistakes = Iterator[tuple[str, str]]
_PLOTTABLE = {"budget": (*SUCCESS_RATES, "accuracy"), "steps": ("success",), "angle": ("success",)}
"""The metrics that each kind of figure can show, for the kinds that cannot show all."""


def check_layouts(study: Study, points: Sequence[GridPoint]) -> None:
    """Raise a `StudyError` if a table or figure names a factor, value or metric that is missing."""
    values: FactorValues = defaultdict(dict)
    points = [point for point in points if point.shown]
    for point in points:
        for name, text in point.factors.items():
            values[name][text] = None
    mistakes = {
        f"{section}[{number}].{key}": cause
        for section, layouts in (("table", study.tables), ("figure", study.figures))
        for number, layout in enumerate(layouts, 1)
        for key, cause in _check_layout(layout, dict(values), points)
    }
    if mistakes:
        raise StudyError(study.reference, mistakes)


def _check_names(key: str, what: str, names: Sequence[str], known: Sequence[str]) -> Mistakes:
    for name in names:
        if name not in known:
            yield key, f"no {what} {name}; {suggest_name(name, known)}"


def _check_layout(layout: Layout, values: FactorValues, points: Sequence[GridPoint]) -> Mistakes:
    factors = [*values, CLASS]
    yield from _check_names("rows", "factor", layout.rows, factors)
    yield from _check_names("columns", "factor", layout.columns, factors)
    yield from _check_names("metrics", "metric", layout.metrics, [*METRICS, *REMOVED_METRICS])
    for name in REMOVED_METRICS.keys() & layout.metrics:
        yield "metrics", f"{name} {REMOVED_METRICS[name]}"
    yield from ((key, "is empty") for key in ("rows", "metrics") if not getattr(layout, key))
    yield from _check_names("where", "factor", [*layout.where], [*values])
    for name in layout.where.keys() & values.keys():
        for text in layout.where[name]:
            if not any(same_value(value, text) for value in values[name]):
                yield f"where.{name}", f"no run has {text}; {suggest_name(text, values[name])}"
    if layout.where and not any(layout.takes(point.factors) for point in points):
        yield "where", "no run has all of these values"
    if isinstance(layout, FigureLayout) and layout.kind == "setting":
        yield from _check_names("x", "factor", [layout.x or "is given"], [*values])
    elif isinstance(layout, FigureLayout) and layout.x:
        costs = [name for name, metric in METRICS.items() if not metric.is_share]
        yield from _check_names("x", "distortion", [layout.x], costs)
    if isinstance(layout, FigureLayout) and (plottable := _PLOTTABLE.get(layout.kind)):
        for name in layout.metrics:
            if name in METRICS and name not in plottable:
                choices = ", ".join(plottable)
                yield "metrics", f"the {layout.kind} figure cannot show {name}, only {choices}"
    if layout.quoted:
        yield from _check_quoted(layout, factors)


def _check_quoted(layout: Layout, factors: Sequence[str]) -> Mistakes:
    """Check the published figures that a table quotes beside the measured ones."""
    heading, *rows = layout.quoted
    if not layout.source:
        yield "source", "is needed, to say where the quoted figures were published"
    yield from _check_names(
        "quoted", "factor or shown metric", heading, [*factors, *layout.metrics]
    )
    yield from _check_names("not_comparable", "quoted metric", [*layout.not_comparable], heading)
    for number, row in enumerate(rows, 2):
        if len(row) != len(heading):
            yield "quoted", f"row {number} has {len(row)} values, and the first has {len(heading)}"
        for name, text in zip(heading, row, strict=False):
            if text and name in layout.metrics and name in METRICS:
                try:
                    float(text.removesuffix("%"))
                except ValueError:
                    yield "quoted", f"row {number}: {text} is not a number"
                if METRICS[name].is_share != text.endswith("%"):
                    yield (
                        "quoted",
                        f'row {number}: {text}: shares, and only they, are as in "98.5%"',
                    )
