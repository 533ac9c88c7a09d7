"""Adding a bundle's runs to a workspace, where they behave like any other run."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.io.atomic import sync
from meshwb.core.io.user_files import expand_home
from meshwb.workbench.export.anonymize import hide_folders
from meshwb.workbench.export.bundle_manifest import BundledRun, BundledSpec, make_portable
from meshwb.workbench.export.bundle_reader import Bundle, open_bundle
from meshwb.workbench.workspace.db import updates
from meshwb.workbench.workspace.db.runs import (
    Run,
    get_run,
    list_items,
    list_runs_created_at,
)
from meshwb.workbench.workspace.live import append_log
from meshwb.workbench.workspace.models import VictimFile, find_victim, workspace_models
from meshwb.workbench.workspace.run_selection import rename_runs
from meshwb.workbench.workspace.store import Workspace, make_run_subfolder

NO_RUN = 0
"""Replaces the id of a run that was deleted before the export, since another may have it here."""


@dataclass(frozen=True)
class ImportedRun:
    """What importing did for one of a bundle's runs."""

    run: Run
    was: int
    """The run's id in the workspace that exported it."""
    added: int
    """The number of results that this workspace did not have yet."""
    has_victim: bool
    """Whether this workspace has the victim, by its digest."""


def import_bundle(workspace: Workspace, path: Path) -> list[ImportedRun]:
    """Add the runs and results that the workspace lacks. A damaged bundle adds nothing."""
    local_ids: dict[int, int] = {}
    report = []
    with open_bundle(workspace, expand_home(path)) as bundle:
        for bundled in bundle.manifest.runs:
            victim = _find_local_victim(workspace, bundled, expand_home(path).parent)
            run = _find_existing_run(workspace, bundled) or _add_run(
                workspace, bundled, victim, local_ids
            )
            local_ids[bundled.id] = run.id
            added = 0 if run.active else _add_results(workspace, bundle, bundled, run)
            if added:
                message = (
                    f"imported {added} results from {path.name}, where this is run {bundled.id}"
                )
                append_log(workspace, run.id, message)
            report.append(ImportedRun(get_run(workspace, run.id), bundled.id, added, bool(victim)))
    return report


def _find_local_victim(
    workspace: Workspace, bundled: BundledRun, folder: Path
) -> VictimFile | None:
    """Find the victim by its digest: among the models, in `folder` or in the current folder."""
    file = Path(bundled.victim_path)
    nearby = str(folder / file.name), file.name
    for name in (file.stem, bundled.spec.victim, *nearby, *workspace_models(workspace)):
        # Malformed paths raise ValueError or RuntimeError.
        with suppress(MeshwbError, OSError, ValueError, RuntimeError):
            if (victim := find_victim(workspace, name)).digest == bundled.victim_digest:
                return victim
    return None


def _find_existing_run(workspace: Workspace, bundled: BundledRun) -> Run | None:
    """Find the same run in this workspace. A run keeps its creation time when it is imported."""
    for run in list_runs_created_at(workspace, bundled.created):
        if run.victim_digest != bundled.victim_digest or not isinstance(run.spec, BundledSpec):
            continue
        same_spec = _comparison_key(run.spec) == _comparison_key(bundled.spec)
        names = [item.name for item in list_items(workspace, run.id)]
        if same_spec and names == [item.name for item in bundled.items]:
            return run
    return None


def _comparison_key(spec: BundledSpec) -> object:
    """Return the part of a specification that is the same in every workspace that has the run.

    The threat model is left out, because an old run's is completed only when a workspace reads it.
    """
    return hide_folders(
        make_portable(spec, lambda _: NO_RUN).model_dump(mode="json", exclude={"victim", "threat"})
    )


def _add_run(
    workspace: Workspace,
    bundled: BundledRun,
    victim: VictimFile | None,
    local_ids: Mapping[int, int],
) -> Run:
    """Add the run with all items pending, and cancelled so that no worker starts on them."""
    spec = make_portable(bundled.spec, lambda run_id: local_ids.get(run_id, NO_RUN))
    if victim:
        spec = spec.revise(victim=victim.reference)
    judged_run = spec.source_run
    items = []
    for item in bundled.items:
        path = workspace.result_folder(judged_run, item.name) if judged_run else item.path
        items.append(
            updates.NewItem(item.name, str(path), None, item.labelled, item.label, item.target)
        )
    run_id = updates.insert_run(
        workspace,
        spec,
        items,
        victim_path=victim.path if victim else bundled.victim_path,
        victim_digest=bundled.victim_digest,
        created=bundled.created,
        device=bundled.device,
        hold="cancelled",
    )
    if bundled.name:
        with suppress(InputError):  # The run stays unnamed if another one here has its name.
            rename_runs(workspace, bundled.name, [run_id])
    return get_run(workspace, run_id)


def _add_results(workspace: Workspace, bundle: Bundle, bundled: BundledRun, run: Run) -> int:
    """Add the results and failures that a run lacks, and return the number of results.

    Files are moved before rows are written, so importing again completes an interrupted import.
    """
    missing = [
        (item, listed)
        for item, listed in zip(list_items(workspace, run.id), bundled.items, strict=True)
        if not item.folder and listed.state not in ("pending", "running", item.state)
    ]
    ended = []
    for item, listed in missing:
        result = bundle.result(bundled, listed)
        ended.append((item, listed, result))
        if result:
            folder = workspace.result_folder(run.id, item.name)
            make_run_subfolder(folder.parent)
            shutil.rmtree(folder, ignore_errors=True)
            (bundle.root / bundled.folder_of(listed)).rename(folder)
            for written in (*folder.iterdir(), folder, folder.parent):
                sync(written)
    with workspace.transaction():
        for item, listed, result in ended:
            updates.end_item(
                workspace,
                item,
                listed.state,
                cause=listed.cause,
                result=result,
                previous_state=item.state,
            )
    return sum(result is not None for _, _, result in ended)
