"""The Textual application, which owns the pages, the session, the theme and the timers."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any, TypeVar, get_args

from textual import events
from textual.app import App
from textual.filter import LineFilter
from textual.screen import Screen

from meshwb.workbench.jobs.worker.launch import WorkerStatus, ensure_worker, worker_status
from meshwb.workbench.tui.background import LatestOnlyWorker, run_in_background
from meshwb.workbench.tui.filters import AsciiFilter, ControlCharacterFilter
from meshwb.workbench.tui.screens.page import Page
from meshwb.workbench.tui.session import PageName, ReportTopic, Session, Tab
from meshwb.workbench.tui.themes import COLOR_SCHEMES
from meshwb.workbench.tui.widgets.text_input import TextInput
from meshwb.workbench.workspace.sessions import load_session, save_session
from meshwb.workbench.workspace.store import Workspace

T = TypeVar("T")

POLL_SECONDS = 0.25
"""How often the current page looks for changes, and a changed session is saved."""
WORKER_POLL_SECONDS = 2
MAX_KEY_WAIT_SECONDS = 1
"""How long later keys wait for a text input to handle a character, in case it is closing."""

PAGE_CLASSES: dict[PageName, str] = {
    "library": "library:LibraryPage",
    "queue": "queue:QueuePage",
    "results": "results:ResultsPage",
    "models": "models:ModelsPage",
    "report": "report:ReportPage",
    "attack": "new_run:AttackPage",
    "audit": "new_run:AuditPage",
    "evaluate": "new_run:EvaluatePage",
    "train": "new_run:TrainPage",
    "imitate": "new_run:ImitatePage",
    "harden": "new_run:HardenPage",
    "result": "result:ResultPage",
    "cell": "cell:CellPage",
    "compare": "compare:ComparePage",
}
"""Each page's class. It is imported on first use, so the first frame waits for one page only."""


class Workbench(App[str]):
    """The terminal interface. It exits with the name of the next session to open, or None."""

    CSS_PATH = "styles.tcss"
    TITLE = "meshwb"
    ENABLE_COMMAND_PALETTE = False
    ESCAPE_TO_MINIMIZE = False
    ALLOW_SELECT = False

    def __init__(self, workspace: Workspace, session_name: str, only_ascii: bool = False) -> None:
        # Without `ansi_color`, Textual answers NO_COLOR with shades of grey.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self.HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]
        self.VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]
        self.animation_level = "none"
        self.scroll_sensitivity_y = 1
        self.workspace = workspace
        self.session_name = session_name
        self.session = Session.restore(load_session(workspace, session_name))
        self.worker: WorkerStatus | None = None
        self.set_class(only_ascii, "-ascii")
        self._line_filters: list[LineFilter] = [ControlCharacterFilter()]
        if only_ascii:
            self._line_filters.append(AsciiFilter())
        self._session_state: dict[str, Any] = {}
        self._save_lock = threading.RLock()  # a signal handler may save during a save
        self._last_error: str | None = None
        self._session_writer = LatestOnlyWorker(self, self.notify_error_once)
        self._status_reader = LatestOnlyWorker(self, self.notify_error_once)
        for scheme in COLOR_SCHEMES.values():
            self.register_theme(scheme.theme)
        self._apply_theme()
        for name in PAGE_CLASSES:
            self.add_mode(name, partial(self._make_page, name))

    def _make_page(self, name: PageName) -> Screen[None]:
        page: Page = resolve_name(f"meshwb.workbench.tui.screens.{PAGE_CLASSES[name]}")(self)
        return page

    async def on_mount(self) -> None:
        """Open the session's page and start the timers."""
        await self.action_go(self.session.page)
        self.set_interval(POLL_SECONDS, self._poll)
        self.set_interval(POLL_SECONDS, self._autosave)
        self.set_interval(WORKER_POLL_SECONDS, self._check_worker)
        self._check_worker()

    async def on_event(self, event: events.Event) -> None:
        """Dispatch an event as Textual does, but keep keys that are typed ahead in order.

        Textual runs priority bindings at once, and queues characters for the focused input. So
        `enter` could overtake the text before it, or reach a screen that is still being built.
        """
        is_key = isinstance(event, events.Key) and not event.is_forwarded
        while is_key and not self.screen.is_mounted and self.return_code is None:
            await asyncio.sleep(0)
        text_input = self.focused if is_key and isinstance(self.focused, TextInput) else None
        await super().on_event(event)
        if text_input and isinstance(event, events.Key) and event.is_printable:
            handled = asyncio.Event()
            if text_input.call_later(handled.set):
                with suppress(TimeoutError):
                    await asyncio.wait_for(handled.wait(), MAX_KEY_WAIT_SECONDS)

    def delay_update(self, delay: float = 0.05) -> None:
        """Do nothing, where Textual would hold back screen updates after a change of page.

        It resumes them with a timer, and drops a timer that is already due when it starts. On a
        busy machine, the screen would then never be updated again.
        """

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Return Textual's output filters, followed by meshwb's."""
        return [*super().get_line_filters(), *self._line_filters]

    async def action_go(self, page: PageName) -> None:
        """Switch to a page."""
        self.session.page = page
        for tab in get_args(Tab):
            if tab == page:
                self.session.tab = tab
        await self.switch_mode(page)

    async def action_open_tab(self, tab: Tab) -> None:
        """Switch to a tab. The report opens on the runs that the current page has selected."""
        if tab == "report" and (page := self._page) and (runs := page.runs_to_report):
            self.session.set_topic(ReportTopic(tuple(sorted(runs))))
        await self.action_go(tab)

    def action_toggle_theme(self) -> None:
        """Switch between the dark and the light theme."""
        self.session.theme = "light" if self.session.theme == "dark" else "dark"
        self.console.pop_theme()
        self._apply_theme()

    def _apply_theme(self) -> None:
        self.console.push_theme(
            COLOR_SCHEMES[self.session.theme].rich_theme(colour=not self.no_color)
        )
        self.theme = self.session.theme

    def run_task(self, work: Callable[[], T], done: Callable[[T], object] = lambda _: None) -> None:
        """Run `work` in the background, then reload the page and call `done` with the result.

        An exception is shown as an error notification.
        """

        def finish(value: T) -> object:
            self._check_worker()
            if page := self._page:
                page.reload()
            return done(value)

        run_in_background(self, work, finish, self.notify_error)

    def notify_info(self, message: str) -> None:
        """Show a short notification, as plain text."""
        self.clear_notifications()
        self.notify(message, markup=False, timeout=4)

    def notify_error(self, cause: str) -> None:
        """Show an error notification, as plain text."""
        self.clear_notifications()
        self.notify(cause, severity="error", markup=False, timeout=10)

    def notify_error_once(self, cause: str) -> None:
        """Show an error of a repeating task, unless it is the same as the last one."""
        if cause != self._last_error:
            self._last_error = cause
            self.notify_error(cause)

    def save_session(self) -> None:
        """Write the session to disk now."""
        self.snapshot_session()
        self.write_session()

    def snapshot_session(self) -> bool:
        """Serialise the session for `write_session`, and return whether it has changed."""
        previous = self._session_state
        self._session_state = self.session.model_dump(mode="json")
        return self._session_state != previous

    def write_session(self) -> None:
        """Write the latest snapshot of the session. Any thread may call this."""
        with self._save_lock:
            save_session(self.workspace, self.session_name, self._session_state)

    def _autosave(self) -> None:
        if self.snapshot_session():
            self._session_writer.run(self.write_session)

    @property
    def _page(self) -> Page | None:
        """The current page, or None while a dialog covers it or it is still being built."""
        screen = self.screen if self.is_running else None
        return screen if isinstance(screen, Page) and screen.is_mounted else None

    def _poll(self) -> None:
        if page := self._page:
            page.poll()

    def _check_worker(self) -> None:
        def read_status() -> WorkerStatus | None:
            ensure_worker(self.workspace)
            return worker_status(self.workspace)

        self._status_reader.run(read_status, partial(setattr, self, "worker"))
