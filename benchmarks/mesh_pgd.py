"""`pgd` and the audit on meshes, beside plain momentum PGD, which may intersect a mesh.

    python -m benchmarks.mesh_pgd DATA/ModelNet10 --shapes 60

All attacks are untargeted, and have the same limit on each vertex's shift. A mesh counts as fooled
if more than half of the judge's fresh draws get a wrong class.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import normalize

from benchmarks.black_box import list_shapes
from meshwb.core.attacks.config import Recipe
from meshwb.core.attacks.pgd.config import PGD, PgdSettings
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.audit.cascade import audit_cases
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge_answers, predict
from meshwb.core.ops.self_intersections import find_new_self_intersections, find_self_intersections
from meshwb.core.victims.base import Victim
from meshwb.models.cards import find_model
from meshwb.models.loading import load_victim


def plain_pgd(task: Task, settings: PgdSettings) -> list[Proposal]:
    """Take steps of falling size along each vertex's momentum, with no regard for the surface."""
    victim = task.victim.approximate()
    shifts = torch.zeros_like(task.batch.vertices)
    momentum = torch.zeros_like(shifts)
    for step in range(settings.steps):
        shifts.requires_grad_()
        logits = victim(task.batch.with_vertices(task.batch.vertices + shifts), task.streams)
        (gradient,) = torch.autograd.grad(task.goal.log_odds(logits).sum(), shifts)
        momentum = 0.9 * momentum + gradient
        size = settings.step_size * (1 - step / settings.steps) * task.project.typical_shift
        shifts = task.project(shifts + size[:, None, None] * normalize(momentum, dim=2))
    return [Proposal(mesh) for mesh in task.apply_shifts(shifts)]


def run_recipe(recipe: Recipe, victim: Victim, cases: list[Case], budget: Budget) -> list[Proposal]:
    return run_attack(recipe, recipe.defaults, victim, cases, budget=budget)


PLAIN_PGD = Recipe("The baseline", PgdSettings(steps=100, step_size=0.3), plain_pgd)
Method = Callable[[Victim, list[Case], Budget], list[Proposal]]
METHODS: dict[str, Method] = {
    "plain": partial(run_recipe, PLAIN_PGD),
    "pgd": partial(run_recipe, PGD.presets["default"]),
    "audit": lambda victim, cases, budget: audit_cases(victim, cases, [budget]),
}


def measure(method: Method, victim: Victim, cases: list[Case], budget: Budget) -> list[str]:
    """Attack every case, and return the cells of a row of the table."""
    rates = []
    intersecting = 0
    seconds = 0.0
    for case in cases:
        start = time.process_time()
        [proposal] = method(victim, [case], budget)
        seconds += time.process_time() - start
        answers = judge_answers(victim, replace(case, mesh=proposal.mesh))
        rates.append(answers.hits / answers.draws)
        known = find_self_intersections(case.mesh)
        intersecting += len(find_new_self_intersections(proposal.mesh, known)) > 0
    return [
        f"{sum(rate > 0.5 for rate in rates)} of {len(cases)}",
        f"{statistics.fmean(rates):.1%}",
        str(intersecting),
        f"{seconds / len(cases):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--victim", default="pointnet-modelnet40", help="a name, or a weights file")
    parser.add_argument("meshes", type=Path, help="a folder of CLASS/test/MESH")
    parser.add_argument("--shapes", type=int, default=60, help="with those that the victim misses")
    parser.add_argument("--max-shift", type=float, nargs="+", default=[0.03, 0.05])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args = parser.parse_args()
    torch.set_num_threads(1)
    weights = Path(args.victim) if Path(args.victim).is_file() else find_model(args.victim)
    victim = load_victim(weights, torch.device("cpu"))
    cases = [
        Case(shape.prepared, victim.classes.index(shape.label), None, shape.seed)
        for shape in list_shapes(args.meshes, False, 0, args.shapes)
    ]
    answers = predict(victim, [case.mesh for case in cases], [case.seed for case in cases])
    cases = [case for case, row in zip(cases, answers, strict=True) if row.argmax() == case.label]

    print("| `max_shift` | Attack | Fooled | Draws fooled | Self-intersecting | CPU s a mesh |")
    print("|---|---|--:|--:|--:|--:|")
    for limit in args.max_shift:
        for name in args.methods:
            cells = measure(METHODS[name], victim, cases, Budget(max_shift=limit))
            print("|", " | ".join([f"{limit:g}", name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
