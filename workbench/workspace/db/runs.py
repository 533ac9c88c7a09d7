"""Queries that read the queue: runs, and the items that they consist of."""

import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from sqlite3 import Row
from typing import Any, Literal, get_args

from meshwb.core.errors import InputError
from meshwb.core.protocol.judgement import Judgement, Outcome
from meshwb.core.repair.config import UpAxis
from meshwb.workbench.specs.base import JudgedSpec
from meshwb.workbench.specs.runs import SPEC, Spec
from meshwb.workbench.workspace.db.run_names import read_run_names
from meshwb.workbench.workspace.results import read_result
from meshwb.workbench.workspace.store import Workspace

RunState = Literal["queued", "running", "paused", "cancelled", "done", "failed"]
ItemState = Literal["pending", "running", "refused", "failed", "done", "skipped"] | Outcome

_RUNNABLE = """hold IS NULL AND error IS NULL AND done < total AND NOT EXISTS (
    SELECT 1 FROM runs AS needed WHERE needed.id = json_extract(runs.spec, '$.after')
    AND needed.done < needed.total AND needed.error IS NULL AND needed.hold IS NOT 'cancelled'
)"""
"""In SQL, the unfinished runs that are not held, failed or waiting for another run."""


def _kind_condition(selects: Callable[[type[Spec]], bool]) -> str:
    """Return an SQL condition for the runs whose class of specification is selected."""
    kinds = (spec.model_fields["kind"].default for spec in get_args(Spec) if selects(spec))
    return f"kind IN ({', '.join(map(repr, kinds))})"


_LISTED = _kind_condition(lambda spec: spec.listed)
_HAS_VERDICTS = _kind_condition(lambda spec: spec.gives_verdicts)
_MAKES_MODEL = _kind_condition(lambda spec: spec.makes_model)


@dataclass(frozen=True)
class Run:
    """A row of the `runs` table: a specification, with counts of its items by state."""

    id: int
    kind: str
    spec: Spec
    victim_path: str | None
    victim_digest: str | None
    created: float
    position: int
    """The run's place in the queue. The lowest goes first."""
    hold: Literal["paused", "cancelled"] | None
    error: str | None
    """What stopped the whole run. A failed item has its own `cause`."""
    bad_input: bool
    """Whether `error` was caused by the request, such as a device that does not exist."""
    device: str | None
    parallel: int
    """How many items can be worked on at once."""
    total: int
    done: int
    """The items that have ended, in any state."""
    running: int
    fooled: int
    resisted: int
    misclassified: int
    refused: int
    failed: int
    seconds: float
    """Time spent on the finished items, summed over processes."""
    name: str = ""
    """What the user calls the run, if anything."""

    @property
    def state(self) -> RunState:
        """The run's state. It is `done` even if some items failed, and `failed` if all did."""
        if self.error:
            return "failed"
        if self.done == self.total:
            return "done" if self.completed else "failed"
        if self.hold:
            return self.hold
        return "running" if self.running else "queued"

    @property
    def hidden(self) -> bool:
        """Whether this is one of the library's inspections, which users never see listed."""
        return is_hidden_run(self.id)

    @property
    def completed(self) -> int:
        """The number of items that ended without being refused or failing."""
        return self.done - self.refused - self.failed

    @property
    def skipped(self) -> int:
        """The number of meshes that were skipped because their class is the target."""
        judged = self.fooled + self.resisted + self.misclassified
        return self.completed - judged if self.spec.gives_verdicts else 0

    @property
    def finished(self) -> bool:
        """Whether the run is done, failed or cancelled."""
        return self.state in ("done", "failed", "cancelled")

    @property
    def active(self) -> bool:
        """Whether the run is queued or running, and so continues without any command."""
        return self.state in ("queued", "running")

    @property
    def eta(self) -> float | None:
        """The estimated seconds of work left, at the pace so far. A training has no pace."""
        if not self.active or not self.completed or self.model:
            return None
        return self.seconds / self.completed * math.ceil((self.total - self.done) / self.parallel)

    @property
    def title(self) -> str:
        """A few words that identify the run in a list."""
        return self.spec.title

    @property
    def victim(self) -> str:
        """The name of the model that is attacked, queried or trained."""
        return Path(self.victim_path).stem if self.victim_path else self.spec.model_name or ""

    @property
    def model(self) -> str | None:
        """The name of the model that the run makes, if it makes one."""
        return self.spec.model_name


@dataclass(frozen=True)
class Item:
    """A row of the `items` table: one mesh of a run, or a whole training."""

    run: int
    number: int
    """The item's index in its run."""
    name: str
    path: str
    stamp: str | None
    """The `file_stamp` of the input when the run was queued."""
    labelled: bool
    """False where the victim's clean prediction stands in for a label."""
    label: str | None
    target: str | None
    state: ItemState
    tries: int
    """How many processes died while working on the item."""
    cause: str | None
    """Why the item was refused or failed."""
    seconds: float
    prediction: str | None
    """The victim's class for the attacked mesh."""
    likely_up: UpAxis | None
    """Another up axis, if the victim's predictions suggest that the assumed one is wrong."""
    verdict: Judgement | None
    folder: Path | None
    """The folder of the item's result, once it has one."""


def _select_runs(workspace: Workspace, condition: str, *parameters: object) -> list[Run]:
    """Return the runs that meet an SQL condition, which may end in an ordering."""
    rows = workspace.db.read(f"SELECT * FROM runs WHERE {condition}", *parameters)
    names = read_run_names(workspace) if rows else {}
    runs = [
        Run(**{**dict(row), "spec": SPEC.validate_json(row["spec"])}, name=names.get(row["id"], ""))
        for row in rows
    ]
    runs = [_complete_threat(workspace, run) for run in runs]
    if any(run.running for run in runs) and workspace.disk_full_flag.exists():
        return [replace(run, running=0) for run in runs]  # The worker had no space to record this.
    return runs


def _complete_threat(workspace: Workspace, run: Run) -> Run:
    """Add to an older release's threat model what `specs.upgrade` cannot find in the run alone."""
    spec = run.spec
    if not isinstance(spec, JudgedSpec) or (
        spec.threat.victim_digest and spec.threat.budget is not None
    ):
        return run
    threat = spec.threat
    if spec.source_run is None:
        threat = threat.model_copy(update={"victim_digest": run.victim_digest})
    elif (
        spec.source_run < run.id
        and (source := find_run(workspace, spec.source_run))
        and isinstance(source.spec, JudgedSpec)
    ):
        made = source.spec.threat
        if not threat.victim_digest:
            threat = made.with_judge(source.victim, run.victim_digest, spec.conditions)
        else:
            threat = threat.with_budget_of(made)
    else:  # The attack's run was deleted, but each result holds its provenance.
        query = "SELECT name FROM items WHERE run = ? AND verdict NOT NULL LIMIT 1"
        for row in workspace.db.read(query, run.id):
            with suppress(InputError):
                threat = read_result(workspace.result_folder(run.id, row["name"])).threat
    return replace(run, spec=spec.revise(threat=threat))


def list_runs(workspace: Workspace) -> list[Run]:
    """Return the unfinished runs in queue order, then the others, newest first."""
    runs = _select_runs(workspace, _LISTED)
    return sorted(runs, key=lambda run: (1, -run.id) if run.finished else (0, run.position))


def get_run(workspace: Workspace, run: int | str) -> Run:
    """Return the run with this id, or the newest for `last`, or raise `InputError`.

    What users type goes through `run_selection`, which also knows names and ranges.
    """
    name = str(run).strip().casefold()
    if name == "last":
        found = _select_runs(workspace, f"{_LISTED} ORDER BY id DESC LIMIT 1")
    else:
        found = _select_runs(workspace, "id = ?", name)
    if not found:
        advice = "it has none yet" if name == "last" else "see `meshwb jobs`"
        raise InputError(f"run {run}", f"no such run in {workspace.root}; {advice}")
    return found[0]


def find_models_in_training(workspace: Workspace) -> dict[str, Run]:
    """Return the unfinished runs that make a model, oldest first, by the model's name."""
    runs = _select_runs(workspace, f"{_MAKES_MODEL} AND done < total ORDER BY id")
    return {run.model: run for run in runs if run.model and not run.finished}


def item_from_row(workspace: Workspace, row: Row) -> Item:
    """Build an `Item` from a row of the `items` table."""
    judged = row["state"] in get_args(Outcome)
    fields: dict[str, Any] = dict(row) | {
        "labelled": bool(row["labelled"]),
        "verdict": Judgement.model_validate_json(row["verdict"]) if judged else None,
        "folder": workspace.result_folder(row["run"], row["name"]) if judged else None,
    }
    return Item(**fields)


def list_items(workspace: Workspace, run_id: int) -> list[Item]:
    """Return the items of a run, in the order of its meshes."""
    rows = workspace.db.read("SELECT * FROM items WHERE run = ? ORDER BY number", run_id)
    items = [item_from_row(workspace, row) for row in rows]
    if workspace.disk_full_flag.exists():
        return [
            replace(item, state="pending") if item.state == "running" else item for item in items
        ]
    return items


def result_folders(workspace: Workspace, run_id: int) -> list[Path]:
    """Return the folders of a run's results so far, in the order of its meshes."""
    return [item.folder for item in list_items(workspace, run_id) if item.folder]


def has_runnable_work(workspace: Workspace) -> bool:
    """Return whether any run has work for the worker."""
    return bool(workspace.db.read(f"SELECT 1 FROM runs WHERE {_RUNNABLE} LIMIT 1"))


def is_hidden_run(run_id: int) -> bool:
    """Return whether an id is that of an inspection, which has no folder and no log.

    Inspections have negative ids, so that they leave no gaps among the ids that users see.
    """
    return run_id < 0


def find_run(workspace: Workspace, run_id: int | None) -> Run | None:
    """Return the run with this id, or None if there is none, as after its deletion."""
    return next(iter(_select_runs(workspace, "id = ?", run_id)), None)


def find_runs(workspace: Workspace, run_ids: Iterable[int]) -> list[Run]:
    """Return those of these runs that still exist, by ascending id."""
    condition = "id IN (SELECT value FROM json_each(?)) ORDER BY id"
    return _select_runs(workspace, condition, json.dumps(list(run_ids)))


def list_runnable(workspace: Workspace) -> list[Run]:
    """Return the runs that have work for the worker: in queue order, then inspections."""
    order = f"{_LISTED} DESC, CASE WHEN {_LISTED} THEN position ELSE id END"
    return _select_runs(workspace, f"{_RUNNABLE} ORDER BY {order}")


def list_runnable_with_spec(workspace: Workspace, spec: Spec) -> list[Run]:
    """Return the runnable runs that have exactly this specification."""
    return _select_runs(workspace, f"spec = ? AND {_RUNNABLE}", spec.model_dump_json())


def list_runs_of_kind(workspace: Workspace, kind: str) -> list[Run]:
    """Return the runs of one kind, by descending id."""
    return _select_runs(workspace, "kind = ? ORDER BY id DESC", kind)


def list_runs_created_at(workspace: Workspace, created: float) -> list[Run]:
    """Return the runs that were queued at exactly this Unix time."""
    return _select_runs(workspace, "created = ?", created)


def list_runs_between(workspace: Workspace, first: int = 0, last: int = 2**63 - 1) -> list[Run]:
    """Return the runs with ids from `first` to `last`, oldest first."""
    return _select_runs(workspace, "id BETWEEN ? AND ? ORDER BY id", first, last)


def list_judged_runs(workspace: Workspace) -> list[Run]:
    """Return the attacks and evaluations, oldest first."""
    return _select_runs(workspace, f"{_HAS_VERDICTS} ORDER BY id")


def has_judged_runs(workspace: Workspace) -> bool:
    """Return whether the workspace has an attack or an evaluation."""
    return bool(workspace.db.read(f"SELECT 1 FROM runs WHERE {_HAS_VERDICTS} LIMIT 1"))


def list_failed_runs(workspace: Workspace) -> list[Run]:
    """Return the runs that failed or have a failed item, unless they are paused or cancelled."""
    condition = f"{_LISTED} AND hold IS NULL AND (error NOT NULL OR failed OR refused = total)"
    return _select_runs(workspace, condition)


def list_timed_runs(workspace: Workspace, limit: int) -> list[Run]:
    """Return the newest runs whose duration can predict that of another run, newest first."""
    condition = f"({_HAS_VERDICTS} OR {_MAKES_MODEL}) AND seconds > 0 AND done > refused + failed"
    return _select_runs(workspace, f"{condition} ORDER BY id DESC LIMIT ?", limit)


def list_running_ids(workspace: Workspace) -> list[int]:
    """Return the ids of the runs that have an item marked as running."""
    return [row["id"] for row in workspace.db.read("SELECT id FROM runs WHERE running")]


def read_idle_flags(workspace: Workspace) -> dict[int, bool]:
    """Return for each run's id whether the run has ended, or is paused or cancelled."""
    query = "SELECT id, done = total OR hold NOT NULL OR error NOT NULL FROM runs"
    return {run_id: bool(idle) for run_id, idle in workspace.db.read(query)}


def all_items_ended(workspace: Workspace, run_id: int) -> bool:
    """Return whether no item of a run is pending or running."""
    return bool(workspace.db.read("SELECT 1 FROM runs WHERE id = ? AND done = total", run_id))


def has_ended_item(workspace: Workspace, run_id: int) -> bool:
    """Return whether any item of a run has ended, with a result or without."""
    query = "SELECT 1 FROM items WHERE run = ? AND state NOT IN ('pending', 'running') LIMIT 1"
    return bool(workspace.db.read(query, run_id))


def has_judged_item(workspace: Workspace, run_id: int) -> bool:
    """Return whether any item of a run has a verdict."""
    query = "SELECT 1 FROM items WHERE run = ? AND verdict NOT NULL LIMIT 1"
    return bool(workspace.db.read(query, run_id))


def list_running_items(workspace: Workspace) -> list[Item]:
    """Return the items of all runs that are marked as running."""
    rows = workspace.db.read("SELECT * FROM items WHERE state = 'running'")
    return [item_from_row(workspace, row) for row in rows]


def read_max_open_tries(workspace: Workspace) -> int:
    """Return the highest count of interruptions among the items that have not ended."""
    query = "SELECT coalesce(max(tries), 0) FROM items WHERE state IN ('pending', 'running')"
    return int(workspace.db.read(query)[0][0])


def read_input_files(workspace: Workspace, run_id: int) -> dict[str, tuple[str, str | None]]:
    """Return the path and the file stamp of each of a run's inputs, by the item's name."""
    rows = workspace.db.read("SELECT name, path, stamp FROM items WHERE run = ?", run_id)
    return {name: (path, stamp) for name, path, stamp in rows}


def list_dependent_runs(workspace: Workspace, run_id: int) -> list[Run]:
    """Return the runs that wait, or waited, for a file that this run makes."""
    return _select_runs(workspace, "json_extract(spec, '$.after') = ?", run_id)
