"""Band-limited perturbations (Mariani, Cosmo, Bronstein and Rodolà, 2020).

The shifts are a linear combination of the clean mesh's lowest Laplace–Beltrami eigenvectors. They
minimise max(−margin, −κ) + β √Σ area ‖shift‖². After three successes in a row, the next failure
ends the round, which returns the last success.

The authors' victim is deterministic. A victim that samples points or walks would be left fooled in
only half its draws, so a multiple of the margin's standard deviation is subtracted from it.
"""

from dataclasses import replace
from functools import partial

import igl
import numpy as np
import torch
from scipy.sparse.linalg import eigsh
from torch import Tensor

from meshwb.core.attacks.baselines.config import SpectralSettings
from meshwb.core.attacks.cw_search import (
    REPORT_EVERY,
    AdamRound,
    binary_search_weight,
    fresh_logits,
)
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.mesh.batch import EPS, pad_and_stack
from meshwb.core.mesh.mesh import Floats, Mesh
from meshwb.core.parallel import thread_map

ADAM_BETAS = (0.5, 0.75)
MIN_STREAK = 3
"""A round has succeeded after this many successful steps in a row."""
SAFETY = 2.0
"""What is subtracted from the margin, in standard deviations of the clean mesh's margin."""
MIN_AREA_SHARE = 1e-12
"""A face with a smaller share of the surface is left out of the Laplacian."""
ROUNDING_SHARE = 1e-5
"""An entry of the gradient below this share of the mesh's largest is taken for rounding error."""


def attack(task: Task, settings: SpectralSettings) -> list[Proposal]:
    """Optimise the coefficients of each mesh's lowest Laplace–Beltrami eigenvectors."""
    clean = task.batch.vertices
    bases = thread_map(partial(laplace_eigenbasis, count=settings.eigenvectors), task.meshes)
    margin_std = task.goal.margins(fresh_logits(task, torch.zeros_like(clean))).std(1)
    basis = pad_and_stack(bases, clean, repeat=False)
    run_round = partial(_run_round, task, settings, basis, SAFETY * margin_std)
    shifts = binary_search_weight(task, run_round, settings.beta, settings.rounds)
    return [Proposal(mesh) for mesh in task.apply_shifts(shifts)]


def laplace_eigenbasis(mesh: Mesh, count: int) -> Floats:
    """Return the lowest eigenvectors (V, count) of the cotangent Laplacian, of unit mass.

    Where a mesh has fewer than `count`, the remaining columns are zero.
    """
    # A face with no area has no cotangents, and a vertex with no face has no mass.
    valid_faces = mesh.faces[mesh.face_areas > MIN_AREA_SHARE * mesh.area]
    vertices, faces, _, used = igl.remove_unreferenced(mesh.vertices, valid_faces)
    stiffness = -igl.cotmatrix(vertices, faces)
    mass = igl.massmatrix(vertices, faces, igl.MASSMATRIX_TYPE_FULL)
    start = np.random.default_rng(0).normal(size=len(used))
    vectors = eigsh(stiffness, min(count, len(used) - 1), mass, sigma=-1e-6, v0=start)[1]
    basis = np.zeros((len(mesh.vertices), count))
    basis[used, : vectors.shape[1]] = vectors
    return basis


def _zero_rounding_error(gradient: Tensor) -> Tensor:
    """Zero the entries of (B, K, 3) that are only rounding error, which Adam would scale up.

    The constant eigenvector is a translation, which has no gradient if a victim centres shapes.
    """
    return gradient * (gradient.abs() > ROUNDING_SHARE * gradient.abs().amax((1, 2), keepdim=True))


def _run_round(
    task: Task,
    settings: SpectralSettings,
    basis: Tensor,
    margin_offset: Tensor,
    beta: Tensor,
    round_index: int,
) -> tuple[Tensor, Tensor]:
    # A round lasts as long as its slowest mesh, which must not change what the others draw next.
    task = replace(task, streams=task.streams.spawn(1))
    clean = task.batch
    victim = task.victim.approximate()
    coefficients = basis.new_zeros(len(basis), settings.eigenvectors, 3, requires_grad=True)
    coefficients.register_hook(_zero_rounding_error)
    optimizer = torch.optim.Adam([coefficients], settings.learning_rate, ADAM_BETAS, fused=True)
    adam = AdamRound(
        task, optimizer, lambda: basis @ coefficients, settings.steps, round_index, settings.rounds
    )
    best_shifts = torch.zeros_like(clean.vertices)
    streak = torch.zeros_like(beta)
    succeeded = torch.zeros_like(beta, dtype=torch.bool)
    ended = torch.zeros_like(succeeded)
    for step in range(1, settings.steps + 1):
        shifts = basis @ coefficients
        logits = victim(clean.with_vertices(clean.vertices + shifts), task.streams)
        margins = task.goal.margins(logits)[:, 0]
        safe_margins = margins - margin_offset
        streak = (streak + 1) * (safe_margins > 0)
        ended = ended | (succeeded & (streak == 0))
        succeeded = succeeded | (streak >= MIN_STREAK)
        best_shifts = torch.where(ended[:, None, None], best_shifts, shifts.detach())
        norm = ((clean.vertex_areas * shifts.square().sum(2)).sum(1) + EPS).sqrt()
        loss = (-safe_margins).clamp_min(-settings.confidence) + beta * norm
        adam.step(loss, margins > 0, {"margin": margins, "shift": norm})
        with torch.no_grad():  # Scaling keeps the shifts band-limited, which clipping would not.
            coefficients /= task.project.usage(basis @ coefficients).clamp_min(1)[:, None, None]
        if step % REPORT_EVERY == 0 and ended.all():
            break
    return best_shifts, succeeded
