"""Full, exclusive, failing and unsupported GPUs, with mock CUDA errors in the real runner."""

import threading
from collections import Counter, defaultdict
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace

import pytest
import torch

from meshwb.core.user_code import report_user_errors
from meshwb.workbench import doctor
from meshwb.workbench.jobs import actions, inspection
from meshwb.workbench.jobs.messages import BatchFailure, DeviceCapacity, ItemResult, NextStage
from meshwb.workbench.jobs.worker import executor, node_scheduler
from meshwb.workbench.planning.forms import Draft
from meshwb.workbench.planning.plan import make_plan
from meshwb.workbench.reports.summary import summarise
from meshwb.workbench.workspace.db.runs import get_run, list_items
from meshwb.workbench.workspace.live import read_log
from tests.devices import cuda_errors as errors
from tests.devices.cuda_errors import GIB, mock_cuda
from tests.jobs.support import queue, write_egg, write_eggs
from tests.jobs.threads import ThreadMachine, work_off

MESHES = 12
TWO_GPUS = {"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(4), "cuda:1": DeviceCapacity(4)}
ERRORS = [
    (errors.full, "out of memory on cuda:0"),
    (errors.no_room_for_a_context, "out of memory on cuda:0"),
    (errors.busy, "cuda:0 is busy or unavailable"),
    (errors.no_kernels, "no kernels for cuda:0"),
    (errors.ecc, "uncorrectable ECC error"),
    (errors.cublas, "CUBLAS_STATUS_NOT_INITIALIZED"),
]


class Bench:
    """Stages that only pretend to work. `fail(device, item numbers)` may make an error to raise."""

    def __init__(self, workspace, monkeypatch):
        self.workspace = workspace
        self.fail = lambda device, numbers: None
        self.batches = defaultdict(list)
        stages = {
            "attack.prepare": lambda *_: NextStage("attack", "mesh"),
            "attack.judge": lambda *_: ItemResult("done"),
            "attack.attack": self._attack,
            "train.train": self._train,
        }
        for name, stage in stages.items():
            monkeypatch.setattr(f"meshwb.workbench.jobs.stages.{name}", stage)
        monkeypatch.setattr("meshwb.workbench.jobs.kinds.train.ModelKind.deliver", lambda *_: None)
        monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
        monkeypatch.setattr(node_scheduler, "BATCH_FILL_SECONDS", 1000)

    def _attack(self, context, items, trials=()):
        numbers = [item.number for item in items]
        if make_error := self.fail(context.device, numbers):
            raise make_error()
        self.batches[context.device].append(numbers)
        return [NextStage("judge", "mesh")] * len(items)

    def _train(self, context, item):
        self._attack(context, [item])
        return ItemResult("done")

    def machine(self, devices=None, cores=2):
        def respond(request):
            return executor.execute(self.workspace, request)

        return ThreadMachine(respond, cores, devices or executor.list_devices())

    def work(self, devices=None, cores=2):
        work_off(self.workspace, self.machine(devices, cores))

    @property
    def counts(self):
        return {device: sum(map(len, batches)) for device, batches in self.batches.items()}

    def assert_reported(self, run, text):
        assert any(text in line for line in read_log(self.workspace, run))
        assert any(text in line for line in summarise(self.workspace, run).warnings)


@pytest.fixture
def bench(quiet, monkeypatch):
    mock_cuda(monkeypatch, 80 * GIB, 80 * GIB)
    return Bench(quiet, monkeypatch)


@pytest.fixture
def submit(quiet, victim, tmp_path):
    return lambda device: queue(quiet, victim, *write_eggs(tmp_path, MESHES), device=device)


@pytest.mark.parametrize("error, cause", ERRORS)
def test_a_failing_gpu_hands_its_meshes_to_a_free_one(bench, submit, error, cause):
    run = submit("auto")
    bench.fail = lambda device, _: device == "cuda:0" and error
    bench.work(TWO_GPUS)
    assert get_run(bench.workspace, run).completed == MESHES
    assert bench.counts == {"cuda:1": MESHES}
    bench.assert_reported(run, cause)


def test_the_cpu_takes_over_when_every_gpu_fails_within_a_users_model(bench, submit):
    def fail(device, _):
        if device != "cpu":
            with report_user_errors("the victim"):
                raise errors.ecc()

    run = submit("auto")
    bench.fail = fail
    bench.work(TWO_GPUS)
    assert bench.counts == {"cpu": MESHES}
    bench.assert_reported(run, "moved to the CPU")


def test_a_gpu_that_fills_up_during_a_run_is_retired(bench, submit):
    run = submit("auto")
    bench.fail = lambda device, _: device != "cpu" and bench.batches[device] and errors.full
    bench.work({"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(4)})
    assert bench.counts == {"cuda:0": 4, "cpu": MESHES - 4}
    bench.assert_reported(run, "The work of cuda:0 was moved to the CPU")


@pytest.mark.parametrize("error", [errors.full, errors.ecc])
def test_one_mesh_that_no_gpu_can_take_does_not_cost_the_run_its_gpu(bench, submit, error):
    run = submit("auto")
    bench.fail = lambda device, numbers: device != "cpu" and 6 in numbers and error
    bench.work({"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(4)})
    assert bench.batches["cpu"] == [[6]] and bench.counts["cuda:0"] == MESHES - 1
    bench.assert_reported(run, "attacked on the CPU")


def test_a_gpu_whose_processes_crash_is_retired(bench, submit):
    def respond(request):
        if request.device == "cuda:0":
            return BatchFailure("crash", "its process crashed (Segmentation fault)")
        return executor.execute(bench.workspace, request)

    run = submit("auto")
    work_off(bench.workspace, ThreadMachine(respond, 2, TWO_GPUS))
    assert bench.counts == {"cuda:1": MESHES}
    bench.assert_reported(run, "on cuda:0, its process crashed")


def test_a_models_own_error_fails_its_mesh_and_retires_no_gpu(bench, submit):
    run = submit("auto")
    bench.fail = lambda _, numbers: 1 in numbers and (lambda: RuntimeError("shapes differ"))
    bench.work({"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(4)})
    assert bench.counts == {"cuda:0": MESHES - 1}
    assert get_run(bench.workspace, run).failed == 1


@pytest.mark.parametrize("device", ["auto", "cuda:0"])
def test_an_exclusive_gpu_is_never_given_a_second_process(bench, submit, device):
    owner = {}

    def fail(gpu, _):
        is_owner = owner.setdefault(gpu, threading.current_thread()) is threading.current_thread()
        return None if is_owner else errors.busy

    submit(device)
    bench.fail = fail
    bench.work({"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(2)}, cores=16)
    assert bench.counts == {"cuda:0": MESHES}


@pytest.mark.parametrize("error, cause", ERRORS)
def test_a_named_gpu_is_not_swapped_and_a_retry_goes_on(bench, submit, error, cause):
    run = submit("cuda:0")
    bench.fail = lambda *_: bench.batches and error
    bench.work(TWO_GPUS)
    states = Counter(item.state for item in list_items(bench.workspace, run))
    assert states == {"done": 4, "pending": MESHES - 4}
    bench.assert_reported(run, cause)
    assert f"meshwb retry {run}" in get_run(bench.workspace, run).error

    bench.fail = lambda *_: None
    actions.retry(bench.workspace, run)
    bench.work(TWO_GPUS)
    assert bench.counts == {"cuda:0": MESHES}


def test_device_cuda_moves_between_gpus_but_never_to_the_cpu(bench, submit):
    run = submit("cuda")
    bench.fail = lambda device, _: (device == "cuda:0" or bench.batches) and errors.busy
    bench.work(TWO_GPUS)
    assert bench.counts == {"cuda:1": 4}
    assert get_run(bench.workspace, run).failed == 0
    bench.assert_reported(run, "cuda:1 is busy")


def test_the_next_run_tries_a_retired_gpu_again(bench, submit):
    once = [errors.busy]
    submit("auto")
    submit("auto")
    bench.fail = lambda device, _: device != "cpu" and once and once.pop()
    bench.work({"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(4)})
    assert bench.counts == {"cpu": MESHES, "cuda:0": MESHES}


@pytest.mark.parametrize("failing, expected", [({"cuda:0"}, "cuda:1"), (set(TWO_GPUS), "cpu")])
def test_a_training_moves_too(bench, tmp_path, failing, expected):
    for name in ("a", "b"):
        for seed in range(3):
            write_egg(tmp_path / "data" / name / f"{seed}.obj", seed=seed)
    values = {"data": str(tmp_path / "data"), "name": "mine", "architecture": "pointnet"}
    plan = make_plan(bench.workspace, Draft(kind="train", values=values))
    [run] = actions.submit(bench.workspace, plan)
    bench.fail = lambda device, _: device in failing - {"cpu"} and errors.full
    bench.work(TWO_GPUS)
    assert bench.counts == {expected: 1}
    bench.assert_reported(run, "out of memory on cuda:0")


def test_another_node_takes_the_work_of_a_failing_gpu(bench, submit):
    run = submit("cuda")
    bench.fail = lambda device, _: device == "cuda:0" and errors.full
    nodes = [
        bench.machine({"cpu": DeviceCapacity(), gpu: DeviceCapacity(4)})
        for gpu in ("cuda:0", "cuda:1")
    ]
    home = bench.machine({"cpu": DeviceCapacity()}, cores=0)
    work_off(bench.workspace, home, SimpleNamespace(machines=lambda: nodes))
    assert bench.counts == {"cuda:1": MESHES}
    bench.assert_reported(run, "out of memory on cuda:0")


def test_batches_are_sized_by_free_memory(bench, submit, monkeypatch):
    mock_cuda(monkeypatch, 150 * 2**20, 40 * GIB)
    submit("cuda:0")
    bench.work()
    assert list(map(len, bench.batches["cuda:0"])) == [3, 3, 3, 3]
    assert executor.measure_capacity("cuda:1") == DeviceCapacity(256)


UNSUPPORTED = [
    (errors.no_kernels, "(Tesla V100, compute capability 7.0): install PyTorch's CUDA 12.6 build"),
    (errors.old_driver, "update it to 580 or later, or install PyTorch's CUDA 12.6 build"),
]


@pytest.mark.parametrize("error, advice", UNSUPPORTED)
def test_auto_runs_a_kernel_first_and_says_which_torch_to_install(
    bench, submit, monkeypatch, error, advice
):
    mock_cuda(monkeypatch, error)
    run = submit("auto")
    bench.work()
    assert bench.counts == {"cpu": MESHES}
    bench.assert_reported(run, advice)


def test_a_gpu_beside_a_cpu_build_of_torch_is_named(bench, submit, monkeypatch, tmp_path):
    mock_cuda(monkeypatch)
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr("meshwb.core.devices.DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert list(executor.list_devices()) == ["cpu"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    run = submit("auto")
    bench.work()
    bench.assert_reported(run, "install a CUDA build of torch")


def test_predict_and_cpu_runs_touch_no_gpu(bench, submit, monkeypatch, tmp_path):
    touched = []
    mock_cuda(monkeypatch, lambda: touched.append("cuda:0") or errors.busy())
    submit("cpu")
    inspection.request_inspection(bench.workspace, [write_egg(tmp_path / "surveyed.obj")])
    bench.work()
    assert bench.counts == {"cpu": MESHES} and not touched


@pytest.mark.parametrize("error, advice", UNSUPPORTED)
def test_doctor_runs_a_kernel_on_each_gpu(quiet, monkeypatch, error, advice):
    def run_here(command, **_):
        with redirect_stdout(StringIO()) as output:
            exec(command[-1], {})
        return SimpleNamespace(returncode=0, stdout=output.getvalue())

    mock_cuda(monkeypatch, error, 8 * 10**9, errors.busy)
    monkeypatch.setattr(doctor, "subprocess", SimpleNamespace(run=run_here))
    monkeypatch.setattr(doctor, "_check_figures", lambda _: "")
    checks = [check for check in doctor.diagnose(quiet.root) if check.name == "gpu"]
    assert [check.ok for check in checks] == [False, True, True]
    assert advice in checks[0].detail and "+cu126" in checks[0].detail
    assert "8.0 GB free" in checks[1].detail and "busy" in checks[2].detail
