"""A real Dask cluster with TLS, on loopback alone, and `meshwb worker` for it."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from meshwb.workbench.workspace.store import Workspace
from tests.jobs.support import Faults, command, until

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Loopback:
    """Whatever lies in `home` is out of the nodes' reach."""

    def __init__(self, folder: Path):
        self.folder, self.home = folder, folder / "home"
        self.workspace = Workspace.open(self.home / "workspace")
        (folder / "faults").mkdir()
        self.faults = Faults(folder / "faults")
        paths = [str(Path(__file__).with_name("guards")), os.environ.get("PYTHONPATH")]
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "TEST_HOME": str(self.home),
            "TEST_GUARDS": str(folder),
            "TEST_FAULTS": str(self.faults.folder),
            "MESHWB_WORKSPACE": str(self.workspace.root),
            "MESHWB_PROCESSES": "0",
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
            "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
        }
        self.started = {}
        cert, key = folder / "cert.pem", folder / "key.pem"
        making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -days 2"
        subprocess.run([*making.split(), "-out", cert, "-keyout", key], check=True)
        self.tls = ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        options = ["--protocol", "tls", "--port", "0", "--scheduler-file", file]
        self._start("scheduler", [*self._dask("scheduler"), *options])
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start_node(self, name):
        options = [self.address, "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
        config = str(self.folder / f"config-{name}")
        self._start(name, [*self._dask("worker"), *options], TEST_NODE=name, XDG_CONFIG_HOME=config)

    def start_home(self):
        arguments = ["worker", "--scheduler", self.address, "--idle", "inf", *self.tls]
        self._start("home", command(*arguments))

    def said(self, name):
        return self.notes(f"{name}.log")

    def notes(self, book):
        file = self.folder / book
        return file.read_text() if file.exists() else ""

    def family(self, name):
        """The process and all below it."""
        process = psutil.Process(self.started[name].pid)
        return [process, *process.children(recursive=True)]

    def close(self):
        for name, process in self.started.items():
            for each in self.family(name) if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()

    def _dask(self, role):
        return [sys.executable, "-m", "dask", role, *LOOPBACK, *self.tls]

    def _start(self, name, line, **environment):
        with (self.folder / f"{name}.log").open("w") as log:
            self.started[name] = subprocess.Popen(
                line, env=self.environment | environment, stdout=log, stderr=log, cwd=self.folder
            )
