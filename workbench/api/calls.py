"""`attack`, `evaluate` and `predict`: the commands of those names, with no workspace."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, overload

from pydantic import BaseModel, ValidationError

from meshwb.core.attacks.outline import OwnAttack
from meshwb.core.attacks.recipes import DEFAULT_PRESET, Recipe, Settings
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.types import Case
from meshwb.core.data.names import class_index, suggestion
from meshwb.core.data.source import blaming
from meshwb.core.errors import InputError
from meshwb.core.evaluation import judge
from meshwb.core.geometry.batch import similar_sizes
from meshwb.core.geometry.mesh import Floats, Mesh
from meshwb.core.geometry.preparation import PrepareSettings, UpAxis, from_z_up, to_z_up
from meshwb.core.geometry.prepare import prepare
from meshwb.core.seeds import derive_seed
from meshwb.core.victims.protocol import Victim
from meshwb.workbench.api.answers import Prediction, Result
from meshwb.workbench.api.meshes import Given, ManyMeshes, OneMesh, is_many, take_meshes
from meshwb.workbench.api.victims import VictimLike, as_in_the_worker, choose_victim
from meshwb.workbench.jobs.choices import field_errors, find_attack, find_recipe
from meshwb.workbench.jobs.spec import AttackSpec
from meshwb.workbench.jobs.stages.settling import Start, outcome_of, settle, settle_again
from meshwb.workbench.workspace.victims import DEFAULT_VICTIM

Model = TypeVar("Model", bound=BaseModel)
Names = str | Sequence[str | None] | None
"""A class for every mesh, or one for each."""


@overload
def attack(
    meshes: ManyMeshes,
    victim: VictimLike = ...,
    *,
    label: Names = ...,
    target: Names = ...,
    attack: str | OwnAttack = ...,
    preset: str = ...,
    seed: int = ...,
    device: str = ...,
    **settings: object,
) -> list[Result]: ...
@overload
def attack(
    meshes: OneMesh,
    victim: VictimLike = ...,
    *,
    label: str | None = ...,
    target: str | None = ...,
    attack: str | OwnAttack = ...,
    preset: str = ...,
    seed: int = ...,
    device: str = ...,
    **settings: object,
) -> Result: ...
def attack(
    meshes: OneMesh | ManyMeshes,
    victim: VictimLike = DEFAULT_VICTIM,
    *,
    label: Names = None,
    target: Names = None,
    attack: str | OwnAttack = "iso",
    preset: str = DEFAULT_PRESET,
    seed: int = 0,
    device: str = "auto",
    **settings: object,
) -> Result | list[Result]:
    """Prepare, attack and judge a mesh, or each mesh of a list.

    With no `label`, the victim's answer on the clean mesh stands in. `target` is a class,
    "random", or None for any wrong class. `settings` are those of `meshwb attack --set`, such
    as `up="y"` or `steps=100`. All input is checked before the first attack begins.
    """
    method = (
        attack.outline.attack(lambda: attack.function)
        if isinstance(attack, OwnAttack)
        else find_attack(_name_of(attack))
    )
    recipe = find_recipe(method, str(preset).lower())
    preparing, chosen = _split(recipe, settings)
    spec = _checked(AttackSpec, seed=seed, device=str(device))
    with as_in_the_worker():
        model, given = choose_victim(victim, spec.device), take_meshes(meshes)
        method.check_victim(model.card.name, model.card.kind, model.card.differentiable)
        goals = _for_each(label, given, "label"), _for_each(target, given, "target")
        starts = [
            _start(model.judge, preparing, spec.seed, *each)
            for each in zip(given, *goals, strict=True)
        ]
        attacked = dict(_attacked(recipe, chosen, model.attacked, starts))
        results = [
            _judged(model.judge, start, attacked.get(place, start.case.mesh), preparing.up)
            for place, start in enumerate(starts)
        ]
    return results if is_many(meshes) else results[0]


@overload
def evaluate(results: Result, victim: VictimLike, *, seed: int = ...) -> Result: ...
@overload
def evaluate(results: list[Result], victim: VictimLike, *, seed: int = ...) -> list[Result]: ...
def evaluate(
    results: Result | list[Result], victim: VictimLike, *, seed: int = 0
) -> Result | list[Result]:
    """Judge attacked meshes again, on new draws, by any victim that has their classes."""
    seed, judged = _checked(AttackSpec, seed=seed).seed, []
    with as_in_the_worker():
        model = choose_victim(victim).judge
        for old in results if isinstance(results, list) else [results]:
            if not isinstance(old, Result):
                raise InputError("results", f"{type(old).__name__} is not a result of `attack`")
            clean, attacked = to_z_up(old.clean, old._up), to_z_up(old.mesh, old._up)
            case, answer = settle_again(model, clean, old.label, old.target, seed, old._seed)
            start = Start(case, answer, met=False, likely_up=None, notes=old.notes)
            judged.append(replace(_judged(model, start, attacked, old._up), _seed=old._seed))
    return judged if isinstance(results, list) else judged[0]


@overload
def predict(
    meshes: ManyMeshes, victim: VictimLike = ..., *, up: UpAxis = ...
) -> list[Prediction]: ...
@overload
def predict(meshes: OneMesh, victim: VictimLike = ..., *, up: UpAxis = ...) -> Prediction: ...
def predict(
    meshes: OneMesh | ManyMeshes, victim: VictimLike = DEFAULT_VICTIM, *, up: UpAxis = "z"
) -> Prediction | list[Prediction]:
    """What the victim calls a mesh, or each mesh of a list, as it stands."""
    up = _checked(PrepareSettings, up=up).up
    with as_in_the_worker():
        model, given = choose_victim(victim).judge, take_meshes(meshes)
        seeds = [derive_seed(0, each.mesh.digest) for each in given]
        answers = judge.predict(model, [to_z_up(each.mesh, up) for each in given], seeds)
    predictions = [_prediction(model, answer) for answer in answers]
    return predictions if is_many(meshes) else predictions[0]


def _name_of(attack: object) -> str:
    if not isinstance(attack, str):
        raise InputError("attack", "is a name, or is made by meshwb.white_box or meshwb.black_box")
    return attack.lower()


def _checked(model: type[Model], /, **values: Any) -> Model:
    try:
        return model(**values)
    except ValidationError as error:
        raise field_errors(model, error)[0] from None


def _split(recipe: Recipe, settings: Mapping[str, object]) -> tuple[PrepareSettings, Settings]:
    """The settings of preparation, and those of the recipe."""
    preparing, own = dict(PrepareSettings.model_validate({})), dict(recipe.defaults)
    for name, value in settings.items():
        if name not in (known := preparing | own):
            raise InputError(name, f"no such setting; {suggestion(name, known)}")
        (preparing if name in preparing else own)[name] = value
    return _checked(PrepareSettings, **preparing), _checked(type(recipe.defaults), **own)


def _for_each(names: Names, given: Sequence[Given], role: str) -> Sequence[str | None]:
    each = names if isinstance(names, list | tuple) else [names] * len(given)
    if len(each) != len(given):
        raise InputError(role, f"{len(each)} are given for {len(given)} meshes")
    for name in each:
        if not isinstance(name, str | None):
            raise InputError(role, f"is a class's name, not {name!r}")
    return each  # type: ignore[return-value]


def _start(
    victim: Victim,
    preparing: PrepareSettings,
    seed: int,
    given: Given,
    label: str | None,
    target: str | None,
) -> Start:
    with blaming(given.name):
        prepared = prepare(given.mesh, preparing)
    try:
        index = class_index(label, victim.classes, "label") if label else None
        start = settle(victim, given.mesh, prepared, preparing.up, index, target, seed)
    except InputError as error:
        raise InputError(given.name, str(error)) from None
    hint = [f"the victim knows it better with up={start.likely_up!r}"] if start.likely_up else []
    return replace(start, notes=(*prepared.changes, *start.notes, *hint))


def _attacked(
    recipe: Recipe, settings: Settings, victim: Victim, starts: Sequence[Start]
) -> Iterator[tuple[int, Mesh]]:
    """The place and the attacked mesh of each start that has a goal left to reach."""
    cases: list[tuple[int, Case]] = [(i, s.case) for i, s in enumerate(starts) if not s.met]
    for batch in similar_sizes([case.mesh for _, case in cases], victim.device):
        for rows in [batch] if recipe.batches else [[row] for row in batch]:
            proposals = run_attack(recipe, settings, victim, [cases[row][1] for row in rows])
            for row, proposal in zip(rows, proposals, strict=True):
                yield cases[row][0], proposal.mesh


def _judged(victim: Victim, start: Start, attacked: Mesh, up: UpAxis) -> Result:
    case = start.case
    [verdict] = judge.judge(victim, [case], [attacked])
    return Result(
        outcome=outcome_of(case, start.probabilities, verdict),
        label=victim.classes[case.label],
        target=None if case.target is None else victim.classes[case.target],
        before=_prediction(victim, start.probabilities),
        after=_prediction(victim, verdict.probabilities),
        notes=start.notes,
        verdict=verdict,
        mesh=from_z_up(attacked, up),
        clean=from_z_up(case.mesh, up),
        _up=up,
        _seed=case.seed,
    )


def _prediction(victim: Victim, probabilities: Floats | Sequence[float]) -> Prediction:
    return Prediction(dict(zip(victim.classes, map(float, probabilities), strict=True)))
