"""Hardening a classifier by adversarial training, from labelled shapes to a model file."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from meshwb.core.seeds import derive_seed
from meshwb.core.victims.mesh import MeshVictim
from meshwb.models.cards import Card, HardeningInfo, read_card
from meshwb.models.checkpoints.io import write_checkpoint
from meshwb.models.custom import OwnVictim
from meshwb.models.hardening.batches import BatchSource, CloudSource, MeshSource
from meshwb.models.hardening.config import (
    HardenListener,
    HardenProgress,
    HardenSettings,
    check_hardenable,
)
from meshwb.models.hardening.data import Splits, load_splits
from meshwb.models.hardening.loss import AdversarialLoss
from meshwb.models.hardening.trainable import Trainable, TrainableFile, TrainableModule
from meshwb.models.registry import find_architecture
from meshwb.models.training.accuracy import record_accuracy
from meshwb.models.training.config import TrainProgress
from meshwb.models.training.fingerprints import encode_fingerprints, read_fingerprints
from meshwb.models.training.mesh_task import Preparer, read_and_prepare
from meshwb.models.training.run_identity import RunIdentity
from meshwb.models.training.trainer import Trainer, seeded_training

SMOOTH_DOUBLINGS = (0.45, 0.8, 0.97)
"""A smooth deformation is the same at any density, so most of its training uses sparse clouds."""


class HeldOutShape(NamedTuple):
    """A labelled shape that hardening did not train on."""

    path: Path
    label: str


@dataclass(frozen=True)
class Hardened:
    """The card of a hardened model, and what is needed to compare it with its start."""

    card: Card
    held_out: tuple[HeldOutShape, ...]
    """In random order, so that the first few are a fair sample."""
    accuracy_before: float
    """The start's clean accuracy on all of `held_out`. The card has the hardened model's."""


def harden(
    start: Path | OwnVictim,
    settings: HardenSettings,
    out_path: Path,
    checkpoint_folder: Path,
    device: torch.device | str,
    listener: HardenListener | None = None,
    command: str = "",
    preparer: Preparer = read_and_prepare,
    start_name: str | None = None,
) -> Hardened:
    """Fine-tune a copy of `start`, resuming from `checkpoint_folder` if possible, and write it.

    `start` is a model file or a user's module, and the card calls it `start_name`. The weights are
    those of the last step. The held-out shapes only measure their accuracy.
    """
    device = torch.device(device)
    report = listener or (lambda progress: None)
    card = start.card if isinstance(start, OwnVictim) else read_card(start)
    card = card.model_copy(update={"name": start_name or card.name})
    check_hardenable(card, settings)
    with torch.inference_mode(False), seeded_training(device, settings.seed):
        model: Trainable = (
            TrainableModule(start, device)
            if isinstance(start, OwnVictim)
            else TrainableFile(start, device)
        )
        reading = HardenProgress(1, settings.epochs, 0, settings.epochs, 0.0, 0.0)
        splits = load_splits(card, model.victim, settings, lambda: report(reading), preparer)
        held_out = splits.held_out
        test_set = held_out.items, held_out.labels, held_out.title
        before = record_accuracy(card, model.export()[1], *test_set).accuracy
        trainer = _fit(model, settings, splits, checkpoint_folder, report)
        weights, victim = model.export()
    card = _make_card(card, model.digest, settings, splits, out_path.stem, command)
    card = record_accuracy(card, victim, *test_set)
    write_checkpoint(out_path, weights, card.metadata())
    trainer.delete_checkpoint()
    order = np.random.default_rng(derive_seed(settings.seed, "audit")).permutation(card.total)
    shapes = tuple(HeldOutShape(held_out.paths[row], held_out.labels[row]) for row in order)
    return Hardened(card, shapes, before or 0.0)


def _fit(
    model: Trainable, settings: HardenSettings, splits: Splits, folder: Path, report: HardenListener
) -> Trainer:
    training = splits.training
    indices = [model.card.classes.index(name) for name in training.labels]
    labels = torch.tensor(indices, device=model.victim.device)
    loss = AdversarialLoss(settings, _make_source(model, settings, splits), labels)
    data = f"{encode_fingerprints(splits.fingerprints)} {training.labels} {model.digest}"
    state = nn.ModuleDict({"victim": model.network, "adversaries": nn.ModuleList(loss.adversaries)})
    identity = RunIdentity(settings, data, model.card.conventions)
    trainer = Trainer(state, settings, len(labels), identity, folder, use_muon=True)

    def report_both_accuracies(progress: TrainProgress) -> None:
        adversarial = loss.pop_adversarial_accuracy()
        report(HardenProgress(**asdict(progress), adversarial_accuracy=adversarial))

    trainer.fit(loss, report_both_accuracies)
    return trainer


def _make_source(model: Trainable, settings: HardenSettings, splits: Splits) -> BatchSource:
    victim = model.victim
    if isinstance(victim, MeshVictim):
        return MeshSource(victim, splits.training.items)
    # With fixed batch norm statistics, only a network without neighbourhoods can use fewer points.
    if victim.min_points is None:
        doublings: tuple[float, ...] = ()
    elif settings.threats == ("smooth",):
        doublings = SMOOTH_DOUBLINGS
    else:
        doublings = find_architecture(model.card.architecture).cloud_doublings
    return CloudSource(victim, splits.training.items, doublings)


def _make_card(
    start: Card, digest: str, settings: HardenSettings, splits: Splits, name: str, command: str
) -> Card:
    training = splits.training
    data = f"{len(training.labels):,} shapes of {training.title}, starting from {start.name}."
    hardening = HardeningInfo(
        start=start.name,
        start_digest=digest,
        threat_model=settings.describe_threat_model(),
        limits=settings.describe_limits(),
    )
    fields = {
        "name": name,
        "hardening": hardening,
        "data": f"{data} {settings.credit}".strip(),
        "trained_on": encode_fingerprints([*read_fingerprints(start), *splits.fingerprints]),
        "command": command,
        "warnings": splits.warnings,
    }
    return start.model_copy(update=fields)
