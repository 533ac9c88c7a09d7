"""How the scheduler shares work out, on machines that only pretend to do it."""

import threading
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest
import torch

from meshwb.workbench.jobs import inspection
from meshwb.workbench.jobs.messages import (
    BatchFailure,
    DeviceCapacity,
    ItemResult,
    NextStage,
    StageRequest,
)
from meshwb.workbench.jobs.worker import executor, node_scheduler
from meshwb.workbench.jobs.worker.scheduler import Scheduler
from meshwb.workbench.workspace.db.runs import get_run, list_items
from meshwb.workbench.workspace.live import read_log
from tests.jobs.support import queue, until, write_eggs
from tests.jobs.threads import ThreadMachine, work_off

TWO_GPUS = {"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(4), "cuda:1": DeviceCapacity(4)}


def mock_machine(cores, devices, most=lambda device: 1000):
    """A machine, and by device the size of each batch that it is asked to attack."""
    batches = defaultdict(list)

    def respond(request):
        if request.stage == "prepare":
            return [NextStage("attack", b"mesh")]
        if request.stage == "attack":
            batches[request.device].append(len(request.items))
            if len(request.items) > most(request.device):
                return BatchFailure("memory", f"out of memory on {request.device}")
        return [ItemResult("refused", request.stage)] * len(request.items)

    return ThreadMachine(respond, cores, devices), batches


@pytest.fixture(autouse=True)
def _full_batches(monkeypatch):
    monkeypatch.setattr(node_scheduler, "BATCH_FILL_SECONDS", 1000)


@pytest.fixture
def eggs(tmp_path):
    return write_eggs(tmp_path, 8)


@pytest.mark.parametrize(
    "device, expected",
    [
        ("auto", {"cuda:0": [4], "cuda:1": [4]}),
        ("cuda", {"cuda:0": [4], "cuda:1": [4]}),
        ("cuda:1", {"cuda:1": [4, 4]}),
        ("cpu", {"cpu": [1] * 8}),
    ],
)
def test_a_run_uses_each_chosen_gpu(quiet, victim, eggs, device, expected):
    queue(quiet, victim, *eggs, device=device)
    machine, batches = mock_machine(2, TWO_GPUS)
    work_off(quiet, machine)
    assert batches == expected


def test_a_gpu_has_one_process_however_many_cores_there_are(quiet, victim, eggs):
    seen = []

    def respond(request):
        if request.stage == "prepare":
            return [NextStage("attack", b"mesh")]
        seen.append(([item.number for item in request.items], threading.get_ident()))
        return [ItemResult("refused", request.stage)] * len(request.items)

    queue(quiet, victim, *eggs, device="auto")
    capacities = {"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(2)}
    work_off(quiet, ThreadMachine(respond, 16, capacities))
    batches, threads = zip(*seen, strict=True)
    assert len(set(threads)) == 1
    assert list(map(len, batches)) == [2] * 4 and len(set().union(*batches)) == 8


def test_only_the_gpu_that_runs_out_of_memory_halves_its_batch(quiet, victim, eggs):
    queue(quiet, victim, *eggs, device="auto")
    machine, batches = mock_machine(2, TWO_GPUS, {"cuda:0": 4, "cuda:1": 2}.get)
    work_off(quiet, machine)
    assert batches == {"cuda:0": [4], "cuda:1": [4, 2, 2]}


@pytest.mark.parametrize(
    "error, kind",
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "memory"),
        (RuntimeError("CUDA error: out of memory"), "memory"),
        (
            RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"),
            "memory",
        ),
        (None, "memory"),
        (RuntimeError("shapes differ"), "error"),
    ],
)
def test_every_way_of_running_out_of_memory_is_known(quiet, victim, eggs, monkeypatch, error, kind):
    def stage(*_):
        raise error or torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr("meshwb.workbench.jobs.stages.attack.prepare", stage)
    run = get_run(quiet, queue(quiet, victim, eggs[0]))
    assert (
        executor.execute(
            quiet, StageRequest("prepare", run, list_items(quiet, run.id), [], "cpu", 1)
        ).kind
        == kind
    )


def test_all_cores_of_all_machines_get_work_and_inspections_stay_local(quiet, victim, eggs):
    run = queue(quiet, victim, *eggs)
    inspection.request_inspection(quiet, eggs[:1])
    here, *nodes = (mock_machine(cores, {"cpu": DeviceCapacity()})[0] for cores in (0, 2, 3))
    scheduler = Scheduler(quiet, here, SimpleNamespace(machines=lambda: nodes))
    scheduler.step(0)
    at_work = [Counter(job.run.kind for job in each.jobs) for each in scheduler.nodes]
    scheduler.close()
    assert at_work[1:] == [{"attack": 2}, {"attack": 3}] and "attack" not in at_work[0]
    assert get_run(quiet, run).parallel == 5


def test_a_run_waits_for_a_machine_with_its_device_and_lets_others_by(quiet, victim, eggs):
    on_gpu, on_cpu = (queue(quiet, victim, eggs[0], device=device) for device in ("cuda", "cpu"))
    nodes = [mock_machine(1, {"cpu": DeviceCapacity()})[0]]
    scheduler = Scheduler(
        quiet, mock_machine(0, {"cpu": DeviceCapacity()})[0], SimpleNamespace(machines=nodes.copy)
    )
    until(lambda: scheduler.step(0.01) or get_run(quiet, on_cpu).finished)
    assert get_run(quiet, on_gpu).state == "queued"
    assert "waiting for a machine with cuda" in read_log(quiet, on_gpu)[-1]
    nodes.append(mock_machine(1, TWO_GPUS)[0])
    until(lambda: scheduler.step(0.01) or get_run(quiet, on_gpu).finished)
    scheduler.close()
    assert get_run(quiet, on_gpu).device == "cuda:0"
