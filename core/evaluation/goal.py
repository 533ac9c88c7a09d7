"""The attack's success criterion, targeted or untargeted, for each mesh of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from meshwb.core.evaluation.case import Case


@dataclass(frozen=True)
class Goal:
    """The classes that each of B meshes should be given, and the losses derived from them."""

    wanted: Tensor
    """(B, C) mask of the classes that count as success: the target, or all but the label."""

    @classmethod
    def from_cases(cls, cases: Sequence[Case], classes: int, device: torch.device) -> "Goal":
        """Create the goal of these cases, for a victim with this number of `classes`."""
        indices = torch.arange(classes)
        rows = [indices != c.label if c.target is None else indices == c.target for c in cases]
        return cls(torch.stack(rows).to(device))

    def __getitem__(self, rows: list[int]) -> "Goal":
        """Return the goal for these rows of the batch."""
        return Goal(self.wanted[rows])

    def hits(self, logits: Tensor) -> Tensor:
        """Map (B, draws, C) logits to (B, draws) flags: whether the top class is a wanted one."""
        return self.wanted.gather(1, logits.argmax(2)) & ~logits.isnan().any(2)

    def log_odds(self, logits: Tensor) -> Tensor:
        """Map (B, draws, C) logits to the (B, draws) log odds of the wanted classes."""
        wanted, rest = self._split(logits).logsumexp(3).unbind(2)
        return wanted - rest

    def margins(self, logits: Tensor) -> Tensor:
        """Map (B, draws, C) logits to (B, draws) Carlini-Wagner margins, positive on success.

        A margin is the largest logit of a wanted class minus the largest logit of any other.
        """
        wanted, rest = self._split(logits).amax(3).unbind(2)
        return wanted - rest

    def _split(self, logits: Tensor) -> Tensor:
        """Return (B, draws, 2, C): the wanted classes' logits and the others, masked with -inf."""
        return logits[:, :, None].where(self._wanted_and_rest, -torch.inf)

    @cached_property
    def _wanted_and_rest(self) -> Tensor:
        return torch.stack([self.wanted, ~self.wanted], dim=1)[:, None]
