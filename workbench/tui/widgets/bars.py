"""The tab bar above every page, and the footer of keys below it."""

from collections.abc import Sequence
from typing import get_args

from rich.filesize import decimal
from rich.text import Text
from textual import events

from meshwb.workbench.jobs.worker.launch import WorkerStatus
from meshwb.workbench.tui.actions import Action
from meshwb.workbench.tui.drawing.meshes import Line
from meshwb.workbench.tui.session import Tab
from meshwb.workbench.tui.widgets.canvas import Canvas
from meshwb.workbench.workspace.sessions import DEFAULT_SESSION

Button = tuple[Text, str]
"""A button's text, and the Textual action that a click runs."""


def _total_width(buttons: Sequence[Button]) -> int:
    return sum(text.cell_len for text, _ in buttons)


class Bar(Canvas):
    """One line of buttons. If space runs out, the last buttons on the left are dropped."""

    def __init__(self) -> None:
        super().__init__()
        self._sides: tuple[Sequence[Button], Sequence[Button]] = ((), ())
        self._placed: list[Button] = []

    def set_buttons(self, left: Sequence[Button], right: Sequence[Button]) -> None:
        """Replace the left-aligned and the right-aligned buttons."""
        self._sides = left, right
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        """Lay out the buttons that fit."""
        left, right = (list(side) for side in self._sides)
        while left and _total_width(left + right) > width:
            left.pop()
        spare = width - _total_width(left + right)
        self._placed = [*left, (Text(" " * spare), ""), *right]
        return [list(Text.assemble(*(text for text, _ in self._placed)).render(self.app.console))]

    async def on_click(self, event: events.Click) -> None:
        """Run the action of the clicked button."""
        edge = 0
        for text, action in self._placed:
            edge += text.cell_len
            if event.x < edge:
                if action:
                    self.app.call_later(self.app.run_action, action, self.screen)
                return


class TabBar(Bar):
    """The top line: the tabs, the session's name and the worker's status."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: object = None

    def show(self, current: Tab, session: str, worker: WorkerStatus | None, width: int) -> None:
        """Update the bar, if anything in it has changed."""
        if self._shown == (current, session, worker, width):
            return
        self._shown = (current, session, worker, width)
        tabs: list[Button] = [(Text(" meshwb ", "key"), "help")] if width >= 100 else []
        for number, tab in enumerate(get_args(Tab), 1):
            label = Text(f" {number} {tab.title()} ", "tab" if tab == current else "none")
            if tab != current:
                label.stylize("muted", 1, 2)
            tabs.append((label, f"app.open_tab('{tab}')"))
        name = Text("" if session == DEFAULT_SESSION else f"{session}  ", "violet")
        status = _describe(worker)
        room = max(width - _total_width(tabs), 1)
        status.truncate(room, overflow="ellipsis")
        name.truncate(max(room - status.cell_len, 1), overflow="ellipsis")
        right = [(name, "sessions")] if room > status.cell_len else []
        self.set_buttons(tabs, [*right, (status, "worker_log")])


def _describe(worker: WorkerStatus | None) -> Text:
    if worker is None:
        return Text("○ worker idle ", "muted")
    parts = ["cluster"] if worker.on_cluster else []
    parts += [
        f"{device} {decimal(used)}" if used and device != "cpu" else device
        for device, used in worker.devices.items()
    ]
    parts += [f"RAM {worker.memory / 1e9:.1f} GB"] if worker.memory else []
    return Text.assemble(("● ", "good"), (f"{' · '.join(parts) or 'worker starting'} ", "muted"))


def key_button(key: str, word: str, action: str) -> Button:
    """Make a footer button that shows a key and what it does."""
    return Text.assemble((f" {key} ", "key"), (f"{word} ", "muted")), action


def hint_buttons(actions: Sequence[Action]) -> list[Button]:
    """Make a footer button for each action that has a hint."""
    return [
        key_button(action.key_names[0].replace("→", "←→"), action.hint, action.call)
        for action in actions
        if action.hint
    ]
