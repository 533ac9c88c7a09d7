"""The queue on a real Dask cluster. Starting one takes seconds, so one serves the whole story."""

import json
import shutil
import socket
from contextlib import closing

import numpy as np
import psutil
import pytest

from meshwb.workbench.jobs import actions
from meshwb.workbench.jobs.launch import worker_status
from meshwb.workbench.jobs.queue import get_run, list_items
from meshwb.workbench.plugins.loading import add_plugin
from meshwb.workbench.workspace.live import read_live
from meshwb.workbench.workspace.results import ATTACKED, CLEAN, CURVES, read_result
from tests.cluster.loopback import Loopback
from tests.jobs.support import finished, judge_again, queue, until, write_egg, write_eggs
from tests.jobs.threads import work_off

pytest.importorskip("distributed")

PLUGIN = """
import numpy as np
import meshwb
from reach import reach

weight = np.load("weight.npy")
VICTIMS = {"mine": meshwb.function_victim(lambda c: reach(c, weight), CLASSES, up="z", points=64)}
"""
NEIGHBOUR = """
import numpy as np

def reach(clouds, weight):
    scores = np.exp(weight * np.ptp(clouds, axis=1))
    return scores / scores.sum(1, keepdims=True)
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    monkeypatch.setenv("MESHWB_PROCESSES", "0")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home" / "config"))
    with closing(Loopback(tmp_path)) as cluster:
        cluster.start_scheduler()
        for name in ("first", "second", "old"):
            cluster.start_node(name)
        cluster.start_home()
        until(lambda: cluster.said("home").count("The worker at") == 3)
        yield cluster


def test_the_queue_on_a_cluster(cluster, victim, quiet):
    victim = shutil.copy(victim, cluster.home)
    eggs = write_eggs(cluster.home, 4)

    assert cluster.said("home").count("joins, with 1 core.") == 2
    assert "is refused: it has meshwb 0.0.1" in cluster.said("home")
    ours = psutil.Process(cluster.started["home"].pid).net_connections()
    assert ours and all(each.status != psutil.CONN_LISTEN for each in ours)

    results_are_the_local_ones(cluster, victim, eggs, quiet)
    curves_are_live_and_runs_stop_at_once(cluster, victim, eggs)
    a_killed_worker_loses_and_repeats_nothing(cluster, victim, eggs)
    a_lost_scheduler_is_reported_and_loses_nothing(cluster, victim, eggs)
    assert cluster.notes("prevented") == ""


def queue_a_study(workspace, victim, eggs, out):
    plain = queue(workspace, victim, *eggs, out=out)
    defended = queue(workspace, victim, eggs[0], defense="sor")
    transferred = judge_again(workspace, plain, victim="mine")
    return [plain, defended, transferred, judge_again(workspace, defended, defense="none")]


def lasting(item):
    """All of a result but for times and places."""
    if not item.folder:
        return item.state, item.cause
    result = json.loads(read_result(item.folder).model_dump_json(exclude={"seconds", "provenance"}))
    return result, [(item.folder / name).read_bytes() for name in (CLEAN, ATTACKED, CURVES)]


def results_are_the_local_ones(cluster, victim, eggs, quiet):
    home, workspace = cluster.home, cluster.workspace
    (home / "mine.py").write_text(f"CLASSES = ['wide', 'deep', 'very_tall']{PLUGIN}")
    (home / "reach.py").write_text(NEIGHBOUR)
    np.save(home / "weight.npy", 10.0)
    add_plugin(home / "mine.py")
    (cut := home / "cut.obj").write_text("v 0 0 0\nf 1 2 3\n")

    runs = queue_a_study(workspace, victim, [*eggs, cut], home / "out")
    local_runs = queue_a_study(quiet, victim, [*eggs, cut], home / "local")
    work_off(quiet)
    assert [finished(workspace, run).completed for run in runs] == [4, 1, 4, 1]
    for run, local in zip(runs, local_runs, strict=True):
        there, here = list_items(workspace, run), list_items(quiet, local)
        assert there[0].folder and list(map(lasting, there[:4])) == list(map(lasting, here[:4]))
    assert list_items(workspace, runs[0])[4].cause == list_items(quiet, local_runs[0])[4].cause
    assert (home / "out/egg0.obj").read_bytes() == (home / "local/egg0.obj").read_bytes()
    assert cluster.notes("opened").splitlines().count(victim) == 2
    assert len(list(workspace.prepared.iterdir())) == 4


def stalled(cluster, victim, eggs):
    """A run whose first two meshes are done, and whose others hang, one on each node."""
    cluster.faults.clear()
    for egg in eggs[2:]:
        cluster.faults.plant(egg, "stall")
    run = queue(cluster.workspace, victim, *eggs)
    until(lambda: [live.number for live in read_live(cluster.workspace, run)] == [2, 3])
    return run


def curves_are_live_and_runs_stop_at_once(cluster, victim, eggs):
    workspace, run = cluster.workspace, stalled(cluster, victim, eggs)
    assert all(len(live.curves["loss"]) and live.meshes for live in read_live(workspace, run))
    hanging = [cluster.family(name)[-1] for name in ("first", "second")]
    actions.pause(workspace, run)
    until(lambda: not any(each.is_running() for each in hanging))
    until(lambda: not get_run(workspace, run).running)
    assert get_run(workspace, run).done == 2 and not read_live(workspace, run)

    actions.resume(workspace, run)
    until(lambda: len(read_live(workspace, run)) == 2)
    actions.cancel(workspace, run)
    until(lambda: not get_run(workspace, run).running)
    assert (get_run(workspace, run).state, get_run(workspace, run).done) == ("cancelled", 2)


def a_killed_worker_loses_and_repeats_nothing(cluster, victim, eggs):
    workspace, run = cluster.workspace, stalled(cluster, victim, eggs)
    worker, *below = cluster.family("first")
    worker.kill()
    until(lambda: not any(map(lives, below)))
    for egg in eggs[2:]:
        cluster.faults.lift(egg)
    assert finished(workspace, run).completed == 4
    attacks = [cluster.faults.attacks_on(egg) for egg in eggs]
    assert attacks[:2] == [1, 1] and sorted(attacks[2:]) == [1, 2]
    undisturbed = list_items(workspace, 1)[:4]
    assert list(map(lasting, list_items(workspace, run))) == list(map(lasting, undisturbed))
    until(lambda: "is lost; others take up its work" in cluster.said("home"))


def a_lost_scheduler_is_reported_and_loses_nothing(cluster, victim, eggs):
    workspace, hanging = cluster.workspace, write_egg(cluster.home / "hanging.obj", seed=9)
    cluster.faults.plant(hanging, "stall")
    run = queue(workspace, victim, eggs[0], hanging)
    until(lambda: [live.number for live in read_live(workspace, run)] == [1])
    cluster.started["scheduler"].kill()
    assert cluster.started["home"].wait() == 1 and worker_status(workspace) is None
    assert "lost the Dask scheduler" in cluster.said("home").splitlines()[-1]
    assert "Traceback" not in cluster.said("home")
    assert [item.state == "pending" for item in list_items(workspace, run)] == [False, True]
    work_off(workspace)
    assert get_run(workspace, run).completed == 2


def lives(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--scheduler", ""], "must be tcp://HOST:PORT"),
        (["--scheduler", ":8786"], "must be tcp://HOST:PORT"),
        (["--scheduler", "tls://127.0.0.1:1"], "needs --tls-ca-file"),
        (["--scheduler", "tcp://127.0.0.1:1", "--tls-cert", __file__], "is not encrypted"),
        (["--scheduler", "127.0.0.1:1", "--tls-cert", "nowhere.pem"], "nowhere.pem: no such file"),
        (["--scheduler", "127.0.0.1:1", "--tls-ca-file", __file__, "--tls-cert", __file__], "PEM"),
        (["--scheduler", "127.0.0.1:1", "--processes", "2"], "--nthreads"),
        (["--tls-cert", __file__], "--scheduler"),
    ],
)
def test_bad_options_are_refused_before_connecting(quiet, meshwb, options, cause):
    answer = meshwb("worker", *options)
    assert answer.status == 2 and cause in answer.err


def test_a_scheduler_that_is_not_there(quiet, meshwb, monkeypatch):
    monkeypatch.setattr("meshwb.workbench.cluster.joining.CONNECT_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        answer = meshwb("worker", "--scheduler", f"127.0.0.1:{unheard.getsockname()[1]}")
    assert answer.status == 1 and "cannot reach a Dask scheduler at tcp://127.0.0.1" in answer.err
