"""Report how runs ended: as tables, as JSON and as an exit status."""

from collections.abc import Sequence
from typing import Any

from meshwb.core.evaluation.verdict import format_metric
from meshwb.models.cards import Card
from meshwb.models.defenses.cards import DefenseCard
from meshwb.workbench.cli.audit_page import print_audit
from meshwb.workbench.cli.common import BAD_INPUT, FAILED, out, plain, print_table, say
from meshwb.workbench.cli.models import card_document, print_card
from meshwb.workbench.cli.progress import follow
from meshwb.workbench.jobs.awaited import mark_awaited, mark_reported
from meshwb.workbench.jobs.model_files import published_file, read_model_card
from meshwb.workbench.reports.audit.summary import AuditSummary, summarise_audit_run
from meshwb.workbench.reports.summary import summarise
from meshwb.workbench.workspace.db.runs import Item, Run, get_run, list_items
from meshwb.workbench.workspace.store import Workspace

MAX_ROWS = 40
"""A larger run ends with its summary alone. `meshwb results` lists all its meshes."""


def run_document(run: Run) -> dict[str, Any]:
    """Return a run's state and counts as a JSON document."""
    names = ("id", "state", "done", "total", "kind", "title", "victim", "device", "created", "eta")
    counts = ("fooled", "resisted", "misclassified", "skipped", "refused", "failed")
    return {name: getattr(run, name) for name in (*names, *counts, "error", "name")}


def full_document(workspace: Workspace, run: Run) -> dict[str, Any]:
    """Return `run_document` with the specification, the summary and every mesh added."""
    summary = summarise(workspace, run.id)
    card = _trained_card(workspace, run)
    audit = _summarise_if_audit(workspace, run)
    return run_document(run) | {
        **(audit.model_dump(mode="json") if audit else {}),
        **(_comparison_document(card) if card else {}),
        "model": card_document(card, published_file(workspace, run)) if card else None,
        "success_rate": summary.success.value if summary.success else None,
        "command": run.spec.command(),
        "spec": run.spec.model_dump(mode="json"),
        "summary": summary.model_dump(mode="json"),
        "meshes": [_item_document(item) for item in list_items(workspace, run.id)],
    }


def _comparison_document(card: Card | DefenseCard) -> dict[str, Any]:
    if not (isinstance(card, Card) and card.comparison):
        return {}
    return card.comparison.model_dump(mode="json") | {"warnings": list(card.all_warnings)}


def _summarise_if_audit(workspace: Workspace, run: Run) -> AuditSummary | None:
    return summarise_audit_run(workspace, run) if run.spec.audit_plan else None


def _item_document(item: Item) -> dict[str, Any]:
    names = ("name", "path", "state", "cause", "label", "target", "prediction", "seconds", "folder")
    return {name: getattr(item, name) for name in names} | {
        "success": item.verdict.success if item.verdict else None,
        "distortion": item.verdict.distortion.model_dump() if item.verdict else None,
    }


def print_outcomes(
    workspace: Workspace, runs: Sequence[Run], as_json: bool, every_mesh: bool = False
) -> None:
    """Print the runs' tables, unless `as_json`, and their errors and warnings on standard error."""
    for run in runs:
        items = list_items(workspace, run.id)
        summary = _summarise_if_audit(workspace, run) or summarise(workspace, run.id)
        judged = any(item.verdict for item in items)
        if not as_json:
            heading = ", ".join(
                filter(None, [run.name, run.title, run.spec.budget_label, run.victim, run.state])
            )
            out.print(plain(f"Run {run.id}: {heading}"), style="bold")
            if card := _trained_card(workspace, run):
                print_card(card, published_file(workspace, run))
            elif isinstance(summary, AuditSummary):
                if judged and every_mesh:
                    _print_items(items)
                print_audit(summary)
                print_table(None, _folder_rows(workspace, run) if judged else ())
            elif not run.model:
                if judged and (every_mesh or (len(runs) == 1 and run.total <= MAX_ROWS)):
                    _print_items(items)
                print_table(
                    None, [*summary.rows(), *(_folder_rows(workspace, run) if judged else ())]
                )
        for item in items:
            if item.cause:
                cause = item.cause if item.path in item.cause else f"{item.path}: {item.cause}"
                say(f"{item.state}: {cause}", "red")
        for warning in summary.warnings:
            say(warning, "red" if warning == run.error else "yellow")
        mark_reported(workspace, run)


def exit_status(runs: Sequence[Run], asked: int) -> int:
    """Return 0 only if all `asked` runs completed with no mesh refused or failed."""
    return 0 if sum(run.completed == run.total for run in runs) == asked else FAILED


def _trained_card(workspace: Workspace, run: Run) -> Card | DefenseCard | None:
    """Return the card of the model that the run trained, unless the model has been removed."""
    if not (
        run.model and run.state == "done" and list_items(workspace, run.id)[-1].state == "done"
    ):
        return None
    file = published_file(workspace, run)
    return read_model_card(run, file) if file.exists() else None


def _folder_rows(workspace: Workspace, run: Run) -> list[tuple[str, object]]:
    folders = {"Results": workspace.run_folder(run.id), "Copies": getattr(run.spec, "out", None)}
    return [(title, folder) for title, folder in folders.items() if folder]


def _print_items(items: Sequence[Item]) -> None:
    def row(item: Item) -> list[object]:
        label = f"{item.label} (predicted)" if item.label and not item.labelled else item.label
        cells: list[object] = [item.name, item.state, label, item.target]
        if verdict := item.verdict:
            draws = f"{verdict.hits}/{verdict.draws}"
            if points := verdict.as_points:
                draws += f", as points {points.hits}/{points.draws}"
            distortion = verdict.distortion
            cells += [
                item.prediction,
                draws,
                format_metric(distortion.chamfer, ".2g"),
                format_metric(distortion.l2, ".2g"),
            ]
        return cells

    print_table(
        ["SHAPE", "OUTCOME", "LABEL", "TARGET", "PREDICTION", "SUCCESS", "CHAMFER", "L2"],
        map(row, items),
    )
    print()


def wait_and_report(
    workspace: Workspace, ids: Sequence[int], detach: bool, as_json: bool
) -> tuple[list[dict[str, Any]], int]:
    """Wait for new runs and print their outcomes. Return their JSON documents and exit status."""
    mark_awaited(workspace, ids)
    if detach:
        if not as_json:
            # One write, so that commands which share an unbuffered output do not mix their ids.
            print("".join(f"{run_id}\n" for run_id in ids), end="")
        return [run_document(get_run(workspace, run_id)) for run_id in ids], 0
    runs = follow(workspace, ids)
    print_outcomes(workspace, runs, as_json)
    unusable = runs and all(r.bad_input or r.refused + r.skipped == r.total for r in runs)
    documents = [full_document(workspace, run) for run in runs if as_json]
    return documents, BAD_INPUT if unusable else exit_status(runs, len(ids))
