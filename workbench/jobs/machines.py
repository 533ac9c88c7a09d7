"""What the scheduler asks of a machine, and this one's answer. A cluster's are in `cluster/`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import psutil

from meshwb.core.errors import MeshwbError
from meshwb.workbench.jobs.messages import CPU, Room
from meshwb.workbench.jobs.processes import (
    STARTS,
    LocalProcess,
    Process,
    start_fork_server,
    stop,
)
from meshwb.workbench.workspace.store import Workspace


class Machine(Protocol):
    @property
    def cores(self) -> int: ...

    @property
    def devices(self) -> Mapping[str, Room]: ...

    def start(self, device: str) -> Process: ...

    def stop(self, processes: Sequence[Process]) -> list[int | None]:
        """End those that live, and give each one's exit status where it is known."""

    def memory(self) -> Mapping[str, int]:
        """The devices in use, and the bytes used on each."""


class Cluster(Protocol):
    def machines(self) -> Sequence[Machine]:
        """Those that can take work now, or `ClusterLostError`."""


class ClusterLostError(MeshwbError):
    """The cluster cannot be reached, through no fault of any run."""


@dataclass(eq=False)
class LocalMachine:
    workspace: Workspace
    cores: int
    devices: Mapping[str, Room]
    _processes: dict[Process, LocalProcess] = field(default_factory=dict)

    def start(self, device: str) -> Process:
        start_fork_server()
        process = LocalProcess(self.workspace, device)
        self._processes[process] = process
        return process

    def stop(self, processes: Sequence[Process]) -> list[int | None]:
        return stop([self._processes.pop(process) for process in processes])

    def memory(self) -> Mapping[str, int]:
        return memory_in_use(self._processes.values())


def find_devices(workspace: Workspace) -> dict[str, Room]:
    """This machine's devices, from a process that has torch."""
    for _ in range(STARTS):
        process = LocalProcess(workspace, CPU)
        process.send(None)
        devices: dict[str, Room] | None = process.receive()
        process.connection.close()
        if devices:
            return devices
    raise MeshwbError("the worker's processes die as they start; see `meshwb doctor`")


def memory_in_use(processes: Iterable[LocalProcess]) -> dict[str, int]:
    """Bytes on each device of `processes`. The CPU's are of this process and all below it."""
    worker, memory = psutil.Process(), 0
    for process in (worker, *worker.children(recursive=True)):
        with suppress(psutil.Error):
            use = process.memory_full_info()
            memory += getattr(use, "pss", use.rss)  # forked processes share most of their pages
    used: Counter[str] = Counter()
    for each in processes:
        used[each.device] += each.device_memory.value
    return dict(used) | {CPU: memory}
