"""Every change to the `runs` and `items` tables.

Each function is atomic. `Workspace.transaction` makes several of them one step.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Literal, NamedTuple

from meshwb.core.datasets.folders import DatasetEntry
from meshwb.workbench.specs.runs import Spec
from meshwb.workbench.versioning import file_stamp
from meshwb.workbench.workspace.db.runs import Item, ItemState, Run, item_from_row
from meshwb.workbench.workspace.db.verdicts import StoredVerdict
from meshwb.workbench.workspace.models import VictimFile
from meshwb.workbench.workspace.results import StoredResult
from meshwb.workbench.workspace.store import Workspace

Hold = Literal["paused", "cancelled"]

_ITEM_IN_STATE = "run = ? AND number = ? AND state = ?"
"""Selects an item only if no other process has changed its state in the meantime."""


class NewItem(NamedTuple):
    """The columns that an item starts with. `Item` explains them."""

    name: str
    path: str
    stamp: str | None
    labelled: bool
    label: str | None
    target: str | None


def queue_run(
    workspace: Workspace, spec: Spec, victim: VictimFile | None, entries: Sequence[DatasetEntry]
) -> int:
    """Add a run with one item for each entry at the end of the queue, and return its id."""
    return insert_run(
        workspace,
        spec,
        _make_items(entries),
        victim_path=victim.path if victim else None,
        victim_digest=victim.digest if victim else None,
        created=time.time(),
    )


def append_items(workspace: Workspace, run: Run, entries: Sequence[DatasetEntry]) -> None:
    """Add a pending item for each entry to the end of a run."""
    with workspace.db.write() as connection:
        _insert_items(connection, run.id, _make_items(entries), first=run.total)
        connection.execute("UPDATE runs SET total = total + ? WHERE id = ?", (len(entries), run.id))


def _make_items(entries: Sequence[DatasetEntry]) -> list[NewItem]:
    return [
        NewItem(e.name, str(e.path), file_stamp(e.path), bool(e.label), e.label, e.target)
        for e in entries
    ]


def _insert_items(
    connection: Connection, run_id: int, items: Sequence[NewItem], first: int = 0
) -> None:
    connection.executemany(
        "INSERT INTO items (run, number, name, path, stamp, labelled, label, target) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        ((run_id, number, *item) for number, item in enumerate(items, first)),
    )


def insert_run(
    workspace: Workspace,
    spec: Spec,
    items: Sequence[NewItem],
    *,
    victim_path: str | Path | None,
    victim_digest: str | None,
    created: float,
    device: str | None = None,
    hold: Hold | None = None,
) -> int:
    """Add a run whose items are all pending, and return its id."""
    hidden_id = None if spec.listed else -time.time_ns()  # See `is_hidden_run`.
    with workspace.db.write() as connection:
        run_id = connection.execute(
            "INSERT INTO runs "
            "(id, kind, spec, victim_path, victim_digest, created, device, hold, total, position) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, (SELECT coalesce(max(position), 0) + 1 FROM runs))",
            (
                hidden_id,
                spec.kind,
                spec.model_dump_json(),
                str(victim_path) if victim_path else None,
                victim_digest,
                created,
                device,
                hold,
                len(items),
            ),
        ).lastrowid
        assert run_id is not None
        _insert_items(connection, run_id, items)
    return run_id


def delete_run(workspace: Workspace, run_id: int) -> None:
    """Delete the rows of a run and of its items."""
    _execute(workspace, "DELETE FROM runs WHERE id = ?", run_id)


def delete_hidden_runs(workspace: Workspace, created_before: float) -> None:
    """Delete the library's inspections that were queued before this Unix time."""
    _execute(workspace, "DELETE FROM runs WHERE id < 0 AND created < ?", created_before)


def set_hold(workspace: Workspace, run_id: int, hold: Hold | None) -> None:
    """Pause or cancel a run, or let it continue if `hold` is None."""
    _execute(workspace, "UPDATE runs SET hold = ? WHERE id = ?", hold, run_id)


def set_error(workspace: Workspace, run_id: int, cause: str, bad_input: bool) -> None:
    """Mark a whole run as failed. Its unfinished items stay pending."""
    statement = "UPDATE runs SET error = ?, bad_input = ? WHERE id = ?"
    _execute(workspace, statement, cause, bad_input, run_id)


def set_spec(workspace: Workspace, run_id: int, spec: Spec) -> None:
    """Replace the specification of a run."""
    _execute(workspace, "UPDATE runs SET spec = ? WHERE id = ?", spec.model_dump_json(), run_id)


def set_positions(workspace: Workspace, positions: Mapping[int, int]) -> None:
    """Set the queue positions of runs, given by their ids. The lowest position runs first."""
    with workspace.db.write() as connection:
        connection.executemany(
            "UPDATE runs SET position = ? WHERE id = ?",
            ((position, run_id) for run_id, position in positions.items()),
        )


def reset_run(workspace: Workspace, run_id: int, items: Iterable[Item]) -> None:
    """Clear a run's hold and error, and make these items pending as if they had never run."""
    with workspace.db.write() as connection:
        connection.executemany(
            "UPDATE items SET state = 'pending', tries = 0, seconds = 0, cause = NULL, "
            f"prediction = NULL, likely_up = NULL, verdict = NULL WHERE {_ITEM_IN_STATE}",
            ((run_id, item.number, item.state) for item in items),
        )
        connection.execute(
            "UPDATE runs SET hold = NULL, error = NULL, bad_input = 0 WHERE id = ?", (run_id,)
        )


def claim_item(workspace: Workspace, run_id: int, device: str, parallel: int) -> Item | None:
    """Mark a run's next pending item as running and return it, or None if none is pending.

    Interrupted items come last, so that a series of kills from outside is not blamed on one mesh.
    """
    with workspace.db.write() as connection:
        row = connection.execute(
            "SELECT * FROM items WHERE run = ? AND state = 'pending' "
            "ORDER BY tries, number LIMIT 1",
            (run_id,),
        ).fetchone()
        if row is None:
            return None
        connection.execute(
            "UPDATE items SET state = 'running' WHERE run = ? AND number = ?",
            (run_id, row["number"]),
        )
        connection.execute(
            "UPDATE runs SET device = ?, parallel = ? WHERE id = ?", (device, parallel, run_id)
        )
    return item_from_row(workspace, row)


def release_items(workspace: Workspace, items: Sequence[Item]) -> None:
    """Make running items pending again, without counting an interruption."""
    if not items:
        return
    with workspace.db.write() as connection:
        connection.executemany(
            f"UPDATE items SET state = 'pending' WHERE {_ITEM_IN_STATE}",
            ((item.run, item.number, "running") for item in items),
        )


def count_interruption(workspace: Workspace, item: Item, failure: str | None) -> None:
    """Count one more try of a running item. It fails if `failure` is given, or else is pending."""
    state = "failed" if failure else "pending"
    columns = {"state": state, "tries": item.tries + 1, "cause": failure}
    _update_item(workspace, item, "running", columns)


def end_item(
    workspace: Workspace,
    item: Item,
    state: ItemState,
    *,
    cause: str | None = None,
    result: StoredResult | None = None,
    seconds: float = 0.0,
    previous_state: ItemState = "running",
) -> None:
    """Record how an item ended, unless its state is no longer `previous_state`.

    A result's own duration takes the place of `seconds`.
    """
    columns: dict[str, object] = {"state": state, "cause": cause, "seconds": seconds}
    if result:
        columns |= {
            "seconds": result.seconds,
            "labelled": result.labelled,
            "label": result.label,
            "target": result.target,
            "prediction": result.prediction,
            "likely_up": result.likely_up,
            "verdict": StoredVerdict.from_result(result).model_dump_json(),
        }
    _update_item(workspace, item, previous_state, columns)


def _update_item(
    workspace: Workspace, item: Item, previous_state: ItemState, columns: Mapping[str, object]
) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    statement = f"UPDATE items SET {assignments} WHERE {_ITEM_IN_STATE}"
    _execute(workspace, statement, *columns.values(), item.run, item.number, previous_state)


def _execute(workspace: Workspace, statement: str, *parameters: object) -> None:
    with workspace.db.write() as connection:
        connection.execute(statement, parameters)
