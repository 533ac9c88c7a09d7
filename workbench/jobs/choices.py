"""Checking the choice of an attack and its settings, alike for forms, flags and Python."""

from pydantic import BaseModel, ValidationError

from meshwb.core.attacks.recipes import Attack, Recipe
from meshwb.core.data.names import suggestion
from meshwb.core.errors import InputError
from meshwb.workbench.plugins.records import attack_plugin, known_attacks


def find_attack(name: str) -> Attack:
    if name not in (attacks := known_attacks()):
        raise InputError("attack", f"no attack {name}; {suggestion(name, attacks)}")
    if (plugin := attack_plugin(name)) and (problem := plugin.problem()):
        raise InputError("attack", f"{plugin.file}: {problem}")
    return attacks[name]


def find_recipe(attack: Attack, preset: str) -> Recipe:
    if preset not in attack.presets:
        raise InputError("preset", f"no preset {preset}; {suggestion(preset, attack.presets)}")
    return attack.presets[preset]


def field_errors(model: type[BaseModel], error: ValidationError) -> list[InputError]:
    """Each fault in plain words, with its field's name as the source."""
    described = (name for name, field in model.model_fields.items() if field.description)
    first, errors = next(described), []
    for fault in error.errors():
        name = str(fault["loc"][0]) if fault["loc"] else first
        message = fault["msg"].replace("Input should", "must").replace("Field ", "is ")
        if fault["type"] == "string_pattern_mismatch":
            message = f"must be {model.model_fields[name].description}"
        errors.append(InputError(name, message.removeprefix("Value error, ")))
    return errors
