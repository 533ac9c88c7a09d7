"""All that runs inside a Dask worker. Tasks only wait, so they leave its pool of threads."""

import hashlib
import os
import subprocess
import sys
import threading
from importlib.metadata import version
from multiprocessing.connection import Client, Pipe
from pathlib import Path

from distributed import get_worker, secede

import meshwb.core
import meshwb.models
import meshwb.workbench


def edition() -> str:
    """Alike on two machines only if they do the same work. Every release keeps this function."""
    digest, workbench = hashlib.sha256(), Path(meshwb.workbench.__path__[0])
    folders = [Path(package.__path__[0]) for package in (meshwb.core, meshwb.models)]
    folders += [workbench / name for name in ("cluster", "jobs", "plugins", "workspace")]
    for folder in folders:
        for file in sorted([*folder.rglob("*.py"), *folder.rglob("*.safetensors")]):
            digest.update(file.read_bytes())
    return f"meshwb {version('meshwb')} (code {digest.hexdigest()[:12]})"


def start_agent() -> str:
    """Gives the agent's socket."""
    secede()
    environment = dict(os.environ)
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask's; with it, tensors are mapped afresh
    ours, theirs = Pipe()
    with theirs:
        folder, pipe = get_worker().local_directory, theirs.fileno()
        command = [sys.executable, "-P", "-m", "meshwb.workbench.cluster.agent", folder, str(pipe)]
        agent = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[pipe], env=environment
        )

    def outlive() -> None:
        with ours:  # if the Dask worker ends first, the agent sees this close
            agent.wait()

    address: str = ours.recv()
    threading.Thread(target=outlive, daemon=True).start()
    return address


def relay(address: str, call: bytes) -> bytes | None:
    """The agent's answer, or None if it is gone."""
    secede()
    try:
        with Client(address, "AF_UNIX") as agent:
            agent.send_bytes(call)
            return agent.recv_bytes()
    except (EOFError, OSError):
        return None
