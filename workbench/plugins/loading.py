"""Registering a plug-in, and loading its victims and defences. This module imports torch."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from meshwb.core.attacks.plugin_schema import OwnAttack
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.robust.config import RobustSettings
from meshwb.core.defenses.custom import OwnDefense
from meshwb.core.defenses.registry import DEFENSES
from meshwb.core.errors import InputError
from meshwb.core.io.user_files import expand_home, naming_errors
from meshwb.core.physical.config import ScanSettings
from meshwb.core.repair.config import PrepareSettings
from meshwb.models.cards import ModuleOrigin, read_card, shipped_cards
from meshwb.models.custom import OwnVictim
from meshwb.models.hardening.model_file import copy_with_hardening
from meshwb.models.importing.replay import recording_searches
from meshwb.workbench.plugins.importing import import_plugin, read_components
from meshwb.workbench.plugins.pinning import find_pinned_defense, find_pinned_victim
from meshwb.workbench.plugins.registry import (
    Plugin,
    VictimRecord,
    code_digest,
    list_plugins,
    save_plugin,
    victim_plugins,
)
from meshwb.workbench.plugins.victim_code import victim_code_digest
from meshwb.workbench.specs.attack import AttackSpec

_SCORE_TOLERANCE = 0.02
"""How far a hardened module's logits may differ, as they do between CPUs and GPUs."""


def add_plugin(file: Path, models: Collection[str] = ()) -> Plugin:
    """Execute a Python file, and register the victims, attacks and defences that it defines.

    `models` are the names of the workspace's models, which the plug-in's victims cannot take.
    """
    file = expand_home(file).resolve()
    if file.suffix.lower() != ".py":
        raise InputError(file, "is not a Python file; `meshwb models add` imports checkpoints")
    try:
        with recording_searches() as searches:
            module, local_files = import_plugin(file)
    except SystemExit:
        raise InputError(file, "ends the program when it is imported") from None
    digest = code_digest([file, *local_files])

    model_names = [*models, *(card.name for card in shipped_cards())]
    taken = _find_taken_names(file, "victims", model_names, "a model")
    victims = read_components(file, module, "VICTIMS", OwnVictim, taken)
    taken = _find_taken_names(file, "attacks", ATTACKS, "a built-in attack")
    attacks = read_components(file, module, "ATTACKS", OwnAttack, taken)
    taken = _find_taken_names(file, "defenses", [*DEFENSES, "none"], "a built-in defence")
    defenses = read_components(file, module, "DEFENSES", OwnDefense, taken)
    if not (victims or attacks or defenses):
        raise InputError(file, "offers nothing: it needs a dict VICTIMS, ATTACKS or DEFENSES")
    reserved = _list_reserved_settings()
    for name, attack in attacks.items():
        if clashes := sorted(reserved & attack.outline.settings.keys()):
            raise InputError(file, f"every run has a setting {clashes[0]}: rename that of {name}")

    records = _record_victims(file, local_files, digest, victims)
    outlines = {name: attack.outline for name, attack in attacks.items()}
    plugin = Plugin(
        file=file,
        neighbours=local_files,
        digest=digest,
        victims=records,
        attacks=outlines,
        defenses=tuple(defenses),
        searches=tuple(searches),
    )
    save_plugin(plugin)
    return plugin


def load_plugin_victim(name: str, digest: str | None) -> OwnVictim:
    """Load a plug-in's victim, and check that its code and weights still match `digest`."""
    plugin = find_pinned_victim(name, digest)
    victim = plugin.load("VICTIMS", name, OwnVictim)
    source_digest = plugin.victims[name].source_digest or plugin.digest
    if _victim_digest(source_digest, name, victim) != digest:
        raise InputError(
            plugin.file,
            f"gives {name} other weights than when it was added. They must be the same at every "
            "import; after a change, `meshwb plugins add` registers it again",
        )
    return victim


def load_hardened_module(path: Path) -> OwnVictim:
    """Load a hardened module's weights into a copy of the registered victim that has its code.

    The file only names that victim. It must still give the scores that it gave when it was made,
    so an edit to the plug-in cannot change the model unnoticed.
    """
    hardening = read_card(path).hardening
    remedy = "`victim.with_weights(FILE)` loads it in Python, or in a plug-in"
    if not (origin := hardening and hardening.module):
        raise InputError(path, f"holds the weights of a module, and none of its code: {remedy}")
    if not (plugin := victim_plugins().get(origin.victim)):
        cause = f"needs the code of the victim {origin.victim}, which no registered plug-in has"
        raise InputError(path, f"{cause}; `meshwb plugins add` registers one")
    victim = plugin.load("VICTIMS", origin.victim, OwnVictim).with_weights(path)
    scores = victim.trial_scores().flatten()
    expected = scores.new_tensor(origin.scores)
    if not scores.allclose(expected, rtol=_SCORE_TOLERANCE, atol=_SCORE_TOLERANCE):
        cause = f"answers differently since the code of {origin.victim} in {plugin.file} changed"
        raise InputError(path, f"{cause}. Restore that code, or harden it again")
    return victim


def record_origin(path: Path, start: OwnVictim, name: str) -> None:
    """Name in a hardened module's card the registered victim that has its code.

    `start` is the victim called `name` that it began from, which may itself be a hardened one.
    """
    earlier = start.card.hardening and start.card.hardening.module
    origin = ModuleOrigin(
        victim=earlier.victim if earlier and name not in victim_plugins() else name,
        scores=tuple(start.with_weights(path).trial_scores().flatten().tolist()),
    )
    copy_with_hardening(path, path, module=origin)


def load_plugin_defense(name: str, digest: str | None) -> OwnDefense:
    """Load a plug-in's defence, and check that its code still matches `digest`."""
    return find_pinned_defense(name, digest).load("DEFENSES", name, OwnDefense)


def _record_victims(
    file: Path, local_files: Sequence[Path], digest: str, victims: Mapping[str, OwnVictim]
) -> dict[str, VictimRecord]:
    """Make the victims' records. An unchanged victim keeps its digest, and so its results."""
    earlier = next((plugin for plugin in list_plugins() if plugin.file == file), None)
    code = victim_code_digest(file, [path for path in local_files if path != file])
    records = {}
    for name, victim in victims.items():
        card = victim.card.model_copy(update={"name": name, "data": f"From the plug-in {file}."})
        with naming_errors(file):
            parts = code, card.model_dump_json(), victim.weights_digest(), victim.answers_digest()
        fingerprint = hashlib.sha256(" ".join(parts).encode()).hexdigest()
        source_digest = fingerprint if card.total else digest  # Examples settled its card.
        if earlier and (old := earlier.victims.get(name)) and old.source_digest:
            if old.fingerprint == fingerprint:
                source_digest = old.source_digest
            elif earlier.digest == digest:  # Data that the victim reads has changed, but no code.
                source_digest = fingerprint
        records[name] = VictimRecord(
            card=card,
            digest=_victim_digest(source_digest, name, victim),
            source_digest=source_digest,
            fingerprint=fingerprint,
            bias_fingerprints=tuple(sorted(victim.bias_fingerprints())),
        )
    return records


def _victim_digest(source_digest: str, name: str, victim: OwnVictim) -> str:
    return hashlib.sha256(f"{source_digest} {name} {victim.weights_digest()}".encode()).hexdigest()


def _find_taken_names(
    file: Path,
    table: Literal["victims", "attacks", "defenses"],
    reserved: Iterable[str],
    reserved_by: str,
) -> dict[str, str]:
    """Return the names that the plug-in in `file` cannot use, each with what has that name.

    A plug-in keeps the names that it has registered, even if a later release reserves one.
    """
    owners = dict.fromkeys(reserved, reserved_by)
    for plugin in list_plugins():
        for name in getattr(plugin, table):
            if plugin.file == file:
                owners.pop(name, None)
            else:
                owners.setdefault(name, f"the plug-in {plugin.file}")
    return owners


def _list_reserved_settings() -> set[str]:
    """Return the names of the settings that every attack run has, whatever its attack."""
    return {
        "label",
        *AttackSpec.model_fields,
        *PrepareSettings.model_fields,
        *(f"robust_{name}" for name in RobustSettings.model_fields),
        *(f"scan_{name}" for name in ScanSettings.model_fields),
    }
