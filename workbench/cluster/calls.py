"""What passes between the home and a node, besides orders and replies."""

from dataclasses import dataclass
from typing import Any

PATIENCE = 120.0
"""Seconds of silence after which the home and a node give each other up."""


@dataclass(frozen=True)
class Call:
    """For a method of a node's `Agent`, or of the home's `Depot`."""

    method: str
    arguments: tuple[Any, ...]

    def on(self, target: object) -> Any:
        return getattr(target, self.method)(*self.arguments)


@dataclass(frozen=True)
class Silence:
    """A process has said nothing for a while, and goes on working."""
