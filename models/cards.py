"""What a model's file says about itself. Importing this does not import torch."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from safetensors import safe_open

from meshwb.core.errors import InputError

FORMAT = 1
SUFFIX = ".safetensors"
SHIPPED = Path(__file__).parent / "weights"

Architecture = Literal["pointnet", "pointnet2", "dgcnn"]


class Card(BaseModel):
    """Everything but the weights that decides a model's answers, and where it came from."""

    model_config = ConfigDict(frozen=True)

    name: str
    architecture: Architecture
    classes: tuple[str, ...] = Field(min_length=2)
    points: int = Field(1024, ge=1)
    up: Literal["z"]
    normalisation: str
    correct: int | None = None
    total: int | None = None
    tested_on: str = ""
    data: str = ""
    command: str = ""

    @property
    def kind(self) -> Literal["points"]:
        return "points"

    @property
    def accuracy(self) -> float | None:
        """From 0 to 1; None when it was never measured."""
        return self.correct / self.total if self.correct is not None and self.total else None


def read_card(path: Path) -> Card:
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    return Card(**{**metadata, "name": path.stem, "classes": json.loads(metadata["classes"])})


def shipped_cards() -> list[Card]:
    return [read_card(path) for path in sorted(SHIPPED.glob(f"*{SUFFIX}"))]


def find_model(name_or_path: str, folders: Iterable[Path] = ()) -> Path:
    """The file of a shipped model, of one in `folders`, or at a path."""
    known = {
        path.stem: path for folder in (*folders, SHIPPED) for path in folder.glob(f"*{SUFFIX}")
    }
    if name_or_path in known:
        return known[name_or_path]
    if (path := Path(name_or_path).expanduser()).is_file():
        return path.resolve()
    raise InputError(
        name_or_path, f"no such model or file; the models are {', '.join(sorted(known))}"
    )
