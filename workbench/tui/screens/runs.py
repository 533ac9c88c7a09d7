"""The base class of the pages that show runs, with the actions on runs."""

from collections.abc import Callable, Sequence
from functools import partial

from meshwb.workbench.jobs import actions as queue
from meshwb.workbench.planning.forms import RUN_NAME_HELP, Draft, clone
from meshwb.workbench.specs.runs import Planned
from meshwb.workbench.tui.screens.dialogs import TextPrompt, copy_command
from meshwb.workbench.tui.screens.page import Page
from meshwb.workbench.tui.screens.viewer import ViewTarget
from meshwb.workbench.tui.session import ReportTopic
from meshwb.workbench.viewer.request import MAX_RUNS
from meshwb.workbench.workspace.db.runs import Run
from meshwb.workbench.workspace.run_selection import rename_runs
from meshwb.workbench.workspace.store import Workspace

NO_RUNS = "No runs yet.\nPress `n` to set up an attack, then `enter` to queue it."


class RunPage(Page):
    """A page whose actions apply to the marked runs, or else to the one under the cursor."""

    @property
    def run(self) -> Run | None:
        """The run under the cursor."""
        run: Run | None = self.main.table.current
        return run

    @property
    def runs(self) -> Sequence[Run]:
        """The marked runs, or else the one under the cursor."""
        return self.main.table.chosen

    @property
    def mesh_name(self) -> str | None:
        """The mesh to show first on the result page and in the viewer."""
        return None

    @property
    def runs_to_report(self) -> Sequence[int]:
        """The marked runs or the current one. That alone replaces no study, nor a report on it."""
        ids = [run.id for run in self.runs if run.spec.gives_verdicts]
        topic = self.session.topic
        is_covered = topic.study or set(ids) <= set(topic.runs) or self.NAME == "cell"
        return () if is_covered and not self.main.table.marked else ids

    def view_target(self) -> ViewTarget | None:
        """Return the run under the cursor, if it has results."""
        if (run := self.run) is None or not run.spec.gives_verdicts or not run.completed:
            return None
        return ViewTarget([self.workspace.run_folder(run.id)], [run.id], self.mesh_name)

    def for_each(
        self, runs: Sequence[Run], action: Callable[[Workspace, int], object]
    ) -> Callable[[], object]:
        """Return a function that applies a queue action to each of the runs."""
        return lambda: [action(self.workspace, run.id) for run in runs]

    async def action_open(self) -> None:
        """Show what the run made: its results, its audit, its model or its log."""
        if (run := self.run) is None:
            return
        if run.spec.for_defense or not (run.spec.gives_verdicts or run.spec.makes_model):
            self.toggle_pane("log")
        elif run.spec.audit_plan and self.mesh_name is None:
            self.session.set_topic(ReportTopic((run.id,)))
            await self.workbench.action_go("report")
        elif run.model:
            self.session.table("models").wanted = run.model
            await self.workbench.action_go("models")
        else:
            table = self.session.table("result")
            if run.id != self.session.inspected:
                table.cursor = None
                table.filter = ""
            self.session.inspected = run.id
            table.wanted = self.mesh_name
            await self.workbench.action_go("result")

    async def action_clone(self) -> None:
        """Open a form filled with the run's settings."""
        if (run := self.run) is None:
            return
        if not isinstance(spec := run.spec, Planned):
            self.workbench.notify_info(
                "This run only prepared meshes, so there is nothing to clone."
            )
            return
        self.session.drafts[spec.kind] = clone(self.workspace, run)
        await self.workbench.action_go(spec.kind)

    def action_copy(self) -> None:
        """Copy the command that repeats the run."""
        if run := self.run:
            copy_command(self.app, run.spec.command())

    async def action_compare(self) -> None:
        """Compare the marked runs, or one marked run with the current one."""
        runs = {run.id for run in self.main.table.marked}
        if len(runs) == 1 and self.run:
            runs.add(self.run.id)
        if not 2 <= len(runs) <= MAX_RUNS:
            self.workbench.notify_info(
                f"Mark two runs with space, or up to {MAX_RUNS}, then press d."
            )
            return
        self.session.compared = tuple(sorted(runs))
        await self.workbench.action_go("compare")

    def action_retry(self) -> None:
        """Queue the failed and stopped meshes of the chosen runs again."""
        runs = self.runs

        def retry() -> int:
            return sum(queue.retry(self.workspace, run.id) for run in runs)

        def report(queued: int) -> None:
            self.workbench.notify_info(
                f"{queued:,} queued again." if queued else "There is nothing to retry."
            )

        self.workbench.run_task(retry, report)

    def action_delete(self) -> None:
        """Delete the chosen runs, after confirmation."""
        if runs := self.runs:
            question = f"Delete {describe_runs(runs)}, with all results? This cannot be undone."
            self.confirm("delete", question, self.for_each(runs, queue.delete))

    def action_rename(self) -> None:
        """Ask for a name for the chosen runs."""
        if not (runs := self.runs):
            return
        ids = sorted(run.id for run in runs)

        def rename(name: str) -> None:
            self.workbench.run_task(partial(rename_runs, self.workspace, name, ids))

        hint = f"{RUN_NAME_HELP} Leave it blank for none."
        current = runs[0].name if len(runs) == 1 else ""
        self.app.push_screen(TextPrompt(f"Name {describe_runs(runs)}", hint, rename, current))

    def action_export(self) -> None:
        """Export the run's meshes."""
        from meshwb.workbench.tui.screens.exports import export_run  # it is slow to import

        if run := self.run:
            export_run(self.workbench, run)

    async def action_evaluate(self) -> None:
        """Open the form that evaluates the run's meshes under other conditions."""
        if (run := self.run) and run.spec.gives_verdicts:
            self.session.drafts["evaluate"] = Draft(kind="evaluate", values={"run": str(run.id)})
            self.session.fields["evaluate"] = "victim"
            await self.workbench.action_go("evaluate")
        elif run:
            self.workbench.notify_info("This run has no attacked shapes to evaluate.")

    async def action_report(self) -> None:
        """Show a report on the chosen runs."""
        if runs := self.runs:
            self.session.set_topic(ReportTopic(tuple(sorted(run.id for run in runs))))
            await self.workbench.action_go("report")


def describe_runs(runs: Sequence[Run]) -> str:
    """Name some runs for use in a sentence, such as "run 3", with at most ten ids."""
    ids = ", ".join(str(run.id) for run in runs[:10])
    if len(runs) > 10:
        ids += ", …"
    return f"run {ids}" if len(runs) == 1 else f"the {len(runs):,} marked runs ({ids})"
