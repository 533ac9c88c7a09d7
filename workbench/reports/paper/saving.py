"""Write reports as a folder with one file for each bare table and figure."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from meshwb.workbench.reports.figures.style import DEFAULT_STYLE, FigureStyle
from meshwb.workbench.reports.formats import csv, html, markdown
from meshwb.workbench.reports.paper import latex
from meshwb.workbench.reports.paper.figures import make_paper_figure
from meshwb.workbench.reports.paper.tables import make_paper_table
from meshwb.workbench.reports.report import Report
from meshwb.workbench.reports.saving import (
    SUFFIXES,
    Format,
    choose_stems,
    list_figures,
    render_files,
    write_files,
)
from meshwb.workbench.reports.tables.table_data import Table
from meshwb.workbench.workspace.store import Workspace

FLOATS_STEM = "floats"
"""The LaTeX file that puts every table and figure into a float with a caption."""
_WRITERS = {
    "latex": latex.bare_table,
    "csv": csv.bare_table,
    "markdown": markdown.table_text,
    "html": html.bare_table,
}


def write_paper(
    workspace: Workspace,
    reports: Sequence[Report],
    folder: Path,
    form: Format = "latex",
    style: FigureStyle = DEFAULT_STYLE,
    intervals: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write each table in `form`, and each figure as PDF and PNG, and return the files."""
    from meshwb.workbench.reports.figures.drawing import measure_width

    style = replace(style, is_bare=True)
    tables = [
        make_paper_table(table, intervals)
        for report in reports
        for table in (*report.results, *filter(_holds_differences, report.support))
    ]
    figures = list(map(make_paper_figure, list_figures(workspace, reports, style)))
    titles = [*(each.table.title for each in tables), *(figure.title for figure in figures)]
    _, *stems = choose_stems([FLOATS_STEM, *titles])
    contents = {}
    floats = []
    for stem, each in zip(stems, tables, strict=False):
        contents[stem + SUFFIXES[form][0]] = _WRITERS[form](each.table).encode()
        floats.append(latex.table_float(each.table, stem, each.caption))
    for stem, figure in zip(stems[len(tables) :], figures, strict=True):
        contents |= render_files(figure, stem, style)
        floats.append(latex.figure_float(measure_width(figure, style), stem, figure.caption))
    if form == "latex":
        contents[f"{FLOATS_STEM}.tex"] = latex.float_list(floats).encode()
    return write_files(folder, contents, overwrite)


def _holds_differences(table: Table) -> bool:
    estimates = (cell.estimate for row in table.rows for cell in row.cells)
    return any(estimate and estimate.p is not None for estimate in estimates)
