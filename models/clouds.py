"""Labelled point clouds, from an .npz file or from meshes, to train and to test on."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meshwb.core.data.datasets import Entry, find_meshes
from meshwb.core.data.files import read_mesh
from meshwb.core.errors import InputError
from meshwb.core.geometry.batch import MeshBatch
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.geometry.preparation import to_z_up
from meshwb.core.geometry.sampling import sample_points
from meshwb.core.seeds import derive_seed
from meshwb.core.streams import Streams
from meshwb.core.victims.points import normalise
from meshwb.models.cards import axes_for
from meshwb.models.recipes import TrainSettings

_HELD_OUT = 10
"""With no test data, one shape in this many of each class is kept for testing."""
_SPARE = 2
"""A mesh gives this many times the points of one cloud, so that each epoch sees other ones."""


@dataclass(frozen=True)
class Clouds:
    points: Tensor
    """(n, N, 3) float32, z up, each cloud in random order."""
    labels: tuple[str, ...]
    title: str
    skipped: tuple[str, ...] = ()
    """The files that could not be used, each with its cause."""

    def part(self, rows: Sequence[int], title: str) -> "Clouds":
        labels = tuple(self.labels[row] for row in rows)
        return replace(self, points=self.points[list(rows)], labels=labels, title=title)


def sample_cloud(mesh: Mesh, count: int, seed: int) -> Tensor:
    """(count, 3) points on a mesh, in the unit ball."""
    cpu = torch.device("cpu")
    batch = MeshBatch.of([mesh.in_unit_ball()], cpu)
    return sample_points(batch, Streams.of([seed], "cloud", cpu), count)[0]


def training_and_test(
    settings: TrainSettings, on_mesh: Callable[[], None]
) -> tuple[Clouds, Clouds]:
    """Two sets with no shape in common. `on_mesh` is called before each mesh is read."""
    data, test_data = settings.data, settings.test_data
    if _is_npz(data):
        training, test = _from_npz(data, settings), None
    else:
        entries = find_meshes(data)
        training = _from_meshes(data, [e for e in entries if e.split != "test"], settings, on_mesh)
        tests = [entry for entry in entries if entry.split == "test" and test_data is None]
        test = _from_meshes(data, tests, settings, on_mesh) if tests else None
    if test_data is not None and _is_npz(test_data):
        test = _from_npz(test_data, settings)
    elif test_data is not None:
        entries = find_meshes(test_data)
        tests = [entry for entry in entries if entry.split == "test"] or entries
        test = _from_meshes(test_data, tests, settings, on_mesh)

    if len(classes := set(training.labels)) < 2:
        raise InputError(data, f"has only the class {training.labels[0]!r}; training needs two")
    if test is None:
        return _hold_out(data, training, settings.seed)
    if unknown := sorted(set(test.labels) - classes):
        raise InputError(test_data or data, f"has test classes with no training shape: {unknown}")
    if torch.equal(test.points, training.points):
        raise InputError(test_data or data, "is the training data; leave it out to hold shapes out")
    return training, test


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _hold_out(source: Path, clouds: Clouds, seed: int) -> tuple[Clouds, Clouds]:
    order = np.random.default_rng(derive_seed(seed, "hold out")).permutation(len(clouds.labels))
    members: dict[str, list[int]] = {}
    for row in order.tolist():
        members.setdefault(clouds.labels[row], []).append(row)
    held = {row for rows in members.values() for row in rows[1::_HELD_OUT]}
    if not held:
        raise InputError(source, "has one shape in each class, which leaves none to test on")
    test = clouds.part(sorted(held), f"shapes held out from {clouds.title}")
    kept = [row for row in range(len(order)) if row not in held]
    return clouds.part(kept, clouds.title), replace(test, skipped=())


def _from_meshes(
    source: Path, entries: Sequence[Entry], settings: TrainSettings, on_mesh: Callable[[], None]
) -> Clouds:
    clouds, labels, skipped = [], [], []
    for entry in entries:
        on_mesh()
        try:
            if entry.label is None:
                raise InputError(entry.path, "is in no class folder")
            mesh = to_z_up(read_mesh(entry.path), settings.up)
            if not 0 < mesh.area < np.inf:
                raise InputError(entry.path, "has no area")
        except InputError as error:
            skipped.append(f"{entry.path.name}: {error.cause}")
            continue
        seed = derive_seed(settings.seed, mesh.digest)
        clouds.append(sample_cloud(mesh, _SPARE * settings.points, seed))
        labels.append(entry.label)
    if not clouds:
        cause = skipped[0] if skipped else "all are test meshes"
        raise InputError(source, f"has no meshes to learn from ({cause})")
    splits = " ".join(sorted({entry.split for entry in entries if entry.split}))
    title = f"{source.absolute().name} {splits}".strip()
    return Clouds(torch.stack(clouds), tuple(labels), title, tuple(skipped))


def _from_npz(path: Path, settings: TrainSettings) -> Clouds:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            if missing := {"points", "labels"} - set(file):
                raise InputError(path, f"lacks {sorted(missing)}; its arrays are {list(file)}")
            points, labels = file["points"].astype(np.float64), file["labels"].ravel()
            names = file["classes"].ravel() if "classes" in file else None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(path, f"cannot be read as .npz ({error})") from None

    if points.ndim != 3 or points.shape[2] != 3 or not 0 < len(points) == len(labels):
        shapes = f"points {points.shape} and labels {labels.shape}"
        raise InputError(path, f"has {shapes}, where (n, N, 3) and (n,) are needed")
    if (size := points.shape[1]) < settings.points:
        raise InputError(path, f"has only {size} points a cloud; set points={size}")
    if names is not None and labels.dtype.kind not in "US":
        if not np.isin(labels, np.arange(len(names))).all():
            raise InputError(path, f"has labels that are not numbers from 0 to {len(names) - 1}")
        labels = names[labels.astype(np.int64)]

    turn = np.zeros((3, 3))
    for row, axis in enumerate(axes_for(settings.up)):
        turn[row, abs(axis) - 1] = np.sign(axis)
    order = np.random.default_rng(derive_seed(settings.seed, "order")).permutation(size)
    clouds = (normalise(torch.from_numpy(points[:, order])) @ torch.from_numpy(turn)).float()
    sound = clouds.isfinite().flatten(1).all(dim=1).numpy()
    if not sound.any():
        raise InputError(path, "has no cloud of finite, distinct points")
    skipped = tuple(
        f"{path.name}: cloud {row} has no finite size" for row in np.flatnonzero(~sound)
    )
    return Clouds(clouds[sound], tuple(labels[sound].astype(str).tolist()), path.name, skipped)
