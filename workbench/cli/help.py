"""Help pages that name values as the manual does, where Typer would print their Python types."""

from functools import partial
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup


def _value_name(parameter: Any, ctx: Any) -> str:
    """What stands between a parameter and its help."""
    if choices := parameter.type_descriptor.choices:
        return "|".join(choices)
    if parameter.param_type_name == "argument" or parameter.is_flag:
        return ""
    return str(parameter.metavar or parameter.opts[0].lstrip("-").upper())


class _PlainValues:
    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        for parameter in self.get_params(ctx):
            parameter.display_type_rich = partial(_value_name, parameter)
        super().format_help(ctx, formatter)  # type: ignore[misc]


class _Command(_PlainValues, TyperCommand):
    pass


class _Group(_PlainValues, TyperGroup):
    pass


def use_plain_help(app: typer.Typer) -> None:
    """For an app and all the commands that it has by now."""
    app.info.cls = _Group
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        if group.typer_instance:
            use_plain_help(group.typer_instance)
