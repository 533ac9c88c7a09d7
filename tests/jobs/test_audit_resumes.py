"""An audit on a real worker, which is paused and then killed."""

import psutil

from meshwb.workbench.jobs.worker.launch import worker_status
from meshwb.workbench.workspace.store import Workspace
from tests.audit.interrupted import check_interrupted_audit


def test_an_audit_outlives_a_pause_and_a_killed_worker(
    workspace, victim, faults, tmp_path, monkeypatch
):
    def kill():
        psutil.Process(worker_status(workspace).pid).kill()
        monkeypatch.setenv("MESHWB_PROCESSES", "0")  # The undisturbed audit starts no worker.

    quiet = Workspace.open(tmp_path / "quiet")
    check_interrupted_audit(workspace, quiet, faults, victim, tmp_path, kill)
