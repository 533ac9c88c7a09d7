"""The settings and the registry entry of ε-ISO."""

from typing import Annotated, Any, Literal

from pydantic import Field

from meshwb.core.attacks.config import DEFAULT_PRESET, Attack, Recipe
from meshwb.core.config import Settings
from meshwb.core.usage import BASIC
from meshwb.core.victims.config import NEEDS_GRADIENTS


class IsoSettings(Settings):
    """The settings of the default and the thorough `iso`."""

    steps: Annotated[int, BASIC] = Field(
        default=56,
        ge=1,
        le=100_000,
        description="Optimisation steps in the first round; 1.6 times as many on a point cloud.",
    )
    draws: int = Field(
        default=2, ge=2, le=64, description="Most random draws of the victim's input in a step."
    )
    rounds: int = Field(
        default=16,
        ge=1,
        le=100,
        description="Largest number of rounds. Each later round has half as many steps.",
    )
    safety: float = Field(
        default=3.6,
        ge=0,
        description="Logit margin to reach, in standard deviations of that margin across draws.",
    )
    learning_rate: float = Field(
        default=0.65,
        gt=0,
        description="Peak step size. A step of size s adds a distortion loss of about s².",
    )
    handles: int = Field(
        default=192,
        ge=4,
        le=1024,
        description="Control points of the deformation field. More allow finer deformations.",
    )
    relaxation: float = Field(
        default=0.22,
        ge=0,
        le=1,
        description="Step size of the per-vertex updates. With 0, only the handles move.",
    )
    chamfer_weight: float = Field(
        default=700.0, ge=0, description="Weight of the Chamfer distance."
    )
    curvature_weight: float = Field(
        default=750.0, ge=0, description="Weight of the squared change of Gaussian curvature."
    )
    stretch_weight: float = Field(
        default=50.0, ge=0, description="Weight of the squared relative change of edge lengths."
    )
    bend_weight: float = Field(
        default=16.0, ge=0, description="Weight of the squared change of dihedral angles."
    )
    squeeze_weight: float = Field(
        default=100.0,
        ge=0,
        description="Weight of the self-intersection barrier on thin parts and narrow gaps.",
    )
    shift_weight: float = Field(
        default=1.0, gt=0, description="Weight of the squared displacement of the vertices."
    )


class PaperIsoSettings(Settings):
    """The settings of ε-ISO as published."""

    steps: Annotated[int, BASIC] = Field(
        default=250, ge=1, le=100_000, description="Optimisation steps in each round."
    )
    rounds: int = Field(default=10, ge=1, le=100, description="Rounds of binary search for β.")
    learning_rate: float = Field(default=0.01, gt=0, description="Learning rate of Adam.")
    beta: float = Field(
        default=1500.0, gt=0, description="Initial value of β, the weight of the regulariser."
    )
    curvature_weight: float = Field(
        default=1.0, ge=0, description="λ1, the weight of the change of curvature."
    )
    laplace_weight: float = Field(
        default=0.2, ge=0, description="λ2, the weight of the Laplace loss."
    )
    edge_weight: float = Field(
        default=0.8, ge=0, description="λ3, the weight of the squared edge length."
    )
    curvature: Literal["gaussian", "mean"] = Field(
        default="gaussian", description="Which curvature is preserved: gaussian or mean."
    )


_ROBUST_DEFAULTS: dict[str, Any] = {"learning_rate": 0.8, "relaxation": 0.15, "rounds": 10}
"""Under transformations meshes must move farther, and each round is longer."""

ISO = Attack(
    summary="ε-ISO: a smooth, nearly isometric deformation",
    knowledge="white-box",
    needs=NEEDS_GRADIENTS,
    presets={
        DEFAULT_PRESET: Recipe(
            "Fast and smooth; never adds a self-intersection",
            IsoSettings(),
            "meshwb.core.attacks.iso.attack:attack",
            typical_seconds=1.5,
            robust_defaults=IsoSettings(steps=100, draws=4, safety=2.6, **_ROBUST_DEFAULTS),
        ),
        "thorough": Recipe(
            "The default with more steps and finer deformations: slower, and less distorted",
            IsoSettings(steps=300, handles=320),
            "meshwb.core.attacks.iso.attack:attack",
            typical_seconds=4,
            robust_defaults=IsoSettings(
                steps=300, handles=320, draws=8, safety=2.8, **_ROBUST_DEFAULTS
            ),
        ),
        "paper": Recipe(
            "The published recipe, with its binary search",
            PaperIsoSettings(),
            "meshwb.core.attacks.iso.paper:attack",
            mesh_only="iso's paper preset",
            repeats=("steps", "rounds"),
            typical_seconds=15,
        ),
    },
)
