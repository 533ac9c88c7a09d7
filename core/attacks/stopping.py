"""Decides when a shape fools the victim safely enough for an attack to stop working on it."""

import torch
from torch import Tensor

from meshwb.core.attacks.cw_search import CHECK_DRAWS
from meshwb.core.attacks.task import Task
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.rng import BatchedRNG

MIN_MARGIN = 0.005
"""The smallest logit margin that counts, so that rounding a saved file cannot undo a success."""
WINDOW = 4
"""A random victim's margin is estimated from this many of the latest steps."""
FIRST_CHECK_DRAWS = 4
"""A test of success ends after this many draws if they already fail it."""


class EarlyStopping:
    """Watches the margins of an attack's steps, and confirms a likely success on fresh draws.

    Args:
        task: The shapes, the victim and the goals.
        safety: The margin to reach, in standard deviations across a random victim's draws.
    """

    def __init__(self, task: Task, safety: float) -> None:
        self._task = task
        self._safety = safety
        self._draws = [min(task.victim.draws_for(mesh), CHECK_DRAWS) for mesh in task.meshes]
        self.is_random = torch.tensor(self._draws, device=task.victim.device) > 1
        """(B,) whether the victim's answer for the shape differs between draws."""
        self.succeeded = torch.zeros_like(self.is_random)
        """(B,) whether a success has been confirmed."""
        self.calls = torch.zeros_like(self.is_random, dtype=torch.long)
        """(B,) the draws that confirmations have taken."""
        self._recent = task.batch.vertices.new_full((len(task.batch), WINDOW), torch.nan)
        self._wait = torch.zeros_like(self.calls)

    def any_random(self, rows: list[int]) -> bool:
        """Return `is_random[rows].any()`, without waiting for the device."""
        return any(self._draws[row] > 1 for row in rows)

    def restart(self) -> None:
        """Forget the margins so far, because the attack goes on from another point."""
        self._recent.fill_(torch.nan)

    def record(self, margins: Tensor) -> Tensor:
        """Record one step's `margins` (B,), and return the estimate (B,) of the current margin."""
        self._recent = torch.cat([self._recent[:, 1:], margins[:, None]], dim=1)
        self._wait -= 1
        return torch.where(self.is_random, self._recent.nanmean(1), margins)

    @torch.no_grad()
    def confirm(self, shapes: MeshBatch, is_active: Tensor, streams: BatchedRNG) -> Tensor:
        """Test the active shapes whose margins look safe, and return which (B,) of them are.

        This waits for the device. The test uses the exact victim, and does not advance `streams`.
        """
        looks_safe = torch.where(
            self.is_random, self._is_safe(self._recent), self._recent[:, -1] > MIN_MARGIN
        )
        is_due = looks_safe & is_active & (self._wait <= 0)
        due = is_due.nonzero()[:, 0].tolist()
        confirmed = torch.zeros_like(is_due)
        for draws in {self._draws[row] for row in due}:
            rows = [row for row in due if self._draws[row] == draws]
            self._wait[rows] = 2 * draws  # So failed tests cost at most half as much as steps.
            rng = streams[rows]
            margins = self._draw_margins(shapes, rows, rng, min(draws, FIRST_CHECK_DRAWS))
            if draws > FIRST_CHECK_DRAWS:
                kept = self._is_safe(margins).nonzero()[:, 0].tolist()
                if not (rows := [rows[index] for index in kept]):
                    continue
                rest = self._draw_margins(shapes, rows, rng[kept], draws - FIRST_CHECK_DRAWS)
                margins = torch.cat([margins[kept], rest], dim=1)
            confirmed[rows] = self._is_safe(margins)
        self.succeeded |= confirmed
        return confirmed

    def _draw_margins(
        self, shapes: MeshBatch, rows: list[int], rng: BatchedRNG, draws: int
    ) -> Tensor:
        """Return the margins (rows, draws) of these `rows` of `shapes`, and count the calls."""
        self.calls[rows] += draws
        logits = self._task.victim.select(rows)(shapes[rows], rng, draws)
        return self._task.goal[rows].margins(logits)

    def _is_safe(self, margins: Tensor) -> Tensor:
        """Tell (B,) whether all `margins` (B, draws) are positive, and their mean safely so."""
        spread = margins.std(1, correction=min(1, margins.shape[1] - 1))
        return (margins.amin(1) > MIN_MARGIN) & (margins.mean(1) >= self._safety * spread)
