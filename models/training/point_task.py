"""The data loading, augmentation and loss for training a point cloud classifier."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from meshwb.core.errors import InputError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.mesh.axes import axes_matrix
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops.sampling import sample_points
from meshwb.core.repair.config import UpSetting, to_z_up
from meshwb.core.rng import BatchedRNG
from meshwb.core.seeds import derive_seed
from meshwb.core.victims.point_cloud import Normalisation, normalise
from meshwb.models.cards import MAX_POINTS, Card
from meshwb.models.ops.indexing import gather_rows
from meshwb.models.point.base import PointCloudNetwork
from meshwb.models.registry import find_architecture
from meshwb.models.training.config import TrainSettings
from meshwb.models.training.datasets import LabelledShapes, finalise_splits, read_splits
from meshwb.models.training.rotations import rotate_randomly
from meshwb.models.training.trainer import LossFn, top1_accuracy

MIN_POINTS = 128
MAX_STRETCH = 1.3
"""The largest factor by which augmentation scales an axis."""
MAX_JITTER = 0.01
"""The largest standard deviation of the noise that augmentation adds."""
_OVERSAMPLING = 2
"""Each mesh is sampled at this many times a cloud's size, so that epochs see different points."""


def sample_cloud(mesh: Mesh, count: int, seed: int, normals: bool = False) -> Tensor:
    """Sample points (count, 3), or (count, 6) with `normals`, on a mesh in the unit ball."""
    cpu = torch.device("cpu")
    batch = MeshBatch.from_meshes([mesh.in_unit_ball()], cpu)
    return sample_points(batch, BatchedRNG.from_seeds([seed], "cloud", cpu), count, normals)[0]


def to_cloud(
    path: Path, shape: Mesh, points: int, up: UpSetting, seed: int, normals: bool = False
) -> Tensor:
    """Turn the `shape` in a file into a normalised cloud (N, 3 or 6), z up and in random order.

    A mesh gives more than the network's number of `points`. A cloud keeps its own number.
    """
    if not shape.is_cloud:
        mesh = to_z_up(shape, up)
        if not 0 < mesh.area < np.inf:
            raise InputError(path, "has no area")
        return sample_cloud(mesh, _OVERSAMPLING * points, derive_seed(seed, mesh.digest), normals)
    if len(shape.vertices) < points:  # A published set has more than its first 1,024.
        shape = read_mesh(path, points)
    cloud = to_z_up(shape, up)
    table = cloud.vertices
    if normals:
        if cloud.point_normals is None:
            raise InputError(path, "has no normals, and the victim needs them")
        table = np.hstack([table, cloud.point_normals])
    order = np.random.default_rng(derive_seed(seed, "order")).permutation(len(table))
    return normalise(torch.from_numpy(table[order[:MAX_POINTS]])[None])[0].float()


def load_splits(
    settings: TrainSettings, on_mesh: Callable[[], None]
) -> tuple[LabelledShapes[Tensor], LabelledShapes[Tensor]]:
    """Load disjoint training and test splits of clouds (N, 3), whose points are in random order.

    `on_mesh` is called before each mesh is read.
    """

    def read(path: Path) -> Tensor:
        on_mesh()
        cloud = to_cloud(path, read_mesh(path), settings.points, settings.up, settings.seed)
        if (size := len(cloud)) < settings.points:
            raise InputError(path, f"has only {size} points; set points={size}")
        return cloud

    sources = settings.data, settings.test_data
    training, test = read_splits(*sources, read)
    training = _with_equal_sizes(training)
    return finalise_splits(*sources, training, test, settings.seed, torch.equal)


def make_loss_fn(
    network: PointCloudNetwork, card: Card, settings: TrainSettings, clouds: Tensor, labels: Tensor
) -> LossFn:
    """Return the cross-entropy on augmented `clouds` (n, N, 3), which are subsampled early on."""
    to_network_axes = clouds.new_tensor(axes_matrix(card.axes))
    doublings = find_architecture(settings.architecture).cloud_doublings

    def loss_fn(rows: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        rows = rows.to(clouds.device, non_blocking=True)
        points = count_points(settings.points, doublings, progress)
        network.density = points / settings.points
        batch = clouds[rows]
        subsets = gather_rows(batch, choose_points(batch, points))
        logits = network(augment(subsets, card.normalisation, settings.turn) @ to_network_axes)
        smoothing = settings.label_smoothing
        loss = functional.cross_entropy(logits, labels[rows], label_smoothing=smoothing)
        return loss, top1_accuracy(logits, labels[rows])

    return loss_fn


def count_points(full_points: int, doublings: Sequence[float], progress: float) -> int:
    """Return the size of a training cloud when the fraction `progress` of the run is done."""
    halvings = sum(progress < fraction for fraction in doublings)
    return max(full_points >> halvings, min(full_points, MIN_POINTS))


def choose_points(clouds: Tensor, count: int) -> Tensor:
    """Choose the indices (B, count) of a random subset of each of the `clouds` (B, N, C)."""
    return torch.rand_like(clouds[:, :, 0]).topk(count, largest=False).indices


def augment(clouds: Tensor, normalisation: Normalisation = "ball", turn: str = "none") -> Tensor:
    """Randomly stretch, jitter and rotate clouds (B, N, 3 or 6 with normals), and normalise."""
    points = clouds[..., :3]
    stretch = MAX_STRETCH ** (2 * torch.rand_like(points[:, :1]) - 1)
    noise = MAX_JITTER * torch.rand_like(points[:, :1, :1]) * torch.randn_like(points)
    points = points * stretch + noise
    if clouds.shape[2] == 6:
        points = torch.cat([points, clouds[..., 3:] / stretch], dim=2)
    return normalise(rotate_randomly(points, turn), normalisation)


def _with_equal_sizes(shapes: LabelledShapes[Tensor]) -> LabelledShapes[Tensor]:
    """Cut every cloud to the size of the smallest, which leaves a random subset of each."""
    size = min(map(len, shapes.items))
    return replace(shapes, items=[cloud[:size] for cloud in shapes.items])
