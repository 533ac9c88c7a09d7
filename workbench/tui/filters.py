"""What every line passes through on its way to the terminal. No filter changes a line's width."""

import re
import unicodedata
from functools import cache

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

from meshwb.workbench.tui.drawing.curves import BRAILLE, DOT_BITS

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LIKENESSES = {
    "-": "─┄╸−–—·",
    "=": "━‖",
    "|": "│┃┤",
    ":": "┊",
    "+": "╭╮╰╯┏┓┗┛└✓",
    "#": "█▐▏▎▍▌▋▊▉▁▂▃▄▅▆▇≠",
    "<": "←‹",
    ">": "→›▶▸",
    "^": "↑▲",
    "v": "↓▼",
    "*": "●",
    "o": "○◎",
    "x": "✗×",
    "~": "…",
    "'": "‘’",
}


class OnlyText(LineFilter):
    """Drops control characters, so that no name can steer the terminal."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            segment
            if segment.text.isprintable()
            else segment._replace(text=_CONTROLS.sub("", segment.text))
            for segment in segments
        ]


class OnlyAscii(LineFilter):
    """For a terminal or a font that lacks box, block and braille characters."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            segment
            if segment.text.isascii()
            else segment._replace(text="".join(map(_in_ascii, segment.text)))
            for segment in segments
        ]


@cache
def _in_ascii(letter: str) -> str:
    if 0 <= (dots := ord(letter) - BRAILLE) < 256:
        upper, lower = (DOT_BITS & dots).reshape(2, -1).any(axis=1).tolist()
        return " .':"[2 * upper + lower]
    bare = unicodedata.normalize("NFKD", letter)[0].encode("ascii", "replace").decode()
    likeness = next((plain for plain, signs in _LIKENESSES.items() if letter in signs), bare)
    return likeness * cell_len(letter)
