"""What came of a run, with every count's denominator and every figure's interval."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from pydantic import BaseModel

from meshwb.core.evaluation.statistics import Interval, mean_interval, median_interval, wilson
from meshwb.core.evaluation.verdict import NOT_APPLICABLE, Distortion
from meshwb.workbench.jobs.implied import threat_of
from meshwb.workbench.jobs.queue import Item, Run, get_run, list_items
from meshwb.workbench.jobs.spec import as_text
from meshwb.workbench.workspace.store import Workspace
from meshwb.workbench.workspace.threats import Threat

HEADLINE = ("chamfer", "curvature", "stretch", "bend", "l2")


class Share(BaseModel):
    """A proportion of meshes, with its 95% interval."""

    value: float
    meshes: int
    interval: Interval

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.1%} [{100 * low:.0f}, {100 * high:.0f}]"


class Median(BaseModel):
    value: float
    interval: Interval | None

    def __str__(self) -> str:
        spread = f" [{self.interval[0]:.3g}, {self.interval[1]:.3g}]" if self.interval else ""
        return f"{self.value:.3g}{spread}"


class Summary(BaseModel):
    """Success and distortion cover the fooled and the not fooled; accuracies, all with a label."""

    id: int
    state: str
    total: int
    waiting: int
    done: int
    """Items that ended well with nothing to judge: prepared meshes, or a training."""
    fooled: int
    not_fooled: int
    misclassified: int
    skipped: int
    """Meshes of the target's own class."""
    refused: int
    failed: int
    threat: Threat | None
    goal: str
    """`targeted`, `untargeted` or both."""
    queries: float
    """Asked of the victim during a black-box attack, for a mesh on average."""
    clean_accuracy: Share | None
    """With no conditions."""
    conditioned_accuracy: Share | None
    """The share of draws from the clean meshes that get their label under the conditions."""
    accuracy_after: Share | None
    """The same share for the attacked meshes, where none has a target."""
    fooled_share: Share | None
    success: Share | None
    """The share of fresh draws that hit, averaged over meshes."""
    subtle_success: Share | None
    worst_success: Share | None
    """The same, with each mesh at the worst transformation of a sweep."""
    as_points: Share | None
    """The same for the clouds that the meshes were rebuilt from."""
    distortion: dict[str, Median]
    """Over the same meshes, fooled or not. A metric that does not apply is left out."""
    newly_crossing: int
    warnings: list[str]

    def rows(self) -> list[tuple[str, str]]:
        """Titles and texts, ready to show. Brackets hold 95% intervals."""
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
        rows = [("Meshes", f"{self.total}: {accounted}")]
        if self.threat:
            rows += self.threat.rows(self.goal, self.queries)
        if clean := self.clean_accuracy:
            right = round(clean.value * clean.meshes)
            rows.append(("Clean accuracy", f"{right}/{clean.meshes}  {clean}"))
        if self.threat and (share := self.conditioned_accuracy):
            conditions = " + ".join(self.threat.judged.words())
            rows.append((f"Clean, under {conditions}", f"{share} of draws"))
        if share := self.accuracy_after:
            rows.append(("Accuracy after attack", f"{share} of draws"))
        if share := self.fooled_share:
            successes = {
                "Success as a mesh" if self.as_points else "Success": self.success,
                "Success as points": self.as_points,
                "Worst-case success": self.worst_success,
                "Subtle success": self.subtle_success,
            }
            medians = {name: self.distortion.get(name, NOT_APPLICABLE) for name in HEADLINE}
            rows += [
                ("Fooled", f"{self.fooled}/{share.meshes}  {share}"),
                *((title, f"{rate} of draws") for title, rate in successes.items() if rate),
                *(
                    (f"Median {Distortion.model_fields[n].title}", str(m))
                    for n, m in medians.items()
                ),
                ("New crossings", f"{self.newly_crossing}/{share.meshes} meshes"),
            ]
        return rows


def count_share(hits: int, meshes: int) -> Share | None:
    if not meshes:
        return None
    return Share(value=hits / meshes, meshes=meshes, interval=wilson(hits, meshes))


def _mean(shares: Sequence[float]) -> Share | None:
    if not shares:
        return None
    return Share(value=fmean(shares), meshes=len(shares), interval=mean_interval(shares))


def summarise(workspace: Workspace, run_id: int) -> Summary:
    run, items = get_run(workspace, run_id), list_items(workspace, run_id)
    states = Counter(item.state for item in items)
    judged = [item for item in items if item.verdict]
    labelled = [(item, item.verdict) for item in items if item.verdict and item.labelled]
    right = [
        verdict.baseline.right_without if verdict.baseline else item.state != "misclassified"
        for item, verdict in labelled
    ]
    goals = sorted({"targeted" if item.target else "untargeted" for item in judged})
    verdicts = [item.verdict for item in items if item.verdict and item.state != "misclassified"]
    costs = [verdict.distortion for verdict in verdicts]
    columns = {name: [getattr(cost, name) for cost in costs] for name in Distortion.model_fields}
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
        threat=threat_of(workspace, run) if judged else None,
        goal=" and ".join(goals),
        queries=fmean(verdict.queries for verdict in verdicts) if verdicts else 0,
        clean_accuracy=count_share(sum(right), len(right)),
        conditioned_accuracy=_mean([v.baseline.accuracy for _, v in labelled if v.baseline]),
        accuracy_after=_mean([1 - v.success for _, v in labelled if goals == ["untargeted"]]),
        fooled_share=count_share(states["fooled"], len(verdicts)),
        success=_mean([verdict.success for verdict in verdicts]),
        subtle_success=_mean([verdict.subtle_success for verdict in verdicts]),
        worst_success=_mean([v.worst_success for v in verdicts if v.worst_success is not None]),
        as_points=_mean([verdict.as_points.success for verdict in verdicts if verdict.as_points]),
        distortion={
            name: Median(value=median(values), interval=median_interval(values))
            for name, values in columns.items()
            if values and None not in values
        },
        newly_crossing=sum(cost.crossings > cost.clean_crossings for cost in costs),
        warnings=list(_warnings(workspace, run, judged)),
    )


def _warnings(workspace: Workspace, run: Run, judged: Sequence[Item]) -> Iterator[str]:
    if run.error:
        yield run.error
    query = (
        "SELECT DISTINCT json_extract(verdict, '$.code') FROM items "
        "WHERE run = ? AND verdict NOT NULL"
    )
    if (versions := len(workspace.read(query, run.id))) > 1:
        yield (
            f"Its results come from {versions} versions of meshwb or of the attack's plug-in, as "
            f"each one's provenance tells. `meshwb clone {run.id}` makes them all with one"
        )
    if unlabelled := sum(not item.labelled for item in judged):
        yield (
            f"{unlabelled} of {len(judged)} meshes had no label among the victim's classes, "
            "and took its clean prediction"
        )
    if hint := axis_hint([item.likely_up for item in judged]):
        yield hint


def axis_hint(likely_ups: Sequence[str | None]) -> str | None:
    """Say so if a third of the meshes or more point to one other up axis."""
    for axis, count in Counter(filter(None, likely_ups)).most_common(1):
        if 3 * count >= len(likely_ups):
            return (
                f"The up axis may be wrong: the victim knows {count} of {len(likely_ups)} meshes "
                f"better with {axis} up. Try --up={axis}"
            )
    return None


def differences(*runs: Run) -> dict[str, tuple[str, ...]]:
    """The settings in which runs differ, as text. One that a run lacks is blank."""

    def settings(run: Run) -> dict[str, str]:
        flat = run.spec.flat()
        if isinstance(flat.get("meshes"), list):
            flat["meshes"] = " ".join(flat["meshes"])
        flat |= {"kind": run.kind, "weights": (run.victim_digest or "")[:12]}
        for part in ("imitator", "defense"):
            if file := getattr(run.spec, f"{part}_file", None):
                flat[f"{part}_weights"] = (file.digest or "")[:12]
        return {name: as_text(value) for name, value in flat.items()}

    each = [settings(run) for run in runs]
    texts = {name: tuple(other.get(name, "") for other in each) for own in each for name in own}
    return {name: values for name, values in texts.items() if len(set(values)) > 1}
