"""The attacks of the cascade, each as a function from shapes to proposals within a budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from meshwb.core.attacks.config import DEFAULT_PRESET, Recipe
from meshwb.core.attacks.enforcement import enforce_budget
from meshwb.core.attacks.pgd.attack import run_pgd
from meshwb.core.attacks.pgd.config import PgdSettings
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.audit.probe import OWN
from meshwb.core.audit.shape import AuditedShape
from meshwb.core.audit.victim import AuditedVictim
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.mesh.batch import pad_and_stack
from meshwb.core.mesh.mesh import Floats
from meshwb.core.names import match_classes
from meshwb.core.victims.base import Victim

Shapes = Sequence[AuditedShape]
Step = Callable[[Shapes, Budget], list[Proposal]]
"""Attacks shapes that are all deterministic or all random, and counts its calls on them."""
WhiteBox = Callable[[str, Shapes, Sequence[Case], Budget], list[Proposal]]
"""Runs the white-box attack of the given name on one case for each of the shapes."""


@dataclass(frozen=True)
class Steps:
    """Makes the steps that attack one victim."""

    forms: Mapping[str, Victim]
    """The victim under its defence, by the name of the gradient that the form has."""
    surrogates: Sequence[Victim]
    _warm_starts: dict[tuple[str, str, int, int], Floats] = field(default_factory=dict)
    """The shifts (V, 3) at which PGD last ended, by the run's name and the case."""

    def pgd(self, form: str, settings: PgdSettings, name: str = "", smoothing: float = 0.0) -> Step:
        """Return PGD. With a `name`, it resumes where the last run of that name ended."""

        def step(shapes: Shapes, budget: Budget) -> list[Proposal]:
            recipe = replace(_default_recipe("pgd"), function=partial(self._resume_pgd, name))
            victim = self._count(form, shapes, smoothing)
            return run_attack(recipe, settings, victim, _cases(shapes), budget=budget)

        return step

    def white_box(self, form: str, attack: str) -> Step:
        """Return a registered white-box attack, or `combined`, which chains all that apply."""

        def run(name: str, shapes: Shapes, cases: Sequence[Case], budget: Budget) -> list[Proposal]:
            recipe = _default_recipe(name)
            victim = self._count(form, shapes)
            return run_attack(recipe, recipe.defaults, victim, cases, budget=budget)

        return partial(_run_white_box, run, attack)

    def replay(self, attack: str) -> Step:
        """Return a white-box attack on the first surrogate, which makes no call to the victim."""
        surrogate = self.surrogates[0]
        columns = match_classes(self.forms[OWN].classes, surrogate.classes)

        def run(name: str, shapes: Shapes, cases: Sequence[Case], budget: Budget) -> list[Proposal]:
            assert columns
            recipe = _default_recipe(name)
            # Fooling the surrogate says little about the victim, so the whole budget is used.
            settings = recipe.defaults.model_copy(update={"safety": torch.inf})
            relabelled = [replace(case, label=columns[case.label]) for case in cases]
            return run_attack(recipe, settings, surrogate, relabelled, budget=budget)

        return partial(_run_white_box, run, attack)

    def black_box(self, attack: str, **changes: object) -> Step:
        """Return a registered attack that needs no gradient, with `changes` to its settings."""
        recipe = _default_recipe(attack)
        settings = recipe.defaults.model_copy(update=changes)
        surrogates = self.surrogates if ATTACKS[attack].uses_classifiers else ()

        def step(shapes: Shapes, budget: Budget) -> list[Proposal]:
            victim = AuditedVictim(self.forms[OWN], (), shapes[0].is_deterministic)
            proposals = run_attack(
                recipe, settings, victim, _cases(shapes), surrogates=surrogates, budget=budget
            )
            for shape, proposal in zip(shapes, proposals, strict=True):
                shape.calls.total += proposal.queries
            return proposals

        return step

    def _resume_pgd(self, name: str, task: Task, settings: PgdSettings) -> list[Proposal]:
        keys = [(name, case.mesh.digest, case.seed, case.label) for case in task.cases]
        like = task.batch.vertices
        start = None
        if any(key in self._warm_starts for key in keys):
            starts = [self._warm_starts.get(key, np.zeros((1, 3))) for key in keys]
            start = pad_and_stack(starts, like, like.shape[1], repeat=False)
        shifts = run_pgd(task, settings, start).shifts
        if name:
            unpadded = task.batch.with_vertices(shifts).vertices_list()
            self._warm_starts.update(zip(keys, unpadded, strict=True))
        return [Proposal(mesh) for mesh in task.apply_shifts(shifts)]

    def _count(self, form: str, shapes: Shapes, smoothing: float = 0.0) -> AuditedVictim:
        counts = tuple(shape.calls for shape in shapes)
        return AuditedVictim(self.forms[form], counts, shapes[0].is_deterministic, smoothing)


def list_attacks(budget: Budget) -> list[str]:
    """Name the white-box attacks that each spend one part of `budget`, the cheapest first."""
    parts = {"drop": budget.drop, "add": budget.add, "pgd": allows_movement(budget)}
    return [name for name, is_allowed in parts.items() if is_allowed]


def allows_movement(budget: Budget) -> bool:
    """Whether `budget` lets a vertex or a point move at all."""
    limits = budget.model_copy(update={"drop": None, "add": None}).limits
    return bool(limits) and all(limits.values())


def _default_recipe(attack: str) -> Recipe:
    return ATTACKS[attack].presets[DEFAULT_PRESET]


def _cases(shapes: Shapes) -> list[Case]:
    return [shape.case for shape in shapes]


def _run_white_box(run: WhiteBox, attack: str, shapes: Shapes, budget: Budget) -> list[Proposal]:
    """Run one attack or, for `combined`, each of `list_attacks` on the result of the last."""
    cases = _cases(shapes)
    if attack != "combined":
        return run(attack, shapes, cases, budget)
    proposals = [Proposal(case.mesh, origins=np.arange(len(case.mesh.vertices))) for case in cases]
    for name in list_attacks(budget):
        so_far = [replace(case, mesh=p.mesh) for case, p in zip(cases, proposals, strict=True)]
        proposals = list(map(_compose, proposals, run(name, shapes, so_far, budget)))
    return [enforce_budget(budget, c.mesh, p) for c, p in zip(cases, proposals, strict=True)]


def _compose(first: Proposal, second: Proposal) -> Proposal:
    """Return `second`, an attack on the cloud of `first`, with origins in the clean cloud."""
    assert first.origins is not None
    if second.origins is None:
        return replace(second, origins=first.origins)
    return replace(second, origins=np.where(second.origins < 0, -1, first.origins[second.origins]))
