"""The base class of all pages, with the actions for tables, meshes and panes."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, get_args

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Input

from meshwb.models.cards import Card
from meshwb.workbench.planning.values import Kind
from meshwb.workbench.render.raster import Camera
from meshwb.workbench.specs.attack import DEFAULT_VICTIM
from meshwb.workbench.tui import actions
from meshwb.workbench.tui.background import Poller
from meshwb.workbench.tui.cells import MODEL_COLUMNS
from meshwb.workbench.tui.scenes import Shading, next_map
from meshwb.workbench.tui.screens.dialogs import Notice, Picker
from meshwb.workbench.tui.screens.help import help_notice, palette
from meshwb.workbench.tui.screens.sessions import SessionPicker
from meshwb.workbench.tui.screens.viewer import ViewTarget, open_viewer, save_picture, view_options
from meshwb.workbench.tui.session import PageName
from meshwb.workbench.tui.text import highlight_keys, sections
from meshwb.workbench.tui.widgets.bars import Bar, TabBar, hint_buttons, key_button
from meshwb.workbench.tui.widgets.mesh_view import MeshScene, MeshView
from meshwb.workbench.tui.widgets.table import Rows
from meshwb.workbench.tui.widgets.table_pane import TablePane
from meshwb.workbench.viewer.request import ViewOptions
from meshwb.workbench.workspace.live import read_log
from meshwb.workbench.workspace.models import list_models
from meshwb.workbench.workspace.sessions import list_sessions

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench

T = TypeVar("T")
Selection = TypeVar("Selection")

NO_WORKER = "No worker is running. One starts when a run is queued, and exits when all are done."


class Page(Screen[None]):
    """A full screen. A subclass sets `NAME`, lays out its `body` and adds its pollers."""

    NAME: ClassVar[PageName]
    PANES: ClassVar[tuple[str, ...]] = ()
    """The ids of the panes that can be enlarged, in order."""
    WHILE_TYPING: ClassVar[tuple[str, ...]] = ("back", "cursor", "turn_page", "help", "palette")
    """The actions that still work in a text input, if their keys are not characters."""
    ALLOW_IN_MAXIMIZED_VIEW = "Bar, .-textual-system"
    AUTO_FOCUS = "#main RowTable"

    def __init__(self, workbench: "Workbench") -> None:
        super().__init__()
        self.workbench = workbench
        self.workspace = workbench.workspace
        self.session = workbench.session
        self._pollers: list[Poller[Any, Any]] = []
        self._tabs = TabBar()

    def __init_subclass__(cls) -> None:
        if "NAME" in vars(cls):
            cls.BINDINGS = actions.page_bindings(cls.NAME)
        super().__init_subclass__()

    def body(self) -> ComposeResult:
        """Lay out the widgets between the tab bar and the footer."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        """Lay out the tab bar, the body and the footer."""
        keys = Bar()
        back = [] if self.session.tab == self.NAME else [key_button("esc", "back", "back")]
        help_key = "f1" if self.NAME in get_args(Kind) else "?"
        keys.set_buttons(
            hint_buttons(actions.PAGES[self.NAME]), [*back, key_button(help_key, "help", "help")]
        )
        yield self._tabs
        yield from self.body()
        yield keys

    def add_poller(
        self,
        selection: Callable[[], Selection],
        read: Callable[[Selection], T],
        show: Callable[[T], object],
        failed: Callable[[str], object] | None = None,
        stamp: Callable[[Selection], Hashable] | None = None,
    ) -> Poller[Selection, T]:
        """Keep some data up to date while this page is shown; see `Poller` for the arguments.

        By default, the data is read again whenever the database changes.
        """
        stamp = stamp or (lambda _: self.workspace.revision())
        poller = Poller(self, selection, stamp, read, show, failed or self.workbench.notify_error)
        self._pollers.append(poller)
        return poller

    def poll(self) -> None:
        """Let each idle poller look for changes. The app calls this on a timer."""
        self._show_tabs()
        for poller in self._pollers:
            poller.poll()

    def reload(self) -> None:
        """Make every poller look for changes now."""
        self._show_tabs()
        for poller in self._pollers:
            poller.refresh()

    def _show_tabs(self) -> None:
        workbench = self.workbench
        self._tabs.show(
            self.session.tab, workbench.session_name, workbench.worker, workbench.size.width
        )

    def on_mount(self) -> None:
        """Enlarge the pane that the session left enlarged."""
        self.enlarge(self.session.enlarged.get(self.NAME))

    def on_screen_resume(self) -> None:
        """Catch up with what changed while another screen was shown."""
        for listing in self.query(TablePane):
            if listing.table.state.wanted:
                listing.apply_state()
        self.reload()

    async def on_row_table_opened(self) -> None:
        """Treat a double click as the `open` action."""
        await self.run_action("open")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Disable most actions while a text input has the focus."""
        return action in self.WHILE_TYPING or not isinstance(self.focused, Input)

    @property
    def runs_to_report(self) -> Sequence[int]:
        """The runs that the Report tab opens on from this page. With none, it keeps its topic."""
        return ()

    @property
    def listing(self) -> TablePane[Any]:
        """The table pane that has the focus, or else the main one."""
        for node in self.focused.ancestors if self.focused else ():
            if isinstance(node, TablePane):
                return node
        return self.main

    @property
    def main(self) -> TablePane[Any]:
        """The page's main table pane."""
        return self.query_one("#main", TablePane)

    def action_cursor(self, by: int) -> None:
        """Move the table's cursor, or scroll the focused text."""
        if isinstance(self.focused, VerticalScroll):
            self.focused.scroll_relative(y=by, animate=False)
        else:
            self.listing.table.move(by)

    def action_turn_page(self, by: int) -> None:
        """Move the cursor by whole pages."""
        self.action_cursor(by * max((self.focused or self).size.height - 1, 1))

    def action_jump(self, direction: int) -> None:
        """Move the cursor to the first (-1) or the last (1) row."""
        self.action_cursor(direction * 10**9)

    def action_step(self, by: int) -> None:
        """Move the main table's cursor, whichever pane has the focus."""
        self.main.table.move(by)

    def action_filter(self) -> None:
        """Start typing a filter for the table."""
        listing = self.listing
        if self.maximized is not listing:
            self.enlarge(None)
        listing.start_filter()

    def action_sort(self, step: int) -> None:
        """Sort the table by a neighbouring column."""
        self.listing.table.sort_by_neighbour(step)

    def action_reverse(self) -> None:
        """Reverse the table's order."""
        table = self.listing.table
        table.sort(table.state.sort, not table.state.descending)

    def action_mark(self) -> None:
        """Mark or unmark the current row, and move to the next."""
        table = self.main.table
        table.toggle_marks(table.listed[table.index : table.index + 1])
        table.move(1)

    def action_mark_all(self) -> None:
        """Mark or unmark all listed rows."""
        table = self.main.table
        table.toggle_marks(table.listed)

    def action_move_camera(self, turn: float, tilt: float, zoom: float) -> None:
        """Orbit the camera by degrees, and zoom by a factor."""
        self.query_one(MeshView).set_camera(self.session.camera.moved(turn, tilt, zoom))

    def action_reset_camera(self) -> None:
        """Return to the default camera."""
        self.query_one(MeshView).set_camera(Camera())

    def action_next_map(self) -> None:
        """Show the next heat map."""
        self.session.heat_map = next_map(self.query_one(MeshView).scene, self.session.heat_map)
        self.reload()

    def action_next_walk(self) -> None:
        """Show the next saved random walk, or none after the last."""
        scene = self.query_one(MeshView).scene
        if isinstance(scene, MeshScene) and scene.walks:
            self.session.walk = self.session.walk + 1 if self.session.walk < scene.walks else 0
            self.reload()
        else:
            self.workbench.notify_info(
                "This result has no random walks. The walk attack saves some."
            )

    @property
    def shading(self) -> Shading:
        """The heat map and the walk that the session draws on attacked meshes."""
        return Shading(self.session.heat_map, self.session.walk)

    def enlarge(self, pane: str | None) -> None:
        """Fill the page with one pane or, with None, show all panes."""
        if pane not in self.PANES and self.maximized is None:
            return
        self.session.enlarged[self.NAME] = pane
        self.maximized = self.query_one(f"#{pane}") if pane in self.PANES else None
        inside = (self.maximized or self.query_one("#main")).query("RowTable, VerticalScroll")
        self.set_focus(inside.first() if inside else None)

    def toggle_pane(self, pane: str) -> None:
        """Enlarge a pane, or restore it if it is enlarged."""
        self.enlarge(None if self.maximized and self.maximized.id == pane else pane)

    def action_enlarge(self) -> None:
        """Enlarge the next pane, or show all panes after the last."""
        order = [None, *self.PANES, None]
        self.enlarge(order[order.index(self.maximized.id if self.maximized else None) + 1])

    async def action_back(self) -> None:
        """Undo the first that applies: an enlarged pane, a filter, marks, or this page."""
        listing = self.listing if self.query(TablePane) else None
        if self.maximized and not isinstance(self.focused, Input):
            self.enlarge(None)
        elif listing and listing.filtering:
            listing.clear_filter()
        elif listing and listing.table.state.marks:
            listing.table.state.marks = frozenset()
            listing.table.move(0)
        else:
            await self.workbench.action_go(self.session.tab)

    async def action_new_attack(self) -> None:
        """Open the attack form."""
        await self.workbench.action_go("attack")

    async def action_new_audit(self) -> None:
        """Open the audit form."""
        await self.workbench.action_go("audit")

    async def open_attack_form(self, victim: str, **overrides: str) -> None:
        """Open the attack form for a victim, dropping any surrogate of the previous victim."""
        values = self.session.draft("attack").values
        if values.get("victim", DEFAULT_VICTIM) != victim:
            values.pop("imitator", None)
            values.pop("surrogate", None)
            values.pop("attack", None)
        values |= overrides
        if victim == DEFAULT_VICTIM:
            values.pop("victim", None)
        else:
            values["victim"] = victim
        await self.workbench.action_go("attack")

    def confirm(self, verb: str, question: str, work: Callable[[], object]) -> None:
        """Ask a question, and run `work` in the background if the user presses `y`."""
        proceed = partial(self.workbench.run_task, work)
        self.app.push_screen(Notice(verb.capitalize(), question, {"y": (verb, proceed)}))

    def pick_model(self, title: str, callback: Callable[[str], object]) -> None:
        """Let the user choose a model, and call `callback` with its name."""

        def pick(cards: list[Card]) -> None:
            rows = Rows(MODEL_COLUMNS, cards, lambda card: card.name)
            self.app.push_screen(Picker(title, rows, lambda card: callback(card.name)))

        self.workbench.run_task(partial(list_models, self.workspace), pick)

    def view_target(self) -> ViewTarget | None:
        """Return what the 3D viewer should open from this page, if anything."""
        return None

    def action_view(self) -> None:
        """Open the 3D viewer."""
        self._with_view_target(open_viewer)

    def action_picture(self) -> None:
        """Save a PNG rendered by the 3D viewer."""
        self._with_view_target(save_picture)

    def _with_view_target(
        self, action: Callable[["Workbench", ViewTarget, ViewOptions], None]
    ) -> None:
        if target := self.view_target():
            action(self.workbench, target, view_options(self.query_one(MeshView).scene))
        else:
            self.workbench.notify_info("There is no shape to view here yet.")

    def action_help(self) -> None:
        """Show this page's help."""
        self.app.push_screen(help_notice(self.NAME))

    def action_palette(self) -> None:
        """Show the command palette."""
        self.app.push_screen(
            palette(self.NAME, lambda chosen: self.app.run_action(chosen.call, self))
        )

    def action_sessions(self) -> None:
        """Show the list of sessions."""

        def pick(names: list[str]) -> None:
            self.app.push_screen(SessionPicker(self.workbench, names))

        self.workbench.run_task(partial(list_sessions, self.workspace), pick)

    def action_worker_log(self) -> None:
        """Show the worker's status and the end of its log."""

        def show(lines: list[str]) -> None:
            worker = self.workbench.worker
            state = f"Process {worker.pid} on {worker.host}." if worker else NO_WORKER
            log = Text("\n".join(lines[-40:]))
            self.app.push_screen(Notice("Worker", sections(("", highlight_keys(state)), ("", log))))

        self.workbench.run_task(partial(read_log, self.workspace, None), show)
