"""The walk attack's descent, on the victim's own gradients: what knowing the victim is worth.

Taking out crossings can undo a success. So the mesh that would be saved is shown to the victim
every few steps, and the safest is kept; of those with half the confidence, the latest.
"""

import math

import torch

from meshwb.core.attacks.descent import Descent
from meshwb.core.attacks.settings.comparisons import GradientSettings
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.victims.protocol import without_nan

CHECK_EVERY = 5


def attack(task: Task, settings: GradientSettings) -> list[Proposal]:
    victim, draws = task.victim.rough(), min(settings.draws, task.victim.draws)
    descent = Descent(task, settings)
    best = [(-math.inf, mesh) for mesh in task.meshes]
    for left in reversed(range(settings.steps)):
        descent.step(lambda meshes: victim(meshes, task.streams, draws), settings.confidence)
        if left % CHECK_EVERY:
            continue
        meshes = descent.meshes()
        with torch.no_grad():
            margins = task.goal.margins(victim(task.batched(meshes), task.streams, draws)).mean(1)
        margins = without_nan(margins).clamp_max(settings.confidence / 2)
        for row, margin in enumerate(margins.tolist()):
            if margin >= best[row][0]:
                best[row] = margin, meshes[row]
    pulls = descent.gradient.norm(dim=2).cpu().double().numpy()
    return [
        Proposal(mesh, {"gradient": row[: len(mesh.vertices)]})
        for (_, mesh), row in zip(best, pulls, strict=True)
    ]
