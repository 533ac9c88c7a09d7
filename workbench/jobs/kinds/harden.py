"""Hardening runs: a training, then audits of the old and the new model, then the new card."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from meshwb.core.datasets.folders import DatasetEntry
from meshwb.workbench.jobs.dependencies import check_artifact, check_audit_version
from meshwb.workbench.jobs.hardening_plan import CARD_ITEM, list_audit_entries, read_outcome
from meshwb.workbench.jobs.kinds.base import Stage
from meshwb.workbench.jobs.kinds.train import ModelKind
from meshwb.workbench.jobs.messages import ItemResult
from meshwb.workbench.jobs.model_files import CHECKPOINTS, trained_file
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.workspace.db.runs import Run, list_items
from meshwb.workbench.workspace.models import VictimFile
from meshwb.workbench.workspace.store import Workspace


class HardenKind(ModelKind[HardenSpec]):
    """Hardens a victim. The audits are spread over cores and machines as those of `audit` are."""

    stages = (
        Stage("train", "harden:train", on_device=True, exclusive=True),
        Stage("prepare", "harden:prepare"),
        Stage("attack", "harden:attack", on_device=True, batched=True),
        Stage("judge", "harden:judge"),
    )

    def first_stage(self, run: Run) -> Stage:
        """Start the first item with the training, and every later one with the preparation."""
        return self.find_stage("train" if run.total == 1 else "prepare")

    def make_items(
        self, spec: HardenSpec, victim: VictimFile | None, entries: Sequence[DatasetEntry]
    ) -> Sequence[DatasetEntry]:
        """Return the training's item, whose path is the training data."""
        return [DatasetEntry(Path(spec.flat()["data"]), spec.name)]

    def make_next_items(
        self, workspace: Workspace, run: Run, spec: HardenSpec
    ) -> Sequence[DatasetEntry]:
        """Follow a finished training with the audits, and those with the card."""
        training, *later = list_items(workspace, run.id)
        if training.state != "done" or (later and later[-1].name == CARD_ITEM):
            return ()
        if later:
            return [DatasetEntry(trained_file(workspace, run), CARD_ITEM)]
        shutil.rmtree(workspace.run_folder(run.id) / CHECKPOINTS, ignore_errors=True)
        return list_audit_entries(spec, read_outcome(workspace, run).shapes)

    def check_dependencies(self, run: Run, spec: HardenSpec) -> None:
        """Check the victim, and the audits' version and surrogates."""
        super().check_dependencies(run, spec)
        for audit in spec.audits:
            check_audit_version(audit)
            for file in audit.surrogate_files:
                check_artifact(file)

    def deliver(self, workspace: Workspace, run: Run, spec: HardenSpec, result: ItemResult) -> None:
        """Publish the model once the last item has written it."""
        if trained_file(workspace, run).exists():
            super().deliver(workspace, run, spec, result)
