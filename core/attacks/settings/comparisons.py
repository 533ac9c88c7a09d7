"""The settings of what the walk attack is compared with: `gradient`, `spectral` and `noise`."""

from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from meshwb.core.attacks.recipes import DEFAULT_PRESET, Attack, Recipe, Settings, published
from meshwb.core.attacks.settings.walk import DescentSettings


class GradientSettings(DescentSettings):
    confidence: float = Field(
        default=6.0, ge=0, description="Margin in logits, past which no more budget is spent."
    )
    draws: int = Field(
        default=2, ge=1, le=64, description="Draws in a step, from a victim that is random."
    )


class SpectralSettings(Settings):
    steps: int = Field(default=500, ge=1, le=100_000, description="Most steps in each round.")
    rounds: int = Field(default=1, ge=1, le=100, description="Rounds of binary search for beta.")
    eigenvectors: int = Field(
        default=50, ge=1, le=500, description="Width of the band, in Laplace eigenvectors."
    )
    learning_rate: float = Field(default=0.001, gt=0, description="Adam's step size.")
    beta: float = Field(default=1.0, gt=0, description="First weight of the displacement's size.")
    confidence: float = Field(default=0.0, ge=0, description="κ, the margin to reach, in logits.")


class NoiseSettings(Settings):
    share: float = Field(
        default=0.3,
        ge=0,
        le=1,
        description="Share of the vertices that slide, unless `l2` or `like` is set.",
    )
    l2: float | None = Field(default=None, ge=0, description="Gaussian noise of this L2 distance.")
    like: str | None = Field(
        default=None, description="Gaussian noise as large, mesh by mesh, as this run's attack."
    )
    match: Literal["l2", "chamfer"] = Field(
        default="l2",
        description="What `like` matches: l2 or chamfer. A rebuilt mesh has only Chamfer.",
    )

    @field_validator("like")
    @classmethod
    def _one_size(cls, like: str | None, info: ValidationInfo) -> str | None:
        if like is not None and info.data.get("l2") is not None:
            raise ValueError("set l2 or like, not both")
        return like


GRADIENT = Attack(
    summary="Gradient descent through the victim, within an L2 budget",
    knowledge="white-box",
    victims=("points", "mesh"),
    presets={
        DEFAULT_PRESET: Recipe(
            "The default walk's smooth descent; never adds a self-intersection",
            GradientSettings(),
            "meshwb.core.attacks.gradient:attack",
            typical_seconds=0.5,
            coarsens=False,
        ),
        "paper": Recipe(
            "The same with plain gradients, as in the walk paper's comparison",
            GradientSettings(smoothing=0, bend=0, flat_bend=0),
            "meshwb.core.attacks.gradient:attack",
            typical_seconds=0.5,
            coarsens=False,
        ),
    },
)

SPECTRAL = Attack(
    summary="A band-limited deformation, made of the lowest Laplace eigenvectors",
    knowledge="white-box",
    victims=("points", "mesh"),
    presets=published(
        SpectralSettings(),
        "meshwb.core.attacks.spectral:attack",
        repeats=("rounds",),
        typical_seconds=1,
        coarsens=False,
    ),
)

NOISE = Attack(
    summary="Random noise, as a control",
    knowledge="black-box",
    victims=("points", "mesh"),
    presets=published(
        NoiseSettings(),
        "meshwb.core.attacks.noise:attack",
        repeats=(),
        typical_seconds=0.3,
        coarsens=False,
    ),
)
