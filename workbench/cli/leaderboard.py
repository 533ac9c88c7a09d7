"""`meshwb leaderboard`: showing the ranked audits, and adding or removing your own models."""

import re
from pathlib import Path
from typing import Annotated

import typer

from meshwb.core.errors import InputError
from meshwb.core.io.user_files import existing_file, file_digest
from meshwb.workbench.cli.common import (
    FAILED,
    DetachOption,
    JsonOption,
    OverwriteOption,
    WorkspaceOption,
    count_noun,
    open_workspace,
    print_json,
    say,
)
from meshwb.workbench.cli.progress import follow
from meshwb.workbench.cli.report import (
    FormatOption,
    OutOption,
    Outputs,
    PaperOption,
    output_reports,
)
from meshwb.workbench.cli.study import DeviceOption, print_problems
from meshwb.workbench.jobs.awaited import mark_awaited, mark_reported
from meshwb.workbench.planning.plan import split_list
from meshwb.workbench.reports.audit.ranking import rank_entries
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.studies.leaderboard import (
    CLASSES,
    check_classes,
    list_entries,
    plan_entries,
    record_entries,
    remove_entries,
    report_on_leaderboard,
)
from meshwb.workbench.studies.run import describe_size, queue_studies
from meshwb.workbench.workspace.models import (
    find_victim,
    model_names,
    new_model_path,
    workspace_models,
)
from meshwb.workbench.workspace.store import Workspace

app = typer.Typer()

_TORCH_SUFFIXES = (".pth", ".pt", ".t7")


@app.callback(invoke_without_command=True)
def leaderboard(
    ctx: typer.Context,
    form: FormatOption = None,
    file: OutOption = None,
    paper: PaperOption = None,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the shipped point-cloud models, and those that you add, by their robust accuracy."""
    ctx.obj = workspace or ctx.obj
    if not ctx.invoked_subcommand:
        outputs = Outputs(file, form, None, paper, as_json, overwrite)
        outputs.check()
        _show(open_workspace(ctx, workspace), outputs)


@app.command()
def add(
    ctx: typer.Context,
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL",
            help="A model's name, a checkpoint, or a plug-in file, whose code is then run.",
        ),
    ],
    defense: Annotated[
        str, typer.Option(metavar="NAMES", help="A row behind each defence, as in none,sor.")
    ] = "none",
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Another number of shapes, which is ranked apart."),
    ] = None,
    device: DeviceOption = None,
    detach: DetachOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Audit models on the leaderboard's shapes, and add their rows. Repeat it to continue."""
    store = open_workspace(ctx, workspace)
    victims = list(dict.fromkeys(name for model in models for name in _register(store, model)))
    for name in victims:
        check_classes(name, find_victim(store, name).card.classes)
    defenses = split_list(AuditSpec.common_fields()["defense"], defense)
    plan = plan_entries(store, victims, defenses, sample, device)
    say(describe_size(plan.steps))
    new, unfinished = queue_studies(store, [plan])
    mark_awaited(store, new)
    runs = [] if detach else follow(store, unfinished)
    print_problems(runs)
    for run in runs:
        mark_reported(store, run)
    missing = len(plan.steps) - record_entries(store, plan)
    _show(store, Outputs(None, None, None, None, as_json, overwrite=False))
    if missing:
        say(f"Not complete yet: {count_noun(missing, 'row')}. Repeat this command later.", "yellow")
    raise typer.Exit(FAILED if missing and not detach else 0)


@app.command()
def remove(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(help="A model that you added to the leaderboard.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Remove your rows of one model. The model and its runs stay."""
    count = remove_entries(open_workspace(ctx, workspace), name)
    say(f"Removed {count_noun(count, 'row')} of {name}.")


def _register(workspace: Workspace, model: str) -> list[str]:
    """Return the victims that `model` stands for. A plug-in or torch checkpoint is added."""
    file = existing_file(model)
    if file and file.suffix.lower() == ".py":
        from meshwb.workbench.plugins.loading import add_plugin  # imports torch

        if victims := list(add_plugin(file, workspace_models(workspace)).victims):
            return victims
        raise InputError(file, "has no VICTIMS")
    if file and file.suffix.lower() in _TORCH_SUFFIXES:
        return [_import_checkpoint(workspace, file)]
    return [find_victim(workspace, model).reference]


def _import_checkpoint(workspace: Workspace, file: Path) -> str:
    """Import a checkpoint under a name that depends on its contents, unless it is there."""
    stem = re.sub(r"\W+", "_", file.stem)[:40]
    name = f"{stem}-{file_digest(file)[:6]}"
    if name not in model_names(workspace):
        from meshwb.models.importing.importer import add_model  # imports torch

        card = add_model(file, new_model_path(workspace, name), classes=CLASSES)
        say(f"Imported {file} as {name}, with {card.up} up. `meshwb models add` has more options.")
        for warning in card.warnings:
            say(warning, "yellow")
    return name


def _show(workspace: Workspace, outputs: Outputs) -> None:
    output_reports(workspace, [report_on_leaderboard(workspace)], outputs)
    if outputs.as_json:
        tables = [
            setup.model_dump(mode="json")
            | {"rows": [{"rank": e.rank} | e.entry.model_dump(exclude={"setup"}) for e in ranked]}
            for setup, ranked in rank_entries(list_entries(workspace)).items()
        ]
        print_json({"tables": tables})
