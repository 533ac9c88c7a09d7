"""The specification of a run that distils a victim into a surrogate (an imitator)."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from meshwb.core.config import Settings
from meshwb.models.distill.config import ImitateSettings
from meshwb.workbench.specs.base import NESTED, Device, ModelName, RunSpec, VictimName
from meshwb.workbench.specs.fields import Fields, describe_fields
from meshwb.workbench.specs.settings import STORED, OpaqueSettings, parse_settings


class ImitateSpec(RunSpec):
    """Training a surrogate on the answers of a victim."""

    makes_model = True
    makes_imitator = True

    kind: Literal["imitate"] = "imitate"
    victim: VictimName
    name: ModelName = Field(
        default="", description="What it is called. Unless given: VICTIM-imitator."
    )
    device: Device = "auto"
    settings: Annotated[ImitateSettings | OpaqueSettings, STORED, NESTED] = ImitateSettings()

    @field_validator("settings", mode="before")
    @classmethod
    def _parse_settings(cls, stored: object) -> Settings:
        return parse_settings(ImitateSettings, stored)

    @classmethod
    def common_fields(cls) -> Fields:
        """Describe the run's settings and those of the training."""
        return super().common_fields() | describe_fields(ImitateSettings)

    @property
    def model_name(self) -> str:
        """The name of the new model."""
        return self.name
