"""Load runs as series: one for each combination of settings, with a record for each mesh."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import Budget
from meshwb.core.protocol.threat_model import ThreatModel
from meshwb.workbench.render.privacy import without_folders
from meshwb.workbench.reports.factors import (
    CLASS,
    MATCHED_NOISE,
    Factors,
    attack_factors,
    control_factors,
    evaluation_factors,
    short_digest,
)
from meshwb.workbench.reports.records import (
    Record,
    identify_shapes,
    read_first_result,
    read_records,
    with_failed_attacks,
)
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.evaluate import EvaluateSpec
from meshwb.workbench.workspace.db.runs import Run, find_run, read_input_files
from meshwb.workbench.workspace.run_selection import sweep_name
from meshwb.workbench.workspace.store import Workspace

ALL_CLASSES = "all"
_ATTACKING: TypeAdapter[AttackSpec] = TypeAdapter(AttackSpec | AuditSpec)


@dataclass(frozen=True, eq=False)
class Series:
    """The records of all meshes under one combination of settings, from one or more runs."""

    factors: Factors
    attack: AttackSpec
    evaluation: EvaluateSpec | None = None
    runs: Sequence[Run] = ()
    records: Sequence[Record] = ()
    unqueued: int = 0
    """Meshes that a study asks for, and no run has."""
    columns: dict[object, dict[str, float]] = field(default_factory=dict, init=False, repr=False)
    """The cache of `estimates.per_shape`, for the groups that start with this series."""

    @property
    def is_control(self) -> bool:
        """Whether this is the random-noise control, rather than an attack."""
        return self.attack.is_control

    @property
    def is_audit(self) -> bool:
        """Whether these are an audit's own results, rather than an attack's or an evaluation's."""
        return bool(self.attack.audit_plan) and not self.evaluation

    @property
    def is_matched(self) -> bool:
        """Whether this is noise matched in size to an attack, whose factors it then shares."""
        return self.is_control and self.factors["method"].startswith(MATCHED_NOISE)

    @cached_property
    def budget(self) -> Budget:
        """The attack's limit on distortion, which a replay of its meshes shares."""
        return self.attack.effective_budget

    @property
    def has_published_budget(self) -> bool:
        """Whether its only limit is the largest shift that comes with a published recipe.

        Papers compare such attacks with those that have no limit, and so do tables here.
        """
        return not self.attack.budget and self.budget.limits.keys() == {"max_shift"}

    @cached_property
    def threat(self) -> ThreatModel:
        """The threat model, without the names of the user's folders."""
        threat = (self.evaluation or self.attack).threat
        return without_folders(threat).with_budget_of(self.attack.threat)

    @cached_property
    def targeted(self) -> bool:
        """Whether the attack had a target class."""
        return any(t for _, t in self.goals) if self.goals else self.factors["target"] != "none"

    @cached_property
    def shapes(self) -> set[str]:
        """The distinct shapes of its records."""
        return {record.shape for record in self.records}

    @cached_property
    def goals(self) -> set[tuple[str, str | None]]:
        """The pairs of shape and target that have a verdict."""
        return {(record.shape, record.target) for record in self.records if record.verdict}

    @cached_property
    def states(self) -> Counter[str]:
        """The number of meshes in each state."""
        return Counter(record.state for record in self.records)

    def by_class(self) -> list["Series"]:
        """Split into one series for each true class, followed by one for all classes."""
        classes = defaultdict(list)
        for record in self.records:
            classes[record.label or "unlabelled"].append(record)
        parts = [
            replace(self, factors={**self.factors, CLASS: name}, records=records, unqueued=0)
            for name, records in sorted(classes.items())
        ]
        return [*parts, replace(self, factors={**self.factors, CLASS: ALL_CLASSES})]


Group = Sequence[Series]
"""Series that differ in their seeds alone."""


def load_series(workspace: Workspace, runs: Sequence[Run]) -> list[Series]:
    """Load attacks and evaluations. Runs with equal settings and different meshes are merged."""
    loaded = [_load_run(workspace, run) for run in runs]
    identify_shapes([record for series in loaded for record in series.records])
    alike = defaultdict(list)
    for series in loaded:
        alike[frozenset(series.factors.items())].append(series)
    return [series for parts in alike.values() for series in _merge_parts(parts)]


def _merge_parts(parts: list[Series]) -> list[Series]:
    judged = [record.mesh for part in parts for record in part.records if record.verdict]
    if len(set(judged)) < len(judged):
        return [replace(one, factors={**one.factors, "run": str(one.runs[0].id)}) for one in parts]
    records: dict[tuple[str, str], Record] = {}
    for part in parts:
        records |= {r.mesh: r for r in part.records if r.verdict or r.mesh not in records}
    runs = [part.runs[0] for part in parts]
    return [replace(parts[0], runs=runs, records=list(records.values()))]


def _load_run(workspace: Workspace, run: Run) -> Series:
    if not isinstance(run.spec, AttackSpec | EvaluateSpec):
        raise InputError(f"run {run.id}", f"is no attack or evaluation, but a run of {run.kind}")
    records, weights = read_records(workspace, run.id), run.victim_digest or ""
    if isinstance(run.spec, AttackSpec):
        factors = _factors(workspace, run.spec, weights, records, run.name)
        return Series(factors, run.spec, None, [run], records)
    attack, its_weights = _find_source_attack(workspace, run, records)
    made = _factors(workspace, attack, its_weights, records, _find_origin(workspace, run).name)
    _trace_inputs(workspace, run.spec.run, records)
    records = with_failed_attacks(workspace, run, records)
    return Series(evaluation_factors(made, run.spec, weights), attack, run.spec, [run], records)


def _factors(
    workspace: Workspace, spec: AttackSpec, weights: str, records: list[Record], name: str
) -> Factors:
    factors = attack_factors(spec, weights, sweep_name(name))
    if spec.surrogate_files and not spec.threat.surrogates:
        digest = spec.surrogate_files[0].digest  # unknown if trained after the run was queued
        if not digest and (result := read_first_result(workspace, records)):
            digest = (result.provenance.attack or result.provenance).imitator_digest
        factors["imitator_weights"] = short_digest(digest)
    run = find_run(workspace, spec.referenced_run)
    if run and isinstance(run.spec, AttackSpec):
        return control_factors(factors, attack_factors(run.spec, weights, sweep_name(run.name)))
    return factors


def _find_origin(workspace: Workspace, run: Run) -> Run:
    """Return the attack's run behind an evaluation, or an evaluation if that run is gone."""
    source = run
    while source.spec.source_run is not None:
        source = find_run(workspace, source.spec.source_run) or run
        if source.id >= run.id:
            break
    return source


def _find_source_attack(
    workspace: Workspace, run: Run, records: list[Record]
) -> tuple[AttackSpec, str]:
    """Return the attack that an evaluation replays, and its victim's digest."""
    if (result := read_first_result(workspace, records)) and (made := result.provenance.attack):
        return _ATTACKING.validate_python(made.spec), made.victim_digest
    source = _find_origin(workspace, run)
    if not isinstance(source.spec, AttackSpec):
        raise InputError(f"run {run.id}", "has no result, and the attack that it judges is gone")
    return source.spec, source.victim_digest or ""


def _trace_inputs(workspace: Workspace, source: int, records: list[Record]) -> None:
    """An evaluation's inputs are result folders. Name the mesh files behind them instead."""
    inputs = read_input_files(workspace, source)
    for record in records:
        if record.name in inputs and Path(record.path).parts[-3:-2] == (str(source),):
            record.path, record.stamp = inputs[record.name]
