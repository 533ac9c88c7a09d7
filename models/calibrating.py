"""How far an imitator must be fooled before its victim is too.

That differs widely: some victims never give a margin of 5, and others outlast their imitators by
more. So it is measured once, when the imitator is trained, and the attack need not ask.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from meshwb.core.attacks.recipes import DEFAULT_PRESET
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.settings.walk import WALK, WalkSettings
from meshwb.core.attacks.types import Case
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.victims.protocol import Victim

CONFIDENCES = 1.0, 2.0, 3.0, 4.0, 5.5, 7.0, 9.0, 12.0
STEPS = 14
SAFE_MARGIN = 0.5
MISSED = 0.07
"""The share of the meshes that may be left unfooled."""


def calibrated(imitator: Victim, ask: Callable[[Mesh], Tensor], meshes: Sequence[Mesh]) -> float:
    """The least confidence that fools the victim on nearly all `meshes`.

    `ask` gives the victim's (C,) scores for a mesh.
    """

    def holds(case: Case, confidence: float) -> bool:
        recipe, settings = (
            WALK.presets[DEFAULT_PRESET],
            WalkSettings(steps=STEPS, confidence=confidence),
        )
        # With no queries, the attack takes only the classes and the device from its victim.
        (proposal,) = run_attack(recipe, settings, imitator, [case], imitator=imitator)
        scores = ask(proposal.mesh)
        return bool(scores.max() - scores[case.label] < SAFE_MARGIN)

    left = [Case(mesh, int(ask(mesh).argmax()), None, seed) for seed, mesh in enumerate(meshes)]
    for confidence in CONFIDENCES:
        left = [case for case in left if holds(case, confidence)]
        if len(left) <= MISSED * len(meshes):
            break
    return confidence
