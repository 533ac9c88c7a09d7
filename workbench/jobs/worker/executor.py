"""The main loop of an executor process: receive a request, run its stage, and reply."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_longlong
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from meshwb.core.devices import OUT_OF_MEMORY, diagnose_error, list_gpus, probe_gpu
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.mesh.batch import batch_size
from meshwb.workbench.jobs.dependencies import explain_stale
from meshwb.workbench.jobs.kinds.registry import KINDS
from meshwb.workbench.jobs.messages import (
    CPU,
    PROBE,
    BatchFailure,
    DeviceCapacity,
    ItemResult,
    NextStage,
    Reply,
    StageRequest,
    storage_failure,
)
from meshwb.workbench.jobs.stages.context import DependencyError, StageContext
from meshwb.workbench.jobs.worker.pool import exit_on
from meshwb.workbench.plugins.pinning import StaleError
from meshwb.workbench.workspace.store import Workspace

WATCH_SECONDS = 2.0
MESH_BYTES = 48 * 2**20
"""GPU memory to allow for each mesh of a batch. The default attack takes 11 GB for 256."""


def list_devices() -> dict[str, DeviceCapacity]:
    """List the CPU and every visible GPU. A GPU is left untouched until a run needs it."""
    return {CPU: DeviceCapacity()} | dict.fromkeys(list_gpus(), DeviceCapacity(measured=False))


def measure_capacity(device: str) -> DeviceCapacity:
    """Run a kernel on a GPU, and size its batches by the memory that is free."""
    free = probe_gpu(device)
    batch = min(batch_size(torch.device(device)), free // MESH_BYTES)
    return DeviceCapacity(max(1, batch))


def import_stages() -> None:
    """Import every stage's module, so that the processes forked from this one need not."""
    for kind in KINDS.values():
        for stage in kind.stages:
            stage.load_function()


def serve(workspace: Workspace, device: str, connection: Connection, memory: c_longlong) -> None:
    """Execute requests on a local workspace, until the scheduler closes the connection."""
    serve_requests(partial(execute, workspace), device, connection, memory)


def serve_requests(
    respond: Callable[[Any], Reply], device: str, connection: Connection, memory: c_longlong
) -> None:
    """Reply to each message with `respond`, and to None with the list of devices.

    A background thread keeps `memory` at the bytes that this process has reserved on its GPU.
    """
    exit_on(signal.SIGTERM)
    threading.Thread(target=_watch_worker, args=(device, memory), daemon=True).start()
    if device.startswith("cuda"):
        with suppress(Exception):  # the first request meets the same error, and reports it
            probe_gpu(device)  # start the device while meshes are being prepared
            torch.cuda.set_device(device)  # so that no call makes a context on another GPU
    with suppress(EOFError, ConnectionError):
        while True:
            request = connection.recv()
            connection.send(respond(request) if request else list_devices())


def _watch_worker(device: str, memory: c_longlong) -> None:
    """Report the GPU memory in use, and exit if the worker dies, as a new one redoes the work."""
    worker = multiprocessing.parent_process()
    assert worker
    while worker.is_alive():
        if device.startswith("cuda") and torch.cuda.is_initialized():
            memory.value = torch.cuda.memory_reserved(device)
        worker.join(WATCH_SECONDS)
    os._exit(1)


def execute(workspace: Workspace, request: StageRequest) -> Reply:
    """Execute a request, and turn any error into a reply."""
    torch.set_num_threads(request.threads)
    try:
        if request.stage == PROBE:
            return measure_capacity(request.device)
        return _run_stage(workspace, request)
    except Exception as error:
        return _reply_to_error(error, request)
    finally:
        with suppress(RuntimeError):  # a device error has already been reported
            torch.cuda.empty_cache()  # other programs may share the GPU


def _run_stage(workspace: Workspace, request: StageRequest) -> list[NextStage | ItemResult]:
    stage = KINDS[request.run.kind].find_stage(request.stage)
    function = stage.load_function()
    context: StageContext[Any] = StageContext(workspace, request.run, request.device)
    payloads = [pickle.loads(payload) for payload in request.payloads]
    if stage.batched:
        replies = function(context, request.items, payloads)
    else:
        replies = [function(context, request.items[0], *payloads)]
    return [
        replace(each, payload=pickle.dumps(each.payload)) if isinstance(each, NextStage) else each
        for each in replies
    ]


def _concerns_one_item(request: StageRequest) -> bool:
    return request.stage != PROBE and not KINDS[request.run.kind].find_stage(request.stage).batched


def _reply_to_error(error: Exception, request: StageRequest) -> Reply:
    if request.device != CPU and (fault := diagnose_error(error, request.device)):
        trace = traceback.format_exc() if fault.kind == "cuda" else None
        return BatchFailure(fault.kind, fault.cause, trace)
    if isinstance(error, StaleError):
        return BatchFailure("dependency", explain_stale(error, request.run))
    if isinstance(error, DependencyError):
        return BatchFailure("dependency", str(error))
    if isinstance(error, OSError):  # unreadable inputs raise InputError, so this is an output
        return storage_failure(request.run, error)
    if isinstance(error, InputError) and _concerns_one_item(request):
        return [ItemResult("refused", str(error))]
    if isinstance(error, MeshwbError):
        return BatchFailure("error", str(error))
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or OUT_OF_MEMORY.search(str(error)):
        return BatchFailure("memory", f"out of memory on {request.device}")
    return BatchFailure("error", f"{type(error).__name__}: {error}", traceback.format_exc())


import_stages()
