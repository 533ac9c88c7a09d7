"""Write a report as booktabs tables, in a file that compiles alone or as part of a paper."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

from meshwb.workbench.reports.formats.text import printable
from meshwb.workbench.reports.report import Report
from meshwb.workbench.reports.tables.table_data import Cell, Note, Row, Table

MAX_ROWS_PER_FLOAT = 18
MAX_PENDING_FLOATS = 12
"""LaTeX fails if too many floats are unplaced, so a page is cleared after this many."""
MAX_WORD_LENGTH = 300
"""Longer words are cut, since their box could exceed TeX's maximum dimension."""

_GREEK = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi
rho varsigma sigma tau upsilon varphi chi psi omega"""
_ESCAPES = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{chr(ord("α") + at): f"\\ensuremath{{\\{name}}}" for at, name in enumerate(_GREEK.split())},
    # The default font encoding has none of these, and says so with an error.
    **{c: f"{{\\meshwbTone {c}}}" for c in "«»‹›‚„ðÐþÞđĐŋŊąĄęĘįĮųŲǫǪ˛"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "−": r"\ensuremath{-}",
    "³": r"\textsuperscript{3}",
    "∞": r"\ensuremath{_\infty}",
    "≤": r"\ensuremath{\leq}",
}

_FONT_MACROS = r"""% pdfLaTeX prints an unknown letter by its number. Other engines need a font.
\ifdefined\Umathcode\def\meshwbLetter#1#2{}\def\meshwbTone{}\else
  \def\meshwbTone{\fontencoding{T1}\selectfont}
  \def\meshwbLetter#1#2{\ifcsname u8:\detokenize{#1}\endcsname\else
    \expandafter\def\csname u8:\detokenize{#1}\endcsname{[U+#2]}\fi}
\fi"""
_OPENING = r"""% Made by meshwb. In a paper: \usepackage{booktabs,graphicx}, then \input this file.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\meshwbOpen{}\def\meshwbClose{}
\else
  \documentclass{article}
  \usepackage[margin=2cm]{geometry}
  \usepackage{booktabs,graphicx}
  \def\meshwbOpen{\begin{document}}\def\meshwbClose{\end{document}}
\fi
\meshwbOpen
\begingroup
\ifdefined\meshwbBox\else\newsavebox\meshwbBox\fi
% A table that is too wide for the page is shrunk.
\def\meshwbFit{\ifdim\ifdefined\resizebox\wd\meshwbBox\else0pt\fi>\linewidth
  \resizebox{\linewidth}{!}{\usebox\meshwbBox}\else\usebox\meshwbBox\fi}"""
_CLOSING = "\\endgroup\n\\meshwbClose\n"


def escape(text: str) -> str:
    """Return LaTeX that prints this text. A file that holds it needs `declare_letters`."""
    words = (
        word[:MAX_WORD_LENGTH] for word in printable(unicodedata.normalize("NFC", text)).split()
    )
    escaped = "".join(_ESCAPES.get(letter, letter) for letter in " ".join(words))
    return re.sub(r"(?<=[-',])(?=[-',])|^(?=[\[*(])", "{}", escaped)  # no ligatures, no options


def _escape_number(text: str) -> str:
    return escape(re.sub(r"(?<!e)-(?=\d)", "−", text))


def declare_letters(source: str) -> list[str]:
    """Return the lines that let any engine compile the letters outside ASCII in `source`."""
    letters = sorted(letter for letter in set(source) if not letter.isascii())
    fallbacks = [f"\\meshwbLetter{{{letter}}}{{{ord(letter):04X}}}" for letter in letters]
    return [_FONT_MACROS, *fallbacks] if letters else []


def _line(cells: Iterable[str]) -> str:
    return f"{' & '.join(cells)} \\\\"


def _value(cell: Cell) -> str:
    text = _escape_number(cell.text)
    text = f"\\textbf{{{text}}}" if cell.is_best else text
    return text + (f"\\textsuperscript{{{cell.marks}}}" if cell.marks else "")


def format_row(row: Row) -> Iterator[str]:
    """Yield a row's line of values, and the lines of their details in small type."""
    texts = [*map(escape, row.labels), *map(_value, row.cells)]
    yield _line(f"\\textit{{{text}}}" if text and row.kind == "quoted" else text for text in texts)
    details = [re.split(r" (?=seeds |p[=<])", cell.detail) for cell in row.cells]
    for level in range(max(map(len, details), default=0)):
        if any(parts := [_escape_number("".join(lines[level : level + 1])) for lines in details]):
            small = (part and f"{{\\scriptsize {part}}}" for part in parts)
            yield "\\noalign{\\vskip-2pt}" + _line([*[""] * len(row.labels), *small])


def _spaced_row(row: Row) -> Iterator[str]:
    if row.kind != "quoted":
        yield "\\addlinespace[2pt]"
    yield from format_row(row)


def format_note(note: Note) -> str:
    """Return a footnote, after its mark if it has one."""
    return (f"\\textsuperscript{{{note.mark}}}" if note.mark else "") + escape(note.text)


def format_heading(table: Table, format_title: Callable[[str], str] = escape) -> Iterator[str]:
    """Yield the lines above a table's rows."""
    if groups := table.groups:
        spans = (f"\\multicolumn{{{count}}}{{c}}{{{escape(name)}}}" for name, count in groups)
        yield _line([*[""] * len(table.stubs), *spans])
        end = len(table.stubs)
        for name, count in groups:
            if name:
                yield f"\\cmidrule(lr){{{end + 1}-{end + count}}}"
            end += count
    yield _line([*map(escape, table.stubs), *(format_title(each.title) for each in table.columns)])


def _float(table: Table, start: int, warnings: Sequence[str]) -> str:
    rows = table.rows[start : start + MAX_ROWS_PER_FLOAT]
    marks = {note for row in rows for cell in row.cells for note in cell.notes}
    notes = [format_note(note) for note in table.notes if note in marks or not note.mark]
    alignment = "l" * len(table.stubs) + "r" * len(table.columns)
    lines = [
        "\\begin{table}[htbp]\n\\centering\\small",
        f"\\caption[]{{{escape(table.title)}{' (continued)' if start else ''}}}\\smallskip",
        f"\\sbox\\meshwbBox{{\\begin{{tabular}}{{{alignment}}}",
        "\\toprule",
        *format_heading(table),
        "\\midrule",
        *(line for row in rows for line in _spaced_row(row)),
        "\\bottomrule\n\\end{tabular}}\\meshwbFit",
        "\\par\\smallskip\\parbox{\\linewidth}{\\scriptsize\\raggedright",
        *notes,
        *(f"\\textbf{{Warning.}} {escape(warning)}" for warning in warnings),
        "}\n\\end{table}",
    ]
    return "\n".join(lines)


def _floats(report: Report) -> Iterator[str]:
    warnings = report.warnings
    for table in report.tables:
        for start in range(0, len(table.rows), MAX_ROWS_PER_FLOAT):
            yield _float(table, start, warnings)
            warnings = ()


def _provenance(report: Report) -> Iterator[str]:
    yield report.command
    for origin in report.origins:
        yield f"Run {origin.run}"
        yield from (f"  {title}: {text}" for title, text in origin.facts.items())


def document(reports: Sequence[Report]) -> str:
    """Return the reports as one LaTeX file, with their provenance in comments."""
    floats = [text for report in reports for text in _floats(report)]
    for at in range(MAX_PENDING_FLOATS, len(floats), MAX_PENDING_FLOATS):
        floats[at] = f"\\clearpage\n{floats[at]}"
    opening = "\n".join([_OPENING, *declare_letters("".join(floats))])
    comments = [
        f"% {piece}"
        for report in reports
        for line in _provenance(report)
        for piece in re.findall(".{1,2000}", printable(line))  # TeX limits a line's length
    ]
    return "\n\n".join([opening, *floats, "\n".join(comments), _CLOSING])
