"""Deciding which process does what next, and what follows when one fails."""

import shutil
import signal
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from meshwb.workbench.jobs import ledger
from meshwb.workbench.jobs.messages import (
    FIRST_STAGE,
    ON_DEVICE,
    Ending,
    Fault,
    Order,
    Reply,
    Stage,
)
from meshwb.workbench.jobs.processes import Process, stop
from meshwb.workbench.jobs.queue import RUNNABLE, Item, Run, select_runs
from meshwb.workbench.workspace.store import Workspace

CPU = "cpu"
BATCH_PATIENCE = 5.0
"""Seconds for which an idle GPU waits for its batch to fill."""
MOST_HELD = 2**30
"""Bytes of prepared meshes that may wait for a GPU, which bounds a batch of large scans."""


@dataclass(eq=False)
class Job:
    """An item that this worker has claimed."""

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


class Scheduler:
    """Keeps a process on each of `cores` CPU cores, and one on each GPU that a run asks for.

    `devices` gives each device's batch size. Runs go in the queue's order. One survey at a time
    is let in beyond the cores, so that the library answers while they are all busy.
    """

    def __init__(self, workspace: Workspace, cores: int, devices: Mapping[str, int]) -> None:
        self.workspace, self.cores, self.devices = workspace, cores, devices
        self.processes: list[Process] = []
        self.jobs: list[Job] = []
        self._unclaimed: list[Run] = []
        self._batch_caps: dict[int, int] = {}
        self._seen: int | None = None

    @property
    def idle(self) -> bool:
        return not self.jobs and not self._unclaimed

    def step(self, timeout: float) -> None:
        """Hand out what can be, then take in the answers that come within `timeout` seconds."""
        self._refresh()
        self._dispatch()
        while self._claim():
            self._dispatch()
        ready = wait([process.connection for process in self.processes], timeout)
        for process in [process for process in self.processes if process.connection in ready]:
            if process in self.processes:
                self._collect(process)

    def close(self) -> None:
        """Stop every process, and put back what was not finished."""
        self._retire(self.processes)
        self._drop(self.jobs)

    # Following the queue

    def _refresh(self) -> None:
        """Take note of what others have changed: this connection's own writes do not count."""
        seen, self._seen = self._seen, self.workspace.read("PRAGMA data_version")[0][0]
        if seen == self._seen:
            return
        order = "kind = 'survey', CASE kind WHEN 'survey' THEN id ELSE position END"
        self._unclaimed = select_runs(self.workspace, f"{RUNNABLE} ORDER BY {order}")
        runnable = {run.id for run in self._unclaimed}
        for run_id in {job.run.id for job in self.jobs} - runnable:
            self._drop([job for job in self.jobs if job.run.id == run_id])
            if not select_runs(self.workspace, "id = ?", run_id):
                shutil.rmtree(self.workspace.run_folder(run_id), ignore_errors=True)

    def _drop(self, jobs: list[Job]) -> None:
        self._retire({job.process for job in jobs})
        self.jobs = [job for job in self.jobs if job not in jobs]
        ledger.release(self.workspace, [job.item for job in jobs])

    def _stop_run(self, run: Run, cause: str, bad_input: bool) -> None:
        self._drop([job for job in self.jobs if job.run.id == run.id])
        ledger.stop_run(self.workspace, run.id, cause, bad_input)
        self._seen = None

    # Handing out work

    def _device_of(self, run: Run) -> str | None:
        asked = getattr(run.spec, "device", CPU)
        if asked == "auto":
            return next((name for name in self.devices if name != CPU), CPU)
        return next((name for name in self.devices if name in (asked, f"{asked}:0")), None)

    def _claim(self) -> bool:
        """Take on one more item if there is room for it, and say whether to try again."""
        surveying = any(job.stage == "survey" for job in self.jobs)
        blocked = False
        for run in self._unclaimed:
            if (device := self._device_of(run)) is None:
                self._unclaimed.remove(run)
                asked = run.spec.flat()["device"]
                cause = f"there is no device {asked} here, only {', '.join(self.devices)}"
                self._stop_run(run, cause, bad_input=True)
                return True
            stage = FIRST_STAGE[run.kind]
            if device != CPU and not self._gpu_has_room(run, device):
                continue
            blocked = blocked or self._cores_for(stage, device) > self._free_cores(self.jobs)
            if blocked and (stage != "survey" or surveying):
                continue
            parallel = 1 if stage == "train" else self.cores
            if item := ledger.claim(self.workspace, run, device, parallel):
                self.jobs.append(Job(run, item, device, stage, self.devices[device]))
                if device != CPU and all(each.device != device for each in self.processes):
                    self._start(device)  # so that it is ready when its batch is
            else:
                self._unclaimed.remove(run)
            return True
        return False

    def _gpu_has_room(self, run: Run, device: str) -> bool:
        """Whether less than the batch in hand and the next one are claimed."""
        ahead = [job for job in self.jobs if job.device == device and job.stage != "judge"]
        if run.kind == "train" or any(job.stage == "train" for job in ahead):
            return not ahead
        runs = {run.id, *(job.run.id for job in ahead)}
        held = sum(len(job.load or b"") for job in ahead)
        return len(ahead) < 2 * self.devices[device] and len(runs) <= 2 and held < MOST_HELD

    def _cores_for(self, stage: Stage, device: str) -> int:
        if stage in ON_DEVICE and device != CPU:
            return 0
        return self.cores if stage == "train" else 1

    def _free_cores(self, jobs: list[Job]) -> int:
        taken = sum(self._cores_for(job.stage, job.device) for job in jobs)
        return self.cores - taken + any(job.stage == "survey" for job in jobs)

    def _dispatch(self) -> None:
        at_work = [job for job in self.jobs if job.process]
        free, lanes_in_use = self._free_cores(at_work), {job.lane for job in at_work}
        tried = set()
        for job in self.jobs:
            if job.process:
                continue
            if job.stage == "survey":
                self._send([job], threads=1)
            elif job.lane == CPU:
                if (needed := self._cores_for(job.stage, CPU)) <= free:
                    self._send([job], threads=needed)
                    free -= needed
            elif job.lane not in lanes_in_use and job.run.id not in tried:
                tried.add(job.run.id)
                if batch := self._batch(job):
                    self._send(batch, threads=self.cores)
                    lanes_in_use.add(job.lane)

    def _batch(self, first: Job) -> list[Job]:
        """The jobs to send with `first`, or none while it pays to wait for more."""
        kin = [job for job in self.jobs if job.run.id == first.run.id]
        size = min(first.most_in_batch, self._batch_caps.get(first.run.id, first.most_in_batch))
        batch = [job for job in kin if job.stage == first.stage][:size]
        more = any(job.stage == "prepare" for job in kin) or any(
            run.id == first.run.id for run in self._unclaimed
        )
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
        self.processes.append(Process(self.workspace, device))
        return self.processes[-1]

    def _retire(self, retired: Container[Process | None]) -> None:
        stop([process for process in self.processes if process in retired])
        self.processes = [process for process in self.processes if process not in retired]

    # Taking in answers

    def _collect(self, process: Process) -> None:
        batch = [job for job in self.jobs if job.process is process]
        reply: Reply | None = process.receive()
        if reply is None:
            self.processes.remove(process)
            reply = _death(process.bury())
        elif isinstance(reply, Fault) and "CUDA" in reply.cause:
            self._retire([process])  # after such an error, its context may never work again
        for job in batch:
            job.process = None
        if isinstance(reply, Fault):
            if batch:
                self._handle(reply, batch)
            return
        for job, answer in zip(batch, reply, strict=True):
            if isinstance(answer, Ending):
                self._finish(job, answer)
            else:
                job.stage, job.load, job.since = answer.stage, answer.load, time.monotonic()

    def _finish(self, job: Job, ending: Ending) -> None:
        seconds = time.monotonic() - job.since if ending.state == "done" else 0.0
        ledger.finish(self.workspace, job.run, job.item, ending, seconds)
        self.jobs.remove(job)

    def _handle(self, fault: Fault, batch: list[Job]) -> None:
        first, half = batch[0], len(batch) // 2
        if fault.kind in ("victim", "storage"):
            self._stop_run(first.run, fault.cause, bad_input=fault.kind == "victim")
        elif half:  # halving finds the size that fits, or else the mesh that is at fault
            ledger.log(self.workspace, first.run.id, f"{fault.cause}; trying {half} at a time")
            for job in batch:
                job.most_in_batch = half
            if fault.kind == "memory":
                self._batch_caps[first.run.id] = half
        elif fault.kind in ("crash", "kill"):
            most = ledger.MOST_CRASHES if fault.kind == "crash" else ledger.MOST_KILLS
            ledger.interrupted(self.workspace, first.item, fault.cause, most)
            self.jobs.remove(first)
            self._seen = None
        else:
            self._finish(first, Ending("failed", fault.cause))


def _death(status: int | None) -> Fault:
    if status is None:
        return Fault("kill", "its process died")
    if -status == signal.SIGKILL:
        return Fault("kill", "its process was killed, perhaps for lack of memory")
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Fault("crash", f"its process crashed ({how})")
