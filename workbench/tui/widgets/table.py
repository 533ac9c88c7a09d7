"""A table that draws only the rows in view, so its length costs nothing."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.message import Message

from meshwb.workbench.tui.drawing.meshes import Line
from meshwb.workbench.tui.session import TableState
from meshwb.workbench.tui.text import centred
from meshwb.workbench.tui.widgets.canvas import Canvas

T = TypeVar("T")
GAP = 2
MARGIN = 3
"""Columns for the mark on the left and the scroll bar on the right."""
NO_STYLE = Style.null()


class Cell(NamedTuple):
    text: str
    tone: str = "none"
    number: float | None = None
    """What to sort by in place of the text."""


@dataclass(frozen=True)
class Column(Generic[T]):
    title: str
    cell: Callable[[T], Cell]
    right: bool = False
    """For figures, which stand to the right and are never cut short."""
    optional: int = 0
    """When space runs out, the columns with the highest number go first; 0 always stays."""
    group: str = ""
    """A heading that it shares with its neighbours, where the table is a `Grid`."""

    @property
    def name(self) -> str:
        """What a table is sorted by: titles repeat from group to group."""
        return f"{self.group}: {self.title}" if self.group else self.title


class Row(NamedTuple, Generic[T]):
    key: str
    item: T
    cells: tuple[Cell, ...]
    words: str


class Rows(Generic[T]):
    """Items as cells. Long lists are made in the background and then handed to a table."""

    def __init__(
        self, columns: Sequence[Column[T]], items: Iterable[T], key: Callable[[T], object]
    ) -> None:
        self.columns = columns
        self.rows: list[Row[T]] = []
        for item in items:
            cells = tuple([column.cell(item) for column in columns])
            words = " ".join([cell.text for cell in cells]).casefold()
            self.rows.append(Row(str(key(item)), item, cells, words))
        self.widths = [
            max(map(cell_len, {row.cells[index].text for row in self.rows}), default=0)
            for index in range(len(columns))
        ]
        self.keys = {row.key for row in self.rows}
        self._sorted: dict[str | None, list[Row[T]]] = {}

    def sorted_by(self, name: str | None) -> list[Row[T]]:
        names = [column.name for column in self.columns]
        if name is None or name not in names:
            return self.rows
        if name not in self._sorted:
            index = names.index(name)
            cells = sorted({row.cells[index] for row in self.rows}, key=_order)
            rank = {cell: place for place, cell in enumerate(cells)}
            self._sorted[name] = sorted(self.rows, key=lambda row: rank[row.cells[index]])
        return self._sorted[name]


def _order(cell: Cell) -> tuple[bool, float, str, str]:
    return cell.number is None, cell.number or 0, cell.text.casefold(), cell.tone


class Table(Canvas, Generic[T], can_focus=True):
    """Rows to filter, sort and mark. The cursor follows a row's key, so news never moves it."""

    class Changed(Message):
        """The rows in view, the cursor or the marks have changed."""

    class Opened(Message):
        """The row under the cursor was clicked."""

    def __init__(self, state: TableState, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.state = state
        self.empty = "Loading…"
        """Shown when there are no rows; `keys` go between backticks."""
        self.no_match = "Nothing matches. `esc` clears the filter."
        self.all: Rows[T] = Rows((), (), str)
        self.listed: list[Row[T]] = []
        self.index = 0
        self._top = 0
        self._spans: list[tuple[Column[T], int, int]] = []

    @property
    def current(self) -> T | None:
        return self.listed[self.index].item if self.listed else None

    @property
    def marked(self) -> list[T]:
        marks = self.state.marks
        return [row.item for row in self.all.rows if row.key in marks] if marks else []

    @property
    def chosen(self) -> list[T]:
        """What an action applies to: the marked items, or else the one under the cursor."""
        return self.marked or [row.item for row in self.listed[self.index : self.index + 1]]

    @property
    def headings(self) -> int:
        """Lines above the rows."""
        return 1

    @property
    def page(self) -> int:
        return max(self.size.height - self.headings, 1)

    @property
    def in_view(self) -> list[T]:
        return [row.item for row in self.listed[self._top : self._top + self.page]]

    def set_rows(self, rows: Rows[T], empty: str) -> None:
        self.all, self.empty = rows, empty
        self.relist()

    def relist(self) -> None:
        """List the rows that the state asks for, with the cursor's row on the same line.

        A list that shows its first row goes on doing so, and new rows above it come into view.
        """
        state = self.state
        rows = self.all.sorted_by(state.sort)
        for word in state.filter.casefold().split():
            unwanted = word.startswith("-") and len(word) > 1
            part = word[1:] if unwanted else word
            rows = [row for row in rows if (part in row.words) != unwanted]
        self.listed = rows[::-1] if state.descending else rows
        if state.wanted and any(row.key == state.wanted for row in rows):
            state.cursor, state.wanted = state.wanted, None
        keys = (index for index, row in enumerate(self.listed) if row.key == state.cursor)
        index = next(keys, self.index)
        if self._top:
            self._top += index - self.index
        self.move_to(index)

    def move_to(self, index: int) -> None:
        self.index = max(0, min(index, len(self.listed) - 1))
        if self.listed:
            self.state.cursor = self.listed[self.index].key
        self.redraw()
        self.post_message(self.Changed())

    def move(self, by: int) -> None:
        self.move_to(self.index + by)

    def filter(self, text: str) -> None:
        """List the rows that hold every word, and none that is written `-word`."""
        if text != self.state.filter:
            self.state.filter, self.index = text, 0
            self.relist()

    def sort(self, name: str | None, descending: bool = False) -> None:
        self.state.sort, self.state.descending = name, descending
        self.state.cursor, self.index = None, 0
        self.relist()

    def sort_by_neighbour(self, step: int) -> None:
        names = [None, *(column.name for column, _, _ in self._spans)]
        place = names.index(self.state.sort) if self.state.sort in names else 0
        self.sort(names[(place + step) % len(names)])

    def toggle_marks(self, rows: Sequence[Row[T]]) -> None:
        keys, marks = {row.key for row in rows}, self.state.marks
        self.state.marks = marks - keys if keys <= marks else marks | keys
        self.move(0)

    def draw(self, width: int, height: int) -> list[Line]:
        console = self.app.console
        if not self.listed:
            return centred(self.no_match if self.all.rows else self.empty, console, width, height)

        page, count, tone = self.page, len(self.listed), console.get_style
        top = min(max(self._top, self.index - page + 1), self.index, count - page)
        self._top = top = max(top, 0)
        self._spans = self._fit(width - MARGIN)
        lines = self._heading_lines(width)
        thumb = max(page * page // count, 1)
        above = round(top / max(count - page, 1) * (page - thumb))
        for line, row in enumerate(self.listed[top : top + page]):
            style = NO_STYLE
            if top + line == self.index:
                style = tone("cursor" if self.has_focus or not self.can_focus else "resting")
            lines.append(self._line(row.cells, row.key in self.state.marks, style, width))
            if count > page and above <= line < above + thumb:
                lines[-1].append(Segment("▐", tone("faint")))
        return lines

    def _heading_lines(self, width: int) -> list[Line]:
        arrow = "▼" if self.state.descending else "▲"
        titles = tuple(
            Cell(column.title.upper() + arrow, "key")
            if column.name == self.state.sort
            else Cell(column.title.upper(), "heading")
            for column in self.all.columns
        )
        return [self._line(titles, False, NO_STYLE, width)]

    def _cell_style(self, cell: Cell, index: int, row: Style) -> Style:
        if row and cell.tone in ("muted", "faint"):
            return row
        return self.app.console.get_style(cell.tone) + row

    def _line(self, cells: Sequence[Cell], marked: bool, style: Style, width: int) -> Line:
        tone = self.app.console.get_style
        line = [Segment("● ", tone("warn") + style) if marked else Segment("  ", style)]
        for column, index, room in self._spans:
            text = cells[index].text
            if (length := cell_len(text)) > room:
                text, length = shorten(text, room), room
            space = " " * (room - length)
            text = space + text if column.right else text + space
            own = self._cell_style(cells[index], index, style)
            gap = own if own.bgcolor == style.bgcolor else style  # fewer escape codes
            line += [Segment(text, own), Segment(" " * GAP, gap)]
        return list(Segment.simplify(Segment.adjust_line_length(line, width - 1, style)))

    def _rooms(self) -> dict[int, int]:
        """The width that each column would like, by its index. Empty columns are left out."""
        filled = zip(self.all.columns, self.all.widths, strict=True)
        return {
            index: max(content, len(column.title) + (column.name == self.state.sort))
            for index, (column, content) in enumerate(filled)
            if content
        }

    def _fit(self, width: int) -> list[tuple[Column[T], int, int]]:
        """Each column that has room, with its index and width."""
        columns, rooms = self.all.columns, self._rooms()

        def cut_to(widest: int) -> dict[int, int]:
            return {
                at: room if columns[at].right else min(room, widest) for at, room in rooms.items()
            }

        def excess(widest: int) -> int:
            return sum(room + GAP for room in cut_to(widest).values()) - GAP - width

        for index in sorted(rooms, key=lambda index: -columns[index].optional):
            if columns[index].optional and excess(20) > 0:
                del rooms[index]
        widest = next((room for room in range(width, 1, -1) if excess(room) <= 0), 1)
        return [(columns[index], index, room) for index, room in cut_to(widest).items()]

    def _column_at(self, x: int) -> int | None:
        edges = accumulate(room + GAP for _, _, room in self._spans)
        spans = zip(self._spans, edges, strict=True)
        return next((index for (_, index, _), edge in spans if x < edge + 2), None)

    def on_click(self, event: events.Click) -> None:
        index = self._top + event.y - self.headings
        if event.y < self.headings:
            if (column := self._column_at(event.x)) is not None:
                name = self.all.columns[column].name
                self.sort(name, descending=name == self.state.sort and not self.state.descending)
        elif event.x == self.size.width - 1 and len(self.listed) > self.page:
            self.move_to((event.y - self.headings) * len(self.listed) // max(self.page - 1, 1))
        elif index < len(self.listed):
            self.move_to(index)
            if event.x < 2:
                self.toggle_marks([self.listed[index]])
            elif event.chain == 2:
                self.post_message(self.Opened())

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        self.redraw()


def shorten(text: str, width: int) -> str:
    """Cut to `width` cells. Names often differ only by a closing number, so that is kept."""
    ending = re.search(r"\d{1,5}$", text, re.ASCII)
    tail = ending.group() if ending and width > 8 else ""
    return set_cell_size(text, width - 1 - len(tail)) + "…" + tail
