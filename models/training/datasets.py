"""Labelled point clouds or meshes, and their division into training and test splits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from meshwb.core.datasets.folders import DatasetEntry, find_meshes
from meshwb.core.errors import InputError
from meshwb.core.io.clouds.paths import split_member
from meshwb.core.seeds import derive_seed

Item = TypeVar("Item")
Other = TypeVar("Other")

HOLD_OUT_EVERY = 10
"""With no test data, one shape in this many of each class is kept for testing."""
_SAME_AS_TRAINING = "is the training data; leave it out to hold shapes out"


@dataclass(frozen=True)
class LabelledShapes(Generic[Item]):
    """A data set of shapes, with each shape's class label and file."""

    items: Sequence[Item]
    """Point clouds or meshes, z up."""
    labels: tuple[str, ...]
    paths: tuple[Path, ...]
    title: str
    skipped: tuple[str, ...] = ()
    """The files that could not be used, each with its cause."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each shape's file."""
        return tuple(map(_file_name, self.paths))

    def subset(self, rows: Sequence[int], title: str) -> "LabelledShapes[Item]":
        """Return the shapes at the indices `rows`, under a new title."""
        items = [self.items[row] for row in rows]
        labels = tuple(self.labels[row] for row in rows)
        paths = tuple(self.paths[row] for row in rows)
        return LabelledShapes(items, labels, paths, title, self.skipped)

    def convert(self, source: Path, convert: Callable[[Item], Other]) -> "LabelledShapes[Other]":
        """Apply `convert` to each shape. One that raises an `InputError` is listed as skipped."""
        items = []
        rows = []
        skipped = list(self.skipped)
        for row, item in enumerate(self.items):
            try:
                items.append(convert(item))
                rows.append(row)
            except InputError as error:
                skipped.append(f"{self.names[row]}: {error.cause}")
        if not items:
            cause = skipped[0] if skipped else "all are test meshes"
            raise InputError(source, f"has no meshes or clouds to learn from ({cause})")
        kept = self.subset(rows, self.title)
        return LabelledShapes(items, kept.labels, kept.paths, self.title, tuple(skipped))


def read_entries(
    source: Path, entries: Sequence[DatasetEntry], read: Callable[[Path], Item]
) -> LabelledShapes[Item]:
    """Read each labelled file with `read`. Files without a label are listed as skipped."""
    labelled = [entry for entry in entries if entry.label is not None]
    splits = " ".join(sorted({entry.split for entry in entries if entry.split}))
    files = LabelledShapes(
        [entry.path for entry in labelled],
        tuple(str(entry.label) for entry in labelled),
        tuple(entry.path for entry in labelled),
        f"{source.absolute().name} {splits}".strip(),
        tuple(
            f"{_file_name(e.path)}: has no label, and is in no class folder"
            for e in entries
            if e.label is None
        ),
    )
    return files.convert(source, read)


def _file_name(path: Path) -> str:
    return "/".join(path.parts[-2:]) if split_member(path) else path.name


def read_splits(
    data: Path, test_data: Path | None, read: Callable[[Path], Item]
) -> tuple[LabelledShapes[Item], LabelledShapes[Item] | None]:
    """Read the training split, and `test_data` or else the test split of `data`, if it has one.

    A test file is never trained on, even if `test_data` lies inside `data`. A file of clouds that
    is given as `data` is trained on whatever its name, unless it holds both splits.
    """
    entries = find_meshes(data)
    if data.is_file() and all(entry.split == "test" for entry in entries):
        entries = [replace(entry, split=None) for entry in entries]
    source = test_data or data
    found = find_meshes(test_data) if test_data else entries
    tests = [entry for entry in found if entry.split == "test"] or (found if test_data else [])
    test_paths = {entry.path.resolve() for entry in tests}
    entries = [entry for entry in entries if entry.split != "test"]
    others = [entry for entry in entries if entry.path.resolve() not in test_paths]
    if entries and not others:
        raise InputError(source, _SAME_AS_TRAINING)
    return read_entries(data, others, read), read_entries(source, tests, read) if tests else None


def finalise_splits(
    data: Path,
    test_data: Path | None,
    training: LabelledShapes[Item],
    test: LabelledShapes[Item] | None,
    seed: int,
    are_equal: Callable[[Item, Item], bool],
) -> tuple[LabelledShapes[Item], LabelledShapes[Item]]:
    """Check the training and test splits, and hold some shapes out if there is no test split."""
    if len(classes := set(training.labels)) < 2:
        raise InputError(data, f"has only the class {training.labels[0]!r}; training needs two")
    if test is None:
        return _hold_out(data, training, seed)
    if unknown := sorted(set(test.labels) - classes):
        raise InputError(test_data or data, f"has test classes with no training shape: {unknown}")
    if len(test.items) == len(training.items) and all(map(are_equal, test.items, training.items)):
        raise InputError(test_data or data, _SAME_AS_TRAINING)
    return training, test


def _hold_out(
    source: Path, shapes: LabelledShapes[Item], seed: int
) -> tuple[LabelledShapes[Item], LabelledShapes[Item]]:
    order = np.random.default_rng(derive_seed(seed, "hold out")).permutation(len(shapes.labels))
    members: dict[str, list[int]] = {}
    for row in order.tolist():
        members.setdefault(shapes.labels[row], []).append(row)
    held_out = {row for rows in members.values() for row in rows[1::HOLD_OUT_EVERY]}
    if not held_out:
        raise InputError(source, "has one shape in each class, which leaves none to test on")
    test = shapes.subset(sorted(held_out), f"shapes held out from {shapes.title}")
    kept = [row for row in range(len(order)) if row not in held_out]
    return shapes.subset(kept, shapes.title), replace(test, skipped=())
