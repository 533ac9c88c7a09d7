"""Modal dialogs: a notice, prompts, a short form and a searchable list."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from rich.console import RenderableType
from textual import events
from textual.actions import SkipAction
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from meshwb.workbench.planning.forms import FormField
from meshwb.workbench.tui.session import TableState
from meshwb.workbench.tui.text import highlight_keys, sections, shell_line
from meshwb.workbench.tui.widgets.bars import Bar, key_button
from meshwb.workbench.tui.widgets.canvas import RichCanvas
from meshwb.workbench.tui.widgets.form import Form
from meshwb.workbench.tui.widgets.pane import Pane, TextPane
from meshwb.workbench.tui.widgets.paths import PathSuggester
from meshwb.workbench.tui.widgets.table import Rows, RowTable
from meshwb.workbench.tui.widgets.text_input import TextInput

T = TypeVar("T")
Flags = Mapping[str, str]
"""Command-line values by flag name, without the dashes."""
Choices = Mapping[str, tuple[str, Callable[[], object]]]
"""For each key, its word in the footer and the function that it calls."""


class Dialog(ModalScreen[None]):
    """A modal screen with a footer of (key, word, action) buttons. `esc` closes it."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "close", priority=True)]

    def __init__(self, *buttons: tuple[str, str, str]) -> None:
        super().__init__()
        self.keys = Bar()
        self.keys.set_buttons(
            [key_button(*button) for button in buttons], [key_button("esc", "close", "close")]
        )

    def action_close(self) -> None:
        """Close the dialog without choosing anything."""
        if self.is_active:
            self.dismiss()

    def finish(self, callback: Callable[[], object]) -> None:
        """Close the dialog, and then call `callback`."""
        if self.is_active:
            self.dismiss()
            self.app.call_next(callback)

    def on_click(self, event: events.Click) -> None:
        """Close the dialog after a click outside it."""
        if event.widget is self:
            self.action_close()


class Notice(Dialog):
    """A dialog with text to read, and optional keys that act on it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,question_mark,f1", "close"),
        Binding("j", "scroll(1)"),
        Binding("k", "scroll(-1)"),
    ]

    def __init__(self, title: str, content: RenderableType, choices: Choices | None = None) -> None:
        self._choices = choices or {}
        super().__init__(
            *((key, word, f"choose('{key}')") for key, (word, _) in self._choices.items())
        )
        self._pane = TextPane(title)
        self._pane.show(content)

    def compose(self) -> ComposeResult:
        """Lay out the text above the footer."""
        with self._pane:
            yield self.keys

    def on_key(self, event: events.Key) -> None:
        """Run the choice that belongs to this key, if there is one."""
        if event.key in self._choices:
            event.stop()
            self.action_choose(event.key)

    def action_choose(self, key: str) -> None:
        """Close the dialog, and run the choice of this key."""
        self.finish(self._choices[key][1])

    def action_scroll(self, lines: int) -> None:
        """Scroll the text."""
        self._pane.scroller.scroll_relative(y=lines, animate=False)


def copy_command(app: App[Any], command: str) -> None:
    """Copy a command with OSC 52, which works over SSH, and show it in case that is disabled."""
    app.copy_to_clipboard(command)
    hint = "Copied to your terminal's clipboard. In tmux, this needs `set -g set-clipboard on`."
    shown = shell_line(command)
    app.push_screen(Notice("Command", sections(("", shown), ("", highlight_keys(hint)))))


class TextPrompt(Dialog):
    """A dialog that asks for one line of text."""

    BUTTONS: ClassVar[tuple[tuple[str, str, str], ...]] = (("enter", "accept", "accept"),)

    def __init__(
        self, title: str, hint: str, callback: Callable[[str], object], value: str = ""
    ) -> None:
        super().__init__(*self.BUTTONS)
        self._title = title
        self._callback = callback
        self._hint = RichCanvas()
        self._hint.show(highlight_keys(hint))
        self._entry = TextInput(value, submitted=self.action_accept)

    def compose(self) -> ComposeResult:
        """Lay out the hint, the input and the footer."""
        yield Pane(self._hint, self._entry, self.keys, title=self._title)

    def action_accept(self) -> None:
        """Hand the text to the callback."""
        self.finish(partial(self._callback, self._entry.value.strip()))


class PathPrompt(TextPrompt):
    """A dialog that asks for a path, with completion."""

    BUTTONS = (*TextPrompt.BUTTONS, ("→", "complete", ""))

    def on_mount(self) -> None:
        """Complete paths as they are typed."""
        self._entry.suggester = PathSuggester()

    def action_accept(self) -> None:
        """Hand the path to the callback, unless it is blank."""
        if self._entry.value.strip():
            super().action_accept()


def flag_field(
    flag: str, description: str, default: str = "", choices: Sequence[str] = (), unit: str = ""
) -> FormField:
    """Make the form field for a command-line flag."""
    title = flag.replace("-", " ").capitalize()
    if unit:
        title += f" ({unit})"
    return FormField(
        flag, title, description, default, tuple(choices), advanced=False, sweeps=False
    )


class FlagsDialog(Dialog):
    """A short form for the flags of a command. `fields` may depend on the values so far."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", priority=True),
        Binding("down,tab", "field(1)", priority=True),
        Binding("up,shift+tab", "field(-1)", priority=True),
        Binding("right", "choose(1)", priority=True),
        Binding("left", "choose(-1)", priority=True),
        Binding("ctrl+y", "copy", priority=True),
    ]

    def __init__(
        self,
        title: str,
        fields: Callable[[Flags], Sequence[FormField]],
        command: str,
        callback: Callable[[Flags], object],
    ) -> None:
        super().__init__(
            ("enter", "accept", "accept"),
            ("↓", "next", "field(1)"),
            ("←→", "choose", "choose(1)"),
            ("^y", "copy", "copy"),
        )
        self._title = title
        self._fields = fields
        self._command = command
        self._callback = callback
        self._form = Form(self._update)
        self._command_view = RichCanvas()

    def compose(self) -> ComposeResult:
        """Lay out the form, its command line and the footer."""
        yield Pane(self._form, self._command_view, self.keys, title=self._title)

    def on_mount(self) -> None:
        """Show the fields with their defaults."""
        self._update()

    @property
    def _values(self) -> dict[str, str]:
        typed = self._form.values
        return {f.name: typed.get(f.name, "").strip() or f.default for f in self._fields(typed)}

    @property
    def _command_line(self) -> str:
        given = ((f"--{flag}", text) for flag, text in self._values.items() if text)
        return " ".join([self._command, *map(shlex.join, given)])

    def _update(self) -> None:
        self._form.show(self._fields(self._form.values), {})
        self._command_view.show(shell_line(self._command_line))

    def action_field(self, by: int) -> None:
        """Move to another field."""
        self._form.move(by)

    def action_choose(self, by: int) -> None:
        """Select a neighbouring choice or, in free text, let the key move the text cursor."""
        if not self._form.choose(by):
            raise SkipAction

    def action_copy(self) -> None:
        """Copy the equivalent command."""
        copy_command(self.app, self._command_line)

    def action_accept(self) -> None:
        """Hand the values to the callback."""
        self.finish(partial(self._callback, self._values))


class Picker(Dialog, Generic[T]):
    """A dialog for choosing from a list, which is filtered as the user types."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,tab", "cursor(1)", priority=True),
        Binding("up,shift+tab", "cursor(-1)", priority=True),
        Binding("pagedown", "cursor(10)"),
        Binding("pageup", "cursor(-10)"),
    ]

    def __init__(
        self,
        title: str,
        rows: Rows[T],
        callback: Callable[[T], object],
        buttons: Sequence[tuple[str, str, str]] = (),
    ) -> None:
        super().__init__(("enter", "choose", "accept"), *buttons)
        self._title = title
        self._rows = rows
        self._callback = callback
        self.entry = TextInput(
            "", "type to search", changed=self.narrow, submitted=self.action_accept
        )
        self.table: RowTable[T] = RowTable(TableState())
        self.table.can_focus = False
        self.table.no_match = "Nothing matches."

    def compose(self) -> ComposeResult:
        """Lay out the search line, the list and the footer."""
        yield Pane(self.entry, self.table, self.keys, title=self._title)

    def on_mount(self) -> None:
        """Fill the list."""
        self.table.set_rows(self._rows, "There is nothing to choose from.")

    def narrow(self, typed: str) -> None:
        """Filter the list, and move the cursor to the first match."""
        self.table.state.cursor = None
        self.table.filter(typed)

    def on_row_table_opened(self) -> None:
        """Choose the double-clicked row."""
        self.action_accept()

    def action_cursor(self, by: int) -> None:
        """Move the cursor by some rows."""
        self.table.move(by)

    def action_accept(self) -> None:
        """Hand the item under the cursor to the callback."""
        if (item := self.table.current) is not None:
            self.finish(lambda: self._callback(item))
