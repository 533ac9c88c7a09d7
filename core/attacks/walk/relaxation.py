"""Removes creases from a deformation at a constant margin, with the loss and relaxation of `iso`.

The Sobolev preconditioner knows only the clean mesh. Under a large deformation, thin faces still
fold and thin parts meet, so that a few edges have most of the bend. Small moves of their vertices
undo that. The margin that those moves lose is regained along the network's smoothed gradient.
"""

import torch
from torch import Tensor

from meshwb.core.attacks.iso.config import IsoSettings
from meshwb.core.attacks.iso.loss import DistortionLoss
from meshwb.core.attacks.iso.relaxation import VertexRelaxation
from meshwb.core.attacks.iso.state import make_loss
from meshwb.core.attacks.walk.descent import L2Descent, LogitsFn, MarginGradient, l2_norms
from meshwb.core.mesh.mesh import Mesh

LOSS_WEIGHTS = IsoSettings(
    chamfer_weight=0,
    curvature_weight=0,
    stretch_weight=3,
    bend_weight=160,
    squeeze_weight=10,
    shift_weight=300,
)
STEP_SIZE = 0.3
STEPS_PER_ROUND = 6
"""Steps down the distortion loss for each gradient of the network."""
MAX_CORRECTION = 0.1
"""The longest step back to the wanted margin, as a share of the perturbation's norm."""
KEPT_MARGIN_SHARE = 0.8
"""A relaxed mesh is accepted only with this share of the wanted margin."""


def relax(
    descent: L2Descent, meshes: list[Mesh], logits_fn: LogitsFn, margin: Tensor, rounds: int
) -> list[Mesh]:
    """Remove creases from `meshes`, holding each at its current margin or at `margin` (B,) if less.

    A mesh with under half of `margin` is returned as it is, and so is one that needs its creases.
    """
    if not rounds:
        return meshes
    task = descent.task
    streams = task.streams.spawn(1)
    shifts = descent.shifts_to(task.to_batch(meshes))
    current = descent.differentiate(logits_fn, streams, shifts)
    wanted = current.margin.minimum(margin)
    is_confident = wanted >= margin / 2
    if not is_confident.any():
        return meshes
    loss = make_loss(task, LOSS_WEIGHTS)
    relaxation = VertexRelaxation(loss, STEP_SIZE)
    accepted = list(meshes)
    for _ in range(rounds):
        shifts = _step_to_margin(shifts, current, wanted)
        relaxed = descent.to_meshes(_descend(loss, relaxation, shifts, current))
        shifts = descent.shifts_to(task.to_batch(relaxed))
        current = descent.differentiate(logits_fn, streams, shifts)
        has_margin = is_confident & (current.margin >= KEPT_MARGIN_SHARE * wanted)
        for row, is_accepted in enumerate(has_margin.tolist()):
            if is_accepted:
                accepted[row] = relaxed[row]
    return accepted


def _step_to_margin(shifts: Tensor, current: MarginGradient, wanted: Tensor) -> Tensor:
    """Take a Newton step from `shifts` (B, V, 3) towards the `wanted` margin (B,)."""
    length = ((wanted - current.margin) / current.norm).nan_to_num(0)[:, None, None]
    longest = MAX_CORRECTION * l2_norms(shifts) / l2_norms(current.direction)
    return shifts + length.clamp(-longest, longest) * current.direction


def _descend(
    loss: DistortionLoss, relaxation: VertexRelaxation, shifts: Tensor, current: MarginGradient
) -> Tensor:
    """Return `shifts` (B, V, 3) with a lower `loss` and, to first order, no lower margin."""
    clean = loss.clean
    start = clean.with_vertices(clean.vertices + shifts)
    loss.update_correspondences(start)
    relaxation.update_preconditioner(start)
    for _ in range(STEPS_PER_ROUND):
        vertices = (clean.vertices + shifts).requires_grad_()
        total = loss.total(loss.terms(clean.with_vertices(vertices)))
        (gradient,) = torch.autograd.grad(total.sum(), vertices)
        move = relaxation.step(gradient, schedule=1).nan_to_num(0, 0, 0)
        lost = -(move * current.gradient).sum((1, 2), keepdim=True)
        shifts = shifts + move + lost.relu() * current.direction
    return shifts
