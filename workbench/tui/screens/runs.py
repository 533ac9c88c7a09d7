"""What can be done to runs, from every page that shows them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from meshwb.workbench.jobs import actions as queue
from meshwb.workbench.jobs.forms import clone, command_of
from meshwb.workbench.jobs.queue import Run
from meshwb.workbench.tui.screens.dialogs import Prompt, copy_command
from meshwb.workbench.tui.screens.page import Page
from meshwb.workbench.tui.screens.viewer import Sight
from meshwb.workbench.tui.text import count
from meshwb.workbench.workspace.store import Workspace

JUDGED = ("attack", "evaluate")
"""The kinds of run that leave verdicts."""
NO_RUNS = "No runs yet.\nPress `n` to set up an attack, then `enter` to queue it."


class RunPage(Page):
    """By default, the run under the cursor of the main list; and the marked ones, if any."""

    @property
    def run(self) -> Run | None:
        run: Run | None = self.main.table.current
        return run

    @property
    def runs(self) -> Sequence[Run]:
        return self.main.table.chosen

    @property
    def mesh_name(self) -> str | None:
        """The result to start at, here and in the viewer."""
        return None

    def sight(self) -> Sight | None:
        if (run := self.run) is None or run.kind not in JUDGED or not run.completed:
            return None
        return Sight(self.workspace.run_folder(run.id), run.id, self.mesh_name)

    def for_each(
        self, runs: Sequence[Run], act: Callable[[Workspace, int], object]
    ) -> Callable[[], object]:
        return lambda: [act(self.workspace, run.id) for run in runs]

    async def action_open(self) -> None:
        if (run := self.run) is None:
            return
        if run.kind == "train":
            self.session.table("models").wanted = run.victim
            await self.bench.action_go("models")
        elif run.kind == "prepare":
            self.toggle_pane("log")
        else:
            table = self.session.table("result")
            if run.id != self.session.inspected:
                table.cursor, table.filter = None, ""
            self.session.inspected, table.wanted = run.id, self.mesh_name
            await self.bench.action_go("result")

    async def action_clone(self) -> None:
        if (run := self.run) is None:
            return
        if (kind := run.spec.kind) != "attack" and kind != "train":
            self.bench.tell("Only attacks and trainings can be cloned.")
            return
        self.session.drafts[kind] = clone(self.workspace, run)
        await self.bench.action_go(kind)

    def action_copy(self) -> None:
        if run := self.run:
            copy_command(self.app, command_of(run.spec))

    async def action_compare(self) -> None:
        runs = {run.id for run in self.main.table.marked}
        if len(runs) == 1 and self.run:
            runs.add(self.run.id)
        if len(runs) != 2:
            self.bench.tell("Mark two runs with space, then press d.")
            return
        self.session.compared = min(runs), max(runs)
        await self.bench.action_go("compare")

    def action_retry(self) -> None:
        runs = self.runs

        def retry() -> int:
            return sum(queue.retry(self.workspace, run.id) for run in runs)

        def report(left: int) -> None:
            self.bench.tell(f"{left:,} queued again." if left else "There is nothing to retry.")

        self.bench.attempt(retry, report)

    def action_delete(self) -> None:
        if runs := self.runs:
            question = f"Delete {named(runs)}, with all results? This cannot be undone."
            self.confirm("delete", question, self.for_each(runs, queue.delete))

    def action_export(self) -> None:
        if (run := self.run) is None:
            return

        def export(folder: str) -> None:
            self.bench.attempt(
                lambda: queue.export_meshes(self.workspace, run, Path(folder).expanduser()),
                lambda total: self.bench.tell(
                    f"Wrote {count(total, 'mesh', 'meshes')} to {folder}"
                ),
            )

        advice = "A folder for the attacked meshes, as OBJ files."
        self.app.push_screen(Prompt(f"Export run {run.id}", advice, export, f"run-{run.id}"))

    def action_evaluate(self) -> None:
        def evaluate(run: Run, victim: str) -> None:
            self.bench.attempt(
                partial(queue.evaluate, self.workspace, run.id, victim),
                lambda new: self.bench.tell(f"Run {new} judges the meshes of run {run.id}."),
            )

        if run := self.run:
            self.pick_model(f"Judge run {run.id} with", partial(evaluate, run))


def named(runs: Sequence[Run]) -> str:
    ids = ", ".join(str(run.id) for run in runs[:10]) + ", …" * (len(runs) > 10)
    return f"run {ids}" if len(runs) == 1 else f"the {len(runs):,} marked runs ({ids})"
