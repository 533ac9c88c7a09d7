"""Seeing and freeing the space that a workspace takes."""

import shutil
from contextlib import suppress
from pathlib import Path

from meshwb.workbench.workspace.store import FOLDERS, Workspace


def size_of(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # the worker may be tidying up
            size += path.lstat().st_size if path.is_file() else 0
    return size


def disk_use(workspace: Workspace) -> dict[str, int]:
    """Bytes in each part of the workspace."""
    sizes = {name: size_of(workspace.root / name) for name in FOLDERS}
    return sizes | {"database": workspace.database.stat().st_size}


def free_space(workspace: Workspace) -> int:
    """Delete what can be made again, or serves nothing, and count its bytes. No result goes.

    That is the prepared meshes, and what killed processes and deleted runs left behind.
    It needs no free space itself.
    """
    before = sum(disk_use(workspace).values())
    for file in workspace.prepared.glob("*.npz"):
        file.unlink(missing_ok=True)
    folders = [folder for folder in workspace.runs.iterdir() if folder.name.isdecimal()]
    query = "SELECT id, done = total OR hold NOT NULL OR error NOT NULL FROM runs"
    at_rest = dict(map(tuple, workspace.read(query)))
    for folder in folders:
        if int(folder.name) not in at_rest:
            shutil.rmtree(folder, ignore_errors=True)
        elif at_rest[int(folder.name)]:
            shutil.rmtree(folder / "unfinished", ignore_errors=True)
    return max(0, before - sum(disk_use(workspace).values()))
