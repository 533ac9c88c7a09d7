"""One run of projected gradient descent, from given shifts towards given classes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from meshwb.core.attacks.cw_search import REPORT_EVERY
from meshwb.core.attacks.pgd.collisions import CollisionGuard
from meshwb.core.attacks.pgd.config import PgdSettings
from meshwb.core.attacks.pgd.direction import GradientFilter, SteepestAscent
from meshwb.core.attacks.stopping import EarlyStopping
from meshwb.core.attacks.task import Task
from meshwb.core.evaluation.goal import Goal
from meshwb.core.rng import BatchedRNG

MOMENTUM = 0.7
RANDOM_MOMENTUM = 0.9
"""For a random victim, where the momentum also averages over draws."""
FINAL_STEP_SIZE = 0.03
"""The size of a run's last step, as a share of the budget."""
STEP_GROWTH = 1.1
STEP_DECAY = 0.8
"""The factors on a shape's step size after its loss fell, and after it rose."""
MIN_STEP_FACTOR = 0.25

COLLISION_INTERVAL = 4
"""The steps between two tests of a mesh for self-intersections."""
MIN_LOGIT_STD = 3.0
"""Logits that vary less between classes are scaled up, or the loss would favour no class."""
MAX_LOGIT_STD = 25.0
"""Logits that vary more are scaled down to `MIN_LOGIT_STD`, or the loss would see one class."""

Projection = Callable[[Tensor], Tensor]
"""Maps shifts (B, V, 3) to the nearest that are allowed."""


@dataclass(frozen=True)
class Iterate:
    """Shifts that are within the budget and add no self-intersection, and their margins."""

    shifts: Tensor
    """(B, V, 3)"""
    margins: Tensor
    """(B,) positive where the victim is fooled. For a random victim they are estimates."""

    def replace_rows(self, mask: Tensor, other: "Iterate") -> "Iterate":
        """Return this iterate, with the rows of `other` where `mask` (B,) is set."""
        shifts = torch.where(mask[:, None, None], other.shifts, self.shifts)
        return Iterate(shifts, torch.where(mask, other.margins, self.margins))


class Descent:
    """Runs PGD on a task any number of times, and keeps what the runs have in common.

    Tensors keep a row for every shape, but the victim sees only the shapes that are still active.
    """

    def __init__(self, task: Task, settings: PgdSettings, project: Projection) -> None:
        self._task = task
        self._settings = settings
        self._project = project
        self._filter = GradientFilter(task)
        self._ascent = SteepestAscent(task.budget, task.batch)
        self._guard = None if task.batch.is_cloud else CollisionGuard(task.meshes, project)
        self._rows = list(range(len(task.batch)))
        self._index = torch.arange(len(task.batch), device=task.batch.vertices.device)
        """The active `_rows` on the device. Indexing with the list would wait for its copy."""
        self._active_task = task
        self._steps_taken = 0
        self._runs = 0
        self.stopping = EarlyStopping(task, settings.safety)
        self.calls = torch.zeros_like(self.stopping.calls)
        """(B,) the draws that steps have taken."""
        self.class_margins = torch.full_like(task.goal.wanted, -torch.inf, dtype=torch.float32)
        """(B, C) the largest margin that each wanted class has had."""
        self.first_margins: Tensor | None = None
        """(B,) the margins at the first step of the first run."""
        unmoved = torch.zeros_like(task.batch.vertices)
        self.successes = Iterate(unmoved, torch.zeros_like(unmoved[:, 0, 0]))
        """Where each shape was when its success was confirmed."""

    def make_feasible(self, shifts: Tensor) -> Tensor:
        """Bring any `shifts` (B, V, 3) within the budget, with no new self-intersection."""
        shifts = self._project(shifts)
        rows = list(range(len(shifts)))
        return self._guard(shifts, torch.zeros_like(shifts), rows) if self._guard else shifts

    def run(
        self, start: Tensor, classes: Tensor, is_active: Tensor, steps: int, step_share: float = 1.0
    ) -> Iterate:
        """Descend from feasible shifts, and return the best iterate, or a random victim's last.

        Args:
            start: (B, V, 3) the first shifts.
            classes: (B, C) mask of the wanted classes that the loss aims at.
            is_active: (B,) mask of the shapes to work on. The others get a margin of -inf.
            steps: The largest number of steps.
            step_share: The first step's size, as a share of the one in the settings.
        """
        streams = self._task.streams.spawn(1)  # Other runs' draws do not depend on this one's.
        stopping = self.stopping
        stopping.restart()
        best = Iterate(start, torch.full_like(start[:, 0, 0], -torch.inf))
        shifts = safe = start
        momentum = torch.zeros_like(start)
        decay = torch.where(stopping.is_random, RANDOM_MOMENTUM, MOMENTUM)[:, None, None]
        factors = torch.ones_like(best.margins)
        previous_loss = None
        for step in range(steps):
            is_active = is_active & ~stopping.succeeded
            if not self._select(is_active):
                break
            is_last = step == steps - 1
            is_feasible = self._guard is None or step % COLLISION_INTERVAL == 0 or is_last
            if self._guard and is_feasible:
                shifts = safe = self._guard(shifts, safe, self._rows)
            loss, margins, gradient = self._evaluate(shifts, classes, streams.spawn(1))
            current = Iterate(shifts, stopping.record(margins))
            if is_feasible:
                is_better = (current.margins > best.margins) | stopping.is_random
                best = best.replace_rows(is_active & is_better, current)
                self._confirm(current, is_active, streams.spawn(1))
            self._report(loss, current, is_last)

            if previous_loss is not None:
                change = torch.where(loss < previous_loss, STEP_GROWTH, STEP_DECAY)
                factors = factors * torch.where(stopping.is_random, 1.0, change)
                factors = factors.clamp(MIN_STEP_FACTOR, 1)
            previous_loss = loss
            momentum = decay * momentum - self._filter(gradient)
            sizes = factors * _anneal(step_share * self._settings.step_size, step / steps)
            shifts = self._project(shifts + sizes[:, None, None] * self._ascent(momentum))
        self._runs += 1
        return best

    def _select(self, is_active: Tensor) -> bool:
        """Choose the shapes that the victim sees, and return whether there are any."""
        index = is_active.nonzero()[:, 0]
        rows = index.tolist()
        if rows and rows != self._rows:
            self._rows = rows
            self._index = index
            self._active_task = self._task[rows]
        return bool(rows)

    def _evaluate(
        self, shifts: Tensor, classes: Tensor, streams: BatchedRNG
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss (B,), the margins (B,) and the gradient (B, V, 3): 0 where inactive."""
        rows = self._index
        task = self._active_task
        shifts = shifts.detach().requires_grad_()
        shapes = task.batch.with_vertices(task.batch.vertices + shifts[rows])
        draws = self._settings.draws if self.stopping.any_random(self._rows) else 1
        logits = task.victim.approximate()(shapes, streams[rows], draws)
        active_loss = _margin_loss(task.goal, classes[rows], logits)
        (gradient,) = torch.autograd.grad(active_loss.sum(), shifts)

        logits = logits.detach().float()
        to_beat = logits.masked_fill(task.goal.wanted[:, None], -torch.inf).amax(2, keepdim=True)
        self.class_margins[rows] = self.class_margins[rows].fmax((logits - to_beat).mean(1))
        self.calls[rows] += draws
        loss, margins = shifts.new_zeros(2, len(shifts))
        loss[rows] = active_loss.detach().to(loss)
        margins[rows] = task.goal.margins(logits).mean(1).to(margins)
        if self.first_margins is None:
            self.first_margins = margins
        return loss, margins, gradient

    def _confirm(self, current: Iterate, is_active: Tensor, streams: BatchedRNG) -> None:
        clean = self._task.batch
        shapes = clean.with_vertices(clean.vertices + current.shifts)
        confirmed = self.stopping.confirm(shapes, is_active, streams)
        self.successes = self.successes.replace_rows(confirmed, current)

    def _report(self, loss: Tensor, current: Iterate, is_last: bool) -> None:
        self._steps_taken += 1
        rows = self._index
        if self._steps_taken % REPORT_EVERY and not (
            is_last or self.stopping.succeeded[rows].any()
        ):
            return
        task = self._active_task
        shifts = current.shifts[rows]
        margins = current.margins[rows]
        curves = {
            "loss": loss[rows],
            "success": (margins > 0).to(margins),
            "curvature": task.curvature_change(shifts),
            "margin": margins,
        }
        steps = self._settings.steps
        task.report(min(self._steps_taken, steps), steps, curves, shifts, self._runs)


def _margin_loss(goal: Goal, classes: Tensor, logits: Tensor) -> Tensor:
    """Return the negative log odds (B,) of `classes` (B, C) against the classes that fail the goal.

    Unlike cross-entropy, this never saturates. It is the mean over the draws of `logits`.
    """
    spread = logits.detach().std(2, keepdim=True).nan_to_num(MIN_LOGIT_STD)
    scale = spread / MIN_LOGIT_STD
    logits = logits / torch.where(spread > MAX_LOGIT_STD, scale, scale.clamp(1e-6, 1))
    is_ignored = goal.wanted & ~classes
    return -goal.log_odds(logits.masked_fill(is_ignored[:, None], -torch.inf)).mean(1)


def _anneal(first: float, progress: float) -> float:
    """Return the step size on a cosine from `first`, at a `progress` from 0 to 1."""
    last = min(first, FINAL_STEP_SIZE)
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2
