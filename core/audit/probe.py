"""The few calls with which an audit learns how the victim behaves on a clean shape."""

from collections.abc import Mapping

import torch
from torch import Tensor

from meshwb.core.attacks.types import Proposal
from meshwb.core.audit.shape import (
    SELECTION_DRAWS,
    AuditedShape,
    Candidate,
    Margins,
    draw_until_decisive,
)
from meshwb.core.audit.victim import AuditedVictim, CallCount
from meshwb.core.devices import diagnose_error
from meshwb.core.errors import MeshwbError
from meshwb.core.evaluation.audit_record import CLEAN, Finding
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.goal import Goal
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.base import Victim
from meshwb.core.victims.gradients.monitor import MIN_GAIN
from meshwb.core.victims.observations import shows_determinism

OWN = "own"
STRAIGHT_THROUGH = "straight-through"
"""The names of the victim's two forms: as it is, and with its gradient restored."""
SATURATED_MARGIN = 40.0
"""Beyond this logit margin, a softmax gives every wrong class a probability below 1e-17."""
MAX_HIDDEN_SHARE = 0.3
"""A gradient is masked if restoring it changes more than this share of its norm."""
_NUDGE = 1e-6
_MIN_RANDOM_CHANGE = 1e-3
"""A network is random if a nudge of its input changes a logit by this share of their range."""


def probe_shape(forms: Mapping[str, Victim], case: Case) -> AuditedShape:
    """Classify the clean shape and, unless it is already wrong, check the victim's gradient."""
    victim = forms[OWN]
    draws = min(victim.draws_for(case.mesh), SELECTION_DRAWS)
    [logits] = draw_until_decisive(victim, [case], [case.mesh], "audit clean", draws)
    is_deterministic = draws == 1 or (case.mesh.is_cloud and shows_determinism(logits[None]))
    clean = Margins.from_logits(case, logits)
    unchanged = Candidate(CLEAN, Proposal(case.mesh), clean)
    shape = AuditedShape(case, clean, unchanged, CallCount(len(logits)), is_deterministic)
    if not shape.survives:
        return shape
    if not victim.capabilities.provides("gradients"):
        shape.findings.add("no gradient")
        return shape
    if clean.mean < -SATURATED_MARGIN:
        shape.findings.add("saturated")
    _check_gradient(forms, shape)
    return shape


def _check_gradient(forms: Mapping[str, Victim], shape: AuditedShape) -> None:
    """Record which forms of the victim have a gradient, and what is wrong with its own."""
    own = _differentiate(forms[OWN], shape)
    if fault := "no gradient" if own is None else _find_fault(own[1]):
        shape.findings.add(fault)
    if own is not None and _is_usable(own[1]):
        shape.gradients.append(OWN)
    if STRAIGHT_THROUGH not in forms:
        return  # A built-in network is deterministic, and stops no gradient.
    if own is not None and not shape.is_deterministic and _is_random(forms[OWN], shape, own[0]):
        shape.findings.add("random")
    restored = _differentiate(forms[STRAIGHT_THROUGH], shape)
    if restored is None or _find_fault(restored[1]):
        return
    if own is None or fault:
        shape.gradients.insert(0, STRAIGHT_THROUGH)
    elif (restored[1] - own[1]).norm() > MAX_HIDDEN_SHARE * restored[1].norm():
        shape.findings.add("masked gradient")
        shape.gradients.insert(0, STRAIGHT_THROUGH)


def _find_fault(gradient: Tensor) -> Finding | None:
    if not gradient.isfinite().all():
        return "non-finite gradient"
    return None if _is_usable(gradient) else "zero gradient"


def _is_usable(gradient: Tensor) -> bool:
    """Whether the finite part of `gradient` (V, 3) gives an attack anything to follow."""
    return bool(gradient.nan_to_num(0, 0, 0).norm() > MIN_GAIN)


def _classify(victim: Victim, shape: AuditedShape, batch: MeshBatch) -> Tensor:
    """Return the logits (1, 1, C) of a draw that is the same in each call."""
    rng = BatchedRNG.from_seeds([shape.case.seed], "audit probe", victim.device)
    return AuditedVictim(victim, (shape.calls,), shape.is_deterministic)(batch, rng)


def _differentiate(victim: Victim, shape: AuditedShape) -> tuple[Tensor, Tensor] | None:
    """Return the logits (C,) and the loss's gradient (V, 3), or None if asking for it fails."""
    batch = MeshBatch.from_meshes([shape.case.mesh.in_unit_ball()], victim.device)
    vertices = batch.vertices.clone().requires_grad_()
    goal = Goal.from_cases([shape.case], len(victim.classes), victim.device)
    try:
        logits = _classify(victim, shape, batch.with_vertices(vertices))
        (gradient,) = torch.autograd.grad(goal.log_odds(logits).sum(), vertices)
    except (MeshwbError, RuntimeError) as error:
        if diagnose_error(error, str(victim.device)):
            raise
        return None
    return logits.detach()[0, 0], gradient[0]


@torch.no_grad()
def _is_random(victim: Victim, shape: AuditedShape, logits: Tensor) -> bool:
    """Whether the network is random: a tiny shift of the shape changes its `logits` (C,).

    A user's code is seeded from its input, so repeating the same input would show no randomness.
    """
    batch = MeshBatch.from_meshes([shape.case.mesh.in_unit_ball()], victim.device)
    rng = BatchedRNG.from_seeds([shape.case.seed], "audit nudge", victim.device)
    nudged = batch.with_vertices(batch.vertices + _NUDGE * rng.normal(*batch.vertices.shape[1:]))
    change = (_classify(victim, shape, nudged)[0, 0] - logits).abs().max()
    return bool(change > _MIN_RANDOM_CHANGE * (logits.max() - logits.min()))
