"""The verdicts that the database keeps, so that summaries and reports open no result file."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from meshwb.core.errors import InputError
from meshwb.core.io.attributes.model_file import DROPPED_NOTE
from meshwb.core.protocol.judgement import Judgement, Outcome
from meshwb.core.repair.config import UpAxis
from meshwb.workbench.workspace.db.runs import ItemState
from meshwb.workbench.workspace.results import METHODS_VERSION, StoredResult, read_result
from meshwb.workbench.workspace.store import Workspace

_JUDGED_STATES = get_args(Outcome)


class StoredVerdict(Judgement):
    """The database's copy of a verdict, with the facts of its result that reports need."""

    code: str = ""
    """The digests of the engine and of any plug-in attack, which show if a run mixes versions."""
    mesh_digest: str | None = None
    """SHA-256 of the input's geometry. Only None for an old result whose file is unreadable."""
    mended: bool = False
    """Whether the input was repaired before the attack, without being remeshed."""
    remeshed: bool = False
    attributes_dropped: bool = False
    """Whether the input had textures, colours or other attributes that the result lacks."""
    evaluation_queries: int = 0
    """The queries that the clean prediction and the verdict took."""
    methods_version: int = 0
    """The `METHODS_VERSION` of the result or, if it is lower, of the attack that it evaluates."""

    @property
    def is_outdated(self) -> bool:
        """Whether an earlier release made the result, and this one may compute it differently."""
        return self.methods_version < METHODS_VERSION

    @classmethod
    def from_result(cls, result: StoredResult) -> "StoredVerdict":
        """Collect what the database keeps of a result."""
        versions = result.provenance.versions
        attack = result.provenance.attack or result.provenance
        return cls(
            **dict(result.verdict),
            code=" ".join(versions.get(part, "") for part in ("code", "plug-in")),
            mesh_digest=result.provenance.mesh_digest,
            mended=bool(result.changes) and not result.remeshed,
            remeshed=result.remeshed,
            attributes_dropped=any(note.startswith(DROPPED_NOTE) for note in result.notes),
            evaluation_queries=result.evaluation_queries or 0,
            methods_version=min(result.provenance.methods_version, attack.methods_version),
        )


@dataclass(slots=True)
class VerdictRow:
    """The columns of an item that statistics are computed from. `Item` explains them."""

    name: str
    path: str
    stamp: str | None
    state: ItemState
    labelled: bool
    label: str | None
    target: str | None
    seconds: float
    likely_up: UpAxis | None
    verdict: StoredVerdict | None
    """Without the class probabilities, which are most of its size."""


def read_verdict_rows(workspace: Workspace, run_id: int) -> list[VerdictRow]:
    """Read every item of a run with its verdict, in the order of the run's meshes."""
    rows = workspace.db.read(
        "SELECT name, path, stamp, state, labelled, label, target, seconds, likely_up, "
        "json_replace(verdict, '$.probabilities', json('[]')) FROM items WHERE run = ? "
        "ORDER BY number",
        run_id,
    )
    parsed = []
    for name, path, stamp, state, labelled, label, target, seconds, likely_up, text in rows:
        verdict = StoredVerdict.model_validate_json(text) if state in _JUDGED_STATES else None
        if verdict and not verdict.mesh_digest:
            verdict = _upgrade_verdict(verdict, workspace.result_folder(run_id, name))
        parsed.append(
            VerdictRow(
                name, path, stamp, state, bool(labelled), label, target, seconds, likely_up, verdict
            )
        )
    return parsed


def _upgrade_verdict(verdict: StoredVerdict, result_folder: Path) -> StoredVerdict:
    """Complete a verdict from before 0.4 from its result file, if that file can be read."""
    with suppress(InputError):
        complete = StoredVerdict.from_result(read_result(result_folder))
        added = complete.model_dump(include={"mesh_digest", "mended", "remeshed"})
        return verdict.model_copy(update=added)
    return verdict
