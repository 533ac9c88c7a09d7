"""The layouts of tables and figures, which a study file gives or the results imply."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from meshwb.workbench.reports.estimates import per_shape
from meshwb.workbench.reports.factors import (
    COMPARISON_FACTORS,
    EVALUATION_FACTORS,
    Factors,
    distinguishing_factors,
    same_value,
)
from meshwb.workbench.reports.metrics import METRICS
from meshwb.workbench.reports.series import Series
from meshwb.workbench.specs.text import as_text


def _texts(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [as_text(each) if isinstance(each, bool | int | float) else each for each in values]


Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]
"""One value, or a list of them."""
FigureKind = Literal[
    "budget", "steps", "calls", "angle", "setting", "matrix", "gallery", "audit", "worst"
]
_NOT_NUMERIC = ("weights", "place", "run")
"""The suffixes of factors, such as digests, that may look like numbers but are not."""


class Layout(BaseModel):
    """Which results a table shows, and its rows, columns and metrics."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    title: str = ""
    note: str = ""
    rows: Texts = ("method",)
    """Any other factor that varies within a cell is added to these: only seeds are pooled."""
    columns: Texts = ()
    metrics: Texts = ("success",)
    where: dict[str, Texts] = {}
    """The values that factors must have."""
    source: str = ""
    quoted: tuple[Texts, ...] = ()
    """Published values: a header of factors and metrics, followed by rows."""
    not_comparable: dict[str, str] = {}
    """For a metric whose published values measure something else than ours, the reason."""

    def takes(self, factors: Factors) -> bool:
        """Return whether these factors pass the `where` filter."""
        return all(
            any(same_value(factors.get(name, ""), text) for text in texts)
            for name, texts in self.where.items()
        )

    def select(self, series: Sequence[Series]) -> list[Series]:
        """Return the series that pass the `where` filter."""
        return [one for one in series if self.takes(one.factors)]


class FigureLayout(Layout):
    """A figure's layout. Each row is a line or a gallery's column, and each column is a panel."""

    kind: FigureKind
    x: str = ""
    """The distortion along a budget's axis, or the factor along a setting's."""


def _has_metric(series: Sequence[Series], metric: str) -> bool:
    return any(per_shape([one], METRICS[metric]) for one in series)


def _has_queries(series: Series) -> bool:
    is_black_box = series.threat.knowledge == "black-box"
    return is_black_box and any(r.verdict and r.verdict.queries for r in series.records)


def _by_goal(series: Sequence[Series]) -> Iterator[tuple[str, list[Series]]]:
    for goal, targeted in (("Targeted", True), ("Untargeted", False)):
        if chosen := [one for one in series if one.targeted == targeted]:
            yield goal, chosen


def default_tables(series: Sequence[Series]) -> Iterator[tuple[Layout, list[Series]]]:
    """Lay out one table for targeted attacks and one for untargeted, which are not comparable."""
    for goal, chosen in _by_goal(series):
        judged = [name for name in ("point_success", "worst_success") if _has_metric(chosen, name)]
        if goal == "Targeted":
            metrics = ["clean_accuracy", "success", *judged, "chamfer", "hausdorff"]
            metrics += ["curvature", "new_crossings"]
        else:
            metrics = ["clean_accuracy", "accuracy", "success", *judged, "l2", "chamfer"]
            metrics += ["new_crossings"]
        if not _has_metric(chosen, "hausdorff"):  # Results from before 0.4 lack it.
            metrics = [name for name in metrics if name != "hausdorff"]
        if _has_metric(chosen, "chamfer") and not _has_metric(chosen, "crossings"):
            # All are point clouds, which have no surface.
            metrics = [name for name in metrics if name not in ("curvature", "new_crossings")]
        varying = distinguishing_factors([one.factors for one in chosen])
        shared = [name for name in varying if name in COMPARISON_FACTORS]
        if "victim" not in shared and all(not one.threat.transferred_from for one in chosen):
            shared = ["victim", *(name for name in shared if name != "judge")]
        elif "judge" not in shared:
            shared.insert(0, "judge")
        yield (
            Layout(title=f"{goal} attacks", rows=(*shared, "method"), metrics=tuple(metrics)),
            chosen,
        )


def default_figures(series: Sequence[Series]) -> Iterator[tuple[FigureLayout, list[Series]]]:
    """Lay out every kind of figure that these results can fill."""
    for goal, chosen in _by_goal(series):
        varying = distinguishing_factors([one.factors for one in chosen])
        panels = [name for name in varying if name in EVALUATION_FACTORS]
        made = [one for one in chosen if not one.evaluation]
        wanted: list[tuple[FigureKind, str, list[Series], dict[str, Any]]] = [
            ("budget", "success against distortion budget", chosen, {}),
            ("steps", "progress of the attacks", made, {}),
            *(
                ("setting", f"success against {name}", chosen, {"x": name})
                for name in varying
                if len({one.factors[name] for one in chosen if _is_number(one, name)}) > 1
                and not name.endswith(_NOT_NUMERIC)
            ),
        ]
        if queried := [one for one in made if _has_queries(one)]:
            wanted.append(("calls", "success against calls", queried, {}))
        if _has_metric(chosen, "worst_success"):
            wanted.append(("angle", "success over the sweep", chosen, {}))
        if any(one.threat.transferred_from for one in chosen):
            transfer = {"rows": ("victim", "method"), "columns": "judge"}
            wanted.append(("matrix", "transfer between victims", chosen, transfer))
        attacks = [one for one in made if not one.is_control]
        wanted.append(("gallery", "clean and attacked shapes", attacks or chosen, {"columns": ()}))
        for kind, title, shown, more in wanted:
            fields = {"kind": kind, "title": f"{goal}: {title}", "columns": panels}
            yield FigureLayout.model_validate(fields | more), shown


def _is_number(series: Series, name: str) -> bool:
    try:
        float(series.factors.get(name, ""))
    except ValueError:
        return False
    return True
