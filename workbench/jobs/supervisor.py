"""The worker's main loop: from taking over a dead worker's items to ending when idle."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from meshwb.core.errors import MeshwbError
from meshwb.workbench.jobs import ledger
from meshwb.workbench.jobs.launch import (
    WorkerStatus,
    default_processes,
    idle_seconds,
    publish_status,
    revive,
)
from meshwb.workbench.jobs.processes import STARTS, Process
from meshwb.workbench.jobs.queue import RUNNABLE, select_runs
from meshwb.workbench.jobs.scheduler import CPU, Scheduler
from meshwb.workbench.workspace.live import append_log
from meshwb.workbench.workspace.store import StorageError, Workspace

POLL_SECONDS = 0.05
STATUS_SECONDS = 2.0


def serve(
    workspace: Workspace, cores: int, idle: float, devices: Mapping[str, int] | None = None
) -> None:
    """Work until `idle` seconds pass with nothing to do. The caller holds the worker's lock."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: sys.exit())
    publish_status(workspace, WorkerStatus(pid=os.getpid(), host=socket.gethostname()))
    ledger.recover(workspace)
    try:
        with closing(Scheduler(workspace, cores, devices or _find_devices(workspace))) as scheduler:
            last_work, last_status = time.monotonic(), 0.0
            while workspace.database.exists():
                scheduler.step(POLL_SECONDS)
                now = time.monotonic()
                if not scheduler.idle:
                    last_work = now
                elif now - last_work > idle:
                    break
                if now - last_status > STATUS_SECONDS:
                    last_status = now
                    with suppress(OSError):  # a full disk is for the runs to report
                        publish_status(workspace, _status(scheduler))
    except StorageError:
        raise
    except MeshwbError as error:
        for run in select_runs(workspace, RUNNABLE):
            ledger.stop_run(workspace, run.id, str(error))
        raise


def _find_devices(workspace: Workspace) -> dict[str, int]:
    for _ in range(STARTS):
        process = Process(workspace, CPU)
        process.send(None)
        devices: dict[str, int] | None = process.receive()
        process.connection.close()
        if devices:
            return devices
    raise MeshwbError("the worker's processes die as they start; see `meshwb doctor`")


def _status(scheduler: Scheduler) -> WorkerStatus:
    worker, memory = psutil.Process(), 0
    for process in (worker, *worker.children(recursive=True)):
        with suppress(psutil.Error):
            use = process.memory_full_info()
            memory += getattr(use, "pss", use.rss)  # forked processes share most of their pages
    on_devices = {each.device: each.device_memory.value for each in scheduler.processes}
    return WorkerStatus(
        pid=worker.pid,
        host=socket.gethostname(),
        processes=len(scheduler.processes),
        memory=memory,
        devices=on_devices | {CPU: memory},
    )


@contextmanager
def _heir(root: Path) -> Iterator[None]:
    """Have a new worker started if this one is killed within the block.

    A shell waits for a line from this process. Reading none, it knows of a sudden death.
    """
    successor = [sys.executable, "-P", "-m", "meshwb.workbench.jobs.launch", str(root)]
    command = ["/bin/sh", "-c", 'read line || exec "$@"', "heir", *successor]
    shell = subprocess.Popen(command, stdin=subprocess.PIPE)
    try:
        yield
    finally:
        shell.communicate(b"\n")


def serve_detached(root: Path, lock: int) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    workspace = Workspace(root)
    try:
        with _heir(root):
            serve(workspace, default_processes(), idle_seconds())
        os.close(lock)
        revive(workspace)  # for work queued by someone who still saw the lock held
    except MeshwbError as error:
        append_log(workspace, None, f"the worker stopped: {error}")
