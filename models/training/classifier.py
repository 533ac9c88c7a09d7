"""Training a classifier of point clouds or of meshes, from a folder of classes to a model."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from meshwb.core.errors import InputError
from meshwb.core.io.user_files import naming_errors
from meshwb.core.victims.mesh import require_template
from meshwb.models.cards import Card, find_model, make_card, read_card
from meshwb.models.checkpoints.digest import weights_digest
from meshwb.models.checkpoints.io import read_checkpoint, write_checkpoint
from meshwb.models.loading import build_network, make_victim, network_class, restore_network
from meshwb.models.mesh.base import MeshNetwork
from meshwb.models.registry import find_architecture
from meshwb.models.training import mesh_task, point_task
from meshwb.models.training.accuracy import record_accuracy
from meshwb.models.training.config import TrainListener, TrainProgress, TrainSettings
from meshwb.models.training.datasets import LabelledShapes
from meshwb.models.training.run_identity import RunIdentity, read_conventions
from meshwb.models.training.trainer import CHECKPOINT, Trainer, seeded_training, to_fp16

_INHERITED_FIELDS = {
    *("classes", "axes", "normalisation", "radius"),
    *("neighbours", "size", "differences", "options", "conventions"),
}
"""The card fields that a fine-tuned model inherits, because its weights depend on them."""


def train(
    settings: TrainSettings,
    out_path: Path,
    checkpoint_folder: Path,
    device: torch.device | str,
    listener: TrainListener | None = None,
    command: str = "",
    preparer: mesh_task.Preparer = mesh_task.read_and_prepare,
) -> Card:
    """Train a classifier, resuming from `checkpoint_folder` if possible, and write the model.

    The weights are those of the last step. The test split only measures their accuracy, after they
    are converted for storage.
    """
    device = torch.device(device)
    report = listener or (lambda progress: None)
    start = settings.start and _find_start(settings)
    reading = TrainProgress(1, settings.epochs, 0, settings.epochs, 0.0, 0.0)
    training, test = _load_splits(settings, lambda: report(reading), preparer)
    skipped = (*training.skipped, *test.skipped)
    card = _make_card(settings, out_path.stem, training, skipped, start, command)
    labels = torch.tensor([card.classes.index(name) for name in training.labels], device=device)
    checkpoint = checkpoint_folder / CHECKPOINT
    if card.capabilities.takes_meshes and not start and checkpoint.exists():
        card = card.model_copy(update={"conventions": read_conventions(checkpoint)})
    identity = RunIdentity(settings, _describe_data(settings, training, start), card.conventions)

    with seeded_training(device, settings.seed):
        network = (
            restore_network(start, read_checkpoint(start)[0], card)
            if start
            else build_network(card)
        )
        if isinstance(network, MeshNetwork):
            if not start:
                network.init_from_data(training.items)
            elif network.template is not None:
                training.convert(
                    settings.data, partial(require_template, template=network.template)
                )
            loss_fn = mesh_task.make_loss_fn(network, card, settings, training.items, labels)
        else:
            points = torch.stack(list(training.items)).to(device)
            loss_fn = point_task.make_loss_fn(network, card, settings, points, labels)
        trainer = Trainer(
            network.to(device),
            settings,
            len(labels),
            identity,
            checkpoint_folder,
            use_muon=find_architecture(settings.architecture).use_muon,
        )
        trainer.fit(loss_fn, report)
        trainer.update_bn(loss_fn)
    weights = to_fp16(network.weights())
    victim = make_victim(out_path, weights, card, device)
    card = record_accuracy(card, victim, test.items, test.labels, test.title)
    write_checkpoint(out_path, weights, card.metadata())
    trainer.delete_checkpoint()
    return card


def _describe_data(
    settings: TrainSettings, training: LabelledShapes[Any], start: Path | None
) -> str:
    """Return text that changes with the training data and with the model to fine-tune."""
    data: object
    if find_architecture(settings.architecture).takes_meshes:
        data = [mesh.digest for mesh in training.items]
    else:
        data = (len(training.items), *training.items[0].shape)
    start_digest = weights_digest(start) if start else ""
    return f"{data} {training.labels}{start_digest}"


def _load_splits(
    settings: TrainSettings, on_mesh: Callable[[], None], preparer: mesh_task.Preparer
) -> tuple[LabelledShapes[Any], LabelledShapes[Any]]:
    if find_architecture(settings.architecture).takes_meshes:
        return mesh_task.load_splits(settings, on_mesh, preparer)
    return point_task.load_splits(settings, on_mesh)


def _find_start(settings: TrainSettings) -> Path:
    """Find the file of the model to fine-tune, and check that it suits the settings."""
    path = find_model(str(settings.start))
    card = read_card(path)
    if card.imitates:
        raise InputError(path, "is an imitator, which no classifier can start from")
    if card.normals:
        raise InputError(path, "takes normals, and meshwb trains networks on points alone")
    if card.architecture != settings.architecture:
        raise InputError(
            path, f"is a {card.architecture}, so a {settings.architecture} cannot start from it"
        )
    if settings.size == "published" and card.size == "compact":
        raise InputError(
            path, "is compact, so a network of the published size cannot start from it"
        )
    return path


def _make_card(
    settings: TrainSettings,
    name: str,
    training: LabelledShapes[Any],
    skipped: Sequence[str],
    start: Path | None,
    command: str,
) -> Card:
    data = f"{len(training.labels):,} shapes of {training.title}"
    fields: dict[str, Any] = {
        "classes": sorted(set(training.labels)),
        "points": settings.points,
        "conventions": "authors",
    }
    if issubclass(network := network_class(settings.architecture), MeshNetwork):
        fields |= {"size": settings.size, "faces": mesh_task.typical_faces(training.items)}
        with naming_errors(settings.data):
            fields |= network.card_fields(training.items, settings.size, settings.turn == "any")
    if start:
        start_card = read_card(start)
        if unshared := sorted(set(start_card.classes) ^ set(training.labels)):
            shown = ", ".join(unshared if len(unshared) <= 8 else [*unshared[:8], "…"])
            cause = f"has other classes than {settings.data.name}: only one of them has {shown}"
            raise InputError(start, cause)
        fields |= start_card.model_dump(include=_INHERITED_FIELDS)
        fields["fine_tuned_from"] = start_card.name
        data += f", starting from {start_card.name}"
    return make_card(
        settings.data,
        name=name,
        architecture=settings.architecture,
        data=f"{data}. {settings.credit}".strip(),
        command=command,
        warnings=[f"Left out {cause}" for cause in skipped],
        **fields,
    )
