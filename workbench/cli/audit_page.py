"""Print the page that an audit ends in."""

from meshwb.workbench.cli.common import out, plain, print_table
from meshwb.workbench.reports.audit.summary import AuditSummary
from meshwb.workbench.reports.audit.tables import format_headline, make_tables
from meshwb.workbench.reports.formats.text import cell_line

BAR_WIDTH = 25


def print_audit(summary: AuditSummary) -> None:
    """Print the headline, the curve with a bar for each budget, and the other tables."""
    out.print(plain(format_headline(summary)), style="bold")
    if not summary.curve:
        return
    curve, *others = make_tables(summary)
    bars = ["#" * round(BAR_WIDTH * point.robust_accuracy) for point in summary.curve]
    for table in (curve, *others):
        titles = [*table.stubs, *(column.title for column in table.columns)]
        rows = [[*row.labels, *map(cell_line, row.cells)] for row in table.rows]
        print()
        if table is curve:
            titles.append("")
            rows = [[*row, bar] for row, bar in zip(rows, bars, strict=True)]
        else:
            out.print(plain(table.title), style="bold")
        print_table(titles, rows)
    print()
    # The headline has already given what is flagged.
    for note in (note for table in (curve, *others) for note in table.notes if not note.is_flag):
        out.print(plain(note.text), style="dim")
