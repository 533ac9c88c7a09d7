"""From a defence's name to a defended victim."""

from dataclasses import replace

from meshwb.core.defenses.registry import DefenseSettings, SorSettings, SrsSettings, parse_defense
from meshwb.core.defenses.sor import Sor
from meshwb.core.defenses.srs import Srs
from meshwb.core.errors import InputError
from meshwb.core.victims.points import Defense, PointCloudVictim
from meshwb.core.victims.protocol import Victim


def defended(victim: Victim, defense: str | Defense) -> PointCloudVictim:
    """The victim behind a defence, which is a user's own or a text for `parse_defense`."""
    if not isinstance(victim, PointCloudVictim):
        raise InputError("defense", "works on point clouds, and this victim takes meshes")
    if isinstance(defense, str):
        defense = _built(parse_defense(defense))
    return replace(victim, defense=defense)


def _built(settings: DefenseSettings) -> Defense:
    if type(settings) is SorSettings:
        return Sor(settings)
    if isinstance(settings, SrsSettings):
        return Srs(settings)
    raise InputError("defense", f"{settings.name} has no network yet")
