"""Wait for runs, and show their progress on standard error."""

import time
from collections.abc import Sequence

import typer
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Column

from meshwb.core.errors import MeshwbError
from meshwb.workbench.cli import INTERRUPTED
from meshwb.workbench.cli.common import err, plain, say
from meshwb.workbench.jobs.worker.launch import ensure_worker
from meshwb.workbench.planning.estimate import format_duration
from meshwb.workbench.versioning import file_identity
from meshwb.workbench.workspace.db.runs import Run, find_runs, is_hidden_run
from meshwb.workbench.workspace.live import read_live, read_log
from meshwb.workbench.workspace.store import Workspace

POLL_SECONDS = 0.1
BAR_SECONDS = 0.25
LINE_SECONDS = 15.0
"""The time between lines of progress when there is no terminal for bars."""
MAX_BARS = 8
MAX_RESTARTS = 25
"""How many workers in a row may exit without progress before the wait gives up."""


def follow(workspace: Workspace, ids: Sequence[int], timeout: float | None = None) -> list[Run]:
    """Wait until the runs finish or `timeout` seconds pass. Return those that still exist."""
    try:
        with _Display(workspace) as display:
            return _poll(workspace, ids, timeout, display)
    except KeyboardInterrupt:
        if names := " ".join(str(run_id) for run_id in ids if not is_hidden_run(run_id)):
            say(f"Still running: `meshwb wait {names}` waits, `meshwb cancel {names}` stops it.")
        raise typer.Exit(INTERRUPTED) from None


def _poll(
    workspace: Workspace, ids: Sequence[int], timeout: float | None, display: "_Display"
) -> list[Run]:
    began = time.monotonic()
    revision = None
    done = 0
    restarts = 0
    runs: list[Run] = []
    needed: list[Run] = []
    database = file_identity(workspace.database)
    while True:
        if file_identity(workspace.database) != database:
            raise MeshwbError(f"{workspace.root}: the workspace was deleted or moved")
        latest = workspace.revision()
        if latest != revision:
            revision = latest
            runs = find_runs(workspace, ids)
            needed = find_runs(workspace, {run.spec.after or 0 for run in runs} - set(ids))
            now_done = sum(run.done for run in runs)
            if now_done != done:
                done = now_done
                restarts = 0
        timed_out = timeout is not None and time.monotonic() - began >= timeout
        if timed_out or all(run.finished for run in runs):
            return runs
        restarts += ensure_worker(workspace)
        if restarts > MAX_RESTARTS:
            raise MeshwbError(
                f"the worker keeps stopping: {' '.join(read_log(workspace, None, 1))}"
            )
        display.show([*needed, *runs])
        time.sleep(POLL_SECONDS)


class _Display(Progress):
    """Progress bars in a terminal, and an occasional line of progress elsewhere."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[detail]}", markup=False, table_column=Column(no_wrap=True)),
            console=err,
            transient=True,
            auto_refresh=False,
            disable=not err.is_interactive,
        )
        self._workspace = workspace
        self._bars: dict[int, TaskID] = {}
        self._due = 0.0 if err.is_interactive else time.monotonic() + LINE_SECONDS

    def stop(self) -> None:
        if err.is_interactive:
            super().stop()

    def show(self, runs: Sequence[Run]) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (BAR_SECONDS if err.is_interactive else LINE_SECONDS)
        unfinished = sorted((run for run in runs if not run.finished), key=lambda r: not r.running)
        shown = {run.id: run for run in unfinished[:MAX_BARS]}
        for run_id in self._bars.keys() - shown.keys():
            self.remove_task(self._bars.pop(run_id))
        for run in shown.values():
            title = plain("reading" if run.hidden else f"{run.id} {run.title}")
            completed, detail = self._progress(run)
            if not err.is_interactive:
                say(f"{title}: {detail}")
                continue
            if run.id not in self._bars:
                self._bars[run.id] = self.add_task(title, total=run.total, detail="")
            self.update(self._bars[run.id], completed=completed, detail=plain(detail))
        self.refresh()

    def _progress(self, run: Run) -> tuple[float, str]:
        lives = read_live(self._workspace, run.id) if run.running else []
        parts = [] if run.model and run.total == 1 else [f"{run.done}/{run.total}"]
        if run.fooled:
            parts.append(f"{run.fooled} fooled")
        if run.state != "running":
            parts.append(run.state)
        if eta := run.eta or (lives[0].eta if lives and run.total == 1 else None):
            parts.append(f"{format_duration(eta)} left")
        for live in lives[:1]:
            loss = live.curves["loss"][-1]
            parts.append(f"{live.name} step {live.step}/{live.steps} loss {loss:.3g}")
        partly = sum(live.step / max(live.steps, 1) for live in lives)
        return run.done + partly, ", ".join(parts) or "starting"
