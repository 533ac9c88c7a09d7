"""As many plots as fit, in a grid."""

import math
from collections.abc import Callable, Sequence

from rich.segment import Segment

from meshwb.workbench.tui.drawing.curves import Plot
from meshwb.workbench.tui.drawing.meshes import Line
from meshwb.workbench.tui.text import centred
from meshwb.workbench.tui.widgets.canvas import Canvas

SMALLEST = (22, 6)
"""Columns and lines of a plot that can still be read."""


class Plots(Canvas):
    def __init__(self, paged: Callable[[str], object] = lambda _: None) -> None:
        """`paged` gets a footnote, which says what page is on show if there are several."""
        super().__init__()
        self._paged = paged
        self._plots: Sequence[Plot] | str = ""
        self._page = 0

    def show(self, plots: Sequence[Plot] | str) -> None:
        """Show plots, or a message in their place."""
        self._plots = plots
        self.redraw()

    def next_page(self) -> None:
        self._page += 1
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        console, plots = self.app.console, self._plots
        if isinstance(plots, str):
            self._paged("")
            return centred(plots, console, width, height)

        columns = max(min(width // SMALLEST[0], 2 + (width >= 140)), 1)
        room = columns * max(height // SMALLEST[1], 1)
        pages = math.ceil(len(plots) / room)
        self._paged(f"{self._page % pages + 1} of {pages} · t for more" * (pages > 1))
        shown = plots[self._page % pages * room :][:room]
        first = len(shown) % columns or columns  # a short row goes on top, with the loss in it
        rows = [
            shown[:first],
            *(shown[at : at + columns] for at in range(first, len(shown), columns)),
        ]

        lines: list[Line] = []
        for place, row in enumerate(rows):
            tall = (height - len(lines)) // (len(rows) - place)
            options = console.options.update_dimensions(width // len(row), tall)
            tiles = [console.render_lines(plot, options) for plot in row]
            lines += [
                [part for line in parts for part in line] for parts in zip(*tiles, strict=True)
            ]
        return [list(Segment.simplify(line)) for line in lines]
