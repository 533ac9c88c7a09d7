"""Write reports and their figures to files. matplotlib is imported only if figures are drawn."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, get_args

from meshwb.core.errors import InputError
from meshwb.core.io.output_files import OutputFiles, folder_problem
from meshwb.core.io.user_files import expand_home, naming_errors
from meshwb.core.names import suggest_name
from meshwb.workbench.reports.figures.figure_data import Figure, Gallery, make_figures
from meshwb.workbench.reports.figures.style import DEFAULT_STYLE, FigureStyle
from meshwb.workbench.reports.formats import csv, html, latex, markdown
from meshwb.workbench.reports.report import Report
from meshwb.workbench.workspace.store import Workspace

Format = Literal["latex", "csv", "markdown", "html"]
SUFFIXES: dict[Format, tuple[str, ...]] = {
    "latex": (".tex",),
    "csv": (".csv",),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm"),
}
PAGE_DPI = 170
PRINT_DPI = 300
FIGURE_FORMATS = ("pdf", "png")
_WRITERS = {"latex": latex.document, "csv": csv.document, "markdown": markdown.document}


def resolve_destination(out: Path, form: Format | None) -> tuple[Path, Format]:
    """Return a report's file and format. A folder gets `report.SUFFIX`; suffixes imply formats."""
    out = expand_home(out)
    if out.suffix.lower() in (".pdf", ".png"):
        raise InputError(out, "is not a report format: --figures DIR writes PDF and PNG files")
    form = form or next((f for f, ends in SUFFIXES.items() if out.suffix.lower() in ends), None)
    if form is None:
        raise InputError(out, f"has no known suffix: give --format {'|'.join(get_args(Format))}")
    if out.suffix.lower() == ".toml":
        raise InputError(out, "would be read as a study file: choose another name for the report")
    return out / f"report{SUFFIXES[form][0]}" if out.is_dir() else out, form


def report_text(
    workspace: Workspace,
    reports: Sequence[Report],
    form: Format,
    style: FigureStyle = DEFAULT_STYLE,
) -> str:
    """Return the reports as the text of one file in this format."""
    if form != "html":
        return _WRITERS[form](reports)
    from meshwb.workbench.reports.figures.drawing import render

    pictures = [
        [
            (f.title, render(f, ["png"], PAGE_DPI, style)[0])
            for f in make_figures(workspace, report, style.shapes)
        ]
        for report in reports
    ]
    return html.document(reports, pictures)


def check_destinations(file: Path | None, figures: Path | None, overwrite: bool = False) -> None:
    """Raise an error, before any work, if the report or its figures could not be written."""
    if file:
        OutputFiles(overwrite).check([file])
    if figures and (problem := folder_problem(expand_home(figures))):
        raise problem


def write_report(
    workspace: Workspace,
    reports: Sequence[Report],
    out: Path,
    form: Format,
    overwrite: bool = False,
    style: FigureStyle = DEFAULT_STYLE,
) -> None:
    """Write reports as one file."""
    content = report_text(workspace, reports, form, style).encode()
    with naming_errors(out):
        OutputFiles(overwrite).write(out, content)


def write_figures(
    workspace: Workspace,
    reports: Sequence[Report],
    folder: Path,
    overwrite: bool = False,
    style: FigureStyle = DEFAULT_STYLE,
) -> list[Path]:
    """Write each figure as PDF and as PNG, named for its title, and return the files."""
    figures = list_figures(workspace, reports, style)
    contents: dict[str, bytes] = {}
    for stem, figure in zip(choose_stems([each.title for each in figures]), figures, strict=True):
        contents |= render_files(figure, stem, style)
    return write_files(folder, contents, overwrite)


def list_figures(
    workspace: Workspace, reports: Sequence[Report], style: FigureStyle
) -> list[Figure]:
    """Compute the reports' figures, and refuse a chosen shape that no gallery can show."""
    figures = [each for report in reports for each in make_figures(workspace, report, style.shapes)]
    galleries = [each.content for each in figures if isinstance(each.content, Gallery)]
    shown = {row[0].name for gallery in galleries for row in gallery.folders}
    for name in style.shapes:
        if name not in shown:
            drawn = (one for report in reports for _, series in report.figures for one in series)
            known = {record.name for one in drawn for record in one.records} - {name}
            hint = suggest_name(name, sorted(known))
            raise InputError(name, f"is no shape that all attacks of a gallery have; {hint}")
    return figures


def render_files(figure: Figure, stem: str, style: FigureStyle) -> dict[str, bytes]:
    """Draw a figure for print, and return the content of each of its files by name."""
    from meshwb.workbench.reports.figures.drawing import render

    files = render(figure, FIGURE_FORMATS, PRINT_DPI, style)
    return {f"{stem}.{form}": file for form, file in zip(FIGURE_FORMATS, files, strict=True)}


def choose_stems(titles: Sequence[str]) -> list[str]:
    """Return a different file name, without a suffix, for each title."""
    stems: list[str] = []
    for title in titles:
        stem = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:80] or "untitled"
        while stem in stems:
            stem += f"-{len(stems) + 1}"
        stems.append(stem)
    return stems


def write_files(folder: Path, contents: Mapping[str, bytes], overwrite: bool) -> list[Path]:
    """Write files into a folder, or none of them if any would replace a user's own."""
    paths = [expand_home(folder) / name for name in contents]
    files = OutputFiles(overwrite)
    files.check(paths)
    for path, content in zip(paths, contents.values(), strict=True):
        with naming_errors(path):
            files.write(path, content)
    return paths
