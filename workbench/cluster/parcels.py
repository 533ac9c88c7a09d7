"""A file or a folder in pieces that are small enough to send, and put together again."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from meshwb.core.data.atomic import sync
from meshwb.workbench.workspace.store import file_stamp

PARCEL_BYTES = 4 * 2**20
PARCEL_FILES = 1000


@dataclass(frozen=True)
class Parcel:
    parts: list[tuple[Path, bytes]]
    """What to add to each file, which is named from the one or the folder that was packed."""
    last: bool


def _files(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The file itself or all below the folder, through links, but for hidden ones."""
    if path.is_file():
        yield path
    elif path.is_dir() and (real := path.resolve()) not in above:
        for inner in sorted(path.iterdir()):
            if not inner.name.startswith("."):
                yield from _files(inner, above | {real})


def stamp_of(path: Path) -> str | None:
    """`file_stamp`, extended to all that a folder holds."""
    if not path.is_dir():
        return file_stamp(path)
    listing = [(file.relative_to(path), file_stamp(file)) for file in _files(path)]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def pack(path: Path) -> Iterator[Parcel]:
    parts, room = [], PARCEL_BYTES
    for file in _files(path):
        with file.open("rb") as source:
            while True:
                parts.append((file.relative_to(path), data := source.read(room)))
                room -= len(data)
                at_end = room > 0
                if not room or len(parts) == PARCEL_FILES:
                    yield Parcel(parts, last=False)
                    parts, room = [], PARCEL_BYTES
                if at_end:
                    break
    yield Parcel(parts, last=True)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


class Arrival:
    """What is being unpacked in `staging`. It stays out of sight until it is whole."""

    def __init__(self, staging: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=staging))
        self._draft = self._folder / "draft"

    def add(self, parcel: Parcel) -> None:
        for name, data in parcel.parts:
            (file := self._draft / name).parent.mkdir(parents=True, exist_ok=True)
            with file.open("ab") as target:
                target.write(data)

    def sync(self) -> None:
        for file in _files(self._draft):
            sync(file)

    def prune(self, destination: Path) -> None:
        """Remove only what has no successor here: other processes may be reading the rest."""
        for old in [destination, *destination.rglob("*")]:
            new = self._draft / old.relative_to(destination)
            if old.exists() and not (new.is_dir() if old.is_dir() else new.is_file()):
                remove(old)

    def place(self, destination: Path) -> None:
        """A new folder appears at once. In one that exists, each file is replaced at once."""
        if not self._draft.exists():
            destination.mkdir(exist_ok=True)
        elif destination.is_dir():
            for file in list(_files(self._draft)):
                target = destination / file.relative_to(self._draft)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        else:
            self._draft.replace(destination)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
