"""The settings and the registry entries of the transfer attacks, and of their control."""

from typing import Annotated

from pydantic import Field

from meshwb.core.attacks.config import DEFAULT_PRESET, Attack, Recipe, published_presets
from meshwb.core.config import Settings
from meshwb.core.evaluation.budget import Budget
from meshwb.core.usage import BASIC
from meshwb.core.victims.config import Requirements

STANDARD_BUDGET = Budget(max_chamfer=0.002)
"""What `transfer` and its control spend in a run that sets no budget."""
MESH_HANDLES = 192
CLOUD_HANDLES = 256
"""A cloud has no faces to crumple, and finer deformations of it transfer better."""
MESH_SMOOTHNESS = 0.1
CLOUD_SMOOTHNESS = 0.3


class TransferSettings(Settings):
    """The settings of `transfer`."""

    steps: Annotated[int, BASIC] = Field(
        default=40,
        ge=1,
        le=100_000,
        description="Steps, each with the gradients of two surrogates.",
    )
    learning_rate: float = Field(
        default=0.6,
        gt=0,
        description="The first step's RMS shift, relative to the budget or, on a mesh, to at most "
        "0.033.",
    )
    momentum: float = Field(
        default=0.6, ge=0, lt=1, description="The share of a step's direction kept for the next."
    )
    handles: int | None = Field(
        default=None,
        ge=4,
        le=1024,
        description="Control points of the deformation field. "
        f"Unless given: {MESH_HANDLES} for a mesh, and {CLOUD_HANDLES} for a cloud.",
    )
    smoothness: float | None = Field(
        default=None,
        gt=0,
        description="Weight of stretch, bend and curvature beside Chamfer, where iso has 1. "
        f"Unless given: {MESH_SMOOTHNESS} for a mesh, and {CLOUD_SMOOTHNESS} for a cloud.",
    )
    linear: float = Field(
        default=0.06, ge=0, description="Standard deviation of the random linear map of each input."
    )
    jitter: float = Field(
        default=0.005, ge=0, description="Standard deviation of the noise on each input point."
    )
    detail: float = Field(
        default=0.5, gt=0, le=1, description="The share of its points that a surrogate sees."
    )

    def handles_for(self, is_cloud: bool) -> int:
        """Return the number of handles for a mesh or a cloud."""
        return self.handles or (CLOUD_HANDLES if is_cloud else MESH_HANDLES)

    def smoothness_for(self, is_cloud: bool) -> float:
        """Return the smoothness for a mesh or a cloud."""
        return self.smoothness or (CLOUD_SMOOTHNESS if is_cloud else MESH_SMOOTHNESS)


class OpsSettings(Settings):
    """The settings of OPS."""

    steps: Annotated[int, BASIC] = Field(
        default=10, ge=1, le=100_000, description="Signed momentum steps."
    )
    neighbours: int = Field(
        default=5, ge=0, le=100, description="Noisy neighbours of the cloud in each step."
    )
    operators: int = Field(
        default=5, ge=0, le=100, description="Random operators applied to each neighbour."
    )


class SmoothNoiseSettings(Settings):
    """The settings of the random smooth deformation."""

    handles: int = Field(
        default=24, ge=4, le=1024, description="Control points that get random shifts."
    )


TRANSFER = Attack(
    summary="A smooth deformation made on other models, which never calls the victim",
    knowledge="black-box",
    needs=Requirements(),
    surrogates="only",
    presets={
        DEFAULT_PRESET: Recipe(
            "Spends the whole budget; never adds a self-intersection",
            TransferSettings(),
            "meshwb.core.attacks.transfer.attack:attack",
            typical_seconds=2,
            default_budget=STANDARD_BUDGET,
        )
    },
)
OPS = Attack(
    summary="OPS: the published transfer attack on point clouds",
    knowledge="black-box",
    needs=Requirements(),
    surrogates="only",
    presets=published_presets(
        OpsSettings(),
        "meshwb.core.attacks.transfer.ops:attack",
        repeats=("steps", "neighbours", "operators"),
        typical_seconds=12,
        default_budget=Budget(max_shift=0.06),
    ),
)
SMOOTH_NOISE = Recipe(
    "A random smooth deformation that fills the budget",
    SmoothNoiseSettings(),
    "meshwb.core.attacks.transfer.control:attack",
    repeats=(),
    typical_seconds=0.3,
    default_budget=STANDARD_BUDGET,
)
