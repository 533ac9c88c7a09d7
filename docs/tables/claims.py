"""Test a paper's claim on paired results, and say in one line whether it holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from meshwb.core.evaluation.statistics import Interval, median_interval, paired_interval
from meshwb.workbench.reports.estimates import per_shape
from meshwb.workbench.reports.factors import (
    Factors,
    distinguishing_factors,
    factor_values,
    format_label,
)
from meshwb.workbench.reports.layouts import Layout
from meshwb.workbench.reports.metrics import METRICS
from meshwb.workbench.reports.series import Series

Where = Mapping[str, str | Sequence[str]] | Callable[[Factors], bool]
"""The values that factors must have, as in a study's `where`, or a test of the factors."""
HIGHER = 1
LOWER = -1
_CLEAN = METRICS["clean_accuracy"]
_CONDITIONS = ("victim", "judge", "judge_defense")
"""Two series are paired only if they agree in these factors."""


@dataclass(frozen=True)
class Claim:
    """That a metric is higher, or lower, for some results than for others on the same shapes."""

    text: str
    metric: str
    direction: int
    subject: Where
    reference: Where | None
    """With None, the subject is compared with its own clean accuracy."""
    margin: float = 0.0
    """By how much at least."""


@dataclass(frozen=True)
class _Comparison:
    label: str
    difference: float
    interval: Interval | None
    shapes: int


def describe_claim(claim: Claim, series: Sequence[Series]) -> str:
    """Return a line of Markdown with the verdict, and the comparison least in the claim's favour.

    A claim holds if the 95% interval of every comparison lies on its side, and does not hold if
    one lies wholly on the other. Otherwise the sample does not settle it.
    """
    comparisons = list(_compare(claim, series))
    if not comparisons:
        raise ValueError(f"no results to test the claim: {claim.text}")

    def signed_interval(comparison: _Comparison) -> list[float]:
        ends = comparison.interval or (-float("inf"), float("inf"))
        return sorted(claim.direction * end - claim.margin for end in ends)

    refuted = [each for each in comparisons if signed_interval(each)[1] < 0]
    supported = [each for each in comparisons if signed_interval(each)[0] > 0]
    verdict = "Holds" if len(supported) == len(comparisons) else "Not settled"
    if refuted:
        verdict = "Does not hold"
    weakest = min(refuted or comparisons, key=lambda each: signed_interval(each)[0])
    counts = ""
    if len(comparisons) > 1:
        counts = f" Of {len(comparisons)} comparisons, {len(supported)} support it"
        counts += f" and {len(refuted)} contradict it. The least favourable is"
    return f"- {claim.text}: **{verdict}.**{counts} {_format_comparison(claim, weakest)}."


def _select(where: Where, series: Sequence[Series]) -> list[Series]:
    takes = where if callable(where) else Layout(where=where).takes
    return [one for one in series if takes(one.factors)]


def _name_pair(subject: Series, reference: Series) -> str:
    """Name a difference by the first factor in which its two series differ."""
    name, *_ = distinguishing_factors([reference.factors, subject.factors])
    return f"`{subject.factors[name]}` − `{reference.factors[name]}`"


def _compare(claim: Claim, series: Sequence[Series]) -> Iterator[_Comparison]:
    metric = METRICS[claim.metric]
    subjects = _select(claim.subject, series)
    references = _select(claim.reference, series) if claim.reference else []
    varying = distinguishing_factors([one.factors for one in subjects])
    for one in subjects:
        others = [(f"`{one.factors['method']}` − clean", per_shape([one], _CLEAN))]
        if claim.reference:
            others = [
                (_name_pair(one, other), per_shape([other], metric))
                for other in references
                if factor_values(other.factors, _CONDITIONS)
                == factor_values(one.factors, _CONDITIONS)
            ]
        ours = per_shape([one], metric)
        where = format_label(one.factors, [name for name in varying if name != "method"])
        for pair, theirs in others:
            gaps = [value - theirs[shape] for shape, value in ours.items() if shape in theirs]
            label = f"{pair} ({where})" if where else pair
            if not gaps:
                yield _Comparison(label, float("nan"), None, 0)
            elif metric.is_share:
                yield _Comparison(label, fmean(gaps), paired_interval(gaps), len(gaps))
            else:
                yield _Comparison(label, median(gaps), median_interval(gaps), len(gaps))


def _format_comparison(claim: Claim, comparison: _Comparison) -> str:
    if not comparison.shapes:
        return f"{comparison.label}: no shape in common"
    is_share = METRICS[claim.metric].is_share

    def format_value(value: float) -> str:
        return f"{100 * value:+.1f}" if is_share else f"{value:+.2g}"

    interval = "too few shapes for an interval"
    if comparison.interval:
        interval = ", ".join(map(format_value, comparison.interval))
    difference = format_value(comparison.difference) + (" points" if is_share else "")
    return f"{comparison.label}: {difference} [{interval}], n={comparison.shapes}"
