"""What an audit found out about one shape. This imports neither torch nor NumPy."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

CLEAN = "clean"
"""Stands in for an attack's name where no attack improved on the unchanged shape."""

Finding = Literal[
    "no gradient",
    "zero gradient",
    "non-finite gradient",
    "masked gradient",
    "saturated",
    "random",
    "noise does as well",
    "survives any budget",
    "black-box wins",
]
"""A sign that white-box attacks alone would overstate the victim's robustness."""
CorruptionHits = dict[str, tuple[bool, ...]]
"""For each corruption and each of its levels, whether the victim gave the shape's label."""


class WorstCase(BaseModel):
    """A shape's worst case within one budget."""

    model_config = ConfigDict(frozen=True)

    attack: str
    """The attack that found it, or `CLEAN`."""
    accuracy: float | None
    """Its share of correct fresh draws. None for the saved shape, which the judge measures."""


class AuditRecord(BaseModel):
    """One shape's way through the audit."""

    model_config = ConfigDict(frozen=True)

    clean_accuracy: float
    """The share of fresh draws of the unchanged shape that get its label."""
    worst_cases: tuple[WorstCase, ...]
    """One for each budget, smallest first."""
    findings: tuple[Finding, ...] = ()
    failure: str | None = None
    """Why the shape could not be attacked properly. It then never counts as robust."""
    corruptions: CorruptionHits | None = None
    """None unless the audit was asked for them."""
    verdict_draws: int | None = None
    """The most draws that the judge takes of the saved shape. None stands for the victim's own."""
