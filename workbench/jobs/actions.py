"""Everything that a user does to the queue. Each action starts the worker where one is needed."""

import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from sqlite3 import Connection
from typing import Literal

from meshwb.core.data.datasets import Entry
from meshwb.core.data.names import find_class, folder_labels
from meshwb.core.errors import InputError
from meshwb.core.geometry.preparation import PrepareSettings, UpAxis
from meshwb.workbench.jobs.choices import check_conditions, find_defense
from meshwb.workbench.jobs.imitators import first_imitator, with_imitator
from meshwb.workbench.jobs.launch import revive
from meshwb.workbench.jobs.outputs import check_out_folder, copy_out
from meshwb.workbench.jobs.planning import Plan, entries_of, references
from meshwb.workbench.jobs.queue import (
    RUNNABLE,
    Run,
    get_run,
    list_items,
    list_runs,
    select_runs,
)
from meshwb.workbench.jobs.spec import (
    AttackSpec,
    EvaluateSpec,
    ImitateSpec,
    Planned,
    PrepareSpec,
    Spec,
    SurveySpec,
    TrainSpec,
)
from meshwb.workbench.plugins.records import known_attacks
from meshwb.workbench.workspace.library import is_sample, read_findings
from meshwb.workbench.workspace.live import append_log
from meshwb.workbench.workspace.results import is_sound, read_result
from meshwb.workbench.workspace.store import Workspace, file_stamp
from meshwb.workbench.workspace.victims import VictimFile, find_victim

Place = Literal["up", "down", "top", "bottom"]

SURVEY_LIFE = 24 * 3600.0
"""Seconds for which a survey's row is kept. What it found is kept in the library."""


def _insert(
    database: Connection, spec: Spec, victim: VictimFile | None, entries: Sequence[Entry]
) -> int:
    """Add a run. Surveys count down from zero, which leaves no gaps among the ids users see."""
    run_id = database.execute(
        "INSERT INTO runs (id, kind, spec, victim_path, victim_digest, created, total, position) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, (SELECT coalesce(max(position), 0) + 1 FROM runs))",
        (
            -time.time_ns() if isinstance(spec, SurveySpec) else None,
            spec.kind,
            spec.model_dump_json(),
            victim and str(victim.path),
            victim and victim.digest,
            time.time(),
            len(entries),
        ),
    ).lastrowid
    assert run_id is not None
    database.executemany(
        "INSERT INTO items (run, number, name, path, stamp, labelled, label, target) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (
            (
                run_id,
                number,
                e.name,
                str(e.path),
                file_stamp(e.path),
                bool(e.label),
                e.label,
                e.target,
            )
            for number, e in enumerate(entries)
        ),
    )
    return run_id


def cases_of(spec: AttackSpec, victim: VictimFile, entries: Sequence[Entry]) -> list[Entry]:
    """The entries with the labels and targets that hold for this run.

    The samples are for trying any victim, so one of a class that it lacks goes without a label.
    """
    classes = victim.card.classes
    labels = [entry.label for entry in entries] if spec.cases else folder_labels(entries, classes)

    def case(entry: Entry, label: str | None) -> Entry:
        if label and not spec.cases and find_class(label, classes) is None and is_sample(entry):
            label = None
        return replace(entry, label=label, target=spec.target or entry.target)

    return list(map(case, entries, labels))


def enqueue(
    workspace: Workspace, database: Connection, spec: Planned, entries: Sequence[Entry]
) -> int:
    """Add a run, within a transaction, behind the training of an imitator that it lacks."""
    if isinstance(spec, TrainSpec):
        return _insert(database, spec, None, [Entry(Path(spec.settings["data"]), spec.name)])
    victim = find_victim(workspace, spec.victim)
    if isinstance(spec, ImitateSpec):
        entries = [Entry(Path(spec.settings["data"] or victim.path), spec.name)]
    elif isinstance(spec, AttackSpec):
        entries = cases_of(spec, victim, entries)
        if known_attacks()[spec.attack].imitates and not spec.imitator_file:
            while not (ready := with_imitator(workspace, spec, victim)):
                enqueue(workspace, database, first_imitator(workspace, victim, spec.device), [])
            spec = ready
    return _insert(database, spec, victim, entries)


def submit(workspace: Workspace, plan: Plan) -> list[int]:
    """Queue all of a plan's runs, or none. Gives the id of each of its `specs`."""
    if plan.errors:
        raise InputError(*next(iter(plan.errors.items())))
    with workspace.write() as database:
        ids = [enqueue(workspace, database, spec, plan.entries) for spec in plan.specs]
    revive(workspace)
    return ids


def prepare(workspace: Workspace, meshes: Sequence[str], settings: PrepareSettings) -> int:
    """Queue the preparing of files, folders and data sets, which later attacks then skip."""
    spec = PrepareSpec(meshes=references(meshes), prepare=settings)
    entries = entries_of(workspace, meshes)
    with workspace.write() as database:
        run_id = _insert(database, spec, None, entries)
    revive(workspace)
    return run_id


def survey_spec(
    victim: VictimFile | None, up: UpAxis = "z", defense: str | None = None
) -> SurveySpec:
    name, file = find_defense(defense) if defense is not None else (None, None)
    reference = victim.reference if victim else None
    spec = SurveySpec(victim=reference, up=up, defense=name, defense_file=file)
    if victim:
        check_conditions(victim.card, spec.conditions)
    return spec


def survey(
    workspace: Workspace,
    paths: Iterable[str | Path],
    victim: str | None = None,
    up: UpAxis = "z",
    defense: str | None = None,
) -> int | None:
    """Have the library's gaps for these files filled. None when there are no gaps."""
    asked = find_victim(workspace, victim) if victim else None
    spec, files = survey_spec(asked, up, defense), list(dict.fromkeys(map(str, paths)))
    known = read_findings(workspace, files, spec.answerer(asked.digest if asked else None), up)
    gaps = [
        file
        for file, found in zip(files, known, strict=True)
        if not (found.problem or (found.prediction if asked else found.health))
    ]
    if not gaps:
        return None
    with workspace.write() as database:
        database.execute(
            "DELETE FROM runs WHERE kind = 'survey' AND created < ?", (time.time() - SURVEY_LIFE,)
        )
        under_way = (
            run.id
            for run in select_runs(workspace, f"spec = ? AND {RUNNABLE}", spec.model_dump_json())
            if {item.path for item in list_items(workspace, run.id) if item.state in _OPEN}
            >= set(gaps)
        )
        run_id = next(under_way, None) or _insert(
            database, spec, asked, [Entry(Path(file), Path(file).stem) for file in gaps]
        )
    revive(workspace)
    return run_id


_OPEN = ("pending", "running")


def _hold(workspace: Workspace, run_id: int, hold: str | None, verb: str) -> None:
    with workspace.write() as database:
        run = get_run(workspace, run_id)
        if run.state in ("done", "failed"):
            hint = "; `meshwb retry` tries it again" if run.state == "failed" else ""
            raise InputError(f"run {run.id}", f"cannot be {verb}: it is {run.state}{hint}")
        database.execute("UPDATE runs SET hold = ? WHERE id = ?", (hold, run.id))
    if run.id > 0:
        append_log(workspace, run.id, verb)
    revive(workspace)


def pause(workspace: Workspace, run_id: int) -> None:
    """Stop at once. Meshes in progress will start again, and training from its checkpoint."""
    _hold(workspace, run_id, "paused", "paused")


def resume(workspace: Workspace, run_id: int) -> None:
    _hold(workspace, run_id, None, "resumed")


def cancel(workspace: Workspace, run_id: int) -> None:
    """Stop for good, keeping the results so far."""
    _hold(workspace, run_id, "cancelled", "cancelled")


def retry(workspace: Workspace, run_id: int, damaged_too: bool = True) -> int:
    """Queue again whatever a run lacks a result for, and count it.

    Finding damaged results means reading every one of them.
    """
    run = get_run(workspace, run_id)
    for needed in select_runs(workspace, "id = ? AND kind = 'imitate'", run.spec.after):
        if needed.state in ("failed", "cancelled"):
            retry(workspace, needed.id)
    again = []
    for item in list_items(workspace, run.id):
        if damaged_too and item.folder and not is_sound(item.folder):
            shutil.rmtree(item.folder, ignore_errors=True)
            again.append(item)
        elif item.state in ("refused", "failed"):
            again.append(item)
    with workspace.write() as database:
        database.executemany(
            "UPDATE items SET state = 'pending', tries = 0, seconds = 0, cause = NULL, "
            "prediction = NULL, likely_up = NULL, verdict = NULL "
            "WHERE run = ? AND number = ? AND state = ?",
            ((run.id, item.number, item.state) for item in again),
        )
        database.execute(
            "UPDATE runs SET hold = NULL, error = NULL, bad_input = 0 WHERE id = ?", (run.id,)
        )
        run = get_run(workspace, run.id)
    if left := run.total - run.done:
        append_log(workspace, run.id, f"trying {left} of {run.total} again")
    revive(workspace)
    return left


def retry_failed(workspace: Workspace) -> list[int]:
    """Retry each run that failed, or has a failed mesh, unless it is paused or cancelled."""
    runs = select_runs(
        workspace,
        "kind != 'survey' AND hold IS NULL AND (error NOT NULL OR failed OR refused = total)",
    )
    return [run.id for run in runs if retry(workspace, run.id, damaged_too=False)]


def move(workspace: Workspace, run_id: int, place: Place) -> None:
    """Change a run's place among the unfinished ones. Meshes in progress are finished first."""
    with workspace.write() as database:
        run = get_run(workspace, run_id)
        queue = [other for other in list_runs(workspace) if not other.finished]
        if run not in queue:
            raise InputError(f"run {run.id}", f"has left the queue: it is {run.state}")
        positions, now = [other.position for other in queue], queue.index(run)
        to = {"up": max(now - 1, 0), "down": now + 1, "top": 0, "bottom": len(queue)}[place]
        queue.insert(to, queue.pop(now))
        database.executemany(
            "UPDATE runs SET position = ? WHERE id = ?",
            zip(positions, (other.id for other in queue), strict=True),
        )


def delete(workspace: Workspace, run_id: int) -> None:
    """Delete a run and its results, stopping it first. What `--out` copied stays."""
    run = get_run(workspace, run_id)
    for other in list_runs(workspace):
        judged = other.spec.run if isinstance(other.spec, EvaluateSpec) else None
        if run.id in (judged, other.spec.after) and not other.finished:
            raise InputError(f"run {run.id}", f"run {other.id} still needs what it makes")
    folder = workspace.run_folder(run.id)
    shutil.rmtree(folder, ignore_errors=True)  # first: on a full disk, deleting a row takes room
    with workspace.write() as database:
        database.execute("DELETE FROM runs WHERE id = ?", (run.id,))
    shutil.rmtree(folder, ignore_errors=True)


def export_meshes(workspace: Workspace, run: Run, out: Path) -> int:
    """Do for a run's results so far what `--out` does, and count them."""
    items = list_items(workspace, run.id)
    check_out_folder(out, [Entry(Path(item.path), item.name) for item in items])
    folders = [item.folder for item in items if item.folder]
    for folder in folders:
        copy_out(folder, read_result(folder), out)
    return len(folders)
