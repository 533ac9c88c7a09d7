"""Choosing the surrogates of an attack: other classifiers that have the victim's classes."""

from collections.abc import Container

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.names import find_class, list_names, match_classes
from meshwb.core.victims.config import NEEDS_GRADIENTS, check_requirements
from meshwb.models.cards import SHIPPED, SUFFIX, shipped_cards
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.base import PinnedFile
from meshwb.workbench.specs.text import SURROGATE_SEPARATOR, split_surrogates
from meshwb.workbench.workspace.models import VictimFile, have_same_weights, is_hardened_from

NO_SURROGATE = "none"


def bind_surrogates(
    catalog: Catalog,
    spec: AttackSpec,
    victim: VictimFile,
    required: bool,
    among: Container[str] | None = None,
) -> AttackSpec:
    """Return `spec` with its surrogates pinned: those that it names, or else the default ones.

    `among` limits the default ones to the shipped models of these names.
    """
    if not spec.surrogate:
        chosen = list_default_surrogates(catalog, victim, among)
        if required and not chosen:
            cause = f"no other shipped model has the classes of {victim.card.name}"
            raise InputError("surrogate", f"{cause}: name a model that has them")
    elif spec.surrogate == NO_SURROGATE:
        if required:
            raise InputError("surrogate", f"{spec.attack} needs at least one")
        return spec
    else:
        chosen = _find_named(catalog, spec.surrogate, victim)
        references = SURROGATE_SEPARATOR.join(each.reference for each in chosen)
        spec = spec.revise(surrogate=references)
    files = tuple(PinnedFile(path=str(each.path), digest=each.digest) for each in chosen)
    names = [each.reference for each in chosen]
    return spec.revise(surrogate_files=files, threat=spec.threat.with_surrogates(names))


def list_default_surrogates(
    catalog: Catalog, victim: VictimFile, among: Container[str] | None = None
) -> list[VictimFile]:
    """Return the shipped classifiers that have all the victim's classes, and other weights.

    A hardened or fine-tuned model is left out, since it would count its starting model twice, or
    stand in for it as the victim. A hardened victim's starting model is public, and comes first.
    For a victim on points, networks on meshes are used only if no network on points qualifies.
    """
    candidates = [
        _find_shipped(catalog, card.name)
        for card in shipped_cards()
        if (among is None or card.name in among)
        and not (card.imitates or card.hardening or card.fine_tuned_from)
        and match_classes(victim.card.classes, card.classes)
    ]
    others = [each for each in candidates if not have_same_weights(each, victim)]
    others.sort(key=lambda each: not is_hardened_from(victim, each))
    on_points = [each for each in others if each.card.capabilities.takes_points]
    return on_points if on_points and victim.card.capabilities.takes_points else others


def _find_shipped(catalog: Catalog, name: str) -> VictimFile:
    """Return the shipped model of this name, even if one of the user's has that name too."""
    path = SHIPPED / f"{name}{SUFFIX}"
    found = catalog.find_victim(name)
    return found if found.path == path else catalog.find_victim(str(path))


def _find_named(catalog: Catalog, text: str, victim: VictimFile) -> list[VictimFile]:
    """Return the models that `text` names, each once, in an order that does not depend on it."""

    def is_model(name: str) -> bool:
        try:
            catalog.find_victim(name)
        except MeshwbError:
            return False
        return True

    found = [catalog.find_victim(name) for name in split_surrogates(text, is_model)]
    if not found:
        raise InputError("surrogate", "names no model")
    for each in found:
        _check_surrogate(each, victim)
    unique = {each.digest: each for each in found}
    return sorted(unique.values(), key=lambda each: (each.card.name, each.digest))


def _check_surrogate(surrogate: VictimFile, victim: VictimFile) -> None:
    card = surrogate.card
    if have_same_weights(surrogate, victim):
        cause = f"has the weights of the victim, {victim.card.name}, so nothing would transfer"
        raise InputError(surrogate.reference, f"{cause}: use a white-box attack")
    if card.imitates:
        raise InputError(card.name, "is an imitator, which the attack walk takes with --imitator")
    if missing := [name for name in victim.card.classes if find_class(name, card.classes) is None]:
        raise InputError(card.name, f"lacks these classes of the victim: {list_names(missing)}")
    check_requirements(card.name, card.capabilities, "a surrogate", NEEDS_GRADIENTS)
