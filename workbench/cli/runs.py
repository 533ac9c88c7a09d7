"""The commands that list and control the queue."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer
from rich.cells import cell_len
from rich.filesize import decimal

from meshwb.core.errors import InputError, MeshwbError
from meshwb.workbench.cli.common import (
    BAD_INPUT,
    FAILED,
    JsonOption,
    RequiredRunsArgument,
    RunsArgument,
    WorkspaceOption,
    name_runs,
    open_workspace,
    out,
    print_error,
    print_json,
    print_table,
    say,
    switch,
)
from meshwb.workbench.cli.outcomes import exit_status, full_document, print_outcomes, run_document
from meshwb.workbench.cli.progress import follow
from meshwb.workbench.jobs import actions
from meshwb.workbench.jobs.awaited import list_awaited_runs, mark_awaited
from meshwb.workbench.jobs.worker.launch import ensure_worker, worker_status
from meshwb.workbench.planning.estimate import format_duration
from meshwb.workbench.workspace.db.runs import Run, get_run, list_runs
from meshwb.workbench.workspace.run_selection import rename_runs, select_runs
from meshwb.workbench.workspace.store import Workspace

MAX_LISTED = 30
COLUMN_GAP = 2


def jobs(
    ctx: typer.Context,
    runs: RunsArgument = None,
    every: Annotated[bool, switch("--all", help="List old runs too, as --json does.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the queue and finished runs, or those named, and say what the worker is doing."""
    store = open_workspace(ctx, workspace)
    try:
        ensure_worker(store)
    except MeshwbError as error:
        say(error, "yellow")
    all_runs = list_runs(store)
    listed = select_runs(store, runs) if runs else all_runs
    worker = worker_status(store)
    if as_json:
        documents = [run_document(run) for run in sorted(listed, key=lambda run: run.id)]
        print_json({"worker": worker and worker.pid, "runs": documents})
        return
    limit = len(listed) if every or runs else MAX_LISTED
    shown = [run for i, run in enumerate(listed) if i < limit or not run.finished]
    if shown:
        unfinished = {run.id for run in all_runs if not run.finished}
        _print_runs([_row(run, run.active and run.spec.after in unfinished) for run in shown])
    else:
        say("No runs yet. Try `meshwb attack samples`.")
    if hidden := len(listed) - len(shown):
        say(f"--all lists {hidden:,} older runs too.")
    if worker:
        use = ", ".join(f"{name} {decimal(size)}" for name, size in worker.devices.items())
        say(f"Worker: pid {worker.pid} on {worker.host}, {use or 'starting'}")


def _print_runs(rows: list[dict[str, str]]) -> None:
    """Print the list. A terminal that is too narrow loses its least important columns."""
    widths = {title: max(cell_len(row[title]) for row in rows) for title in rows[0]}
    titles = [
        title for title in widths if widths[title] or (title != "NAME" and not out.is_terminal)
    ]

    def is_too_wide() -> bool:
        needed = sum(max(widths[title], len(title)) + COLUMN_GAP for title in titles) - COLUMN_GAP
        return out.is_terminal and needed > out.width

    has_names = "NAME" in titles
    for title in ("NOTE", *(["WORK"] if has_names else []), "ETA", "FOOLED"):
        if title in titles and is_too_wide():
            titles.remove(title)
    if "WORK" not in titles:
        rows = [row | {"NAME": row["NAME"] or row["WORK"]} for row in rows]
    print_table(titles, ([row[title] for title in titles] for row in rows))
    for row in rows:
        if row["NOTE"] and "NOTE" not in titles:
            say(f"Run {row['ID']}: {row['NOTE']}")


def _row(run: Run, waits: bool) -> dict[str, str]:
    judged = run.fooled + run.resisted
    problems = {"refused": run.refused, "failed": run.failed}
    note = run.error or ", ".join(f"{count} {name}" for name, count in problems.items() if count)
    note = f"waits for run {run.spec.after}" if waits else note
    return {
        "ID": str(run.id),
        "NAME": run.name,
        "WORK": run.title,
        "BUDGET": run.spec.budget_label,
        "MODEL": run.victim,
        "STATE": run.state,
        "DONE": f"{run.done}/{run.total}",
        "FOOLED": f"{run.fooled}/{judged}" if judged else "",
        "ETA": format_duration(run.eta),
        "NOTE": note,
    }


def _find_ids(
    workspace: Workspace, texts: list[str], applies: Callable[[Run], bool] = lambda run: True
) -> list[int]:
    return [run.id for run in select_runs(workspace, texts, applies)]


def _is_active(run: Run) -> bool:
    return run.active


def _is_unfinished(run: Run) -> bool:
    return not run.finished


def wait(
    ctx: typer.Context,
    runs: RunsArgument = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="SECONDS", help="Stop waiting after this long, with exit status 1."
        ),
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Wait for runs to finish: those named, or all that are unfinished or not yet reported."""
    store = open_workspace(ctx, workspace)
    ids = _find_ids(store, runs) if runs else [run.id for run in list_awaited_runs(store)]
    if not ids:
        say("Nothing is queued or running. `meshwb jobs` lists paused and earlier runs.")
    finished = follow(store, ids, timeout)
    print_outcomes(store, finished, as_json)
    if as_json:
        print_json({"runs": [full_document(store, run) for run in finished]})
    raise typer.Exit(exit_status(finished, len(ids)))


def _apply_to_runs(
    workspace: Workspace, action: Callable[[Workspace, int], object], ids: list[int], as_json: bool
) -> None:
    """Apply an action to each run. An error on one run does not stop the others."""
    done = []
    refusals = []
    for run_id in ids:
        try:
            action(workspace, run_id)
            done.append(run_id)
        except InputError as error:
            refusals.append(error)
    _print_states(workspace, done, refusals, as_json)


def _print_states(
    workspace: Workspace, ids: list[int], refusals: list[InputError], as_json: bool
) -> None:
    mark_awaited(workspace, ids)
    for refusal in refusals:
        print_error(refusal)
    if refusals and not ids:
        raise typer.Exit(BAD_INPUT)
    runs = [get_run(workspace, run_id) for run_id in ids]
    for run in runs:
        say(f"Run {run.id} is {run.state}, with {run.done} of {run.total} done.")
    if not runs:
        say("There is no run that this applies to.")
    if as_json:
        print_json({"runs": [run_document(run) for run in runs]})
    if refusals:
        raise typer.Exit(FAILED)


def pause(
    ctx: typer.Context,
    runs: RunsArgument = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pause runs: those named, or all that are queued or running."""
    store = open_workspace(ctx, workspace)
    ids = (
        _find_ids(store, runs, _is_active)
        if runs
        else [run.id for run in list_runs(store) if run.active]
    )
    _apply_to_runs(store, actions.pause, ids, as_json)


def resume(
    ctx: typer.Context,
    runs: RunsArgument = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Resume runs: those named, or all that are paused."""
    store = open_workspace(ctx, workspace)
    ids = (
        _find_ids(store, runs, lambda run: run.state in ("paused", "cancelled"))
        if runs
        else [run.id for run in list_runs(store) if run.state == "paused"]
    )
    _apply_to_runs(store, actions.resume, ids, as_json)


def cancel(
    ctx: typer.Context,
    runs: RunsArgument = None,
    every: Annotated[bool, switch("--all", help="Cancel every unfinished run.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop runs. Their results so far are kept."""
    store = open_workspace(ctx, workspace)
    if bool(runs) == every:
        raise InputError("cancel", "name the runs, or give --all")
    ids = (
        _find_ids(store, runs, _is_unfinished)
        if runs
        else [run.id for run in list_runs(store) if not run.finished]
    )
    _apply_to_runs(store, actions.cancel, ids, as_json)


def retry(
    ctx: typer.Context,
    runs: RunsArgument = None,
    failed: Annotated[bool, switch("--failed", help="Retry every run with a failure.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Queue again the shapes that failed, were refused or cancelled, or have a damaged result."""
    store = open_workspace(ctx, workspace)
    if bool(runs) == failed:
        raise InputError("retry", "name the runs, or give --failed")
    if runs:
        _apply_to_runs(store, actions.retry, _find_ids(store, runs), as_json)
    else:
        refusals: list[InputError] = []
        _print_states(store, actions.retry_failed(store, refusals.append), refusals, as_json)


def move(
    ctx: typer.Context,
    runs: RequiredRunsArgument,
    place: Annotated[actions.Place, typer.Argument(help="Where it goes in the queue.")],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change the place of runs in the queue."""
    store = open_workspace(ctx, workspace)
    actions.move_together(store, _find_ids(store, runs, _is_unfinished), place)
    order = [each.id for each in list_runs(store) if not each.finished]
    say(f"The queue is now {', '.join(map(str, order))}.")
    if as_json:
        print_json({"queue": order})


def rename(
    ctx: typer.Context,
    runs: Annotated[str, typer.Argument(metavar="RUN", help="A run, or a range of runs.")],
    name: Annotated[
        str | None, typer.Argument(help="Several runs become NAME/1, NAME/2 and so on.")
    ] = None,
    clear: Annotated[bool, switch("--clear", help="Remove the name instead.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Name a run. The name works wherever its id does, and labels its row in tables."""
    if bool(name) == clear:
        raise InputError("rename", "give the new name, or --clear")
    store = open_workspace(ctx, workspace)
    ids = _find_ids(store, [runs])
    rename_runs(store, name or "", ids)
    renamed = [get_run(store, run_id) for run_id in ids]
    for run in renamed:
        say(f"Run {run.id} is now named {run.name}." if name else f"Run {run.id} has no name now.")
    if as_json:
        print_json({"runs": [run_document(run) for run in renamed]})


def delete(
    ctx: typer.Context,
    runs: RequiredRunsArgument,
    yes: Annotated[bool, switch("--yes", "-y", help="Do not ask for confirmation.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete runs and their results. Copies made by --out stay."""
    store = open_workspace(ctx, workspace)
    ids = _find_ids(store, runs)
    names = name_runs(ids)
    if not yes:
        if not sys.stdin.isatty():
            raise InputError(names, "deleting cannot be undone: confirm it with --yes")
        typer.confirm(f"Delete {names}, with all results?", abort=True, err=True)
    for run_id in sorted(ids, reverse=True):  # an evaluation before the run that it reads
        actions.delete(store, run_id)
    say(f"Deleted {names}.")
    if as_json:
        print_json({"deleted": ids})
