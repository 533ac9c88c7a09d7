"""The end of a log."""

from collections.abc import Sequence

from rich.text import Text

from meshwb.workbench.tui.widgets.pane import TextPane

TIME = r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


class LogPane(TextPane):
    """Keeps to the newest line, until the user scrolls away from it."""

    def __init__(self, id: str) -> None:
        super().__init__("Log", id)
        self._shown: Sequence[str] | None = None

    def on_mount(self) -> None:
        self.scroller.anchor()

    def show_lines(self, lines: Sequence[str]) -> None:
        if lines != self._shown:
            self._shown = lines
            text = Text("\n".join(lines)) if lines else Text("Nothing yet.", "muted")
            text.highlight_regex(TIME, "muted")
            self.show(text)
