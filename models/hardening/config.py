"""The settings and progress reports of hardening. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, cast, get_args

from pydantic import Field, field_validator, model_validator

from meshwb.core.config import Settings
from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import NO_BUDGET, Budget
from meshwb.core.repair.config import UP_HELP, UpSetting
from meshwb.core.usage import BASIC, FREE_TEXT, SEED, TRAINING_DATA, Usage
from meshwb.core.victims.config import NEEDS_POINTS, check_requirements
from meshwb.models.cards import Card
from meshwb.models.training.config import TrainProgress

Threat = Literal["smooth", "budget", "corruptions"]
Against = Literal[
    "auto",
    "smooth",
    "budget",
    "corruptions",
    "smooth+budget",
    "smooth+corruptions",
    "budget+corruptions",
    "smooth+budget+corruptions",
]

DEFAULT_BUDGET = Budget(linf=0.05)
"""The budget of published work on the adversarial training of point networks."""
SMOOTH_AUDIT_BUDGET = Budget(max_shift=0.03)
"""No budget says "smooth", so such training is audited at the middle of the standard budgets."""
_UNTRAINED: dict[Threat, str] = {
    "smooth": "smooth deformations",
    "budget": "points that move independently",
    "corruptions": "rotations, and dropped or added points",
}


class HardenSettings(Settings):
    """The settings of adversarial training."""

    data: Annotated[Path, TRAINING_DATA] = Field(
        description="A file of labelled clouds, or a folder of classes of shapes."
    )
    test_data: Annotated[Path | None, TRAINING_DATA] = Field(
        default=None,
        description="The shapes to test on. Default: the test split, or a tenth held out.",
    )
    against: Annotated[Against, BASIC] = Field(
        default="auto",
        description="What to train against. With auto: the budget if one is set, or else smooth "
        "deformations.",
    )
    budget: Annotated[Budget, Usage(prefix="")] = NO_BUDGET
    """The limits within which each point moves independently."""
    deformation: Annotated[float, BASIC] = Field(
        default=0.08, gt=0, le=0.5, description="Largest RMS shift of the smooth deformations."
    )
    epochs: Annotated[int, BASIC] = Field(
        default=20, ge=1, le=100_000, description="Passes over the shapes."
    )
    batch_size: int = Field(default=32, ge=2, le=4096, description="Shapes in each step.")
    learning_rate: float = Field(default=0.001, gt=0, le=1, description="The peak learning rate.")
    attack_steps: Annotated[int, Usage(affects_speed=True)] = Field(
        default=1,
        ge=1,
        le=100,
        description="Steps of attack on each batch. They continue from the previous epoch's.",
    )
    attacked_share: float = Field(
        default=0.75,
        gt=0,
        lt=1,
        description="Share of each batch that is attacked. More costs clean accuracy.",
    )
    fooled_share: float = Field(
        default=0.33,
        gt=0,
        lt=1,
        description="Each smooth deformation is sized to fool the victim in this share of the "
        "epochs. More costs clean accuracy.",
    )
    trades: float = Field(
        default=0.0,
        ge=0,
        le=100,
        description="β of the TRADES loss, such as 3. More costs clean accuracy. With 0, the loss "
        "is the cross-entropy of the attacked shapes.",
    )
    up: Annotated[UpSetting, Usage(flag=True)] = Field(default="auto", description=UP_HELP)
    seed: Annotated[int, SEED] = Field(default=0, ge=0, description="Decides every random draw.")
    credit: Annotated[str, FREE_TEXT] = Field(
        default="", description="Whose data this is, for the model's card."
    )

    @property
    def threats(self) -> tuple[Threat, ...]:
        """What training runs against."""
        if self.against == "auto":
            return ("budget",) if self.budget else ("smooth",)
        return cast(tuple[Threat, ...], tuple(self.against.split("+")))

    @property
    def effective_budget(self) -> Budget:
        """The limits on points that move independently: those that are set, or the default."""
        return self.budget or DEFAULT_BUDGET

    @property
    def audit_budgets(self) -> tuple[Budget, ...]:
        """The budgets at which to compare the model before and after, one for each attack."""
        budgets = {"smooth": SMOOTH_AUDIT_BUDGET, "budget": self.effective_budget}
        return tuple(budgets[threat] for threat in self.threats if threat in budgets)

    def describe_threat_model(self) -> str:
        """Return a sentence that says what training runs against."""
        phrases = {
            "smooth": f"smooth deformations with an RMS shift of up to {self.deformation:g}",
            "budget": f"points that move independently, with {self.effective_budget}",
            "corruptions": "the seven corruptions of ModelNet-C",
        }
        return f"Trained against {'; and '.join(phrases[threat] for threat in self.threats)}."

    def describe_limits(self) -> str:
        """Return a sentence that says what training leaves out."""
        others = [phrase for threat, phrase in _UNTRAINED.items() if threat not in self.threats]
        return f"Not trained against {'; '.join(['larger changes', *others])}."

    @field_validator("against", mode="before")
    @classmethod
    def _sort_threats(cls, given: object) -> object:
        names = [name.strip() for name in str(given).split("+")]
        known = [threat for threat in get_args(Threat) if threat in names]
        return "+".join(known) if set(known) == set(names) else given

    @model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        if self.budget.limits_count:
            raise ValueError("drop and add cannot be trained against; set against=corruptions")
        if 0 in self.budget.limits.values():
            raise ValueError("a budget of 0 leaves nothing to train against")
        if self.budget and "budget" not in self.threats:
            raise ValueError(f"against={self.against} uses no budget; add +budget, or unset it")
        for name in ("deformation", "fooled_share"):
            if name in self.model_dump(exclude_defaults=True) and "smooth" not in self.threats:
                raise ValueError(f"{name} is used only if against includes smooth")
        return self


def check_hardenable(card: Card, settings: HardenSettings) -> None:
    """Raise an `InputError` unless the model with this card can be hardened in this way."""
    capabilities = card.capabilities
    if card.imitates:
        raise InputError(card.name, f"is an imitator; harden {card.imitates.name} itself")
    if not capabilities.provides("gradients"):
        cause = capabilities.gradient_fault or "gives no gradient"
        raise InputError(card.name, f"cannot be hardened, because it {cause}")
    if "corruptions" in settings.threats:
        check_requirements(card.name, capabilities, "training on corruptions", NEEDS_POINTS)


@dataclass(frozen=True)
class HardenProgress(TrainProgress):
    """The state of hardening, in which `accuracy` is that on the clean training shapes."""

    adversarial_accuracy: float = 0.0
    """The accuracy on the attacked training shapes. An audit's attacks are stronger."""

    @property
    def curves(self) -> dict[str, float]:
        """The values to plot, by name."""
        return super().curves | {"adversarial_accuracy": self.adversarial_accuracy}


HardenListener = Callable[[HardenProgress], None]
