"""`meshwb report`: make tables and figures of runs or of studies."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, get_args

import typer

from meshwb.core.errors import InputError
from meshwb.workbench.cli import figure_options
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
from meshwb.workbench.reports.figures.style import DEFAULT_STYLE, FigureStyle
from meshwb.workbench.reports.formats.csv import report_rows
from meshwb.workbench.reports.formats.text import cell_line, note_line
from meshwb.workbench.reports.paper.saving import write_paper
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
PaperOption = Annotated[
    Path | None,
    typer.Option(
        "--paper",
        metavar="DIR",
        help="Write bare tables and figures for a paper, one to a file. LaTeX unless --format.",
    ),
]


@dataclass(frozen=True)
class Outputs:
    """Where and how a command's reports go. With no destination, they are printed."""

    file: Path | None
    form: Format | None
    figures: Path | None
    paper: Path | None
    as_json: bool
    overwrite: bool
    style: FigureStyle = DEFAULT_STYLE
    intervals: bool = False

    @property
    def prints_document(self) -> bool:
        """Whether the report goes to standard output in a file format."""
        return bool(self.form) and not (self.file or self.paper or self.as_json)

    def check(self) -> None:
        """Raise an error, before any work, if something could not be written."""
        file = resolve_destination(self.file, self.form)[0] if self.file else None
        check_destinations(file, self.figures, self.overwrite)
        check_destinations(None, self.paper)
        if self.paper and self.paper == self.figures:
            raise InputError("--figures", "would replace the figures of --paper: leave it out")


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
    paper: PaperOption = None,
    intervals: Annotated[bool, switch("--intervals", help="Keep intervals in --paper.")] = False,
    meshes: figure_options.MeshOption = None,
    azimuth: figure_options.AzimuthOption = None,
    elevation: figure_options.ElevationOption = None,
    heat_map: figure_options.MapOption = None,
    colormap: figure_options.ColormapOption = None,
    colors: figure_options.ColorsOption = None,
    width: figure_options.WidthOption = None,
    quick: QuickOption = False,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make tables and figures, with counts, intervals, paired comparisons and provenance."""
    store = open_workspace(ctx, workspace)
    names = names or ["last"]
    style = figure_options.parse_style(
        meshes, azimuth, elevation, heat_map, colormap, colors, width
    )
    outputs = Outputs(file, form, figures, paper, as_json, overwrite, style, intervals)
    outputs.check()
    others = [name for name in names if not refers_to_runs(store, name)]
    studies = [study for name in others for study in find_studies(name, quick)]
    if studies and others != names:
        raise InputError(" ".join(names), "report on runs or on studies, not on both at once")
    reports = report_on_studies(store, studies) if studies else [report_on_runs(store, names)]
    output_reports(store, reports, outputs)
    if as_json:
        print_json({"lines": [line for each in reports for line in report_rows(each)]})


def output_reports(workspace: Workspace, reports: Sequence[Report], outputs: Outputs) -> None:
    """Write the reports and their figures. Without a file, print them in a format or as tables."""
    style = outputs.style
    overwrite = outputs.overwrite
    # Folders go first: their files' names are not known earlier, and may be refused.
    if folder := outputs.paper:
        form = outputs.form or "latex"
        files = write_paper(workspace, reports, folder, form, style, outputs.intervals, overwrite)
        say(f"Wrote to {folder}: {', '.join(file.name for file in files)}")
    if folder := outputs.figures:
        drawn = write_figures(workspace, reports, folder, overwrite, style)
        say(f"Wrote {count_noun(len(drawn) // 2, 'figure')} to {folder}, as PDF and PNG")
    if outputs.file:
        file, form = resolve_destination(outputs.file, outputs.form)
        write_report(workspace, reports, file, form, overwrite, style)
        say(f"Wrote {file}")
    elif outputs.form and outputs.prints_document:
        print(report_text(workspace, reports, outputs.form, style), end="")
    for each in reports:
        for table in each.results:
            if not (outputs.file or outputs.form or outputs.paper or outputs.as_json):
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
