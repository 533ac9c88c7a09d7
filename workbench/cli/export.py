"""`meshwb export`: write a run's meshes for other programs and for 3D printers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from meshwb.core.errors import InputError
from meshwb.core.io.user_files import expand_home
from meshwb.core.physical.config import PrintSettings
from meshwb.workbench.cli.common import (
    JsonOption,
    OverwriteOption,
    RequiredRunsArgument,
    WorkspaceOption,
    count_noun,
    open_workspace,
    print_run_documents,
    print_table,
    say,
)
from meshwb.workbench.export.formats import (
    FORMATS,
    LENGTH_FLAGS,
    WRITERS,
    describe_closing,
    describe_printable,
    parse_formats,
    parse_print_settings,
)
from meshwb.workbench.export.printing import PrintExport, export_prints
from meshwb.workbench.workspace.run_selection import select_runs

_SUFFIXES = {"bundle": ".zip", "npz": ".npz"}
"""The formats that are one file for each run. The others are a folder."""
_HEADER = (
    "MESH",
    "SIZE (mm)",
    "CLOSED",
    "SELF-INTERSECTIONS",
    "THICK ENOUGH",
    "THINNEST (mm)",
    "THIN",
)


def _print_option(name: str) -> Any:
    field = PrintSettings.model_fields[name]
    text = f"{field.description} Default: {field.default:g}."
    return typer.Option(LENGTH_FLAGS[name], metavar="MM", help=text)


def export(
    ctx: typer.Context,
    runs: RequiredRunsArgument,
    path: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="PATH",
            help="A folder, or the file of a bundle or npz. Several runs go to PATH/run-ID.",
        ),
    ],
    asked: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="|".join(FORMATS),
            help="Default: obj, which keeps a cloud's own format; "
            "or, with --size or --min-wall, both stl and 3mf.",
        ),
    ] = None,
    size_mm: Annotated[float | None, _print_option("size_mm")] = None,
    min_wall_mm: Annotated[float | None, _print_option("min_wall_mm")] = None,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export a run's attacked shapes as files, for 3D printing, or as a bundle, data set or npz."""
    given = zip(LENGTH_FLAGS, (size_mm, min_wall_mm), strict=True)
    lengths = {name: value for name, value in given if value is not None}
    implied = ["npz"] if path.suffix.lower() == ".npz" else []
    formats = parse_formats(asked or implied, bool(lengths))
    settings = parse_print_settings(lengths)
    store = open_workspace(ctx, workspace)
    found = select_runs(store, runs, lambda run: run.spec.gives_verdicts)
    if len(found) > 1 and path.suffix.lower() in _SUFFIXES.values():
        raise InputError(path, "can hold one run: give a folder for several, and --format")
    documents = []
    for run in found:
        place = path if len(found) == 1 else path / f"run-{run.id}{_SUFFIXES.get(formats[0], '')}"
        out = expand_home(place).absolute()
        details: dict[str, Any] = {}
        if formats[0] in WRITERS:
            count = WRITERS[formats[0]](store, run, out, overwrite)
        else:
            prints = export_prints(store, run, out, settings, formats, overwrite)
            count = len(prints)
            details = settings.model_dump() | {"prints": list(map(_document, prints))}
            _print_checks(prints, settings, as_json)
        say(f"Wrote {count_noun(count, 'shape', 'shapes')} to {place}")
        documents.append({"meshes": count, "out": out, **details})
    if as_json:
        print_run_documents(documents)


def _document(one: PrintExport) -> dict[str, Any]:
    verdicts = {
        name: getattr(one.printability, name) for name in ("printable", "closed", "thick_enough")
    }
    return {
        "name": one.name,
        "files": one.files,
        **verdicts,
        **one.printability.model_dump(),
        "changes": one.changes,
        "success": one.answers and one.answers.success,
    }


def _print_checks(prints: Sequence[PrintExport], settings: PrintSettings, as_json: bool) -> None:
    def row(one: PrintExport) -> list[object]:
        found = one.printability
        walls = ["n/a"] * 3
        if found.thinnest_mm is not None:
            enough = "yes" if found.thick_enough else "no"
            walls = [enough, f"{found.thinnest_mm:.3g}", f"{found.thin_share:.2%}"]
        size = " × ".join(f"{side:.1f}" for side in found.extents_mm)
        closed = "yes" if found.closed else f"no: {', '.join(found.faults)}"
        return [one.name, size, closed, found.crossings, *walls]

    if not as_json:
        print_table(_HEADER, map(row, prints))
    for one in prints:
        if one.answers:
            say(
                f"{one.name}: {describe_closing(one.answers)}",
                None if one.answers.fooled else "yellow",
            )
    fit = all(one.printability.printable for one in prints)
    say(describe_printable(prints, settings), None if fit else "yellow")
