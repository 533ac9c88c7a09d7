"""Titled boxes."""

from rich.console import RenderableType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.geometry import Region
from textual.widget import Widget

from meshwb.workbench.tui.widgets.canvas import Sheet


class Pane(Vertical):
    """A box whose title and footnote are plain text, never markup."""

    def __init__(self, *children: Widget, title: str = "", id: str | None = None) -> None:
        super().__init__(*children, id=id)
        self._labels = ("", "")
        self.label(title)

    def label(self, title: str, footnote: str = "") -> None:
        """Textual's own setters would send all that the box holds again, not just one edge."""
        before, self._labels = self._labels, (title, footnote)
        self._border_title = Content(title) if title else None
        self._border_subtitle = Content(footnote) if footnote else None
        width, height = self.outer_size
        for old, new, y in zip(before, self._labels, (-1, height - 2), strict=True):
            if new != old:
                self.refresh(Region(-1, y, width, 1))


class TextPane(Pane):
    """A box of text that scrolls."""

    def __init__(self, title: str = "", id: str | None = None) -> None:
        self._sheet = Sheet()
        self.scroller = VerticalScroll(self._sheet)
        super().__init__(self.scroller, title=title, id=id)

    def show(self, content: RenderableType) -> None:
        self._sheet.show(content)
