"""Turning someone else's checkpoint into a model that states all it needs."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from meshwb import sample_meshes
from meshwb.core.data.datasets import find_meshes
from meshwb.core.data.files import read_mesh
from meshwb.core.data.names import class_index, find_class
from meshwb.core.errors import InputError
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.seeds import derive_seed
from meshwb.core.victims.points import Normalisation
from meshwb.models.cards import KNOWN_CLASSES, STATEMENTS, Card, make_card, stated_fields
from meshwb.models.checkpoints import read_checkpoint, write_checkpoint
from meshwb.models.clouds import sample_cloud
from meshwb.models.layouts import recognise
from meshwb.models.loading import class_count, make_victim, shapes_of
from meshwb.models.orientation import ALL_AXES, oriented
from meshwb.models.scoring import scored

Examples = Sequence[tuple[Mesh, str]]


def add_model(
    checkpoint: Path,
    out_path: Path,
    *,
    classes: Sequence[str] | None = None,
    examples: Examples = (),
    device: torch.device | str = "cpu",
    **stated: str,
) -> Card:
    """Write `checkpoint` to `out_path` with a card, and return the card.

    `examples` are z-up meshes with their classes' names; without any, the sample meshes of the
    model's classes serve. They settle what neither the file nor `stated` (any of `STATEMENTS`,
    as text) says of the axes and the normalisation, and they measure the accuracy.
    """
    if unknown := sorted(set(stated) - set(STATEMENTS)):
        raise InputError(unknown[0], f"is not one of a model's settings: {', '.join(STATEMENTS)}")
    tensors, fields = read_checkpoint(checkpoint)
    layout = recognise(checkpoint, shapes_of(tensors))
    if changes := stated_fields(checkpoint, stated) | ({"classes": classes} if classes else {}):
        fields |= {**changes, "per_class": {}, "tested_on": ""}
    if guessed := "classes" not in fields:
        fields["classes"] = _usual_classes(
            checkpoint, class_count(checkpoint, layout.renamed(tensors))
        )
    fields.setdefault("data", f"Imported from {checkpoint.name}, a {layout.title}.")
    fields |= {"name": out_path.stem, "architecture": layout.architecture}
    card = make_card(checkpoint, **fields)
    victim = make_victim(checkpoint, tensors, card, torch.device(device))

    title = "labelled meshes" if examples else "sample meshes"
    examples = examples or ([] if card.total else _samples(card.classes))
    if not examples and "axes" not in fields:
        raise InputError(
            checkpoint,
            "does not state its up axis: give labelled meshes with --cases, or --set up=AXIS",
        )
    if examples:
        labels = _labels(checkpoint, examples, card.classes)
        axes = [card.axes] if "axes" in fields else ALL_AXES
        if "up" in stated and "axes" not in stated:  # That leaves open which way shapes face.
            axes += [a for a in ALL_AXES if a not in axes and _same_up(a, card.axes)]
        normalisations: list[Normalisation] = (
            [card.normalisation] if "normalisation" in fields else ["ball", "cube"]
        )
        if len(axes) * len(normalisations) > 1:
            points = _clouds(examples, card.points, "orient")
            victim = oriented(victim, points, torch.tensor(labels), axes, normalisations)
            title += ", which also settled its axes and normalisation"
        found = {"axes": victim.axes, "normalisation": victim.normalisation, "warnings": ()}
        points, names = _clouds(examples, card.points, "score"), [card.classes[k] for k in labels]
        card = scored(card.model_copy(update=found), victim, points, names, title)
    if guessed and card.correct <= card.total / 2:
        raise InputError(
            checkpoint,
            f"does not name its classes, and with ModelNet's it gets only {card.correct} of "
            f"{card.total} meshes right: name them with --classes",
        )
    write_checkpoint(out_path, tensors, card.metadata())
    return card


def _usual_classes(source: Path, count: int) -> tuple[str, ...]:
    for classes in KNOWN_CLASSES.values():
        if len(classes) == count:
            return classes
    raise InputError(source, f"does not name its {count} classes: name them with --classes")


def _samples(classes: tuple[str, ...]) -> Examples:
    return [
        (read_mesh(entry.path), entry.label)
        for entry in find_meshes(sample_meshes.FOLDER)
        if entry.label and find_class(entry.label, classes) is not None
    ]


def _labels(source: Path, examples: Examples, classes: tuple[str, ...]) -> list[int]:
    """Each example's class as an index. `Night stand` is taken for `night_stand`."""
    if unknown := sorted({label for _, label in examples if find_class(label, classes) is None}):
        raise InputError(source, f"has no class for the meshes labelled {', '.join(unknown)}")
    return [class_index(label, classes, "label") for _, label in examples]


def _same_up(first: Sequence[int], second: Sequence[int]) -> bool:
    return all(a == b for a, b in zip(first, second, strict=True) if abs(a) == 3)


def _clouds(examples: Examples, points: int, purpose: str) -> list[Tensor]:
    for number, (mesh, label) in enumerate(examples, start=1):
        if not mesh.area > 0:
            raise InputError(f"labelled mesh {number} ({label})", "has no area")
    seeded = ((mesh, derive_seed(purpose, mesh.digest)) for mesh, _ in examples)
    return [sample_cloud(mesh, points, seed) for mesh, seed in seeded]
