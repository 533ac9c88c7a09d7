"""What came of a run, with every count's denominator and every figure's interval."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from pydantic import BaseModel

from meshwb.core.evaluation.statistics import Interval, mean_interval, median_interval, wilson
from meshwb.core.evaluation.verdict import Distortion
from meshwb.workbench.jobs.queue import Item, Run, get_run, list_items
from meshwb.workbench.jobs.spec import as_text
from meshwb.workbench.workspace.store import Workspace

HEADLINE = ("chamfer", "curvature", "stretch", "bend")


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
    """Success and distortion cover the meshes that the victim got right before the attack."""

    id: int
    state: str
    total: int
    waiting: int
    done: int
    """Items that ended well with nothing to judge: prepared meshes, or a training."""
    fooled: int
    not_fooled: int
    misclassified: int
    refused: int
    failed: int
    clean_accuracy: Share | None
    """Over the judged meshes that came with a label."""
    fooled_share: Share | None
    success: Share | None
    """The share of fresh draws that hit, averaged over meshes."""
    subtle_success: Share | None
    distortion: dict[str, Median]
    """Over the same meshes, fooled or not."""
    newly_crossing: int
    warnings: list[str]

    def rows(self) -> list[tuple[str, str]]:
        """Titles and texts, ready to show. Brackets hold 95% intervals."""
        counts = {
            "done": self.done,
            "fooled": self.fooled,
            "not fooled": self.not_fooled,
            "already misclassified": self.misclassified,
            "refused": self.refused,
            "failed": self.failed,
            "not attempted": self.waiting,
        }
        accounted = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        rows = [("Meshes", f"{self.total}: {accounted}")]
        if clean := self.clean_accuracy:
            right = round(clean.value * clean.meshes)
            rows.append(("Clean accuracy", f"{right}/{clean.meshes}  {clean}"))
        if share := self.fooled_share:
            rows += [
                ("Fooled", f"{self.fooled}/{share.meshes}  {share}"),
                ("Success", f"{self.success} of draws"),
                ("Subtle success", f"{self.subtle_success} of draws"),
                *(
                    (f"Median {Distortion.model_fields[name].title}", str(self.distortion[name]))
                    for name in HEADLINE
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
    right = [item.state != "misclassified" for item in judged if item.labelled]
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
        refused=states["refused"],
        failed=states["failed"],
        clean_accuracy=count_share(sum(right), len(right)),
        fooled_share=count_share(states["fooled"], len(verdicts)),
        success=_mean([verdict.success for verdict in verdicts]),
        subtle_success=_mean([verdict.subtle_success for verdict in verdicts]),
        distortion={
            name: Median(value=median(values), interval=median_interval(values))
            for name, values in columns.items()
            if values
        },
        newly_crossing=sum(cost.crossings > cost.clean_crossings for cost in costs),
        warnings=list(_warnings(run, judged)),
    )


def _warnings(run: Run, judged: Sequence[Item]) -> Iterator[str]:
    if run.error:
        yield run.error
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


def differences(first: Run, second: Run) -> dict[str, tuple[str, str]]:
    """The settings in which two runs differ, as text. One that a run lacks is blank."""

    def settings(run: Run) -> dict[str, str]:
        flat = run.spec.flat()
        flat["meshes"] = " ".join(flat.get("meshes", ()))
        flat |= {"kind": run.kind, "weights": (run.victim_digest or "")[:12]}
        return {name: as_text(value) for name, value in flat.items()}

    ours, theirs = settings(first), settings(second)
    pairs = {name: (ours.get(name, ""), theirs.get(name, "")) for name in ours | theirs}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
