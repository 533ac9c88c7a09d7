"""Switching between named sessions."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual.binding import Binding, BindingType

from meshwb.workbench.tui.screens.dialogs import Notice, Picker
from meshwb.workbench.tui.widgets.table import Cell, Column, Rows
from meshwb.workbench.workspace.sessions import delete_session, save_session

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench


class SessionPicker(Picker[str]):
    """Lists the saved sessions, and under them the name that is being typed."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+d", "delete", priority=True)]

    def __init__(self, bench: "Workbench", names: Sequence[str]) -> None:
        self._bench, self._names = bench, names
        super().__init__("Sessions", self._list(""), self._open, [("^d", "delete", "delete")])
        self.entry.placeholder = "type to find a session, or to name a new one"

    def _list(self, typed: str) -> Rows[str]:
        def note(name: str) -> Cell:
            if name not in self._names:
                return Cell("new: starts as a copy of this one", "good")
            return Cell("open here" * (name == self._bench.session_name), "muted")

        names = dict.fromkeys([*self._names, *[typed] * bool(typed)])
        return Rows([Column("Session", Cell), Column("", note)], names, str)

    def narrow(self, typed: str) -> None:
        self.table.set_rows(self._list(typed.strip()), "")
        super().narrow(typed)

    def _open(self, name: str) -> None:
        bench = self._bench
        if name in self._names:
            bench.exit(name)
        else:
            state = bench.session.model_dump(mode="json")
            copy = partial(save_session, bench.workspace, name, state)
            bench.attempt(copy, lambda _: bench.exit(name))

    def action_delete(self) -> None:
        bench, name = self._bench, self.table.current
        if name == bench.session_name:
            bench.tell("This session is open: switch to another one first.")
        elif name is not None and name in self._names:
            delete = partial(bench.attempt, partial(delete_session, bench.workspace, name))
            question = Notice("Delete", f"Delete the session {name}?", {"y": ("delete", delete)})
            self.finish(partial(bench.push_screen, question))
