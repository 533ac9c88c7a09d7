"""The data loading, augmentation and loss for training a mesh classifier."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low

import torch
from torch import Tensor

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.repair.config import MAX_REMESH_FACES, PrepareSettings, to_z_up
from meshwb.core.repair.pipeline import prepare
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.mesh import (
    canonical_faces,
    normalize_meshes,
    remesh_to_fit,
    require_template,
)
from meshwb.models.cards import Card
from meshwb.models.mesh.base import MeshNetwork
from meshwb.models.registry import find_architecture
from meshwb.models.training.config import TrainSettings
from meshwb.models.training.datasets import LabelledShapes, finalise_splits, read_splits
from meshwb.models.training.rotations import rotate_randomly
from meshwb.models.training.trainer import LossFn, top1_accuracy

Preparer = Callable[[Path, PrepareSettings], Mesh]
"""Returns a file's prepared mesh. A caller with a cache of prepared meshes can supply its own."""

MAX_STRETCH = 1.15
"""The largest factor by which augmentation scales an axis."""
_TEST_POSE = re.compile(r"_model\d+_pose1[6-9]\.\w+$", re.IGNORECASE)


def read_and_prepare(path: Path, settings: PrepareSettings) -> Mesh:
    """Read a mesh and prepare it, without any cache."""
    mesh = read_mesh(path)
    try:
        return prepare(mesh, settings).mesh
    except MeshwbError as error:
        raise InputError(path, str(error)) from error


def load_splits(
    settings: TrainSettings, on_mesh: Callable[[], None], preparer: Preparer = read_and_prepare
) -> tuple[LabelledShapes[Mesh], LabelledShapes[Mesh]]:
    """Load disjoint training and test splits of meshes that the network can take.

    `on_mesh` is called before each mesh is read, and again before it is preprocessed.
    """
    fixed_topology = find_architecture(settings.architecture).fixed_topology
    preparation = PrepareSettings()
    if settings.faces is not None:
        preparation = PrepareSettings(remesh="always", faces=settings.faces)

    def read(path: Path) -> Mesh:
        on_mesh()
        mesh = read_mesh(path) if fixed_topology else preparer(path, preparation)
        if mesh.is_cloud:
            raise InputError(path, f"holds points, but {settings.architecture} learns from meshes")
        if not 0 < mesh.area < math.inf:
            raise InputError(path, "has no area")
        return to_z_up(mesh, settings.up)

    data = settings.data
    test_data = settings.test_data
    training, test = read_splits(data, test_data, read)
    if fixed_topology and test is None:
        training, test = _split_by_pose(training)
    faces = typical_faces(training.items)
    template = (
        _find_template(data, training.items, settings.architecture).faces
        if fixed_topology
        else None
    )

    def preprocess(mesh: Mesh) -> Mesh:
        on_mesh()
        return remesh_to_fit(mesh, faces) if template is None else require_template(mesh, template)

    training = training.convert(data, preprocess)
    test = test and test.convert(test_data or data, preprocess)
    return finalise_splits(data, test_data, training, test, settings.seed, _are_equal)


def typical_faces(meshes: Sequence[Mesh]) -> int:
    """Return the median face count of the meshes, up to the limit on faces."""
    return min(median_low(len(mesh.faces) for mesh in meshes), MAX_REMESH_FACES)


def make_loss_fn(
    network: MeshNetwork,
    card: Card,
    settings: TrainSettings,
    meshes: Sequence[Mesh],
    labels: Tensor,
) -> LossFn:
    """Return the network's own loss on augmented `meshes`, against their `labels` (n,)."""
    meshes = [mesh.in_unit_ball() for mesh in meshes]

    def loss_fn(rows: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        batch = MeshBatch.from_meshes([meshes[row] for row in rows.tolist()], labels.device)
        batch = normalize_meshes(augment(batch, settings.noise, settings.turn), card.axes)
        streams = BatchedRNG(torch.randint(2**62, rows.shape).to(labels.device))
        network.progress = progress
        loss, logits = network.loss(batch, streams, labels[rows], settings.label_smoothing)
        return loss, top1_accuracy(logits, labels[rows])

    return loss_fn


def augment(meshes: MeshBatch, noise: float, turn: str = "none") -> MeshBatch:
    """Randomly stretch, rotate and jitter meshes in the unit ball, by an RMS up to `noise`."""
    vertices = meshes.vertices
    is_real_vertex = meshes.topology.vertex_mask[..., None].bool()
    vertices = vertices * MAX_STRETCH ** (2 * torch.rand_like(vertices[:, :1]) - 1)
    vertices = rotate_randomly(vertices, turn)
    deviation = noise / math.sqrt(3) * torch.rand_like(vertices[:, :1, :1])
    vertices = vertices + deviation * torch.randn_like(vertices)
    return meshes.with_vertices(torch.where(is_real_vertex, vertices, vertices[:, :1]))


def _split_by_pose(
    shapes: LabelledShapes[Mesh],
) -> tuple[LabelledShapes[Mesh], LabelledShapes[Mesh] | None]:
    """Apply SMAL's split, which tests on poses 16 to 19, if the files are named as in SMAL."""
    is_test = [bool(_TEST_POSE.search(name)) for name in shapes.names]
    if all(is_test) or not any(is_test):
        return shapes, None
    training, test = (
        [row for row in range(len(is_test)) if is_test[row] == k] for k in (False, True)
    )
    tests = shapes.subset(test, f"poses 16 to 19 of {shapes.title}")
    return shapes.subset(training, shapes.title), replace(tests, skipped=())


def _find_template(source: Path, meshes: Sequence[Mesh], architecture: str) -> Mesh:
    """Return a mesh whose faces are shared by more than half of the meshes."""
    keys = [hash(canonical_faces(mesh.faces).tobytes()) for mesh in meshes]
    key, count = Counter(keys).most_common(1)[0]
    if 2 * count <= len(meshes):
        raise InputError(
            source,
            f"has no faces that more than {count:,} of its {len(meshes):,} meshes share, "
            f"but {architecture} takes only poses of one mesh, such as SMAL's",
        )
    return meshes[keys.index(key)]


def _are_equal(first: Mesh, second: Mesh) -> bool:
    return first.digest == second.digest
