"""Reading the shapes to harden on, and holding out shapes that the model has never seen."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low
from typing import Any

import torch
from torch import Tensor

from meshwb.core.errors import InputError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.mesh.mesh import Floats, Mesh
from meshwb.core.names import join_first_names
from meshwb.core.repair.config import PrepareSettings, to_z_up
from meshwb.core.victims.base import Victim
from meshwb.core.victims.config import refuse_cloud
from meshwb.models.cards import Card
from meshwb.models.hardening.config import HardenSettings
from meshwb.models.hardening.splits import find_test_file, with_victims_labels
from meshwb.models.training.datasets import LabelledShapes, finalise_splits, read_splits
from meshwb.models.training.fingerprints import find_matches, fingerprint_shape, read_fingerprints
from meshwb.models.training.mesh_task import Preparer
from meshwb.models.training.point_task import to_cloud

_REMEDY = "give test_data that it has never seen"


@dataclass(frozen=True)
class Splits:
    """Training and held-out shapes, z up: clouds (N, 3 or 6) of one size, or meshes."""

    training: LabelledShapes[Any]
    held_out: LabelledShapes[Any]
    fingerprints: list[Floats]
    """Those of the training shapes."""
    warnings: tuple[str, ...]


def load_splits(
    card: Card,
    victim: Victim,
    settings: HardenSettings,
    on_shape: Callable[[], None],
    preparer: Preparer,
) -> Splits:
    """Read the data in the form that the victim takes. `on_shape` is called before each file."""
    fingerprints: dict[Path, Floats] = {}

    def read(path: Path) -> Tensor | Mesh:
        on_shape()
        shape = read_mesh(path)
        fingerprints[path] = fingerprint_shape(shape)
        if card.capabilities.takes_points:
            return to_cloud(path, shape, card.points, settings.up, settings.seed, card.normals)
        if shape.is_cloud:
            refuse_cloud(card.name, str(path))
        preparation = PrepareSettings.model_validate(card.preparation)
        if preparation.remesh != "never":
            shape = preparer(path, preparation)
        return victim.preprocess_mesh(to_z_up(shape, settings.up))

    data = settings.data
    test_data = settings.test_data or find_test_file(data)
    source = test_data or data
    training, test = read_splits(data, test_data, read)
    training = with_victims_labels(data, training, card)
    warnings = []
    if test:
        test = with_victims_labels(source, test, card)
    # Copies are found below, by their fingerprints.
    training, held_out = finalise_splits(
        data, test_data, training, test, settings.seed, lambda first, second: False
    )
    if not (test and test.title.endswith(" test")):
        _check_stated_data(card, source, held_out)
    if not test:
        warnings.append(f"{card.name} may have been trained on the held-out shapes.")

    trained = [fingerprints[path] for path in training.paths]
    for known, whose in ((trained, data.name), (read_fingerprints(card), card.name)):
        is_seen = find_matches([fingerprints[path] for path in held_out.paths], known)
        seen = f"{is_seen.sum():,} of the {len(is_seen):,} test shapes"
        if is_seen.mean() > 0.5:
            raise InputError(source, f"{seen} are training shapes of {whose}; {_REMEDY}")
        if is_seen.any():
            warnings.append(f"Left out {seen}, which are training shapes of {whose}.")
            held_out = held_out.subset((~is_seen).nonzero()[0].tolist(), held_out.title)

    if absent := [name for name in card.classes if name not in set(training.labels)]:
        warnings.append(
            "It may have forgotten classes that the data lacks, which its accuracies do not cover: "
            f"{join_first_names(absent)}."
        )
    warnings += [f"Left out {cause}" for cause in (*training.skipped, *held_out.skipped)]
    if card.capabilities.takes_points:
        training = _with_median_size(training)
        held_out = _with_median_size(held_out)
    return Splits(training, held_out, trained, tuple(warnings))


def _check_stated_data(card: Card, source: Path, held_out: LabelledShapes[Any]) -> None:
    """Refuse to test on data that the card names as its own, unless it held the same shapes out."""
    name = re.escape(source.absolute().name)
    pattern = rf"(shapes of |--data[ =]'?(\S*/)?){name}(?![\w-]|\.\w)"
    is_named = re.search(pattern, f"{card.data} {card.command}")
    if is_named and card.tested_on.partition(";")[0] != held_out.title:
        raise InputError(source, f"is what {card.name} was trained on, its card says; {_REMEDY}")


def _with_median_size(shapes: LabelledShapes[Any]) -> LabelledShapes[Any]:
    """Cut the larger clouds to the median size, and repeat points of the smaller ones."""
    indices = torch.arange(median_low(map(len, shapes.items)))
    return replace(shapes, items=[cloud[indices % len(cloud)] for cloud in shapes.items])
