"""Generate a command's flags from the fields of its specification."""

from collections.abc import Sequence
from inspect import Parameter
from typing import Annotated, Any

import typer

from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.defenses.registry import DEFENSES
from meshwb.workbench.cli.common import switch
from meshwb.workbench.planning.forms import Draft, flag_fields, form_fields
from meshwb.workbench.planning.planners import PLANNERS
from meshwb.workbench.planning.values import Kind
from meshwb.workbench.specs.fields import SettingField
from meshwb.workbench.workspace.store import Workspace

_BUILT_IN = {"attack": list(ATTACKS), "defense": list(DEFENSES)}
"""The names that a flag's help lists. Plug-ins may add others."""


def flag_name(name: str) -> str:
    """Return a field's flag, such as `--real-scan` for `real_scan`."""
    return f"--{name.replace('_', '-')}"


def make_flags(kind: Kind) -> list[Parameter]:
    """Return the flags of a kind of run as parameters for Typer. Each is None unless given."""
    fields = flag_fields(kind)
    annotations = {name: _option(kind, name, field) for name, field in fields.items()}
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]


def _option(kind: Kind, name: str, field: SettingField) -> Any:
    is_switch = field.is_switch
    meaning = field.info.description or ""
    if name in _BUILT_IN:
        meaning += f" Built in: {', '.join(_BUILT_IN[name])}."
    if field.usage.inherited_from and PLANNERS[kind].spec_class.inherits_settings:
        meaning += f" Default: {field.usage.inherited_from}."
    elif field.default and not is_switch:
        meaning += f" Default: {field.default}."
    if is_switch:
        return Annotated[bool | None, switch(f"--{name}/--no-{name}", help=meaning)]
    metavar = "|".join(field.choices) or field.usage.metavar or name.upper()
    option = typer.Option(
        flag_name(name),
        help=meaning,
        metavar=metavar,
        autocompletion=lambda: _completions(kind, name),
    )
    return Annotated[str | None, option]


def _completions(kind: Kind, name: str) -> Sequence[str]:
    attack = {"imitator": "walk", "surrogate": "transfer"}.get(name)
    values = {"attack": attack} if attack else {}
    fields = form_fields(Workspace.open(), Draft(kind=kind, values=values))
    return next(field.choices for field in fields if field.name == name)
