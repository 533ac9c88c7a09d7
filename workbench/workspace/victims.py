"""The models that a workspace can attack: those shipped, its own, and those of plug-ins."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from meshwb.core.errors import InputError
from meshwb.models.cards import SUFFIX, Card, find_model, read_card, shipped_cards
from meshwb.workbench.plugins.records import victim_plugins
from meshwb.workbench.workspace.store import Workspace, file_stamp

DEFAULT_VICTIM = "pointnet-modelnet40"


@dataclass(frozen=True)
class VictimFile:
    reference: str
    """What finds it again from any folder: a model's name, or an absolute path."""
    path: Path
    """Its checkpoint or, for a plug-in's victim, its address."""
    card: Card
    digest: str


def file_digest(path: Path) -> str:
    """What `sha256sum` prints."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(64)
def _describe(path: Path, stamp: str | None) -> tuple[Card, str]:
    return read_card(path), file_digest(path)


def find_victim(workspace: Workspace | None, name_or_path: str) -> VictimFile:
    plugins = {plugin.address(name): plugin for name, plugin in victim_plugins().items()}
    path = find_model(name_or_path, [workspace.models] if workspace else [], plugins)
    if plugin := plugins.get(path):
        plugin.check()
        record = plugin.victims[path.stem]
        return VictimFile(path.stem, path, record.card, record.digest)
    reference = name_or_path if name_or_path == path.stem != path.name else str(path)
    return VictimFile(reference, path, *_describe(path, file_stamp(path)))


def own_models(workspace: Workspace) -> dict[str, Path]:
    """Those that were added to or trained in this workspace."""
    return {path.stem: path for path in sorted(workspace.models.glob(f"*{SUFFIX}"))}


def list_models(workspace: Workspace) -> list[Card]:
    """The shipped models, then the user's. A damaged file is left out, and named when used."""
    cards, own = shipped_cards(), own_models(workspace)
    for path in own.values():
        with suppress(InputError):
            cards.append(read_card(path))
    taken = {*own, *(card.name for card in cards)}
    return cards + [
        p.victims[name].card for name, p in victim_plugins().items() if name not in taken
    ]


def new_model_path(workspace: Workspace, name: str) -> Path:
    """Where a model of this name goes. A model is never replaced: results refer to it."""
    if not re.fullmatch(r"\w[\w.=+-]{0,119}", name):
        raise InputError(name, "a model's name has letters, digits and . = + - _ only")
    path = workspace.models / f"{name}{SUFFIX}"
    if path.exists() or any(card.name == name for card in list_models(workspace)):
        raise InputError(name, "a model of this name exists: choose another name")
    return path


def remove_model(workspace: Workspace, name: str) -> None:
    if name not in (own := own_models(workspace)):
        if plugin := victim_plugins().get(name):
            raise InputError(name, f"is from {plugin.file}, which `meshwb plugins remove` forgets")
        raise InputError(name, "is not a model that was added to or trained in this workspace")
    own[name].unlink()
