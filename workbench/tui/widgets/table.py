"""A virtual table, which draws only the rows in view.

Textual's `DataTable` needs 1.4 s of the UI thread to take 12,311 rows, and a filter would have to
add them again at each key. `Rows` formats them in 0.17 s, in the background. textual-fastdatatable
would add pyarrow (190 MB) to the installation.
"""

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
from meshwb.workbench.tui.text import render_centered
from meshwb.workbench.tui.widgets.canvas import Canvas

T = TypeVar("T")
GAP = 2
"""Character cells between two columns."""
MARGIN = 3
"""Character cells for the mark on the left and the scroll bar on the right."""
NO_STYLE = Style.null()


class Cell(NamedTuple):
    """The text of a table cell, and the name of its Rich style."""

    text: str
    style: str = "none"
    number: float | None = None
    """What to sort by in place of the text."""
    short: str = ""
    """What to show if the text does not fit."""


@dataclass(frozen=True)
class Column(Generic[T]):
    """A column's title, and the function that makes its cell from an item."""

    title: str
    cell: Callable[[T], Cell]
    right: bool = False
    """Whether the column holds numbers, which are right-aligned and never truncated."""
    optional: int = 0
    """When space runs out, columns with the highest number are dropped first. 0 always stays."""
    shortens: int = 0
    """Likewise, when the column is narrowed to its cells' `short` texts. With 0, it never is."""
    group: str = ""
    """A header that the column shares with its neighbours, in a `CellTable`."""

    @property
    def name(self) -> str:
        """The column's unique name, for sorting. Titles may repeat from group to group."""
        return f"{self.group}: {self.title}" if self.group else self.title


class Row(NamedTuple, Generic[T]):
    """An item with its unique key, its cells, and the case-folded text that filters search."""

    key: str
    item: T
    cells: tuple[Cell, ...]
    words: str


class Rows(Generic[T]):
    """Items formatted as table rows. Build long lists in the background, then call `set_rows`."""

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
        self.short_widths = {
            index: max(map(_short_width, {row.cells[index] for row in self.rows}), default=0)
            for index, column in enumerate(columns)
            if column.shortens
        }
        self.keys = {row.key for row in self.rows}
        self._sorted: dict[str | None, list[Row[T]]] = {}

    def sorted_by(self, name: str | None) -> list[Row[T]]:
        """Return the rows sorted by the named column, or unsorted if there is none. Cached."""
        names = [column.name for column in self.columns]
        if name is None or name not in names:
            return self.rows
        if name not in self._sorted:
            index = names.index(name)
            cells = sorted({row.cells[index] for row in self.rows}, key=_sort_key)
            rank = {cell: position for position, cell in enumerate(cells)}
            self._sorted[name] = sorted(self.rows, key=lambda row: rank[row.cells[index]])
        return self._sorted[name]


def _short_width(cell: Cell) -> int:
    return cell_len(cell.short or cell.text)


def _sort_key(cell: Cell) -> tuple[bool, float, str, str]:
    return cell.number is None, cell.number or 0, cell.text.casefold(), cell.style


class RowTable(Canvas, Generic[T], can_focus=True):
    """A table to filter, sort and mark. The cursor stays on its item when the rows change."""

    class Changed(Message):
        """The rows in view, the cursor or the marks have changed."""

    class Opened(Message):
        """The row under the cursor was double-clicked."""

    def __init__(self, state: TableState, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.state = state
        self.empty = "Loading…"
        """The message for a table with no rows. Keys in it stand between backticks."""
        self.no_match = "Nothing matches. `esc` clears the filter."
        self.all: Rows[T] = Rows((), (), str)
        self.listed: list[Row[T]] = []
        self.index = 0
        self._top = 0
        self._spans: list[tuple[Column[T], int, int]] = []

    @property
    def current(self) -> T | None:
        """The item under the cursor."""
        return self.listed[self.index].item if self.listed else None

    @property
    def marked(self) -> list[T]:
        """The marked items, including those that the filter hides."""
        marks = self.state.marks
        return [row.item for row in self.all.rows if row.key in marks] if marks else []

    @property
    def chosen(self) -> list[T]:
        """What an action applies to: the marked items, or else the one under the cursor."""
        return self.marked or [row.item for row in self.listed[self.index : self.index + 1]]

    @property
    def headings(self) -> int:
        """The number of header lines."""
        return 1

    @property
    def page(self) -> int:
        """The number of rows that fit in view."""
        return max(self.size.height - self.headings, 1)

    @property
    def in_view(self) -> list[T]:
        """The items whose rows are visible."""
        return [row.item for row in self.listed[self._top : self._top + self.page]]

    def set_rows(self, rows: Rows[T], empty: str) -> None:
        """Replace the rows, and the message to show if there are none."""
        self.all = rows
        self.empty = empty
        self.update_rows()

    def update_rows(self) -> None:
        """Sort and filter the rows again, keeping the cursor's row on the same screen line.

        A table that is scrolled to the top stays there, so new first rows come into view.
        """
        state = self.state
        rows = self.all.sorted_by(state.sort)
        for word in state.filter.casefold().split():
            excluded = word.startswith("-") and len(word) > 1
            part = word[1:] if excluded else word
            rows = [row for row in rows if (part in row.words) != excluded]
        self.listed = rows[::-1] if state.descending else rows
        if state.wanted and any(row.key == state.wanted for row in rows):
            state.cursor = state.wanted
            state.wanted = None
        keys = (index for index, row in enumerate(self.listed) if row.key == state.cursor)
        index = next(keys, self.index)
        if self._top:
            self._top += index - self.index
        self.move_to(index)

    def move_to(self, index: int) -> None:
        """Move the cursor to a listed row, clamped to the table."""
        self.index = max(0, min(index, len(self.listed) - 1))
        if self.listed:
            self.state.cursor = self.listed[self.index].key
        self.redraw()
        self.post_message(self.Changed())

    def move(self, by: int) -> None:
        """Move the cursor by some rows."""
        self.move_to(self.index + by)

    def filter(self, text: str) -> None:
        """List only the rows that contain every word, and no word that is written `-word`."""
        if text != self.state.filter:
            self.state.filter = text
            self.index = 0
            self.update_rows()

    def sort(self, name: str | None, descending: bool = False) -> None:
        """Sort by the named column, and move the cursor to the top."""
        self.state.sort = name
        self.state.descending = descending
        self.state.cursor = None
        self.index = 0
        self.update_rows()

    def sort_by_neighbour(self, step: int) -> None:
        """Sort by the next or the previous visible column."""
        names = [None, *(column.name for column, _, _ in self._spans)]
        position = names.index(self.state.sort) if self.state.sort in names else 0
        self.sort(names[(position + step) % len(names)])

    def toggle_marks(self, rows: Sequence[Row[T]]) -> None:
        """Mark these rows or, if all of them are marked, unmark them."""
        keys = {row.key for row in rows}
        marks = self.state.marks
        self.state.marks = marks - keys if keys <= marks else marks | keys
        self.move(0)

    def draw(self, width: int, height: int) -> list[Line]:
        """Draw the header, the visible rows and the scroll bar."""
        console = self.app.console
        if not self.listed:
            return render_centered(
                self.no_match if self.all.rows else self.empty, console, width, height
            )

        page = self.page
        count = len(self.listed)
        get_style = console.get_style
        top = min(max(self._top, self.index - page + 1), self.index, count - page)
        top = max(top, 0)
        self._top = top
        self._spans = self._fit(width - MARGIN)
        lines = self._heading_lines(width)
        thumb = max(page * page // count, 1)
        thumb_top = round(top / max(count - page, 1) * (page - thumb))
        for line, row in enumerate(self.listed[top : top + page]):
            style = NO_STYLE
            if top + line == self.index:
                style = get_style("cursor" if self.has_focus or not self.can_focus else "resting")
            lines.append(self._line(row.cells, row.key in self.state.marks, style, width))
            if count > page and thumb_top <= line < thumb_top + thumb:
                lines[-1].append(Segment("▐", get_style("faint")))
        return lines

    def _heading_lines(self, width: int) -> list[Line]:
        arrow = "▼" if self.state.descending else "▲"
        titles = tuple(
            Cell(column.title.upper() + arrow, "key", short=arrow if column.shortens else "")
            if column.name == self.state.sort
            else Cell(column.title.upper(), "heading", short=" " if column.shortens else "")
            for column in self.all.columns
        )
        return [self._line(titles, False, NO_STYLE, width)]

    def _cell_style(self, cell: Cell, index: int, row: Style) -> Style:
        if row and cell.style in ("muted", "faint"):
            return row
        return self.app.console.get_style(cell.style) + row

    def _line(self, cells: Sequence[Cell], marked: bool, style: Style, width: int) -> Line:
        get_style = self.app.console.get_style
        line = [Segment("● ", get_style("warn") + style) if marked else Segment("  ", style)]
        for column, index, column_width in self._spans:
            text = cells[index].text
            if cells[index].short and cell_len(text) > column_width:
                text = cells[index].short
            space = " " * (column_width - cell_len(text))
            if not space and cell_len(text) > column_width:
                text = shorten(text, column_width)
            text = space + text if column.right else text + space
            cell_style = self._cell_style(cells[index], index, style)
            gap = cell_style if cell_style.bgcolor == style.bgcolor else style  # fewer escape codes
            line += [Segment(text, cell_style), Segment(" " * GAP, gap)]
        return list(Segment.simplify(Segment.adjust_line_length(line, width - 1, style)))

    def _preferred_widths(self) -> dict[int, int]:
        """Return each column's preferred width, by its index. Empty columns are left out."""
        filled = zip(self.all.columns, self.all.widths, strict=True)
        return {
            index: max(content, len(column.title) + (column.name == self.state.sort))
            for index, (column, content) in enumerate(filled)
            if content
        }

    def _fit(self, width: int) -> list[tuple[Column[T], int, int]]:
        """Return each column that fits, with its index and width."""
        columns = self.all.columns
        widths = self._preferred_widths()

        def cut_to(widest: int) -> dict[int, int]:
            return {
                at: column_width if columns[at].right else min(column_width, widest)
                for at, column_width in widths.items()
            }

        def excess(widest: int) -> int:
            return sum(column_width + GAP for column_width in cut_to(widest).values()) - GAP - width

        for index in sorted(widths, key=lambda at: -(columns[at].optional or columns[at].shortens)):
            if columns[index].optional and excess(20) > 0:
                del widths[index]
            elif columns[index].shortens and excess(20) > 0:
                title = len(columns[index].title) if columns[index].right else 0
                widths[index] = max(self.all.short_widths[index], title)
        widest = next(
            (column_width for column_width in range(width, 1, -1) if excess(column_width) <= 0), 1
        )
        return [
            (columns[index], index, column_width) for index, column_width in cut_to(widest).items()
        ]

    def _column_at(self, x: int) -> int | None:
        edges = accumulate(column_width + GAP for _, _, column_width in self._spans)
        spans = zip(self._spans, edges, strict=True)
        return next((index for (_, index, _), edge in spans if x < edge + 2), None)

    def on_click(self, event: events.Click) -> None:
        """Sort by a header, jump with the scroll bar, or select, mark or open a row."""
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
        """Move to the next row."""
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        """Move to the previous row."""
        self.move(-1)

    def watch_has_focus(self, _has_focus: bool) -> None:
        """Redraw, because the cursor's style depends on the focus."""
        super().watch_has_focus(_has_focus)
        self.redraw()


def shorten(text: str, width: int) -> str:
    """Truncate text to `width` cells, keeping a final number or suffix that tells names apart."""
    ending = re.search(r"(\d{1,5}|-[a-z]{1,8})$", text, re.ASCII)
    tail = ending.group() if ending and width > max(8, len(ending.group()) + 3) else ""
    return set_cell_size(text, width - 1 - len(tail)) + "…" + tail
