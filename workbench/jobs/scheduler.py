"""Following the queue on one machine or many, and deciding what follows when work fails."""

import shutil
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import wait

from meshwb.core.errors import InputError
from meshwb.workbench.jobs import ledger
from meshwb.workbench.jobs.machines import Cluster, Machine
from meshwb.workbench.jobs.messages import FIRST_STAGE, Ending, Fault, Reply, storage_fault
from meshwb.workbench.jobs.outputs import deliver, published_file
from meshwb.workbench.jobs.processes import Process
from meshwb.workbench.jobs.queue import RUNNABLE, Run, select_runs
from meshwb.workbench.jobs.station import Job, Station
from meshwb.workbench.workspace.live import append_log
from meshwb.workbench.workspace.store import Workspace
from meshwb.workbench.workspace.victims import file_digest


class Scheduler:
    """Hands out runs in the queue's order: to a cluster's machines if there is one, else `here`.

    Surveys always stay here, so that the library answers whatever the cluster is doing.
    """

    def __init__(self, workspace: Workspace, here: Machine, cluster: Cluster | None = None) -> None:
        self.workspace, self._cluster = workspace, cluster
        self._here = Station(here)
        self.stations = [self._here]
        self._unclaimed: dict[int, Run] = {}
        self._stranded: set[int] = set()
        self._seen: int | None = None

    @property
    def idle(self) -> bool:
        return not self._unclaimed and not any(station.jobs for station in self.stations)

    def step(self, timeout: float) -> None:
        """Hand out what can be, then take in the answers that come within `timeout` seconds."""
        if self._cluster:
            self._muster(self._cluster)
        self._refresh()
        taking = self.stations
        while taking:  # an item for each in turn, so that a short run is spread over them all
            for station in taking:
                station.dispatch(self._unclaimed)
            taking = [station for station in taking if self._claim(station)]
        owners = {process: station for station in self.stations for process in station.processes}
        ready = wait([process.connection for process in owners], timeout)
        for process, station in owners.items():
            if process.connection in ready and process in station.processes:
                self._collect(station, process)

    def close(self) -> None:
        """Stop every process, and put back what was not finished."""
        for station in self.stations:
            station.retire(station.processes)
        self._drop(lambda job: True)

    # Following the queue and the cluster

    def _muster(self, cluster: Cluster) -> None:
        machines = [self._here.machine, *cluster.machines()]
        known = {station.machine: station for station in self.stations}
        if list(known) == machines:
            return
        self.stations = [known.pop(each) if each in known else Station(each) for each in machines]
        for lost in known.values():
            lost.retire(lost.processes)
            for job in lost.jobs:
                cause = "its machine left the cluster"
                ledger.interrupted(self.workspace, job.item, cause, ledger.MOST_KILLS)
        self._seen = None

    def _refresh(self) -> None:
        """Take note of what others have changed: this connection's own writes do not count."""
        seen, self._seen = self._seen, self.workspace.read("PRAGMA data_version")[0][0]
        if seen == self._seen:
            return
        order = "kind = 'survey', CASE kind WHEN 'survey' THEN id ELSE position END"
        runs = select_runs(self.workspace, f"{RUNNABLE} ORDER BY {order}")
        self._unclaimed = {run.id: run for run in runs}
        in_hand = {job.run.id for station in self.stations for job in station.jobs}
        if stopped := in_hand - self._unclaimed.keys():
            self._drop(lambda job: job.run.id in stopped)
        for run_id in stopped:
            if not select_runs(self.workspace, "id = ?", run_id):
                shutil.rmtree(self.workspace.run_folder(run_id), ignore_errors=True)
        for run in runs:
            if not self._stations_for(run):
                self._strand(run)

    def _serves(self, station: Station, run: Run) -> bool:
        return (station is self._here) == (not self._cluster or run.kind == "survey")

    def _stations_for(self, run: Run) -> list[Station]:
        return [each for each in self.stations if self._serves(each, run) and each.devices_for(run)]

    def _strand(self, run: Run) -> None:
        """No machine has a run's device. In a cluster, one that has it may yet join."""
        asked = getattr(run.spec, "device", "auto")
        if not self._cluster:
            cause = f"there is no device {asked} here, only {', '.join(self._here.machine.devices)}"
            self._stop_run(run, cause, bad_input=True)
        elif run.id not in self._stranded:
            self._stranded.add(run.id)
            machine = f"a machine with {asked}" if asked.startswith("cuda") else "a machine"
            ledger.log(self.workspace, run.id, f"waiting for {machine} to join the cluster")

    def _drop(self, chosen: Callable[[Job], bool]) -> None:
        for station in self.stations:
            jobs = list(filter(chosen, station.jobs))
            station.retire({job.process for job in jobs})
            station.jobs = [job for job in station.jobs if not chosen(job)]
            ledger.release(self.workspace, [job.item for job in jobs])

    def _stop_run(self, run: Run, cause: str, bad_input: bool) -> None:
        self._drop(lambda job: job.run.id == run.id)
        self._unclaimed.pop(run.id, None)
        ledger.stop_run(self.workspace, run.id, cause, bad_input)
        self._seen = None

    def _claim(self, station: Station) -> bool:
        """Give a station one more item if it has room, and say whether to try again."""
        runs = [run for run in self._unclaimed.values() if self._serves(station, run)]
        if not (choice := station.choose(runs)):
            return False
        run, device = choice
        cores = sum(each.machine.cores for each in self._stations_for(run))
        parallel = 1 if FIRST_STAGE[run.kind] == "train" else max(1, cores)
        if item := ledger.claim(self.workspace, run, device, parallel):
            station.take(run, item, device)
        else:
            del self._unclaimed[run.id]
        return True

    # Taking in answers

    def _collect(self, station: Station, process: Process) -> None:
        batch = [job for job in station.jobs if job.process is process]
        reply: Reply | None = process.receive()
        if reply is None:
            reply = _death(*station.retire([process]))
        elif isinstance(reply, Fault) and "CUDA" in reply.cause:
            station.retire([process])  # after such an error, its context may never work again
        for job in batch:
            job.process = None
        if isinstance(reply, Fault):
            if batch:
                self._handle(station, reply, batch)
            return
        for job, answer in zip(batch, reply, strict=True):
            if isinstance(answer, Ending):
                self._finish(station, job, answer)
            else:
                job.stage, job.load, job.since = answer.stage, answer.load, time.monotonic()

    def _finish(self, station: Station, job: Job, ending: Ending) -> None:
        try:
            deliver(self.workspace, job.run, ending)
            if job.run.kind == "imitate" and ending.state == "done":
                digest = file_digest(published_file(self.workspace, job.run))
                ledger.pin_imitator(self.workspace, job.run, digest)
        except InputError as error:
            ending = Ending("refused", str(error))
        except OSError as error:
            self._stop_run(job.run, storage_fault(job.run, error).cause, bad_input=False)
            return
        seconds = time.monotonic() - job.since if ending.state == "done" else 0.0
        ledger.finish(self.workspace, job.run, job.item, ending, seconds)
        station.jobs.remove(job)
        if self.workspace.read("SELECT 1 FROM runs WHERE id = ? AND done = total", job.run.id):
            self._seen = None  # other runs may have waited for this one

    def _handle(self, station: Station, fault: Fault, batch: list[Job]) -> None:
        first, half = batch[0], len(batch) // 2
        if fault.trace:
            append_log(self.workspace, None, f"run {first.run.id}: {fault.trace}")
        if fault.kind in ("victim", "storage"):
            self._stop_run(first.run, fault.cause, bad_input=fault.kind == "victim")
        elif half:  # halving finds the size that fits, or else the mesh that is at fault
            ledger.log(self.workspace, first.run.id, f"{fault.cause}; trying {half} at a time")
            for job in batch:
                job.most_in_batch = half
            if fault.kind == "memory":
                station.batch_caps[first.run.id, first.device] = half
        elif fault.kind in ("crash", "kill"):
            most = ledger.MOST_CRASHES if fault.kind == "crash" else ledger.MOST_KILLS
            ledger.interrupted(self.workspace, first.item, fault.cause, most)
            station.jobs.remove(first)
            self._seen = None
        else:
            self._finish(station, first, Ending("failed", fault.cause))


def _death(status: int | None) -> Fault:
    if status is None:
        return Fault("kill", "its process died")
    if -status == signal.SIGKILL:
        return Fault("kill", "its process was killed, perhaps for lack of memory")
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Fault("crash", f"its process crashed ({how})")
