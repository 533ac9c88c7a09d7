"""The definition of every metric that summaries and reports show.

The statistical unit is the distinct shape: its values over copies, targets and seeds are averaged
first.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean, median
from typing import TypeVar

from meshwb.core.evaluation.statistics import Interval, mean_interval, median_interval
from meshwb.core.evaluation.verdict import Distortion
from meshwb.core.protocol.judgement import Judgement
from meshwb.workbench.reports.records import Record

Reading = Callable[[Record], float | None]
"""One mesh's value, or None if the metric does not cover it."""
Shape = TypeVar("Shape", bound=Hashable)


def mean_per_shape(values: Iterable[tuple[Shape, float]]) -> dict[Shape, float]:
    """Average the values that belong to the same shape."""
    grouped = defaultdict(list)
    for shape, value in values:
        grouped[shape].append(value)
    return {shape: sum(own) / len(own) for shape, own in grouped.items()}


@dataclass(frozen=True)
class Estimate:
    """A metric's value over some shapes, with its 95% interval."""

    value: float
    interval: Interval | None
    meshes: int
    """The number of distinct shapes behind it."""
    seeds: tuple[float, ...] = ()
    """The value under each seed, where there are several."""
    p: float | None = None
    """For a difference: the two-sided sign test's p-value."""


@dataclass(frozen=True)
class Metric:
    """How a value is read from one mesh, and how it is aggregated over many."""

    name: str
    title: str
    meaning: str
    read: Reading
    is_share: bool = True
    """Whether it is a rate, which is averaged and shown in percent. Others take the median."""

    @property
    def heading(self) -> str:
        """The title with its unit, for a column or an axis."""
        return f"{self.title} (%)" if self.is_share else self.title

    def values(self, records: Iterable[Record]) -> list[tuple[str, float]]:
        """List the shape and the value of each mesh that the metric covers."""
        read = self.read
        return [(record.shape, value) for record in records if (value := read(record)) is not None]

    def per_shape(self, records: Iterable[Record]) -> dict[str, float]:
        """Return the mean value of each distinct shape that the metric covers."""
        return mean_per_shape(self.values(records))

    def centre(self, values: Collection[float]) -> float:
        """Return the mean of shares, or the median of any other values."""
        return fmean(values) if self.is_share else median(values)

    def estimate(self, per_shape: Mapping[Shape, float]) -> Estimate | None:
        """Aggregate one value for each shape. None where there is no shape."""
        if not (values := list(per_shape.values())):
            return None
        interval = mean_interval if self.is_share else median_interval
        return Estimate(self.centre(values), interval(values), len(values))


def _if_attacked(read: Callable[[Judgement], float | None]) -> Reading:
    """Read only meshes that have a verdict and were classified correctly before the attack."""
    return lambda record: (
        read(record.verdict) if record.verdict and record.state != "misclassified" else None
    )


def fails_accuracy(record: Record) -> bool:
    """Whether this mesh counts as wrong under attack because its attack ended in an error.

    Leaving it out would raise the accuracy whenever the attack would have fooled the victim.
    """
    return record.state == "failed" and record.labelled and not record.targeted


def _accuracy(record: Record) -> float | None:
    if fails_accuracy(record):
        return 0.0
    if record.verdict and record.labelled and not record.targeted:
        return record.verdict.accuracy_after
    return None


def _clean_accuracy(record: Record) -> float | None:
    if not (record.verdict and record.labelled):
        return None
    baseline = record.verdict.baseline
    return baseline.accuracy if baseline else record.state != "misclassified"


def _unconditioned_accuracy(record: Record) -> float | None:
    if record.verdict and record.labelled and (baseline := record.verdict.baseline):
        return baseline.right_without
    return _clean_accuracy(record)


DISTORTIONS = {
    name: Metric(
        name,
        str(field.title),
        str(field.description),
        _if_attacked(attrgetter(f"distortion.{name}")),
        is_share=False,
    )
    for name, field in Distortion.model_fields.items()
}
"""The median of each field of `Distortion`. In `METRICS`, `new_crossings` is a share instead."""
_METRICS = [
    Metric(
        "success",
        "Attack success rate",
        "The share of new random samplings (draws) of the saved shape that meet the attack's goal.",
        _if_attacked(attrgetter("success")),
    ),
    Metric(
        "fooled",
        "Fooled",
        "The share of shapes on which most draws meet the goal.",
        _if_attacked(attrgetter("fooled")),
    ),
    Metric(
        "worst_success",
        "Worst-case success",
        "The attack success rate at the worst transformation of a dense sweep.",
        _if_attacked(attrgetter("worst_success")),
    ),
    Metric(
        "point_success",
        "Point-cloud success",
        "The attack success rate of the attacked point cloud, before a mesh is rebuilt from it.",
        _if_attacked(lambda verdict: verdict.as_points.success if verdict.as_points else None),
    ),
    Metric(
        "accuracy",
        "Robust accuracy",
        "The share of draws that are still classified correctly after an untargeted attack, over "
        "all labelled shapes. It holds against this attack only; a stronger one may lower it.",
        _accuracy,
    ),
    Metric(
        "clean_accuracy",
        "Clean accuracy",
        "The accuracy before the attack, over all labelled shapes, under the run's defence, "
        "transformation or scan.",
        _clean_accuracy,
    ),
    Metric(
        "unconditioned_accuracy",
        "Undefended clean accuracy",
        "The accuracy before the attack, over all labelled shapes, with no defence, "
        "transformation or scan.",
        _unconditioned_accuracy,
    ),
    Metric(
        "new_crossings",
        "New self-intersections",
        "The share of meshes to which the attack added self-intersections.",
        _if_attacked(lambda v: v.distortion.adds_crossings),
    ),
    *(metric for name, metric in DISTORTIONS.items() if name != "new_crossings"),
    Metric(
        "queries",
        "Queries",
        "The queries that the attack made to the victim, excluding those that trained a surrogate.",
        _if_attacked(attrgetter("queries")),
        is_share=False,
    ),
    Metric(
        "seconds",
        "Seconds",
        "The time to prepare, attack and evaluate one shape.",
        lambda record: record.seconds if record.state in ("fooled", "not fooled") else None,
        is_share=False,
    ),
]
METRICS = {metric.name: metric for metric in _METRICS}
REMOVED_METRICS = {
    "subtle_success": "was removed: set a budget, such as max_chamfer = 0.005, and read success"
}
"""What to use in place of each metric of an earlier release."""
OVER_ALL_MESHES = ("accuracy", "clean_accuracy", "unconditioned_accuracy")
SUCCESS_RATES = ("success", "fooled", "worst_success", "point_success")


def mean_queries(records: Iterable[Record]) -> float:
    """Return the queries that the attack made for a shape on average, as threat lines give it."""
    values = METRICS["queries"].per_shape(records).values()
    return fmean(values) if values else 0.0


@dataclass(frozen=True)
class PreparationCounts:
    """How many of the judged meshes were changed before the attack."""

    mended: int
    remeshed: int
    fooled_by_preparation: int
    """Fooled meshes whose repaired or remeshed copy met the goal before the attack."""

    @classmethod
    def from_records(cls, records: Sequence[Record]) -> "PreparationCounts":
        """Count over the records that have a verdict."""
        verdicts = [record.verdict for record in records if record.verdict]
        effects = [r.verdict.preparation for r in records if r.verdict and r.state == "fooled"]
        return cls(
            mended=sum(verdict.mended for verdict in verdicts),
            remeshed=sum(verdict.remeshed for verdict in verdicts),
            fooled_by_preparation=sum(effect.met_goal for effect in effects if effect),
        )

    def __str__(self) -> str:
        text = f"{self.mended:,} repaired, {self.remeshed:,} remeshed"
        if self.fooled_by_preparation:
            text += f"; {self.fooled_by_preparation:,} fooled the victim even before the attack"
        return text
