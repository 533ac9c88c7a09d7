"""Two runs side by side: the settings that differ, their figures, and each mesh under both."""

from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container

from meshwb.workbench.jobs.queue import Item, get_run, list_items
from meshwb.workbench.jobs.summary import differences, summarise
from meshwb.workbench.tui.cells import SIGNS, chamfer_cell, state_cell
from meshwb.workbench.tui.scenes import heat_scene, read_pair, with_clean
from meshwb.workbench.tui.screens.dialogs import copy_command
from meshwb.workbench.tui.screens.page import Page
from meshwb.workbench.tui.text import facts
from meshwb.workbench.tui.widgets.listing import Listing
from meshwb.workbench.tui.widgets.mesh_view import TILE, MeshView, Scene
from meshwb.workbench.tui.widgets.pane import Pane, TextPane
from meshwb.workbench.tui.widgets.table import Cell, Column, Rows

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench

Both = tuple[Item, Item]
"""One mesh in the first run and in the second."""
LONGEST_VALUE = 200


class ComparePage(Page):
    NAME = "compare"
    PANES = ("picture", "figures", "main")

    def __init__(self, bench: "Workbench") -> None:
        super().__init__(bench)
        self._figures = TextPane("Differing settings, and figures", id="figures")
        self._meshes: Listing[Both] = Listing(
            self.session.table("compare"), "Chamfer by mesh", "main"
        )
        self._view = MeshView(self.session)
        self.feed(lambda: self.session.compared, self._read, self._show, self._fail)
        self._scenes = self.feed(
            lambda: (self._meshes.table.current, self.session.heat_map, self._view.size.width),
            lambda subject: _scene(*subject),
            self._view.show,
            self._view.show,
            stamp=bool,
        )

    def body(self) -> ComposeResult:
        yield Container(self._figures, self._meshes, Pane(self._view, id="picture"), id="grid")

    def _read(self, ids: tuple[int, int]) -> tuple[RenderableType, Rows[Both]]:
        first, second = (get_run(self.workspace, run) for run in ids)
        ours, theirs = (dict(summarise(self.workspace, run).rows()) for run in ids)
        differing = differences(first, second)

        def settings(in_both: bool, tone: str) -> list[tuple[str | Text, ...]]:
            return [
                tuple(Text(text[:LONGEST_VALUE] or "-", tone) for text in (f"≠ {name}", *pair))
                for name, pair in differing.items()
                if (name in first.spec.flat().keys() & second.spec.flat().keys()) == in_both
            ]

        figures = facts(
            [
                ("", *(Text(f"Run {run.id} · {run.title}", "key") for run in (first, second))),
                *(settings(True, "warn") if differing else [("Settings", "same", "same")]),
                *((title, ours.get(title, "-"), theirs.get(title, "-")) for title in ours | theirs),
                *settings(False, "muted"),
            ]
        )
        left, right = (list_items(self.workspace, run) for run in ids)
        others = {item.name: item for item in right}
        both = [(item, others[item.name]) for item in left if item.name in others]
        columns: list[Column[Both]] = [
            Column("Mesh", lambda pair: Cell(pair[0].name)),
            Column(f"#{first.id}", lambda pair: _outcome(pair[0]), right=True),
            Column(f"#{second.id}", lambda pair: _outcome(pair[1]), right=True),
        ]
        return figures, Rows(columns, both, lambda pair: pair[0].name)

    def _show(self, found: tuple[RenderableType, Rows[Both]]) -> None:
        self._figures.show(found[0])
        self._meshes.table.set_rows(found[1], "These runs have no mesh in common.")

    def _fail(self, cause: str) -> None:
        self._figures.show(cause)
        self._meshes.say("`esc` goes back.")

    def on_table_changed(self) -> None:
        self._scenes.refresh()

    def action_copy(self) -> None:
        copy_command(self.app, "meshwb diff {} {}".format(*self.session.compared))


def _outcome(item: Item) -> Cell:
    if item.verdict is None:
        return state_cell(item.state)
    (sign, tone), chamfer = SIGNS[item.state], chamfer_cell(item)
    return Cell(f"{sign} {chamfer.text}", tone, chamfer.number)


def _scene(both: Both | None, heat_map: str, width: int) -> Scene | str:
    if both is None:
        return ""
    pairs = [read_pair(item.folder)[1] for item in both if item.folder]
    if not pairs:
        return "Neither run has a result for this mesh."
    captions = [
        Text.assemble((f"#{item.run} ", "key"), str(item.prediction))
        for item in both
        if item.folder
    ]
    scene = with_clean(
        heat_scene(pairs, heat_map, captions), pairs[0].clean, Text("clean", "muted")
    )
    if width < 3 * TILE[0]:  # no room for the clean mesh, though it still sets the scale
        return replace(scene, figures=scene.figures[1:], captions=scene.captions[1:])
    return scene
