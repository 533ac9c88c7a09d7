"""Calibrating the margin by which an imitator must be fooled for the attack to transfer.

That margin differs widely between victims. It is measured once, when the imitator is trained, so
that the attack needs no queries to find it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from torch import Tensor

from meshwb.core.attacks.config import DEFAULT_PRESET
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.walk.config import WALK, WalkSettings
from meshwb.core.evaluation.case import Case
from meshwb.core.mesh.batch import batch_size
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.victims.base import Victim

CONFIDENCES = 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.5, 8.0, 10.0, 12.0
MIN_CONFIDENCES_TRIED = 3
"""With fewer meshes than confidences, some confidences are skipped. At least this many remain."""
SAFE_MARGIN = 0.2
"""An attack counts as transferred once the victim's margin, in logits, reaches this."""
MAX_FAILURE_RATE = 0.07
"""The fraction of the meshes on which the attack may fail to transfer."""


def calibrate_confidence(
    imitator: Victim, query_victim: Callable[[Mesh], Tensor], meshes: Sequence[Mesh]
) -> float:
    """Return the lowest confidence at which the walk attack transfers on nearly all `meshes`.

    `query_victim` gives the victim's (C,) scores for a mesh.
    """

    def find_failures(cases: list[Case], confidence: float) -> Iterator[Case]:
        recipe = WALK.presets[DEFAULT_PRESET]
        settings = WalkSettings(confidence=confidence)
        size = batch_size(imitator.device)
        for first in range(0, len(cases), size):
            batch = cases[first : first + size]
            # With no queries, the attack takes only the classes and the device from its victim.
            proposals = run_attack(recipe, settings, imitator, batch, surrogates=[imitator])
            for case, proposal in zip(batch, proposals, strict=True):
                scores = query_victim(proposal.mesh)
                if scores.max() - scores[case.label] < SAFE_MARGIN:
                    yield case

    cases = [
        Case(mesh, int(query_victim(mesh).argmax()), None, seed) for seed, mesh in enumerate(meshes)
    ]
    allowed = int(MAX_FAILURE_RATE * len(cases))
    stride = math.ceil(len(CONFIDENCES) / max(len(cases), MIN_CONFIDENCES_TRIED))
    # An attack that transfers at one confidence may fail at the next, so all meshes are retried.
    # Earlier failures go first, so that a confidence that is too low is rejected sooner.
    for confidence in reversed(CONFIDENCES[::-stride]):
        failed = {case.seed for case in islice(find_failures(cases, confidence), allowed + 1)}
        if len(failed) <= allowed:
            break
        cases.sort(key=lambda case: case.seed not in failed)
    return confidence
