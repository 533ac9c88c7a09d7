"""The base class of the kinds of run, and the description of a stage."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from meshwb.core.datasets.folders import DatasetEntry
from meshwb.core.io.user_files import file_digest
from meshwb.workbench.jobs.dependencies import check_defense, check_victim
from meshwb.workbench.jobs.messages import ItemResult
from meshwb.workbench.planning.artifacts import pin_artifact
from meshwb.workbench.specs.base import DefendedSpec, RunSpec
from meshwb.workbench.specs.runs import Spec
from meshwb.workbench.workspace.db.runs import Item, Run
from meshwb.workbench.workspace.models import VictimFile
from meshwb.workbench.workspace.store import Workspace

SpecT = TypeVar("SpecT", bound=RunSpec)
DefendedSpecT = TypeVar("DefendedSpecT", bound=DefendedSpec)


@dataclass(frozen=True)
class Stage:
    """One step in the work on an item, which a single executor process carries out.

    Its function takes a `StageContext`, the `Item` and, unless the stage is the first, the previous
    stage's payload. It returns a `NextStage` or an `ItemResult`.
    """

    name: str
    function: str
    """`module:function` within `jobs.stages`. It is a string because that module imports torch."""
    on_device: bool = False
    """Whether it runs on the run's device. Other stages use a CPU core, so a GPU never waits."""
    batched: bool = False
    """Whether its function takes lists of items and payloads, and returns a list."""
    exclusive: bool = False
    """Whether it needs a whole GPU, or all of a machine's cores, as a training does."""

    def load_function(self) -> Callable[..., Any]:
        """Import the stage's function. Only executor processes do so."""
        function: Callable[..., Any] = pkgutil.resolve_name(
            f"meshwb.workbench.jobs.stages.{self.function}"
        )
        return function


class RunKind(Generic[SpecT]):
    """How the runs with one class of specification are queued, executed and delivered."""

    stages: ClassVar[tuple[Stage, ...]]
    """In order. An item starts with `first_stage`, and may skip later ones or end early."""
    interactive: ClassVar[bool] = False
    """Whether a screen waits for it. It then runs locally, in a process beyond the cores' count."""

    def find_stage(self, name: str) -> Stage:
        """Return the stage with this name."""
        return {stage.name: stage for stage in self.stages}[name]

    def first_stage(self, run: Run) -> Stage:
        """Return the stage with which the run's pending items start."""
        return self.stages[0]

    def needs_device_from(self, stage: Stage) -> bool:
        """Return whether this stage or a later one runs on the run's device."""
        return any(later.on_device for later in self.stages[self.stages.index(stage) :])

    def max_group(self, item: Item) -> int:
        """Return how many items like this one a core may take in a single request.

        A group is claimed in one transaction and ended in another, which matters for items that
        take milliseconds. Only an interactive kind whose stages are batched may have groups.
        """
        return 1

    def make_items(
        self, spec: SpecT, victim: VictimFile | None, entries: Sequence[DatasetEntry]
    ) -> Sequence[DatasetEntry]:
        """Return one entry for each item of a new run, given the meshes of its plan."""
        return entries

    def make_next_items(
        self, workspace: Workspace, run: Run, spec: SpecT
    ) -> Sequence[DatasetEntry]:
        """Return entries for further items, now that all of the run's items have ended.

        They are added in the transaction that ends the last item, so the run never looks finished.
        """
        return ()

    def bind_artifacts(self, workspace: Workspace, spec: SpecT, victim: VictimFile | None) -> SpecT:
        """Fill in each missing artifact for which a file or a producer exists.

        See `planning.artifacts`.
        """
        return spec

    def plan_producer(
        self, workspace: Workspace, spec: SpecT, victim: VictimFile | None
    ) -> Spec | None:
        """Return a run that would make an artifact which is still missing, or None if none is."""
        return None

    def receive_artifact(self, spec: SpecT, field: str, path: Path) -> SpecT:
        """Return `spec` with the finished file of an artifact that it was waiting for."""
        return pin_artifact(spec, field, path, file_digest(path))

    def inherit(self, spec: SpecT, awaited: Any) -> SpecT:
        """Return `spec` after the specification of the run that it waits for has been updated."""
        return spec

    def check_dependencies(self, run: Run, spec: SpecT) -> None:
        """Raise `InputError` if something that the run was queued with is gone or has changed."""
        check_victim(run)

    def deliver(self, workspace: Workspace, run: Run, spec: SpecT, result: ItemResult) -> None:
        """Put a finished item's output where the user expects it.

        The worker calls this before it records the item. A crash between the two repeats the
        call, so it must be idempotent.
        """

    def record(
        self, workspace: Workspace, run: Run, spec: SpecT, item: Item, result: ItemResult
    ) -> None:
        """Write anything else to the database, in the transaction that ends the item."""


class DefendedKind(RunKind[DefendedSpecT]):
    """The base class of the kinds whose victim may have a defence in front of it."""

    def check_dependencies(self, run: Run, spec: DefendedSpecT) -> None:
        """Check the victim and the defence."""
        super().check_dependencies(run, spec)
        check_defense(spec)
