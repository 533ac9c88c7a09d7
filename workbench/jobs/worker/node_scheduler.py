"""Scheduling on one machine: how many items it can take, and which process runs which stage."""

import time
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from meshwb.workbench.jobs.kinds.base import Stage
from meshwb.workbench.jobs.kinds.registry import KINDS
from meshwb.workbench.jobs.messages import CPU, PROBE, DeviceCapacity, StageRequest
from meshwb.workbench.jobs.worker.gpu_state import GpuState
from meshwb.workbench.jobs.worker.machines import Machine
from meshwb.workbench.jobs.worker.pool import Process
from meshwb.workbench.workspace.db.runs import Item, Run

BATCH_FILL_SECONDS = 5.0
"""Seconds for which an idle GPU waits for its batch to fill."""
MAX_GPU_BATCHES = 2
"""A GPU takes items for so many batches: the one that it attacks, and the next."""
MAX_PREFETCH_BYTES = 2**30
"""Bytes of prepared meshes that may wait for a GPU, which bounds a batch of large scans."""


def first_stage(run: Run) -> Stage:
    """Return the stage with which each of a run's items starts."""
    return KINDS[run.kind].first_stage(run)


def is_interactive(run: Run) -> bool:
    """Return whether a screen waits for this run, which therefore runs locally and at once."""
    return KINDS[run.kind].interactive


@dataclass(eq=False)
class Job:
    """An item that this worker has claimed. It goes through all its stages on one machine."""

    run: Run
    item: Item
    device: str
    """The device for those of its stages that use one."""
    stage: Stage
    group: object = field(default_factory=object)
    """Shared by the jobs that were claimed together, which take one core and one request."""
    max_batch: int | None = None
    """The largest batch that it may join, once a batch that held it has failed."""
    payload: bytes | None = None
    """The pickled output of its previous stage."""
    process: Process | None = None
    since: float = field(default_factory=time.monotonic)
    """When it began to wait, or to be worked on."""
    batch_size: int = 1
    """How many jobs shared its last request, and so the time that this took."""

    @property
    def stage_device(self) -> str:
        """The device on which its present stage runs."""
        return self.device if self.stage.on_device else CPU

    @property
    def needs_gpu(self) -> bool:
        """Whether its present stage or a later one runs on a GPU."""
        return self.device != CPU and KINDS[self.run.kind].needs_device_from(self.stage)


class NodeScheduler:
    """Schedules one machine, with a process for each core and one for each GPU in use.

    One interactive job may run in addition, so that the library answers while all cores are busy.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.processes: list[Process] = []
        self.jobs: list[Job] = []
        self.gpus = {
            name: GpuState(capacity) for name, capacity in machine.devices.items() if name != CPU
        }
        self.probes: dict[Process, Run] = {}
        """The processes that are testing their GPU, each with the run that waits for it."""

    def devices_for(self, run: Run) -> list[str]:
        """List the devices that a run may use here, without the GPUs that were retired for it."""
        requested = run.spec.requested_device
        if requested == CPU:
            return [CPU]
        usable = [name for name, gpu in self.gpus.items() if not gpu.retired_because(run.id)]
        if requested == "auto":
            return usable or [CPU]
        return [name for name in usable if requested in ("cuda", name)]

    def forget_runs(self, run_ids: Container[int]) -> None:
        """Drop what is known of these runs, so that they try every GPU again if they go on."""
        self.stop_processes([each for each, run in self.probes.items() if run.id in run_ids])
        for gpu in self.gpus.values():
            for run_id in [run_id for run_id in gpu.runs if run_id in run_ids]:
                del gpu.runs[run_id]

    # Accepting items

    def choose_run(self, runs: Sequence[Run]) -> tuple[Run, str] | None:
        """Pick the first run that there is capacity for, and the least busy device it may use."""
        queued = {gpu: self._jobs_needing(gpu) for gpu in self.gpus}
        for run in runs:
            stage = first_stage(run)
            devices = [
                device
                for device in self.devices_for(run)
                if device == CPU or self._gpu_has_capacity(run, device, queued[device])
            ]
            if devices:
                device = min(devices, key=lambda name: len(queued.get(name, ())))
                if self._cores_for(stage, device) <= self._free_cores(self.jobs):
                    return run, device
                break  # later runs wait too, or a training would never get all the cores
        if any(is_interactive(job.run) for job in self.jobs):
            return None
        return next(((run, CPU) for run in runs if is_interactive(run)), None)

    def accept(self, run: Run, items: Sequence[Item], device: str) -> None:
        """Add a claimed group, and start its GPU's process early, if there is none yet."""
        group = object()
        self.jobs += [Job(run, item, device, first_stage(run), group) for item in items]
        if device == CPU:
            return
        gpu = self.gpus[device]
        queued = len(self._jobs_needing(device))
        if run.id not in gpu.runs and queued == 1:
            gpu.capacity = self.machine.devices[device]  # free memory is to be measured again
        gpu.add_run(run.id)
        if not self._processes_on(device):
            self._start(device)

    def _jobs_needing(self, device: str) -> list[Job]:
        return [job for job in self.jobs if job.device == device and job.needs_gpu]

    def _gpu_has_capacity(self, run: Run, device: str, queued: Sequence[Job]) -> bool:
        """Whether the GPU may take another item of this run."""
        if len(queued) >= MAX_GPU_BATCHES * self.gpus[device].capacity.batch:
            return False
        if first_stage(run).exclusive or any(job.stage.exclusive for job in queued):
            return not queued
        runs = {run.id, *(job.run.id for job in queued)}
        prefetched = sum(len(job.payload or b"") for job in queued)
        return len(runs) <= 2 and prefetched < MAX_PREFETCH_BYTES

    def _cores_for(self, stage: Stage, device: str) -> int:
        if stage.on_device and device != CPU:
            return 0
        return self.machine.cores if stage.exclusive else 1

    def _free_cores(self, jobs: list[Job]) -> int:
        groups = {job.group: job for job in jobs}
        taken = sum(self._cores_for(job.stage, job.device) for job in groups.values())
        extra = 1 if any(is_interactive(job.run) for job in jobs) else 0
        return self.machine.cores + extra - taken

    # Sending work to processes

    def dispatch(self, unclaimed: Container[int]) -> None:
        """Send every job that can start. `unclaimed` holds the runs that may have more items."""
        self._probe_gpus()
        running = [job for job in self.jobs if job.process]
        free_cores = self._free_cores(running)
        busy = {job.stage_device for job in running}
        blocked: set[tuple[int, str]] = set()
        running_groups = {job.group for job in running}
        for job in self.jobs:
            if job.process or job.group in running_groups:
                continue
            device = job.stage_device
            if is_interactive(job.run):
                group = [each for each in self.jobs if each.group is job.group]
                self._send(group[: job.max_batch], threads=1)
                running_groups.add(job.group)
            elif device == CPU:
                if (needed := self._cores_for(job.stage, CPU)) <= free_cores:
                    self._send([job], threads=needed)
                    free_cores -= needed
            elif (job.run.id, device) not in blocked:
                is_free = self.gpus[device].capacity.measured and device not in busy
                if is_free and (batch := self._form_batch(job, job.run.id in unclaimed)):
                    on_gpus = sum(each.device != CPU for each in self.processes)
                    self._send(batch, threads=max(1, self.machine.cores // max(1, on_gpus)))
                    busy.add(device)
                else:
                    blocked.add((job.run.id, device))

    def _probe_gpus(self) -> None:
        """Have a process test and measure each GPU that has work waiting for it."""
        # A GPU that is busy is measured once its process is free, since it never gets a second.
        busy = {process.device for process in self.probes}
        busy |= {job.stage_device for job in self.jobs if job.process}
        for device, gpu in self.gpus.items():
            if gpu.capacity.measured or device in busy:
                continue
            runs = (job.run for job in self._jobs_needing(device))
            if run := next((run for run in runs if not gpu.retired_because(run.id)), None):
                process = self._idle_process(device)
                self.probes[process] = run
                process.send(StageRequest(PROBE, run, [], [], device, threads=1))

    def set_capacity(self, device: str, capacity: DeviceCapacity) -> None:
        """Take the result of a probe. The wait for the first batch to fill begins now."""
        self.gpus[device].capacity = capacity
        for job in self._jobs_needing(device):
            job.since = time.monotonic()

    def _form_batch(self, first: Job, more_to_claim: bool) -> list[Job]:
        """Return the jobs to send with `first`, or none while it pays to wait for more."""
        size = self.gpus[first.device].max_batch(first.run.id)
        size = min(size, first.max_batch or size)
        same_run = [job for job in self._jobs_needing(first.device) if job.run.id == first.run.id]
        batch = [job for job in same_run if job.stage == first.stage and not job.process][:size]
        more_coming = more_to_claim or any(not job.stage.on_device for job in same_run)
        filling = first.stage.batched and len(batch) < size and more_coming
        return [] if filling and time.monotonic() - first.since < BATCH_FILL_SECONDS else batch

    def _send(self, batch: list[Job], threads: int) -> None:
        first = batch[0]
        process = self._idle_process(first.stage_device)
        for job in batch:
            job.process = process
            job.batch_size = len(batch)
            job.since = time.monotonic()
        items = [job.item for job in batch]
        payloads = [job.payload for job in batch if job.payload]
        process.send(
            StageRequest(first.stage.name, first.run, items, payloads, first.stage_device, threads)
        )

    # Managing processes

    def _processes_on(self, device: str) -> list[Process]:
        return [process for process in self.processes if process.device == device]

    def idle_processes(self, device: str) -> list[Process]:
        """List a device's processes that have no work, oldest first."""
        busy = {job.process for job in self.jobs} | self.probes.keys()
        return [process for process in self._processes_on(device) if process not in busy]

    def _idle_process(self, device: str) -> Process:
        idle = self.idle_processes(device)
        return idle[0] if idle else self._start(device)

    def _start(self, device: str) -> Process:
        process = self.machine.start(device)
        self.processes.append(process)
        return process

    def stop_processes(self, chosen: Container[Process | None]) -> list[int | None]:
        """End these processes, and return their exit statuses."""
        stopped = [process for process in self.processes if process in chosen]
        self.processes = [process for process in self.processes if process not in stopped]
        for process in stopped:
            self.probes.pop(process, None)
        return self.machine.stop(stopped) if stopped else []
