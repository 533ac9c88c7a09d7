"""The specification of a run that hardens a victim, and audits it before and after."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from meshwb.core.config import Settings
from meshwb.core.evaluation.budget import COUNT_LIMITS, Budget
from meshwb.core.usage import BASIC, DERIVED, Usage
from meshwb.models.hardening.config import HardenSettings
from meshwb.workbench.specs.attack import DEFAULT_VICTIM
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.base import NESTED, Device, ModelName, RunSpec, VictimName
from meshwb.workbench.specs.fields import Fields, describe_fields
from meshwb.workbench.specs.settings import STORED, OpaqueSettings, parse_settings


class HardenSpec(RunSpec):
    """Adversarial training of a copy of a victim, followed by audits of both."""

    makes_model = True
    reported_alone = True
    leading_fields = ("victim", "data", "name")

    kind: Literal["harden"] = "harden"
    victim: VictimName = DEFAULT_VICTIM
    name: ModelName = Field(
        default="", description="What the new model is called. Unless given: VICTIM-hardened."
    )
    settings: Annotated[HardenSettings | OpaqueSettings, STORED, NESTED] = OpaqueSettings()
    audit_shapes: Annotated[int, BASIC] = Field(
        default=100,
        ge=1,
        le=100_000,
        description="How many of the held-out shapes to audit, before and after.",
    )
    device: Device = "auto"
    audits: Annotated[tuple[AuditSpec, ...], DERIVED] = ()
    """The audits of the victim. Each is repeated on the new model."""
    training_shapes: Annotated[int, DERIVED] = 0
    held_out_shapes: Annotated[int, DERIVED] = 0
    """The sizes of the two splits as they were listed, before any file was read."""

    @field_validator("settings", mode="before")
    @classmethod
    def _parse_settings(cls, stored: object) -> Settings:
        return parse_settings(HardenSettings, stored)

    @classmethod
    def common_fields(cls) -> Fields:
        """Describe the settings of the run and of the training, and the limits to train against."""
        limits = describe_fields(Budget)
        movement = {name: field for name, field in limits.items() if name not in COUNT_LIMITS}
        fields = describe_fields(HardenSettings) | movement | describe_fields(cls)
        return {name: fields[name] for name in cls.leading_fields} | fields

    def flat(self, where: Callable[[Usage], object] = lambda usage: True) -> dict[str, Any]:
        """Return the settings as `RunSpec.flat` does, with each limit under its own name."""
        values = super().flat(where)
        fields = self.setting_fields()
        for name, limit in values.pop("budget", {}).items():
            if name in fields and where(fields[name].usage):
                values[name] = limit
        return values

    @property
    def budget_label(self) -> str:
        """The limits on points that move independently, as they are typed, if any are set."""
        budget = getattr(self.settings, "budget", None)
        return budget.format_short() if isinstance(budget, Budget) and budget else ""

    @property
    def model_name(self) -> str:
        """The name of the new model."""
        return self.name

    @property
    def later_work(self) -> list[tuple[AuditSpec, int]]:
        """Each audit, with its number of shapes for the two models together."""
        shapes = min(self.audit_shapes, self.held_out_shapes)
        return [(audit, 2 * shapes) for audit in self.audits]
