"""The context of a stage: its run and device, and the models that the run was queued with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar, cast

import torch

from meshwb.core.errors import MeshwbError
from meshwb.core.io.user_files import file_digest
from meshwb.core.protocol.pipeline import VictimPipeline
from meshwb.core.victims.base import Victim
from meshwb.core.victims.point_cloud import Defense
from meshwb.models.cards import read_card
from meshwb.models.custom import OwnVictim
from meshwb.models.defenses.loading import apply_defense
from meshwb.models.loading import load_victim
from meshwb.workbench.jobs.dependencies import check_file
from meshwb.workbench.plugins.loading import (
    load_hardened_module,
    load_plugin_defense,
    load_plugin_victim,
)
from meshwb.workbench.plugins.pinning import StaleError
from meshwb.workbench.plugins.registry import VICTIM_SUFFIX
from meshwb.workbench.specs.base import DefendedSpec, PinnedFile, RunSpec
from meshwb.workbench.workspace.db.runs import Run
from meshwb.workbench.workspace.store import Workspace

SpecT = TypeVar("SpecT", bound=RunSpec, covariant=True)


class DependencyError(MeshwbError):
    """A model, attack or defence that the run needs is unavailable, which stops the whole run."""


@contextmanager
def stops_run(path: Path | str) -> Iterator[None]:
    """Turn an error in loading `path` into one that stops the run, instead of failing one item."""
    try:
        yield
    except StaleError:
        raise
    except OSError as error:
        raise DependencyError(f"{path}: cannot be read: {error.strerror or error}") from error
    except MeshwbError as error:
        raise DependencyError(str(error)) from error


@lru_cache(8)
def load_pinned_victim(path: Path, digest: str, device: str) -> Victim:
    """Load a checkpoint or a plug-in's victim, which must still have this digest."""
    if module := load_pinned_module(path, digest):
        with stops_run(path):
            return module.on(torch.device(device))
    with stops_run(path):
        return load_victim(path, device)


def load_pinned_module(path: Path, digest: str | None) -> OwnVictim | None:
    """Load a plug-in's victim or a hardened copy of one. Return None for any other checkpoint."""
    with stops_run(path):
        if path.suffix == VICTIM_SUFFIX:
            return load_plugin_victim(path.stem, digest)
        check_file(path, digest)
        return load_hardened_module(path) if read_card(path).architecture == "module" else None


def load_pinned_defense(
    text: str, file: PinnedFile | None, workspace: Workspace | None
) -> str | Defense:
    """Return a plug-in's defence, or a built-in one's text with the local path of its weights."""
    if file is None:
        return text
    if file.path not in text:
        return load_plugin_defense(text, file.digest)
    weights = workspace.fetch(file.path) if workspace else Path(file.path)
    check_file(weights, file.digest)
    return text.replace(file.path, str(weights))


@dataclass(frozen=True)
class StageContext(Generic[SpecT]):
    """What every stage function is given. `workspace` may be a cluster node's mirror."""

    workspace: Workspace
    run: Run
    device: str

    @property
    def spec(self) -> SpecT:
        """The run's specification, whose class follows from the kind that the stage belongs to."""
        return cast(SpecT, self.run.spec)

    @property
    def victim_file(self) -> Path:
        """The local path of the victim's checkpoint, or the address of a plug-in's victim."""
        assert self.run.victim_path
        path = Path(self.run.victim_path)
        with stops_run(path):
            return path if path.suffix == VICTIM_SUFFIX else self.workspace.fetch(path)

    @property
    def victim(self) -> Victim:
        """The undefended victim, on this stage's device."""
        return load_pinned_victim(self.victim_file, self.run.victim_digest, self.device)

    def load_pipeline(self: "StageContext[DefendedSpec]") -> VictimPipeline:
        """Put the run's defence, transformations and scanner in front of its victim."""
        spec = self.spec
        victim = self.victim
        if not spec.defense:
            return VictimPipeline.from_conditions(victim, spec.conditions)
        with stops_run(spec.defense):
            defense = load_pinned_defense(spec.defense, spec.defense_file, self.workspace)
            return VictimPipeline.from_conditions(
                victim, spec.conditions, apply_defense(victim, defense)
            )

    def fetch_artifact(self, file: PinnedFile) -> tuple[Path, str]:
        """Return the local path and the digest of a model file that the run needs.

        The digest is normally pinned before the run starts. Runs that were stored by earlier
        releases may lack it, and take the file as it is now.
        """
        if file.digest and file.path.endswith(VICTIM_SUFFIX):
            return Path(file.path), file.digest
        with stops_run(file.path):
            path = self.workspace.fetch(file.path)
            if not path.exists() and self.spec.after:
                raise DependencyError(
                    f"run {self.spec.after} did not make the model {path.stem}, which this run "
                    f"needs; `meshwb retry {self.run.id}` tries both again"
                )
            return path, file.digest or file_digest(path)
