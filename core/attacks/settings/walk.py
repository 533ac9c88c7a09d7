"""The settings and presets of the attack by random walks."""

from pydantic import Field

from meshwb.core.attacks.recipes import DEFAULT_PRESET, Attack, Recipe, Settings


class WalkSettings(Settings):
    l2: float | None = Field(default=None, gt=0, description="Budget for the L2 distance.")
    steps: int = Field(default=40, ge=1, le=100_000, description="Steps of the descent.")
    queries: int = Field(
        default=0, ge=0, le=100_000, description="Most answers to ask of the victim for a mesh."
    )


class PaperWalkSettings(Settings):
    steps: int = Field(default=20_000, ge=1, le=1_000_000, description="Most walks.")
    length: int = Field(default=200, ge=16, le=10_000, description="Vertices in a walk.")
    learning_rate: float = Field(default=0.01, gt=0, description="α, the factor on the gradient.")
    patience: int = Field(
        default=11, ge=1, le=10_000, description="Walks in a row that must fool the imitator."
    )


WALK = Attack(
    summary="Random walks on an imitator of the victim",
    knowledge="black-box",
    victims=("mesh", "points"),
    imitates=True,
    presets={
        DEFAULT_PRESET: Recipe(
            "Many walks a step, within an L2 budget; never adds a self-intersection",
            WalkSettings(),
            "meshwb.core.attacks.walk:attack",
            typical_seconds=0.5,
            coarsens=False,
        ),
        "paper": Recipe(
            "The published recipe: one walk a step, until the imitator is fooled",
            PaperWalkSettings(),
            "meshwb.core.attacks.walk_paper:attack",
            repeats=("patience",),
            typical_seconds=5,
            coarsens=False,
        ),
    },
)
