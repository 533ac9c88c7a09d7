"""Distilling an imitator from a victim's output probabilities alone.

An attack needs the imitator's gradient to be right near each mesh, which queries on clean meshes
cannot teach. So every query is a deformed mesh: stretched, warped, jittered, and often perturbed
along the imitator's own gradient, which reveals where it is wrong. A replay buffer lets each answer
be trained on several times.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from meshwb import sample_meshes
from meshwb.core.attacks.proxy import COARSE_FACES
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.errors import InputError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.repair.config import MIN_REMESH_FACES, PrepareSettings, to_z_up
from meshwb.core.repair.remesh import remesh
from meshwb.core.seeds import derive_seed
from meshwb.core.victims.base import Victim
from meshwb.core.victims.config import NEEDS_SCORES, check_requirements, refuse_cloud
from meshwb.core.victims.oracle import Oracle, query_log_probabilities
from meshwb.models.cards import Card, ImitatorInfo, make_card
from meshwb.models.checkpoints.io import write_checkpoint
from meshwb.models.distill import queries
from meshwb.models.distill.calibration import calibrate_confidence
from meshwb.models.distill.config import ImitateSettings
from meshwb.models.distill.student import StudentWithReplay
from meshwb.models.loading import make_victim
from meshwb.models.training.config import TrainListener, TrainProgress
from meshwb.models.training.datasets import LabelledShapes
from meshwb.models.training.mesh_task import Preparer, augment, read_and_prepare, typical_faces
from meshwb.models.training.run_identity import RunIdentity
from meshwb.models.training.trainer import Trainer, seeded_training, to_fp16
from meshwb.models.walk.config import ImitatorOptions
from meshwb.models.walk.imitator import Imitator

CHECKPOINT = "imitating.safetensors"
HOLD_OUT_EVERY = 10
"""One mesh in this many is held out, to measure agreement with the victim."""
MAX_HELD_OUT = 100
"""One mesh in so many measures the agreement, and is not learnt from."""
ROTATION_PROBES = 48
MIN_ROTATION_AGREEMENT = 0.85
"""A victim counts as rotation-invariant if it keeps its prediction on this fraction of probes."""
QUERIES_PER_TRIAL = 500
"""Calibration attacks one mesh for every so many training queries, held-out meshes first."""
MAX_TRIALS = 48
TRIAL_DRAWS = 4
BUFFER_RATIO = 512
"""The replay buffer holds the pairs of queries of this many steps."""
WEIGHT_DECAY = 0.02


def imitate(
    victim: Victim,
    settings: ImitateSettings,
    out_path: Path,
    checkpoint_folder: Path,
    device: torch.device | str,
    listener: TrainListener | None = None,
    command: str = "",
    preparer: Preparer = read_and_prepare,
    *,
    name: str,
    digest: str,
) -> Card:
    """Distil an imitator of `victim`, resuming from a checkpoint if possible, and write it.

    `name` and `digest` identify the victim in the imitator's card.
    """
    check_requirements(name, victim.capabilities, "an imitator", NEEDS_SCORES)
    device = torch.device(device)
    report = listener or (lambda progress: None)
    source = settings.data or sample_meshes.FOLDER
    shapes = _read_meshes(source, victim, settings, preparer, lambda: report(_READING))
    meshes = list(shapes.items)
    held_out_count = min(math.ceil(len(meshes) / HOLD_OUT_EVERY), MAX_HELD_OUT)
    held_out = meshes[:held_out_count]
    meshes = meshes[held_out_count:]
    oracle = Oracle(victim)
    options = ImitatorOptions.model_validate(settings.model_dump())

    with seeded_training(device, settings.seed):
        upright = not _is_rotation_invariant(oracle, meshes)
        card = make_card(
            source,
            name=out_path.stem,
            architecture="meshwalker",
            classes=victim.classes,
            size="compact",
            faces=typical_faces(meshes),
            imitates=ImitatorInfo(name=name, digest=digest),
            data=f"Answers of {name} on {len(meshes):,} meshes of {shapes.title}, deformed at "
            f"random. {settings.credit}".strip(),
            command=command,
            warnings=[f"Left out {cause}" for cause in shapes.skipped],
            **Imitator.imitator_card_fields(meshes, upright, settings.walk_steps, options),
        )
        pairs = settings.queries // 2
        buffer_size = min(BUFFER_RATIO * settings.batch_size, pairs)
        student = StudentWithReplay(
            Imitator(card), MeshBatch.from_meshes(meshes, device), len(card.classes), buffer_size
        )
        identity = RunIdentity(settings, f"{digest} {[mesh.digest for mesh in meshes]}")
        schedule = _Schedule(settings.batch_size, settings.learning_rate, settings.seed)
        trainer = Trainer(
            student,
            schedule,
            pairs,
            identity,
            checkpoint_folder,
            WEIGHT_DECAY,
            use_muon=True,
            file=CHECKPOINT,
        )
        earlier_queries = 2 * int(student.asked)
        trainer.fit(student.make_loss_fn(oracle), report)
        trainer.update_bn(student.make_loss_fn(None))

        weights = to_fp16(student.network.weights())
        imitator = make_victim(out_path, weights, card, device)
        torch.manual_seed(derive_seed(settings.seed, "agreement"))
        agreed = _measure_agreement(oracle, imitator, held_out)
        torch.manual_seed(derive_seed(settings.seed, "confidence"))
        trials = min(math.ceil(settings.queries / QUERIES_PER_TRIAL), MAX_TRIALS)
        confidence = calibrate_confidence(
            imitator, partial(_mean_scores, oracle), shapes.items[:trials]
        )
    query_count = earlier_queries + sum(oracle.queries)
    counts = {"agreed": sum(agreed), "asked": len(agreed), "queries": query_count}
    results = {
        "imitates": ImitatorInfo(name=name, digest=digest, confidence=confidence, **counts),
        "tested_on": f"{held_out_count:,} meshes held out from {shapes.title}, "
        "each as it is and deformed",
    }
    card = card.model_copy(update=results)
    write_checkpoint(out_path, weights, card.metadata())
    trainer.delete_checkpoint()
    return card


_READING = TrainProgress(1, 1, 0, 1, 0.0, 0.0)


@dataclass(frozen=True)
class _Schedule:
    """One pass over the queries."""

    batch_size: int
    learning_rate: float
    seed: int
    epochs: int = 1


def _top_class(victim: Victim, meshes: MeshBatch) -> int:
    """Return the predicted class for a batch of one mesh, from one draw."""
    return int(query_log_probabilities(victim, meshes, queries.random_rng(meshes)).argmax())


def _mean_scores(oracle: Oracle, mesh: Mesh) -> Tensor:
    """Return log-probabilities (C,), averaged over a few draws if the victim is random."""
    batch = MeshBatch.from_meshes([mesh], oracle.device).repeat_interleave(
        min(oracle.draws, TRIAL_DRAWS)
    )
    return query_log_probabilities(oracle, batch, queries.random_rng(batch))[:, 0].mean(0)


def _read_meshes(
    source: Path,
    victim: Victim,
    settings: ImitateSettings,
    preparer: Preparer,
    on_mesh: Callable[[], None],
) -> LabelledShapes[Mesh]:
    """Read meshes of similar size that the victim takes, in the unit ball and in random order."""
    entries = [entry for entry in find_meshes(source) if entry.split != "test"]
    entries.sort(key=lambda entry: derive_seed(settings.seed, entry.name))
    del entries[settings.meshes :]

    def read(path: Path) -> Mesh:
        on_mesh()
        # A victim on meshes may need the faces as they are, and prepares those that do not fit.
        mesh = (
            read_mesh(path)
            if victim.capabilities.takes_meshes
            else preparer(path, PrepareSettings())
        )
        if mesh.is_cloud:
            refuse_cloud("a surrogate's training", str(path))
        return victim.preprocess_mesh(to_z_up(mesh, settings.up))

    splits = " ".join(sorted({entry.split for entry in entries if entry.split}))
    title = f"{source.absolute().name} {splits}".strip()
    names = tuple(entry.path.name for entry in entries)
    paths = tuple(entry.path for entry in entries)
    shapes = LabelledShapes(paths, names, paths, title).convert(source, read)
    faces = max(typical_faces(shapes.items), MIN_REMESH_FACES)
    faces = min(faces, COARSE_FACES) if victim.capabilities.takes_points else faces

    def limit_faces(mesh: Mesh) -> Mesh:
        """Remesh a large mesh, which would add padding to every batch that holds it."""
        on_mesh()
        return (mesh if len(mesh.faces) <= 1.5 * faces else remesh(mesh, faces)).in_unit_ball()

    shapes = shapes.convert(source, limit_faces)
    if len(shapes.items) < 2:
        raise InputError(source, "has only one mesh to learn from, which leaves none to test on")
    return shapes


def _is_rotation_invariant(oracle: Oracle, meshes: Sequence[Mesh]) -> bool:
    kept = 0
    for number in range(ROTATION_PROBES):
        batch = MeshBatch.from_meshes([meshes[number % len(meshes)]], oracle.device)
        kept += _top_class(oracle, batch) == _top_class(oracle, augment(batch, 0.0, "any"))
    return kept >= MIN_ROTATION_AGREEMENT * ROTATION_PROBES


def _measure_agreement(oracle: Oracle, imitator: Victim, meshes: Sequence[Mesh]) -> list[bool]:
    """Return whether victim and imitator agree, on each mesh and on a deformed copy of it."""
    batches = (MeshBatch.from_meshes([mesh], oracle.device) for mesh in meshes)
    pairs = ((batch, queries.deform(batch)) for batch in batches)
    return [
        _top_class(oracle, batch) == _top_class(imitator, batch) for pair in pairs for batch in pair
    ]
