"""The attacks on offer and their settings. Importing this does not import torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from meshwb.core.errors import InputError

VictimKind = Literal["points", "mesh"]
DEFAULT_PRESET = "default"


class Settings(BaseModel):
    """Base of every recipe's settings. Flags, forms, provenance and docs are made from them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Recipe:
    """One way to run an attack, chosen with `--preset`."""

    summary: str
    defaults: Settings
    function: str
    """`module:name` of the implementation, which is imported only when it runs."""
    batches: bool = True
    """Whether it takes several meshes at once."""
    repeats: tuple[str, ...] = ("steps",)
    """The settings that its time grows in proportion to."""
    typical_seconds: float | None = None
    """For one mesh on PointNet and one core: the estimate until a workspace has timed a run."""


@dataclass(frozen=True)
class Attack:
    summary: str
    knowledge: Literal["white-box", "black-box"]
    victims: tuple[VictimKind, ...]
    presets: Mapping[str, Recipe]

    def check_victim(self, name: str, kind: VictimKind, differentiable: bool) -> None:
        if kind not in self.victims:
            raise InputError(name, "is not a kind of victim that this attack works on")
        if self.knowledge == "white-box" and not differentiable:
            raise InputError(
                name,
                "gives no gradient, which a white-box attack needs. It can still predict, "
                "judge meshes made for another victim, and face a black-box attack",
            )


class CappedSettings(Settings):
    """A recipe with these settings has its result shrunk, if need be, to within the cap."""

    max_chamfer: float | None = Field(
        default=None,
        ge=0,
        description="Cap on the Chamfer distance, kept even if the attack then fails.",
    )


class OwnSettings(CappedSettings):
    """Base of the settings of a user's attack, which also lead to its function."""

    white_box: ClassVar[bool]
    load: ClassVar[Callable[[], Callable[..., Any]]]


class IsoSettings(CappedSettings):
    steps: int = Field(default=70, ge=1, le=100_000, description="Steps in the first round.")
    rounds: int = Field(
        default=5, ge=1, le=20, description="Most rounds. Each further one has half as many steps."
    )
    safety: float = Field(
        default=3.5, ge=0, description="Margin to reach, in standard deviations across draws."
    )
    learning_rate: float = Field(
        default=0.8, gt=0, description="Largest step, as the root of its cost."
    )
    handles: int = Field(
        default=192, ge=4, le=1024, description="More handles allow finer deformations."
    )
    chamfer_weight: float = Field(default=600.0, ge=0, description="Cost of the Chamfer distance.")
    curvature_weight: float = Field(
        default=1000.0, ge=0, description="Cost of the change of curvature."
    )
    stretch_weight: float = Field(default=50.0, ge=0, description="Cost of the squared stretch.")
    bend_weight: float = Field(default=15.0, ge=0, description="Cost of the squared bend.")
    squeeze_weight: float = Field(
        default=100.0, ge=0, description="Cost of crushing a plate or a gap."
    )
    shift_weight: float = Field(
        default=1.0, gt=0, description="Cost of the squared shift of the vertices."
    )


class PaperIsoSettings(Settings):
    steps: int = Field(default=250, ge=1, le=100_000, description="Steps in each round.")
    rounds: int = Field(default=10, ge=1, le=100, description="Rounds of binary search for beta.")
    learning_rate: float = Field(default=0.01, gt=0, description="Adam's step size.")
    beta: float = Field(default=1500.0, gt=0, description="First weight of the regulariser.")
    curvature_weight: float = Field(
        default=1.0, ge=0, description="λ1, on the change of curvature."
    )
    laplace_weight: float = Field(default=0.2, ge=0, description="λ2, on the Laplace loss.")
    edge_weight: float = Field(default=0.8, ge=0, description="λ3, on the squared edge length.")
    curvature: Literal["gaussian", "mean"] = Field(
        default="gaussian", description="Which curvature is kept: gaussian or mean."
    )


ATTACKS: dict[str, Attack] = {
    "iso": Attack(
        summary="ε-ISO: a smooth, nearly isometric deformation",
        knowledge="white-box",
        victims=("points",),
        presets={
            DEFAULT_PRESET: Recipe(
                "Fast and subtle; never adds a self-intersection",
                IsoSettings(),
                "meshwb.core.attacks.iso:attack",
                typical_seconds=1.5,
            ),
            "thorough": Recipe(
                "The default with more steps and finer deformations: slower, and subtler",
                IsoSettings(steps=300, handles=320),
                "meshwb.core.attacks.iso:attack",
                typical_seconds=4,
            ),
            "paper": Recipe(
                "The published recipe, with its binary search",
                PaperIsoSettings(),
                "meshwb.core.attacks.iso_paper:attack",
                repeats=("steps", "rounds"),
                typical_seconds=15,
            ),
        },
    ),
}
