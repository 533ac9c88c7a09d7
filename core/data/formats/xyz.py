"""Tables of points, one a line, as scanners and spreadsheets save them."""

import re

import numpy as np

from meshwb.core.data.formats.polygons import check_size
from meshwb.core.data.formats.text import blocks, plain_text
from meshwb.core.errors import MeshwbError
from meshwb.core.geometry.mesh import Floats

_HEADER_BYTES = 2**16
_NUMBER = rb"(?:[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?nan|[-+]?inf)"
_ROW = re.compile(rb"(?im)^[ \t,;|]*+(?>%b[ \t,;|]*+){3,}$" % _NUMBER)
_QUOTED_COMMA = re.compile(rb'("[-+]?\d+),(?=\d[^",]*")')
_SEPARATORS = bytes.maketrans(b",;|", b"   ")


def read(data: bytes) -> Floats:
    """(N, 3) the columns headed x, y and z, or else the first three that are no row number."""
    text = _QUOTED_COMMA.sub(rb"\1.", plain_text(data)).replace(b'"', b"")
    start, row = _first_row(text)
    header = text[:start].strip(b" \t\n,;|").rpartition(b"\n")[2]
    if _has_decimal_commas(row):
        text = text.replace(b",", b".")
    width, parts, count = len(_cells(text[start : start + len(row)])), [], 0
    for block in blocks(text.translate(_SEPARATORS), start):
        block.refuse(block.counts != width, f"a point has {width} values elsewhere, but not in")
        parts.append(block.numbers(slice(None), np.float64).reshape(-1, width))
        check_size(count := count + len(parts[-1]), 0)
    if re.fullmatch(rb"\d{1,18}", header) and int(header) > count:  # as PTS files declare it
        raise MeshwbError(
            f"the file is cut short: {int(header):,} points declared, {count:,} follow"
        )
    table = np.concatenate(parts)
    return table[:, _columns(header, table)]


def _first_row(text: bytes) -> tuple[int, bytes]:
    for match in _ROW.finditer(text[:_HEADER_BYTES]):
        if len(_cells(match[0])) >= 3:
            return match.start(), match[0]
    raise MeshwbError("it has no line of three numbers, x, y and z")


def _cells(row: bytes) -> list[bytes]:
    return row.translate(_SEPARATORS).split()


def _has_decimal_commas(row: bytes) -> bool:
    """Whether something other than commas parts the numbers."""
    words = re.split(rb"[ \t;|]+", row.strip(b" \t;|"))
    return len(words) >= 3 and not any(word.strip(b",") != word for word in words)


def _columns(header: bytes, table: Floats) -> list[int]:
    names = re.sub(rb"\(.*?\)|\[.*?\]|^//", b"", header.lower())
    cells = re.split(rb"[,;|\t]", names) if re.search(rb"[,;|\t]", names) else names.split()
    words = [re.findall(rb"[a-z]+", cell) for cell in cells if cell.strip()]
    named = [[i for i, cell in enumerate(words) if axis in cell] for axis in (b"x", b"y", b"z")]
    if all(named) and len(words) == table.shape[1]:
        return [places[0] for places in named]
    numbered = table.shape[1] > 3 and bool((np.diff(table[:, 0]) == 1).all())
    return [numbered + axis for axis in range(3)]
