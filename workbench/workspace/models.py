"""The models that a workspace can use: shipped ones, its own, and those of plug-ins."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from meshwb.core.errors import InputError
from meshwb.core.io.user_files import file_digest
from meshwb.models.cards import SHIPPED, SUFFIX, Card, find_model, read_card, shipped_cards
from meshwb.models.checkpoints.digest import read_bias_fingerprints, weights_digest
from meshwb.workbench.plugins.registry import VICTIM_SUFFIX, victim_plugins
from meshwb.workbench.versioning import file_stamp
from meshwb.workbench.workspace.store import Workspace

DEFENSES_FOLDER = "defenses"
"""The subfolder of `models` for the networks that defences use."""


@dataclass(frozen=True)
class VictimFile:
    """A model that was located and identified, but not loaded."""

    reference: str
    """What finds the model again from any folder: its name, or an absolute path."""
    path: Path
    """The checkpoint or, for a plug-in's victim, its `Plugin.address`."""
    card: Card
    digest: str
    bias_fingerprints: frozenset[str] = frozenset()
    """For a model that is no checkpoint, digests that recognise its weights in another model."""


@lru_cache(64)
def _read_card_and_digest(path: Path, stamp: str | None) -> tuple[Card, str]:
    """Read a checkpoint's card and digest. `stamp` is only part of the cache's key."""
    return read_card(path), file_digest(path)


def find_victim(workspace: Workspace | None, name_or_path: str) -> VictimFile:
    """Locate a model by its name or its path, or raise `InputError`."""
    plugins = {plugin.address(name): plugin for name, plugin in victim_plugins().items()}
    path = find_model(name_or_path, [workspace.models] if workspace else [], plugins)
    if plugin := plugins.get(path):
        plugin.check()
        record = plugin.victims[path.stem]
        fingerprints = frozenset(record.bias_fingerprints)
        return VictimFile(path.stem, path, record.card, record.digest, fingerprints)
    given_by_name = name_or_path == path.stem and bool(path.suffix)
    reference = name_or_path if given_by_name else str(path)
    return VictimFile(reference, path, *_read_card_and_digest(path, file_stamp(path)))


def workspace_models(workspace: Workspace) -> dict[str, Path]:
    """Return the checkpoints that were added to or trained in this workspace, by name."""
    return {path.stem: path for path in sorted(workspace.models.glob(f"*{SUFFIX}"))}


def victim_identity(path: Path, digest: str) -> str:
    """Return the digest by which a surrogate's card refers to this victim.

    For a checkpoint it covers only the weights, so that editing the card keeps the surrogates.
    """
    return digest if path.suffix == VICTIM_SUFFIX else _weights_digest(path, digest)


@lru_cache(64)
def _weights_digest(path: Path, digest: str) -> str:
    return weights_digest(path)


def have_same_weights(first: VictimFile, second: VictimFile) -> bool:
    """Whether two models are one trained network, whatever their names, files and wrappers."""

    def fingerprints(model: VictimFile) -> frozenset[str]:
        if model.path.suffix == VICTIM_SUFFIX:
            return model.bias_fingerprints
        return _read_bias_fingerprints(model.path, len(model.card.classes), model.digest)

    return first.digest == second.digest or bool(fingerprints(first) & fingerprints(second))


def is_hardened_from(model: VictimFile, start: VictimFile) -> bool:
    """Whether adversarial training made `model` by fine-tuning `start`."""
    hardening = model.card.hardening
    return bool(hardening and hardening.start_digest == victim_identity(start.path, start.digest))


@lru_cache(64)
def _read_bias_fingerprints(path: Path, classes: int, digest: str) -> frozenset[str]:
    return read_bias_fingerprints(path, classes)


def find_imitator(workspace: Workspace | None, victim: VictimFile) -> VictimFile | None:
    """Return the workspace's newest surrogate of this victim, or else the shipped one."""
    own = workspace_models(workspace).values() if workspace else ()
    newest_first = sorted(own, key=lambda path: -path.stat().st_mtime)
    wanted = victim_identity(victim.path, victim.digest)
    for path in (*newest_first, *sorted(SHIPPED.glob(f"*{SUFFIX}"))):
        with suppress(InputError):
            card, digest = _read_card_and_digest(path, file_stamp(path))
            imitated = card.imitates and card.imitates.digest
            if imitated == wanted and card.classes == victim.card.classes:
                return VictimFile(path.stem, path, card, digest)
    return None


def list_models(workspace: Workspace) -> list[Card]:
    """Return the cards of all victims: the shipped ones, then the user's."""
    return [card for card in _read_cards(workspace) if not card.imitates]


def list_imitators(workspace: Workspace) -> list[Card]:
    """Return the cards of all surrogates: the shipped ones, then the user's."""
    return [card for card in _read_cards(workspace) if card.imitates]


def model_names(workspace: Workspace) -> set[str]:
    """Return the names in use by victims, surrogates and defence networks, even damaged ones."""
    files = workspace.models.rglob(f"*{SUFFIX}")
    return {*(file.stem for file in files), *(card.name for card in _read_cards(workspace))}


def _read_cards(workspace: Workspace) -> list[Card]:
    """Read all cards. A damaged checkpoint is left out here, and reported when it is used."""
    cards = {card.name: card for card in shipped_cards()}
    cards |= {name: plugin.victims[name].card for name, plugin in victim_plugins().items()}
    for name, path in workspace_models(workspace).items():
        cards.pop(name, None)
        with suppress(InputError):
            cards[name] = read_card(path)
    return list(cards.values())


def new_model_path(workspace: Workspace, name: str, for_defense: bool = False) -> Path:
    """Return the path for a new model, and refuse an invalid name or one that is in use.

    A model is never replaced, because results refer to it.
    """
    if not re.fullmatch(r"\w[\w.=+-]{0,119}", name):
        raise InputError(name, "a model's name has letters, digits and . = + - _ only")
    if name in model_names(workspace):
        raise InputError(name, "a model of this name exists: choose another name")
    return model_path(workspace, name, for_defense)


def model_path(workspace: Workspace, name: str, for_defense: bool = False) -> Path:
    """Return where the workspace keeps the checkpoint of this name."""
    folder = workspace.models / DEFENSES_FOLDER if for_defense else workspace.models
    return folder / f"{name}{SUFFIX}"


def remove_model(workspace: Workspace, name: str) -> None:
    """Delete a checkpoint that was added to or trained in this workspace."""
    own = {path.stem: path for path in workspace.models.rglob(f"*{SUFFIX}")}
    if name not in own:
        if plugin := victim_plugins().get(name):
            raise InputError(name, f"is from {plugin.file}, which `meshwb plugins remove` forgets")
        raise InputError(name, "is not a model that was added to or trained in this workspace")
    own[name].unlink()
