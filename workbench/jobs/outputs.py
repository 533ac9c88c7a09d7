"""What leaves a run's folder: the copies that `--out` asks for, and trained models."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from meshwb.core.data.archives import is_archive
from meshwb.core.data.atomic import atomic_write
from meshwb.core.data.datasets import Entry, is_mesh_name
from meshwb.core.errors import InputError
from meshwb.models.cards import SUFFIX, Card, read_card
from meshwb.models.defenses.cards import DefenseCard, read_defense_card
from meshwb.workbench.jobs.messages import Ending
from meshwb.workbench.jobs.queue import Run, list_items, result_folders
from meshwb.workbench.jobs.spec import AttackSpec, TrainSpec
from meshwb.workbench.workspace.results import ATTACKED, CLEAN, Result, read_arrays, read_result
from meshwb.workbench.workspace.store import Workspace, file_identity
from meshwb.workbench.workspace.victims import file_digest, model_path, new_model_path

CHECKPOINTS = "checkpoints"


def deliver(workspace: Workspace, run: Run, ending: Ending) -> None:
    """Put what an item made where the user expects it. Doing so twice does no harm."""
    if ending.result and isinstance(run.spec, AttackSpec) and run.spec.out:
        folder = workspace.result_folder(run.id, ending.result.name)
        copy_out(folder, ending.result, Path(run.spec.out))
    elif ending.state == "done" and run.model:
        model, published = trained_file(workspace, run), published_file(workspace, run)
        if not (published.exists() and file_digest(published) == file_digest(model)):
            with atomic_write(new_model_path(workspace, run.model, _for_defense(run))) as copy:
                copy.write(model.read_bytes())
        shutil.rmtree(model.parent / CHECKPOINTS, ignore_errors=True)


def trained_file(workspace: Workspace, run: Run) -> Path:
    return workspace.run_folder(run.id) / f"{run.model}{SUFFIX}"


def published_file(workspace: Workspace, run: Run) -> Path:
    """The copy among the user's models."""
    assert run.model
    return model_path(workspace, run.model, _for_defense(run))


def card_of(run: Run, model: Path) -> Card | DefenseCard:
    return read_defense_card(model) if _for_defense(run) else read_card(model)


def _for_defense(run: Run) -> bool:
    return isinstance(run.spec, TrainSpec) and run.spec.for_defense


def _destinations(out: Path, name: str) -> dict[str, Path]:
    return {ATTACKED: out / f"{name}.obj", CLEAN: out / "clean" / f"{name}.obj"}


def check_out_folder(out: Path, entries: Sequence[Entry], suffixes: Sequence[str] = ()) -> None:
    """Refuse a folder that cannot be written, or where an output would replace an input.

    The outputs are those of `--out`, or else a file of each entry's name with each of `suffixes`.
    """
    if is_archive(out):
        raise InputError(out, "must be a folder; `meshwb export --format bundle` writes a .zip")
    if (is_mesh_name(out.name) or out.suffix.lower() == ".3mf") and not out.is_dir():
        raise InputError(out, "must be a folder, in which each mesh gets a file of its own name")
    existing = next(folder for folder in (out, *out.parents) if folder.exists())
    if not existing.is_dir():
        raise InputError(existing, "is a file, where a folder is needed")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(existing, "cannot be written to")
    if existing != out:
        return
    outputs = {
        file_identity(path)
        for e in entries
        for path in [out / f"{e.name}{s}" for s in suffixes] or _destinations(out, e.name).values()
    }
    for entry in entries if outputs - {None} else ():
        if (identity := file_identity(entry.path)) and identity in outputs:
            raise InputError(
                entry.path, "is an input and would be overwritten: choose another folder"
            )


def copy_out(folder: Path, result: Result, out: Path) -> None:
    """Copy a result's attacked mesh and, where the input was remeshed, its clean one.

    A mesh that was rebuilt from points comes with them.
    """
    for file, destination in _destinations(out, result.name).items():
        if file == ATTACKED or result.remeshed:
            with (folder / file).open("rb") as source, atomic_write(destination) as copy:
                shutil.copyfileobj(source, copy)
    if result.verdict.distortion.l2 is None and (cloud := read_arrays(folder).cloud) is not None:
        with atomic_write(out / "points" / f"{result.name}.xyz") as copy:
            np.savetxt(copy, cloud, "%.17g")


def results_to_export(workspace: Workspace, run: Run) -> list[Path]:
    if not (folders := result_folders(workspace, run.id)):
        raise InputError(f"run {run.id}", "has no attacked meshes to export")
    return folders


def export_meshes(workspace: Workspace, run: Run, out: Path) -> int:
    """Do for a run's results so far what `--out` does, and count them."""
    results = {folder: read_result(folder) for folder in results_to_export(workspace, run)}
    inputs = {item.name: item.path for item in list_items(workspace, run.id)}
    inputs |= {each.name: each.source for each in results.values()}  # an evaluation lists folders
    check_out_folder(out, [Entry(Path(path), name) for name, path in inputs.items()])
    for folder, result in results.items():
        copy_out(folder, result, out)
    return len(results)
