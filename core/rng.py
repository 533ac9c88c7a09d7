"""A batched, counter-based random number generator with one stream for each mesh."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from meshwb.core.seeds import derive_seed

# SplitMix64's constants (Steele, Lea and Flood, 2014), as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


@dataclass
class BatchedRNG:
    """B independent random streams based on SplitMix64, all advanced by one tensor operation.

    A number is a hash of its mesh's seed and of how many were drawn before it. So a mesh draws
    the same numbers in any batch and on any device, which `torch.Generator` cannot offer.
    """

    seeds: Tensor
    """(B,) int64, one for each stream."""
    counter: int = 0
    """How many numbers each stream has produced."""

    @classmethod
    def from_seeds(cls, seeds: Sequence[int], purpose: str, device: torch.device) -> "BatchedRNG":
        """Create one stream for each seed. Another `purpose` gives independent streams."""
        return cls(torch.tensor([derive_seed(seed, purpose) for seed in seeds], device=device))

    def __getitem__(self, rows: list[int] | Tensor) -> "BatchedRNG":
        """Return a copy of the streams in these rows, at their current position."""
        return BatchedRNG(self.seeds[rows], self.counter)

    def uniform(self, *shape: int) -> Tensor:
        """Draw (B, *shape) float32 numbers, uniform in [0, 1)."""
        return (_shift_right(self._next(math.prod(shape)), 40) * 2.0**-24).view(-1, *shape)

    def normal(self, *shape: int) -> Tensor:
        """Draw (B, *shape) float32 standard normal numbers, by inverting the distribution."""
        numbers: Tensor = torch.special.ndtri(self.uniform(*shape).clamp_min(2.0**-25))
        return numbers

    def spawn(self, count: int) -> "BatchedRNG":
        """Return B * `count` child streams, grouped by parent. Each is independent."""
        return BatchedRNG(self._next(count).flatten())

    def _next(self, count: int) -> Tensor:
        """Draw (B, count) int64 numbers, each with 64 random bits."""
        first = self.counter + 1
        self.counter += count
        positions = torch.arange(first, self.counter + 1, device=self.seeds.device)
        state = self.seeds[:, None].add(positions, alpha=_INCREMENT)
        for shift, multiplier in _ROUNDS:
            state = (state ^ _shift_right(state, shift)) * multiplier
        return state


def _shift_right(state: Tensor, bits: int) -> Tensor:
    """Shift right and fill with zeros, where torch would extend the sign."""
    return (state >> bits) & ((1 << (64 - bits)) - 1)
