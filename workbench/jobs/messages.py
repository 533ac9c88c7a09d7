"""The messages between the scheduler and its executor processes."""

from dataclasses import dataclass
from typing import Any, Literal

from meshwb.workbench.workspace.db.library import MeshInfo
from meshwb.workbench.workspace.db.runs import Item, ItemState, Run
from meshwb.workbench.workspace.results import StoredResult

CPU = "cpu"

PROBE = "probe"
"""The name of a stage without items, which tests a GPU and replies with its `DeviceCapacity`."""


@dataclass(frozen=True)
class DeviceCapacity:
    """How much work a device can take at once."""

    batch: int = 1
    """The number of meshes that it attacks at once."""
    measured: bool = True
    """False for a GPU that has to be probed before it gets work."""


@dataclass(frozen=True)
class StageRequest:
    """A request to take some items, all of one run, through one stage."""

    stage: str
    run: Run
    items: list[Item]
    payloads: list[bytes]
    """Each item's pickled output from its previous stage. Empty for a first stage."""
    device: str
    threads: int


@dataclass(frozen=True)
class NextStage:
    """A stage's reply that its item needs another stage."""

    stage: str
    payload: Any
    """The next stage's input. The executor pickles it, so the scheduler need not import torch."""


@dataclass(frozen=True)
class ItemResult:
    """A stage's reply that its item has ended, with or without a result."""

    state: ItemState
    cause: str | None = None
    result: StoredResult | None = None
    remarks: tuple[str, ...] = ()
    """Lines for the run's log."""
    findings: MeshInfo | None = None
    stamp: str | None = None
    """The size and modification time of the file that `findings` describe."""


@dataclass(frozen=True)
class BatchFailure:
    """The reply that a request has failed for all of its items."""

    kind: Literal[
        "error", "memory", "busy", "unsupported", "cuda", "crash", "kill", "dependency", "storage"
    ]
    """See `DeviceFault` for a GPU's kinds. The last two stop the run, as every item would fail."""
    cause: str
    trace: str | None = None
    """The traceback of an unexpected error, for the worker's log."""

    @property
    def needs_new_process(self) -> bool:
        """Whether the process's CUDA context may be unusable from now on."""
        return self.kind in ("busy", "unsupported", "cuda") or "CUDA" in self.cause


Reply = list[NextStage | ItemResult] | BatchFailure | DeviceCapacity


def storage_failure(run: Run, error: OSError) -> BatchFailure:
    """Describe an error in writing a run's outputs, with advice on how to continue."""
    place = error.filename or "the workspace or the --out folder"
    advice = f"once that is fixed, `meshwb retry {run.id}` continues"
    return BatchFailure("storage", f"cannot write to {place}: {error.strerror or error}; {advice}")
