"""What a table can show. The unit is the mesh: its values under several seeds are averaged."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean, median

from meshwb.core.evaluation.statistics import (
    Interval,
    mean_interval,
    median_interval,
    paired_interval,
    sign_test,
)
from meshwb.core.evaluation.verdict import SUBTLE_CHAMFER, Distortion
from meshwb.workbench.reports.series import Group, Record, Series
from meshwb.workbench.workspace.results import Judgement

Reading = Callable[[Record, Judgement], float | None]
"""One mesh's value, or None if the metric does not cover it."""


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    meaning: str
    read: Reading
    is_share: bool = True
    """Shares are averaged over meshes, and shown in percent. All else has its median taken."""

    @property
    def heading(self) -> str:
        return f"{self.title} (%)" if self.is_share else self.title


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None
    meshes: int
    seeds: tuple[float, ...] = ()
    """The value under each seed, where there are several."""
    p: float | None = None
    """For a difference: the two-sided sign test's p-value."""


def _attacked(read: Callable[[Judgement], float | None]) -> Reading:
    """Leave out the meshes that the victim got wrong before the attack."""
    return lambda record, verdict: None if record.state == "misclassified" else read(verdict)


def _accuracy(record: Record, verdict: Judgement) -> float | None:
    return 1 - verdict.success if record.labelled and not record.target else None


def _clean_accuracy(record: Record, verdict: Judgement) -> float | None:
    if not record.labelled:
        return None
    return verdict.baseline.accuracy if verdict.baseline else record.state != "misclassified"


_METRICS = [
    Metric(
        "success",
        "Success",
        "The share of fresh draws from the saved mesh that meet the attack's goal.",
        _attacked(attrgetter("success")),
    ),
    Metric(
        "fooled",
        "Fooled",
        "The share of meshes on which most draws meet the goal.",
        _attacked(attrgetter("fooled")),
    ),
    Metric(
        "subtle_success",
        "Subtle",
        f"Success, counted as 0 where Chamfer is above {SUBTLE_CHAMFER} or faces cross.",
        _attacked(attrgetter("subtle_success")),
    ),
    Metric(
        "worst_success",
        "Worst case",
        "Success at the worst transformation of a dense sweep.",
        _attacked(attrgetter("worst_success")),
    ),
    Metric(
        "point_success",
        "As points",
        "Success of the attacked cloud, before a mesh is rebuilt from it.",
        _attacked(lambda verdict: verdict.as_points.success if verdict.as_points else None),
    ),
    Metric(
        "accuracy",
        "Accuracy after",
        "The share of draws still right after an untargeted attack, over all labelled meshes.",
        _accuracy,
    ),
    Metric(
        "clean_accuracy",
        "Clean accuracy",
        "Before the attack, over all labelled meshes, under any defence or transformation.",
        _clean_accuracy,
    ),
    Metric(
        "new_crossings",
        "Crossing",
        "The share of meshes that the attack gave more intersecting faces.",
        _attacked(lambda v: v.distortion.crossings > v.distortion.clean_crossings),
    ),
    *(
        Metric(
            name,
            str(field.title),
            str(field.description),
            _attacked(attrgetter(f"distortion.{name}")),
            is_share=False,
        )
        for name, field in Distortion.model_fields.items()
    ),
    Metric(
        "queries",
        "Queries",
        "Answers that the attack had from the victim, an imitator's training aside.",
        _attacked(attrgetter("queries")),
        is_share=False,
    ),
    Metric(
        "seconds",
        "Seconds",
        "The time to prepare, attack and judge one mesh.",
        lambda record, _: None if record.state == "misclassified" else record.seconds,
        is_share=False,
    ),
]
METRICS = {metric.name: metric for metric in _METRICS}
OVER_ALL_MESHES = ("accuracy", "clean_accuracy")


def values_in(series: Series, metric: Metric) -> dict[str, float]:
    if metric.name not in series.columns:
        read = metric.read
        series.columns[metric.name] = {
            record.mesh: value
            for record in series.records
            if record.verdict and (value := read(record, record.verdict)) is not None
        }
    return series.columns[metric.name]


def per_mesh(group: Group, metric: Metric) -> Mapping[str, float]:
    if not group:
        return {}
    first, *others = group
    if (key := (metric.name, *others)) not in first.columns:
        totals = dict(values_in(first, metric))
        counts = Counter(totals.keys())
        for column in (values_in(series, metric) for series in others):
            totals |= {mesh: totals.get(mesh, 0) + value for mesh, value in column.items()}
            counts.update(column.keys())
        first.columns[key] = {mesh: total / counts[mesh] for mesh, total in totals.items()}
    return first.columns[key]


def estimate(group: Group, metric: Metric) -> Estimate | None:
    """None where the metric covers no mesh."""
    if not (values := list(per_mesh(group, metric).values())):
        return None
    centre, interval = (fmean, mean_interval) if metric.is_share else (median, median_interval)
    columns = [column for series in group if (column := values_in(series, metric))]
    seeds = tuple(centre(column.values()) for column in columns if len(columns) > 1)
    return Estimate(centre(values), interval(values), len(values), seeds)


def difference(group: Group, reference: Group, metric: Metric) -> Estimate | None:
    """How far `group` lies above `reference`, mesh by mesh, on the meshes that both cover."""
    ours, theirs = per_mesh(group, metric), per_mesh(reference, metric)
    if not (gaps := [value - theirs[mesh] for mesh, value in ours.items() if mesh in theirs]):
        return None
    centre, interval = (fmean, paired_interval) if metric.is_share else (median, median_interval)
    return Estimate(centre(gaps), interval(gaps), len(gaps), p=sign_test(gaps))
