"""The attack `transfer`: a smooth deformation that spends its whole budget on the surrogates.

Each step raises the log odds of the goal under the surrogates' mean logits, on varied inputs. That
objective does not saturate, so the attack goes on long after the surrogates are fooled. With no
target, it favours a class that all the surrogates find near.
"""

import math
from functools import partial

import torch
from torch import Tensor

from meshwb.core.attacks.ensemble import Ensemble, InputDiversity, RoundRobin
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.transfer.ascent import ProjectedAscent
from meshwb.core.attacks.transfer.config import TransferSettings
from meshwb.core.attacks.types import Proposal
from meshwb.core.evaluation.goal import Goal
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.repair.resolve_intersections import resolve_batch_intersections

FINAL_RATE = 0.15
"""The last step's learning rate, as a share of the first."""
MAX_MESH_SHIFT = 0.033
"""A mesh's steps grow with its budget only up to this typical shift. Longer steps would push thin
parts through each other faster than the barrier can act."""
TEMPERATURE = 0.3
"""Divides the surrogates' scaled logits. A low value commits the attack to the nearest class."""
REPORT_EVERY = 5
FILL_PASSES = 2
"""Removing self-intersections changes the distortion, so the budget is filled again after it."""


def attack(task: Task, settings: TransferSettings) -> list[Proposal]:
    """Deform each shape smoothly, as far as the budget allows, so that the surrogates err most."""
    return [Proposal(mesh) for mesh in spend_budget(task, optimize_shifts(task, settings))]


def optimize_shifts(task: Task, settings: TransferSettings) -> Tensor:
    """Return smooth shifts (B, V, 3) that are near the budget, and may add self-intersections."""
    diversity = InputDiversity(settings.linear, settings.jitter, settings.detail)
    surrogates = RoundRobin(Ensemble.from_task(task), task.streams, diversity)
    ascent = ProjectedAscent(task, settings)
    objective = partial(soft_margin, task.goal)
    largest = math.inf if task.batch.is_cloud else MAX_MESH_SHIFT
    shares = (largest / task.project.typical_shift).clamp_max(1)[:, None, None]
    for step in range(1, settings.steps + 1):
        shifts = ascent.shifts()
        gradient = surrogates.gradients(shifts, objective).sum(0)
        decay = (1 + math.cos(math.pi * (step - 1) / settings.steps)) / 2
        rate = settings.learning_rate * (FINAL_RATE + (1 - FINAL_RATE) * decay)
        ascent.step(gradient, rate * shares)
        if step % REPORT_EVERY == 0 or step == settings.steps:
            logits = surrogates.latest_logits
            curves = {
                "loss": -objective(logits.mean(1)),
                "success": task.goal.hits(logits).to(logits).mean(1),
                "curvature": task.curvature_change(shifts),
            }
            task.report(step, settings.steps, curves, shifts)
    return ascent.shifts()


def soft_margin(goal: Goal, logits: Tensor) -> Tensor:
    """Map `logits` (B, C) to the goal's log odds (B,) at `TEMPERATURE`, in units of logits."""
    return TEMPERATURE * goal.log_odds(logits[:, None] / TEMPERATURE)[:, 0]


def spend_budget(task: Task, shifts: Tensor) -> list[Mesh]:
    """Scale `shifts` (B, V, 3) to the task's budget, and remove new self-intersections."""
    for _ in range(FILL_PASSES):
        filled = task.apply_shifts(task.project.fill(shifts))
        if task.batch.is_cloud:
            return filled
        meshes = resolve_batch_intersections(task.meshes, filled, task.batch)
        is_unchanged = [new is old for new, old in zip(meshes, filled, strict=True)]
        if all(is_unchanged):
            break
        repaired = task.to_batch(meshes).vertices - task.batch.vertices
        shifts = torch.where(shifts.new_tensor(is_unchanged)[:, None, None] > 0, shifts, repaired)
    return meshes
