"""Write a report as CSV, with a row for each value at full precision and for each note."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from meshwb.workbench.reports.formats.text import cell_line, note_line, printable
from meshwb.workbench.reports.report import Report
from meshwb.workbench.reports.tables.table_data import Cell, Column, Row, Table

FIELDS = (
    *("table", "kind", "row", "column", "metric", "value", "low", "high", "meshes"),
    *("seeds", "seed_low", "seed_high", "p", "runs", "flags", "text"),
)
Line = dict[str, object]


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would take for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


def _cell_fields(table: Table, row: Row, column: Column, cell: Cell) -> Line:
    line: Line = {"kind": row.kind, "row": ", ".join(filter(None, row.labels))}
    line |= {
        "column": column.group,
        "metric": column.metric.name if column.metric else column.key or column.title,
    }
    line["runs"] = " ".join(map(str, cell.runs))
    if found := cell.estimate:
        low, high = found.interval or (None, None)
        line |= {"value": float(found.value), "low": low, "high": high, "meshes": found.meshes}
        if found.seeds:
            line |= {"seed_low": min(found.seeds), "seed_high": max(found.seeds)}
        return line | {"seeds": len(found.seeds) or None, "p": found.p}
    if row.kind == "quoted" and column.metric:
        value = float(cell.text) / (100 if column.metric.is_share else 1)
        return line | {"value": round(value, 12), "text": table.source}
    if cell.text.isdecimal():
        return line | {"value": int(cell.text)}
    return line | {"text": cell.text}


def _table_rows(table: Table) -> Iterator[Line]:
    for row in table.rows:
        for column, cell in zip(table.columns, row.cells, strict=True):
            beside = zip(table.columns, row.cells, strict=True)
            notes = [note for c, other in beside if c.group == column.group for note in other.notes]
            if cell.text:
                note_fields = {
                    "flags": " ".join(note.text for note in notes if note.is_flag),
                    "text": " ".join(note.text for note in notes if not note.is_flag),
                }
                yield note_fields | _cell_fields(table, row, column, cell)
    for note in table.notes:
        if not note.mark:
            yield {"kind": "note", "text": note.text}


def report_rows(report: Report) -> Iterator[Line]:
    """Yield a report's values, notes, warnings and provenance as dictionaries of `FIELDS`."""
    for table in report.tables:
        yield from (line | {"table": table.title} for line in _table_rows(table))
    for warning in report.warnings:
        yield {"table": report.title, "kind": "warning", "text": warning}
    for origin in report.origins:
        for title, text in origin.facts.items():
            line = {"table": report.title, "kind": "provenance", "row": title, "text": text}
            yield {**line, "runs": origin.run}


def document(reports: Sequence[Report]) -> str:
    """Return the reports as the text of one CSV file."""
    lines = (line for report in reports for line in report_rows(report))
    return _write_rows([FIELDS, *([line.get(name) for name in FIELDS] for line in lines)])


def bare_table(table: Table) -> str:
    """Return one table as CSV, with its rows, columns and footnotes as they are printed."""
    heading = [*table.stubs, *(column.full_title for column in table.columns)]
    rows = ([*row.labels, *map(cell_line, row.cells)] for row in table.rows)
    return _write_rows([heading, *rows, *([note_line(note)] for note in table.notes)])


def _write_rows(rows: Iterable[Sequence[object]]) -> str:
    file = io.StringIO()
    file.write("\ufeff")  # without this, Excel garbles other scripts
    csv.writer(file).writerows(
        [escape_formula(value) if isinstance(value, str) else value for value in row]
        for row in rows
    )
    return file.getvalue()
