"""What a run is to do. Flags, forms, the queue's rows and provenance all come from here."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from meshwb.core.attacks.recipes import DEFAULT_PRESET
from meshwb.core.attacks.settings.robust import Method
from meshwb.core.geometry.preparation import PrepareSettings, UpAxis
from meshwb.workbench.workspace.threats import Conditions, Threat
from meshwb.workbench.workspace.victims import DEFAULT_VICTIM

RANDOM_TARGET = "random"
NO_TARGET = "none"

Seed = Annotated[int, Field(ge=0, lt=2**63, description="Decides every random draw.")]
Device = Annotated[
    str,
    Field(
        pattern=r"^(auto|cpu|cuda(:\d{1,3})?)$",
        description="auto (a GPU, where there is one), cpu, cuda or cuda:N.",
    ),
]
VictimName = Annotated[str, Field(description="A model's name, or a checkpoint's path.")]


class _Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    after: int | None = None
    """A run that makes something which this one needs. It waits while that is unfinished."""

    def flat(self) -> dict[str, Any]:
        """Every setting under the name that it has in forms and in `--set`."""
        values = self.model_dump(mode="json", exclude={"kind", "after", "threat"})
        nested = {**values.pop("prepare", {}), **values.pop("settings", {})}
        for group in ("robust", "scan"):
            settings = values.pop(f"{group}_settings", {})
            nested |= {f"{group}_{name}": value for name, value in settings.items()}
        return values | nested


class _Conditioned(_Spec):
    defense: str | None = Field(
        default=None,
        title="Defence",
        description="A defence in front of the victim: NAME, or NAME:KEY=VALUE.",
    )
    transform: str | None = Field(
        default=None,
        description="Random transformations, such as rotate-up or tilt:10+scale.",
    )
    scan: bool = Field(default=False, description="Go through a simulated print and scan.")
    scan_settings: dict[str, Any] = {}
    threat: Threat | None = None
    """Follows from the other fields and from the attack. The first release left it out."""

    @property
    def conditions(self) -> Conditions:
        scan = self.scan_settings if self.scan else None
        return Conditions(transform=self.transform, scan=scan, defense=self.defense)


class AttackSpec(_Conditioned):
    """The attack works through the conditions, and is judged under them."""

    kind: Literal["attack"] = "attack"
    meshes: tuple[str, ...] = ()
    victim: VictimName = DEFAULT_VICTIM
    attack: str = Field(default="iso", description="Which attack to run.")
    preset: str = Field(
        default=DEFAULT_PRESET, description="Our recipe (default), or a published one."
    )
    target: str | None = Field(
        default=None,
        description="A class, random, or none for any wrong class. "
        "Unless given: the case list's targets, else none.",
    )
    robust: Method | None = Field(
        default=None,
        description="Optimise under random transformations (eot), or the worst ones (maxot).",
    )
    imitator: str | None = Field(
        default=None, description="The imitator to work on. Unless given: the victim's own."
    )
    match: int | None = Field(
        default=None, description="A run whose L2 distance each mesh is to be given."
    )
    seed: Seed = 0
    device: Device = "auto"
    cases: str | None = Field(
        default=None,
        description="In place of meshes: a CSV file with the columns mesh, label, target.",
    )
    out: str | None = Field(default=None, description="A folder that also gets each attacked mesh.")
    prepare: PrepareSettings = PrepareSettings.model_validate({})
    settings: dict[str, Any] = {}
    """All of the recipe's settings, so that a later change of a default changes no run."""
    robust_settings: dict[str, Any] = {}


class EvaluateSpec(_Conditioned):
    """The conditions are all that hold, those taken over from the attack among them."""

    kind: Literal["evaluate"] = "evaluate"
    run: int
    victim: VictimName
    seed: Seed = 0
    real_scan: str | None = None
    """A file or a folder of scans of the printed meshes, which are judged in their place."""


class TrainSpec(_Spec):
    kind: Literal["train"] = "train"
    name: str = Field(description="What the new model is called.")
    device: Device = "auto"
    settings: dict[str, Any] = {}


class ImitateSpec(_Spec):
    kind: Literal["imitate"] = "imitate"
    victim: VictimName
    name: str = Field(default="", description="What it is called. Unless given: imitator-VICTIM.")
    device: Device = "auto"
    settings: dict[str, Any] = {}


class PrepareSpec(_Spec):
    """Filling the cache of prepared meshes ahead of the attacks that will need them."""

    kind: Literal["prepare"] = "prepare"
    meshes: tuple[str, ...]
    prepare: PrepareSettings


class SurveySpec(_Spec):
    """Health and predictions for the library. Such runs go first and are not listed."""

    kind: Literal["survey"] = "survey"
    victim: str | None = None
    up: UpAxis = "z"


Spec = AttackSpec | EvaluateSpec | TrainSpec | ImitateSpec | PrepareSpec | SurveySpec
SPEC: TypeAdapter[Spec] = TypeAdapter(Annotated[Spec, Field(discriminator="kind")])


def as_text(value: object) -> str:
    """A setting as a user would type it."""
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def command_line(
    words: Iterable[str], flags: Mapping[str, str], settings: Mapping[str, str]
) -> str:
    """A `meshwb` command, quoted for a POSIX shell."""
    line = ["meshwb", *words]
    for name, text in flags.items():
        line += [f"--{name.replace('_', '-')}", text]
    for name, text in settings.items():
        line += ["--set", f"{name}={text}"]
    return shlex.join(line)
