"""What came of runs: `results`, `diff` and `log`, and the report that ends a wait."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from meshwb.core.data.names import suggestion
from meshwb.core.errors import InputError
from meshwb.core.evaluation.verdict import Distortion, figure
from meshwb.models.cards import Card
from meshwb.models.defenses.cards import DefenseCard
from meshwb.workbench.cli.common import (
    FAILED,
    JsonOption,
    RunArgument,
    WorkspaceOption,
    open_workspace,
    out,
    plain,
    print_json,
    print_table,
    say,
)
from meshwb.workbench.cli.models import card_document, print_card
from meshwb.workbench.jobs.awaited import note_reported
from meshwb.workbench.jobs.forms import command_of
from meshwb.workbench.jobs.outputs import card_of, published_file
from meshwb.workbench.jobs.queue import Item, Run, get_run, list_items
from meshwb.workbench.jobs.summary import differences, summarise
from meshwb.workbench.viewer.captions import deviation_rows, other_verdicts, threat_rows
from meshwb.workbench.workspace.live import read_log
from meshwb.workbench.workspace.results import Result, read_result
from meshwb.workbench.workspace.store import Workspace

MOST_ROWS = 40
"""Meshes listed when a run ends. `meshwb results` lists them all."""
LIKELIEST_CLASSES = 5


def run_document(run: Run) -> dict[str, Any]:
    names = ("id", "state", "done", "total", "kind", "title", "victim", "device", "created", "eta")
    counts = ("fooled", "resisted", "misclassified", "skipped", "refused", "failed")
    return {name: getattr(run, name) for name in (*names, *counts, "error")}


def full_document(workspace: Workspace, run: Run) -> dict[str, Any]:
    summary, card = summarise(workspace, run.id), _card(workspace, run)
    return run_document(run) | {
        "model": card_document(card, published_file(workspace, run)) if card else None,
        "success_rate": summary.success.value if summary.success else None,
        "command": command_of(run.spec),
        "spec": run.spec.model_dump(mode="json"),
        "summary": summary.model_dump(mode="json"),
        "meshes": [_item_document(item) for item in list_items(workspace, run.id)],
    }


def _item_document(item: Item) -> dict[str, Any]:
    names = ("name", "path", "state", "cause", "label", "target", "prediction", "seconds", "folder")
    return {name: getattr(item, name) for name in names} | {
        "success": item.verdict.success if item.verdict else None,
        "distortion": item.verdict.distortion.model_dump() if item.verdict else None,
    }


def report(
    workspace: Workspace, runs: Sequence[Run], as_json: bool, every_mesh: bool = False
) -> None:
    """Causes and warnings on standard error and, unless JSON is wanted, tables on the output."""
    for run in runs:
        items = list_items(workspace, run.id)
        summary, judged = summarise(workspace, run.id), any(item.verdict for item in items)
        if not as_json:
            out.print(
                plain(
                    f"Run {run.id}: {', '.join(filter(None, [run.title, run.victim, run.state]))}"
                ),
                style="bold",
            )
            if card := _card(workspace, run):
                print_card(card, published_file(workspace, run))
            elif not run.model:
                if judged and (every_mesh or (len(runs) == 1 and run.total <= MOST_ROWS)):
                    _print_items(items)
                print_table(None, [*summary.rows(), *(_places(workspace, run) if judged else ())])
        for item in items:
            if item.cause:
                say(
                    f"{item.state}: {item.cause}"
                    if item.path in item.cause
                    else f"{item.state}: {item.path}: {item.cause}",
                    "red",
                )
        for warning in summary.warnings:
            say(warning, "red" if warning == run.error else "yellow")
        note_reported(workspace, run)


def exit_status(runs: Sequence[Run], asked: int) -> int:
    """0 only if each of the `asked` runs went through with no mesh refused or failed."""
    return 0 if sum(run.completed == run.total for run in runs) == asked else FAILED


def _card(workspace: Workspace, run: Run) -> Card | DefenseCard | None:
    """That of the model which the run made, unless it has been removed."""
    if run.model and run.state == "done" and (file := published_file(workspace, run)).exists():
        return card_of(run, file)
    return None


def _places(workspace: Workspace, run: Run) -> list[tuple[str, object]]:
    places = {"Results": workspace.run_folder(run.id), "Copies": getattr(run.spec, "out", None)}
    return [(title, place) for title, place in places.items() if place]


def _print_items(items: Sequence[Item]) -> None:
    def row(item: Item) -> list[object]:
        cells: list[object] = [item.name, item.state, item.label, item.target]
        if verdict := item.verdict:
            draws = f"{verdict.hits}/{verdict.draws}"
            if points := verdict.as_points:
                draws += f", as points {points.hits}/{points.draws}"
            cost = verdict.distortion
            cells += [item.prediction, draws, figure(cost.chamfer, ".2g"), figure(cost.l2, ".2g")]
        return cells

    print_table(
        ["MESH", "OUTCOME", "LABEL", "TARGET", "NOW", "HITS", "CHAMFER", "L2"], map(row, items)
    )
    print()


def _print_result(result: Result, folder: Path) -> None:
    verdict, made = result.verdict, result.provenance
    goal = f"target {result.target}" if result.target else "any wrong class"
    headline = f"{result.name}: {result.outcome}, {verdict.hits}/{verdict.draws} draws ({goal})"
    out.print(plain(headline), style="bold")
    answers = zip(result.classes, result.clean_probabilities, verdict.probabilities, strict=True)
    likeliest = sorted(answers, key=lambda answer: -max(answer[1:]))[:LIKELIEST_CLASSES]
    print_table(
        ["CLASS", "CLEAN", "ATTACKED"], ((name, f"{a:.3f}", f"{b:.3f}") for name, a, b in likeliest)
    )
    print()
    costs = Distortion.model_fields.items()
    print_table(
        None,
        [
            *threat_rows(result),
            *other_verdicts(result),
            *deviation_rows(result),
            *((field.title, figure(getattr(verdict.distortion, n), ".4g")) for n, field in costs),
            *(("Prepared", change) for change in result.changes),
            *(("Note", note) for note in result.notes),
            ("Input", result.source),
            ("Folder", folder),
            ("Command", made.command),
            ("Mesh", f"{made.mesh_digest[:12]}, seed {made.seed}"),
            ("Victim", f"{made.victim_digest[:12]}, {made.victim}"),
            ("Device", made.device),
            ("Versions", ", ".join(f"{name} {number}" for name, number in made.versions.items())),
        ],
    )


def results(
    ctx: typer.Context,
    run: RunArgument = "last",
    mesh: Annotated[str | None, typer.Option(help="Show this mesh's result in full.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run's meshes and summary, or one mesh's verdict, cost and provenance."""
    here = open_workspace(ctx, workspace)
    found = get_run(here, run)
    if mesh is None:
        report(here, [found], as_json, every_mesh=True)
        if as_json:
            print_json(full_document(here, found))
        return
    items = {item.name: item for item in list_items(here, found.id)}
    if (item := items.get(mesh)) is None:
        raise InputError(mesh, f"is not in run {found.id}; {suggestion(mesh, items)}")
    if item.folder is None:
        raise InputError(mesh, f"has no result: {item.cause or item.state}")
    result = read_result(item.folder)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_result(result, item.folder)


def diff(
    ctx: typer.Context,
    first: RunArgument,
    second: RunArgument = "last",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two runs: the settings that differ, then their summaries."""
    here = open_workspace(ctx, workspace)
    one, other = get_run(here, first), get_run(here, second)
    settings = differences(one, other)
    summaries = [summarise(here, run.id) for run in (one, other)]
    if as_json:
        print_json(
            {"settings": settings, "summaries": [s.model_dump(mode="json") for s in summaries]}
        )
        return
    ours, theirs = (dict(summary.rows()) for summary in summaries)
    print_table(
        ["", f"RUN {one.id}", f"RUN {other.id}"],
        [
            *([(name, *pair) for name, pair in settings.items()] or [("Settings", "same", "same")]),
            (),
            *((title, ours.get(title), theirs.get(title)) for title in ours | theirs),
        ],
    )


def log(
    ctx: typer.Context,
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="A run's id, or 'last'.")] = None,
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=1, help="How many, from the end.")
    ] = 200,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run's log or, with no run, the worker's."""
    here = open_workspace(ctx, workspace)
    found = read_log(here, get_run(here, run).id if run else None, lines)
    if as_json:
        print_json(found)
    elif found:
        print(plain("\n".join(found)))
    else:
        say("The log is empty.")
