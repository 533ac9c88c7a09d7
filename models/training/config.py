"""The settings and progress reports of training. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from meshwb.core.config import Settings
from meshwb.core.repair.config import MAX_REMESH_FACES, MIN_REMESH_FACES, UP_HELP, UpSetting
from meshwb.core.usage import ARCHITECTURE, BASIC, FREE_TEXT, SEED, TRAINING_DATA, Usage
from meshwb.models.cards import MAX_POINTS, Size
from meshwb.models.registry import ARCHITECTURES, ArchitectureName

_FOR_POINTS = {"points"}
_FOR_MESHES = {"size", "faces", "noise"}


class TrainSettings(Settings):
    """The settings for training a classifier. Each architecture may override the defaults."""

    architecture: Annotated[ArchitectureName, ARCHITECTURE] = Field(
        default="pointnet", description="The network to train."
    )
    data: Annotated[Path, TRAINING_DATA] = Field(
        description="An .npz file of points, or a folder of classes of meshes."
    )
    test_data: Annotated[Path | None, TRAINING_DATA] = Field(
        default=None,
        description="What to measure accuracy on. Default: the test split, or a tenth held out.",
    )
    epochs: Annotated[int, BASIC] = Field(
        default=20, ge=1, le=100_000, description="Passes over the shapes."
    )
    batch_size: int = Field(default=32, ge=2, le=4096, description="Shapes in each step.")
    points: int = Field(
        default=1024,
        ge=16,
        le=MAX_POINTS,
        description="Points in a cloud. Early epochs use fewer.",
    )
    learning_rate: float = Field(
        default=0.002, gt=0, le=1, description="AdamW's peak learning rate."
    )
    label_smoothing: float = Field(
        default=0.0, ge=0, lt=1, description="The share of each label spread over all classes."
    )
    start: Path | None = Field(
        default=None,
        description="A model to fine-tune, by name or path. Default: random weights.",
    )
    up: UpSetting = Field(default="auto", description=UP_HELP)
    seed: Annotated[int, SEED] = Field(default=0, ge=0, description="Decides every random draw.")
    credit: Annotated[str, FREE_TEXT] = Field(
        default="", description="Whose data this is, for the model's card."
    )
    size: Annotated[Size, Usage(affects_speed=True)] = Field(
        default="compact", description="The published network, or one for CPUs."
    )
    faces: int | None = Field(
        default=None,
        ge=MIN_REMESH_FACES,
        le=MAX_REMESH_FACES,
        description="Remesh to this many faces. Default: keep meshes as they are prepared.",
    )
    noise: float = Field(
        default=0.04,
        ge=0,
        le=1,
        description="The largest random shift of a mesh's vertices: its RMS, in the unit ball.",
    )
    turn: Literal["none", "up", "any"] = Field(
        default="none", description="Rotate each shape at random: about the up axis, or about any."
    )

    @classmethod
    def defaults_for(cls, architecture: str, size: str = "compact") -> dict[str, Any]:
        """Return the default of each setting that applies to an architecture, except `data`."""
        defaults = {name: field.default for name, field in cls.model_fields.items()}
        defaults |= _architecture_defaults(architecture, size)
        return {
            name: defaults[name]
            for name in defaults
            if name not in {"data", *_unused_settings(architecture)}
        }

    @model_validator(mode="before")
    @classmethod
    def _apply_architecture_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return (
            _architecture_defaults(str(given.get("architecture")), str(given.get("size"))) | given
        )

    @model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        changed = set(self.model_dump(exclude_defaults=True))
        if unused := _unused_settings(self.architecture) & changed:
            raise ValueError(f"{self.architecture} has no setting {min(unused)}")
        return self


def _architecture_defaults(name: str, size: str) -> dict[str, Any]:
    """Return an architecture's overrides. An unknown name has none, and fails validation later."""
    if not (architecture := ARCHITECTURES.get(name)):
        return {}
    published = architecture.published_defaults if size == "published" else {}
    return {**architecture.training_defaults, **published}


def _unused_settings(name: str) -> set[str]:
    """Return the settings that do not apply to an architecture."""
    architecture = ARCHITECTURES.get(name)
    if not architecture or not architecture.takes_meshes:
        return _FOR_MESHES
    return {*_FOR_POINTS, "faces"} if architecture.fixed_topology else _FOR_POINTS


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
    """Like `loss`, a mean over the augmented training batches since the last report."""

    @property
    def curves(self) -> dict[str, float]:
        """The values to plot, by name."""
        return {"loss": self.loss, "accuracy": self.accuracy}


TrainListener = Callable[[TrainProgress], None]
