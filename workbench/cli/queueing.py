"""Commands that start work: `audit`, `attack`, `evaluate`, `train` and their like."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from meshwb.core.errors import InputError
from meshwb.workbench.cli.common import (
    BAD_INPUT,
    DetachOption,
    JsonOption,
    RequiredRunsArgument,
    SetOption,
    WorkspaceOption,
    count_noun,
    name_runs,
    open_workspace,
    parse_settings,
    print_error,
    print_json,
    print_run_documents,
    print_table,
    say,
    switch,
)
from meshwb.workbench.cli.flags import flag_name, make_flags
from meshwb.workbench.cli.outcomes import wait_and_report
from meshwb.workbench.jobs import actions
from meshwb.workbench.planning import forms
from meshwb.workbench.planning.estimate import format_duration
from meshwb.workbench.planning.forms import RUN_NAME, RUN_NAME_HELP, Draft, flag_fields
from meshwb.workbench.planning.plan import make_plan
from meshwb.workbench.planning.queueing import Plan
from meshwb.workbench.planning.values import Kind
from meshwb.workbench.specs.runs import Planned
from meshwb.workbench.specs.text import as_text
from meshwb.workbench.specs.train import ARCHITECTURE_NAMES
from meshwb.workbench.workspace.db.runs import find_run, get_run
from meshwb.workbench.workspace.run_selection import select_runs
from meshwb.workbench.workspace.store import Workspace

Values = dict[str, str]
RunNameOption = Annotated[str | None, typer.Option(metavar="NAME", help=RUN_NAME_HELP)]
PlanOption = Annotated[
    bool, switch("--plan", help="Only show the runs, their time and every setting.")
]


def _command(
    kind: Kind | None,
) -> Callable[[Callable[..., Draft | list[Draft]]], Callable[..., None]]:
    """Turn a function that makes one `Draft` or several into a command that queues them.

    The function takes the workspace, the settings as text, and its own positional arguments. The
    command takes those arguments, the flags of `kind`, and the options listed below.
    """
    flags = make_flags(kind) if kind else []

    def decorate(make_draft: Callable[..., Draft | list[Draft]]) -> Callable[..., None]:
        def command(
            ctx: typer.Context,
            *,
            settings: SetOption = None,
            run_name: RunNameOption = None,
            only_plan: PlanOption = False,
            detach: DetachOption = False,
            workspace: WorkspaceOption = None,
            as_json: JsonOption = False,
            **given: object,
        ) -> None:
            typed = {flag.name: as_text(given.pop(flag.name)) for flag in flags}
            typed[RUN_NAME] = as_text(run_name)
            values = {name: text for name, text in typed.items() if text} | parse_settings(settings)
            store = open_workspace(ctx, workspace)
            made = make_draft(store, values, **given)
            _queue(store, made if isinstance(made, list) else [made], only_plan, detach, as_json)

        # Typer builds a command's options from `inspect.signature`, and has no call that adds one.
        # The flags are known only at run time, so they are declared through `__signature__`
        # (PEP 362), which `inspect.signature` honours. Their values then arrive in `given`.
        context, *options, _ = inspect.signature(command).parameters.values()
        _, _, *arguments = inspect.signature(make_draft).parameters.values()
        vars(command)["__signature__"] = inspect.Signature([context, *arguments, *flags, *options])
        command.__name__ = make_draft.__name__
        command.__doc__ = make_draft.__doc__
        return command

    return decorate


@_command("attack")
def attack(
    workspace: Workspace,
    values: Values,
    meshes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SHAPE", help="Files, folders or data sets, such as samples or SET/test."
        ),
    ] = None,
) -> Draft:
    """Attack shapes and evaluate the results. A list such as --seed 0,1,2 gives one run each."""
    return Draft(meshes=meshes or [], values=values)


@_command("audit")
def audit(
    workspace: Workspace,
    values: Values,
    meshes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SHAPE", help="Meshes or point clouds: files, folders or data sets."
        ),
    ] = None,
) -> Draft:
    """Measure robust accuracy with a fixed set of attacks, as in --set linf=0.01,0.02."""
    return Draft(kind="audit", meshes=meshes or [], values=values)


@_command("evaluate")
def evaluate(workspace: Workspace, values: Values, runs: RequiredRunsArgument) -> list[Draft]:
    """Evaluate a run's saved shapes again, with any victim, defence, transformation or scan."""
    sources = select_runs(workspace, runs, lambda run: run.spec.gives_verdicts)
    return [Draft(kind="evaluate", values={"run": str(run.id)} | values) for run in sources]


@_command("train")
def train(
    workspace: Workspace,
    values: Values,
    architecture: Annotated[str | None, typer.Argument(help=", ".join(ARCHITECTURE_NAMES))] = None,
) -> Draft:
    """Train a victim or a defence's network. Training resumes after a pause or a crash."""
    return Draft(kind="train", values={"architecture": architecture or ""} | values)


@_command("harden")
def harden(workspace: Workspace, values: Values) -> Draft:
    """Fine-tune a copy of a victim by adversarial training, and audit it before and after."""
    return Draft(kind="harden", values=values)


@_command("imitate")
def imitate(workspace: Workspace, values: Values) -> Draft:
    """Train a surrogate (imitator) from queries to a victim, for the black-box walk attack."""
    return Draft(kind="imitate", values=values)


@_command(None)
def clone(workspace: Workspace, values: Values, runs: RequiredRunsArgument) -> list[Draft]:
    """Queue a copy of an earlier run, with the changes given by --set."""
    originals = select_runs(workspace, runs, lambda run: isinstance(run.spec, Planned))
    return [forms.clone(workspace, run, values) for run in originals]


def _queue(
    workspace: Workspace, drafts: list[Draft], only_plan: bool, detach: bool, as_json: bool
) -> None:
    if len(drafts) > 1 and "out" in drafts[0].typed():
        raise InputError("out", "would mix the shapes of several runs: use `meshwb export` later")
    plans = [_check_draft(workspace, draft) for draft in drafts]
    if only_plan:
        if as_json:
            print_run_documents([_plan_document(plan) for plan in plans])
        else:
            for draft, plan in zip(drafts, plans, strict=True):
                _print_plan(workspace, draft, plan)
        return
    ids = actions.submit(workspace, *plans)
    _announce_queued(workspace, plans, ids)
    documents, status = wait_and_report(workspace, ids, detach, as_json)
    if as_json:
        alone = plans[0].specs[0].reported_alone and len(documents) == 1
        print_json(documents[0] if alone else {"runs": documents})
    raise typer.Exit(status)


def _check_draft(workspace: Workspace, draft: Draft) -> Plan:
    """Plan a draft and print its warnings, or print its errors and exit."""
    plan = make_plan(workspace, draft)
    for name, message in plan.errors.items():
        field = flag_name(name) if name in flag_fields(draft.kind) else name
        print_error(message if name in ("meshes", "run", RUN_NAME) else f"{field}: {message}")
    if plan.errors:
        raise typer.Exit(BAD_INPUT)
    for warning in plan.warnings:
        say(warning, "yellow")
    return plan


def _announce_queued(workspace: Workspace, plans: Sequence[Plan], ids: Sequence[int]) -> None:
    say(f"Queued as {name_runs(ids)}: {'; '.join(map(_describe_size, plans))}")
    for needed in {get_run(workspace, run_id).spec.after for run_id in ids}:
        run = find_run(workspace, needed)
        if run and run.done < run.total:
            what = (
                f"trains the surrogate {run.model}" if run.model else "has not finished its shapes"
            )
            say(f"It waits for run {run.id}, which {what}.")


def _describe_size(plan: Plan) -> str:
    text = count_noun(plan.meshes, "shape", "shapes") if plan.meshes else "a training"
    if any(spec.later_work for spec in plan.specs):
        text += " and its audits"
    if plan.jobs > 1:
        text = f"{plan.jobs} runs of {text}"
    if plan.first:
        text += " and a surrogate's training"
    if plan.seconds:
        text += f", about {format_duration(max(plan.seconds, 1))}"
    return text


def _plan_document(plan: Plan) -> dict[str, object]:
    specs = [spec.model_dump(mode="json") for spec in plan.specs]
    sizes = {"jobs": plan.jobs, "meshes": plan.meshes, "seconds": plan.seconds}
    return {**sizes, "command": plan.command, "specs": specs}


def _print_plan(workspace: Workspace, draft: Draft, plan: Plan) -> None:
    typed = draft.typed()
    fields = forms.form_fields(workspace, draft)
    rows = ((each.name, typed.get(each.name, each.default), each.help) for each in fields)
    print_table(["SETTING", "VALUE", "MEANING"], rows)
    print()
    print_table(None, [("Plan", _describe_size(plan)), ("Command", plan.command)])
