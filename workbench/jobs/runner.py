"""The life of one of the worker's processes: take an order, answer it, and stay warm."""

import multiprocessing
import os
import pickle
import re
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

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.geometry.batch import batch_size
from meshwb.workbench.jobs.messages import (
    CPU,
    Ending,
    Fault,
    Onward,
    Order,
    Reply,
    Room,
    Stage,
    storage_fault,
)
from meshwb.workbench.jobs.pins import StaleError
from meshwb.workbench.jobs.processes import exit_on
from meshwb.workbench.jobs.stages import attack, cache, evaluate, survey, train
from meshwb.workbench.jobs.stages.context import Context, VictimError
from meshwb.workbench.workspace.store import Workspace

WATCH_SECONDS = 2.0
PROCESS_BYTES = 18 * 2**30
"""Of a GPU's memory. A full batch of the default attack takes 11 GB."""
NO_MEMORY = re.compile("out of memory|_ALLOC_FAILED|can't allocate memory")
"""How CUDA, cuBLAS and torch's CPU allocator word it, in errors of no class of their own."""

_ONE_AT_A_TIME: dict[Stage, Callable[..., Onward | Ending]] = {
    "prepare": attack.prepare,
    "judge": attack.judge,
    "evaluate": evaluate.evaluate,
    "train": train.train,
    "cache": cache.cache,
    "survey": survey.survey,
}


def devices() -> dict[str, Room]:
    """Every device that torch can use."""
    rooms = {CPU: Room()}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.device("cuda", index)
        processes = torch.cuda.get_device_properties(gpu).total_memory // PROCESS_BYTES
        rooms[str(gpu)] = Room(batch_size(gpu), max(1, processes))
    return rooms


def serve(workspace: Workspace, device: str, connection: Connection, memory: c_longlong) -> None:
    attend(partial(answer, workspace), device, connection, memory)


def attend(
    respond: Callable[[Any], Reply], device: str, connection: Connection, memory: c_longlong
) -> None:
    exit_on(signal.SIGTERM)
    threading.Thread(target=_watch, args=(device, memory), daemon=True).start()
    if device.startswith("cuda"):
        with suppress(RuntimeError):  # the first order meets it again, and reports it
            torch.zeros(1, device=device)  # start the device while meshes are being prepared
    with suppress(EOFError, ConnectionError):
        while True:
            order = connection.recv()
            connection.send(respond(order) if order else devices())


def _watch(device: str, memory: c_longlong) -> None:
    """Report the device's memory, and die with the worker: its successor takes up this work."""
    worker = multiprocessing.parent_process()
    assert worker
    while worker.is_alive():
        if device.startswith("cuda") and torch.cuda.is_initialized():
            memory.value = torch.cuda.memory_reserved(device)
        worker.join(WATCH_SECONDS)
    os._exit(1)


def answer(workspace: Workspace, order: Order) -> Reply:
    torch.set_num_threads(order.threads)
    context = Context(workspace, order.run, order.device)
    try:
        loads = [pickle.loads(load) for load in order.loads]
        answers = (
            attack.attack(context, order.items, loads)
            if order.stage == "attack"
            else [_ONE_AT_A_TIME[order.stage](context, order.items[0], *loads)]
        )
        return [
            replace(each, load=pickle.dumps(each.load)) if isinstance(each, Onward) else each
            for each in answers
        ]
    except StaleError as error:
        return Fault("victim", error.with_advice(order.run))
    except VictimError as error:
        return Fault("victim", str(error))
    except OSError as error:  # trouble with an input is an InputError, so this is with an output
        return storage_fault(order.run, error)
    except MeshwbError as error:
        if isinstance(error, InputError) and order.stage != "attack":
            return [Ending("refused", str(error))]
        return Fault("error", str(error))
    except Exception as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or NO_MEMORY.search(str(error)):
            return Fault("memory", f"out of memory on {order.device}")
        return Fault("error", f"{type(error).__name__}: {error}", traceback.format_exc())
    finally:
        with suppress(RuntimeError):  # a fault of the device has been reported above
            torch.cuda.empty_cache()  # other processes share it
