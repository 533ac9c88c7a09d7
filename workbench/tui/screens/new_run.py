"""The forms that queue an attack, an audit, an evaluation or a training run."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from meshwb.workbench.jobs.actions import submit
from meshwb.workbench.planning.estimate import format_duration
from meshwb.workbench.planning.forms import Draft, FormField, draft_fields, form_fields
from meshwb.workbench.planning.plan import make_plan
from meshwb.workbench.planning.queueing import Plan
from meshwb.workbench.planning.values import Kind
from meshwb.workbench.tui.background import run_in_background
from meshwb.workbench.tui.scenes import files_scene
from meshwb.workbench.tui.screens.dialogs import copy_command
from meshwb.workbench.tui.screens.page import Page
from meshwb.workbench.tui.session import PageName, ReportTopic
from meshwb.workbench.tui.text import bullet_list, format_count, highlight_keys, shell_line
from meshwb.workbench.tui.widgets.form import Form
from meshwb.workbench.tui.widgets.mesh_view import MAX_TILES, MeshView
from meshwb.workbench.tui.widgets.pane import Pane, TextPane
from meshwb.workbench.workspace.library import SAMPLES, list_sources
from meshwb.workbench.workspace.store import Workspace

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench

MESHES_FIELD = FormField(
    name="meshes",
    title="Shapes",
    help="Files, folders, data sets or subsets such as samples/chair, separated by spaces.",
    default="",
    choices=(),
    advanced=False,
    sweeps=False,
)
MAX_LISTED_MESHES = 12
"""With more meshes than this, the field shows their number in place of their names."""


class FormPage(Page):
    """A form generated from a run's specification, with a live preview of its plan."""

    KIND: ClassVar[Kind]
    HEADING: ClassVar[str]
    TAKES_MESHES: ClassVar[bool] = False
    WHILE_TYPING = ("back", "help", "palette", "submit", "field", "choose", "copy", "reset")
    AUTO_FOCUS = "TextInput"

    def __init__(self, workbench: "Workbench") -> None:
        super().__init__(workbench)
        self._form = Form(self._store_form)
        self._about = TextPane(id="about")
        self._plan = TextPane("Plan", id="plan")
        self._unlisted_meshes: list[str] = []
        self._files: list[Path] = []
        self._view = MeshView(self.session)
        self._queueing = False
        self._preview = self.add_poller(
            lambda: self._files[: self._view.capacity] if self._view.size else [],
            lambda files: files_scene(files) if files else "",
            self._view.show,
            self._view.show,
            stamp=bool,
        )
        self._planner = self.add_poller(
            lambda: self._draft.model_copy(deep=True), self._read_plan, self._show_plan
        )

    def body(self) -> ComposeResult:
        """Lay out the form, the field's help and the plan beside a preview of the meshes."""
        with Horizontal():
            yield Vertical(Pane(self._form, title=self.HEADING), self._about, self._plan)
            yield Pane(self._view, title="Shapes", id="picture")

    @property
    def _draft(self) -> Draft:
        return self.session.draft(self.KIND)

    def on_screen_resume(self) -> None:
        """Fill the form from the session's draft."""
        self._fill()

    def _fill(self) -> None:
        draft = self._draft
        self._unlisted_meshes = draft.meshes if len(draft.meshes) > MAX_LISTED_MESHES else []
        meshes = (
            {MESHES_FIELD.name: shlex.join(draft.meshes)}
            if draft.meshes and not self._unlisted_meshes
            else {}
        )
        self._form.fill(draft.values | meshes, self.session.fields.get(self.KIND, ""))

    def _store_form(self) -> None:
        values = dict(self._form.values)
        self._draft.meshes = (
            _split_words(values.pop(MESHES_FIELD.name, "")) or self._unlisted_meshes
        )
        self._draft.values = values
        self.session.fields[self.KIND] = self._form.editing
        self._planner.refresh()
        self._show_field_help()

    def _read_plan(self, draft: Draft) -> tuple[Sequence[FormField], Plan]:
        fields = form_fields(self.workspace, draft)
        if self.TAKES_MESHES:
            names = tuple(source.name for source in list_sources(self.workspace))
            marked = (
                f"{len(self._unlisted_meshes):,} marked shapes" if self._unlisted_meshes else ""
            )
            fields = [replace(MESHES_FIELD, choices=names, default=marked), *fields]
        return fields, make_plan(self.workspace, _drop_unused_values(self.workspace, draft))

    def _show_plan(self, found: tuple[Sequence[FormField], Plan]) -> None:
        fields, plan = found
        self._form.show(fields, plan.errors)
        self._plan.show(_describe(plan, {field.name: field.title for field in fields}))
        self._show_field_help()
        if self.TAKES_MESHES:
            self._files = [entry.path for entry in plan.entries[:MAX_TILES]]
        self._preview.refresh()

    def _show_field_help(self) -> None:
        if field := self._form.field:
            choices = f"`← →` {', '.join(field.choices)}. " if field.choices else ""
            sweeps = "A comma-separated list queues a run for each value." if field.sweeps else ""
            self._about.label(field.title)
            self._about.show(Group(Text(field.help), highlight_keys(choices + sweeps)))

    def action_field(self, by: int) -> None:
        """Move to another field."""
        self._form.move(by)

    def action_choose(self, by: int) -> None:
        """Select a neighbouring choice or, in free text, let the key move the text cursor."""
        if not self._form.choose(by):
            raise SkipAction

    def action_reset(self) -> None:
        """Reset every setting to its default."""
        self._draft.values = {}
        self._fill()
        self._store_form()

    def action_copy(self) -> None:
        """Copy the equivalent command."""
        copy_command(self.app, _drop_unused_values(self.workspace, self._draft).command())

    def action_submit(self) -> None:
        """Queue the runs and show the queue, or move to the first invalid field."""
        if self._queueing:  # a second press does not queue it twice
            return
        self._queueing = True
        draft = self._draft.model_copy(deep=True)
        self.session.page = "queue"  # saved first, so that a hang-up never reopens a sent form
        self.workbench.snapshot_session()

        def queue() -> tuple[dict[str, str], list[int]]:
            self.workbench.write_session()
            plan = make_plan(self.workspace, _drop_unused_values(self.workspace, draft))
            return plan.errors, [] if plan.errors else submit(self.workspace, plan)

        def show_error(cause: str) -> None:
            self._queueing = False
            if self.app.current_mode == self.NAME:
                self.session.page = self.NAME
            self.workbench.notify_error(f"Not queued: {cause}")

        async def show_queue(outcome: tuple[dict[str, str], list[int]]) -> None:
            errors, runs = outcome
            if errors:
                name, cause = next(iter(errors.items()))
                self._form.edit(name)
                show_error(cause)
            else:
                await self.show_queued(runs)
                self._queueing = False

        run_in_background(self.workbench, queue, show_queue, show_error)

    async def show_queued(self, runs: Sequence[int]) -> None:
        """Show the runs that the form has just queued."""
        table = self.session.table("queue")
        table.wanted = str(runs[0])
        table.filter = ""
        await self.workbench.action_go("queue")


class AttackPage(FormPage):
    """The form for `meshwb attack`."""

    NAME: ClassVar[PageName] = "attack"
    KIND: ClassVar[Kind] = "attack"
    HEADING = "New attack"
    TAKES_MESHES = True

    def on_screen_resume(self) -> None:
        """Start with the sample meshes if none are chosen."""
        if not self._draft.meshes and "cases" not in self._draft.values:
            self._draft.meshes = [SAMPLES]


class AuditPage(AttackPage):
    """The form for `meshwb audit`."""

    NAME = KIND = "audit"
    HEADING = "New audit"

    async def show_queued(self, runs: Sequence[int]) -> None:
        """Show the audit's report, whose curve grows as the results arrive."""
        self.session.set_topic(ReportTopic(tuple(runs)))
        await self.workbench.action_go("report")


class EvaluatePage(FormPage):
    """The form for `meshwb evaluate`."""

    NAME = KIND = "evaluate"
    HEADING = "Evaluate a run's shapes"


class TrainPage(FormPage):
    """The form for `meshwb train`."""

    NAME = KIND = "train"
    HEADING = "Train a model"


class ImitatePage(FormPage):
    """The form for `meshwb imitate`."""

    NAME = KIND = "imitate"
    HEADING = "Train a surrogate (imitator)"


class HardenPage(FormPage):
    """The form for `meshwb harden`."""

    NAME = KIND = "harden"
    HEADING = "Harden a model by adversarial training"


def _split_words(text: str) -> list[str]:
    """Split text as a shell would. While a quote is still open, all of it is one word."""
    try:
        return shlex.split(text)
    except ValueError:
        return [text]


def _drop_unused_values(workspace: Workspace, draft: Draft) -> Draft:
    """Copy a draft without the values of other presets, which the form keeps for later."""
    fields = draft_fields(workspace, draft)
    values = {name: text for name, text in draft.values.items() if name in fields}
    return Draft(kind=draft.kind, meshes=draft.meshes, values=values)


def _describe(plan: Plan, titles: dict[str, str]) -> RenderableType:
    if plan.errors:
        summary = bullet_list(
            (f"{titles.get(k, k)}: {cause}" for k, cause in plan.errors.items()), "bad"
        )
    else:
        size = f" of {format_count(plan.meshes, 'shape', 'shapes')}" if plan.meshes else ""
        if plan.first:
            size += f", after training {format_count(len(plan.first), 'surrogate')}"
        time = (
            f"about {format_duration(max(plan.seconds, 1))}" if plan.seconds else "no estimate yet"
        )
        summary = Text.assemble(
            (f"{format_count(plan.jobs, 'run')}{size}", "bold"),
            (f" · {time} · ", "muted"),
            highlight_keys("`enter` queues"),
        )
    return Group(*filter(None, [bullet_list(plan.warnings), summary, shell_line(plan.command)]))
