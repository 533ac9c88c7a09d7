"""The record of each mesh in a run, from which summaries and reports compute their metrics."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields

from meshwb.core.errors import InputError
from meshwb.core.protocol.targets import NO_TARGET
from meshwb.workbench.workspace.db.runs import Run, find_run
from meshwb.workbench.workspace.db.verdicts import VerdictRow, read_verdict_rows
from meshwb.workbench.workspace.results import StoredResult, read_result
from meshwb.workbench.workspace.store import Workspace


@dataclass(slots=True)
class Record(VerdictRow):
    """One mesh in one run. Its result, if it has a verdict, is in `result_folder(run, name)`."""

    run: int
    shape: str
    """What all records of the same geometry share, whatever their files are called."""

    @property
    def digest(self) -> str | None:
        """The digest of the input's geometry, which is known once the mesh has a result."""
        return self.verdict.mesh_digest if self.verdict else None

    @property
    def mesh(self) -> tuple[str, str]:
        """What identifies this entry of a mesh list from one run to the next."""
        return self.name, self.shape

    @property
    def targeted(self) -> bool:
        """Whether it has a target. Until the mesh is judged, that is the one that was typed."""
        if self.verdict:
            return self.target is not None
        return (self.target or NO_TARGET).strip().casefold() != NO_TARGET


def read_records(workspace: Workspace, run_id: int) -> list[Record]:
    """Read the records of a run, in the order of its meshes."""
    names = [field.name for field in fields(VerdictRow)]
    rows = read_verdict_rows(workspace, run_id)
    records = [
        Record(**{name: getattr(row, name) for name in names}, run=run_id, shape=row.name)
        for row in rows
    ]
    identify_shapes(records)
    return records


def with_failed_attacks(workspace: Workspace, run: Run, records: list[Record]) -> list[Record]:
    """Add to an evaluation's records the meshes whose attack failed and left nothing to evaluate.

    An evaluation of real scans covers only the meshes that were scanned, so it gains none.
    """
    if run.spec.source_run is None or run.spec.flat().get("real_scan"):
        return records
    by_name = {record.name: record for record in records}
    source = find_run(workspace, run.spec.source_run)
    if source and source.id < run.id and (source.failed or source.spec.source_run is not None):
        for made in with_failed_attacks(workspace, source, read_records(workspace, source.id)):
            own = by_name.get(made.name)
            if made.state == "failed" and not (own and own.verdict):
                by_name[made.name] = made
    return list(by_name.values())


def read_first_result(workspace: Workspace, records: Iterable[Record]) -> StoredResult | None:
    """Return the first of the records' results that can be read."""
    for record in records:
        with suppress(InputError):
            if record.verdict:
                return read_result(workspace.result_folder(record.run, record.name))
    return None


def identify_shapes(records: Sequence[Record]) -> None:
    """Set each record's `shape` to the digest of its geometry, as far as these records tell it.

    A record with no result takes the digest of another record of the same file or, failing that,
    the only digest that goes with its name. Otherwise its file's first name stands in.
    """
    unknown = []
    for record in records:
        if digest := record.digest:
            record.shape = digest
        else:
            unknown.append(record)
    if not unknown:
        return
    by_file: dict[tuple[str, str | None], str] = {}
    by_name: dict[str, set[str]] = defaultdict(set)
    for record in records:
        if digest := record.digest:
            by_file[record.path, record.stamp] = digest
            by_name[record.name].add(digest)
    for record in unknown:
        digests = by_name[record.name]
        guess = min(digests) if len(digests) == 1 else record.name
        record.shape = by_file.setdefault((record.path, record.stamp), guess)
