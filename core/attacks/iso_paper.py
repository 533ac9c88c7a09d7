"""ε-ISO as published (Miao et al., 2022, section 3.2 and the set-up of section 4.1).

Minimises CE + β (λ1 curvature + λ2 Laplace + λ3 edge) over the vertices (equations 1, 3 and 5).
Where the paper is silent, this reads it so:

- Curvature is the bare angle deficit. Equation 4 divides by area, but the published values are
  thousands of times too small for that.
- Every round starts from the clean mesh, and succeeds when 7 of 8 fresh draws hit.
- β doubles until a round fails, and is then bisected. The successful round with the largest β is
  kept, or else the last round.
- With no target, CE is that of all the wrong classes together.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from meshwb.core.attacks.settings.iso import PaperIsoSettings
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.geometry.batch import weighted_mean
from meshwb.core.geometry.curvature import angle_deficits, mean_curvatures
from meshwb.core.geometry.smoothness import edge_loss, laplace_loss

CHECK_DRAWS, CHECK_HITS = 8, 7
REPORT_EVERY = 10


def attack(task: Task, settings: PaperIsoSettings) -> list[Proposal]:
    clean = task.batch
    beta = clean.vertices.new_full((len(clean),), settings.beta)
    low, high = torch.zeros_like(beta), torch.full_like(beta, torch.inf)
    best = torch.zeros_like(clean.vertices)
    for number in range(settings.rounds):
        shifts = _descend(task, settings, beta, number)
        with torch.no_grad():
            logits = task.victim(clean.moved_to(clean.vertices + shifts), task.streams, CHECK_DRAWS)
        succeeded = task.goal.hits(logits).sum(1) >= CHECK_HITS
        best = torch.where((succeeded | (low == 0))[:, None, None], shifts, best)
        low, high = torch.where(succeeded, beta, low), torch.where(succeeded, high, beta)
        beta = torch.where(high.isinf(), 2 * beta, (low + high) / 2)
    return [Proposal(mesh) for mesh in task.moved(best)]


def _descend(task: Task, settings: PaperIsoSettings, beta: Tensor, number: int) -> Tensor:
    """One round at fixed weights `beta` (B,). Returns the shifts (B, V, 3)."""
    clean, victim = task.batch, task.victim.rough()
    curvature_of = angle_deficits if settings.curvature == "gaussian" else mean_curvatures
    clean_curvature = curvature_of(clean)
    shifts = torch.zeros_like(clean.vertices, requires_grad=True)
    optimiser = torch.optim.Adam([shifts], settings.learning_rate)
    success = torch.zeros_like(beta)
    for step in range(1, settings.steps + 1):
        meshes = clean.moved_to(clean.vertices + shifts)
        logits = victim(meshes, task.streams)
        change = (curvature_of(meshes) - clean_curvature).square()
        terms = {
            "cross-entropy": softplus(-task.goal.log_odds(logits))[:, 0],
            "curvature": weighted_mean(change, clean.topology.vertex_mask),
            "laplace": laplace_loss(meshes),
            "edge": edge_loss(meshes),
        }
        loss = terms["cross-entropy"] + beta * (
            settings.curvature_weight * terms["curvature"]
            + settings.laplace_weight * terms["laplace"]
            + settings.edge_weight * terms["edge"]
        )
        optimiser.zero_grad()
        loss.sum().backward(inputs=[shifts])
        optimiser.step()
        success = success.lerp(task.goal.hits(logits)[:, 0].to(success), 1 / min(step, 10))
        if step % REPORT_EVERY == 0 or step == settings.steps:
            done, total = number * settings.steps + step, settings.rounds * settings.steps
            task.report(done, total, {"loss": loss, "success": success, **terms}, shifts, number)
    return shifts.detach()
