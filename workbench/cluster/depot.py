"""The home's end of the traffic in files."""

import threading
from collections.abc import Iterator
from pathlib import Path

from meshwb.core.data.atomic import sync
from meshwb.core.data.source import blaming
from meshwb.core.errors import InputError
from meshwb.workbench.cluster.calls import Call
from meshwb.workbench.cluster.parcels import Arrival, Parcel, pack, stamp_of
from meshwb.workbench.workspace.store import Workspace, make_in_run


class Depot:
    """Serves one order of one process, which has one file or folder under way at a time."""

    def __init__(self, workspace: Workspace, run_id: int) -> None:
        self._workspace = workspace
        self._staging = workspace.run_folder(run_id) / "unfinished"
        self._leaving: Iterator[Parcel] = iter(())
        self._arriving: Arrival | None = None
        self._lock, self._closed = threading.Lock(), False

    def serve(self, call: Call) -> object:
        """The answer, which may be an error for the process to raise."""
        with self._lock:
            if self._closed:
                raise EOFError
            try:
                return call.on(self)
            except (InputError, OSError) as error:
                self._end_arrival()  # or the next file would be added to this one's remains
                return error

    def close(self) -> None:
        """From here on it writes nothing, so the order's items may go to another process."""
        with self._lock:
            self._closed = True
            self._end_arrival()

    def offer(self, path: Path, known: str | None) -> tuple[str | None, Parcel | None]:
        """A path's stamp and, unless that is the `known` one or None, its first parcel."""
        with blaming(path):
            if (stamp := stamp_of(path)) in (None, known):
                return stamp, None
        if not (path.is_file() or path.is_dir()):
            raise InputError(path, "not a plain file")
        self._leaving = pack(path)
        return stamp, self.more(path)

    def more(self, path: Path) -> Parcel:
        with blaming(path):
            return next(self._leaving)

    def take(self, name: Path, parcel: Parcel) -> str | None:
        """Add to `name` in the workspace. With the last parcel it appears: here is its stamp."""
        if not self._arriving:
            make_in_run(self._staging)
            self._arriving = Arrival(self._staging)
        self._arriving.add(parcel)
        if not parcel.last:
            return None
        destination = self._workspace.root / name
        destination.parent.mkdir(parents=True, exist_ok=True)
        self._arriving.sync()
        self._arriving.place(destination)
        sync(destination.parent)  # the database is about to say that a result exists
        self._end_arrival()
        return stamp_of(destination)

    def _end_arrival(self) -> None:
        if self._arriving:
            self._arriving.close()
        self._arriving = None
