"""The leaderboard: the shipped models' audits, and those that a workspace has added to them.

Both are files of one format, and the shipped one is a copy of a workspace's.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from meshwb.core.datasets.class_names import KNOWN_CLASSES
from meshwb.core.errors import InputError
from meshwb.core.io.atomic import atomic_write
from meshwb.core.io.user_files import naming_errors
from meshwb.core.names import find_class, list_names, suggest_name
from meshwb.workbench.reports.audit.ranking import AuditEntry, tabulate_entries
from meshwb.workbench.reports.factors import short_digest
from meshwb.workbench.reports.report import Report
from meshwb.workbench.studies.catalogue import SHIPPED, find_studies
from meshwb.workbench.studies.result_index import ResultIndex
from meshwb.workbench.studies.run import StudyPlan, plan_studies
from meshwb.workbench.versioning import check_format
from meshwb.workbench.workspace.models import victim_identity
from meshwb.workbench.workspace.store import Workspace

FORMAT = 1
FILE_NAME = "leaderboard.json"
SHIPPED_FILE = SHIPPED / FILE_NAME
CLASSES = KNOWN_CLASSES["modelnet40"]
ABOUT = (
    "Audits of point-cloud classifiers on ModelNet40 test clouds, taken from each class in turn. "
    "The attacks adapt to each defence. `meshwb leaderboard add MODEL` adds a row."
)


class _Header(BaseModel):
    format: int = FORMAT


class _Contents(_Header):
    rows: list[AuditEntry]


def leaderboard_file(workspace: Workspace) -> Path:
    """Return the file of the rows that were added in this workspace."""
    return workspace.root / FILE_NAME


def read_entries(path: Path) -> list[AuditEntry]:
    """Read the rows of one file. A missing file has none."""
    if not path.exists():
        return []
    with naming_errors(path):
        text = path.read_bytes()
    try:
        check_format(path, _Header.model_validate_json(text).format, FORMAT)
        return _Contents.model_validate_json(text).rows
    except ValidationError:
        cause = "is damaged: delete it, and `meshwb leaderboard add` restores rows from their runs"
        raise InputError(path, cause) from None


def list_entries(workspace: Workspace) -> list[AuditEntry]:
    """Return the shipped rows and then the workspace's, which replace those that they repeat."""
    own = read_entries(leaderboard_file(workspace))
    entries = [*read_entries(SHIPPED_FILE), *(e.model_copy(update={"is_own": True}) for e in own)]
    return list({(entry.weights, *_identify(entry)): entry for entry in entries}.values())


def _identify(entry: AuditEntry) -> tuple[object, ...]:
    return entry.victim, entry.defense, entry.setup


def report_on_leaderboard(workspace: Workspace) -> Report:
    """Build the leaderboard's report. Its first table has the setup of the shipped rows."""
    return Report(
        title="Leaderboard",
        about=ABOUT,
        command="meshwb leaderboard",
        results=tuple(tabulate_entries(list_entries(workspace))),
        support=(),
        warnings=(),
        origins=(),
        whole=True,
        figures=(),
    )


def plan_entries(
    workspace: Workspace,
    victims: Sequence[str],
    defenses: Sequence[str],
    sample: int | None = None,
    device: str | None = None,
) -> StudyPlan:
    """Plan the shipped study for these victims and defences. Paths of models must be absolute."""
    [study] = find_studies("leaderboard")
    [grid] = study.grids
    chosen = {"defense": tuple(defenses), "victim": tuple(victims)}
    grid = replace(
        grid,
        options=grid.options.model_copy(update={"sample": sample or grid.options.sample}),
        attacks=replace(grid.attacks, values={**grid.attacks.values, **chosen}),
    )
    [plan] = plan_studies(workspace, [replace(study, grids=(grid,))], device)
    return plan


def check_classes(name: str, classes: Sequence[str]) -> None:
    """Raise `InputError` unless the model of this name has all of the leaderboard's classes."""
    if missing := [label for label in CLASSES if find_class(label, classes) is None]:
        raise InputError(name, f"lacks these classes of ModelNet40: {list_names(missing)}")


def record_entries(workspace: Workspace, plan: StudyPlan) -> int:
    """Store a row for each of the plan's audits that is complete, and return how many are."""
    index = ResultIndex(workspace)
    finished = []
    for point in (step.point for step in plan.steps):
        if entry := AuditEntry.from_series(index.make_series(point)):
            weights = short_digest(victim_identity(point.victim.path, point.victim.digest))
            finished.append(entry.model_copy(update={"weights": weights}))
    with _editing(workspace) as entries:
        entries[:] = {_identify(entry): entry for entry in (*entries, *finished)}.values()
    return len(finished)


def remove_entries(workspace: Workspace, victim: str) -> int:
    """Remove the workspace's rows of one model, and return how many there were."""
    with _editing(workspace) as entries:
        victims = [entry.victim for entry in entries]
        if victim not in victims:
            hint = f"; {suggest_name(victim, dict.fromkeys(victims))}" if victims else ""
            raise InputError(victim, f"has no row that this workspace added{hint}")
        entries[:] = [entry for entry in entries if entry.victim != victim]
    return victims.count(victim)


@contextmanager
def _editing(workspace: Workspace) -> Iterator[list[AuditEntry]]:
    """Yield the workspace's rows under a lock, and save them if the block ends without error."""
    path = leaderboard_file(workspace)
    with FileLock(path.with_name(f".{FILE_NAME}.lock")):
        entries = read_entries(path)
        yield entries
        with atomic_write(path) as file:
            file.write(_Contents(rows=entries).model_dump_json(indent=1).encode() + b"\n")
