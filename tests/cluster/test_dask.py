"""The queue on a real Dask cluster. Starting one takes seconds, so one serves the whole story."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing, nullcontext

import numpy as np
import psutil
import pytest

from meshwb.core.errors import MeshwbError
from meshwb.workbench.jobs import actions
from meshwb.workbench.jobs.worker.launch import become_worker, worker_status
from meshwb.workbench.plugins.loading import add_plugin
from meshwb.workbench.workspace.db.runs import get_run, list_items
from meshwb.workbench.workspace.live import read_live
from meshwb.workbench.workspace.results import ATTACKED_FILE, CLEAN_FILE, CURVES_FILE, read_result
from tests.audit.interrupted import check_interrupted_audit
from tests.cluster.loopback import Loopback
from tests.jobs.support import finished, queue, until, write_egg, write_eggs
from tests.jobs.threads import work_off

pytest.importorskip("distributed")

STUDY = """
title = "On a cluster"
victim = "{victim}"
attack = "iso"
steps = 2
rounds = 1
handles = 16
control = false

[[grid]]
meshes = "{home}/eggs"
evaluate = [{{ victim = "mine" }}]

[[grid]]
meshes = "{home}/eggs/egg0.obj"
defense = "sor"
evaluate = [{{ defense = "srs" }}]
"""
PLUGIN = """
import numpy as np
import meshwb
from reach import reach

weight, classes = np.load("weight.npy"), ["wide", "deep", "very_tall"]
VICTIMS = {"mine": meshwb.function_victim(lambda c: reach(c, weight), classes, up="z", points=64)}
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


def test_the_queue_on_a_cluster(cluster, victim, quiet, meshwb):
    victim = shutil.copy(victim, cluster.home)
    eggs = write_eggs(cluster.home / "eggs", 4)

    assert cluster.said("home").count("joins, with 1 core.") == 2
    assert "is refused: it has meshwb 0.0.1" in cluster.said("home")
    ours = psutil.Process(cluster.started["home"].pid).net_connections()
    assert ours and all(each.status != psutil.CONN_LISTEN for each in ours)

    a_study_gives_the_local_results(cluster, victim, quiet, meshwb)
    curves_are_live_and_runs_stop_at_once(cluster, victim, eggs)
    check_interrupted_audit(cluster.workspace, quiet, cluster.faults, victim, cluster.home)
    a_killed_worker_loses_and_repeats_nothing(cluster, victim, eggs)
    a_lost_scheduler_is_reported_and_loses_nothing(cluster, victim, eggs)
    assert cluster.notes("prevented") == ""


def lasting(item):
    """All of a result but for times and places."""
    if not item.folder:
        return item.state, item.cause
    result = json.loads(read_result(item.folder).model_dump_json(exclude={"seconds", "provenance"}))
    return result, [
        (item.folder / name).read_bytes() for name in (CLEAN_FILE, ATTACKED_FILE, CURVES_FILE)
    ]


def a_study_gives_the_local_results(cluster, victim, quiet, meshwb):
    home, workspace = cluster.home, cluster.workspace
    (home / "mine.py").write_text(PLUGIN)
    (home / "reach.py").write_text(NEIGHBOUR)
    np.save(home / "weight.npy", 10.0)
    add_plugin(home / "mine.py")
    (study := home / "study.toml").write_text(STUDY.format(home=home, victim=victim))
    (cut := home / "cut.obj").write_text("v 0 0 0\nf 1 2 3\n")

    for each in (workspace, quiet):
        assert meshwb("study", study, "--detach", "--workspace", each.root).status == 0
        queue(each, victim, cut)
    work_off(quiet)
    runs = range(1, 6)
    assert sorted(finished(workspace, run).completed for run in runs) == [0, 1, 1, 4, 4]
    for run in runs:
        there, here = list_items(workspace, run), list_items(quiet, run)
        assert list(map(lasting, there)) == list(map(lasting, here))
    assert cluster.notes("opened").splitlines().count(victim) == 2
    assert len(list(workspace.prepared.iterdir())) == 4


def stalled(cluster, victim, eggs):
    """A run whose first two meshes are done, and whose others hang, one on each node."""
    cluster.faults.clear()
    for egg in eggs[2:]:
        cluster.faults.plant(egg, "stall")
    run = queue(cluster.workspace, victim, *eggs, out=cluster.home / "out")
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
    assert list(map(lasting, list_items(workspace, run))) == list(
        map(lasting, list_items(workspace, 1))
    )
    assert len(list((cluster.home / "out").glob("*.obj"))) == 4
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
        (["--scheduler", ""], "--scheduler: is empty"),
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
    monkeypatch.setattr("meshwb.workbench.cluster.connection.CONNECT_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        answer = meshwb("worker", "--scheduler", f"127.0.0.1:{unheard.getsockname()[1]}")
    assert answer.status == 1 and "cannot reach a Dask scheduler at tcp://127.0.0.1" in answer.err


LOCAL_WORKER = """
import os, socket, sys, time
from meshwb.workbench.jobs.worker import launch
from meshwb.workbench.workspace.store import Workspace
status = launch.WorkerStatus(pid=os.getpid(), host=socket.gethostname(), on_cluster=sys.argv[1])
with launch.become_worker(Workspace.open()):
    launch.publish_status(Workspace.open(), status)
    time.sleep(600)
"""


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_cluster_takes_over_from_a_local_worker_only(quiet, on_cluster):
    with subprocess.Popen([sys.executable, "-c", LOCAL_WORKER, str(on_cluster)]) as other:
        try:
            until(lambda: worker_status(quiet))
            refusal = pytest.raises(MeshwbError, match="has a worker")
            with refusal if on_cluster else nullcontext(), become_worker(quiet, take_over=True):
                assert other.wait() == -signal.SIGTERM
        finally:
            other.kill()
