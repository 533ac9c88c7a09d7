"""A workspace: one private folder with a database and plain files."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from platformdirs import user_data_path

from meshwb.core.errors import InputError
from meshwb.core.io.user_files import expand_home
from meshwb.workbench.versioning import check_format, file_stamp
from meshwb.workbench.workspace.db.connection import Database

FORMAT = 1
"""The version of the database's schema, stored in the database."""
DATABASE_FILE = "meshwb.sqlite"
FOLDERS = ("runs", "models", "datasets", "prepared", "sessions", "worker")
"""The folders in a workspace's root."""
_CHOOSE_ANOTHER = "name a writable folder with --workspace or MESHWB_WORKSPACE"


def make_run_subfolder(folder: Path) -> None:
    """Create a subfolder of a run's folder, and the run's folder, but no folder above it.

    Work in progress must not bring back a workspace that was deleted.
    """
    folder.parent.mkdir(exist_ok=True)
    folder.mkdir(exist_ok=True)


class Workspace:
    """The folder that holds a user's runs, models and library. Threads and processes share it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.database = root / DATABASE_FILE
        self.runs = root / "runs"
        self.models = root / "models"
        self.datasets = root / "datasets"
        self.prepared = root / "prepared"
        self.sessions = root / "sessions"
        self.worker = root / "worker"
        self.disk_full_flag = self.worker / "disk-full"
        """An empty file, which needs no space, that exists while the queue waits for free space."""
        self.db = Database(self.database)

    def __reduce__(self) -> tuple[type["Workspace"], tuple[Path]]:
        return Workspace, (self.root,)

    @classmethod
    def open(cls, path: Path | None = None) -> "Workspace":
        """Open the workspace at `path`, else at $MESHWB_WORKSPACE, else the user's default one.

        A missing workspace is created.
        """
        chosen = path or os.environ.get("MESHWB_WORKSPACE") or _find_default_root()
        workspace = cls(expand_home(chosen).resolve())
        try:
            workspace._create()
        except OSError as error:
            cause = f"cannot be a workspace: {error.strerror}; {_CHOOSE_ANOTHER}"
            raise InputError(workspace.root, cause) from error
        return workspace

    def _create(self) -> None:
        if not self.database.exists():
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            present = {path.name for path in self.root.iterdir()}
            if not present:
                self.root.chmod(0o700)
            taken = present.intersection(FOLDERS)
            if taken and not self.database.exists():  # Another process may just have created it.
                raise InputError(
                    self.root, f"is no workspace, yet has a '{min(taken)}': choose another folder"
                )
            # Closing a file drops the process's locks on it, so only a new one is ever opened.
            with suppress(FileExistsError):
                self.database.touch(0o600, exist_ok=False)
        found = self.db.read_format()
        check_format(self.root, found, FORMAT)
        if not found:
            self.db.create_schema(FORMAT)
        if os.access(self.root, os.W_OK):
            for name in FOLDERS:
                (self.root / name).mkdir(0o700, exist_ok=True)

    def run_folder(self, run_id: int) -> Path:
        """Return the folder of a run's log, results and checkpoints."""
        return self.runs / str(run_id)

    def result_folder(self, run_id: int, name: str) -> Path:
        """Return the folder of the result for the mesh called `name`."""
        return self.run_folder(run_id) / "results" / name

    def fetch(self, path: str | Path) -> Path:
        """Return a local path for a file or folder. A cluster node overrides this to copy it."""
        return Path(path)

    def stamp(self, path: str | Path) -> str | None:
        """Return the `file_stamp` of an original file, even where `fetch` returns a copy."""
        return file_stamp(path)

    def keep(self, path: Path) -> None:
        """Declare that a new file or folder must persist. A cluster node uploads it."""

    def restore_paths(self, text: str) -> str:
        """Replace the paths that `fetch` returned with their originals, in a path or a message."""
        return text

    def transaction(self) -> AbstractContextManager[None]:
        """Make the database reads and changes inside a `with` block one atomic step."""
        return self.db.transaction()

    def revision(self) -> int:
        """Return a number that changes whenever the database or `disk_full_flag` does."""
        revision = self.db.revision()
        return -revision if self.disk_full_flag.exists() else revision


def _find_default_root() -> Path:
    try:
        return user_data_path("meshwb")
    except RuntimeError as error:
        raise InputError("workspace", f"this user has no home folder; {_CHOOSE_ANOTHER}") from error
