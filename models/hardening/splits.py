"""Finding the test split, and matching labels to a victim. This does not import torch."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from meshwb.core.datasets.folders import name_class
from meshwb.core.errors import InputError
from meshwb.core.names import find_class, list_names
from meshwb.models.cards import Card
from meshwb.models.training.datasets import LabelledShapes

_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")


def find_test_file(data: Path) -> Path | None:
    """Return the file such as `points_test.npz` that lies beside `points_train.npz`, if any."""
    if not data.is_file():
        return None
    beside = data.with_name(_TRAIN.sub("test", data.name))
    return beside if beside != data and beside.is_file() else None


def with_victims_labels(
    source: Path, shapes: LabelledShapes[Any], card: Card
) -> LabelledShapes[Any]:
    """Spell each label as the victim does, or raise an `InputError` for those that it lacks.

    A file of clouds may give its labels as indices of the victim's classes.
    """
    names = {}
    for label in set(shapes.labels):
        name = name_class(label, card.classes) if source.is_file() else label
        if (index := find_class(name, card.classes)) is not None:
            names[label] = card.classes[index]
    if unknown := sorted(set(shapes.labels) - names.keys()):
        raise InputError(source, f"has classes that {card.name} lacks: {list_names(unknown)}")
    return replace(shapes, labels=tuple(names[label] for label in shapes.labels))
