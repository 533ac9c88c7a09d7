"""`export`: a run's meshes as files for other programs, and for printers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from meshwb.core.data.names import suggestion
from meshwb.core.errors import InputError
from meshwb.core.evaluation.physical import PrintSettings
from meshwb.workbench.cli.common import (
    JsonOption,
    RunArgument,
    WorkspaceOption,
    open_workspace,
    print_json,
    print_table,
    say,
)
from meshwb.workbench.jobs.actions import export_meshes
from meshwb.workbench.jobs.choices import field_errors
from meshwb.workbench.jobs.prints import PRINT_FORMATS, Print, export_prints
from meshwb.workbench.jobs.queue import get_run
from meshwb.workbench.sharing.data_set import export_data_set
from meshwb.workbench.sharing.packing import export_bundle

WRITERS = {"obj": export_meshes, "bundle": export_bundle, "dataset": export_data_set}
"""The formats that are not for printing. Each takes a workspace, a run and a path, and counts."""
FORMATS = (*WRITERS, *PRINT_FORMATS)
_FLAGS = {"size_mm": "--size", "min_wall_mm": "--min-wall"}


def _print_option(name: str) -> Any:
    field = PrintSettings.model_fields[name]
    text = f"{field.description} Default: {field.default:g}."
    return typer.Option(_FLAGS[name], metavar="MM", help=text)


def export(
    ctx: typer.Context,
    run: RunArgument,
    path: Annotated[Path, typer.Option("--out", metavar="PATH", help="A folder, or a .zip.")],
    asked: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="|".join(FORMATS),
            help="Default: obj or, with --size or --min-wall, both stl and 3mf.",
        ),
    ] = None,
    size_mm: Annotated[float | None, _print_option("size_mm")] = None,
    min_wall_mm: Annotated[float | None, _print_option("min_wall_mm")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run's attacked meshes: plain, checked for printing, as a bundle or a data set."""
    given = zip(_FLAGS, (size_mm, min_wall_mm), strict=True)
    lengths = {name: value for name, value in given if value is not None}
    formats, settings = _formats(asked or (), bool(lengths)), _settings(lengths)
    here = open_workspace(ctx, workspace)
    found, out = get_run(here, run), path.absolute()
    details: dict[str, Any] = {}
    if formats[0] in WRITERS:
        count = WRITERS[formats[0]](here, found, out)
    else:
        prints = list(export_prints(here, found, out, settings, formats))
        count, details = (
            len(prints),
            settings.model_dump() | {"prints": list(map(_document, prints))},
        )
        _report(prints, settings, as_json)
    say(f"Wrote {count:,} mesh{'es' * (count != 1)} to {path}")
    if as_json:
        print_json({"meshes": count, "out": out, **details})


def _formats(asked: Sequence[str], sized: bool) -> list[str]:
    names = [name.strip(" .").lower() for text in asked for name in text.split(",")]
    formats = list(dict.fromkeys(names or (PRINT_FORMATS if sized else ["obj"])))
    for name in formats:
        if name not in FORMATS:
            raise InputError("--format", f"no format {name}; {suggestion(name, FORMATS)}")
        if name in WRITERS and len(formats) > 1:
            raise InputError("--format", f"{name} is written by a command of its own")
        if name in WRITERS and sized:
            raise InputError("--format", f"{name} keeps the input's units; stl and 3mf take a size")
    return formats


def _settings(lengths: dict[str, float]) -> PrintSettings:
    try:
        return PrintSettings(**lengths)
    except ValidationError as error:
        fault = field_errors(PrintSettings, error)[0]
        raise InputError(_FLAGS[fault.source], fault.cause) from error


def _document(one: Print) -> dict[str, Any]:
    verdicts = {name: getattr(one.found, name) for name in ("printable", "closed", "thick_enough")}
    return {"name": one.name, "files": one.files, **verdicts, **one.found.model_dump()}


def _report(prints: Sequence[Print], settings: PrintSettings, as_json: bool) -> None:
    def row(one: Print) -> list[object]:
        found, walls = one.found, ["n/a"] * 3
        if found.thinnest_mm is not None:
            enough = "yes" if found.thick_enough else "no"
            walls = [enough, f"{found.thinnest_mm:.3g}", f"{found.thin_share:.2%}"]
        size = " × ".join(f"{side:.1f}" for side in found.extents_mm)
        closed = "yes" if found.closed else f"no: {', '.join(found.faults)}"
        return [one.name, size, closed, found.crossings, *walls]

    if not as_json:
        header = [
            "MESH",
            "SIZE (mm)",
            "CLOSED",
            "CROSSINGS",
            "THICK ENOUGH",
            "THINNEST (mm)",
            "THIN",
        ]
        print_table(header, map(row, prints))
    fit = sum(one.found.printable for one in prints)
    say(
        f"Closed, free of crossings and at least {settings.min_wall_mm:g} mm thick: "
        f"{fit:,} of {len(prints):,}",
        None if fit == len(prints) else "yellow",
    )
