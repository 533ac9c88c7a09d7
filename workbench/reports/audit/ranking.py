"""Ranks audits. Only those of one version, on the same shapes and budgets, share a table."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from meshwb.core.audit.config import AuditBudgets
from meshwb.core.names import normalize_class_name
from meshwb.workbench.render.privacy import bare_name, setting_without_folders
from meshwb.workbench.reports.audit.corruptions import MCE_MEANING, CorruptionSummary
from meshwb.workbench.reports.audit.summary import CurvePoint, summarise_audit
from meshwb.workbench.reports.audit.tables import format_budget
from meshwb.workbench.reports.audit.warnings import WARNING_MEANINGS, name_audit_warnings
from meshwb.workbench.reports.factors import NONE, TITLES
from meshwb.workbench.reports.metrics import METRICS, Estimate, Metric
from meshwb.workbench.reports.series import Group, Series
from meshwb.workbench.reports.tables.cell_warnings import describe_missing
from meshwb.workbench.reports.tables.table_data import (
    Cell,
    Column,
    Note,
    Row,
    Table,
    measured_cells,
)

RANKING_METHOD = (
    "Accuracies are in percent: clean, and then robust within each budget. Rows are ranked by the "
    "mean of their robust accuracies, and then by clean accuracy. Brackets hold 95% intervals "
    "over shapes: where they overlap, other shapes may give another order."
)
_MCE = Metric("mce", "mCE", "", lambda record: None, is_share=False)
_NOT_IN_SETUP = {"victim", "defense", "corruptions", *AuditBudgets.model_fields}
_STUBS = (TITLES["victim"], TITLES["judge_defense"])


class AuditSetup(BaseModel):
    """What audits must have in common to be ranked together."""

    model_config = ConfigDict(frozen=True)

    version: int
    shapes: int
    digest: str
    """A digest of the shapes' geometry and labels, whatever their files are called."""
    budgets: tuple[str, ...]
    settings: tuple[str, ...] = ()
    """Those that differ from their defaults, such as `seed=1`."""

    def __str__(self) -> str:
        shapes = f"{self.shapes:,} {'shape' if self.shapes == 1 else 'shapes'} ({self.digest[:8]})"
        return ", ".join([f"Audit version {self.version}", shapes, *self.settings])

    def describe_difference(self, other: "AuditSetup") -> str:
        """Name what keeps this setup from being ranked with another."""
        differs = {
            "the audit's version": self.version != other.version,
            "the shapes or their labels": self.digest != other.digest,
            "the budgets": self.budgets != other.budgets,
            "the settings": self.settings != other.settings,
        }
        return " and ".join(name for name, is_different in differs.items() if is_different)


class AuditEntry(BaseModel):
    """The figures of one finished audit, which need no workspace to be shown."""

    victim: str
    weights: str
    """The start of a digest of the model."""
    defense: str
    setup: AuditSetup
    curve: list[CurvePoint] = Field(min_length=2)
    """The clean accuracy, and then the robust accuracy within each budget."""
    corruptions: CorruptionSummary | None
    warnings: list[str]
    """Short names, which `WARNING_MEANINGS` explains."""
    calls: float
    surrogates: list[str]
    is_own: bool = False
    """Whether a user added it to the leaderboard."""
    _group: Group = PrivateAttr(())

    @classmethod
    def from_series(cls, series: Series) -> "AuditEntry | None":
        """Summarise an audit, or return None if a shape has failed or has no result yet."""
        spec = series.attack
        assert spec.audit_plan
        judged = [record for record in series.records if record.verdict]
        ended = len(judged) + series.states["refused"]
        if not judged or ended < len(series.records) + series.unqueued:
            return None
        summary = summarise_audit(spec.audit_plan, series.records)
        cases = {
            (r.shape, normalize_class_name(r.label or "") if r.labelled else "") for r in judged
        }
        relevant = spec.flat(lambda usage: usage.affects_result).keys() - _NOT_IN_SETUP
        setup = AuditSetup(
            version=summary.version,
            shapes=summary.shapes,
            digest=hashlib.sha256(ascii(sorted(cases)).encode()).hexdigest(),
            budgets=tuple(format_budget(point.budget) for point in summary.curve[1:]),
            settings=tuple(
                setting_without_folders(f"{name}={text}")
                for name, text in spec.changed_settings().items()
                if name in relevant
            ),
        )
        entry = cls(
            victim=series.factors["victim"],
            weights=series.factors["weights"],
            defense=series.factors["defense"],
            setup=setup,
            curve=summary.curve,
            corruptions=summary.corruptions,
            warnings=name_audit_warnings(series.records),
            calls=summary.calls,
            surrogates=[bare_name(file.path) for file in spec.surrogate_files],
        )
        entry._group = [series]
        return entry

    @property
    def group(self) -> Group:
        """The results behind it, for a table's cells. An entry from a file has none."""
        return self._group

    @property
    def score(self) -> tuple[float, float]:
        """What it is ranked by: the mean robust accuracy, and then the clean accuracy."""
        clean, *robust = (point.robust_accuracy for point in self.curve)
        return round(fmean(robust), 9), round(clean, 9)

    @property
    def mce(self) -> Estimate | None:
        """The mean corruption error with its interval, if it has one."""
        if not self.corruptions or self.corruptions.mce is None:
            return None
        return Estimate(self.corruptions.mce, self.corruptions.mce_interval, self.setup.shapes)


@dataclass(frozen=True)
class RankedEntry:
    """An entry with its place among those of the same setup. Equal entries share a rank."""

    rank: int
    name: str
    """The victim's name, with what tells it from another model of that name."""
    entry: AuditEntry


def rank_entries(entries: Iterable[AuditEntry]) -> dict[AuditSetup, list[RankedEntry]]:
    """Rank the entries of each setup, best first. Setups keep the order of their first entries."""
    by_setup = defaultdict(list)
    for entry in entries:
        by_setup[entry.setup].append(entry)
    return {setup: _rank(alike) for setup, alike in by_setup.items()}


def _rank(entries: Sequence[AuditEntry]) -> list[RankedEntry]:
    models = Counter(victim for victim, _ in {(entry.victim, entry.weights) for entry in entries})
    ranked = []
    for entry in sorted(entries, key=lambda entry: entry.score, reverse=True):
        name = f"{entry.victim} {entry.weights}" if models[entry.victim] > 1 else entry.victim
        rank = 1 + sum(other.score > entry.score for other in entries)
        ranked.append(RankedEntry(rank, f"{name} (yours)" if entry.is_own else name, entry))
    return ranked


def tabulate_audits(series: Sequence[Series]) -> list[Table]:
    """Return a ranked table for each setup, and then a table of any audits that are incomplete."""
    entries = [(one, AuditEntry.from_series(one)) for one in series]
    tables = tabulate_entries(entry for _, entry in entries if entry)
    incomplete = [
        Row(
            (one.factors["victim"], one.factors["defense"]),
            (Cell(" ".join(describe_missing([one])), series=[one]),),
        )
        for one, entry in entries
        if not entry
    ]
    if incomplete:
        tables.append(Table("Not ranked", _STUBS, (Column("", "Cause"),), tuple(incomplete)))
    return tables


def tabulate_entries(entries: Iterable[AuditEntry]) -> list[Table]:
    """Return a ranked table for each setup. The later ones say how they differ from the first."""
    rankings = rank_entries(entries)
    tables = []
    for setup, ranked in rankings.items():
        table = _make_table(setup, ranked)
        if difference := setup.describe_difference(next(iter(rankings))):
            text = f"Not comparable with the first table, since it differs in {difference}."
            table = replace(table, notes=(Note(text, is_flag=True), *table.notes))
        tables.append(table)
    return tables


def _make_table(setup: AuditSetup, ranked: Sequence[RankedEntry]) -> Table:
    entries = [each.entry for each in ranked]
    metrics = [
        replace(METRICS["clean_accuracy"], title="Clean"),
        *(replace(METRICS["accuracy"], name=f"accuracy {at}", title=at) for at in setup.budgets),
        *([_MCE] if any(entry.mce for entry in entries) else []),
    ]
    rows = []
    for each in ranked:
        entry = each.entry
        estimates = [Estimate(p.robust_accuracy, p.interval, setup.shapes) for p in entry.curve]
        cells = measured_cells(entry.group, metrics, [*estimates, entry.mce][: len(metrics)])
        warnings = Cell(", ".join(entry.warnings) or NONE, series=entry.group)
        rows.append(Row((str(each.rank), each.name, entry.defense), (*cells, warnings)))
    columns = (*(Column("", metric.title, metric) for metric in metrics), Column("", "Warnings"))
    return Table(str(setup), ("Rank", *_STUBS), columns, tuple(rows), tuple(list_notes(entries)))


def list_notes(entries: Sequence[AuditEntry]) -> Iterator[Note]:
    """Yield the notes that explain these entries' figures and warnings."""
    yield Note(RANKING_METHOD)
    if any(entry.mce for entry in entries):
        yield Note(MCE_MEANING)
    caveats = (entry.corruptions.caveat for entry in entries if entry.corruptions)
    yield from (Note(text, is_flag=True) for text in dict.fromkeys(caveats) if text)
    for name, meaning in WARNING_MEANINGS.items():
        if any(name in entry.warnings for entry in entries):
            yield Note(f"{name}: {meaning}.")
