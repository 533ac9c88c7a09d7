"""Commands that start work: `attack`, `evaluate`, `train`, `imitate` and `clone`."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from meshwb.core.data.archives import is_archive
from meshwb.core.defenses.registry import DEFENSES
from meshwb.core.errors import InputError
from meshwb.workbench.cli.common import (
    BAD_INPUT,
    DetachOption,
    JsonOption,
    RunArgument,
    SetOption,
    WorkspaceOption,
    key_values,
    open_workspace,
    print_json,
    print_table,
    say,
)
from meshwb.workbench.cli.following import follow
from meshwb.workbench.cli.results import exit_status, full_document, report, run_document
from meshwb.workbench.jobs import actions, forms
from meshwb.workbench.jobs.awaited import expect
from meshwb.workbench.jobs.estimate import duration
from meshwb.workbench.jobs.fields import Kind, architectures, choices_of, fields_for
from meshwb.workbench.jobs.forms import FLAGS, Draft
from meshwb.workbench.jobs.planning import Plan, make_plan
from meshwb.workbench.jobs.queue import get_run, select_runs
from meshwb.workbench.jobs.spec import as_text
from meshwb.workbench.workspace.store import Workspace

Command = Callable[..., None]

PlanOption = Annotated[
    bool, typer.Option("--plan", help="Queue nothing: show the runs, their time and every setting.")
]

Flags = str | bool | None

_METAVARS = {
    **{"cases": "FILE", "out": "DIR", "target": "CLASS", "real_scan": "PATH"},
    **{"defense": "NAME", "transform": "KINDS", "data": "PATH", "test_data": "PATH"},
}
_INHERITED = {"victim": "the run's"} | dict.fromkeys(
    ("defense", "transform", "scan"), "the attack's"
)


def _with_flags(kind: Kind) -> Callable[[Command], Command]:
    """Give a command, in place of its `**flags`, an option for each of a specification's flags."""

    def option(name: str) -> inspect.Parameter:
        field, default = fields_for(kind, {"attack": "iso,walk"})[name]
        flag, switch = name.replace("_", "-"), field.annotation is bool
        default = _INHERITED.get(name, default) if kind == "evaluate" else "" if switch else default
        meaning = (field.description or "").rstrip(".")
        if name == "defense":
            meaning += f". Ours are {', '.join(DEFENSES)}"
        details = typer.Option(
            f"--{flag}/--no-{flag}" if switch else f"--{flag}",
            help=f"{meaning}. Default: {default}." if default else f"{meaning}.",
            metavar=None
            if switch
            else "|".join(choices_of(field)) or _METAVARS.get(name, name.upper()),
            autocompletion=None if switch else lambda: _completions(kind, name),
        )
        annotation = Annotated[bool | None, details] if switch else Annotated[str | None, details]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        first = [each for each in own if each.kind != each.KEYWORD_ONLY]
        parameters = [*first, *map(option, FLAGS[kind]), *own[len(first) :]]
        command.__dict__["__signature__"] = inspect.Signature(parameters)
        return command

    return decorate


def _completions(kind: Kind, name: str) -> Sequence[str]:
    values = {"attack": "walk"} if name == "imitator" else {}
    fields = forms.form_fields(Workspace.open(), Draft(kind=kind, values=values))
    return next(field.choices for field in fields if field.name == name)


def _values(flags: dict[str, Flags], settings: list[str] | None) -> dict[str, str]:
    texts = {name: as_text(value) for name, value in flags.items() if value is not None}
    for name, text in texts.items():
        if not text.strip():  # as an unset shell variable gives
            raise InputError(
                f"--{name.replace('_', '-')}", "is empty: give a value, or leave it out"
            )
    return texts | key_values(settings)


@_with_flags("attack")
def attack(
    ctx: typer.Context,
    meshes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MESH",
            help="Files, folders or data sets, such as samples or SET/test.",
        ),
    ] = None,
    *,
    settings: SetOption = None,
    only_plan: PlanOption = False,
    detach: DetachOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    **flags: Flags,
) -> None:
    """Attack meshes, and judge the saved results. A list such as --seed 0,1,2 gives a run each."""
    if meshes and len(meshes) == 1 and (file := Path(meshes[0])).is_file():
        if file.suffix.lower() in (".csv", ".tsv"):
            raise InputError(file, "is no mesh: give a case list with --cases")
        if is_archive(file):
            raise InputError(file, "is an archive: unpack it with `meshwb data add`")
    draft = Draft(meshes=meshes or [], values=_values(flags, settings))
    _queue(open_workspace(ctx, workspace), draft, only_plan, detach, as_json)


@_with_flags("train")
def train(
    ctx: typer.Context,
    architecture: Annotated[
        str | None,
        typer.Argument(help=", ".join(architectures())),
    ] = None,
    *,
    settings: SetOption = None,
    only_plan: PlanOption = False,
    detach: DetachOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    **flags: Flags,
) -> None:
    """Train a victim or a defence's network. After a pause or a crash it goes on where it was."""
    draft = Draft(kind="train", values=_values(flags | {"architecture": architecture}, settings))
    _queue(open_workspace(ctx, workspace), draft, only_plan, detach, as_json)


@_with_flags("imitate")
def imitate(
    ctx: typer.Context,
    *,
    settings: SetOption = None,
    only_plan: PlanOption = False,
    detach: DetachOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    **flags: Flags,
) -> None:
    """Train a walk network on a victim's answers alone, for the walk attack to work on."""
    draft = Draft(kind="imitate", values=_values(flags, settings))
    _queue(open_workspace(ctx, workspace), draft, only_plan, detach, as_json)


def clone(
    ctx: typer.Context,
    run: RunArgument,
    settings: SetOption = None,
    only_plan: PlanOption = False,
    detach: DetachOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Queue a run like an earlier one, with the changes given by --set."""
    here = open_workspace(ctx, workspace)
    draft = forms.clone(here, get_run(here, run), key_values(settings))
    _queue(here, draft, only_plan, detach, as_json)


@_with_flags("evaluate")
def evaluate(
    ctx: typer.Context,
    run: RunArgument,
    *,
    settings: SetOption = None,
    only_plan: PlanOption = False,
    detach: DetachOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    **flags: Flags,
) -> None:
    """Judge a run's saved meshes again, on new draws: by any victim, under any conditions."""
    here = open_workspace(ctx, workspace)
    values = _values(flags | {"run": str(get_run(here, run).id)}, settings)
    _queue(here, Draft(kind="evaluate", values=values), only_plan, detach, as_json)


def _queue(
    workspace: Workspace, draft: Draft, only_plan: bool, detach: bool, as_json: bool
) -> None:
    plan = make_plan(workspace, draft)
    for name, message in plan.errors.items():
        flag = f"--{name.replace('_', '-')}" if name in FLAGS[draft.kind] else name
        say(f"meshwb: {flag}: {message}", "red")
    if plan.errors:
        raise typer.Exit(BAD_INPUT)
    if only_plan:
        _print_plan(workspace, draft, plan, as_json)
        return
    ids = actions.submit(workspace, plan)
    say(f"Queued as run{'s' * (len(ids) > 1)} {', '.join(map(str, ids))}: {_size(plan)}")
    for needed in {get_run(workspace, run_id).spec.after for run_id in ids}:
        for run in select_runs(workspace, "id = ? AND done < total", needed):
            what = f"trains the imitator {run.model}" if run.model else "has meshes still to save"
            say(f"It waits for run {run.id}, which {what}.")
    documents, status = see_through(workspace, ids, detach, as_json)
    if as_json:
        alone = draft.kind == "evaluate" and len(documents) == 1
        print_json(documents[0] if alone else {"runs": documents})
    raise typer.Exit(status)


def _size(plan: Plan) -> str:
    work = f"{plan.meshes:,} mesh{'es' * (plan.meshes > 1)}" if plan.meshes else "a training"
    each = f"{plan.jobs} runs of " if plan.jobs > 1 else ""
    work += " and an imitator's training" * bool(plan.first)
    return f"{each}{work}" + (f", about {duration(max(plan.seconds, 1))}" if plan.seconds else "")


def _print_plan(workspace: Workspace, draft: Draft, plan: Plan, as_json: bool) -> None:
    if as_json:
        specs = [spec.model_dump(mode="json") for spec in plan.specs]
        sizes = {"jobs": plan.jobs, "meshes": plan.meshes, "seconds": plan.seconds}
        print_json(sizes | {"command": plan.command, "specs": specs})
        return
    typed, fields = draft.typed(), forms.form_fields(workspace, draft)
    rows = ((each.name, typed.get(each.name, each.default), each.help) for each in fields)
    print_table(["SETTING", "VALUE", "MEANING"], rows)
    print()
    print_table(None, [("Plan", _size(plan)), ("Command", plan.command)])


def see_through(
    workspace: Workspace, ids: Sequence[int], detach: bool, as_json: bool
) -> tuple[list[dict[str, Any]], int]:
    """Wait for new runs and report on them. Gives their JSON documents and the exit status."""
    expect(workspace, ids)
    if detach:
        if not as_json:
            print(*ids, sep="\n")
        return [run_document(get_run(workspace, run_id)) for run_id in ids], 0
    runs = follow(workspace, ids)
    report(workspace, runs, as_json)
    unusable = runs and all(r.bad_input or r.refused + r.skipped == r.total for r in runs)
    documents = [full_document(workspace, run) for run in runs if as_json]
    return documents, BAD_INPUT if unusable else exit_status(runs, len(ids))
