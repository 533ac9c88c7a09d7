"""Specifications as text: what a form shows, what was typed in it, and the equivalent command."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from meshwb.core.attacks.recipes import Attack, Recipe
from meshwb.core.errors import InputError
from meshwb.core.geometry.preparation import PrepareSettings
from meshwb.models.recipes import TrainSettings
from meshwb.workbench.jobs.queue import Run
from meshwb.workbench.jobs.spec import (
    AttackSpec,
    EvaluateSpec,
    PrepareSpec,
    Spec,
    TrainSpec,
    as_text,
    command_line,
)
from meshwb.workbench.plugins.records import known_attacks
from meshwb.workbench.workspace.store import Workspace
from meshwb.workbench.workspace.victims import list_models

Kind = Literal["attack", "train"]

FLAGS: dict[Kind, tuple[str, ...]] = {
    "attack": ("cases", "victim", "attack", "preset", "target", "up", "seed", "device", "out"),
    "train": ("data", "test_data", "name", "seed", "device"),
}
"""The fields with a flag of their own. `--set` reaches every field."""
BASIC = frozenset(
    {"victim", "attack", "preset", "target", "seed", "steps"}
    | {"name", "architecture", "data", "test_data", "epochs"}
)
NEVER_SWEPT = frozenset({"cases", "out", "name", "data", "test_data", "credit"})


class Draft(BaseModel):
    """A form or a command line as it was typed. Blank and missing values are defaults."""

    kind: Kind = "attack"
    meshes: list[str] = []
    values: dict[str, str] = {}

    def typed(self) -> dict[str, str]:
        return {name: text.strip() for name, text in self.values.items() if text.strip()}

    def command(self) -> str:
        settings = self.typed()
        flags = {name: settings.pop(name) for name in FLAGS[self.kind] if name in settings}
        if self.kind == "train":
            default = TrainSettings.model_fields["architecture"].default
            return command_line(["train", settings.pop("architecture", default)], flags, settings)
        meshes = [f"./{mesh}" if mesh.startswith("-") else mesh for mesh in self.meshes]
        return command_line(["attack", *meshes], flags, settings)


@dataclass(frozen=True)
class FormField:
    name: str
    title: str
    help: str
    default: str
    choices: tuple[str, ...]
    """Empty where any text may be typed. For the victim, a path is allowed besides."""
    advanced: bool
    sweeps: bool
    """Whether a list, with commas, gives a run for each value."""


def own_fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """The fields that users type: those with a description."""
    return {name: field for name, field in model.model_fields.items() if field.description}


def common_fields(kind: Kind) -> dict[str, FieldInfo]:
    """The fields that do not depend on what is typed in others."""
    if kind == "train":
        return own_fields(TrainSpec) | TrainSettings.model_fields
    return own_fields(AttackSpec) | PrepareSettings.model_fields


def _chosen(draft: Draft, name: str) -> list[str]:
    text = draft.typed().get(name, AttackSpec.model_fields[name].default)
    return [part.strip().lower() for part in text.split(",")]


def _attacks(draft: Draft) -> list[Attack]:
    known = known_attacks()
    return [known[name] for name in _chosen(draft, "attack") if name in known]


def _recipes(draft: Draft) -> list[Recipe]:
    return [
        attack.presets[preset]
        for attack in _attacks(draft)
        for preset in _chosen(draft, "preset")
        if preset in attack.presets
    ]


def fields_of(draft: Draft) -> dict[str, tuple[FieldInfo, str]]:
    """Each field that the draft has, with its default as text."""
    fields = {
        name: (field, "" if field.is_required() else as_text(field.default))
        for name, field in common_fields(draft.kind).items()
    }
    for recipe in _recipes(draft) if draft.kind == "attack" else ():
        for name, field in type(recipe.defaults).model_fields.items():
            fields.setdefault(name, (field, as_text(getattr(recipe.defaults, name))))
    return fields


def choices_of(field: FieldInfo) -> tuple[str, ...]:
    if field.annotation is bool:
        return "true", "false"
    options = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return tuple(map(as_text, options))


def form_fields(workspace: Workspace, draft: Draft) -> list[FormField]:
    """The form for a draft's kind, attack and preset; the advanced fields come last."""
    attacks = _attacks(draft)
    choices = {
        "victim": tuple(card.name for card in list_models(workspace)),
        "attack": tuple(known_attacks()),
        "preset": tuple(dict.fromkeys(name for attack in attacks for name in attack.presets)),
    }
    fields = [
        FormField(
            name=name,
            title=field.title or name.replace("_", " ").capitalize(),
            help=field.description or "",
            default=default,
            choices=choices.get(name) or choices_of(field),
            advanced=name not in BASIC,
            sweeps=name not in NEVER_SWEPT,
        )
        for name, (field, default) in fields_of(draft).items()
    ]
    return sorted(fields, key=lambda field: field.advanced)


def draft_of(spec: AttackSpec | TrainSpec) -> Draft:
    """The shortest draft that gives this specification."""
    flat = spec.flat()
    draft = Draft(kind=spec.kind, meshes=flat.pop("meshes", []))
    draft.values = {name: as_text(value) for name, value in flat.items()}
    defaults = {name: default for name, (_, default) in fields_of(draft).items()}
    draft.values = {
        name: text or "none" for name, text in draft.values.items() if text != defaults.get(name)
    }
    return draft


def clone(run: Run, changes: Mapping[str, str] | None = None) -> Draft:
    """A draft of a run like this one. It has no `out`, where it would replace that run's meshes."""
    if not isinstance(run.spec, AttackSpec | TrainSpec):
        raise InputError(f"run {run.id}", "only attacks and trainings can be cloned")
    draft, changes = draft_of(run.spec), changes or {}
    draft.values |= changes
    kept = fields_of(draft).keys() - {"out"} | changes.keys()  # another preset has other fields
    draft.values = {name: text for name, text in draft.values.items() if name in kept}
    return draft


def command_of(spec: Spec) -> str:
    """The command that queues this specification again."""
    if isinstance(spec, AttackSpec | TrainSpec):
        return draft_of(spec).command()
    if isinstance(spec, EvaluateSpec):
        flags = {"victim": spec.victim, "seed": str(spec.seed)}
        return command_line(["evaluate", str(spec.run)], flags, {})
    if isinstance(spec, PrepareSpec):
        flags = {name: as_text(value) for name, value in spec.prepare if name != "up"}
        return command_line(["data", "prepare", *spec.meshes], flags, {})
    return command_line(["predict"], {"victim": spec.victim} if spec.victim else {}, {})
