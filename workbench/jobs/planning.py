"""From what was typed to checked specifications, with their size and cost."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar, get_args
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from meshwb.core.data.cases import read_cases
from meshwb.core.data.datasets import Entry, with_unique_names
from meshwb.core.data.names import class_index, suggestion
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.geometry.preparation import PrepareSettings
from meshwb.models.recipes import TrainSettings
from meshwb.workbench.jobs.choices import field_errors, find_attack, find_recipe
from meshwb.workbench.jobs.estimate import estimate_seconds
from meshwb.workbench.jobs.forms import NEVER_SWEPT, Draft, choices_of, fields_of, own_fields
from meshwb.workbench.jobs.outputs import check_out_folder
from meshwb.workbench.jobs.queue import select_runs
from meshwb.workbench.jobs.spec import NO_TARGET, RANDOM_TARGET, AttackSpec, TrainSpec
from meshwb.workbench.plugins.records import known_attacks
from meshwb.workbench.workspace.library import find_entries, list_sources, on_disk
from meshwb.workbench.workspace.store import Workspace
from meshwb.workbench.workspace.victims import find_victim, new_model_path

MOST_RUNS = 1000

Model = TypeVar("Model", bound=BaseModel)
Texts = Mapping[str, str]


@dataclass
class Plan:
    command: str
    errors: dict[str, str] = field(default_factory=dict)
    """What is wrong, by field name, or under `meshes`. Only a plan with none can be queued."""
    specs: list[AttackSpec | TrainSpec] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    seconds: float | None = None
    """An estimate, where there is anything to go by."""

    @property
    def meshes(self) -> int:
        return len(self.entries)

    @property
    def jobs(self) -> int:
        return len(self.specs)


def make_plan(workspace: Workspace, draft: Draft) -> Plan:
    """Check a draft, and expand its lists into one specification for each combination."""
    plan = Plan(draft.command())
    planner = _Planner(workspace, plan)
    if draft.kind == "attack":
        planner.find_meshes(draft)
    for texts, variant in planner.sweep(draft):
        spec = (
            planner.attack(draft.meshes, texts, variant)
            if draft.kind == "attack"
            else planner.training(texts, variant)
        )
        if spec:
            plan.specs.append(spec)
    if plan.errors:
        plan.specs.clear()
    else:
        plan.seconds = estimate_seconds(workspace, plan.specs, plan.meshes)
    return plan


def entries_of(workspace: Workspace, meshes: Sequence[str]) -> list[Entry]:
    """The meshes of files, folders and data sets: each once, and each with a name of its own."""
    found = itertools.chain(*(find_entries(workspace, mesh) for mesh in meshes))
    return with_unique_names(list({entry.path: entry for entry in found}.values()))


def references(meshes: Sequence[str]) -> tuple[str, ...]:
    """What finds the same meshes from any folder."""
    return tuple(_absolute(mesh) if on_disk(mesh) else mesh for mesh in meshes)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 (these never raise)


@dataclass
class _Planner:
    workspace: Workspace
    plan: Plan

    @contextmanager
    def blame(self, name: str) -> Iterator[None]:
        """Put the block's error beside a field."""
        try:
            yield
        except (MeshwbError, OSError, RuntimeError, ValueError) as error:  # the last two: odd paths
            self.plan.errors.setdefault(name, str(error))

    def find_meshes(self, draft: Draft) -> None:
        cases, entries = draft.typed().get("cases"), []
        if bool(cases) == bool(draft.meshes):
            self.plan.errors["meshes"] = (
                "give meshes or a case list, not both"
                if cases
                else "give a file, a folder, a data set such as samples, or a case list"
            )
        elif cases:
            with self.blame("cases"):
                entries = with_unique_names(read_cases(Path(_absolute(cases))))
        else:
            with self.blame("meshes"):
                entries = entries_of(self.workspace, draft.meshes)
        self.plan.entries = entries

    def sweep(self, draft: Draft) -> Iterator[tuple[Texts, str]]:
        """Each distinct combination of values, and a name for it: empty where nothing is swept."""
        fields, lists = fields_of(draft), {}
        for name, text in draft.typed().items():
            with self.blame(name):
                if name not in fields:
                    raise MeshwbError(f"no such setting; {suggestion(name, fields)}")
                folded = name in ("attack", "preset", "device") or choices_of(fields[name][0])
                lists[name] = _split(name, text.lower() if folded else text)
        swept = [name for name, values in lists.items() if len(values) > 1]
        if (count := math.prod(map(len, lists.values()))) > MOST_RUNS:
            self.plan.errors[swept[-1]] = f"that is {count:,} runs; the most is {MOST_RUNS:,}"
            return
        seen = set()
        for values in itertools.product(*lists.values()):
            texts = dict(zip(lists, values, strict=True))
            own = fields_of(Draft(kind=draft.kind, values=texts))  # another preset's fields go
            texts = {name: text for name, text in texts.items() if name in own}
            variant = "_".join(f"{name}={quote(texts[name], '')}" for name in swept if name in own)
            if variant not in seen:
                seen.add(variant)
                yield texts, variant

    def validated(self, model: type[Model], texts: Texts, **given: Any) -> Model | None:
        """A model made from those of `texts` that it has fields for, on top of `given`."""
        for name, text in texts.items():
            if known := own_fields(model).get(name):
                optional = NoneType in get_args(known.annotation) and name != "target"
                given[name] = None if optional and text.lower() == "none" else text
        try:
            return model(**given)
        except ValidationError as error:
            for fault in field_errors(model, error):
                self.plan.errors.setdefault(fault.source, fault.cause)
            return None

    def attack(self, meshes: Sequence[str], texts: Texts, variant: str) -> AttackSpec | None:
        spec = self.validated(AttackSpec, texts)
        chosen = AttackSpec().model_copy(
            update=texts
        )  # unchecked, so that every error shows at once
        changes: dict[str, Any] = {
            "meshes": references(meshes),
            "prepare": self.validated(PrepareSettings, texts),
            "settings": self.recipe_settings(chosen.attack, chosen.preset, texts),
        }
        with self.blame("victim"):
            victim = find_victim(self.workspace, chosen.victim)
            changes["victim"] = victim.reference
            if attack := known_attacks().get(chosen.attack):
                attack.check_victim(chosen.victim, victim.card.kind, victim.card.differentiable)
            with self.blame("target"):
                changes["target"] = _target(chosen.target, victim.card.classes)
        if spec and spec.cases:
            changes["cases"] = _absolute(spec.cases)
        if spec and spec.out:
            with self.blame("out"):
                changes["out"] = str(Path(_absolute(spec.out), variant))
                check_out_folder(Path(changes["out"]), self.plan.entries)
        return spec.model_copy(update=changes) if spec else None

    def recipe_settings(self, attack: str, preset: str, texts: Texts) -> dict[str, Any]:
        try:
            defaults = find_recipe(find_attack(attack), preset).defaults
        except InputError as error:
            self.plan.errors[error.source] = error.cause
            return {}
        settings = self.validated(type(defaults), texts, **dict(defaults))
        return settings.model_dump(mode="json") if settings else {}

    def training(self, texts: Texts, variant: str) -> TrainSpec | None:
        texts = dict(texts)
        sources = {source.name: str(source.path) for source in list_sources(self.workspace)}
        for name in {"data", "test_data"} & texts.keys():
            if _exists(texts[name]):
                texts[name] = _absolute(texts[name])
            elif texts[name] in sources:
                texts[name] = sources[texts[name]]
            else:
                self.plan.errors[name] = f"{texts[name]}: no such file, folder or data set"
        spec, settings = self.validated(TrainSpec, texts), self.validated(TrainSettings, texts)
        if not spec or not settings:
            return None
        name = f"{spec.name}_{variant}" if variant else spec.name
        with self.blame("name"):
            new_model_path(self.workspace, name)
            for run in select_runs(self.workspace, "kind = 'train'"):
                if run.victim == name and not run.finished:
                    raise InputError(name, f"run {run.id} is training a model of this name")
        return spec.model_copy(update={"name": name, "settings": settings.model_dump(mode="json")})


def _split(name: str, text: str) -> list[str]:
    if name in NEVER_SWEPT or (name == "victim" and _exists(text)):
        return [text]
    if re.search(r"\d,0\d", text):
        raise MeshwbError("commas separate values: write numbers as 0.005 or 1000")
    if not (parts := [part.strip() for part in text.split(",") if part.strip()]):
        raise MeshwbError("the list is empty")
    return list(dict.fromkeys(parts))


def _target(text: str | None, classes: Sequence[str]) -> str | None:
    if text is None or text.lower() in (NO_TARGET, RANDOM_TARGET):
        return text and text.lower()
    return classes[class_index(text, classes, "target")]
