"""The models that a workspace can attack: those shipped, and the user's own."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from meshwb.core.errors import InputError
from meshwb.models.cards import SUFFIX, Card, find_model, read_card, shipped_cards
from meshwb.workbench.workspace.store import Workspace, file_stamp

DEFAULT_VICTIM = "pointnet-modelnet40"


@dataclass(frozen=True)
class VictimFile:
    reference: str
    """What finds it again from any folder: a model's name, or an absolute path."""
    path: Path
    card: Card
    digest: str


def file_digest(path: Path) -> str:
    """What `sha256sum` prints."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(64)
def _describe(path: Path, stamp: str | None) -> tuple[Card, str]:
    return read_card(path), file_digest(path)


def find_victim(workspace: Workspace, name_or_path: str) -> VictimFile:
    path = find_model(name_or_path, [workspace.models])
    reference = name_or_path if name_or_path == path.stem != path.name else str(path)
    return VictimFile(reference, path, *_describe(path, file_stamp(path)))


def list_models(workspace: Workspace) -> list[Card]:
    """The shipped models, then the user's. A damaged file is left out, and named when used."""
    cards = shipped_cards()
    for path in sorted(workspace.models.glob(f"*{SUFFIX}")):
        with suppress(InputError):
            cards.append(read_card(path))
    return cards


def new_model_path(workspace: Workspace, name: str) -> Path:
    """Where a model of this name goes. A model is never replaced: results refer to it."""
    if not re.fullmatch(r"\w[\w.=+-]{0,119}", name):
        raise InputError(name, "a model's name has letters, digits and . = + - _ only")
    path = workspace.models / f"{name}{SUFFIX}"
    if path.exists() or any(card.name == name for card in shipped_cards()):
        raise InputError(name, "a model of this name exists: choose another name")
    return path


def remove_model(workspace: Workspace, name: str) -> None:
    own = {path.stem: path for path in workspace.models.glob(f"*{SUFFIX}")}
    if name not in own:
        raise InputError(name, "is not a model that was added to or trained in this workspace")
    own[name].unlink()
