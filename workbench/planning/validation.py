"""Finding attacks and defences by name, and checking that the parts of a run fit together."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError

from meshwb.core.attacks.config import Attack, CustomAttackSettings, Recipe
from meshwb.core.defenses.registry import check_defendable, parse_defense
from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import COUNT_LIMITS, Budget
from meshwb.core.io.user_files import file_digest
from meshwb.core.names import suggest_name
from meshwb.core.physical.config import check_scannable
from meshwb.core.protocol.threat_model import Conditions
from meshwb.core.transforms.config import check_transforms
from meshwb.models.cards import Card
from meshwb.workbench.plugins.registry import attack_plugin, defense_plugins, known_attacks
from meshwb.workbench.specs.base import PinnedFile
from meshwb.workbench.specs.fields import describe_fields

_NUMBERS = {"int_parsing": "a whole number", "float_parsing": "a number"}


def find_attack(name: str) -> Attack:
    """Return a built-in or plug-in attack, or raise an `InputError` if it cannot run."""
    if name not in (attacks := known_attacks()):
        raise InputError("attack", f"no attack {name}; {suggest_name(name, attacks)}")
    if (plugin := attack_plugin(name)) and (problem := plugin.problem()):
        raise InputError("attack", f"{plugin.file}: {problem}")
    return attacks[name]


def find_recipe(attack: Attack, preset: str) -> Recipe:
    """Return the recipe that `--preset` names."""
    if preset not in attack.presets:
        raise InputError("preset", f"no preset {preset}; {suggest_name(preset, attack.presets)}")
    return attack.presets[preset]


def find_defense(text: str) -> tuple[str, PinnedFile | None]:
    """Return a defence's canonical text, and the user's weights or plug-in if it has any."""
    if plugin := defense_plugins().get(name := text.strip().lower()):
        with _attribute_to("defense"):
            plugin.check()
        return name, PinnedFile(path=str(plugin.file), digest=plugin.digest)
    settings = parse_defense(text)
    weights = getattr(settings, "weights", None)
    return str(settings), weights and PinnedFile(path=str(weights), digest=file_digest(weights))


@contextmanager
def _attribute_to(field: str) -> Iterator[None]:
    """Make `field` the source of an `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(field, error.cause if error.source == field else str(error)) from None


def check_conditions(card: Card, conditions: Conditions) -> None:
    """Refuse conditions that this victim cannot run under. The error's source is the setting."""
    if conditions.transform:
        with _attribute_to("transform"):
            check_transforms(conditions.transform, card.name, card.capabilities)
    if conditions.scan is not None:
        with _attribute_to("scan"):
            check_scannable(card.name, card.capabilities)
    if conditions.defense:
        with _attribute_to("defense"):
            check_defendable(card.name, card.capabilities)


def check_attack(attack: Attack, robust: str | None, conditions: Conditions) -> None:
    """Refuse conditions that the attack cannot adapt to, so that it is never called adaptive."""
    instead = "attack without it, and then evaluate with it"
    if robust and not conditions.transform:
        raise InputError("transform", f"{robust} needs transformations to optimise under")
    if robust and not attack.takes_robust:
        cause = "this attack does not follow the victim's gradient on a mesh"
        raise InputError("robust", f"{cause}; robust none only judges it under transformations")
    cannot_adapt = attack.uses_imitator or attack.is_control
    if conditions.scan is not None and (cannot_adapt or attack.moves_points):
        raise InputError("scan", f"this attack cannot work through a scanner: {instead}")
    if conditions.defense and cannot_adapt:
        raise InputError("defense", f"this attack cannot work through a defence: {instead}")


def check_budget_is_usable(attack: Attack, recipe: Recipe, budget: Budget) -> None:
    """Refuse a budget under which the attack could change nothing, and would seem to fail."""
    given = [name for name in COUNT_LIMITS if name in budget.limits]
    if not given or attack.is_control or isinstance(recipe.defaults, CustomAttackSettings):
        return
    usable = [name for name in COUNT_LIMITS if name in recipe.default_budget.limits]
    if usable and not set(usable) & set(given):
        raise InputError(given[0], f"this attack cannot use it, and needs the budget {usable[0]}")
    if not (usable or budget.limits_movement):
        instead = f"use the attack {given[0]}, or set a budget such as linf"
        raise InputError(given[0], f"this attack only moves points: {instead}")


def check_call_limit(attack: Attack, max_calls: int | None, conditions: Conditions) -> None:
    """Refuse `max_calls` for a run that could not keep to it."""
    if max_calls is None:
        return
    if attack.knowledge == "white-box":
        raise InputError("max_calls", "limits only black-box attacks, such as query")
    if conditions.transform:
        cause = "cannot cover the sweep of transformations"
        raise InputError("max_calls", f"{cause}: attack without them, and then evaluate with them")


def check_imitator(imitator: Card, victim: Card) -> None:
    """Refuse a model that is no surrogate, or that has other classes than the victim."""
    if not imitator.imitates:
        raise InputError(imitator.name, "is no imitator; `meshwb imitate` makes one")
    if imitator.classes != victim.classes:
        raise InputError(imitator.name, f"has other classes than {victim.name}")


def field_errors(model: type[BaseModel], error: ValidationError) -> list[InputError]:
    """Reword pydantic's faults for users, as errors whose source is the field's name."""
    fields = describe_fields(model)
    errors = []
    for fault in error.errors():
        # A fault of several fields together goes to the first that its message names.
        named = (word for word in re.findall(r"\w+", fault["msg"]) if word in fields)
        name = str(fault["loc"][0]) if fault["loc"] else next(named, next(iter(fields)))
        message = fault["msg"].replace("Input should", "must").replace("Field ", "is ")
        if fault["type"] in _NUMBERS:
            message = f"must be {_NUMBERS[fault['type']]}, not {fault['input']!r}"
        elif fault["type"] == "string_pattern_mismatch":
            message = f"must be {model.model_fields[name].description}"
        elif fault["type"] == "literal_error" and name in fields:
            for nearest in get_close_matches(str(fault["input"]), fields[name].choices, 1):
                message += f"; did you mean {nearest}?"
        errors.append(InputError(name, message.removeprefix("Value error, ")))
    return errors
