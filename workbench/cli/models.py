"""`meshwb models`: listing, describing, measuring, importing and removing victims."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from meshwb.core.datasets.case_lists import read_cases
from meshwb.core.datasets.class_names import KNOWN_CLASSES, read_class_names
from meshwb.core.errors import InputError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.io.user_files import existing_file, expand_home
from meshwb.core.names import suggest_name
from meshwb.core.repair.config import UP_HELP, UpSetting, to_z_up
from meshwb.models.cards import IMPORT_SETTINGS, Card
from meshwb.models.defenses.cards import DefenseCard
from meshwb.workbench.cli.common import (
    JsonOption,
    WorkspaceOption,
    open_workspace,
    parse_settings,
    print_json,
    print_table,
    say,
    switch,
)
from meshwb.workbench.cli.predictions import accuracy
from meshwb.workbench.reports.model_cards import describe_accuracy, describe_agreement, model_facts
from meshwb.workbench.workspace.library import find_entries
from meshwb.workbench.workspace.models import (
    find_victim,
    list_imitators,
    list_models,
    new_model_path,
    remove_model,
)
from meshwb.workbench.workspace.store import Workspace

app = typer.Typer()
app.command()(accuracy)

WEAKEST_CLASSES = 5


def card_document(card: Card | DefenseCard, file: Path | None = None) -> dict[str, Any]:
    """Return a model's card as a JSON document."""
    if isinstance(card, DefenseCard):
        return {"defense": file and card.usage(file)} | card.model_dump(mode="json")
    measured = {"accuracy": card.accuracy, "correct": card.correct, "total": card.total}
    return {"name": card.name} | measured | card.model_dump(mode="json")


def print_card(card: Card | DefenseCard, file: Path) -> None:
    """Print a model's card as a table, followed by its warnings."""
    rows = _defense_rows(card, file) if isinstance(card, DefenseCard) else _rows(card)
    print_table(None, ((title, text) for title, text in rows.items() if text))
    if isinstance(card, Card) and (comparison := card.comparison):
        print()
        print_table([title.upper() for title in comparison.COLUMNS], comparison.format_rows())
    for warning in card.all_warnings if isinstance(card, Card) else card.warnings:
        say(warning, "yellow")


def _defense_rows(card: DefenseCard, file: Path) -> dict[str, str]:
    return {
        "Network": card.architecture,
        "Differences": card.differences,
        "Accuracy": card.summary,
        "Data": card.data,
        "Command": card.command,
        "Use it with": shlex.join(["--defense", card.usage(file)]),
    }


def _rows(card: Card) -> dict[str, str]:
    tested = [
        (right / n, f"{name} {right}/{n}") for name, (right, n) in card.per_class.items() if n
    ]
    return {
        "Name": card.name,
        **model_facts(card),
        "Worst classes": ", ".join(text for _, text in sorted(tested)[:WEAKEST_CLASSES]),
        "Classes": ", ".join(card.classes),
    }


def _show(card: Card, file: Path, as_json: bool) -> None:
    if as_json:
        print_json(card_document(card))
    else:
        print_card(card, file)


@app.callback(invoke_without_command=True)
def models(
    ctx: typer.Context,
    imitators: Annotated[bool, switch("--imitators", help="List the surrogates instead.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the victims, show one's card, measure its accuracy, or import a checkpoint."""
    ctx.obj = workspace or ctx.obj
    if ctx.invoked_subcommand:
        return
    cards = (list_imitators if imitators else list_models)(open_workspace(ctx, workspace))
    if as_json:
        print_json([card_document(card) for card in cards])
    elif imitators:
        print_table(
            ["NAME", "IMITATES", "QUERIES", "AGREEMENT"],
            (
                (c.name, f.name, f"{f.queries:,}", describe_agreement(c))
                for c in cards
                if (f := c.imitates)
            ),
        )
    else:
        rows = (
            (c.name, c.architecture, c.takes, len(c.classes), describe_accuracy(c)) for c in cards
        )
        print_table(["NAME", "NETWORK", "INPUT", "CLASSES", "ACCURACY"], rows)


@app.command()
def show(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(help="A model's name, or a checkpoint's path.")],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a model's card."""
    model = find_victim(open_workspace(ctx, workspace), name)
    _show(model.card, model.path, as_json)


@app.command()
def add(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(help="A checkpoint: .safetensors, .pth, .pt or .t7.")],
    name: Annotated[str, typer.Option(metavar="TEXT", help="The name to give the model.")],
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE", help="A data set, or a file of class names in the model's order."
        ),
    ] = None,
    cases: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A case list of labelled meshes, to find the model's axes."
        ),
    ] = None,
    cases_up: Annotated[
        UpSetting, typer.Option(metavar="AXIS", case_sensitive=False, help=UP_HELP)
    ] = "auto",
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help=f"What the file omits: {', '.join(IMPORT_SETTINGS)}."
        ),
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import a checkpoint. Loading it runs none of its code."""
    store = open_workspace(ctx, workspace)
    stated: dict[str, Any] = parse_settings(settings)
    for key in stated.keys() - set(IMPORT_SETTINGS):
        hint = "use --classes" if key == "classes" else suggest_name(key, IMPORT_SETTINGS)
        raise InputError(f"--set {key}", f"no such setting; {hint}")
    destination = new_model_path(store, name)
    names = _class_names(store, classes) if classes else None
    entries = read_cases(expand_home(cases)) if cases else []
    examples = [(to_z_up(read_mesh(e.path), cases_up), e.label) for e in entries if e.label]
    if cases and not examples:
        raise InputError(cases, "has no labels")
    from meshwb.models.importing.importer import add_model  # imports torch

    card = add_model(expand_home(file), destination, classes=names, examples=examples, **stated)
    _show(card, destination, as_json)


def _class_names(workspace: Workspace, source: str) -> list[str]:
    if file := existing_file(source):
        return read_class_names(file)
    if known := KNOWN_CLASSES.get(source.casefold()):
        return list(known)
    if not (labels := {entry.label for entry in find_entries(workspace, source) if entry.label}):
        raise InputError(source, "has no folders named for classes: give a file of their names")
    return sorted(labels)


@app.command()
def remove(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(help="A model that was added or trained here.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Delete one of your models. Its results stay."""
    remove_model(open_workspace(ctx, workspace), name)
    say(f"Removed {name}.")
