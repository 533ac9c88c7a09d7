"""LaTeX for a paper: a bare `tabular` for each table, and a list of floats with captions."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from meshwb.workbench.reports.figures.style import COLUMN_WIDTH
from meshwb.workbench.reports.formats.latex import (
    declare_letters,
    escape,
    format_heading,
    format_note,
    format_row,
)
from meshwb.workbench.reports.tables.table_data import Table

MAX_PENDING_FLOATS = 40
"""A page is cleared after this many, since LaTeX has held at most 52 unplaced floats since 2015."""
HEADING_LETTERS = 9
"""A longer heading of a column is broken into lines."""
LETTER_WIDTH = 0.058
COLUMN_GAP = 0.11
"""In inches: an average letter of 9-point Times, and twice the `tabcolsep` of 4 points."""
MIN_SCALE = 0.9
"""A table spans two columns if it would have to shrink further than this to fit one."""

_OPENING = r"""\begingroup\small\setlength\tabcolsep{4pt}%
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"""
_FLOATS_OPENING = r"""% Needs \usepackage{booktabs,graphicx}. \input this file, or copy from it.
\edef\meshwbFolder{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi}"""


def bare_table(table: Table) -> str:
    """Return one `tabular` with its footnotes, which shrinks only if it is wider than the text."""
    alignment = "l" * len(table.stubs) + "r" * len(table.columns)
    lines = [
        _OPENING,
        f"\\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
        "\\toprule",
        *format_heading(table, _format_title),
        "\\midrule",
        *_format_rows(table),
        "\\bottomrule",
        "\\end{tabular}}",
    ]
    if notes := " ".join(map(format_note, table.notes)):
        lines.append(f"\\par\\smallskip{{\\footnotesize {notes}\\par}}")
    return _join([*lines, "\\endgroup"])


def table_float(table: Table, stem: str, caption: str) -> str:
    """Return the float for the table in the file `stem`, across two columns if it needs them."""
    body = [f"\\caption{{{escape(caption)}}}", f"\\label{{tab:{stem}}}\\smallskip"]
    body.append(f"\\input{{\\meshwbFolder {stem}}}")
    return _format_float("table", _estimate_width(table) * MIN_SCALE, body)


def figure_float(width: float, stem: str, caption: str) -> str:
    """Return the float for the figure in the file `stem`, which is `width` inches wide."""
    size = f"width=\\ifdim\\linewidth<{width:g}in\\linewidth\\else{width:g}in\\fi"
    body = [f"\\includegraphics[{size}]{{\\meshwbFolder {stem}.pdf}}"]
    body += [f"\\caption{{{escape(caption)}}}", f"\\label{{fig:{stem}}}"]
    return _format_float("figure", width, body)


def float_list(floats: Sequence[str]) -> str:
    """Return the file that holds all floats."""
    lines = [_FLOATS_OPENING]
    for number, text in enumerate(floats):
        is_full = number and not number % MAX_PENDING_FLOATS
        lines.append(f"\\clearpage\n{text}" if is_full else text)
    return _join(lines)


def _join(lines: Sequence[str]) -> str:
    return "\n".join([*declare_letters("".join(lines)), *lines, ""])


def _format_float(kind: str, width: float, body: Sequence[str]) -> str:
    environment = f"{kind}*" if width > COLUMN_WIDTH else kind
    return "\n".join(
        [f"\n\\begin{{{environment}}}[tp]\\centering", *body, f"\\end{{{environment}}}"]
    )


def _wrap_title(title: str) -> list[str]:
    lines = textwrap.wrap(title, HEADING_LETTERS, break_long_words=False, break_on_hyphens=False)
    return lines or [""]


def _format_title(title: str) -> str:
    first, *others = map(escape, _wrap_title(title))
    stacked = "\\\\".join(f"\\strut {line}" for line in (first, *others))
    return f"\\shortstack[r]{{{stacked}}}" if others else first


def _format_rows(table: Table) -> Iterator[str]:
    """Yield the rows. A leading label is not repeated, and a rule parts its blocks of rows."""
    leading = [row.labels[:-1] for row in table.rows]
    has_blocks = any(above == below for above, below in pairwise(leading))
    above: tuple[str, ...] = ()
    for row, own in zip(table.rows, leading, strict=True):
        if has_blocks and above and own != above:
            yield "\\midrule"
        kept = [label if own[: at + 1] != above[: at + 1] else "" for at, label in enumerate(own)]
        yield from format_row(replace(row, labels=(*kept, *row.labels[-1:])))
        above = own


def _estimate_width(table: Table) -> float:
    """Estimate the table's natural width in inches, from the letters in its longest cells."""
    columns = [
        [stub, *(row.labels[index] for row in table.rows)] for index, stub in enumerate(table.stubs)
    ]
    for index, column in enumerate(table.columns):
        cells = [row.cells[index] for row in table.rows]
        intervals = (cell.detail.partition(" p")[0] for cell in cells)
        columns.append([*_wrap_title(column.title), *(cell.text for cell in cells), *intervals])
    letters = [max(map(len, texts)) for texts in columns]
    start = len(table.stubs)
    for name, count in table.groups:
        letters[start] += max(0, len(name) - sum(letters[start : start + count]) - 2 * (count - 1))
        start += count
    return LETTER_WIDTH * sum(letters) + COLUMN_GAP * (len(letters) - 1)
