"""The state of one shape during an audit: its worst case so far, and what checks have found."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from meshwb.core.attacks.types import Proposal
from meshwb.core.audit.victim import CallCount
from meshwb.core.evaluation.audit_record import Finding
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.goal import Goal
from meshwb.core.evaluation.judge import draw_logits
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.victims.base import Victim

SELECTION_DRAWS = 8
"""The draws on which a random victim's candidates are compared. No reported figure uses them."""
FIRST_DRAWS = 4
"""A cloud gets the rest of those draws only if this many are not decisive."""
DECISIVE_DEVIATIONS = 4.0
"""Draws are decisive if their mean margin is this many standard deviations from zero."""
REACH_DEVIATIONS = 3.0
"""A margin that is this many standard deviations short of zero may still fool some draws."""
SAFETY = 1.5
"""A shape is left alone once its mean margin is this many standard deviations above zero."""


@dataclass(frozen=True)
class Margins:
    """The victim's answers to some draws of one shape."""

    accuracy: float
    mean: float
    """The mean logit margin of the best wrong class over the label."""
    spread: float
    """The margin's standard deviation across the draws."""
    draws: int

    @classmethod
    def from_logits(cls, case: Case, logits: Tensor) -> "Margins":
        """Summarise `logits` (draws, C)."""
        goal = Goal.from_cases([case], logits.shape[1], logits.device)
        margins = goal.margins(logits[None])[0].nan_to_num(0, 1e30, -1e30).double()
        accuracy = 1 - int(goal.hits(logits[None]).sum()) / len(logits)
        spread = float(margins.std()) if len(logits) > 1 else 0.0
        return cls(accuracy, float(margins.mean()), spread, len(logits))

    @property
    def is_safely_wrong(self) -> bool:
        """Whether further draws would very likely be wrong too."""
        return self.accuracy == 0 and self.mean >= SAFETY * self.spread

    @property
    def is_decisive(self) -> bool:
        """Whether the draws vary, but far too little to change the answer.

        Labels and rounded scores show no variation, so they are never decisive.
        """
        return 0 < DECISIVE_DEVIATIONS * self.spread < abs(self.mean)

    def is_within_reach(self, gain: float) -> bool:
        """Whether some draws could be wrong after the margin has risen by `gain`."""
        return self.mean + gain + REACH_DEVIATIONS * self.spread > 0

    def is_worse_than(self, other: "Margins") -> bool:
        """Whether the victim does worse here: by accuracy, and then by margin."""
        return (-self.accuracy, self.mean) > (-other.accuracy, other.mean)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A shape within the budget, the attack that found it, and how the victim does on it."""

    attack: str
    proposal: Proposal
    margins: Margins


@dataclass(eq=False)
class AuditedShape:
    """One shape on its way through the cascade."""

    case: Case
    clean: Margins
    worst: Candidate
    calls: CallCount
    is_deterministic: bool
    gradients: list[str] = field(default_factory=list)
    """The names of the victim's forms that have a gradient on this shape, the best first."""
    findings: set[Finding] = field(default_factory=set)
    failure: str | None = None
    fooled_unbounded: bool | None = None
    """Whether an attack fools the victim if the budget is lifted. None until that is tried."""

    @property
    def survives(self) -> bool:
        """Whether a further attack could still lower the shape's accuracy."""
        return not self.worst.margins.is_safely_wrong

    @property
    def gain(self) -> float:
        """How far the attacks have raised the clean shape's margin."""
        return self.worst.margins.mean - self.clean.mean

    @property
    def progress(self) -> float:
        """The share of the clean shape's margin that the attacks have removed."""
        if self.clean.mean >= 0:
            return 1.0
        return self.gain / -self.clean.mean


def measure_margins(
    victim: Victim, shapes: Sequence[AuditedShape], meshes: Sequence[Mesh]
) -> list[Margins]:
    """Classify one candidate for each of `shapes`, on the draws that compare candidates.

    The shapes are all deterministic or all random, and all clouds or all meshes.
    """
    draws = 1 if shapes[0].is_deterministic else min(SELECTION_DRAWS, victim.draws)
    cases = [shape.case for shape in shapes]
    rows = draw_until_decisive(victim, cases, meshes, "audit selection", draws)
    for shape, logits in zip(shapes, rows, strict=True):
        shape.calls.total += len(logits)
    return list(map(Margins.from_logits, cases, rows))


def draw_until_decisive(
    victim: Victim, cases: Sequence[Case], meshes: Sequence[Mesh], purpose: str, draws: int
) -> list[Tensor]:
    """Return the logits (draws, C) of one mesh for each case, or a cloud's decisive first ones."""
    first_draws = min(draws, FIRST_DRAWS) if meshes[0].is_cloud else draws
    rows = draw_logits(victim, meshes, [case.seed for case in cases], purpose, first_draws)
    for row, (case, mesh) in enumerate(zip(cases, meshes, strict=True)):
        has_more = len(rows[row]) == first_draws < draws
        if has_more and not Margins.from_logits(case, rows[row]).is_decisive:
            again = f"{purpose} again"
            [more] = draw_logits(victim, [mesh], [case.seed], again, draws - first_draws)
            rows[row] = torch.cat([rows[row], more])
    return rows


def choose_verdict_draws(victim: Victim, candidate: Candidate) -> int:
    """Return the number of fresh draws on which to report the accuracy of `candidate`.

    A cloud with a decisive margin needs fewer than the victim's. The number is fixed before the
    first of them is drawn, so the share that they give is unbiased, which early stopping's is not.
    """
    if candidate.proposal.mesh.is_cloud and candidate.margins.is_decisive:
        return min(SELECTION_DRAWS, victim.draws)
    return victim.draws


def measure_accuracy(victim: Victim, shape: AuditedShape, candidate: Candidate) -> float:
    """Return the share of correct draws of `candidate`, on draws that did not select it."""
    if shape.is_deterministic:
        return candidate.margins.accuracy
    draws = choose_verdict_draws(victim, candidate)
    mesh = candidate.proposal.mesh
    [logits] = draw_logits(victim, [mesh], [shape.case.seed], "audit curve", draws)
    shape.calls.total += len(logits)
    return Margins.from_logits(shape.case, logits).accuracy
