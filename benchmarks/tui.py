"""The real TUI on a pseudo-terminal: its first frame, keys, traffic and idle load.

`python -m benchmarks.tui` lists 12,311 meshes, stores 1,000 runs and keeps an attack running.
"""

import fcntl
import os
import pty
import re
import select
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil

from meshwb.sample_meshes import FOLDER
from meshwb.workbench.jobs import actions
from meshwb.workbench.jobs.worker import launch
from meshwb.workbench.workspace.library import add_source
from meshwb.workbench.workspace.sessions import save_session
from meshwb.workbench.workspace.store import Workspace
from tests.tui import fabric

MESHES, RUNS = 12_311, 1_000
SIZES = ((80, 24), (200, 50))
STARTS, WATCH_SECONDS = 5, 12
CURSOR = "48;2;0;95;135m"
"""The colour of the cursor's row, which only a key makes the program draw again."""

KEYS = {
    "library: move": ("1", [("j", CURSOR)] * 30 + [("\x1b[6~", CURSOR)] * 10),
    "library: mark": ("1", [(" ", "●")] * 10),
    "library: sort": ("1", [(".", "▲"), ("-", "▼"), (",", "SHAPE")] * 4),
    "library: filter": ("1/", [(key, "12,311") for key in "r\x7fc\x7fb\x7f" * 3]),
    "library: turn": ("1", [("\x1b[C", "▀")] * 12),
    "queue: log scale": ("2g", [("L", "loss")] * 10),
    "queue: move": ("2gj", [("j", CURSOR)] * 20),
    "results: move": ("3gj", [("j", CURSOR)] * 20),
    "change page": ("1", [("2", "Curves"), ("3", "Attacked"), ("1", "Data sets")] * 4),
}
"""Keys that lead somewhere, then timed keys, each with what its answer holds."""


class Terminal:
    def __init__(self, workspace: Workspace, size: tuple[int, int]) -> None:
        self.end, other = pty.openpty()
        fcntl.ioctl(other, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        environment = {
            k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")
        }
        self.started = time.perf_counter()
        self.process = psutil.Popen(
            [sys.executable, "-P", "-m", "meshwb", "--workspace", workspace.root],
            stdin=other,
            stdout=other,
            stderr=other,
            env=environment | {"TERM": "xterm-256color", "COLORTERM": "truecolor"},
        )
        os.close(other)

    def read(self, seconds: float, until: str | None = None) -> bytes:
        output, deadline = b"", time.perf_counter() + seconds
        while select.select([self.end], [], [], max(deadline - time.perf_counter(), 0))[0]:
            output += os.read(self.end, 1 << 16)
            if until and until.encode() in output:
                return output
            if time.perf_counter() > deadline:
                break
        if until:
            raise TimeoutError(f"the terminal never showed {until!r}")
        return output

    def press(self, keys: str, rest: float = 0.5) -> None:
        for key in keys:
            os.write(self.end, key.encode())
            self.read(rest)

    def answer_time(self, key: str, answer: str) -> float:
        self.read(0.15)
        started = time.perf_counter()
        os.write(self.end, key.encode())
        self.read(10, answer)
        return time.perf_counter() - started


@contextmanager
def opened(workspace: Workspace, size: tuple[int, int]) -> Iterator[Terminal]:
    save_session(workspace, "default", {"tables": {"sources": {"cursor": "large"}}})
    terminal = Terminal(workspace, size)
    try:
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.end)


def fill(folder: Path) -> Workspace:
    workspace = Workspace.open(folder / "workspace")
    samples = sorted(shutil.copytree(FOLDER, folder / "samples").glob("*/*.obj"))
    for number in range(MESHES):
        label = (sample := samples[number % len(samples)]).parent.name
        place = folder / "large" / label / ("train" if number % 5 else "test")
        place.mkdir(parents=True, exist_ok=True)
        (place / f"{label}_{number // len(samples):04}.obj").hardlink_to(sample)
    add_source(workspace, folder / "large")
    fabric.survey(workspace, "large")
    with patch.object(launch, "start_worker"):
        first = fabric.queue(workspace, "samples/chair", seed=",".join(map(str, range(RUNS))))
    for run in range(first, first + RUNS):
        fabric.finish(workspace, fabric.start(workspace, run))
    return workspace


def first_frame(workspace: Workspace) -> None:
    torch, frame, rows = [], [], []
    for _ in range(STARTS):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import torch, os; os._exit(0)"], check=True)
        torch.append(time.perf_counter() - started)
        with opened(workspace, SIZES[0]) as terminal:
            output = terminal.read(30, "help")
            frame.append(time.perf_counter() - terminal.started)
            if b"PREDICTED" not in output:
                terminal.read(30, "PREDICTED")
            rows.append(time.perf_counter() - terminal.started)
    print(
        f"First frame {statistics.median(frame):.2f} s, all {MESHES:,} rows "
        f"{statistics.median(rows):.2f} s; importing torch {statistics.median(torch):.2f} s "
        f"(medians of {STARTS})"
    )


def keys(terminal: Terminal) -> None:
    every = []
    for name, (way, timed) in KEYS.items():
        terminal.press(way)
        times = [1000 * terminal.answer_time(*key) for key in timed]
        terminal.press("\x1b")
        every += times
        print(f"    {name:18} median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f}")
    slow = statistics.quantiles(every, n=20)[-1]
    print(f"  Keys: 95% of {len(every)} answered within {slow:.0f} ms (goal: 50)")


def traffic(terminal: Terminal) -> None:
    terminal.press("2g", rest=1.5)
    output = terminal.read(WATCH_SECONDS)
    if not re.search("[⠁-⣿]", output.decode(errors="replace")):
        raise RuntimeError("no curves were drawn")
    print(f"  Live curves and mesh: {len(output) / WATCH_SECONDS / 1000:.1f} kB/s (goal: 20)")


def idle(workspace: Workspace) -> None:
    with opened(workspace, SIZES[-1]) as terminal:
        terminal.read(30, "PREDICTED")
        for key, page in (("1", "library"), ("2", "queue")):
            terminal.press(key, rest=3)
            terminal.process.cpu_percent()
            sent = len(terminal.read(WATCH_SECONDS))
            share = terminal.process.cpu_percent()
            print(f"Idle in the {page}: {share:.1f}% of a core (goal: 2), {sent} bytes sent")


def main() -> None:
    os.environ.setdefault("MESHWB_PROCESSES", "1")
    with tempfile.TemporaryDirectory() as folder:
        workspace = fill(Path(folder))
        first_frame(workspace)
        idle(workspace)
        run = fabric.queue(workspace, "large/test", target="random", device="cpu")
        try:
            for size in SIZES:
                with opened(workspace, size) as terminal:
                    print("With an attack running, at {} by {}:".format(*size))
                    terminal.read(30, "PREDICTED")
                    terminal.press("2", rest=0)
                    terminal.read(120, "loss")
                    keys(terminal)
                    traffic(terminal)
        finally:
            actions.cancel(workspace, run)
            launch.stop_worker(workspace)


if __name__ == "__main__":
    main()
