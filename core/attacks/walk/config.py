"""The settings and registry entries of `walk` and `gradient`."""

from typing import Annotated

from pydantic import Field

from meshwb.core.attacks.config import DEFAULT_PRESET, Attack, Recipe
from meshwb.core.config import Settings
from meshwb.core.evaluation.budget import Budget
from meshwb.core.usage import BASIC
from meshwb.core.victims.config import NEEDS_GRADIENTS, NEEDS_SCORES

DEFAULT_RMS_SHIFT = 0.09
"""The default budget, as an RMS shift of the vertices in the unit ball."""
RELAXATION_ROUNDS = 6
"""The default for an imitator that reads positions. Any other is fooled by the creases."""


class DescentSettings(Settings):
    """The settings that the default `walk` and `gradient` share."""

    steps: Annotated[int, BASIC] = Field(
        default=16, ge=1, le=100_000, description="Optimisation steps."
    )
    rivals: int = Field(
        default=30,
        ge=1,
        le=1000,
        description="Candidate classes from which an untargeted attack picks the easiest.",
    )
    smoothing: float = Field(
        default=0.2,
        ge=0,
        le=1000,
        description="Weight of the penalty on a rough displacement field.",
    )
    bend: float = Field(
        default=0.015, ge=0, le=1000, description="Weight of the squared change of dihedral angles."
    )
    flat_bend: float = Field(
        default=2.0,
        ge=0,
        le=1000,
        description="Additional weight of that change where the mesh is flat.",
    )


class WalkSettings(DescentSettings):
    """The settings of the default `walk`."""

    confidence: float | None = Field(
        default=None,
        ge=0,
        description="Logit margin to reach on the imitator (the surrogate). It grows with the "
        "perturbation. By default, the value in the imitator's card.",
    )
    relaxation_rounds: int | None = Field(
        default=None,
        ge=0,
        le=1000,
        description="Final rounds that remove creases, and add some L2. By default, "
        f"{RELAXATION_ROUNDS} if the imitator reads positions, and 0 if it is rotation-invariant.",
    )
    queries: Annotated[int, BASIC] = Field(
        default=0,
        ge=0,
        le=100_000,
        description="Queries to the victim for each shape. Those beyond `steps` add draws to each "
        "step or, if the victim is deterministic, further steps.",
    )


class PaperWalkSettings(Settings):
    """The settings of the random-walk attack as published."""

    steps: Annotated[int, BASIC] = Field(
        default=20_000,
        ge=1,
        le=1_000_000,
        description="Largest number of steps. Each draws one walk.",
    )
    length: int = Field(default=200, ge=16, le=10_000, description="Vertices in a walk.")
    learning_rate: float = Field(
        default=0.01, gt=0, description="α, the step size on the gradient."
    )
    max_change: float | None = Field(
        default=None,
        gt=0,
        description="Largest change of probability in one step. The authors' code has 0.001.",
    )
    patience: int = Field(
        default=11,
        ge=1,
        le=10_000,
        description="The attack stops when this many walks in a row fool the imitator.",
    )


WALK = Attack(
    summary="Random walks on an imitator of the victim",
    knowledge="black-box",
    needs=NEEDS_SCORES,
    surrogates="imitator",
    presets={
        DEFAULT_PRESET: Recipe(
            "Many walks a step, within a budget; never adds a self-intersection",
            WalkSettings(),
            "meshwb.core.attacks.walk.attack:attack",
            mesh_only="walk",
            typical_seconds=1.0,
            budget_from_surrogate=True,
            query_limit="queries",
        ),
        "paper": Recipe(
            "The published recipe: one walk a step, until the imitator is fooled",
            PaperWalkSettings(),
            "meshwb.core.attacks.walk.paper:attack",
            mesh_only="walk",
            repeats=("patience",),
            typical_seconds=5,
        ),
    },
)


class GradientSettings(DescentSettings):
    """The settings of the `gradient` attack."""

    confidence: float = Field(
        default=6.0, ge=0, description="Logit margin past which the perturbation stops growing."
    )
    draws: int = Field(
        default=2,
        ge=1,
        le=64,
        description="Random draws of the victim's input in each step, if it is random.",
    )


GRADIENT = Attack(
    summary="Gradient descent through the victim, within a budget",
    knowledge="white-box",
    needs=NEEDS_GRADIENTS,
    presets={
        DEFAULT_PRESET: Recipe(
            "The default walk's smooth descent; never adds a self-intersection",
            GradientSettings(),
            "meshwb.core.attacks.walk.gradient:attack",
            mesh_only="gradient",
            typical_seconds=0.5,
            default_budget=Budget(rms_shift=DEFAULT_RMS_SHIFT),
            coarsens=False,
        ),
        "paper": Recipe(
            "The same with plain gradients, as in the walk paper's comparison",
            GradientSettings(smoothing=0, bend=0, flat_bend=0),
            "meshwb.core.attacks.walk.gradient:attack",
            mesh_only="gradient",
            typical_seconds=0.5,
            default_budget=Budget(rms_shift=DEFAULT_RMS_SHIFT),
            coarsens=False,
        ),
    },
)
