"""Write a report as one self-contained HTML page, with embedded figures and no scripts."""

import base64
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from meshwb.workbench.reports.formats.text import printable
from meshwb.workbench.reports.report import Report
from meshwb.workbench.reports.tables.table_data import Cell, Table

Pictures = Sequence[tuple[str, bytes]]
"""Titles and PNG files."""

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _escape(text: str) -> str:
    return escape(printable(text))


def _cell(cell: Cell, anchor: str | None) -> str:
    value = _escape(cell.text)
    if cell.is_best:
        value = f"<b>{value}</b>"
    if anchor and cell.estimate and (runs := cell.runs):
        named = f"{'Runs' if len(runs) > 1 else 'Run'} {', '.join(map(str, runs))}"
        value = f'<a href="#{anchor}{runs[0]}" title="{named}">{value}</a>'
    marks = f"<sup>{cell.marks}</sup>" if cell.marks else ""
    detail = f"<small>{_escape(cell.detail)}</small>" if cell.detail else ""
    return f"<td{_flag_attribute(cell.flagged)}>{value}{marks}{detail}</td>"


def _flag_attribute(flagged: bool) -> str:
    return ' class="flag"' if flagged else ""


def bare_table(table: Table) -> str:
    """Return one table and its footnotes as HTML, in ASCII so that any page can hold it."""
    return "\n".join([*_grid(table, None), ""]).encode("ascii", "xmlcharrefreplace").decode()


def _table(table: Table, anchor: str) -> Iterator[str]:
    yield f"<h2>{_escape(table.title)}</h2>"
    yield from _grid(table, anchor)


def _grid(table: Table, anchor: str | None) -> Iterator[str]:
    yield '<div class="scroll"><table><thead>'
    if groups := table.groups:
        yield "<tr>" + "<td></td>" * len(table.stubs)
        yield from (f'<th colspan="{count}">{_escape(name)}</th>' for name, count in groups)
        yield "</tr>"
    yield "<tr>"
    yield from (f'<th class="stub">{_escape(stub)}</th>' for stub in table.stubs)
    yield from (f"<th>{_escape(column.title)}</th>" for column in table.columns)
    yield "</tr></thead><tbody>"
    for row in table.rows:
        labels = (f'<th class="stub" scope="row">{_escape(label)}</th>' for label in row.labels)
        cells = (_cell(cell, anchor) for cell in row.cells)
        yield f'<tr class="{row.kind}">{"".join(labels)}{"".join(cells)}</tr>'
    yield '</tbody></table></div>\n<ul class="notes">'
    for note in table.notes:
        mark = f"<sup>{note.mark}</sup> " if note.mark else ""
        yield f"<li{_flag_attribute(note.is_flag)}>{mark}{_escape(note.text)}</li>"
    yield "</ul>"


def _section(report: Report, pictures: Pictures, anchor: str) -> Iterator[str]:
    yield f"<h1>{_escape(report.title)}</h1>"
    yield f"<p>{_escape(report.about)}</p>\n<p><code>{_escape(report.command)}</code></p>"
    for table in report.results:
        yield from _table(table, anchor)
    if report.warnings:
        yield '<h2>Warnings</h2>\n<ul class="flag">'
        yield from (f"<li>{_escape(warning)}</li>" for warning in report.warnings)
        yield "</ul>"
    for title, png in pictures:
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        yield f'<h2>{_escape(title)}</h2>\n<img alt="{_escape(title)}" src="{source}">'
    for table in report.support:
        yield from _table(table, anchor)
    if report.origins:
        yield "<h2>Provenance</h2>"
    for origin in report.origins:
        yield f'<details><summary>Run {origin.run}</summary><dl id="{anchor}{origin.run}">'
        yield from (f"<dt>{k}</dt><dd>{_escape(text)}</dd>" for k, text in origin.facts.items())
        yield f"<dt>Results</dt><dd><code>meshwb results {origin.run}</code></dd></dl></details>"


def document(reports: Sequence[Report], pictures: Sequence[Pictures]) -> str:
    """Return the reports as one page. `pictures` holds the figures of each report."""
    lines = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_escape(reports[0].title)}</title>",
        f"<style>\n{files(__package__).joinpath('page.css').read_text('utf-8')}</style>",
        "</head>\n<body>",
    ]
    for number, (report, own) in enumerate(zip(reports, pictures, strict=True), 1):
        lines += _section(report, own, f"report-{number}-run-")
    return "\n".join([*lines, "</body>\n</html>\n"])
