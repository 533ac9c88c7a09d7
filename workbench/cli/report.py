"""`meshwb report`: make tables and figures of runs or of studies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, get_args

import typer

from meshwb.core.errors import InputError
from meshwb.workbench.cli.common import (
    JsonOption,
    OverwriteOption,
    WorkspaceOption,
    count_noun,
    open_workspace,
    out,
    plain,
    print_json,
    print_table,
    say,
    switch,
)
from meshwb.workbench.gc_tuning import gc_paused
from meshwb.workbench.reports.formats.csv import report_rows
from meshwb.workbench.reports.formats.text import cell_line, note_line
from meshwb.workbench.reports.report import Report, report_on_runs
from meshwb.workbench.reports.saving import (
    Format,
    check_destinations,
    report_text,
    resolve_destination,
    write_figures,
    write_report,
)
from meshwb.workbench.reports.tables.table_data import Table
from meshwb.workbench.studies.catalogue import find_studies
from meshwb.workbench.studies.run import report_on_studies
from meshwb.workbench.workspace.run_selection import RUNS_HELP, refers_to_runs
from meshwb.workbench.workspace.store import Workspace

QuickOption = Annotated[bool, switch("--quick", help="Use a study's small size, for a laptop.")]
FormatOption = Annotated[
    Format | None,
    typer.Option(
        "--format",
        metavar="|".join(get_args(Format)),
        case_sensitive=False,
        help="The report's format. Default: by the suffix of --out.",
    ),
]
OutOption = Annotated[
    Path | None, typer.Option("--out", metavar="PATH", help="The report's file, or its folder.")
]
FiguresOption = Annotated[
    Path | None,
    typer.Option("--figures", metavar="DIR", help="Also write each figure, as PDF and PNG."),
]


@gc_paused()
def report(
    ctx: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN",
            help=f"{RUNS_HELP} Or else studies, by file or name.",
        ),
    ] = None,
    form: FormatOption = None,
    file: OutOption = None,
    figures: FiguresOption = None,
    quick: QuickOption = False,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make tables and figures, with counts, intervals, paired comparisons and provenance."""
    store = open_workspace(ctx, workspace)
    names = names or ["last"]
    target = resolve_destination(file, form) if file else None
    check_destinations(target and target[0], figures, overwrite)
    others = [name for name in names if not refers_to_runs(store, name)]
    studies = [study for name in others for study in find_studies(name, quick)]
    if studies and others != names:
        raise InputError(" ".join(names), "report on runs or on studies, not on both at once")
    reports = report_on_studies(store, studies) if studies else [report_on_runs(store, names)]
    output_reports(store, reports, target, form, figures, as_json, overwrite)
    if as_json:
        print_json({"lines": [line for each in reports for line in report_rows(each)]})


def output_reports(
    workspace: Workspace,
    reports: Sequence[Report],
    target: tuple[Path, Format] | None,
    form: Format | None,
    figures: Path | None,
    as_json: bool,
    overwrite: bool,
) -> None:
    """Write the report and its figures. Without a file, print it in `form` or as plain tables."""
    # Figures go first: their names are not known earlier, and a refusal must leave nothing written.
    drawn = write_figures(workspace, reports, figures, overwrite) if figures else []
    if target:
        write_report(workspace, reports, *target, overwrite)
        say(f"Wrote {target[0]}")
    elif form and not as_json:
        print(report_text(workspace, reports, form), end="")
    if figures:
        say(f"Wrote {count_noun(len(drawn) // 2, 'figure')} to {figures}, as PDF and PNG")
    for each in reports:
        for table in each.results:
            if not (target or form or as_json):
                _print_report_table(table)
            else:
                for flag in (note for note in table.notes if note.is_flag):
                    say(f"{table.title}: {note_line(flag)}", "yellow")
    for warning in dict.fromkeys(warning for each in reports for warning in each.warnings):
        say(warning, "yellow")


def _print_report_table(table: Table) -> None:
    """Print a table with its column groups one under another, so that it fits a terminal."""
    out.print(plain(table.title), style="bold")
    start = 0
    for group, count in table.groups or [("", len(table.columns))]:
        span = slice(start, start + count)
        start += count
        rows = [[*row.labels, *map(cell_line, row.cells[span])] for row in table.rows]
        out.print(plain(group))
        titles = [*table.stubs, *(column.title for column in table.columns[span])]
        print_table(titles, (row for row in rows if any(row[len(table.stubs) :])))
    print()
    for note in table.notes:
        out.print(plain(note_line(note)), style="yellow" if note.is_flag else "dim")
    print()
