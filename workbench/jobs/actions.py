"""The operations on the queue that front ends call. Each starts the worker if one is needed."""

import shutil
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Literal

from meshwb.core.errors import InputError
from meshwb.core.repair.config import PrepareSettings
from meshwb.workbench.jobs.dependencies import explain_stale
from meshwb.workbench.jobs.enqueue import enqueue
from meshwb.workbench.jobs.kinds.registry import KINDS
from meshwb.workbench.jobs.worker.launch import ensure_worker
from meshwb.workbench.planning.inputs import absolute_references, list_entries
from meshwb.workbench.planning.queueing import Plan
from meshwb.workbench.planning.screening import screen_meshes
from meshwb.workbench.plugins.pinning import StaleError
from meshwb.workbench.specs.prepare import PrepareSpec
from meshwb.workbench.workspace.db import updates
from meshwb.workbench.workspace.db.runs import (
    Run,
    find_run,
    get_run,
    list_failed_runs,
    list_items,
    list_runs,
)
from meshwb.workbench.workspace.live import append_log
from meshwb.workbench.workspace.results import is_intact
from meshwb.workbench.workspace.run_selection import rename_runs
from meshwb.workbench.workspace.store import Workspace

Place = Literal["up", "down", "top", "bottom"]


def submit(workspace: Workspace, *plans: Plan) -> list[int]:
    """Queue the plans' runs in one transaction, and return the id of each of their `specs`.

    They all take the first plan's name.
    """
    for plan in plans:
        if plan.errors:
            raise InputError(*next(iter(plan.errors.items())))
    with workspace.transaction():
        ids = [enqueue(workspace, spec, plan.entries) for plan in plans for spec in plan.specs]
        if name := plans[0].run_name:
            rename_runs(workspace, name, ids)
    ensure_worker(workspace)
    return ids


def prepare(
    workspace: Workspace,
    meshes: Sequence[str],
    settings: PrepareSettings,
    warn: Callable[[str], None] = lambda _: None,
) -> int:
    """Queue the repair of files, folders and data sets, which later attacks then skip."""
    spec = PrepareSpec(meshes=absolute_references(meshes), prepare=settings)
    entries = list_entries(workspace, meshes)
    for warning in screen_meshes(entries):
        warn(warning)
    run_id = updates.queue_run(workspace, spec, None, entries)
    ensure_worker(workspace)
    return run_id


def _check_can_continue(run: Run) -> None:
    """Refuse a run that the worker would stop, because a model or a setting has changed."""
    try:
        KINDS[run.kind].check_dependencies(run, run.spec)
    except InputError as error:
        cause = explain_stale(error, run) if isinstance(error, StaleError) else error
        raise InputError(f"run {run.id}", f"cannot go on: {cause}") from error


def _set_hold(workspace: Workspace, run_id: int, hold: updates.Hold | None, verb: str) -> None:
    with workspace.transaction():
        run = get_run(workspace, run_id)
        if run.state in ("done", "failed"):
            hint = "; `meshwb retry` tries it again" if run.state == "failed" else ""
            raise InputError(f"run {run.id}", f"cannot be {verb}: it is {run.state}{hint}")
        if not hold:
            _check_can_continue(run)
        updates.set_hold(workspace, run.id, hold)
    if not run.hidden:
        append_log(workspace, run.id, verb)
    ensure_worker(workspace)


def pause(workspace: Workspace, run_id: int) -> None:
    """Stop a run at once. On resuming, interrupted meshes start again.

    A training continues from its last checkpoint.
    """
    _set_hold(workspace, run_id, "paused", "paused")


def resume(workspace: Workspace, run_id: int) -> None:
    """Continue a paused or cancelled run."""
    _set_hold(workspace, run_id, None, "resumed")


def cancel(workspace: Workspace, run_id: int) -> None:
    """Stop a run and take it off the queue. Its results so far are kept."""
    _set_hold(workspace, run_id, "cancelled", "cancelled")


def retry(workspace: Workspace, run_id: int, include_damaged: bool = True) -> int:
    """Requeue every item of a run that has no result, and return how many are now pending.

    A failed or cancelled training whose model the run needs is retried too. `include_damaged` also
    requeues the items whose results are damaged, which means reading all of them.
    """
    run = get_run(workspace, run_id)
    unfinished = [
        item
        for item in list_items(workspace, run.id)
        if item.state in ("refused", "failed")
        or (include_damaged and item.folder and not is_intact(item.folder))
    ]
    if unfinished or run.done < run.total:
        _check_can_continue(run)
    producer = find_run(workspace, run.spec.after)
    if producer and producer.spec.makes_model and producer.state in ("failed", "cancelled"):
        retry(workspace, producer.id)
    with workspace.transaction():
        updates.reset_run(workspace, run.id, unfinished)
        run = get_run(workspace, run.id)
    if left := run.total - run.done:
        append_log(workspace, run.id, f"trying {left} of {run.total} again")
    ensure_worker(workspace)
    return left


def retry_failed(
    workspace: Workspace, on_refused: Callable[[InputError], object] = lambda _: None
) -> list[int]:
    """Retry each run that failed or has a failed item, unless it is paused or cancelled.

    Returns their ids. A run that cannot continue is skipped, and its error goes to `on_refused`.
    """
    retried = []
    for run in list_failed_runs(workspace):
        try:
            if retry(workspace, run.id, include_damaged=False):
                retried.append(run.id)
        except InputError as error:
            on_refused(error)
    return retried


def move(workspace: Workspace, run_id: int, place: Place) -> None:
    """Change a run's place among the unfinished ones. Meshes in progress are finished first."""
    with workspace.transaction():
        run = get_run(workspace, run_id)
        queue = [other for other in list_runs(workspace) if not other.finished]
        if run not in queue:
            raise InputError(f"run {run.id}", f"has left the queue: it is {run.state}")
        positions = [other.position for other in queue]
        index = queue.index(run)
        new_index = {"up": max(index - 1, 0), "down": index + 1, "top": 0, "bottom": len(queue)}
        queue.insert(new_index[place], queue.pop(index))
        run_ids = [other.id for other in queue]
        updates.set_positions(workspace, dict(zip(run_ids, positions, strict=True)))


def move_together(workspace: Workspace, run_ids: Sequence[int], place: Place) -> None:
    """Move several runs, which keep their order among themselves."""
    with workspace.transaction():
        runs = sorted((get_run(workspace, run) for run in run_ids), key=lambda run: run.position)
        queue = [run.id for run in list_runs(workspace) if not run.finished]
        if place in ("down", "top"):
            runs.reverse()
            queue.reverse()
        if place in ("up", "down"):  # Those that are at that end already stay there.
            blocked = set(takewhile(set(run_ids).__contains__, queue))
            runs = [run for run in runs if run.id not in blocked]
        for run in runs:
            move(workspace, run.id, place)


def delete(workspace: Workspace, run_id: int) -> None:
    """Delete a run and its results, stopping it first. What `--out` copied stays."""
    run = get_run(workspace, run_id)
    for other in list_runs(workspace):
        if run.id in (other.spec.source_run, other.spec.after) and not other.finished:
            raise InputError(f"run {run.id}", f"run {other.id} still needs what it makes")
    folder = workspace.run_folder(run.id)
    shutil.rmtree(folder, ignore_errors=True)  # first, since deleting a row needs free space
    updates.delete_run(workspace, run.id)
    shutil.rmtree(folder, ignore_errors=True)  # the worker may have written more in between
