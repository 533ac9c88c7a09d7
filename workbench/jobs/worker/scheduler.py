"""Distributing the queue's items over one machine or many, and recovering when work fails."""

import shutil
import signal
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from multiprocessing.connection import wait

from meshwb.core.errors import InputError
from meshwb.workbench.jobs import transitions
from meshwb.workbench.jobs.kinds.registry import KINDS
from meshwb.workbench.jobs.messages import (
    CPU,
    BatchFailure,
    DeviceCapacity,
    ItemResult,
    NextStage,
    Reply,
    storage_failure,
)
from meshwb.workbench.jobs.worker.machines import Cluster, Machine
from meshwb.workbench.jobs.worker.node_scheduler import (
    Job,
    NodeScheduler,
    first_stage,
    is_interactive,
)
from meshwb.workbench.jobs.worker.pool import Process
from meshwb.workbench.workspace.db.runs import (
    Run,
    find_run,
    list_runnable,
)
from meshwb.workbench.workspace.live import append_log
from meshwb.workbench.workspace.run_warnings import add_run_warning
from meshwb.workbench.workspace.store import Workspace


class Scheduler:
    """Assigns runs, in the queue's order, to a cluster's machines or else to the local one.

    Interactive runs stay local, so that the library answers whatever the cluster is doing.
    """

    def __init__(
        self, workspace: Workspace, local: Machine, cluster: Cluster | None = None
    ) -> None:
        self.workspace = workspace
        self._cluster = cluster
        self._local = NodeScheduler(local)
        self.nodes = [self._local]
        self._runnable: set[int] = set()
        self._unclaimed: dict[int, Run] = {}
        """The runnable runs that may still have pending items."""
        self._waiting_for_machine: set[int] = set()
        self._data_version: int | None = None
        """SQLite's version of the queue when it was last read. None forces another reading."""

    @property
    def idle(self) -> bool:
        """Whether no item is pending or in progress."""
        if self._data_version is None:  # items may have been requeued since the last reading
            return False
        return not self._unclaimed and not any(node.jobs for node in self.nodes)

    def step(self, timeout: float) -> None:
        """Dispatch all that can start, then handle the replies that come in `timeout` seconds."""
        if self._cluster:
            self._sync_machines(self._cluster)
        self._requeue_from_retired_gpus()
        self._read_queue()
        accepting = self.nodes
        while accepting:  # an item for each in turn, so that a short run is spread over them all
            for node in accepting:
                node.dispatch(self._unclaimed)
            accepting = [node for node in accepting if self._claim(node)]
        owners = {process: node for node in self.nodes for process in node.processes}
        ready = wait([process.connection for process in owners], timeout)
        for process, node in owners.items():
            if process.connection in ready and process in node.processes:
                self._receive(node, process)

    def close(self) -> None:
        """Stop every process, and return unfinished items to the queue."""
        for node in self.nodes:
            node.stop_processes(node.processes)
        self._requeue(lambda job: True)

    # Following the queue and the cluster

    def _sync_machines(self, cluster: Cluster) -> None:
        """Add the machines that have joined, and requeue the items of those that have left."""
        machines = [self._local.machine, *cluster.machines()]
        known = {node.machine: node for node in self.nodes}
        if list(known) == machines:
            return
        self.nodes = [
            known.pop(each) if each in known else NodeScheduler(each) for each in machines
        ]
        for lost in known.values():
            lost.stop_processes(lost.processes)
            for job in lost.jobs:
                cause = "its machine left the cluster"
                transitions.record_interruption(
                    self.workspace, job.item, cause, transitions.MAX_KILLS
                )
        self._data_version = None

    def _read_queue(self) -> None:
        """Read the runs again if another connection has written to the database."""
        previous = self._data_version
        self._data_version = self.workspace.db.external_revision()
        if previous == self._data_version:
            return
        runs = list_runnable(self.workspace)
        self._unclaimed = {run.id: run for run in runs}
        stopped = self._runs_in_progress() - self._unclaimed.keys()
        self._forget_runs(self._runnable - self._unclaimed.keys())
        self._runnable = set(self._unclaimed)
        for run_id in stopped:
            if not find_run(self.workspace, run_id):
                shutil.rmtree(self.workspace.run_folder(run_id), ignore_errors=True)
        for run in runs:
            if not self._nodes_for(run):
                self._handle_missing_device(run)

    def _runs_in_progress(self) -> set[int]:
        return {job.run.id for node in self.nodes for job in node.jobs}

    def _may_run(self, node: NodeScheduler, run: Run) -> bool:
        runs_locally = not self._cluster or is_interactive(run)
        return (node is self._local) == runs_locally

    def _nodes_for(self, run: Run) -> list[NodeScheduler]:
        return [each for each in self.nodes if self._may_run(each, run) and each.devices_for(run)]

    def _handle_missing_device(self, run: Run) -> None:
        """Stop a run that has no device to use, unless one may yet join the cluster."""
        requested = run.spec.requested_device
        gpus = (gpu for node in self.nodes for gpu in node.gpus.values())
        causes = dict.fromkeys(cause for gpu in gpus if (cause := gpu.retired_because(run.id)))
        if causes and run.id in self._runs_in_progress():
            self._data_version = None  # the meshes that were attacked are judged first
        elif causes:
            advice = (
                f"The run asks for {requested}, so no other device is used. Its unfinished items "
                f"stay queued: `meshwb retry {run.id}` goes on with them, and "
                f"`meshwb clone {run.id} --set device=auto` starts again on any device"
            )
            self._stop_run(run, ". ".join([*causes, advice]), bad_input=False)
        elif not self._cluster:
            present = ", ".join(self._local.machine.devices)
            cause = f"there is no device {requested} here, only {present}"
            self._stop_run(run, cause, bad_input=True)
        elif run.id not in self._waiting_for_machine:
            self._waiting_for_machine.add(run.id)
            machine = f"a machine with {requested}" if requested.startswith("cuda") else "a machine"
            transitions.log(self.workspace, run.id, f"waiting for {machine} to join the cluster")

    def _requeue(self, chosen: Callable[[Job], bool]) -> None:
        """Stop work on the chosen jobs, and make their items pending again."""
        for node in self.nodes:
            if jobs := list(filter(chosen, node.jobs)):
                node.stop_processes({job.process for job in jobs})
                node.jobs = [job for job in node.jobs if not chosen(job)]
                transitions.release(self.workspace, [job.item for job in jobs])

    def _forget_runs(self, run_ids: set[int]) -> None:
        self._requeue(lambda job: job.run.id in run_ids)
        for node in self.nodes:
            node.forget_runs(run_ids)

    def _stop_run(self, run: Run, cause: str, bad_input: bool) -> None:
        self._forget_runs({run.id})
        self._unclaimed.pop(run.id, None)
        transitions.stop_run(self.workspace, run.id, cause, bad_input)
        self._data_version = None

    def _claim(self, node: NodeScheduler) -> bool:
        """Give a node one more item or group if it has capacity. Return whether to try again."""
        runs = [run for run in self._unclaimed.values() if self._may_run(node, run)]
        if not (choice := node.choose_run(runs)):
            return False
        run, device = choice
        cores = sum(each.machine.cores for each in self._nodes_for(run))
        parallel = 1 if first_stage(run).exclusive else max(1, cores)
        if items := transitions.claim_group(self.workspace, run, device, parallel):
            node.accept(run, items, device)
        else:
            del self._unclaimed[run.id]
        return True

    # Handling replies

    def _receive(self, node: NodeScheduler, process: Process) -> None:
        batch = [job for job in node.jobs if job.process is process]
        probed_for = node.probes.pop(process, None)
        reply: Reply | None = process.receive()
        if reply is None:
            reply = _failure_from_exit_status(*node.stop_processes([process]))
        elif isinstance(reply, BatchFailure) and reply.needs_new_process:
            node.stop_processes([process])
        for job in batch:
            job.process = None

        if isinstance(reply, DeviceCapacity):
            node.set_capacity(process.device, reply)
        elif isinstance(reply, BatchFailure):
            run = batch[0].run if batch else probed_for
            if run:  # else an idle process has died, and nothing is lost
                self._handle_failure(node, run, process.device, reply, batch)
        else:
            if process.device != CPU:
                node.gpus[process.device].runs[batch[0].run.id].last_outcome = "success"
            # Other kinds deliver files as their items end, which must not hold the database.
            with self.workspace.transaction() if is_interactive(batch[0].run) else nullcontext():
                for job, item_reply in zip(batch, reply, strict=True):
                    self._advance(node, job, item_reply)

    def _advance(self, node: NodeScheduler, job: Job, reply: NextStage | ItemResult) -> None:
        if isinstance(reply, ItemResult):
            self._finish(node, job, reply)
        else:
            job.stage = KINDS[job.run.kind].find_stage(reply.stage)
            job.payload = reply.payload
            job.since = time.monotonic()

    def _finish(self, node: NodeScheduler, job: Job, result: ItemResult) -> None:
        if job not in node.jobs:  # an earlier item of its batch has stopped the run
            return
        try:
            KINDS[job.run.kind].deliver(self.workspace, job.run, job.run.spec, result)
            if job.run.spec.makes_model and result.state == "done":
                transitions.pin_delivered_model(self.workspace, job.run)
        except InputError as error:
            result = ItemResult("refused", str(error))
        except OSError as error:
            self._stop_run(job.run, storage_failure(job.run, error).cause, bad_input=False)
            return
        seconds = (time.monotonic() - job.since) / job.batch_size if result.state == "done" else 0.0
        was_last = transitions.finish(self.workspace, job.run, job.item, result, seconds)
        node.jobs.remove(job)
        if was_last:
            self._data_version = None  # the run may have new items, or others waited for it

    # Recovering from failures

    def _handle_failure(
        self,
        node: NodeScheduler,
        run: Run,
        device: str,
        failure: BatchFailure,
        batch: list[Job],
    ) -> None:
        """Decide what follows a failed batch. The batch of a failed probe is empty."""
        if failure.trace:
            append_log(self.workspace, None, f"run {run.id}: {failure.trace}")
        if failure.kind in ("dependency", "storage"):
            self._stop_run(run, failure.cause, bad_input=failure.kind == "dependency")
        elif failure.kind in ("busy", "unsupported"):
            self._retire_gpu(node, run, device, failure.cause)
        elif not batch:
            self._retire_gpu(node, run, device, f"{device} failed its test: {failure.cause}")
        elif half := len(batch) // 2:  # halving finds the size that fits, or the mesh at fault
            transitions.log(self.workspace, run.id, f"{failure.cause}; trying {half} at a time")
            for job in batch:
                job.max_batch = half
            if failure.kind == "memory" and device != CPU:
                node.gpus[device].runs[run.id].max_batch = half
        elif device != CPU and failure.kind in ("memory", "cuda"):
            self._handle_gpu_failure(node, batch[0], failure)
        elif device != CPU and failure.kind == "crash" and run.spec.requested_device == "auto":
            on_gpu = replace(failure, cause=f"on {device}, {failure.cause}")
            self._handle_gpu_failure(node, batch[0], on_gpu)
        elif failure.kind in ("crash", "kill"):
            max_tries = (
                transitions.MAX_CRASHES if failure.kind == "crash" else transitions.MAX_KILLS
            )
            self._retry_later(node, batch[0], failure.cause, max_tries)
        else:
            self._finish(node, batch[0], ItemResult("failed", failure.cause))

    def _handle_gpu_failure(self, node: NodeScheduler, job: Job, failure: BatchFailure) -> None:
        """Handle a GPU that failed on a single item, which may be the fault of either.

        If the GPU's previous batch succeeded, the item is suspected, so that one huge mesh does
        not cost a run its GPUs. The item is also suspected at the first failure on a GPU that
        the user chose, since retiring that GPU may stop the run. Otherwise the GPU is retired.
        """
        run = job.run
        record = node.gpus[job.device].runs[run.id]
        automatic = run.spec.requested_device == "auto"
        if record.last_outcome == "failure" or (automatic and not record.last_outcome):
            self._retire_gpu(node, run, job.device, failure.cause)
            return
        record.last_outcome = "failure"
        record.max_batch = None
        if automatic:
            transitions.log(
                self.workspace, run.id, f"{job.item.name}: {failure.cause}; moved to the CPU"
            )
            self._warn(
                run, f"Shapes that failed on a GPU were attacked on the CPU: {failure.cause}"
            )
            job.device = CPU
        else:
            self._retry_later(node, job, failure.cause, transitions.MAX_KILLS)

    def _retry_later(self, node: NodeScheduler, job: Job, cause: str, max_tries: int) -> None:
        transitions.record_interruption(self.workspace, job.item, cause, max_tries)
        node.jobs.remove(job)
        self._data_version = None

    def _retire_gpu(self, node: NodeScheduler, run: Run, device: str, cause: str) -> None:
        """Stop using a GPU for one run, and free it for other users."""
        node.gpus[device].add_run(run.id)
        node.gpus[device].runs[run.id].retired_because = cause
        node.stop_processes(node.idle_processes(device))
        self._data_version = None
        if self._nodes_for(run):
            successor = "the CPU" if node.devices_for(run) == [CPU] else "other devices"
            self._warn(run, f"The work of {device} was moved to {successor}: {cause}")

    def _requeue_from_retired_gpus(self) -> None:
        """Make the items that wait for a retired GPU pending, for any other device to claim."""
        waiting = {
            job
            for node in self.nodes
            for job in node.jobs
            if job.needs_gpu
            and not job.process
            and node.gpus[job.device].retired_because(job.run.id)
        }
        if waiting:
            self._requeue(lambda job: job in waiting)
            self._data_version = None

    def _warn(self, run: Run, warning: str) -> None:
        """Put a warning in the run's log and summary."""
        transitions.log(self.workspace, run.id, warning)
        add_run_warning(self.workspace, run.id, warning)


def _failure_from_exit_status(status: int | None) -> BatchFailure:
    if status is None:
        return BatchFailure("kill", "its process died")
    if -status == signal.SIGKILL:
        return BatchFailure("kill", "its process was killed, perhaps for lack of memory")
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return BatchFailure("crash", f"its process crashed ({how})")
