"""The page that compares runs: their settings, their metrics and their meshes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container

from meshwb.core.evaluation.budget import Budget
from meshwb.workbench.render.captions import run_titles
from meshwb.workbench.reports.summary import Summary, diff_settings, summarise
from meshwb.workbench.tui.cells import STATE_SYMBOLS, chamfer_cell, state_cell
from meshwb.workbench.tui.scenes import Shading, heat_scene, read_pair, with_clean
from meshwb.workbench.tui.screens.dialogs import copy_command
from meshwb.workbench.tui.screens.page import Page
from meshwb.workbench.tui.screens.viewer import ViewTarget
from meshwb.workbench.tui.session import ReportTopic
from meshwb.workbench.tui.text import key_value_table, sections
from meshwb.workbench.tui.widgets.mesh_view import MeshScene, MeshView
from meshwb.workbench.tui.widgets.pane import Pane, TextPane
from meshwb.workbench.tui.widgets.table import Cell, Column, Rows
from meshwb.workbench.tui.widgets.table_pane import TablePane
from meshwb.workbench.workspace.db.runs import Item, Run, get_run, list_items

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench

MeshAcrossRuns = tuple[Item, ...]
"""The same mesh's item in each of the compared runs."""
MAX_VALUE_LENGTH = 200
MAX_NAME_WIDTH = 23
MAIN_DISTORTIONS = {"chamfer": "CHAMFER", "l2": "L2", "bend": "BEND"}


class ComparePage(Page):
    """Shows the compared runs side by side, one mesh at a time."""

    NAME = "compare"
    PANES = ("picture", "metrics", "main")

    def __init__(self, workbench: "Workbench") -> None:
        super().__init__(workbench)
        self._metrics = TextPane("Metrics, and settings that differ", id="metrics")
        self._meshes: TablePane[MeshAcrossRuns] = TablePane(
            self.session.table("compare"), "Chamfer distance by shape", "main"
        )
        self._view = MeshView(self.session)
        self.add_poller(lambda: self.session.compared, self._read, self._show, self._fail)
        self._scenes = self.add_poller(
            lambda: (self._meshes.table.current, self.shading, self._view.capacity),
            lambda selection: _load_scene(*selection),
            self._view.show,
            self._view.show,
            stamp=bool,
        )

    def body(self) -> ComposeResult:
        """Lay out the metrics, the list of meshes and the picture."""
        yield Container(self._metrics, self._meshes, Pane(self._view, id="picture"), id="grid")

    def on_screen_resume(self) -> None:
        """Choose the layout for the number of runs."""
        self.set_class(len(self.session.compared) > 2, "-many")
        self.set_class(len(self.session.compared) > 3, "-four-or-more")

    @property
    def runs_to_report(self) -> Sequence[int]:
        """The compared runs."""
        return self.session.compared

    def _read(self, ids: tuple[int, ...]) -> tuple[RenderableType, Rows[MeshAcrossRuns]]:
        runs = [get_run(self.workspace, run) for run in ids]
        figures = [summarise(self.workspace, run) for run in ids]
        summaries = [dict(each.rows()) for each in figures]
        titles = dict.fromkeys(title for summary in summaries for title in summary)
        differing = diff_settings(*runs)
        in_all = set.intersection(*(set(run.spec.flat()) for run in runs))
        prominent = in_all.union(Budget.model_fields)

        def settings(shared: bool, style: str) -> list[tuple[str | Text, ...]]:
            return [
                tuple(Text(text[:MAX_VALUE_LENGTH] or "-", style) for text in (f"≠ {name}", *texts))
                for name, texts in differing.items()
                if (name in prominent) == shared
            ]

        table = key_value_table(
            [
                ("", *(Text(f"Run {run.id} · {run.name or run.title}", "key") for run in runs)),
                *(settings(True, "warn") if differing else [("Settings", *["same"] * len(runs))]),
                *((title, *(summary.get(title, "-") for summary in summaries)) for title in titles),
                *settings(False, "muted"),
            ]
        )
        items_by_run = [
            {item.name: item for item in list_items(self.workspace, run)} for run in ids
        ]
        names = [
            name for name in items_by_run[0] if all(name in by_name for by_name in items_by_run)
        ]
        columns: list[Column[MeshAcrossRuns]] = [Column("Shape", lambda items: Cell(items[0].name))]
        columns += [
            Column(f"#{run}", partial(_outcome_cell, index), right=True)
            for index, run in enumerate(ids)
        ]
        meshes = (tuple(by_name[name] for by_name in items_by_run) for name in names)
        content = sections(("", _tabulate_main_metrics(runs, figures)), ("", table))
        return content, Rows(columns, meshes, lambda items: items[0].name)

    def _show(self, found: tuple[RenderableType, Rows[MeshAcrossRuns]]) -> None:
        self._metrics.show(found[0])
        self._meshes.table.set_rows(found[1], "These runs have no shape in common.")

    def _fail(self, cause: str) -> None:
        self._metrics.show(cause)
        self._meshes.show_message(f"{cause}\n`esc` goes back.")

    def on_row_table_changed(self) -> None:
        """Draw the mesh under the cursor."""
        self._scenes.refresh()

    def view_target(self) -> ViewTarget | None:
        """Return the mesh under the cursor, in every run that has a result for it."""
        items = [item for item in self._meshes.table.current or () if item.folder]
        if not items:
            return None
        runs = [item.run for item in items]
        return ViewTarget([self.workspace.run_folder(run) for run in runs], runs, items[0].name)

    def action_metrics(self) -> None:
        """Enlarge or restore the pane of settings and metrics."""
        self.toggle_pane("metrics")

    def action_copy(self) -> None:
        """Copy the command that prints this comparison."""
        runs = self.session.compared
        copy_command(self.app, ReportTopic(runs).command("diff" if len(runs) == 2 else "report"))


def label_runs(runs: Sequence[Run]) -> list[str]:
    """Label each run by its name, or else by its attack and the words that set it apart."""
    words = [f"{run.title} {run.spec.budget_label} {run.victim}".split() for run in runs]
    shared = set.intersection(*map(set, words))
    return [
        run.name or " ".join([first, *(word for word in others if word not in shared)])
        for run, (first, *others) in zip(runs, words, strict=True)
    ]


def _tabulate_main_metrics(runs: Sequence[Run], summaries: Sequence[Summary]) -> Table:
    """Give each run one line, so that the numbers of all runs fit 80 columns without scrolling."""
    table = Table(box=None, pad_edge=False, header_style="heading")
    table.add_column("RUN", no_wrap=True, max_width=MAX_NAME_WIDTH)
    for title in ("FOOLED", "SUCCESS", *MAIN_DISTORTIONS.values()):
        table.add_column(title, justify="right", no_wrap=True)
    for run, label, summary in zip(runs, label_runs(runs), summaries, strict=True):
        medians = (summary.distortion.get(name) for name in MAIN_DISTORTIONS)
        table.add_row(
            Text.assemble((f"#{run.id} ", "key"), label),
            f"{summary.fooled}/{summary.fooled + summary.not_fooled}",
            Text(str(summary.success or "-")),
            *(f"{median.value:.2g}" if median else "-" for median in medians),
        )
    return table


def _outcome_cell(index: int, items: MeshAcrossRuns) -> Cell:
    item = items[index]
    if item.verdict is None:
        return state_cell(item.state)
    sign, style = STATE_SYMBOLS[item.state]
    chamfer = chamfer_cell(item)
    return Cell(f"{sign} {chamfer.text}", style, chamfer.number)


def _load_scene(items: MeshAcrossRuns | None, shading: Shading, room: int) -> MeshScene | str:
    if items is None:
        return ""
    read = {item.run: read_pair(item.folder) for item in items if item.folder}
    if not read:
        return "None of these runs has a result for this shape."
    results, pairs = zip(*read.values(), strict=True)
    captions = [
        Text.assemble(
            (f"#{run} ", "key"),
            result.prediction,
            ("" if title == f"run {run}" else f"\n{title}", "muted"),
        )
        for run, result, title in zip(read, results, run_titles(results), strict=True)
    ]
    scene = with_clean(heat_scene(pairs, shading, captions), pairs[0].clean, Text("clean", "muted"))
    if room <= len(pairs):  # no room for the clean mesh, though it still sets the scale
        return replace(scene, meshes=scene.meshes[1:], captions=scene.captions[1:])
    return scene
