"""Fetch results from another machine through the user's own `ssh`.

The request is sent as JSON on standard input, so no shell ever parses a name. The reply is a marker
line followed by a tar stream. The marker separates it from anything that the remote shell prints as
it starts.
"""

import json
import re
import shlex
import shutil
import subprocess
import tarfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath
from threading import Thread
from typing import IO

from meshwb.core.errors import InputError, MeshwbError
from meshwb.workbench.workspace.results import (
    ARRAYS_FILE,
    ATTACKED_CLOUD_FILE,
    ATTACKED_FILE,
    CLEAN_CLOUD_FILE,
    CLEAN_FILE,
    RESULT_FILE,
    shape_files,
    translate_read_errors,
)

SEND_COMMAND = "view-send"
MARKER = b"meshwb results, format 1\n"
FILES = (RESULT_FILE, ARRAYS_FILE, CLEAN_FILE, ATTACKED_FILE, CLEAN_CLOUD_FILE, ATTACKED_CLOUD_FILE)
SSH_OPTIONS = (
    *("-T", "-o", "RemoteCommand=none"),  # a terminal or a login command would corrupt the stream
    *("-a", "-x", "-o", "ClearAllForwardings=yes"),
    "-C",
)
SSH_FAILED = 255
"""The exit status of ssh when the connection fails."""
NOT_FOUND = (126, 127)
"""The exit statuses of a shell that cannot run a command."""
BAD_INPUT = 2
"""The exit status of meshwb for bad input."""


@dataclass(frozen=True)
class FetchRequest:
    """The results that the remote machine should send."""

    run: str
    mesh: str | None = None
    """The one result to send; by default all are."""
    workspace: str | None = None


def split_address(text: str) -> tuple[str, str] | None:
    """Split `[USER@]HOST:RUN` into the host and the run. Any other text gives None."""
    if not (match := re.fullmatch(r"([^/]*):([^:]+)", text)):
        return None
    host = re.sub(r"\[(.*)\]$", r"\1", match[1])  # an IPv6 address, as scp takes it
    # ssh itself may hand the name to a shell, in a ProxyCommand.
    if not re.fullmatch(r"(\w[\w.@-]*@)?[\w:][\w.:%-]*", host):
        raise InputError(text, f"'{host}' is not a host name; write [USER@]HOST:RUN")
    return host, match[2]


def send(folders: Iterable[Path], stream: IO[bytes]) -> None:
    """Write the marker and a tar stream of the result folders. This runs on the remote machine."""
    stream.write(MARKER)
    with tarfile.open(fileobj=stream, mode="w|", dereference=True) as archive:
        for folder in folders:
            for file in (folder / RESULT_FILE, *shape_files(folder), folder / ARRAYS_FILE):
                with translate_read_errors(file):
                    archive.add(file, f"{folder.name}/{file.name}")


def fetch(
    host: str, request: FetchRequest, folder: Path, python: str | None, relay: Callable[[str], None]
) -> None:
    """Download result folders into `folder`. `relay` receives each line of the remote stderr."""
    if python:
        command = shlex.join([python.removeprefix("~/"), "-P", "-m", "meshwb", SEND_COMMAND])
    else:  # where pipx, uv and `pip --user` put it is seldom on the PATH of a command from ssh
        command = shlex.join(["sh", "-c", f'PATH="$PATH:$HOME/.local/bin" meshwb {SEND_COMMAND}'])
    if not shutil.which("ssh"):
        raise MeshwbError("fetching a result needs `ssh`: install OpenSSH's client")
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["ssh", *SSH_OPTIONS, "--", host, command], stdin=pipe, stdout=pipe, stderr=pipe
    ) as ssh:
        assert ssh.stdin and ssh.stdout and ssh.stderr
        listener = Thread(target=_relay_lines, args=(ssh.stderr, relay), daemon=True)
        listener.start()
        try:
            with suppress(BrokenPipeError), ssh.stdin:
                ssh.stdin.write(json.dumps(asdict(request)).encode())
            complete = receive(ssh.stdout, folder, host)
            while ssh.stdout.read(1 << 16):
                pass
        except BaseException:
            ssh.kill()
            raise
        finally:
            listener.join()
    if ssh.returncode or not complete:
        raise _explain_failure(host, request, python, ssh.returncode)


def receive(stream: IO[bytes], folder: Path, host: str) -> bool:
    """Extract only regular files that belong to a result. Return False if the stream broke."""
    tail = b""
    while not tail.endswith(MARKER):
        if not (line := stream.readline(1 << 16)):
            return False
        tail = tail[-len(MARKER) :] + line
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                name, _, file = member.name.partition("/")
                plain_name = name not in ("", "..") and PurePath(name).name == name
                if not (plain_name and file in FILES and member.type == tarfile.REGTYPE):
                    raise MeshwbError(f"{host} sent {member.name!r}, which is not part of a result")
                (folder / name).mkdir(exist_ok=True)
                content = archive.extractfile(member)
                assert content
                with (folder / name / file).open("xb") as copy:
                    shutil.copyfileobj(content, copy)
    except tarfile.TarError:
        return False
    except (OSError, ValueError) as error:
        raise MeshwbError(f"what {host} sent cannot be stored: {error}") from error
    return True


def _relay_lines(stream: IO[bytes], relay: Callable[[str], None]) -> None:
    for line in stream:
        relay(line.decode(errors="replace").rstrip())


def _explain_failure(
    host: str, request: FetchRequest, python: str | None, status: int
) -> MeshwbError:
    if status == SSH_FAILED:
        return MeshwbError(
            f"ssh could not reach {host}, or lost it; see whether `ssh {host}` works"
        )
    if status in NOT_FOUND:
        return MeshwbError(
            f"{python or 'meshwb'} was not found on {host}. Give --remote-python the Python that "
            "has meshwb there; `v` in the workbench shows the whole command"
        )
    if status == BAD_INPUT:
        advice = "" if request.workspace else "; --workspace names another workspace there"
        return InputError(f"{host}:{request.run}", f"not sent, for the reason above{advice}")
    return MeshwbError(f"{host} did not send all of run {request.run} (exit status {status})")
