"""Fooling a network that can be differentiated, within a budget for the L2 distance.

The shift has a direction and a size, which are found apart:

- The direction follows a running mean of the gradients, each taken at a slightly shaken mesh. The
  mean drops what is peculiar to one network at one point, so the result carries over to another.
  `Elastic` turns it into a shift that is smooth and bends little.
- The size grows while the network's margin is short of the confidence asked, and shrinks when it is
  past it. It never passes the budget.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from meshwb.core.attacks.budget import untangled_within
from meshwb.core.attacks.settings.walk import USUAL_SHIFT, DescentSettings
from meshwb.core.attacks.task import Task
from meshwb.core.geometry.batch import TINY, MeshBatch, weighted_mean
from meshwb.core.geometry.curvature import angle_deficits
from meshwb.core.geometry.elastic import Elastic
from meshwb.core.geometry.mesh import Mesh

Guide = Callable[[MeshBatch], Tensor]
"""Meshes -> (B, draws, C) logits, with a gradient."""

MEMORY = 0.85
SHAKE = 0.3
"""The noise under each gradient, as a share of the shift's size."""
SOFTNESS = 0.3
"""In logits: the classes within about this of the best wanted one are all pulled up."""
FIRST_SIZE, FIRST_GAIN, LAST_GAIN = 0.15, 0.4, 0.05
"""The size starts at this share of the budget, and changes by at most the gain, in log space."""
UNHURRIED = 20
"""With fewer steps than this, gains are larger, so that the budget is still within reach."""
REPORT_EVERY = 5


class Descent:
    def __init__(self, task: Task, settings: DescentSettings, reach: float = USUAL_SHIFT) -> None:
        """`reach` is the RMS shift that makes the budget, where the settings give none."""
        self.task, self.settings = task, settings
        vertices = task.batch.vertices
        roots = [math.sqrt(len(mesh.vertices)) for mesh in task.meshes]
        self.budgets = [reach * root if settings.l2 is None else settings.l2 for root in roots]
        self.shifts = torch.zeros_like(vertices)
        """(B, V, 3)"""
        self.gradient = torch.zeros_like(vertices)
        """(B, V, 3) the sum of the gradients so far, each step with the same weight."""
        # The farther vertices may move, the more they must move together.
        stiffness = [
            1 + min(budget / root / USUAL_SHIFT, 4) ** 4
            for budget, root in zip(self.budgets, roots, strict=True)
        ]
        weights = settings.smoothing, settings.bend, settings.flat_bend
        self._elastic = Elastic(task.meshes, [[k * w for w in weights] for k in stiffness])
        self._deficits = angle_deficits(task.batch)
        self._pull = torch.zeros_like(vertices)
        self._share = vertices.new_full((len(vertices),), FIRST_SIZE)
        self._budgets = vertices.new_tensor(self.budgets)
        self._taken = 0

    def step(self, guide: Guide, confidence: float) -> None:
        task, clean = self.task, self.task.batch
        self._taken += 1
        shifts = (self.shifts + SHAKE * _sizes(self.shifts) * self._noise()).requires_grad_()
        logits = guide(clean.moved_to(clean.vertices + shifts))
        odds = SOFTNESS * task.goal.log_odds(logits / SOFTNESS).mean(1)
        (gradient,) = torch.autograd.grad(odds.sum(), shifts)
        gradient, logits = gradient.nan_to_num(0, 0, 0), logits.detach()

        # Gradients are compared in the elastic metric, where a sliver cannot drown the rest.
        move = self._elastic.shifts(gradient)
        weight = ((gradient * move).sum((1, 2), keepdim=True) + TINY).rsqrt()
        self._pull = MEMORY * self._pull + weight * move
        self.gradient += weight * gradient

        margins = task.goal.margins(logits)
        gain = FIRST_GAIN * (LAST_GAIN / FIRST_GAIN) ** (self._taken / self.settings.steps)
        gain *= max(1, UNHURRIED / self.settings.steps)
        shortfall = ((confidence - margins.mean(1)) / 2).clamp(-1, 1).nan_to_num(0)
        self._share = (self._share * (gain * shortfall).exp()).clamp_max(1)
        size = self._share * self._budgets
        self.shifts = size[:, None, None] * self._pull / _sizes(self._pull)
        if self._taken % REPORT_EVERY == 0 or self._taken == self.settings.steps:
            self._report(odds, margins, size)

    def meshes(self) -> list[Mesh]:
        """The present meshes, within their budgets and with no new self-intersection."""
        moved = self.task.moved(self.shifts)
        return list(map(untangled_within, self.task.meshes, moved, self.budgets))

    def _noise(self) -> Tensor:
        """(B, V, 3) of size 1. It has streams of its own, so padding changes no later draw."""
        noise = self.task.streams.spawn(1).normal(*self.shifts.shape[1:])
        noise = self._elastic.shifts(noise.to(self.shifts))
        return noise / _sizes(noise)

    def _report(self, odds: Tensor, margins: Tensor, size: Tensor) -> None:
        clean = self.task.batch
        change = angle_deficits(clean.moved_to(clean.vertices + self.shifts)) - self._deficits
        curves = {
            "loss": -odds,
            "success": (margins > 0).to(margins).mean(1),
            "margin": margins.mean(1),
            "curvature": weighted_mean(change.square(), clean.topology.vertex_mask),
            "l2": size,
        }
        self.task.report(self._taken, self.settings.steps, curves, self.shifts)


def _sizes(shifts: Tensor) -> Tensor:
    """(B, V, 3) -> (B, 1, 1)"""
    return (shifts.square().sum((1, 2), keepdim=True) + TINY).sqrt()
