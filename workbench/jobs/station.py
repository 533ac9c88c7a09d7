"""One machine's share of the work: what it has room for, and which process does what next."""

import math
import time
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from meshwb.workbench.jobs.machines import Machine
from meshwb.workbench.jobs.messages import CPU, FIRST_STAGE, ON_DEVICE, Order, Stage
from meshwb.workbench.jobs.processes import Process
from meshwb.workbench.jobs.queue import Item, Run

BATCH_PATIENCE = 5.0
"""Seconds for which an idle GPU waits for its batch to fill."""
CORES_A_PROCESS = 4
"""A GPU gets no more processes than it has so many cores to feed each."""
MOST_HELD = 2**30
"""Bytes of prepared meshes that may wait for a GPU, which bounds a batch of large scans."""


@dataclass(eq=False)
class Job:
    """An item that this worker has claimed. It goes through all its stages on one machine."""

    run: Run
    item: Item
    device: str
    stage: Stage
    most_in_batch: int
    load: bytes | None = None
    process: Process | None = None
    since: float = field(default_factory=time.monotonic)
    """When it began to wait, or to be worked on."""

    @property
    def lane(self) -> str:
        """The device of its present stage."""
        return self.device if self.stage in ON_DEVICE else CPU


class Station:
    """Keeps a process on each of a machine's cores, and a few on each GPU that a run may use.

    One survey at a time is let in beyond the cores, so that the library answers while they are
    all busy.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.processes: list[Process] = []
        self.jobs: list[Job] = []
        self.batch_caps: dict[tuple[int, str], int] = {}
        """By run and device, the batch size that is left after running out of memory."""
        self._gpus = [name for name in machine.devices if name != CPU]

    def devices_for(self, run: Run) -> list[str]:
        asked = getattr(run.spec, "device", CPU)
        if asked == "auto":
            return self._gpus or [CPU]
        if asked == "cuda":
            return self._gpus
        return [asked] if asked in self.machine.devices else []

    # Taking on work

    def choose(self, runs: Sequence[Run]) -> tuple[Run, str] | None:
        """The first of `runs` that there is room for, and the least busy device that it may use."""
        ahead = {gpu: self._ahead(gpu) for gpu in self._gpus}
        for run in runs:
            stage = FIRST_STAGE[run.kind]
            devices = [
                device
                for device in self.devices_for(run)
                if device == CPU or self._gpu_has_room(run, device, ahead[device])
            ]
            if devices:
                device = min(devices, key=lambda name: len(ahead.get(name, ())))
                if self._cores_for(stage, device) <= self._free_cores(self.jobs):
                    return run, device
                break  # later runs wait too, or a training would never get all the cores
        survey = next((run for run in runs if run.kind == "survey"), None)
        surveying = any(job.stage == "survey" for job in self.jobs)
        return (survey, CPU) if survey and not surveying else None

    def take(self, run: Run, item: Item, device: str) -> None:
        batch = self.machine.devices[device].batch
        self.jobs.append(Job(run, item, device, FIRST_STAGE[run.kind], batch))
        if device != CPU:
            batches = math.ceil(len(self._ahead(device)) / batch)
            started = sum(each.device == device for each in self.processes)
            if started < min(batches, self._most_processes(run, device)):
                self._start(device)  # so that it is ready when its batch is

    def _ahead(self, gpu: str) -> list[Job]:
        return [job for job in self.jobs if job.device == gpu and job.stage != "judge"]

    def _most_processes(self, run: Run, gpu: str) -> int:
        """A run that has been out of memory there gets the GPU to one process."""
        fed = self.machine.cores // (CORES_A_PROCESS * len(self._gpus))
        room = 1 if (run.id, gpu) in self.batch_caps else self.machine.devices[gpu].processes
        return max(1, min(fed, room))

    def _gpu_has_room(self, run: Run, device: str, ahead: Sequence[Job]) -> bool:
        """Whether less than the batches in hand and the next one are claimed."""
        batches = self._most_processes(run, device) + 1
        if len(ahead) >= batches * self.machine.devices[device].batch:
            return False
        if FIRST_STAGE[run.kind] == "train" or any(job.stage == "train" for job in ahead):
            return not ahead
        runs = {run.id, *(job.run.id for job in ahead)}
        return len(runs) <= 2 and sum(len(job.load or b"") for job in ahead) < MOST_HELD

    def _cores_for(self, stage: Stage, device: str) -> int:
        if stage in ON_DEVICE and device != CPU:
            return 0
        return self.machine.cores if stage == "train" else 1

    def _free_cores(self, jobs: list[Job]) -> int:
        taken = sum(self._cores_for(job.stage, job.device) for job in jobs)
        return self.machine.cores - taken + any(job.stage == "survey" for job in jobs)

    # Handing it to processes

    def dispatch(self, unclaimed: Container[int]) -> None:
        """Send what can be sent. `unclaimed` are the runs that may have more items to come."""
        at_work = [job for job in self.jobs if job.process]
        free, tried = self._free_cores(at_work), set()
        busy = Counter({job.process: job.lane for job in at_work}.values())
        for job in self.jobs:
            if job.process:
                continue
            if job.stage == "survey":
                self._send([job], threads=1)
            elif job.lane == CPU:
                if (needed := self._cores_for(job.stage, CPU)) <= free:
                    self._send([job], threads=needed)
                    free -= needed
            elif (job.run.id, job.lane) not in tried:
                room = busy[job.lane] < self._most_processes(job.run, job.lane)
                if room and (batch := self._batch(job, job.run.id in unclaimed)):
                    on_gpus = sum(each.device != CPU for each in self.processes)
                    self._send(batch, threads=max(1, self.machine.cores // max(1, on_gpus)))
                    busy[job.lane] += 1
                else:
                    tried.add((job.run.id, job.lane))

    def _batch(self, first: Job, more_to_claim: bool) -> list[Job]:
        """The jobs to send with `first`, or none while it pays to wait for more."""
        key, size = (first.run.id, first.device), first.most_in_batch
        size = min(size, self.batch_caps.get(key, size))
        kin = [job for job in self.jobs if (job.run.id, job.device) == key]
        batch = [job for job in kin if job.stage == first.stage and not job.process][:size]
        more = more_to_claim or any(job.stage == "prepare" for job in kin)
        filling = first.stage == "attack" and len(batch) < size and more
        return [] if filling and time.monotonic() - first.since < BATCH_PATIENCE else batch

    def _send(self, batch: list[Job], threads: int) -> None:
        first, busy = batch[0], {job.process for job in self.jobs}
        idle = (each for each in self.processes if each.device == first.lane and each not in busy)
        process = next(idle, None) or self._start(first.lane)
        for job in batch:
            job.process, job.since = process, time.monotonic()
        items, loads = [job.item for job in batch], [job.load for job in batch if job.load]
        process.send(Order(first.stage, first.run, items, loads, first.lane, threads))

    def _start(self, device: str) -> Process:
        self.processes.append(self.machine.start(device))
        return self.processes[-1]

    def retire(self, retired: Container[Process | None]) -> list[int | None]:
        """End these processes, and give their exit statuses."""
        gone = [process for process in self.processes if process in retired]
        self.processes = [process for process in self.processes if process not in retired]
        return self.machine.stop(gone) if gone else []
