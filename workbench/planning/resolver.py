"""The resolver: from a request to validated specifications, one for each combination of values.

Commands, forms, studies and Python all come through `resolve`, so they share their defaults,
their checks and the wording of their refusals.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from meshwb.core.names import suggest_name
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.planning.checker import Checker
from meshwb.workbench.planning.planners import PLANNERS
from meshwb.workbench.planning.values import Kind, Values
from meshwb.workbench.specs.fields import Fields
from meshwb.workbench.specs.text import as_text

MAX_RUNS = 1000
"""The most runs that one command or study may queue."""
_DECIDE_FIELDS = {"attack", "preset", "victim", "run"}
"""While one of these is wrong, it is unknown which other settings exist."""


@dataclass(frozen=True)
class Request:
    """What a user asks for, before defaults and checks."""

    kind: Kind
    options: Mapping[str, Sequence[object]]
    """The values of each setting that the user gave. Every combination gets a run."""
    fixed: Values = field(default_factory=dict)
    """Values that the front end itself adds to every run, such as its `meshes`."""
    from_command: bool = False
    """Whether it comes from a command or a form, which alone can give some settings."""
    other_names: Sequence[str] = ()
    """The front end's own keys or arguments, which a misspelt name may have meant."""


@dataclass
class Resolution:
    """The specifications that a request stands for, and what is wrong with it."""

    specs: dict[str, Any] = field(default_factory=dict)
    """Each valid combination, by a name such as `seed=1_steps=5`. A single run's is empty."""
    invalid: dict[str, str] = field(default_factory=dict)
    """The mistake in each setting whose value is wrong."""
    unused: dict[str, str] = field(default_factory=dict)
    """For each setting that no combination takes, why not."""

    @property
    def errors(self) -> dict[str, str]:
        """Every mistake, by the name of its setting."""
        return self.unused | self.invalid


def resolve(catalog: Catalog, request: Request) -> Resolution:
    """Expand a request into its combinations, fill in their defaults, and validate each.

    A combination takes only the settings that apply to it, so a list of values for one preset's
    setting does not multiply the runs of another preset.
    """
    resolution = Resolution()
    swept = [name for name, values in request.options.items() if len(values) > 1]
    count = math.prod(map(len, request.options.values()))
    if count > MAX_RUNS:
        resolution.invalid[swept[-1]] = f"that is {count:,} runs; the most is {MAX_RUNS:,}"
        return resolution

    planner = PLANNERS[request.kind]
    all_fields: Fields = {}
    seen = set()
    for values, fields in _expand(catalog, request):
        all_fields |= fields
        variant = "_".join(
            f"{name}={quote(as_text(values[name]), '')}" for name in swept if name in values
        )
        if variant in seen:
            continue
        seen.add(variant)
        checker = Checker(catalog)
        spec = planner.resolve(checker, values)
        for name, cause in checker.errors.items():
            if (
                planner.spec_class.inherits_settings
                and name in values
                and name not in request.options
            ):
                cause += _inheritance_hint(request, name, fields)
            resolution.invalid.setdefault(name, cause)
        if spec and not checker.errors:
            resolution.specs[variant] = spec

    if not resolution.invalid.keys() & _DECIDE_FIELDS:
        accepted = _accepted_names(request, all_fields)
        for name in request.options:
            if name not in accepted:
                resolution.unused[name] = _explain_unused(catalog, request, name, all_fields)
    return resolution


def _expand(catalog: Catalog, request: Request) -> Iterator[tuple[Values, Fields]]:
    """Yield each combination's values, with their implied defaults, and the settings it has."""
    planner = PLANNERS[request.kind]
    for combination in itertools.product(*request.options.values()):
        given = dict(zip(request.options, combination, strict=True))
        given = planner.imply_defaults(catalog, given) | given
        fields = planner.list_fields(catalog, given)
        accepted = _accepted_names(request, fields)
        values = {
            name: value.lower() if isinstance(value, str) and fields[name].ignores_case else value
            for name, value in given.items()
            if name in accepted
        }
        yield {**values, **request.fixed}, fields


def _accepted_names(request: Request, fields: Fields) -> list[str]:
    """Return the settings among `fields` that the request's front end can give."""
    if request.from_command:
        return list(fields)
    return [name for name, setting in fields.items() if not setting.usage.command_only]


def _explain_unused(catalog: Catalog, request: Request, name: str, fields: Fields) -> str:
    """Say why no combination takes the setting `name`."""
    if name in fields:
        return fields[name].usage.command_only or ""
    if cause := PLANNERS[request.kind].explain_unused(catalog, name):
        return cause
    group = name.partition("_")[0]
    if group in fields and not any(other.startswith(f"{group}_") for other in fields):
        return f"has no effect without {group}"
    known = [*_accepted_names(request, fields), *request.other_names]
    return f"no such setting; {suggest_name(name, known)}"


def _inheritance_hint(request: Request, name: str, fields: Fields) -> str:
    """Say how to drop a condition that an evaluation took over and cannot use."""
    if not fields[name].usage.inherited_from or fields[name].usage.refers_to:
        return ""
    if fields[name].is_switch:
        switch_off = f"--no-{name}" if request.from_command else f"setting {name} to false"
    else:
        switch_off = f"--{name} none" if request.from_command else f'setting {name} to "none"'
    return f". It is taken over from the attack: {switch_off} leaves it out"
