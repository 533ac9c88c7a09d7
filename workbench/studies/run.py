"""Planning studies, queueing the results that they lack, and reporting on those they have."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from meshwb.core.datasets.folders import DatasetEntry
from meshwb.core.names import find_class
from meshwb.workbench.gc_tuning import gc_paused
from meshwb.workbench.jobs.enqueue import enqueue
from meshwb.workbench.jobs.worker.launch import ensure_worker
from meshwb.workbench.planning.estimate import estimate_each, format_duration
from meshwb.workbench.reports.factors import NONE, distinguishing_factors, format_label
from meshwb.workbench.reports.records import identify_shapes
from meshwb.workbench.reports.report import Report, make_report
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.evaluate import EvaluateSpec
from meshwb.workbench.studies.catalogue import record_recent
from meshwb.workbench.studies.grid import GridPoint, expand_study
from meshwb.workbench.studies.result_index import ResultIndex, work_key
from meshwb.workbench.studies.schema import Study
from meshwb.workbench.studies.validation import check_layouts
from meshwb.workbench.workspace.store import Workspace


@dataclass(frozen=True)
class Step:
    """The progress of one grid point."""

    point: GridPoint
    title: str
    done: int
    """The number of meshes that need no more work."""
    to_queue: int
    """The number of meshes to queue. Any others are in progress, or an earlier step has them."""
    seconds: float | None = None


@dataclass(frozen=True)
class StudyPlan:
    """What a study has and lacks, with a step for each grid point."""

    study: Study
    steps: tuple[Step, ...]


def _expand_and_check(
    workspace: Workspace, study: Study, device: str | None = None
) -> list[GridPoint]:
    points = expand_study(workspace, study, device)
    check_layouts(study, points)
    return points


@gc_paused()
def plan_studies(
    workspace: Workspace, studies: Sequence[Study], device: str | None = None
) -> list[StudyPlan]:
    """Find what each study lacks, without queueing it. A mistake raises a `StudyError`."""
    index = ResultIndex(workspace)
    plans = []
    claimed: dict[tuple[str, ...], set[DatasetEntry]] = defaultdict(set)
    for study in studies:
        points = _expand_and_check(workspace, study, device)
        steps = []
        named = ["method", "victim"]
        named += distinguishing_factors([point.factors for point in points], named)
        for point in points:
            missing = index.list_missing(point)
            earlier = claimed[_dedup_key(point)]
            records = [r for r in index.existing(point).values() if not index.is_outdated(r)]
            done = sum(record.state not in ("pending", "running", "failed") for record in records)
            steps.append(Step(point, _title(point, named), done, len(set(missing) - earlier)))
            earlier.update(missing)
        times = estimate_each(workspace, [(step.point.spec, step.to_queue) for step in steps])
        timed = (replace(step, seconds=time) for step, time in zip(steps, times, strict=True))
        plans.append(StudyPlan(study, tuple(timed)))
    return plans


def describe_size(steps: Sequence[Step]) -> str:
    """Describe in one line how many results are done, and how long the others will take."""
    total = sum(len(step.point.entries) for step in steps)
    done = sum(step.done for step in steps)
    wanted = [step for step in steps if step.to_queue]
    size = f"{total:,} results: {done:,} done, {sum(step.to_queue for step in wanted):,} to queue"
    if seconds := sum(step.seconds or 0 for step in wanted):
        size += f", about {format_duration(max(seconds, 1))}"
    if untimed := sum(step.to_queue for step in wanted if step.seconds is None):
        size += f" (nothing tells the time of {untimed:,} of them)"
    return size


def _title(point: GridPoint, named: Sequence[str]) -> str:
    made = format_label(point.factors, [name for name in named if not name.startswith("judge")])
    if "defense" not in named and point.factors["defense"] != NONE:
        made += f", behind {point.factors['defense']}"
    if point.factors["seed"] != "0":
        made += f", seed {point.factors['seed']}"
    if point.spec.source_run is None:
        return made
    return (
        f"{made}: judged by {', '.join([point.factors['judge'], *point.spec.conditions.words()])}"
    )


def _dedup_key(point: GridPoint) -> tuple[str, ...]:
    """Return a key that is equal for points that do the same work, even in different studies."""
    files = (file.path for each in point.spec.pinned_files.values() for file in each)
    own = work_key(point.spec, point.victim.digest), *files
    return own + (_dedup_key(point.source) if point.source else ())


@gc_paused()
def queue_studies(workspace: Workspace, plans: Sequence[StudyPlan]) -> tuple[list[int], list[int]]:
    """Queue every missing result in one transaction.

    Returns:
        The ids of the new runs, and the ids of all unfinished runs that the studies need.
    """
    new: list[int] = []
    with workspace.transaction():
        index = ResultIndex(workspace)  # again, since another command may have queued some of it
        needed: set[int] = set()
        for point in (step.point for plan in plans for step in plan.steps):
            new += _queue(index, point)
            needed |= {record.run for record in index.existing(point).values()}
    for plan in reversed(plans):
        record_recent(workspace, plan.study)
    ensure_worker(workspace)
    return new, sorted(run for run in needed if not index.runs[run].finished)


def _queue(index: ResultIndex, point: GridPoint) -> Iterator[int]:
    for spec, entries in list(_list_needed_runs(index, point)):
        run_id = enqueue(index.workspace, spec, entries)
        yield run_id
        index.add(point, run_id)


def _list_needed_runs(
    index: ResultIndex, point: GridPoint
) -> Iterator[tuple[AttackSpec | EvaluateSpec, list[DatasetEntry]]]:
    """Yield the specification and the meshes of each run that a point still needs.

    An attack needs one run. An evaluation or a control needs one for each run of its attack.
    """
    spec = point.spec
    missing = index.list_missing(point)
    if point.source is None:
        if missing:
            yield spec, missing
        return
    made = index.existing(point.source)
    by_run = defaultdict(list)
    for entry in missing:
        skipped = entry.label and entry.target and find_class(entry.label, [entry.target]) == 0
        if entry.name in made and not skipped:
            by_run[made[entry.name].run].append(entry)
    for run, entries in by_run.items():
        if spec.source_run is not None:
            entries = [
                DatasetEntry(index.workspace.result_folder(run, e.name), e.name) for e in entries
            ]
        yield spec.with_referenced_run(run).revise(after=run), entries


@gc_paused()
def report_on_studies(workspace: Workspace, studies: Sequence[Study]) -> list[Report]:
    """Make each study's report from the results that exist now, and mark the others missing."""
    index = ResultIndex(workspace)
    reports = []
    for study in studies:
        series = [
            index.make_series(point) for point in _expand_and_check(workspace, study) if point.shown
        ]
        records = [record for one in series for record in one.records]
        identify_shapes(records)
        name = study.path.name if study.reference == str(study.path) else study.reference
        command = shlex.join(["meshwb", "study", name, *(["--quick"] if study.quick else [])])
        report = make_report(
            workspace, series, study.title, command, study.about, study.tables, study.figures
        )
        if outdated := sum(map(index.is_outdated, records)):
            warning = (
                f"An earlier release of meshwb made {outdated:,} of these results, and this one "
                f"may compute them differently. `{command}` repeats them."
            )
            report = replace(report, warnings=(warning, *report.warnings))
        reports.append(report)
    return reports
