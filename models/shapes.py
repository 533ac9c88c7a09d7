"""Labelled shapes of any form, and how they are divided into those to train and to test on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from meshwb.core.data.datasets import Entry, find_meshes
from meshwb.core.errors import InputError
from meshwb.core.seeds import derive_seed

Item = TypeVar("Item")
Other = TypeVar("Other")

_HELD_OUT = 10
"""With no test data, one shape in this many of each class is kept for testing."""


@dataclass(frozen=True)
class Shapes(Generic[Item]):
    items: Sequence[Item]
    """Point clouds or meshes, z up."""
    labels: tuple[str, ...]
    names: tuple[str, ...]
    title: str
    skipped: tuple[str, ...] = ()
    """The files that could not be used, each with its cause."""

    def part(self, rows: Sequence[int], title: str) -> "Shapes[Item]":
        items = [self.items[row] for row in rows]
        labels, names = (tuple(texts[row] for row in rows) for texts in (self.labels, self.names))
        return Shapes(items, labels, names, title, self.skipped)

    def converted(self, source: Path, convert: Callable[[Item], Other]) -> "Shapes[Other]":
        """Each shape in another form. Those for which `convert` raises are listed as skipped."""
        items, rows, skipped = [], [], list(self.skipped)
        for row, item in enumerate(self.items):
            try:
                items.append(convert(item))
                rows.append(row)
            except InputError as error:
                skipped.append(f"{self.names[row]}: {error.cause}")
        if not items:
            cause = skipped[0] if skipped else "all are test meshes"
            raise InputError(source, f"has no meshes to learn from ({cause})")
        kept = self.part(rows, self.title)
        return Shapes(items, kept.labels, kept.names, self.title, tuple(skipped))


def from_entries(
    source: Path, entries: Sequence[Entry], read: Callable[[Path], Item]
) -> Shapes[Item]:
    """What `read` makes of each labelled file."""
    labelled = [entry for entry in entries if entry.label is not None]
    splits = " ".join(sorted({entry.split for entry in entries if entry.split}))
    files = Shapes(
        [entry.path for entry in labelled],
        tuple(str(entry.label) for entry in labelled),
        tuple(entry.path.name for entry in labelled),
        f"{source.absolute().name} {splits}".strip(),
        tuple(f"{e.path.name}: is in no class folder" for e in entries if e.label is None),
    )
    return files.converted(source, read)


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def read_sets(
    data: Path,
    test_data: Path | None,
    read: Callable[[Path], Item],
    read_npz: Callable[[Path], Shapes[Item]],
) -> tuple[Shapes[Item], Shapes[Item] | None]:
    """The shapes to train on, and those of `test_data` or else of the test split, if any."""
    if is_npz(data):
        training, test = read_npz(data), None
    else:
        entries = find_meshes(data)
        training = from_entries(data, [entry for entry in entries if entry.split != "test"], read)
        tests = [entry for entry in entries if entry.split == "test" and test_data is None]
        test = from_entries(data, tests, read) if tests else None
    if test_data is not None and is_npz(test_data):
        test = read_npz(test_data)
    elif test_data is not None:
        entries = find_meshes(test_data)
        tests = [entry for entry in entries if entry.split == "test"] or entries
        test = from_entries(test_data, tests, read)
    return training, test


def divided(
    data: Path,
    test_data: Path | None,
    training: Shapes[Item],
    test: Shapes[Item] | None,
    seed: int,
    same: Callable[[Item, Item], bool],
) -> tuple[Shapes[Item], Shapes[Item]]:
    """Two sets that are fit to train and to test on. Without `test`, some shapes are held out."""
    if len(classes := set(training.labels)) < 2:
        raise InputError(data, f"has only the class {training.labels[0]!r}; training needs two")
    if test is None:
        return _hold_out(data, training, seed)
    if unknown := sorted(set(test.labels) - classes):
        raise InputError(test_data or data, f"has test classes with no training shape: {unknown}")
    if len(test.items) == len(training.items) and all(map(same, test.items, training.items)):
        raise InputError(test_data or data, "is the training data; leave it out to hold shapes out")
    return training, test


def _hold_out(source: Path, shapes: Shapes[Item], seed: int) -> tuple[Shapes[Item], Shapes[Item]]:
    order = np.random.default_rng(derive_seed(seed, "hold out")).permutation(len(shapes.labels))
    members: dict[str, list[int]] = {}
    for row in order.tolist():
        members.setdefault(shapes.labels[row], []).append(row)
    held = {row for rows in members.values() for row in rows[1::_HELD_OUT]}
    if not held:
        raise InputError(source, "has one shape in each class, which leaves none to test on")
    test = shapes.part(sorted(held), f"shapes held out from {shapes.title}")
    kept = [row for row in range(len(order)) if row not in held]
    return shapes.part(kept, shapes.title), replace(test, skipped=())
