"""`meshwb.attack`: preparing, attacking and judging meshes, with no workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

import torch

from meshwb.core.attacks.config import DEFAULT_PRESET, Recipe
from meshwb.core.attacks.plugin_schema import OwnAttack
from meshwb.core.attacks.points.config import refuse_mesh
from meshwb.core.attacks.run import resolve_budget, run_attack
from meshwb.core.attacks.types import Proposal
from meshwb.core.devices import DeviceError, run_with_fallback
from meshwb.core.errors import InputError
from meshwb.core.evaluation.case import Case
from meshwb.core.io.user_files import naming_errors
from meshwb.core.protocol.batching import attack_in_batches
from meshwb.core.protocol.cases import AttackCase, CaseRequest, PreparedShape, build_case
from meshwb.core.protocol.pipeline import VictimPipeline
from meshwb.core.repair.config import resolve_up
from meshwb.core.repair.pipeline import prepare
from meshwb.core.victims.base import Victim
from meshwb.models.custom import OwnVictim
from meshwb.workbench.api.class_names import ClassNames, name_each_class
from meshwb.workbench.api.meshes import (
    Array,
    ManyMeshes,
    NamedMesh,
    OneMesh,
    Shapes,
    is_many,
    load_meshes,
)
from meshwb.workbench.api.requests import (
    DefenseLike,
    ModelName,
    VictimLike,
    name_objects,
    name_surrogates,
    resolve_call,
)
from meshwb.workbench.api.results import Origin, Result, build_result
from meshwb.workbench.api.victims import VictimLoader, caching_answers, worker_settings
from meshwb.workbench.jobs.stages.context import load_pinned_victim
from meshwb.workbench.specs.attack import DEFAULT_VICTIM, AttackSpec
from meshwb.workbench.specs.settings import cast_settings


@overload
def attack(meshes: ManyMeshes, victim: VictimLike = ..., **options: Any) -> list[Result]: ...
@overload
def attack(meshes: OneMesh, victim: VictimLike = ..., **options: Any) -> Result: ...
@overload
def attack(meshes: Array, victim: VictimLike = ..., **options: Any) -> Any: ...
def attack(
    meshes: Shapes,
    victim: VictimLike = DEFAULT_VICTIM,
    *,
    label: ClassNames = None,
    target: ClassNames = None,
    attack: str | OwnAttack | None = None,
    preset: str = DEFAULT_PRESET,
    defense: DefenseLike | None = None,
    robust: str | None = None,
    transform: str | None = None,
    scan: bool = False,
    imitator: ModelName | None = None,
    surrogate: VictimLike | Sequence[VictimLike] | None = None,
    seed: int = 0,
    device: str = "auto",
    **settings: Any,
) -> Result | list[Result]:
    """Prepare, attack and judge a mesh or a point cloud, or each of a list or batch.

    All input is checked before the first attack begins.

    Args:
        meshes: A path, a `Trimesh`, a tuple (vertices, faces), PyTorch3D's `Meshes`, or a list.
            A point cloud is also an array or tensor (N, 3) or (N, 6), or a `trimesh.PointCloud`,
            and a batch of them is (B, N, 3) or (B, N, 6).
        victim: A model's name or path, or what `module_victim` and its relatives return.
        label: The true class, or one for each mesh. By default, the victim's clean prediction.
        target: A class, "random", or None for any wrong class; or one of these for each mesh.
        attack: An attack's name, or what `white_box` or `black_box` returns.
        surrogate: The models that `transfer` and `query` work on: one like `victim`, or a list.
        settings: Those of `meshwb attack --set`, such as `up="y"`, `steps=100` or the budget
            `linf=0.05`. The other arguments are the command's options of the same names.
    """
    with worker_settings(), caching_answers(victim):
        catalog, names = name_objects(victim, attack, defense)
        catalog, surrogate_names, own_surrogates = name_surrogates(catalog, surrogate)
        load_inputs = cache(lambda: load_meshes(meshes))
        catalog = replace(
            catalog, has_only_clouds=lambda: all(each.mesh.is_cloud for each in load_inputs())
        )
        arguments = {
            **names,
            "preset": preset,
            "target": (target or None) if isinstance(target, str) else None,
            "robust": robust or None,
            "transform": transform or None,
            "scan": scan,
            "imitator": imitator,
            "surrogate": surrogate_names,
            "seed": seed,
            "device": str(device),
        }
        spec: AttackSpec = resolve_call(
            "attack", catalog, arguments, settings, other_names=["label"]
        )
        recipe = catalog.find_attack(spec.attack).presets[spec.preset]
        loader = VictimLoader.from_call(catalog, spec.victim, victim)
        devices = loader.list_devices(spec.device)
        judge = loader.load_pipeline(spec, defense)

        surrogates = load_surrogates(spec, own_surrogates, judge.base.device)
        budget = resolve_budget(recipe, spec.effective_budget, judge.base, surrogates)
        threat = spec.threat.with_budget(budget)

        inputs = load_inputs()
        for given in inputs:
            if given.mesh.is_cloud:
                recipe.check_cloud(given.name)
            elif recipe.takes_meshes:
                budget.check_mesh(given.name)
            else:
                refuse_mesh(spec.attack, given.name)
        labels = name_each_class(label, len(inputs), "label", judge.base.classes)
        targets = name_each_class(target, len(inputs), "target", judge.base.classes)
        cases = [
            prepare_case(
                judge, spec, each, CaseRequest(name, goal, spec.seed, max_calls=spec.max_calls)
            )
            for each, name, goal in zip(inputs, labels, targets, strict=True)
        ]
        proposals = {
            index: Proposal(each.case.mesh)
            for index, each in enumerate(cases)
            if each.clean.goal_met
        }

        def attack_on(device: str) -> None:
            pipeline = loader.load_pipeline(spec, defense, device)
            surrogates = load_surrogates(spec, own_surrogates, pipeline.base.device)
            attack_remaining(
                spec, recipe, pipeline, surrogates, [each.case for each in cases], proposals
            )

        def judge_case(index: int) -> Result:
            up = resolve_up(inputs[index].mesh, spec.prepare.up)
            origin = Origin(up, cases[index].case.seed, defense, inputs[index].path)
            return build_result(
                loader, judge, threat, cases[index], proposals[index], origin, budget
            )

        try:
            run_with_fallback(attack_on, devices)
        except DeviceError as error:
            error.results = [
                judge_case(index) if index in proposals else None for index in range(len(cases))
            ]
            raise
        results = [judge_case(index) for index in range(len(cases))]
    return results if is_many(meshes) else results[0]


def prepare_case(
    judge: VictimPipeline, spec: AttackSpec, given: NamedMesh, request: CaseRequest
) -> AttackCase:
    """Repair a mesh, settle its label and target, and gather the notes that the caller sees."""
    judge.base.capabilities.check_normals(given.mesh, given.name)
    with naming_errors(given.name):
        prepared = prepare(given.mesh, spec.prepare)
    up = resolve_up(given.mesh, spec.prepare.up)
    shape = PreparedShape(given.mesh, prepared, up, spec.prepare)
    try:
        case = build_case(judge, shape, request)
    except InputError as error:
        raise InputError(given.name, str(error)) from None
    notes = [*case.changes, *case.notes]
    if case.likely_up:
        notes.append(f"the victim knows it better with up={case.likely_up!r}")
    return replace(case, notes=tuple(notes))


def attack_remaining(
    spec: AttackSpec,
    recipe: Recipe,
    pipeline: VictimPipeline,
    surrogates: Sequence[Victim],
    cases: Sequence[Case],
    proposals: dict[int, Proposal],
) -> None:
    """Attack the cases that `proposals` lacks, adding each batch to it as soon as it is done."""
    settings = cast_settings(type(recipe.defaults), spec.settings)
    run = partial(
        run_attack,
        recipe,
        settings,
        pipeline.defended,
        surrogates=surrogates,
        robust=spec.robustness,
        budget=spec.effective_budget,
    )
    remaining = {index: case for index, case in enumerate(cases) if index not in proposals}
    for index, proposal in attack_in_batches(run, remaining, pipeline.base, recipe.batches):
        proposals[index] = proposal


def load_surrogates(
    spec: AttackSpec, own: Mapping[str, OwnVictim], device: torch.device
) -> list[Victim]:
    """Load the run's surrogates on `device`. `own` holds the caller's, by digest."""
    return [
        own[file.digest].on(device)
        if file.digest and file.digest in own
        else load_pinned_victim(Path(file.path), file.digest, str(device))
        for file in spec.surrogate_files
    ]
