"""Summarise one run: the outcome of every mesh, and each metric with its 95% interval."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from pydantic import BaseModel

from meshwb.core.evaluation.statistics import Interval, wilson_interval
from meshwb.core.evaluation.verdict import NOT_APPLICABLE, Distortion
from meshwb.core.protocol.threat_model import ThreatModel
from meshwb.workbench.reports.audit.warnings import list_audit_warnings
from meshwb.workbench.reports.metrics import (
    DISTORTIONS,
    METRICS,
    Estimate,
    PreparationCounts,
    fails_accuracy,
    mean_per_shape,
    mean_queries,
)
from meshwb.workbench.reports.records import Record, read_records, with_failed_attacks
from meshwb.workbench.specs.base import JudgedSpec
from meshwb.workbench.specs.text import as_text
from meshwb.workbench.workspace.db.runs import Run, get_run
from meshwb.workbench.workspace.run_warnings import read_run_warnings
from meshwb.workbench.workspace.store import Workspace

SHOWN_DISTORTIONS = ("chamfer", "hausdorff", "curvature", "stretch", "bend", "l2", "linf")
SHOWN_CLOUD_DISTORTIONS = ("chamfer", "hausdorff", "l2", "linf")
LEADING_DISTORTIONS = ("chamfer", "hausdorff", "l2")
"""A run with no budget can fool nearly every mesh, so its summary begins with these."""


class Share(BaseModel):
    """A proportion of meshes, with its 95% interval."""

    value: float
    meshes: int
    shapes: int
    """The distinct shapes among the meshes. Each has one vote in the value and the interval."""
    interval: Interval

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.1%} [{100 * low:.0f}, {100 * high:.0f}]"

    def with_count(self, hits: int) -> str:
        """Write the share behind its count of meshes, and say where some are the same shape."""
        text = f"{hits}/{self.meshes}  {self}"
        if self.shapes == self.meshes:
            return text
        return f"{text} over {self.shapes} distinct {'shape' if self.shapes == 1 else 'shapes'}"


class Median(BaseModel):
    """The median of a distortion metric, with its 95% interval if there are enough shapes."""

    value: float
    interval: Interval | None

    def __str__(self) -> str:
        spread = f" [{self.interval[0]:.3g}, {self.interval[1]:.3g}]" if self.interval else ""
        return f"{self.value:.3g}{spread}"


class Summary(BaseModel):
    """The counts and metrics of one run.

    Success rates and distortions cover the meshes that were attacked. Accuracies cover all labelled
    meshes.
    """

    id: int
    state: str
    total: int
    waiting: int
    done: int
    """Items that finished without a verdict: preprocessed meshes, or a training."""
    fooled: int
    not_fooled: int
    misclassified: int
    skipped: int
    """Meshes of the target's own class."""
    refused: int
    failed: int
    mended: int
    """Evaluated meshes that were repaired before the attack, but not remeshed."""
    remeshed: int
    fooled_by_preparation: int
    """Fooled meshes whose repaired or remeshed copy met the goal before the attack."""
    threat: ThreatModel | None
    goal: str
    """`targeted`, `untargeted` or both."""
    queries: float
    """The mean number of queries to the victim for each mesh, in a black-box attack."""
    clean_accuracy: Share | None
    """Under the defence, transformation or scan, where there is any."""
    clean_correct: int
    """The labelled meshes that the victim gets right with no conditions."""
    unconditioned_accuracy: Share | None
    """Their share, which is the clean accuracy unless conditions hold."""
    conditioned_accuracy: Share | None
    """The clean accuracy where conditions hold, and otherwise None."""
    accuracy_after: Share | None
    """The robust accuracy against an untargeted attack. A failed mesh counts as wrong."""
    fooled_share: Share | None
    success: Share | None
    """The attack success rate: the share of draws that meet the goal, averaged over shapes."""
    worst_success: Share | None
    """The attack success rate with each mesh at the worst transformation of a sweep."""
    as_points: Share | None
    """The attack success rate of the point clouds that the meshes were rebuilt from."""
    distortion: dict[str, Median]
    """Medians over the attacked meshes, fooled or not. A metric that does not apply is left out."""
    distortion_needed: dict[str, Median]
    """In a run with no budget, the medians over the fooled meshes. Otherwise it is empty."""
    newly_crossing: int
    surfaces: int
    """The attacked shapes that are meshes, since a point cloud cannot intersect itself."""
    warnings: list[str]

    def rows(self) -> list[tuple[str, str]]:
        """Return the summary as rows of a title and a text. Brackets hold 95% intervals."""
        counts = {
            "done": self.done,
            "fooled": self.fooled,
            "not fooled": self.not_fooled,
            "already misclassified": self.misclassified,
            "skipped (of the target's class)": self.skipped,
            "refused": self.refused,
            "failed": self.failed,
            "not attempted": self.waiting,
        }
        accounted = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        rows = [("Shapes", f"{self.total}: {accounted}")]
        if needed := self.distortion_needed:
            values = ", ".join(
                f"{Distortion.model_fields[name].title} {needed[name].value:.3g}"
                for name in LEADING_DISTORTIONS
                if name in needed
            )
            rows.append(("Distortion needed", f"{values} (medians over the fooled)"))
        if self.threat:
            prepared = PreparationCounts(self.mended, self.remeshed, self.fooled_by_preparation)
            rows.append(("Preprocessing", str(prepared)))
            rows += self.threat.rows(self.goal, self.queries)
        if share := self.unconditioned_accuracy:
            title = "Clean accuracy"
            if self.threat and self.conditioned_accuracy:
                conditions = " + ".join(self.threat.judged.words())
                rows.append((title, f"{self.clean_accuracy} of draws, under {conditions}"))
                title = f"Clean, without {conditions}"
            rows.append((title, share.with_count(self.clean_correct)))
        if share := self.accuracy_after:
            caveat = ", at unlimited distortion" if self.distortion_needed else ""
            rows.append(("Robust accuracy", f"{share} against this attack only{caveat}"))
        if share := self.fooled_share:
            successes = {
                "Attack success rate": self.success,
                "Point-cloud success": self.as_points,
                "Worst-case success": self.worst_success,
            }
            shown = SHOWN_DISTORTIONS if self.surfaces else SHOWN_CLOUD_DISTORTIONS
            medians = {name: self.distortion.get(name, NOT_APPLICABLE) for name in shown}
            rows += [
                ("Fooled", share.with_count(self.fooled)),
                *((title, f"{rate} of draws") for title, rate in successes.items() if rate),
                *(
                    (f"Median {Distortion.model_fields[name].title}", str(median))
                    for name, median in medians.items()
                ),
            ]
        if self.surfaces:
            rows.append(
                ("Self-intersections", f"new in {self.newly_crossing}/{self.surfaces} meshes")
            )
        return rows


def count_share(hits: int, meshes: int) -> Share | None:
    """Return the share of `hits` among so many distinct meshes."""
    if not meshes:
        return None
    return Share(
        value=hits / meshes, meshes=meshes, shapes=meshes, interval=wilson_interval(hits, meshes)
    )


def share_over_shapes(hits: Sequence[tuple[Hashable, bool]]) -> Share | None:
    """Return the share of hits, given with their shapes, in which each shape has one vote."""
    metric = METRICS["clean_accuracy"]
    return _as_share(metric.estimate(mean_per_shape(hits)), len(hits))


def _as_share(found: Estimate | None, meshes: int) -> Share | None:
    if not (found and found.interval):
        return None
    return Share(value=found.value, meshes=meshes, shapes=found.meshes, interval=found.interval)


def _share(records: Sequence[Record], name: str) -> Share | None:
    metric = METRICS[name]
    values = metric.values(records)
    return _as_share(metric.estimate(mean_per_shape(values)), len(values))


def _count(records: Sequence[Record], name: str) -> int:
    return sum(bool(METRICS[name].read(record)) for record in records)


def _medians(records: Sequence[Record]) -> Iterator[tuple[str, Median]]:
    for name, metric in DISTORTIONS.items():
        if found := metric.estimate(metric.per_shape(records)):
            yield name, Median(value=found.value, interval=found.interval)


def _has_no_budget(run: Run) -> bool:
    """Whether the run holds an attack's results, and nothing limited their distortion."""
    spec = run.spec
    if not isinstance(spec, JudgedSpec) or getattr(spec, "is_control", False):
        return False
    return not spec.threat.has_budget


def summarise(workspace: Workspace, run_id: int) -> Summary:
    """Summarise a run with the metrics that reports use."""
    run = get_run(workspace, run_id)
    records = read_records(workspace, run_id)
    states = Counter(record.state for record in records)
    records = with_failed_attacks(workspace, run, records)
    judged = [record for record in records if record.verdict]
    fooled = [record for record in judged if record.state == "fooled"]
    goals = sorted({"targeted" if record.targeted else "untargeted" for record in judged})
    prepared = PreparationCounts.from_records(records)
    clean_accuracy = _share(records, "clean_accuracy")
    conditioned = any(record.verdict and record.verdict.baseline for record in records)
    return Summary(
        id=run.id,
        state=run.state,
        total=run.total,
        waiting=states["pending"] + states["running"],
        done=states["done"],
        fooled=states["fooled"],
        not_fooled=states["not fooled"],
        misclassified=states["misclassified"],
        skipped=states["skipped"],
        refused=states["refused"],
        failed=states["failed"],
        mended=prepared.mended,
        remeshed=prepared.remeshed,
        fooled_by_preparation=prepared.fooled_by_preparation,
        threat=run.spec.threat if isinstance(run.spec, JudgedSpec) else None,
        goal=" and ".join(goals),
        queries=mean_queries(records),
        clean_accuracy=clean_accuracy,
        clean_correct=_count(records, "unconditioned_accuracy"),
        unconditioned_accuracy=_share(records, "unconditioned_accuracy"),
        conditioned_accuracy=clean_accuracy if conditioned else None,
        accuracy_after=_share(records, "accuracy") if goals == ["untargeted"] else None,
        fooled_share=_share(records, "fooled"),
        success=_share(records, "success"),
        worst_success=_share(records, "worst_success"),
        as_points=_share(records, "point_success"),
        distortion=dict(_medians(records)),
        distortion_needed=dict(_medians(fooled)) if _has_no_budget(run) else {},
        newly_crossing=_count(records, "new_crossings"),
        surfaces=len(METRICS["crossings"].values(records)),
        warnings=[
            *list_run_warnings(workspace, run, records),
            *_describe_coverage(records),
            *list_audit_warnings(records),
        ],
    )


def list_run_warnings(workspace: Workspace, run: Run, records: Sequence[Record]) -> Iterator[str]:
    """Yield the run's error, and the warnings that concern it as a whole."""
    if run.error:
        yield run.error
    if (versions := len({record.verdict.code for record in records if record.verdict})) > 1:
        yield (
            f"The results come from {versions} versions of meshwb or of the attack's plug-in (see "
            f"their provenance). `meshwb clone {run.id}` repeats the run with the current version"
        )
    yield from read_run_warnings(workspace, run.id)


def _describe_coverage(records: Sequence[Record]) -> Iterator[str]:
    judged = [record for record in records if record.verdict]
    if judged and (failed := sum(map(fails_accuracy, records))):
        yield (
            f"The attack failed with an error on {failed} of {len(records)} shapes. They count as "
            "wrong in the robust accuracy, and are left out of every other metric"
        )
    if unlabelled := sum(not record.labelled for record in judged):
        yield (
            f"{unlabelled} of {len(judged)} shapes had no label among the victim's classes, "
            "so its clean prediction was used as their label"
        )
    if bare := sum(bool(each.verdict and each.verdict.attributes_dropped) for each in judged):
        yield (
            f"{bare} of {len(judged)} shapes were saved without their textures, colours and other "
            "attributes. `meshwb results RUN --mesh NAME` gives the cause"
        )
    if hint := axis_hint([record.likely_up for record in judged]):
        yield hint


def axis_hint(likely_ups: Sequence[str | None]) -> str | None:
    """Return a warning if at least a third of the meshes suggest the same other up axis."""
    for axis, count in Counter(filter(None, likely_ups)).most_common(1):
        if 3 * count >= len(likely_ups):
            return (
                f"The up axis may be wrong: the victim recognises {count} of {len(likely_ups)} "
                f"shapes better with {axis} up. Try --up={axis}"
            )
    return None


def diff_settings(*runs: Run) -> dict[str, tuple[str, ...]]:
    """Return the settings in which the runs differ, as text. One that a run lacks is blank."""

    def settings(run: Run) -> dict[str, str]:
        flat = run.spec.flat()
        if isinstance(flat.get("meshes"), list):
            flat["meshes"] = " ".join(flat["meshes"])
        flat |= {"kind": run.kind, "weights": (run.victim_digest or "")[:12]}
        for field, files in run.spec.pinned_files.items():
            digests = ((file.digest or "")[:12] for file in files)
            flat[f"{run.spec.name_pinned_model(field)}_weights"] = "+".join(digests)
        return {name: as_text(value) for name, value in flat.items()}

    each = [settings(run) for run in runs]
    texts = {name: tuple(other.get(name, "") for other in each) for own in each for name in own}
    return {name: values for name, values in texts.items() if len(set(values)) > 1}
