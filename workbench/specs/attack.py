"""The specification of an attack run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, ValidationInfo, field_validator, model_validator

from meshwb.core.attacks.config import DEFAULT_PRESET, CustomAttackSettings, Recipe
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.robust.config import Method, RobustSettings
from meshwb.core.config import Settings
from meshwb.core.evaluation.budget import NO_BUDGET, SHIFT_LIMITS, Budget
from meshwb.core.protocol.threat_model import ThreatModel
from meshwb.core.repair.config import PrepareSettings
from meshwb.core.usage import DERIVED, Usage
from meshwb.workbench.specs.base import NESTED, Device, JudgedSpec, PinnedFile, Seed, VictimName
from meshwb.workbench.specs.fields import Fields, SettingField, describe_fields, with_prefix
from meshwb.workbench.specs.settings import (
    STORED,
    OpaqueSettings,
    cast_settings,
    dump_settings,
    parse_settings,
)
from meshwb.workbench.specs.upgrade import built_in_recipe, upgrade_attack

DEFAULT_VICTIM = "pointnet-modelnet40"
_CHOICE = Usage(flag=True, basic=True, ignores_case=True, affects_speed=True)
_SURROGATES = Usage(flag=True, metavar="A+B", basic=True, refers_to="model", affects_speed=True)
_NO_COPIES = "a study writes no copies: `meshwb export RUN` does, and in Python `Result.save`"
_BEFORE_BUDGET = ("victim", "attack", "preset", "target")
_HELD_BY_SPEC = ("method", "transform")
"""The fields of `RobustSettings` that a specification holds as `robust` and `transform`."""


def robust_defaults(robust: bool, transform: bool) -> dict[str, str]:
    """Return the defaults that each of `robust` and `transform` implies for the other."""
    usual = RobustSettings()
    defaults = {"transform": usual.transform} if robust else {}
    return defaults | ({"robust": usual.method} if transform else {})


def _dump_robust_settings(settings: Settings | None) -> dict[str, Any]:
    values = dump_settings(settings)
    return {name: value for name, value in values.items() if name not in _HELD_BY_SPEC}


class AttackSpec(JudgedSpec):
    """Attacking meshes. The attack adapts to the conditions, and is judged under them."""

    leading_fields = (*_BEFORE_BUDGET, "robust", "transform")

    kind: Literal["attack"] = "attack"
    meshes: tuple[str, ...] = ()
    victim: VictimName = DEFAULT_VICTIM
    attack: Annotated[str, _CHOICE] = Field(
        default="iso",
        description="Which attack to run. The default is walk for a mesh victim, "
        "query for a point-cloud victim without gradients, and pgd for clouds under a limit "
        "on shifts.",
    )
    preset: Annotated[str, _CHOICE] = Field(
        default=DEFAULT_PRESET, description="Our recipe (default), or a published one."
    )
    target: Annotated[str | None, Usage(flag=True, metavar="CLASS", basic=True)] = Field(
        default=None,
        description="A class, random, or none for any wrong class. "
        "Unless given: the case list's targets, else none.",
    )
    robust: Annotated[Method | None, _CHOICE] = Field(
        default=None,
        description="Optimise under random transformations (eot), or the worst ones (maxot).",
    )
    imitator: Annotated[str | None, Usage(flag=True, basic=True, refers_to="model")] = Field(
        default=None, description="The imitator to work on. Unless given: the victim's own."
    )
    surrogate: Annotated[str | None, _SURROGATES] = Field(
        default=None,
        description="The models to work on, joined by +. "
        "Unless given: the other shipped ones that have the victim's classes.",
    )
    max_calls: Annotated[int | None, Usage(basic=True, affects_speed=True)] = Field(
        default=None,
        ge=2,
        description="For a black-box attack: the most calls to the victim for one shape, "
        "with the clean prediction's and the verdict's.",
    )
    seed: Seed = 0
    device: Device = "auto"
    cases: Annotated[
        str | None,
        Usage(
            flag=True,
            metavar="FILE",
            sweeps=False,
            affects_result=False,
            command_only="give a list of shapes, with `label` and `target`",
        ),
    ] = Field(
        default=None,
        description="In place of shapes: a CSV file with the columns mesh, label, target.",
    )
    out: Annotated[
        str | None,
        Usage(
            flag=True, metavar="DIR", sweeps=False, affects_result=False, command_only=_NO_COPIES
        ),
    ] = Field(default=None, description="A folder that also gets each attacked shape.")
    overwrite: Annotated[
        bool, Usage(flag=True, sweeps=False, repeated=False, command_only=_NO_COPIES)
    ] = Field(
        default=False,
        description="Replace files in --out that meshwb did not write, or that you changed.",
    )
    budget: Annotated[Budget, NESTED] = NO_BUDGET
    """The limits that the user set. Those that hold, with the recipe's default, are in `threat`."""
    prepare: Annotated[PrepareSettings, NESTED] = PrepareSettings.model_validate({})
    settings: Annotated[Settings, STORED, NESTED] = OpaqueSettings()
    """All of the recipe's settings, so that a later change of a default changes no run."""
    robust_settings: Annotated[
        RobustSettings | OpaqueSettings | None,
        PlainSerializer(_dump_robust_settings),
        Usage(prefix="robust_"),
    ] = Field(default=None, validate_default=True)
    """The settings of EOT or MaxOT, or None without `robust`."""
    surrogate_files: Annotated[tuple[PinnedFile, ...], DERIVED] = ()
    """The attack's imitator, or the classifiers that it works on."""
    victim_faces: Annotated[int | None, DERIVED] = None
    """The default of `faces` for a mesh victim: the number of faces that it was trained on."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or isinstance(stored.get("threat"), ThreatModel):
            return stored
        return upgrade_attack(stored)

    @model_validator(mode="before")
    @classmethod
    def _upgrade_imitator_file(cls, stored: Any) -> Any:
        """Read the single file that releases before 0.4 stored in place of `surrogate_files`."""
        if not isinstance(stored, dict) or "imitator_file" not in stored:
            return stored
        upgraded = dict(stored)
        file = upgraded.pop("imitator_file")
        return upgraded | {"surrogate_files": [file] if file else []}

    @field_validator("settings", mode="before")
    @classmethod
    def _parse_settings(cls, stored: object, info: ValidationInfo) -> Settings:
        if isinstance(stored, CustomAttackSettings):  # Its class exists only in this process.
            return cast_settings(OpaqueSettings, stored)
        recipe = built_in_recipe(info.data.get("attack"), info.data.get("preset"))
        return parse_settings(type(recipe.defaults) if recipe else None, stored)

    @field_validator("robust_settings", mode="before")
    @classmethod
    def _parse_robust_settings(cls, stored: Any, info: ValidationInfo) -> Settings | None:
        if not info.data.get("robust"):
            return None
        values = dump_settings(stored) if isinstance(stored, Settings) else stored or {}
        held = {"method": info.data["robust"], "transform": info.data.get("transform")}
        return parse_settings(RobustSettings, {**values, **held})

    @classmethod
    def common_fields(cls) -> Fields:
        """Describe the settings of every attack, including its budget and mesh preparation."""
        fields = super().common_fields()
        first = {name: fields[name] for name in _BEFORE_BUDGET}
        return first | describe_fields(Budget) | fields | describe_fields(PrepareSettings)

    @staticmethod
    def recipe_fields(recipe: Recipe, robust: bool) -> Fields:
        """Describe a recipe's settings, whose defaults may differ for a `robust` attack."""
        defaults = recipe.defaults_for(robust)
        return describe_fields(type(defaults), dict(defaults))

    @staticmethod
    def robust_fields() -> Fields:
        """Describe the settings that `robust` brings."""
        fields = describe_fields(RobustSettings)
        own = {name: field for name, field in fields.items() if name not in _HELD_BY_SPEC}
        return with_prefix("robust_", own)

    def name_pinned_model(self, field: str) -> str:
        """Return the setting that chose the files. `surrogate_files` may hold an imitator."""
        if field == "surrogate_files" and not self.threat.surrogates:
            return "imitator"
        return super().name_pinned_model(field)

    def setting_fields(self) -> Fields:
        """Describe this run's settings, apart from those of a plug-in's attack."""
        fields = super().setting_fields()
        if self.victim_faces:
            fields["faces"] = SettingField(fields["faces"].info, str(self.victim_faces))
        if recipe := built_in_recipe(self.attack, self.preset):
            fields |= self.recipe_fields(recipe, bool(self.robust))
        return fields | (self.robust_fields() if self.robust else {})

    def _implied_settings(self) -> Mapping[str, object]:
        implied = dict(robust_defaults(bool(self.robust), bool(self.transform)))
        if self.victim_faces or self.budget.limits.keys() & SHIFT_LIMITS:
            # The default is another for a mesh victim, and for clouds under such a limit.
            implied["attack"] = self.attack
        return implied

    def make_standalone(self) -> Self:
        """Return a copy that waits for no run, and has no `--out` folder."""
        return self.revise(after=None, out=None, overwrite=False)

    def with_referenced_run(self, run_id: int) -> Self:
        """Return this attack with `run_id` in each setting that names a run."""
        changes = dict.fromkeys(self._list_run_settings(), str(run_id))
        return self.revise(settings=dump_settings(self.settings) | changes)

    @property
    def is_control(self) -> bool:
        """Whether the attack is a control, such as random noise, that never consults the victim."""
        return self.attack in ATTACKS and ATTACKS[self.attack].is_control

    @property
    def needs_control(self) -> bool:
        """Whether a study compares the run with noise of equal distortion."""
        return not self.is_control

    @property
    def effective_budget(self) -> Budget:
        """The budget that holds, with the default that the recipe had when the run was queued."""
        return self.threat.budget or NO_BUDGET

    @property
    def is_limited_by_l2(self) -> bool:
        """Whether the L2 norm is the distortion that its budget limits."""
        limits = self.effective_budget.limits
        return self.threat.budget_from_imitator or "l2" in limits or "rms_shift" in limits

    @property
    def robustness(self) -> RobustSettings | None:
        """The validated settings of EOT or MaxOT, or None without `robust`."""
        if self.robust_settings is None:
            return None
        return cast_settings(RobustSettings, self.robust_settings)

    @property
    def title(self) -> str:
        """The attack's name, with its preset and conditions."""
        name = self.attack if self.preset == "default" else f"{self.attack}/{self.preset}"
        return " ".join(filter(None, [name, self.robust, *self.conditions.words()]))
