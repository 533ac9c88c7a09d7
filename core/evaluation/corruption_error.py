"""ModelNet-C's corruption error (CE) and its mean (mCE). This does not import torch."""

from collections.abc import Mapping
from statistics import fmean

from meshwb.core.transforms.config import CORRUPTIONS, Corruption

DGCNN_ACCURACY: dict[Corruption, float] = {
    "scale": 0.906,
    "jitter": 0.684,
    "rotate": 0.785,
    "dropout_global": 0.752,
    "dropout_local": 0.793,
    "add_global": 0.705,
    "add_local": 0.725,
}
"""The baseline's accuracy over the five levels, as published by Ren, Pan and Liu (2022)."""


def corruption_error(corruption: Corruption, accuracy: float) -> float:
    """Return a model's error under one corruption, divided by the baseline's."""
    return (1 - accuracy) / (1 - DGCNN_ACCURACY[corruption])


def mean_corruption_error(accuracies: Mapping[Corruption, float]) -> float:
    """Return the mCE for a model's accuracy under each corruption. The baseline's is 1."""
    return fmean(corruption_error(name, accuracies[name]) for name in CORRUPTIONS)
