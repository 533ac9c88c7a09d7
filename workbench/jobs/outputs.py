"""The copies of attacked meshes that `--out` asks for."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from meshwb.core.data.atomic import atomic_write
from meshwb.core.data.datasets import Entry
from meshwb.core.errors import InputError
from meshwb.workbench.workspace.results import ATTACKED, CLEAN, Result
from meshwb.workbench.workspace.store import file_identity


def _destinations(out: Path, name: str) -> dict[str, Path]:
    return {ATTACKED: out / f"{name}.obj", CLEAN: out / "clean" / f"{name}.obj"}


def check_out_folder(out: Path, entries: Sequence[Entry], suffixes: Sequence[str] = ()) -> None:
    """Refuse a folder that cannot be written, or where an output would replace an input.

    The outputs are those of `--out`, or else a file of each entry's name with each of `suffixes`.
    """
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
    """Copy a result's attacked mesh and, where the input was remeshed, its clean one."""
    for file, destination in _destinations(out, result.name).items():
        if file == ATTACKED or result.remeshed:
            with (folder / file).open("rb") as source, atomic_write(destination) as copy:
                shutil.copyfileobj(source, copy)
