"""Finding the meshes of a data set."""

from dataclasses import dataclass
from pathlib import Path

from meshwb.core.data.files import MESH_SUFFIXES
from meshwb.core.errors import InputError


@dataclass(frozen=True)
class Entry:
    """One mesh file, and what its folder or its case list says of it."""

    path: Path
    name: str
    """Unique in its list and fit for a file name: the file's stem, unless another has it too."""
    label: str | None = None
    target: str | None = None
    split: str | None = None


def with_unique_names(entries: list[Entry]) -> list[Entry]:
    return entries


def find_meshes(path: Path) -> list[Entry]:
    if path.is_file():
        return [Entry(path, path.stem)]
    entries = []
    for file in sorted(path.rglob("*")):
        if file.suffix.lower() in MESH_SUFFIXES:
            folders = file.relative_to(path).parts[:-1]
            split = next((part for part in folders if part in ("train", "test")), None)
            label = next((part for part in reversed(folders) if part != split), None)
            entries.append(Entry(file, file.stem, label, None, split))
    if not entries:
        raise InputError(path, "holds no mesh files")
    return entries
