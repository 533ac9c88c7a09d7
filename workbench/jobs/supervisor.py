"""The worker's main loop: from taking over a dead worker's items to ending when idle."""

import os
import socket
import time
from collections.abc import Mapping
from contextlib import closing, suppress

import psutil

from meshwb.core.errors import MeshwbError
from meshwb.workbench.jobs import ledger
from meshwb.workbench.jobs.launch import (
    WorkerStatus,
    publish_status,
)
from meshwb.workbench.jobs.processes import STARTS, Process
from meshwb.workbench.jobs.queue import RUNNABLE, select_runs
from meshwb.workbench.jobs.scheduler import CPU, Scheduler
from meshwb.workbench.workspace.store import StorageError, Workspace, file_identity

POLL_SECONDS = 0.05
STATUS_SECONDS = 2.0


def serve(
    workspace: Workspace, cores: int, idle: float, devices: Mapping[str, int] | None = None
) -> None:
    """Work until `idle` seconds pass with nothing to do. The caller holds the worker's lock."""
    database = file_identity(workspace.database)
    publish_status(workspace, WorkerStatus(pid=os.getpid(), host=socket.gethostname()))
    ledger.recover(workspace)
    try:
        with closing(Scheduler(workspace, cores, devices or _find_devices(workspace))) as scheduler:
            last_work, last_status = time.monotonic(), 0.0
            while file_identity(workspace.database) == database:  # else it was deleted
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
