"""Adding folders, archives and public data sets to the library."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock

from meshwb.core.datasets.archives import archive_stem, is_archive, unpack
from meshwb.core.datasets.public import PUBLIC_DATASETS, download
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.io.user_files import expand_home, naming_errors
from meshwb.workbench.workspace.db.library import Source
from meshwb.workbench.workspace.library import add_source, list_sources, remove_source
from meshwb.workbench.workspace.store import Workspace

ProgressCallback = Callable[[str, int, int | None], None]
"""Called with the current activity, the bytes done, and the total bytes if they are known."""


def _ignore_progress(*_: object) -> None:
    pass


def add_dataset(
    workspace: Workspace,
    path: Path,
    name: str | None = None,
    on_progress: ProgressCallback = _ignore_progress,
) -> Source:
    """Add a folder or mesh file in place, or unpack an archive into the workspace and add that."""
    path = expand_home(path)
    with naming_errors(path):
        path.stat()
    if not is_archive(path):
        return add_source(workspace, path, name)
    name = name or archive_stem(path)
    with _staging_folder(workspace, name) as meshes:
        unpack(path, meshes, partial(on_progress, "unpacking"))
        if not any(meshes.iterdir()):
            raise InputError(path, "holds no mesh files or point clouds")
    return add_source(workspace, workspace.datasets / name, name)


def download_dataset(
    workspace: Workspace,
    name: str,
    url: str | None = None,
    on_progress: ProgressCallback = _ignore_progress,
) -> Source:
    """Download a public data set unless the workspace has it, verify it, and add it."""
    name = name.lower()
    if not (public := PUBLIC_DATASETS.get(name)):
        raise InputError(name, f"not a public data set; choose from {', '.join(PUBLIC_DATASETS)}")
    url = url or public.url
    folder = workspace.datasets / name
    if folder.exists():
        with naming_errors(folder):
            public.check(folder)
        return add_source(workspace, folder, name)
    with _staging_folder(workspace, name) as meshes:
        archive = meshes.with_name(".archive")
        try:
            download(url, archive, partial(on_progress, "downloading"))
            unpack(archive, meshes, partial(on_progress, "unpacking"), public.wanted)
            public.check(meshes)
        except MeshwbError as error:
            cause = error.cause if isinstance(error, InputError) else error
            raise MeshwbError(
                f"could not get {name} from {url}: {cause}\nNothing was added. Fetch it some other "
                f"way, then run: meshwb data add ARCHIVE_OR_FOLDER --name {name}"
            ) from error
    return add_source(workspace, folder, name)


def remove_dataset(workspace: Workspace, name: str, delete: bool = False) -> Path | None:
    """Remove a data set from the library, and return where its files still are, if anywhere.

    `delete` also deletes a copy that the workspace unpacked. A user's own folder is never deleted.
    """
    path = next((source.path for source in list_sources(workspace) if source.name == name), None)
    if delete and path and path.parent != workspace.datasets.resolve():
        raise InputError(name, f"its files in {path} are not the workspace's to delete")
    remove_source(workspace, name)
    if delete and path and path.exists():
        shutil.rmtree(path)
    return None if delete else path


@contextmanager
def _staging_folder(workspace: Workspace, name: str) -> Iterator[Path]:
    """Yield an empty folder that becomes the data set's if the block ends without error."""
    if "/" in name or name.startswith(".") or not name.strip():
        raise InputError(
            name, "a data set's name cannot be empty, hold a slash or start with a dot"
        )
    folder = workspace.datasets / name
    staging = workspace.datasets / ".unfinished"
    with FileLock(workspace.datasets / ".lock"):
        if any(source.name == name for source in list_sources(workspace)):
            raise InputError(name, "is already a data set: remove it, or choose another --name")
        if folder.exists():
            raise InputError(name, f"is already unpacked in {folder}: add that folder instead")
        shutil.rmtree(staging, ignore_errors=True)  # A killed command may have left it.
        try:
            (staging / name).mkdir(parents=True)
            yield staging / name
            (staging / name).rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
