"""Curves in braille dots, eight to a cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from meshwb.core.geometry.mesh import Floats

BRAILLE = 0x2800
DOT_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
GUTTER = 6
"""Columns for the labels of the vertical axis."""
DECADES = 8
"""The most that a log scale spans: one value near zero must not flatten all the others."""


@dataclass(frozen=True)
class Curve:
    steps: Floats
    """(N,) rising."""
    values: Floats
    """(N,)"""
    style: str
    tag: str = ""
    """Written at the curve's end, so that overlaid curves differ by more than colour."""


@dataclass(frozen=True)
class Plot:
    """A Rich renderable that fills its space. The first curve is drawn on top.

    Axes end on round numbers, so they seldom move, and a new step changes few cells.
    """

    title: str
    curves: Sequence[Curve]
    steps: int
    log: bool = False
    restarts: Sequence[float] = ()
    limits: tuple[float, float] | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, height = options.max_width - GUTTER - 1, (options.height or 10) - 2
        values = np.concatenate([curve.values for curve in self.curves] or [np.empty(0)])
        values = values[np.isfinite(values)]
        log = self.log and self.limits is None and bool((values > 0).any())
        heading = Text.assemble(" " * GUTTER, (self.title, "bold"), (" log" * log, "muted"))
        if self.curves and len(latest := self.curves[0].values):
            heading.append(f"  {latest[-1]:.3g}", self.curves[0].style)
        yield _one_line(heading)
        if width < 4 or height < 1:
            return

        low, high = self.limits or (_decades(values) if log else _round_limits(values))
        cells, styles = self._cells(width, height, low, high, log)
        ticks = {0: high, height - 1: low} if height > 1 else {}
        if height >= 7 and height % 2:
            ticks[height // 2] = (low + high) / 2
        for row in range(height):
            label = _tick(10 ** ticks[row] if log else ticks[row]) if row in ticks else ""
            line = Text.assemble((label.rjust(GUTTER), "muted" if label else "faint"))
            line.append("┤" if label else "│", "faint")
            for style, run in groupby(range(width), styles[row].__getitem__):
                line.append("".join(cells[row][column] for column in run), style)
            yield _one_line(line)
        end = f" {self.steps:,}"
        axis = ("└".rjust(GUTTER + 1) + "─" * (width - len(end)), "faint")
        yield _one_line(Text.assemble(axis, (end, "muted")))

    def _cells(
        self, width: int, height: int, low: float, high: float, log: bool
    ) -> tuple[list[list[str]], list[list[str]]]:
        """The character and the style of each cell."""
        cells = np.full((height, width), " ")
        styles = np.full((height, width), "faint", dtype=object)
        to_dots = (2 * width - 1) / max(self.steps, 1)
        for step in self.restarts:
            cells[:, min(round(step * to_dots) // 2, width - 1)] = "┊"
        dots = np.zeros((height, width), np.int64)
        tags = []
        for curve in reversed(self.curves):
            finite = np.isfinite(curve.values)
            if not finite.any():
                continue
            values = curve.values[finite]
            if log:
                values = np.log10(np.maximum(values, 10**low))
            x = np.clip(curve.steps[finite] * to_dots, 0, 2 * width - 1)
            y = np.clip((high - values) / (high - low), 0, 1) * (4 * height - 1)
            bits = _trace(x, y, width, height)
            dots |= bits
            styles[bits > 0] = curve.style
            column = max(0, min(int(x[-1]) // 2 + 1, width - len(curve.tag)))
            tags.append((round(y[-1]) // 4, column, curve))
        cells[dots > 0] = [chr(BRAILLE + bits) for bits in dots[dots > 0]]
        for row, column, curve in tags:
            cells[row, column : column + len(curve.tag)] = list(curve.tag[:width])
            styles[row, column : column + len(curve.tag)] = curve.style
        # A blank keeps the style before it, since each change of style costs an escape code.
        inked = np.maximum.accumulate(np.where(cells != " ", np.arange(width), 0), axis=1)
        return cells.tolist(), np.take_along_axis(styles, inked, axis=1).tolist()


def _trace(x: Floats, y: Floats, width: int, height: int) -> NDArray[np.int64]:
    """(height, width) braille bits of the line through the dots (x, y). No spike is lost."""
    columns = np.rint(x).astype(np.int64)
    crossed = np.arange(columns[0], columns[-1])
    between = np.interp(crossed + 0.5, x, y)
    column = np.concatenate([columns, crossed, crossed + 1])
    row = np.rint(np.concatenate([y, between, between]))
    top, bottom = np.full(2 * width, np.inf), np.full(2 * width, -np.inf)
    np.minimum.at(top, column, row)
    np.maximum.at(bottom, column, row)
    rows = np.arange(4 * height)[:, None]
    lit = ((top <= rows) & (rows <= bottom)).reshape(height, 4, width, 2)
    return np.asarray((lit * DOT_BITS[:, None, :]).sum(axis=(1, 3)))


def _decades(values: Floats) -> tuple[float, float]:
    exponents = np.log10(values[values > 0])
    high = math.ceil(exponents.max())
    return min(max(math.floor(exponents.min()), high - DECADES), high - 1), high


def _round_limits(values: Floats) -> tuple[float, float]:
    low, high = -_round_up(-values.min(initial=0)), _round_up(values.max(initial=0))
    return low + 0.0, high if high > low else 1


def _round_up(value: float) -> float:
    if value <= 0:
        return 0
    unit = 10.0 ** math.floor(math.log10(value))
    return next((unit * digit for digit in (1, 2, 3, 5) if unit * digit >= value), unit * 10)


def _tick(value: float) -> str:
    text = f"{value:g}"
    return text if len(text) < GUTTER else f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e")


def _one_line(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "crop"
    return text
