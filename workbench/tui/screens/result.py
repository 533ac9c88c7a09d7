"""One run, mesh by mesh: the verdict beside its cost, both shapes, and where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from meshwb.core.evaluation.verdict import SUBTLE_CHAMFER, Distortion, figure
from meshwb.workbench.jobs.estimate import duration
from meshwb.workbench.jobs.queue import Item, Run, get_run, list_items
from meshwb.workbench.tui.cells import SIGNS, chamfer_cell, state_cell
from meshwb.workbench.tui.scenes import heat_scene, read_pair, with_clean
from meshwb.workbench.tui.screens.runs import RunPage
from meshwb.workbench.tui.text import facts, from_home, meter, notes, one_line, sections, shell_line
from meshwb.workbench.tui.widgets.canvas import Sheet
from meshwb.workbench.tui.widgets.listing import Listing
from meshwb.workbench.tui.widgets.mesh_view import MeshView, Scene
from meshwb.workbench.tui.widgets.pane import Pane, TextPane
from meshwb.workbench.tui.widgets.table import Cell, Column, Rows
from meshwb.workbench.viewer.captions import verdict
from meshwb.workbench.workspace.results import Result

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench

COLUMNS: tuple[Column[Item], ...] = (
    Column("Mesh", lambda item: Cell(item.name)),
    Column("Verdict", lambda item: state_cell(item.state)),
    Column("Called", lambda item: Cell(item.prediction or ""), optional=2),
    Column("Chamfer", chamfer_cell, right=True, optional=1),
)
CLASSES_SHOWN = 5
DIGEST = 12
"""Hexadecimal digits shown of a hash."""


@dataclass(frozen=True)
class Details:
    banner: Text
    scene: Scene | str
    classes: RenderableType = ""
    cost: RenderableType = ""
    provenance: RenderableType = ""


class ResultPage(RunPage):
    NAME = "result"
    PANES = ("picture", "main", "provenance")

    def __init__(self, bench: "Workbench") -> None:
        super().__init__(bench)
        self._run: Run | None = None
        self._items: Listing[Item] = Listing(self.session.table("result"), "", "main", snug=True)
        self._banner, self._view = Sheet(id="banner"), MeshView(self.session)
        self._chances = TextPane(id="classes")
        self._chances.label("Class probabilities", "✓ label  ◎ target")
        self._cost = TextPane("Cost", id="cost")
        self._provenance = TextPane("Provenance", id="provenance")
        self.feed(lambda: self.session.inspected, self._read_run, self._show_run, self._fail)
        self._details = self.feed(
            lambda: (self._items.table.current, self.session.heat_map),
            lambda subject: _details(*subject),
            self._show_details,
            lambda cause: self._show_details(Details(Text(" ! Cannot be shown", "bad"), cause)),
            stamp=bool,
        )

    def body(self) -> ComposeResult:
        yield self._banner
        with Horizontal():
            yield Vertical(self._items, self._cost, self._provenance, id="left")
            yield Vertical(Pane(self._view, id="picture"), self._chances)

    @property
    def run(self) -> Run | None:
        return self._run

    @property
    def runs(self) -> Sequence[Run]:
        return [self._run] if self._run else []

    @property
    def mesh_name(self) -> str | None:
        item = self._items.table.current
        return item.name if item and item.folder else None

    def on_screen_resume(self) -> None:
        if self._run and self._run.id != self.session.inspected:
            self._run = None
            self._items.adopt(self.session.table("result"))

    def _read_run(self, run_id: int) -> tuple[Run, Rows[Item]]:
        run = get_run(self.workspace, run_id)
        return run, Rows(COLUMNS, list_items(self.workspace, run_id), lambda item: item.name)

    def _show_run(self, found: tuple[Run, Rows[Item]]) -> None:
        self._run, rows = found
        self._items.title = f"Run {self._run.id} · {self._run.title}"
        self._items.table.set_rows(rows, "This run has no meshes.")

    def _fail(self, cause: str) -> None:
        self._run = None
        self._items.say(cause)

    def on_table_changed(self) -> None:
        self._details.refresh()

    def _show_details(self, details: Details) -> None:
        self._banner.show(details.banner)
        self._view.show(details.scene)
        self._chances.show(details.classes)
        self._cost.show(details.cost)
        self._provenance.show(details.provenance)

    async def action_open(self) -> None:
        self.action_view()

    def action_provenance(self) -> None:
        self.toggle_pane("provenance")


def _details(item: Item | None, heat_map: str) -> Details:
    if item is None:
        return Details(Text(), "`esc` goes back.")
    sign, tone = SIGNS[item.state]
    if item.folder is None:
        banner = one_line((f" {sign} {item.state.upper()}  ", tone), (item.name, "bold"))
        waiting = "No verdict yet. `2` shows the queue."
        return Details(banner, f"{item.cause}\n\n`r` tries it again." if item.cause else waiting)

    result, pair = read_pair(item.folder)
    word, counts = verdict(result)
    cost = result.verdict.distortion
    excesses = _excesses(cost).values()
    banner = one_line(
        (f" {sign} ", tone),
        Text.assemble((word.upper(), "bold"), style=tone),
        (f"  {item.name}", "bold"),
        (f"  ! {', '.join(excesses)}" if excesses else "", "warn"),
        (f" · {counts} · ", "muted"),
        f"Chamfer {cost.chamfer:.2g}",
    )
    before = Text.assemble(("clean ", "muted"), result.clean_prediction)
    after = Text.assemble(("attacked ", "muted"), (result.prediction, tone))
    scene = with_clean(heat_scene([pair], heat_map, [after]), pair.clean, before)
    return Details(banner, scene, _classes(result), _cost(result), _provenance(result))


def _classes(result: Result) -> RenderableType:
    """The label, the target, and the likeliest of the others."""
    before, after = result.clean_probabilities, result.verdict.probabilities
    likeliest = [result.classes[index] for index in np.argsort(-np.maximum(before, after))]
    named = [name for name in (result.label, result.target) if name in result.classes]
    grid = Table.grid(padding=(0, 1))
    grid.add_column(max_width=16, no_wrap=True)
    grid.add_row("", Text("before", "heading"), Text("after", "heading"))
    for name in list(dict.fromkeys([*named, *likeliest]))[:CLASSES_SHOWN]:
        index = result.classes.index(name)
        role = {result.target: " ◎", result.label: " ✓"}.get(name, "")
        bars = (
            Text.assemble(f"{shares[index]:4.0%} ", meter(shares[index], 7, tone), no_wrap=True)
            for shares, tone in ((before, "muted"), (after, "accent"))
        )
        grid.add_row(one_line(str(name), (role, "muted")), *bars)
    return grid


def _excesses(cost: Distortion) -> dict[str, str]:
    """What keeps a result from being subtle, by the figure at fault."""
    crossings = {"crossings": "crosses itself"} if cost.crossings else {}
    return crossings | ({"chamfer": "not subtle"} if cost.chamfer > SUBTLE_CHAMFER else {})


def _cost(result: Result) -> RenderableType:
    cost = result.verdict.distortion
    shown = {name: Text(figure(value)) for name, value in cost}
    shown["crossings"] = Text(f"{cost.clean_crossings:,} → {cost.crossings:,}")
    for name in _excesses(cost):
        shown[name].append(" !", "warn")
    del shown["clean_crossings"]
    return sections(
        ("", facts((Distortion.model_fields[name].title or name, shown[name]) for name in shown)),
        ("", notes(result.notes)),
        ("Prepared", notes(result.changes, "none", "·")),
    )


def _provenance(result: Result) -> RenderableType:
    origin = result.provenance
    rows = [
        ("Victim", f"{origin.victim}, sha256 {origin.victim_digest[:DIGEST]}"),
        ("Mesh", f"{from_home(result.source)}, sha256 {origin.mesh_digest[:DIGEST]}"),
        ("Label", result.label + ("" if result.labelled else ", the clean prediction")),
        ("Seed", str(origin.seed)),
        ("Ran", f"{origin.created} on {origin.device}, {duration(result.seconds)}"),
        ("Versions", ", ".join(f"{name} {number}" for name, number in origin.versions.items())),
    ]
    settings = [(name, str(value)) for name, value in origin.spec.get("settings", {}).items()]
    return sections(
        ("", facts(rows)),
        ("Command", shell_line(origin.command)),
        ("Settings", facts(settings) if settings else None),
    )
