"""What training is asked to do, and what it reports. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from meshwb.core.attacks.recipes import Settings
from meshwb.core.geometry.preparation import UpAxis
from meshwb.models.cards import MOST_POINTS
from meshwb.models.layouts import Architecture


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
        default=None, description="A model of the same classes to train on from. Default: none."
    )
    up: UpAxis = Field(default="z", description="The axis that points up in the data.")
    seed: int = Field(default=0, ge=0, description="Decides every random draw.")
    credit: str = Field(default="", description="Whose data this is, for the model's card.")


@dataclass(frozen=True)
class TrainProgress:
    """The state of training. Raise from the listener to stop: the steps so far are kept."""

    epoch: int
    """Counts from 1."""
    epochs: int
    step: int
    """Steps done. It stays 0, and `loss` and `accuracy` with it, while meshes are being read."""
    steps: int
    points: int
    loss: float
    accuracy: float
    """On the augmented training shapes since the last report, as `loss` is."""


TrainListener = Callable[[TrainProgress], None]
