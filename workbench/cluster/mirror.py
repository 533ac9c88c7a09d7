"""A node's stand-in for the workspace, and for every other file of the home."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from filelock import FileLock

from meshwb.workbench.cluster.calls import Call
from meshwb.workbench.cluster.parcels import Arrival, Parcel, pack, remove, stamp_of
from meshwb.workbench.workspace.store import Workspace


@dataclass(frozen=True)
class _Receipt:
    """Records that a copy and its original were alike, by the stamp that each had then."""

    file: Path
    copy: Path

    def read(self) -> str | None:
        """The original's stamp, if the copy has not changed since."""
        try:
            original, copy = json.loads(self.file.read_bytes())
        except (OSError, ValueError):
            return None
        return original if copy == stamp_of(self.copy) else None

    def write(self, original: str | None) -> None:
        self.file.write_text(json.dumps([original, stamp_of(self.copy)]))


class Mirror(Workspace):
    """For one order. It has no database.

    The copies lie in `scratch` under their whole paths, so that files keep their names and their
    neighbours. A node's processes share them, and each travels once for as long as it is unchanged.
    """

    def __init__(self, scratch: Path, home: Path, connection: Connection) -> None:
        self._copies, self._receipts = scratch / "copies", scratch / "receipts"
        self._home, self._turn = connection, threading.Lock()
        self._stamps: dict[Path, str | None] = {}
        super().__init__(self._copy_of(home))
        for folder in (self._receipts, self.runs, self.prepared):
            folder.mkdir(parents=True, exist_ok=True)

    def fetch(self, path: str | Path) -> Path:
        original = self._original_of(Path(path))
        copy = self._copy_of(original)
        if original not in self._stamps:
            with self._locked(copy) as receipt:
                self._stamps[original] = self._update(original, copy, receipt)
        return copy

    def stamp(self, path: str | Path) -> str | None:
        self.fetch(path)
        return self._stamps[self._original_of(Path(path))]

    def keep(self, path: Path) -> None:
        with self._locked(path) as receipt:
            if path.exists() and not receipt.read():
                for parcel in pack(path):
                    stamp = self._ask("take", path.relative_to(self.root), parcel)
                receipt.write(stamp)

    def in_home_terms(self, text: str) -> str:
        """A message with the originals' paths in place of the copies'."""
        return text.replace(str(self._copies), "")

    def _copy_of(self, original: Path) -> Path:
        return self._copies / os.path.normpath(original).lstrip("/")

    def _original_of(self, path: Path) -> Path:
        return "/" / path.relative_to(self._copies) if path.is_relative_to(self._copies) else path

    @contextmanager
    def _locked(self, copy: Path) -> Iterator[_Receipt]:
        file = self._receipts / hashlib.sha256(os.fsencode(copy)).hexdigest()
        with self._turn, FileLock(file.with_suffix(".lock")):
            yield _Receipt(file, copy)

    def _update(self, original: Path, copy: Path, receipt: _Receipt) -> str | None:
        offer: tuple[str | None, Parcel | None] = self._ask("offer", original, receipt.read())
        stamp, parcel = offer
        if stamp is None:
            remove(copy)
        elif parcel:
            with closing(Arrival(self._receipts)) as arrival:
                arrival.add(parcel)
                while not parcel.last:
                    parcel = cast(Parcel, self._ask("more", original))
                    arrival.add(parcel)
                copy.parent.mkdir(parents=True, exist_ok=True)
                arrival.prune(copy)
                arrival.place(copy)
            receipt.write(stamp)
        return stamp

    def _ask(self, method: str, *arguments: object) -> Any:
        self._home.send(Call(method, arguments))
        if isinstance(answer := self._home.recv(), Exception):
            raise answer
        return answer
