"""Widgets that draw whole lines, and send the terminal only the lines that changed."""

import time
from itertools import zip_longest

from rich.console import RenderableType
from rich.segment import Segment
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from meshwb.workbench.tui.drawing.meshes import Line

BYTES_A_SECOND = 8000
"""What one widget's live updates may cost the link. Two such widgets show at most."""
ESCAPE_BYTES = 38
"""At most, for the colours of one segment. A line has two more: its margin and its position."""


def _opaque(part: Segment) -> bool:
    """Whether a segment has both its colours. A mesh has too many to combine with any others."""
    return bool(part.style and part.style.color and part.style.bgcolor)


class Canvas(Widget):
    """Subclasses say what to `draw`, and call `redraw` when that changes."""

    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.auto_links = False
        self._lines: list[Line] = []
        self._clear_at = 0.0

    def draw(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def redraw(self) -> None:
        if self.size.area:
            self.paint(self.draw(*self.size))

    def paint(self, lines: list[Line]) -> None:
        self._clear_at = 0  # only the latest drawing is owed, however fast keys asked for others
        pairs = enumerate(zip_longest(lines, self._lines))
        changed = [Region(0, y, self.size.width, 1) for y, (new, old) in pairs if new != old]
        self._lines = lines
        if changed:
            self.refresh(*changed)

    @property
    def congested(self) -> bool:
        """Whether it has drawn more than its share of late. Live updates then wait."""
        return time.monotonic() < self._clear_at

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else []
        style = self.rich_style
        parts = [part if _opaque(part) else Segment(part.text, style + part.style) for part in line]
        strip = Strip(parts).adjust_cell_length(self.size.width, style)
        size = len(strip.text.encode(errors="replace")) + ESCAPE_BYTES * (len(strip) + 2)
        self._clear_at = max(self._clear_at, time.monotonic()) + size / BYTES_A_SECOND
        return strip

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.redraw())

    def on_resize(self) -> None:
        self.redraw()


class Sheet(Canvas):
    """Shows a Rich renderable. With `height: auto` it grows to fit; otherwise it offers its own."""

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._content: RenderableType = ""

    def show(self, content: RenderableType) -> None:
        self._content = content
        self.redraw()

    @property
    def _grows(self) -> bool:
        return self.styles.height is not None and self.styles.height.is_auto

    def draw(self, width: int, height: int) -> list[Line]:
        console = self.app.console
        options = console.options.update(
            width=width, height=None if self._grows else height, markup=False, highlight=False
        )
        lines = console.render_lines(self._content, options, pad=False)
        return [list(Segment.simplify(line)) for line in lines] or [[]]

    def paint(self, lines: list[Line]) -> None:
        if self._grows and len(lines) != len(self._lines):
            self.refresh(layout=True)
        super().paint(lines)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        if width == self.size.width and self._lines:
            return len(self._lines)
        return len(self.draw(width, 0))
