"""Write a report as GitHub Flavored Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from meshwb.workbench.reports.formats.text import cell_line, note_line, printable
from meshwb.workbench.reports.report import Report
from meshwb.workbench.reports.tables.table_data import Table

_SPECIAL = re.compile(
    r"[\\`*_<>|~$&#@]|\](?=[(\[:])|:(?=//)|(?<=www)\.|^[-+](?!\d)|(?<=^\d)[.)](?= )"
)


def _escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", printable(text).strip())


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_text(table: Table) -> str:
    """Return one table and its footnotes as Markdown."""
    titles = (column.full_title for column in table.columns)
    lines = [
        _line(map(_escape, [*table.stubs, *titles])),
        _line(["---"] * len(table.stubs) + ["---:"] * len(table.columns)),
    ]
    for row in table.rows:
        texts = [_escape(text) for text in (*row.labels, *map(cell_line, row.cells))]
        usual = "*" if row.kind == "quoted" else ""
        emphasis = [usual] * len(row.labels) + ["**" if c.is_best else usual for c in row.cells]
        lines.append(_line(t and f"{e}{t}{e}" for t, e in zip(texts, emphasis, strict=True)))
    notes = [f"- {_escape(note_line(note))}" for note in table.notes]
    return "\n".join([*lines, "", *notes])


def _blocks(report: Report) -> Iterator[str]:
    yield f"# {_escape(report.title)}"
    yield _escape(report.about)
    yield f"    {printable(report.command)}"
    for table in report.tables:
        yield f"## {_escape(table.title)}"
        yield table_text(table)
    if report.warnings:
        yield "## Warnings"
        yield "\n".join(f"- {_escape(warning)}" for warning in report.warnings)
    if report.origins:
        yield "## Provenance"
    for origin in report.origins:
        yield f"Run {origin.run}"
        yield "\n".join(f"- {title}: {_escape(text)}" for title, text in origin.facts.items())


def document(reports: Sequence[Report]) -> str:
    """Return the reports as the text of one Markdown file."""
    return "\n\n".join(block for report in reports for block in _blocks(report) if block) + "\n"
