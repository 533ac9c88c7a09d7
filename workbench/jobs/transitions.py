"""The state changes of runs and items that the worker makes, each with its line in the log.

Only the worker writes to the database. Its executor processes never do.
"""

import math
import shutil
from collections.abc import Sequence

from meshwb.core.errors import InputError
from meshwb.workbench.jobs.kinds.registry import KINDS
from meshwb.workbench.jobs.messages import ItemResult
from meshwb.workbench.jobs.model_files import published_file
from meshwb.workbench.planning.artifacts import list_awaited_fields
from meshwb.workbench.specs.runs import Spec
from meshwb.workbench.workspace.db import updates
from meshwb.workbench.workspace.db.runs import (
    Item,
    Run,
    all_items_ended,
    find_run,
    is_hidden_run,
    list_dependent_runs,
    list_running_ids,
    list_running_items,
)
from meshwb.workbench.workspace.live import append_log, clear_live, live_folder
from meshwb.workbench.workspace.store import Workspace

MAX_CRASHES = 3
"""An item fails once its process has crashed this many times."""
MAX_KILLS = 10
"""The same limit for kills, which more often come from outside than from the mesh or model."""


def log(workspace: Workspace, run_id: int, message: str) -> None:
    """Append a line to a run's log. Unlisted runs have none."""
    if not is_hidden_run(run_id):
        append_log(workspace, run_id, message)


def recover(workspace: Workspace) -> None:
    """Requeue the items that a dead worker was running, and delete their partial files."""
    for run_id in list_running_ids(workspace):
        shutil.rmtree(live_folder(workspace, run_id), ignore_errors=True)
        shutil.rmtree(workspace.run_folder(run_id) / "unfinished", ignore_errors=True)
        log(workspace, run_id, "the worker died; a new one takes up its work")
    for item in list_running_items(workspace):
        record_interruption(workspace, item, "the worker died", MAX_KILLS)


def claim(workspace: Workspace, run: Run, device: str, parallel: int) -> Item | None:
    """Mark the run's next item as running and return it, or None if none is pending."""
    return updates.claim_item(workspace, run.id, device, parallel)


def claim_group(workspace: Workspace, run: Run, device: str, parallel: int) -> list[Item]:
    """Claim the items of one request. A short run is still shared among `parallel` cores."""
    share = math.ceil(run.total / parallel)
    items = []
    with workspace.transaction():
        while item := claim(workspace, run, device, parallel):
            items.append(item)
            if len(items) >= min(share, KINDS[run.kind].max_group(item)):
                break
    return items


def release(workspace: Workspace, items: Sequence[Item]) -> None:
    """Requeue items without counting a try against them."""
    for item in items:
        clear_live(workspace, item.run, item.number)
    updates.release_items(workspace, items)


def record_interruption(workspace: Workspace, item: Item, cause: str, max_tries: int) -> None:
    """Requeue an item whose process died, or fail it once it has had `max_tries`."""
    tries = item.tries + 1
    failure = f"{cause}, and it has had {tries} tries" if tries >= max_tries else None
    clear_live(workspace, item.run, item.number)
    with workspace.transaction():
        updates.count_interruption(workspace, item, failure)
        _add_next_items(workspace, item.run)
    outcome = f"failed: {failure}" if failure else f"{cause}; trying again"
    log(workspace, item.run, f"{item.name}: {outcome}")


def stop_run(workspace: Workspace, run_id: int, cause: str, bad_input: bool = False) -> None:
    """Fail a run. Its unfinished items wait for a retry."""
    updates.set_error(workspace, run_id, cause, bad_input)
    log(workspace, run_id, f"stopped: {cause}")


def pin_delivered_model(workspace: Workspace, producer: Run) -> None:
    """Pin a finished training's model in the specification of each run that waited for it."""
    path = published_file(workspace, producer)
    with workspace.transaction():
        for run in list_dependent_runs(workspace, producer.id):
            spec = run.spec
            for field in list_awaited_fields(spec):
                spec = KINDS[run.kind].receive_artifact(spec, field, path)
            _update_spec(workspace, run.id, spec)


def _update_spec(workspace: Workspace, run_id: int, spec: Spec) -> None:
    """Store a specification, and pass its changes on to the runs that wait for this one."""
    updates.set_spec(workspace, run_id, spec)
    for run in list_dependent_runs(workspace, run_id):
        _update_spec(workspace, run.id, KINDS[run.kind].inherit(run.spec, spec))


def finish(workspace: Workspace, run: Run, item: Item, reply: ItemResult, seconds: float) -> bool:
    """Record how an item ended, and return whether it was the last that the run had.

    The log is written first, so a finished run's log is complete.
    """
    for line in _describe_end(reply):
        log(workspace, run.id, f"{item.name}: {line}")
    clear_live(workspace, run.id, item.number)
    with workspace.transaction():
        updates.end_item(
            workspace, item, reply.state, cause=reply.cause, result=reply.result, seconds=seconds
        )
        KINDS[run.kind].record(workspace, run, run.spec, item, reply)
        return _add_next_items(workspace, run.id)


def _add_next_items(workspace: Workspace, run_id: int) -> bool:
    """If all of a run's items have ended, add any that follow them and return True."""
    if not (all_items_ended(workspace, run_id) and (run := find_run(workspace, run_id))):
        return False
    try:
        entries = KINDS[run.kind].make_next_items(workspace, run, run.spec)
    except InputError as error:
        stop_run(workspace, run.id, str(error))
    else:
        updates.append_items(workspace, run, entries)
    return True


def _describe_end(reply: ItemResult) -> list[str]:
    result = reply.result
    if result is None:
        return [*reply.remarks, f"{reply.state}: {reply.cause}" if reply.cause else reply.state]
    verdict = result.verdict
    return [
        *result.changes,
        *result.notes,
        f"{reply.state}, {result.label} -> {result.prediction}, "
        f"{verdict.hits}/{verdict.draws} draws, Chamfer {verdict.distortion.chamfer:.2g}",
    ]
