"""The commands that show results: `results`, `diff` and `log`."""

from pathlib import Path
from typing import Annotated

import typer

from meshwb.core.errors import InputError
from meshwb.core.evaluation.verdict import Distortion, format_metric
from meshwb.core.names import suggest_name
from meshwb.workbench.cli.common import (
    JsonOption,
    RequiredRunsArgument,
    RunsArgument,
    WorkspaceOption,
    open_workspace,
    out,
    plain,
    print_json,
    print_run_documents,
    print_table,
    say,
)
from meshwb.workbench.cli.outcomes import full_document, print_outcomes
from meshwb.workbench.render.captions import deviation_rows, other_verdict_rows, threat_rows
from meshwb.workbench.reports.summary import diff_settings, summarise
from meshwb.workbench.workspace.db.runs import Run, get_run, list_items
from meshwb.workbench.workspace.live import read_log
from meshwb.workbench.workspace.results import StoredResult, read_result
from meshwb.workbench.workspace.run_selection import select_runs
from meshwb.workbench.workspace.store import Workspace

LIKELIEST_CLASSES = 5


def _print_result(result: StoredResult, folder: Path) -> None:
    verdict = result.verdict
    provenance = result.provenance
    goal = f"target {result.target}" if result.target else "any wrong class"
    headline = f"{result.name}: {result.outcome}, {verdict.hits}/{verdict.draws} draws ({goal})"
    out.print(plain(headline), style="bold")
    answers = zip(result.classes, result.clean_probabilities, verdict.probabilities, strict=True)
    likeliest = sorted(answers, key=lambda answer: -max(answer[1:]))[:LIKELIEST_CLASSES]
    print_table(
        ["CLASS", "CLEAN", "ATTACKED"], ((name, f"{a:.3f}", f"{b:.3f}") for name, a, b in likeliest)
    )
    print()
    fields = Distortion.model_fields.items()
    print_table(
        None,
        [
            *threat_rows(result),
            *other_verdict_rows(result),
            *deviation_rows(result),
            *(
                (field.title, format_metric(getattr(verdict.distortion, n), ".4g"))
                for n, field in fields
            ),
            ("Evaluation queries", format_metric(result.evaluation_queries, ",")),
            *(("Preprocessing", change) for change in result.changes),
            *(("Note", note) for note in result.notes),
            ("Input", result.source),
            ("Folder", folder),
            ("Command", provenance.command),
            ("Shape", f"{provenance.mesh_digest[:12]}, seed {provenance.seed}"),
            ("Victim", f"{provenance.victim_digest[:12]}, {provenance.victim}"),
            ("Device", provenance.device),
            (
                "Versions",
                ", ".join(f"{name} {number}" for name, number in provenance.versions.items()),
            ),
        ],
    )


def results(
    ctx: typer.Context,
    runs: RunsArgument = None,
    mesh: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show this shape's result in full.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run's shapes and summary, or one shape's outcome, distortion and provenance."""
    store = open_workspace(ctx, workspace)
    found = select_runs(store, runs or ["last"], lambda run: not mesh or run.spec.gives_verdicts)
    if mesh is None:
        print_outcomes(store, found, as_json, every_mesh=True)
        if as_json:
            print_run_documents([full_document(store, run) for run in found])
        return
    folders = [_find_result(store, run, mesh) for run in found]
    if as_json:
        print_run_documents([read_result(folder).model_dump(mode="json") for folder in folders])
        return
    for run, folder in zip(found, folders, strict=True):
        if len(found) > 1:
            out.print(f"Run {run.id}", style="bold")
        _print_result(read_result(folder), folder)


def _find_result(workspace: Workspace, run: Run, mesh: str) -> Path:
    items = {item.name: item for item in list_items(workspace, run.id)}
    if (item := items.get(mesh)) is None:
        raise InputError(mesh, f"is not in run {run.id}; {suggest_name(mesh, items)}")
    if item.folder is None:
        raise InputError(mesh, f"has no result: {item.cause or item.state}")
    return item.folder


def diff(
    ctx: typer.Context,
    runs: RequiredRunsArgument,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare runs, or one run with the last: the settings that differ, then their summaries."""
    store = open_workspace(ctx, workspace)
    found = select_runs(store, runs)
    if len(found) == 1:
        found.append(found[0] if len(runs) > 1 else get_run(store, "last"))
    settings = diff_settings(*found)
    summaries = [summarise(store, run.id) for run in found]
    if as_json:
        print_json(
            {"settings": settings, "summaries": [s.model_dump(mode="json") for s in summaries]}
        )
        return
    columns = [dict(summary.rows()) for summary in summaries]
    titles = dict.fromkeys(title for column in columns for title in column)
    differing = [(name, *texts) for name, texts in settings.items()]
    print_table(
        ["", *(f"RUN {run.id} {run.name}".strip() for run in found)],
        [
            *(differing or [("Settings", *["same"] * len(found))]),
            (),
            *((title, *(column.get(title) for column in columns)) for title in titles),
        ],
    )


def log(
    ctx: typer.Context,
    runs: RunsArgument = None,
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=1, metavar="N", help="Show the last N lines.")
    ] = 200,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run's log or, with no run, the worker's."""
    store = open_workspace(ctx, workspace)
    ids = [run.id for run in select_runs(store, runs or ())]
    if len(ids) > 1:
        found = [f"Run {run}: {line}" for run in ids for line in read_log(store, run, lines)]
    else:
        found = read_log(store, ids[0] if ids else None, lines)
    if as_json:
        print_json(found)
    elif found:
        print(plain("\n".join(found)))
    else:
        say("The log is empty.")
