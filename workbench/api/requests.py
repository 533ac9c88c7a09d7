"""Turning the arguments of a Python call into a specification, through the shared resolver."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from meshwb.core.attacks.plugin_schema import OwnAttack
from meshwb.core.defenses.custom import OwnDefense
from meshwb.core.errors import InputError
from meshwb.models.custom import OwnVictim
from meshwb.workbench.planning.catalog import AttackedMeshes, Catalog
from meshwb.workbench.planning.resolver import Request, resolve
from meshwb.workbench.planning.surrogates import NO_SURROGATE
from meshwb.workbench.planning.values import Kind
from meshwb.workbench.plugins.registry import VICTIM_SUFFIX
from meshwb.workbench.specs.text import SURROGATE_SEPARATOR
from meshwb.workbench.workspace.models import VictimFile

ModelName = str | os.PathLike[str]
VictimLike = ModelName | OwnVictim
DefenseLike = str | OwnDefense


def name_objects(
    victim: object, attack: object = None, defense: object = None
) -> tuple[Catalog, dict[str, object]]:
    """Return a catalog that holds the caller's own objects, and the settings that name them."""
    catalog = Catalog(workspace=None)
    if isinstance(victim, OwnVictim):
        catalog = replace(catalog, own_victim=_describe_own_model(victim.card.name, victim))
        victim = victim.card.name
    elif isinstance(victim, str | os.PathLike):
        victim = os.fspath(victim)
    else:
        raise InputError(
            "victim",
            f"is of type {type(victim).__name__}, not a model's name or path. "
            "meshwb.module_victim and meshwb.function_victim make one of your own",
        )

    if isinstance(attack, OwnAttack):
        function = attack.function
        name = getattr(function, "__name__", "own").lower()
        catalog = replace(catalog, own_attacks={name: attack.outline.attack(lambda: function)})
        attack = name
    elif not isinstance(attack, str | None):
        raise InputError("attack", "is a name, or is made by meshwb.white_box or meshwb.black_box")

    if isinstance(defense, OwnDefense):
        defense = getattr(defense.function, "__name__", type(defense.function).__name__)
        catalog = replace(catalog, own_defense=defense)
    elif not isinstance(defense, str | None):
        raise InputError("defense", "is a name, or is made by meshwb.OwnDefense")
    return catalog, {"victim": victim, "attack": attack, "defense": defense}


def name_surrogates(
    catalog: Catalog, surrogate: VictimLike | Sequence[VictimLike] | None
) -> tuple[Catalog, str | None, dict[str, OwnVictim]]:
    """Enter the caller's own surrogates in `catalog`.

    Returns:
        The new catalog, the setting that names all the surrogates, and the caller's by digest.
    """
    if surrogate is None:
        return catalog, None, {}
    names = []
    records = {}
    own = {}
    given = surrogate if isinstance(surrogate, list | tuple) else [surrogate]
    for number, each in enumerate(given, start=1):
        if isinstance(each, OwnVictim):
            record = _describe_own_model(f"{each.card.name} (surrogate {number})", each)
            records[record.reference] = record
            own[record.digest] = each
            names.append(record.reference)
        elif isinstance(each, str | os.PathLike):
            names.append(os.fspath(each))
        else:
            raise InputError("surrogate", "is a name, a path or what module_victim returns")
    setting = SURROGATE_SEPARATOR.join(names) or NO_SURROGATE
    return replace(catalog, own_surrogates=records), setting, own


def _describe_own_model(name: str, model: OwnVictim) -> VictimFile:
    digest = f"{name} {model.weights_digest()}"
    path = Path(f"own{VICTIM_SUFFIX}")
    return VictimFile(name, path, model.card, digest, model.bias_fingerprints())


def resolve_call(
    kind: Kind,
    catalog: Catalog,
    arguments: Mapping[str, object],
    settings: Mapping[str, object],
    results: AttackedMeshes | None = None,
    other_names: Sequence[str] = (),
) -> Any:
    """Return the specification of a call, or raise an `InputError` for its first mistake.

    Args:
        kind: The kind of run that the call stands for.
        catalog: What the names in the call can refer to.
        arguments: The call's named arguments, where None means that one was not given.
        settings: The call's further keywords, where None is a value.
        results: For an evaluation, what it judges.
        other_names: Arguments that are no settings, but that a misspelt keyword may have meant.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    options = {
        name: [os.fspath(value) if isinstance(value, os.PathLike) else value]
        for name, value in {**given, **settings}.items()
    }
    request = Request(kind, options, other_names=other_names)
    resolution = resolve(replace(catalog, own_results=results), request)
    for name, cause in resolution.errors.items():
        raise InputError(name, cause)
    [spec] = resolution.specs.values()
    return spec
