"""The base classes of specifications, and what each kind of run declares about itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from meshwb.core.audit.config import AuditPlan
from meshwb.core.config import Settings
from meshwb.core.physical.config import ScanSettings
from meshwb.core.protocol.threat_model import Conditions, ThreatModel
from meshwb.core.repair.config import PrepareSettings
from meshwb.core.usage import DERIVED, SEED, Usage, get_usage
from meshwb.workbench.specs.fields import Fields, describe_fields, with_prefix
from meshwb.workbench.specs.settings import STORED, OpaqueSettings, dump_settings, parse_settings
from meshwb.workbench.specs.text import as_text, command_line
from meshwb.workbench.specs.upgrade import UNKNOWN_THREAT

Seed = Annotated[int, Field(ge=0, lt=2**63, description="Decides every random draw."), SEED]
Device = Annotated[
    str,
    Field(
        pattern=r"^(auto|cpu|cuda(:\d{1,3})?)$",
        description="auto (every GPU, or else the CPU), cpu, cuda or cuda:N.",
    ),
    Usage(flag=True, ignores_case=True, affects_result=False, affects_speed=True),
]
VictimName = Annotated[
    str,
    Field(description="A model's name, or a checkpoint's path."),
    Usage(flag=True, basic=True, refers_to="model", affects_speed=True, inherited_from="the run's"),
]
ModelName = Annotated[
    str, Usage(flag=True, basic=True, sweeps=False, command_only="the file's name is the model's")
]
NESTED = Usage(prefix="")
"""Marks a group of settings that users give by their own names."""
_CONDITION = Usage(flag=True, basic=True, affects_speed=True, inherited_from="the attack's")


class PinnedFile(BaseModel):
    """A file that a run reads, with the digest that it had when the run was queued."""

    model_config = ConfigDict(frozen=True)

    path: str
    digest: str | None
    """None while the run that makes the file is unfinished."""


@cache
def _field_layout(model: type[BaseModel]) -> tuple[set[str], list[tuple[str, str]]]:
    """Return the fields that are no settings, and the name and prefix of each group of settings."""
    usages = {name: get_usage(info) for name, info in model.model_fields.items()}
    derived = {name for name, usage in usages.items() if usage.derived}
    groups = [(name, usage.prefix) for name, usage in usages.items() if usage.prefix is not None]
    return {"kind", *derived}, sorted(groups, key=lambda group: group[1])


class RunSpec(BaseModel):
    """What a run is to do. Each kind of run has a subclass, with its own literal `kind`.

    Other code asks a specification the questions below, and does not test for its class.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    listed: ClassVar[bool] = True
    """Whether users see the run. Unlisted runs are background work, with no folder and no log."""
    gives_verdicts: ClassVar[bool] = False
    """Whether each item ends with a result folder and a verdict."""
    makes_model: ClassVar[bool] = False
    """Whether the run's first item is a training, and the run ends with a model file."""
    makes_imitator: ClassVar[bool] = False
    """Whether that model is an imitator of the run's victim, which an attack may wait for."""
    reported_alone: ClassVar[bool] = False
    """Whether its command's `--json` gives a single run's document with no list around it."""
    inherits_settings: ClassVar[bool] = False
    """Whether the settings that have `Usage.inherited_from` default to those of another run."""
    leading_fields: ClassVar[tuple[str, ...]] = ()
    """The settings that come first in forms and commands, in their order."""

    after: Annotated[int | None, DERIVED] = None
    """The run that makes something which this one needs. This one waits until that has ended."""

    @property
    def title(self) -> str:
        """A few words that identify the run in a list."""
        return str(type(self).model_fields["kind"].default)

    @property
    def budget_label(self) -> str:
        """The run's budget as it is typed, for a list of runs. It is empty if there is none."""
        return ""

    @property
    def requested_device(self) -> str:
        """The run's `--device`. Kinds of run without that setting use the CPU."""
        return getattr(self, "device", "cpu")

    @property
    def victim_reference(self) -> str | None:
        """The name or path of the victim that the run queries, if it has one."""
        return getattr(self, "victim", None)

    @property
    def model_name(self) -> str | None:
        """The name of the model that the run makes, if it makes one."""
        return None

    @property
    def for_defense(self) -> bool:
        """Whether the model that the run makes is a defence's network, not a classifier."""
        return False

    @property
    def pinned_files(self) -> dict[str, tuple[PinnedFile, ...]]:
        """The files that the run needs besides its victim and its meshes, by field name."""
        fields = {name: value if isinstance(value, tuple) else (value,) for name, value in self}
        return {
            name: files
            for name, files in fields.items()
            if files and isinstance(files[0], PinnedFile)
        }

    def name_pinned_model(self, field: str) -> str:
        """Return the name of the setting that chose the files in a field of `pinned_files`."""
        return field.partition("_")[0]

    @property
    def audit_plan(self) -> AuditPlan | None:
        """The cascade's version and the budgets, if the run is an audit."""
        return None

    @property
    def later_work(self) -> Sequence[tuple[Any, int]]:
        """The work that follows a training in the same run: specifications and counts of shapes."""
        return ()

    @property
    def source_run(self) -> int | None:
        """The id of the run whose meshes this one reads, if it has no meshes of its own."""
        return None

    @property
    def prepare_settings(self) -> PrepareSettings | None:
        """How the run repairs its input meshes, if it reads mesh files."""
        return getattr(self, "prepare", None)

    @property
    def referenced_run(self) -> int | None:
        """The id of the run that a setting names: one to judge again, or to match in distortion."""
        for name in self._list_run_settings():
            text = str(self.flat().get(name))
            if text.isdecimal():
                return int(text)
        return None

    def _list_run_settings(self) -> list[str]:
        """Return the names of the settings that refer to a run."""
        fields = self.setting_fields()
        return [name for name, field in fields.items() if field.usage.refers_to == "run"]

    @classmethod
    def common_fields(cls) -> Fields:
        """Describe the settings that every run of this kind has, in the order of its form."""
        fields = describe_fields(cls)
        return {name: fields[name] for name in cls.leading_fields} | fields

    def setting_fields(self) -> Fields:
        """Describe this run's settings, as far as built-in classes know them."""
        return self.common_fields()

    def make_standalone(self) -> Self:
        """Return a copy that waits for no run, and writes nothing outside its workspace."""
        return self.revise(after=None)

    def revise(self, **changes: object) -> Self:
        """Return a copy with some fields changed. Unlike `model_copy`, this validates it."""
        return self.model_validate({**dict(self), **changes})

    def flat(self, where: Callable[[Usage], object] = lambda usage: True) -> dict[str, Any]:
        """Return the settings as JSON values, under their names in forms and in `--set`.

        `where` chooses by their metadata among the settings that `setting_fields` describes. A
        setting that holds for one command only, such as `overwrite`, is always left out.
        """
        derived, groups = _field_layout(type(self))
        values = self.model_dump(mode="json", exclude=derived)
        for group, prefix in groups:
            values |= {prefix + name: value for name, value in values.pop(group).items()}
        for name, field in self.setting_fields().items():
            if not (field.usage.repeated and where(field.usage)):
                values.pop(name, None)
        return values

    def changed_settings(self) -> dict[str, str]:
        """Return, as text, the settings that a request must give to result in this run."""
        fields = self.setting_fields()
        implied = self._implied_settings()
        changed = {}
        for name, value in self.flat().items():
            text = as_text(value)
            default = fields[name].default if name in fields else ""
            if name != "meshes" and (name in implied or text != default):
                changed[name] = text or "none"
        return changed

    def _implied_settings(self) -> Mapping[str, object]:
        """Return the defaults that follow from other settings, which a command spells out."""
        return {}

    def command(self) -> str:
        """Return the command that queues this run again."""
        return self.format_command(getattr(self, "meshes", ()), self.changed_settings())

    @classmethod
    def format_command(cls, meshes: Sequence[str], texts: Mapping[str, str]) -> str:
        """Spell a request for this kind of run as a command, with flags where it has them."""
        settings = dict(texts)
        words = [f"./{mesh}" if mesh.startswith("-") else mesh for mesh in meshes]
        flags = {}
        for name, field in cls.common_fields().items():
            if field.usage.positional:
                words.append(settings.pop(name, field.default or "last"))
            elif not field.usage.flag or name not in settings:
                continue
            elif not field.is_switch:
                flags[name] = settings.pop(name)
            elif settings[name] in field.choices:
                words.append(f"--{name}" if settings.pop(name) == "true" else f"--no-{name}")
        return command_line([cls.model_fields["kind"].default, *words], flags, settings)


class DefendedSpec(RunSpec):
    """A run whose victim may have a defence in front of it."""

    defense: Annotated[str | None, replace(_CONDITION, metavar="NAME")] = Field(
        default=None,
        title="Defence",
        description="A defence in front of the victim: NAME, or NAME:KEY=VALUE.",
    )
    defense_file: Annotated[PinnedFile | None, DERIVED] = None
    """The user's weights for it, or its plug-in."""

    @property
    def conditions(self) -> Conditions:
        """What stands between a mesh and the victim."""
        return Conditions(defense=self.defense)


class JudgedSpec(DefendedSpec):
    """A run that gives each mesh a verdict, under a defence, transformations or a scan."""

    gives_verdicts = True

    transform: Annotated[
        str | None, replace(_CONDITION, metavar="KINDS", sweeps=False, ignores_case=True)
    ] = Field(
        default=None,
        description="Random transformations, such as rotate-up or tilt:10+scale.",
    )
    scan: Annotated[bool, _CONDITION] = Field(
        default=False, description="Go through a simulated print and scan."
    )
    scan_settings: Annotated[
        ScanSettings | OpaqueSettings | None, STORED, Usage(prefix="scan_")
    ] = Field(default=None, validate_default=True)
    """The simulated scanner's settings, or None without `scan`."""
    threat: Annotated[ThreatModel, DERIVED] = UNKNOWN_THREAT
    """What the attack knew and saw, and the conditions under which it is judged."""

    @field_validator("scan_settings", mode="before")
    @classmethod
    def _parse_scan_settings(cls, stored: object, info: ValidationInfo) -> Settings | None:
        return parse_settings(ScanSettings, stored or {}) if info.data.get("scan") else None

    @field_validator("threat", mode="before")
    @classmethod
    def _accept_missing_threat(cls, stored: object) -> object:
        return stored or UNKNOWN_THREAT

    @property
    def budget_label(self) -> str:
        """The attack's budget as it is typed, which an evaluation of its meshes shares."""
        return self.threat.describe_budget(short=True) if self.threat.has_budget else ""

    @staticmethod
    def scan_fields() -> Fields:
        """Describe the settings that `scan` brings."""
        return with_prefix("scan_", describe_fields(ScanSettings))

    def setting_fields(self) -> Fields:
        """Describe the common settings and the scanner's."""
        return self.common_fields() | (self.scan_fields() if self.scan else {})

    @property
    def conditions(self) -> Conditions:
        """What stands between a mesh and the victim."""
        scan = dump_settings(self.scan_settings) if self.scan else None
        return Conditions(transform=self.transform, scan=scan, defense=self.defense)
