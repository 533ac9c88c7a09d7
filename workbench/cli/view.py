"""`meshwb view`: show results in 3D, in a window or as a PNG figure."""

import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.io.mesh_io import MESH_SUFFIXES
from meshwb.core.io.output_files import OutputFiles
from meshwb.core.io.user_files import expand_home
from meshwb.workbench.cli.common import (
    JsonOption,
    OverwriteOption,
    WorkspaceOption,
    open_workspace,
    print_json,
    say,
)
from meshwb.workbench.render.walk_lines import WALKS
from meshwb.workbench.viewer import launch, ssh
from meshwb.workbench.viewer.folders import find_mesh_index, find_results, find_shared_results
from meshwb.workbench.viewer.request import MAX_RUNS, ViewOptions, ViewRequest
from meshwb.workbench.workspace.db.runs import result_folders
from meshwb.workbench.workspace.run_selection import refers_to_runs, select_run, select_runs
from meshwb.workbench.workspace.store import DATABASE_FILE, Workspace

DEFAULT = ViewOptions()


def _appearance_option(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning, rich_help_panel="Appearance")


def view(
    ctx: typer.Context,
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN...",
            help="An id, a name, a range, 'last', HOST:RUN, a result folder or a shape's file. "
            f"Up to {MAX_RUNS} runs show each shape side by side. Default: last.",
        ),
    ] = None,
    mesh: Annotated[str | None, typer.Option(metavar="NAME", help="The result to show.")] = None,
    screenshot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Write a figure instead. This needs no display."),
    ] = None,
    heat_map: Annotated[
        str,
        _appearance_option(
            "--map",
            "NAME",
            "displacement, curvature, stretch, bend, none, or a saved one: gradient, visits.",
        ),
    ] = DEFAULT.heat_map,
    scale: Annotated[
        str,
        _appearance_option("--scale", "SPAN", "The colour scale's range: run, mesh, or a maximum."),
    ] = "run",
    overlay: Annotated[
        list[str] | None,
        _appearance_option(
            "--overlay",
            "NAME",
            "sampled, decisive, cloud, walks or other saved paths. May be repeated.",
        ),
    ] = None,
    walk: Annotated[
        int, _appearance_option("--walk", "N", "Draw only this walk, counted from 1.")
    ] = 0,
    sweep: Annotated[
        bool,
        _appearance_option(
            "--sweep/--no-sweep", "", "Plot success over the sweep of angles, if any."
        ),
    ] = DEFAULT.sweep,
    morph: Annotated[
        float,
        _appearance_option("--morph", "X", "0 is clean, 1 attacked, and up to 10 exaggerates."),
    ] = DEFAULT.morph,
    edges: Annotated[bool, _appearance_option("--edges", "", "Draw the triangles' edges.")] = False,
    azimuth: Annotated[
        float, _appearance_option("--azimuth", "DEGREES", "The camera's angle from the x axis.")
    ] = DEFAULT.azimuth,
    elevation: Annotated[
        float, _appearance_option("--elevation", "DEGREES", "The camera's angle above the horizon.")
    ] = DEFAULT.elevation,
    up: Annotated[
        str | None,
        _appearance_option("--up", "AXIS", "The up axis. Default: the run's or the file's."),
    ] = None,
    remote_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The Python that has meshwb on HOST.")
    ] = None,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show clean and attacked shapes in 3D, or write a figure of them."""
    overlays = list(overlay or ())
    if walk:
        overlays.append(WALKS)
    options = _parse_options(
        heat_map=heat_map,
        scale=scale,
        overlays=tuple(dict.fromkeys(overlays)),
        walk=walk,
        sweep=sweep,
        morph=morph,
        edges=edges,
        azimuth=azimuth,
        elevation=elevation,
        up=up and up.lower(),
    )
    if screenshot and screenshot.suffix.lower() != ".png":
        raise InputError(screenshot, "a screenshot's name must end in .png")
    if screenshot:
        OutputFiles(overwrite).check([screenshot])

    open_store = cache(partial(open_workspace, ctx, workspace))
    runs = list(
        dict.fromkeys(run for text in runs or ["last"] for run in _expand(text, open_store))
    )
    if len(runs) > MAX_RUNS:
        raise InputError(" ".join(runs), f"at most {MAX_RUNS} runs can be shown side by side")

    with ExitStack() as cleanup:
        advice = "--screenshot FILE.png writes a figure without one"
        sources = []
        ids = []
        for run in runs:
            if _is_path(run):
                if not (source := Path(run).absolute()).exists():
                    raise InputError(run, "no such file or folder")
            elif address := ssh.split_address(run):
                _require_display(screenshot, advice)
                source = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="meshwb-")))
                there = workspace or ctx.obj
                request = ssh.FetchRequest(address[1], mesh, str(there) if there else None)
                say(f"Fetching {run}")
                ssh.fetch(address[0], request, source, remote_python, say)
            else:
                store = open_store()
                run_id, source = _run_with_results(store, run)
                ids.append(run_id)
            sources.append(source)
        if len(ids) == len(runs):
            command = launch.desktop_command(ids, store.root, mesh)
            advice += f". Or run this on your desktop:\n{command}"
        names = list(find_shared_results(sources))
        first = names[find_mesh_index(mesh, names) if mesh else 0]
        _require_display(screenshot, advice)
        source, *beside = sources
        launch.run_viewer(
            ViewRequest(
                source=source,
                beside=tuple(beside),
                mesh=first,
                options=options,
                figure=screenshot,
                overwrite=overwrite,
            )
        )

    if as_json:
        figure = str(screenshot.absolute()) if screenshot else None
        print_json({"mesh": first, "meshes": names, "screenshot": figure})
    elif screenshot:
        others = f" (1 of {len(names):,}; --mesh picks another)" if names[1:] and not mesh else ""
        say(f"Wrote {screenshot}: {first}{others}")


def send() -> None:
    """Answer `meshwb view HOST:RUN` from another machine."""
    request = ssh.FetchRequest(**json.load(sys.stdin))
    root = expand_home(request.workspace) if request.workspace else None
    if root and not (root / DATABASE_FILE).exists():
        raise InputError(root, "is not a workspace")
    folders = find_results(_run_with_results(Workspace.open(root), request.run)[1])
    if request.mesh:
        folders = [folders[find_mesh_index(request.mesh, [folder.name for folder in folders])]]
    ssh.send(folders, sys.stdout.buffer)


def _parse_options(**flags: object) -> ViewOptions:
    try:
        return ViewOptions.model_validate(flags)
    except ValidationError as error:
        flag = error.errors()[0]["loc"][0]
        rules = [fault["msg"] for fault in error.errors() if fault["loc"][0] == flag]
        cause = ", or ".join(rule.removeprefix("Input should be ") for rule in rules)
        raise InputError(f"--{flag}", f"should be {cause}") from error


def _expand(text: str, open_store: Callable[[], Workspace]) -> list[str]:
    """Return the ids of the runs that an argument refers to, or else the argument itself.

    A run's name wins over a folder of that name, which `./` selects.
    """
    if text.isdecimal() or text.startswith((".", "~", "/")) or ":" in text:
        return [text]
    if Path(text).is_file() or not refers_to_runs(open_store(), text):
        return [text]
    runs = select_runs(open_store(), [text], lambda run: run.spec.gives_verdicts)
    return [str(run.id) for run in runs]


def _is_path(text: str) -> bool:
    """Return whether an argument is a path. A number always means a run."""
    if text.isdecimal():
        return False
    path = Path(text)
    return path.exists() or "/" in text or path.suffix.lower() in MESH_SUFFIXES


def _run_with_results(workspace: Workspace, name: str) -> tuple[int, Path]:
    run = select_run(workspace, name)
    if not result_folders(workspace, run.id):
        raise InputError(f"run {run.id}", f"has no shapes to show ({run.kind}, {run.state})")
    return run.id, workspace.run_folder(run.id)


def _require_display(screenshot: Path | None, advice: str) -> None:
    if not screenshot and not launch.has_display():
        raise MeshwbError(f"there is no display to open a window on; {advice}")
