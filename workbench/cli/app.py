"""Register all commands, and turn errors into messages and exit statuses."""

import io
import os
import re
import sys
import traceback
from collections.abc import Callable
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from meshwb.core.errors import InputError, MeshwbError
from meshwb.workbench.cli import (
    bundles,
    data,
    export,
    leaderboard,
    maintenance,
    meshes,
    models,
    plugins,
    predictions,
    queueing,
    report,
    results,
    runs,
    study,
    view,
    worker,
)
from meshwb.workbench.cli.common import BAD_INPUT, FAILED, WorkspaceOption, print_error, switch
from meshwb.workbench.workspace.errors import filename_encoding_error
from meshwb.workbench.workspace.sessions import DEFAULT_SESSION
from meshwb.workbench.workspace.store import Workspace

app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add_commands(title: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=title)(command)


_add_commands("Start work", queueing.audit, queueing.attack, queueing.evaluate, study.study)
_add_commands("Start work", queueing.train, queueing.harden, queueing.imitate, queueing.clone)
_add_commands("The queue", runs.jobs, runs.wait, runs.pause, runs.resume)
_add_commands("The queue", runs.cancel, runs.retry, runs.move, runs.rename, runs.delete)
_add_commands("Results", results.results, report.report, view.view)
_add_commands("Results", export.export, results.diff, results.log)
_add_commands("Shapes and models", meshes.inspect, predictions.predict)
_add_commands(
    "Maintenance", maintenance.doctor, maintenance.disk, maintenance.sessions, worker.worker
)
app.add_typer(models.app, name="models", rich_help_panel="Shapes and models")
app.add_typer(plugins.app, name="plugins", rich_help_panel="Shapes and models")
app.add_typer(data.app, name="data", rich_help_panel="Shapes and models")
app.add_typer(leaderboard.app, name="leaderboard", rich_help_panel="Results")
app.command("import", rich_help_panel="Results")(bundles.import_runs)
app.command("view-send", hidden=True)(view.send)


@app.callback(invoke_without_command=True)
def workbench(
    ctx: typer.Context,
    workspace: WorkspaceOption = None,
    session: Annotated[
        str, typer.Option(metavar="NAME", help="The session of the workbench to open or create.")
    ] = DEFAULT_SESSION,
    only_ascii: Annotated[
        bool, switch("--ascii", envvar="MESHWB_ASCII", help="Draw the workbench in ASCII.")
    ] = False,
    show_version: Annotated[bool, switch("--version", help="Print the version.")] = False,
) -> None:
    """Measure how easily 3D classifiers are fooled. With no command, open the workbench."""
    ctx.obj = workspace
    if show_version:
        print(f"meshwb {version('meshwb')}")
        raise typer.Exit
    if ctx.invoked_subcommand is None:
        _open_workbench(workspace, session, only_ascii)


def _open_workbench(workspace: Path | None, session: str, only_ascii: bool) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("the workbench", "needs a terminal; `meshwb --help` lists the commands")
    from meshwb.workbench.tui import run

    run(Workspace.open(workspace), session, only_ascii)


def run() -> None:
    """Run the command in `sys.argv`, and report any exception as a one-line message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    try:
        _refuse_blanks(sys.argv)
        app(prog_name="meshwb")
    except Exception as caught:
        error = (
            filename_encoding_error(caught) if isinstance(caught, UnicodeEncodeError) else caught
        )
        if os.environ.get("MESHWB_DEBUG"):
            traceback.print_exc()
        print_error(_explain(error))
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)


def _refuse_blanks(words: list[str]) -> None:
    """Refuse an empty argument, as from an unset shell variable: as a path it would mean `.`."""
    for before, word in pairwise(words):
        if blank := re.fullmatch(r"(?:(--[\w-]+)=)?\s*", word):
            source = blank[1] or (before if before.startswith("--") else "an argument")
            raise InputError(source, "is empty: give a value, or leave it out")


def _explain(error: Exception) -> str:
    if isinstance(error, MeshwbError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"a fault in meshwb itself ({type(error).__name__}: {error}); MESHWB_DEBUG=1 shows where"
