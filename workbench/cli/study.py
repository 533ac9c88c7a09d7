"""`meshwb study`: run a grid of experiments from one TOML file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from meshwb.core.errors import InputError
from meshwb.workbench.cli.common import (
    FAILED,
    DetachOption,
    JsonOption,
    OverwriteOption,
    WorkspaceOption,
    open_workspace,
    print_json,
    print_table,
    say,
    switch,
)
from meshwb.workbench.cli.outcomes import run_document
from meshwb.workbench.cli.progress import follow
from meshwb.workbench.cli.report import (
    FiguresOption,
    FormatOption,
    OutOption,
    Outputs,
    PaperOption,
    QuickOption,
    output_reports,
)
from meshwb.workbench.jobs.awaited import mark_awaited, mark_reported
from meshwb.workbench.planning.estimate import format_duration
from meshwb.workbench.studies.catalogue import copy_study, find_studies, list_shipped
from meshwb.workbench.studies.run import (
    StudyPlan,
    describe_size,
    plan_studies,
    queue_studies,
    report_on_studies,
)
from meshwb.workbench.workspace.db.runs import Run, get_run

DeviceOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this device instead of the study's.")
]


def study(
    ctx: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="STUDY",
            help="TOML files, shipped studies, or iso or walks for all of a paper's. "
            "With none, list those that are shipped.",
        ),
    ] = None,
    quick: QuickOption = False,
    only_plan: Annotated[
        bool, switch("--plan", help="Only show the missing runs and their time.")
    ] = False,
    copy: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only copy the study's file, to edit it.")
    ] = None,
    device: DeviceOption = None,
    form: FormatOption = None,
    file: OutOption = None,
    figures: FiguresOption = None,
    paper: PaperOption = None,
    detach: DetachOption = False,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a study's missing experiments, and show its tables."""
    if not names:
        _list_shipped(as_json)
        return
    studies = [each for name in names for each in find_studies(name, quick)]
    if copy:
        copies = [copy_study(each, copy, overwrite) for each in studies]
        if as_json:
            print_json(copies)
        else:
            print_table(None, ([path] for path in copies))
        return
    if detach and (file or form or figures or paper):
        raise InputError("--detach", "returns before there is a report: `meshwb report` makes it")
    store = open_workspace(ctx, workspace)
    outputs = Outputs(file, form, figures, paper, as_json, overwrite)
    outputs.check()
    plans = plan_studies(store, studies, device)
    steps = [step for plan in plans for step in plan.steps]
    if not as_json and (only_plan or not outputs.prints_document):
        _print_plans(plans, everything=only_plan)
    say(describe_size(steps))
    document: dict[str, Any] = {"studies": [_plan_document(plan) for plan in plans]}
    runs: list[Run] = []
    if not only_plan:
        new, unfinished = queue_studies(store, plans)
        mark_awaited(store, new)
        runs = [get_run(store, run) for run in unfinished] if detach else follow(store, unfinished)
        document |= {"queued": new, "runs": [run_document(run) for run in runs]}
        print_problems(runs)
    whole = True
    if not (only_plan or detach):
        reports = report_on_studies(store, studies)
        output_reports(store, reports, outputs)
        whole = all(each.whole for each in reports)
        for run in runs:
            mark_reported(store, run)
    if as_json:
        print_json(document)
    raise typer.Exit(0 if whole else FAILED)


def _list_shipped(as_json: bool) -> None:
    titles = {name: find_studies(name)[0].title for name in list_shipped()}
    if as_json:
        print_json([{"name": name, "title": title} for name, title in titles.items()])
    else:
        print_table(["STUDY", "TITLE"], titles.items())


def _print_plans(plans: Sequence[StudyPlan], everything: bool) -> None:
    for plan in plans:
        rows = [
            (s.title, len(s.point.entries), s.done, s.to_queue, format_duration(s.seconds or None))
            for s in plan.steps
            if everything or s.to_queue
        ]
        if rows:
            print_table([plan.study.title, "SHAPES", "DONE", "TO QUEUE", "TIME"], rows)
            print()


def _plan_document(plan: StudyPlan) -> dict[str, Any]:
    steps = [
        {"title": step.title, "meshes": len(step.point.entries), "done": step.done}
        | {"to_queue": step.to_queue, "seconds": step.seconds, "factors": dict(step.point.factors)}
        for step in plan.steps
    ]
    return {"study": plan.study.reference, "quick": plan.study.quick, "steps": steps}


def print_problems(runs: Sequence[Run]) -> None:
    """Say which runs stopped, are paused, or lost shapes."""
    for run in runs:
        if run.error:
            say(f"Run {run.id} stopped: {run.error}", "red")
        elif lost := run.failed + run.refused:
            say(
                f"Run {run.id}: {lost} failed or refused; `meshwb results {run.id}` says why", "red"
            )
        elif run.state == "paused":
            say(f"Run {run.id} is paused: `meshwb resume {run.id}` continues it", "yellow")
