"""The items of a hardening run: the training, then the audits of each shape, then the card."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel

from meshwb.core.datasets.folders import DatasetEntry
from meshwb.models.cards import SUFFIX
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.workspace.db.runs import Run
from meshwb.workbench.workspace.results import translate_read_errors
from meshwb.workbench.workspace.store import Workspace

Side = Literal["before", "after"]
SIDES: tuple[Side, ...] = get_args(Side)
CARD_ITEM = "card"
"""The name of the last item, which writes the audits' figures into the new model's card."""


class AuditPart(NamedTuple):
    """One audit of one of the two models."""

    side: Side
    audit: int
    """Its index in the specification's `audits`."""

    def name_item(self, shape: DatasetEntry) -> str:
        """Return the name of the item, and of the result folder, for one shape."""
        return f"{self.side}-{self.audit + 1}-{shape.name}"

    @classmethod
    def from_item_name(cls, name: str) -> "AuditPart":
        """Return the part that an item belongs to."""
        side, number, _ = name.split("-", 2)
        return cls("before" if side == "before" else "after", int(number) - 1)


class TrainingOutcome(BaseModel):
    """What the training leaves for the later items, besides the model."""

    shapes: list[DatasetEntry]
    """The held-out shapes to audit."""
    accuracy_before: float
    """The victim's clean accuracy on all held-out shapes."""


def outcome_file(workspace: Workspace, run: Run) -> Path:
    """Return the path of the run's `TrainingOutcome`, which exists once the training is whole."""
    return workspace.run_folder(run.id) / "held-out.json"


def read_outcome(workspace: Workspace, run: Run) -> TrainingOutcome:
    """Read what the run's training left."""
    file = workspace.fetch(outcome_file(workspace, run))
    with translate_read_errors(file):
        return TrainingOutcome.model_validate_json(file.read_bytes())


def unaudited_file(workspace: Workspace, run: Run) -> Path:
    """Return the path of the new model as it is audited, before its card has the figures."""
    return workspace.run_folder(run.id) / "unaudited" / f"{run.spec.model_name}{SUFFIX}"


def list_audit_entries(spec: HardenSpec, shapes: Sequence[DatasetEntry]) -> list[DatasetEntry]:
    """Return an entry for each shape in each audit of each model."""
    return [
        DatasetEntry(shape.path, AuditPart(side, audit).name_item(shape), shape.label)
        for audit in range(len(spec.audits))
        for side in SIDES
        for shape in shapes
    ]
