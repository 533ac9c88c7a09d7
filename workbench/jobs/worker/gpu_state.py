"""What the scheduler has learned about one GPU: its capacity, and how each run has fared on it."""

from dataclasses import dataclass, field
from typing import Literal

from meshwb.workbench.jobs.messages import DeviceCapacity


@dataclass
class RunOnGpu:
    """One run's record on one GPU. It is dropped when the run ends, stops or is paused."""

    max_batch: int | None = None
    """The batch size that is left after running out of memory."""
    last_outcome: Literal["success", "failure"] | None = None
    """Which came last: a batch that succeeded, or an item that failed on its own."""
    retired_because: str | None = None
    """Why the run no longer uses this GPU."""


@dataclass
class GpuState:
    """One GPU's state, for as long as its machine takes work."""

    capacity: DeviceCapacity
    runs: dict[int, RunOnGpu] = field(default_factory=dict)

    def add_run(self, run_id: int) -> None:
        """Begin a run's record, unless it has one."""
        self.runs.setdefault(run_id, RunOnGpu())

    def retired_because(self, run_id: int) -> str | None:
        """Return why a run no longer uses this GPU, or None if it may."""
        return self.runs[run_id].retired_because if run_id in self.runs else None

    def max_batch(self, run_id: int) -> int:
        """Return the number of a run's meshes that may be attacked at once."""
        reduced = self.runs[run_id].max_batch if run_id in self.runs else None
        return min(self.capacity.batch, reduced or self.capacity.batch)
