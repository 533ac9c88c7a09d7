"""One line to type in."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widgets import Input


class Entry(Input):
    """Acts and reports at once, not by message, so that keys typed ahead keep their order."""

    BINDINGS: ClassVar[list[BindingType]] = [
        replace(binding, priority=True) for binding in Binding.make_bindings(Input.BINDINGS)
    ]

    def __init__(
        self,
        value: str = "",
        placeholder: str = "",
        *,
        changed: Callable[[str], object] = lambda _: None,
        submitted: Callable[[], object] = lambda: None,
    ) -> None:
        self._on_change, self._on_submit = changed, submitted
        super().__init__(value, placeholder, compact=True)
        self.cursor_blink = False  # a blink would wake the link twice a second

    def watch_value(self, value: str) -> None:
        if self.is_mounted:
            self._on_change(value)

    async def action_submit(self) -> None:
        self._on_submit()
