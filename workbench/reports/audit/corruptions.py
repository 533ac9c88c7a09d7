"""An audit's accuracy under ModelNet-C's corruptions, and its mean corruption error (mCE)."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from meshwb.core.datasets.class_names import KNOWN_CLASSES
from meshwb.core.evaluation.corruption_error import corruption_error, mean_corruption_error
from meshwb.core.evaluation.statistics import Interval, mean_interval
from meshwb.core.names import find_class
from meshwb.core.transforms.config import CORRUPTION_LEVELS, CORRUPTIONS, Corruption
from meshwb.workbench.reports.metrics import mean_per_shape
from meshwb.workbench.reports.records import Record

MCE_MEANING = (
    "mCE is the mean, over ModelNet-C's seven corruptions, of the error divided by DGCNN's "
    "published one; lower is better. Published figures are only a guide: they are for other "
    "samples of ModelNet40, which are not normalised again after the corruption."
)
_MODELNET40 = KNOWN_CLASSES["modelnet40"]
_MAX_MCE = mean_corruption_error(dict.fromkeys(CORRUPTIONS, 0.0))
_ALL_WRONG = (False,) * len(CORRUPTION_LEVELS)


class CorruptionAccuracy(BaseModel):
    """The accuracy under one corruption."""

    accuracy: float
    """The mean over the levels."""
    interval: Interval
    levels: list[float]
    """The accuracy at each level, from the mildest."""
    ce: float | None
    """The error divided by the baseline's, or None where there is no mCE."""


class CorruptionSummary(BaseModel):
    """The accuracy under each corruption, and the mCE if the shapes have ModelNet40's classes."""

    by_corruption: dict[Corruption, CorruptionAccuracy]
    mce: float | None
    mce_interval: Interval | None
    caveat: str | None
    """Why there is no mCE, or why it is not comparable with one on all of ModelNet40's classes."""


def summarise_corruptions(records: Sequence[Record]) -> CorruptionSummary | None:
    """Summarise the records that an audit counts, or return None if none was corrupted.

    A shape that failed with an error counts as wrong, as it does in the robust accuracy.
    """
    audits = [record.verdict.audit if record.verdict else None for record in records]
    hits = [(audit and audit.corruptions) or {} for audit in audits]
    if not any(hits):
        return None
    shapes = [record.shape for record in records]

    def by_shape(values: Sequence[float]) -> list[float]:
        return list(mean_per_shape(zip(shapes, values, strict=True)).values())

    classes = {find_class(r.label or "", _MODELNET40) if r.labelled else None for r in records}
    has_mce = None not in classes
    by_corruption = {}
    columns = []
    for name in CORRUPTIONS:
        rows = [each.get(name, _ALL_WRONG) for each in hits]
        accuracies = by_shape(list(map(fmean, rows)))
        columns.append(accuracies)
        by_corruption[name] = CorruptionAccuracy(
            accuracy=fmean(accuracies),
            interval=mean_interval(accuracies),
            levels=[fmean(by_shape(level)) for level in zip(*rows, strict=True)],
            ce=corruption_error(name, fmean(accuracies)) if has_mce else None,
        )
    if not has_mce:
        caveat = "There is no mCE, since its baseline is for shapes with ModelNet40's labels."
        return CorruptionSummary(
            by_corruption=by_corruption, mce=None, mce_interval=None, caveat=caveat
        )
    errors = [
        mean_corruption_error(dict(zip(CORRUPTIONS, accuracies, strict=True)))
        for accuracies in zip(*columns, strict=True)
    ]
    low, high = mean_interval([min(error / _MAX_MCE, 1.0) for error in errors])
    return CorruptionSummary(
        by_corruption=by_corruption,
        mce=fmean(errors),
        mce_interval=(low * _MAX_MCE, high * _MAX_MCE),
        caveat=_describe_missing_classes(len(classes)),
    )


def _describe_missing_classes(count: int) -> str | None:
    if count == len(_MODELNET40):
        return None
    return (
        f"The shapes cover {count} of ModelNet40's {len(_MODELNET40)} classes, "
        "so the mCE is not comparable with published ones."
    )
