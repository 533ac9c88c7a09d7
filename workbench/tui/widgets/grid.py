"""A table with a cursor on one cell, which scrolls sideways."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events

from meshwb.workbench.tui.drawing.meshes import Line
from meshwb.workbench.tui.session import TableState
from meshwb.workbench.tui.widgets.table import GAP, Cell, Column, Row, Table, shorten

T = TypeVar("T")


class Grid(Table[T]):
    """The leading columns label the rows, and stay. Those that stand to the right hold figures."""

    def __init__(self, state: TableState) -> None:
        super().__init__(state)
        self._left = 0

    @property
    def _figures(self) -> list[int]:
        filled = zip(self.all.columns, self.all.widths, strict=True)
        return [index for index, (column, width) in enumerate(filled) if column.right and width]

    @property
    def column(self) -> int | None:
        """The index of the cursor's column."""
        return min(self._figures, key=lambda index: abs(index - self.state.column), default=None)

    @property
    def headings(self) -> int:
        return 1 + any(column.group for column in self.all.columns)

    def move_sideways(self, by: int) -> None:
        if (column := self.column) is not None:
            figures = self._figures
            self.state.column = figures[max(0, min(figures.index(column) + by, len(figures) - 1))]
            self.move(0)

    def _fit(self, width: int) -> list[tuple[Column[T], int, int]]:
        columns, rooms, figures = self.all.columns, self._rooms(), self._figures
        if (column := self.column) is None:
            return super()._fit(width)
        labels = [index for index in rooms if index not in figures]
        while labels and sum(rooms[index] + GAP for index in labels) > 3 * width // 5:
            rooms[max(labels, key=rooms.__getitem__)] -= 1
        spare = width + GAP - sum(rooms[index] + GAP for index in labels)

        def fit(shown: Sequence[int]) -> bool:
            return len(shown) == 1 or sum(rooms[index] + GAP for index in shown) <= spare

        place = figures.index(column)
        latest = next(start for start in range(len(figures)) if fit(figures[start:]))
        earliest = next(start for start in range(place + 1) if fit(figures[start : place + 1]))
        self._left = left = max(min(self._left, place, latest), earliest)
        stop = next(stop for stop in range(len(figures), place, -1) if fit(figures[left:stop]))
        return [(columns[at], at, max(rooms[at], 1)) for at in labels + figures[left:stop]]

    def _heading_lines(self, width: int) -> list[Line]:
        tone, figures = self.app.console.get_style, self._figures
        titles, shown = super()._heading_lines(width)[0], [index for _, index, _ in self._spans]
        if figures and figures[-1] not in shown:
            titles.append(Segment("›", tone("key")))
        if figures and figures[0] not in shown:
            titles = [Segment("‹", tone("key")), *list(Segment.divide(titles, [1, width]))[1]]
        groups = [Segment("  ")]
        for name, spans in groupby(self._spans, lambda span: span[0].group):
            room = sum(room + GAP for _, _, room in spans) - GAP
            text = shorten(name, room) if cell_len(name) > room else name
            rule = (" " + "─" * room if name else " " * room)[: room - cell_len(text)]
            groups += [Segment(text, tone("bold")), Segment(rule + " " * GAP, tone("faint"))]
        return [groups, titles][-self.headings :]

    def _cell_style(self, cell: Cell, index: int, row: Style) -> Style:
        if row and index == self.column:
            return self.app.console.get_style("tab") + Style(underline=self.app.no_color)
        return super()._cell_style(cell, index, row)

    def on_click(self, event: events.Click) -> None:
        """`Table` then hears of the click too, and moves to its row."""
        if (index := self._column_at(event.x)) is not None:
            self.state.column = index

    def toggle_marks(self, rows: Sequence[Row[T]]) -> None:
        """Nothing acts on a grid's rows, so they take no marks."""
