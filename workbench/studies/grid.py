"""Expanding a study's grids into points: one specification for each combination of values."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from meshwb.core.attacks.registry import control_request
from meshwb.core.datasets.folders import DatasetEntry
from meshwb.workbench.jobs.kinds.registry import KINDS
from meshwb.workbench.planning.catalog import AttackedMeshes, Catalog
from meshwb.workbench.planning.checker import Checker
from meshwb.workbench.planning.inputs import absolute_references, are_all_clouds, find_attack_inputs
from meshwb.workbench.planning.planners import PLANNERS
from meshwb.workbench.planning.resolver import MAX_RUNS, Request, resolve
from meshwb.workbench.planning.values import Kind, Values
from meshwb.workbench.reports.factors import (
    Factors,
    attack_factors,
    control_factors,
    evaluation_factors,
)
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.evaluate import EvaluateSpec, inherited_settings
from meshwb.workbench.specs.text import SURROGATE_SEPARATOR, split_surrogates
from meshwb.workbench.studies.inputs import (
    locate_meshes,
    locate_model,
    relative_to_study,
    sample_by_class,
)
from meshwb.workbench.studies.schema import (
    SECTIONS,
    Grid,
    GridOptions,
    SettingLists,
    Study,
    StudyError,
)
from meshwb.workbench.workspace.models import VictimFile, find_victim
from meshwb.workbench.workspace.store import Workspace

MAX_RESULTS = 2_000_000
"""The most results that one study may have, which bounds the memory of its report."""


@dataclass(frozen=True, eq=False)
class GridPoint:
    """One value of every setting, on a set of meshes. Its results may lie in several runs."""

    spec: AttackSpec | EvaluateSpec
    victim: VictimFile
    entries: Sequence[DatasetEntry]
    factors: Factors
    source: "GridPoint | None" = None
    """The attack that this point judges again, or that its noise is matched to."""
    shown: bool = True
    """False for a point that exists only so that another can be made from it."""


def expand_study(workspace: Workspace, study: Study, device: str | None = None) -> list[GridPoint]:
    """Return each attack of a study, followed by its control and its evaluations.

    Raises a `StudyError` that lists all the mistakes in the study.
    """
    runs = sum(map(_max_runs, study.grids))
    if runs > MAX_RUNS:
        cause = f"its lists make {runs:,} runs, and the most is {MAX_RUNS:,}: split the study"
        raise StudyError(study.reference, {"grid": cause})
    expander = _GridExpander(workspace, study.path.parent, device)
    by_factors = defaultdict(list)
    for grid in study.grids:
        for point in expander.expand(grid):
            by_factors[frozenset(point.factors.items())].append(point)
    # Grids may repeat a point on samples of several sizes. The largest contains the others.
    points = [max(same, key=lambda point: len(point.entries)) for same in by_factors.values()]

    mistakes = expander.list_mistakes()
    results = sum(len(point.entries) for point in points)
    if results > MAX_RESULTS:
        mistakes["meshes"] = f"that makes {results:,} results, and the most is {MAX_RESULTS:,}"
    if mistakes:
        raise StudyError(study.reference, mistakes)
    return points


def _count_combinations(lists: SettingLists) -> int:
    return math.prod(map(len, lists.values.values()))


def _max_runs(grid: Grid) -> int:
    controls = 1 if grid.options.control else 0
    evaluations = sum(map(_count_combinations, grid.evaluations))
    return _count_combinations(grid.attacks) * (1 + controls + evaluations)


@dataclass
class _GridExpander:
    """Hands each grid to the resolver, and files its refusals under the study's keys."""

    workspace: Workspace
    folder: Path
    """The folder of the study's file, to which its paths are relative."""
    device: str | None
    invalid: dict[str, str] = field(default_factory=dict)
    unused: dict[str, str] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    """The keys that some run takes. A key that all grids share need not apply to each."""

    def list_mistakes(self) -> dict[str, str]:
        unused = {key: cause for key, cause in self.unused.items() if key not in self.used}
        return unused | self.invalid

    def expand(self, grid: Grid) -> Iterator[GridPoint]:
        fixed, entries = self._find_inputs(grid)
        if self.device:
            fixed["device"] = self.device.lower()
        catalog = Catalog(self.workspace, has_only_clouds=cache(lambda: are_all_clouds(entries)))
        for spec in self._resolve(catalog, grid.options.kind, grid.attacks, fixed):
            victim = find_victim(self.workspace, spec.victim)
            factors = attack_factors(spec, victim.digest, grid.options.name)
            items = KINDS[spec.kind].make_items(spec, victim, entries)
            attack = GridPoint(spec, victim, items, factors)
            yield attack
            if grid.options.control and spec.needs_control:
                yield from self._expand_control(attack, spec, fixed)
            for lists in grid.evaluations:
                yield from self._expand_evaluations(attack, lists)

    def _find_inputs(self, grid: Grid) -> tuple[dict[str, object], list[DatasetEntry]]:
        """Return the settings that name a grid's meshes, and the sample of those meshes."""
        options = grid.options
        checker = Checker(Catalog(self.workspace))
        fixed: dict[str, object] = {}
        entries = []
        with checker.blame("meshes"):
            meshes = [locate_meshes(self.workspace, self.folder, each) for each in options.meshes]
            cases = relative_to_study(self.folder, options.cases) if options.cases else None
            entries = find_attack_inputs(checker, self.workspace, meshes, cases)
            fixed = {"meshes": absolute_references(meshes), "cases": cases}
        self._record(self.invalid, grid.attacks, checker.errors)
        return fixed, sample_by_class(entries, options.sample)

    def _expand_control(
        self, attack: GridPoint, spec: AttackSpec, fixed: Values
    ) -> Iterator[GridPoint]:
        """Yield noise as large as the attack: in L2 if that is its measure, and else in Chamfer.

        The noise is made under no condition, and is then judged under those of the attack.
        """
        by_l2 = spec.is_limited_by_l2 or attack.victim.card.capabilities.takes_meshes
        shared = spec.model_dump(include={"victim", "target", "seed", "device"}, exclude_none=True)
        values = shared | dict(spec.prepare) | control_request("l2" if by_l2 else "chamfer")
        conditions = inherited_settings(spec.conditions)
        for noise in self._resolve(
            Catalog(self.workspace), "attack", _control_lists(values), fixed
        ):
            factors = control_factors(attack_factors(noise, attack.victim.digest), attack.factors)
            control = GridPoint(
                noise, attack.victim, attack.entries, factors, attack, not conditions
            )
            yield control
            yield from self._expand_evaluations(control, _control_lists(conditions))

    def _expand_evaluations(self, attack: GridPoint, lists: SettingLists) -> Iterator[GridPoint]:
        """Yield the evaluations of an attack, without any that repeats the attack's own verdict."""
        made = attack.spec
        results = AttackedMeshes(made.victim, attack.factors["victim"], made.threat)
        catalog = Catalog(self.workspace, own_results=results)
        for spec in self._resolve(catalog, "evaluate", lists, {}):
            victim = find_victim(self.workspace, spec.victim)
            same_judge = (
                victim.digest == attack.victim.digest and spec.conditions == made.conditions
            )
            if "seed" in lists.values or not same_judge:
                factors = evaluation_factors(attack.factors, spec, victim.digest)
                yield GridPoint(spec, victim, attack.entries, factors, attack)

    def _resolve(
        self, catalog: Catalog, kind: Kind, lists: SettingLists, fixed: Values
    ) -> list[Any]:
        options = {
            name: [self._locate(kind, name, value) for value in values]
            for name, values in lists.values.items()
        }
        other_names = [*GridOptions.model_fields, *SECTIONS] if kind != "evaluate" else []
        resolution = resolve(catalog, Request(kind, options, fixed, other_names=other_names))
        self._record(self.invalid, lists, resolution.invalid)
        self._record(self.unused, lists, resolution.unused)
        self.used |= {lists.key(name) for name in options if name not in resolution.unused}
        return list(resolution.specs.values())

    def _locate(self, kind: Kind, name: str, value: object) -> object:
        """Make the paths in a value relative to the study's file."""
        if not isinstance(value, str):
            return value
        text = value.strip()
        setting = PLANNERS[kind].spec_class.common_fields().get(name)
        with suppress(ValueError):  # A null byte, which the resolver will name.
            if name == "surrogate":
                parts = split_surrogates(text, lambda part: locate_model(self.folder, part) != part)
                return SURROGATE_SEPARATOR.join(locate_model(self.folder, part) for part in parts)
            if setting and setting.usage.refers_to == "model":
                return locate_model(self.folder, text)
            if name == "defense":
                return re.sub(
                    r"(?<=weights=)[^,]+", lambda m: relative_to_study(self.folder, m[0]), text
                )
        return text

    @staticmethod
    def _record(mistakes: dict[str, str], lists: SettingLists, errors: Mapping[str, str]) -> None:
        for name, cause in errors.items():
            mistakes.setdefault(lists.key(name), cause)


def _control_lists(values: Values) -> SettingLists:
    return SettingLists({name: (value,) for name, value in values.items()}, {}, "control")
