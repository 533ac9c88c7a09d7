"""What training is asked to do, and what it reports. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from meshwb.core.attacks.recipes import Settings
from meshwb.core.geometry.preparation import LEAST_FACES, MOST_FACES, UpAxis
from meshwb.models.cards import MOST_POINTS, Size
from meshwb.models.layouts import ON_MESHES, Architecture

_FOR_POINTS, _FOR_MESHES = {"points"}, {"size", "faces", "noise", "turn"}
_SINCE_FORMAT_1 = {"label_smoothing", *_FOR_MESHES}
"""Settings that the first checkpoints did not have. At their defaults they name no new run."""

_USUAL: dict[str, dict[str, Any]] = {
    "meshwalker": {"epochs": 400},
    "meshcnn": {"epochs": 100, "batch_size": 16, "learning_rate": 0.005, "label_smoothing": 0.1},
    "pdmeshnet": {"epochs": 70, "batch_size": 8, "learning_rate": 0.005, "label_smoothing": 0.1},
    "meshnet": {"epochs": 25, "batch_size": 16, "learning_rate": 0.004, "label_smoothing": 0.1},
    "chebynet": {"epochs": 40, "batch_size": 16, "turn": "any"},
}
"""Where an architecture's defaults differ from those of the fields."""
_PUBLISHED: dict[str, dict[str, Any]] = {
    "meshcnn": {"epochs": 200, "learning_rate": 0.0002},
    "pdmeshnet": {"epochs": 200, "batch_size": 16, "learning_rate": 0.0002},
    "meshnet": {"epochs": 250, "learning_rate": 0.0006},
    "chebynet": {"learning_rate": 0.001},
}
"""Where those of its published size differ again: these are its authors'."""


class TrainSettings(Settings):
    architecture: Architecture = Field(default="pointnet", description="The network to train.")
    data: Path = Field(description="An .npz file of points, or a folder of classes of meshes.")
    test_data: Path | None = Field(
        default=None,
        description="What to measure accuracy on. Default: the test split, or a tenth held out.",
    )
    epochs: int = Field(default=20, ge=1, le=100_000, description="Passes over the shapes.")
    batch_size: int = Field(default=32, ge=2, le=4096, description="Shapes in each step.")
    points: int = Field(
        default=1024,
        ge=16,
        le=MOST_POINTS,
        description="Points in a cloud. Early epochs use fewer.",
    )
    learning_rate: float = Field(default=0.002, gt=0, le=1, description="AdamW's largest step.")
    label_smoothing: float = Field(
        default=0.0, ge=0, lt=1, description="The share of each label spread over all classes."
    )
    start: Path | None = Field(
        default=None,
        description="A model to train on from, by name or path. Default: random weights.",
    )
    up: UpAxis = Field(default="z", description="The axis that points up in the data.")
    seed: int = Field(default=0, ge=0, description="Decides every random draw.")
    credit: str = Field(default="", description="Whose data this is, for the model's card.")
    size: Size = Field(default="compact", description="The published network, or one for CPUs.")
    faces: int | None = Field(
        default=None,
        ge=LEAST_FACES,
        le=MOST_FACES,
        description="Remesh to this many faces. Default: keep meshes as they are prepared.",
    )
    noise: float = Field(
        default=0.04,
        ge=0,
        le=1,
        description="The largest random shift of a mesh's vertices: its RMS, in the unit ball.",
    )
    turn: Literal["none", "up", "any"] = Field(
        default="none", description="Turn each mesh at random: about the up axis, or about any."
    )

    @classmethod
    def defaults_for(cls, architecture: str, size: str = "compact") -> dict[str, Any]:
        """The settings that an architecture takes, but for `data`, each with its default."""
        usual = {name: field.default for name, field in cls.model_fields.items()}
        usual |= _usual(architecture, size)
        return {name: usual[name] for name in usual if name not in {"data", *_idle(architecture)}}

    @model_validator(mode="before")
    @classmethod
    def _with_usual(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return _usual(str(given.get("architecture")), str(given.get("size"))) | given

    @model_validator(mode="after")
    def _all_in_use(self) -> Self:
        if idle := _idle(self.architecture) & self._changed():
            raise ValueError(f"{self.architecture} has no setting {min(idle)}")
        return self

    def _changed(self) -> set[str]:
        return set(self.model_dump(exclude_defaults=True))

    def recipe(self) -> str:
        """All that decides the course of a run, but for files, whose paths may change."""
        unused = _SINCE_FORMAT_1 - self._changed()
        return self.model_dump_json(exclude={"data", "test_data", "start", "credit", *unused})


def _usual(architecture: str, size: str) -> dict[str, Any]:
    published = _PUBLISHED.get(architecture, {}) if size == "published" else {}
    return _USUAL.get(architecture, {}) | published


def _idle(architecture: str) -> set[str]:
    if architecture == "chebynet":
        return {*_FOR_POINTS, "faces"}
    return _FOR_POINTS if architecture in ON_MESHES else _FOR_MESHES


@dataclass(frozen=True)
class TrainProgress:
    """The state of training. Raise from the listener to stop: the steps so far are kept."""

    epoch: int
    """Counts from 1."""
    epochs: int
    step: int
    """Steps done. It stays 0, and `loss` and `accuracy` with it, while meshes are being read."""
    steps: int
    loss: float
    accuracy: float
    """On the augmented training shapes since the last report, as `loss` is."""


TrainListener = Callable[[TrainProgress], None]
