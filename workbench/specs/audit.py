"""The specification of an audit: an attack run whose attack is the audit's fixed cascade."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, field_validator

from meshwb.core.audit.config import (
    AUDIT,
    STANDARD_LIMITS,
    VERSION,
    AuditBudgets,
    AuditPlan,
    BudgetLists,
)
from meshwb.core.evaluation.budget import NO_BUDGET, Budget
from meshwb.core.repair.config import PrepareSettings
from meshwb.core.usage import DERIVED, Usage
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.base import NESTED
from meshwb.workbench.specs.fields import Fields, SettingField, describe_fields

_SHARED = ("victim", "defense", "surrogate", "seed", "device", "cases", "out", "overwrite")
"""The settings of an attack that an audit has too, besides the budget and mesh preparation."""


def join_values(values: tuple[float, ...] | list[float]) -> str:
    """Spell a list of limits as it is typed."""
    return ",".join(f"{value:.12g}" for value in values)


class AuditSpec(AttackSpec):
    """Finding each shape's worst case within each of some budgets."""

    reported_alone = True

    kind: Literal["audit"] = "audit"  # type: ignore[assignment]
    attack: str = AUDIT
    version: int = VERSION
    """The version of the cascade. A run does not continue under another."""
    budgets: Annotated[SerializeAsAny[BudgetLists], NESTED] = AuditBudgets()
    """The limits that the user set."""
    budget: Annotated[Budget, DERIVED] = NO_BUDGET
    """The largest budget, which every saved shape keeps."""
    corruptions: Annotated[bool, Usage(flag=True, basic=True, affects_speed=True)] = Field(
        default=False, description="Also measure accuracy under ModelNet-C's corruptions, and mCE."
    )

    @field_validator("budgets", mode="before")
    @classmethod
    def _parse_budgets(cls, stored: object) -> BudgetLists:
        return AuditBudgets.model_validate(stored)

    @classmethod
    def common_fields(cls) -> Fields:
        """Describe the settings of an audit, whose limits take lists."""
        inherited = AttackSpec.common_fields()
        limits = describe_fields(AuditBudgets)
        names = {*_SHARED, *limits, *describe_fields(PrepareSettings)}
        shared = {name: limits.get(name, each) for name, each in inherited.items() if name in names}
        return shared | {"corruptions": describe_fields(cls)["corruptions"]}

    @staticmethod
    def standard_fields() -> Fields:
        """Describe the limits that hold if none is set, with those values as their defaults."""
        limits = describe_fields(AuditBudgets)
        return {
            name: SettingField(limits[name].info, join_values(values))
            for name, values in STANDARD_LIMITS.items()
        }

    @property
    def audit_plan(self) -> AuditPlan:
        """The cascade's version and the budgets."""
        return AuditPlan(self.version, self.budgets)

    @property
    def needs_control(self) -> bool:
        """False, since the cascade has its own check against noise."""
        return False

    def flat(self, where: Callable[[Usage], object] = lambda usage: True) -> dict[str, Any]:
        """Return the settings as `RunSpec.flat` does, with each list of limits as it is typed."""
        values = super().flat(where)
        lists = {name: join_values(each) for name, each in self.budgets.lists.items()}
        return {name: lists.get(name, value) for name, value in values.items()}

    def changed_settings(self) -> dict[str, str]:
        """Return, as text, the settings that a request must give to result in this audit."""
        fields = self.setting_fields()
        return {name: text for name, text in super().changed_settings().items() if name in fields}
