"""Runs any attack on meshes or point clouds of any size, position and unit.

What every attack needs happens here: normalising the meshes, replacing untidy and large ones by
proxies, hiding the victim from a black-box attack, enforcing the budget, and checking the victim's
gradients.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from meshwb.core.attacks.clouds import attack_by_size, with_deformed_normals
from meshwb.core.attacks.config import Recipe
from meshwb.core.attacks.enforcement import enforce_budget
from meshwb.core.attacks.gradient_check import GradientCheck
from meshwb.core.attacks.proxy import embed_in_proxy, loses_success, transfer_to_surface
from meshwb.core.attacks.robust.config import RobustSettings
from meshwb.core.attacks.surface_projection import CarriedSurface
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Listener, Proposal
from meshwb.core.config import Settings
from meshwb.core.evaluation.budget import NO_BUDGET, Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.repair.embedding import Embedding
from meshwb.core.victims.base import Victim
from meshwb.core.victims.embedded import with_embedded_surfaces
from meshwb.core.victims.walker import require_walker

MAX_RETRIES = 2
"""If keeping a surface's faces apart undoes an attack, it runs again on the stiffer embedding."""


def run_attack(
    recipe: Recipe,
    settings: Settings,
    victim: Victim,
    cases: Sequence[Case],
    listener: Listener | None = None,
    surrogates: Sequence[Victim] = (),
    robust: RobustSettings | None = None,
    budget: Budget = NO_BUDGET,
) -> list[Proposal]:
    """Attack the cases as one batch, and return a proposal for each, in its mesh's own frame.

    Args:
        recipe: One of an attack's presets.
        settings: The recipe's settings.
        victim: The model to attack, behind any defence and scanner.
        cases: The meshes, with their labels, targets and seeds.
        listener: Receives progress every few steps.
        surrogates: Networks that stand in for the victim, for an attack that uses them.
        robust: The transformations to optimise under, and how.
        budget: The limits on distortion, which the recipe's default budget completes.

    Raises:
        GradientError: The attack followed a gradient that is zero, masked or not finite.
    """
    embeddings = [embed_in_proxy(case, recipe, victim) for case in cases]
    run = partial(_run_embedded, recipe, settings, victim, surrogates, robust, budget)
    return run(cases, embeddings, listener, MAX_RETRIES)


def _run_embedded(
    recipe: Recipe,
    settings: Settings,
    victim: Victim,
    surrogates: Sequence[Victim],
    robust: RobustSettings | None,
    budget: Budget,
    cases: Sequence[Case],
    embeddings: Sequence[Embedding | None],
    listener: Listener | None,
    retries: int,
) -> list[Proposal]:
    """Do the work of `run_attack`, with each case's embedding given."""

    def run_alone(row: int, embedding: Embedding | None, retries: int) -> Proposal:
        stand_ins = [each.select([row]) for each in surrogates]
        run = partial(_run_embedded, recipe, settings, victim.select([row]), stand_ins, robust)
        return run(budget, [cases[row]], [embedding], None, retries)[0]

    attack = recipe.load_function()
    if any(case.mesh.is_cloud for case in cases):
        recipe.check_cloud()
        attack = partial(attack_by_size, attack)
    working_cases = [
        replace(case, mesh=embedding.proxy) if embedding else case
        for case, embedding in zip(cases, embeddings, strict=True)
    ]
    budget = resolve_budget(recipe, budget, victim, surrogates)
    check = GradientCheck(victim)
    seeing_surfaces = with_embedded_surfaces(check.victim, embeddings)
    stand_ins = [
        with_embedded_surfaces(each, embeddings) if each.capabilities.takes_points else each
        for each in surrogates
    ]
    task = Task.from_cases(seeing_surfaces, working_cases, listener, stand_ins, budget)
    if any(embeddings):
        pairs = zip(working_cases, embeddings, strict=True)
        surfaces = [CarriedSurface(case.mesh, each, victim.device) for case, each in pairs]
        task = replace(task, surfaces=surfaces)
    if robust:
        task = task.with_robustness(robust)
    if recipe.black_box:
        task = task.with_oracle(
            getattr(settings, recipe.query_limit) if recipe.query_limit else None
        )
        if name := recipe.query_limit:
            affordable = task.affordable_queries(getattr(settings, name))
            settings = settings.model_copy(update={name: affordable})
    with check.explain_failures():
        results = attack(task, settings)
    if check.is_ambiguous(cases):  # Run alone, each mesh is judged by its own gradients.
        return [run_alone(row, embedding, retries) for row, embedding in enumerate(embeddings)]

    proposals = []
    for row, (case, working, result) in enumerate(zip(cases, working_cases, results, strict=True)):
        proposal = _denormalize(result, task.meshes[row], working.mesh)
        if embedding := embeddings[row]:
            on_proxy = proposal.mesh
            proposal, used = transfer_to_surface(proposal, embedding)
            may_retry = retries and used is not embedding and not recipe.black_box
            if may_retry and loses_success(
                victim.select([row]), case, embedding.follow(on_proxy), proposal.mesh
            ):
                proposals.append(run_alone(row, used, retries - 1))
                continue
        proposal = enforce_budget(budget, case.mesh, proposal, case.original)
        proposal = with_deformed_normals(case.mesh, proposal)
        trace = task.search_trace(row)
        proposals.append(replace(proposal, searched=trace, queries=task.calls(row)))
    check.verify(cases, [proposal.mesh for proposal in proposals])
    return proposals


def resolve_budget(
    recipe: Recipe, budget: Budget, victim: Victim, surrogates: Sequence[Victim] = ()
) -> Budget:
    """Return the budget that `run_attack` enforces: `budget`, completed by the recipe's default."""
    if recipe.budget_from_surrogate and not budget.limits_movement:
        return budget.with_defaults(Budget(rms_shift=require_walker(surrogates, victim).reach))
    return budget.with_defaults(recipe.default_budget)


def _denormalize(proposal: Proposal, normalized: Mesh, original: Mesh) -> Proposal:
    """Move a proposal for `normalized`, which is `original` in the unit ball, to that frame."""
    mesh = proposal.mesh
    centre, radius = original.ball
    if proposal.origins is not None:
        is_added = (proposal.origins < 0)[:, None]
        starts = np.where(is_added, centre, original.vertices[proposal.origins])
        shift = mesh.vertices - np.where(is_added, 0, normalized.vertices[proposal.origins])
        return replace(proposal, mesh=mesh.with_vertices(starts + shift * radius))
    if proposal.points is not None:
        proposal = replace(proposal, points=proposal.points * radius + centre)
    if not mesh.matches(normalized):
        rebuilt = mesh.with_vertices(mesh.vertices * radius + centre)
        return replace(proposal, mesh=rebuilt)
    # Adding the shift leaves a vertex that did not move exactly where it was.
    shift = (mesh.vertices - normalized.vertices) * radius
    return replace(proposal, mesh=original.with_vertices(original.vertices + shift))
