"""Requests as text: what a form shows, what was typed in it, and the equivalent command."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import Budget
from meshwb.core.transforms.config import TRANSFORMS
from meshwb.core.usage import Usage
from meshwb.workbench.planning.attacks import chosen_attacks
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.planning.checker import Checker
from meshwb.workbench.planning.inputs import are_all_clouds, find_attack_inputs
from meshwb.workbench.planning.planners import PLANNERS
from meshwb.workbench.planning.values import Kind
from meshwb.workbench.plugins.registry import known_attacks, known_defenses
from meshwb.workbench.specs.fields import Fields, SettingField
from meshwb.workbench.specs.runs import Planned
from meshwb.workbench.specs.text import as_text
from meshwb.workbench.workspace.db.runs import Run
from meshwb.workbench.workspace.models import list_imitators, list_models
from meshwb.workbench.workspace.store import Workspace

RUN_NAME = "run_name"
"""The key of a draft's value that names its runs. It is no setting, as it can change later."""
RUN_NAME_HELP = "A name that works wherever the run's id does, and labels its row in tables."


class _Naming(BaseModel):
    run_name: Annotated[str, Usage(basic=True, sweeps=False)] = Field(description=RUN_NAME_HELP)


_RUN_NAME_FIELD = SettingField(_Naming.model_fields[RUN_NAME], default="")


class Draft(BaseModel):
    """A form or a command line as it was typed. Blank and missing values are defaults."""

    kind: Kind = "attack"
    meshes: list[str] = []
    values: dict[str, str] = {}

    def typed(self) -> dict[str, str]:
        """Return the values that are not blank, without the spaces around them."""
        return {name: text.strip() for name, text in self.values.items() if text.strip()}

    def command(self) -> str:
        """Return the equivalent `meshwb` command."""
        texts = self.typed()
        name = texts.pop(RUN_NAME, "")
        command = str(PLANNERS[self.kind].spec_class.format_command(self.meshes, texts))
        return f"{command} --run-name {shlex.quote(name)}" if name else command


@dataclass(frozen=True)
class FormField:
    """One row of a form."""

    name: str
    title: str
    help: str
    default: str
    choices: tuple[str, ...]
    """Texts to offer. Models, defences and transformations also accept others."""
    advanced: bool
    sweeps: bool
    """Whether a list, with commas, gives a run for each value."""


def flag_fields(kind: Kind) -> Fields:
    """Return the settings that have an option of their own. `--set` reaches every setting."""
    fields = PLANNERS[kind].spec_class.common_fields()
    return {name: field for name, field in fields.items() if field.usage.flag}


def draft_fields(workspace: Workspace, draft: Draft, catalog: Catalog | None = None) -> Fields:
    """Return the settings that a draft has, each with the value that it takes if it is blank."""
    planner = PLANNERS[draft.kind]
    catalog = catalog or Catalog(
        workspace, has_only_clouds=partial(_has_only_clouds, workspace, draft)
    )
    defaults = planner.imply_defaults(catalog, draft.typed())
    fields = planner.list_fields(catalog, defaults | draft.typed())
    return {
        name: SettingField(field.info, as_text(defaults.get(name, field.default)))
        for name, field in fields.items()
    } | {RUN_NAME: _RUN_NAME_FIELD}


def _has_only_clouds(workspace: Workspace, draft: Draft) -> bool:
    checker = Checker(Catalog(workspace))  # `make_plan` reports the mistakes.
    cases = draft.typed().get("cases")
    return are_all_clouds(find_attack_inputs(checker, workspace, draft.meshes, cases))


def form_fields(workspace: Workspace, draft: Draft) -> list[FormField]:
    """Return the form for a draft as it stands, with the advanced fields last."""
    fields = draft_fields(workspace, draft)
    defaults = {name: field.default for name, field in fields.items()}
    attacks = chosen_attacks(Catalog(workspace), defaults | draft.typed())
    choices = {
        "victim": tuple(card.name for card in list_models(workspace)),
        "surrogate": tuple(card.name for card in list_models(workspace)),
        "imitator": tuple(card.name for card in list_imitators(workspace)),
        "attack": tuple(known_attacks()),
        "preset": tuple(dict.fromkeys(name for attack in attacks for name in attack.presets)),
        "defense": ("none", *known_defenses()),
        "transform": ("none", *TRANSFORMS),
    }
    rows = [
        FormField(
            name=name,
            title=field.info.title or name.replace("_", " ").capitalize(),
            help=field.info.description or "",
            default=field.default,
            choices=choices.get(name) or field.choices,
            advanced=not field.usage.basic,
            sweeps=field.usage.sweeps,
        )
        for name, field in fields.items()
    ]
    common = PLANNERS[draft.kind].spec_class.common_fields()

    def position(row: FormField) -> tuple[bool, bool]:
        """Keep the chosen attack's own settings ahead of the budget and of rarely used ones."""
        comes_late = row.name in (common if row.advanced else (*Budget.model_fields, RUN_NAME))
        return row.advanced, comes_late

    return sorted(rows, key=position)


def clone(workspace: Workspace, run: Run, changes: Mapping[str, str] | None = None) -> Draft:
    """Return the draft of a run like `run`, with `changes`.

    The draft has no `out`, where it would replace that run's meshes, and none of the settings
    that a changed attack or preset does not take.
    """
    spec = run.spec
    if not isinstance(spec, Planned):
        raise InputError(f"run {run.id}", "only prepared meshes, so there is nothing to clone")
    changes = dict(changes or {})
    meshes = list(getattr(spec, "meshes", ()))
    draft = Draft(kind=spec.kind, meshes=meshes, values=spec.changed_settings() | changes)
    kept = (draft_fields(workspace, draft).keys() - {"out"}) | changes.keys()
    draft.values = {name: text for name, text in draft.values.items() if name in kept}
    return draft
