"""ε-ISO by our own recipe: the least distortion at which the victim is safely fooled.

The aim is that of the published recipe in `iso_paper`. The means differ:

- Vertices follow a few handles, through a field that is smooth in space.
- Each step is the victim's pull times the inverse Hessian of the cost, so it goes along the
  deformations that cost least. Tens of steps then do the work of thousands.
- The goal is a margin over the best other class of `safety` times its own noise across draws
  (`gauges`). A feedback loop sets the weight that just holds it, in place of a binary search.
- Self-intersections are kept off by the cost, and any that remain are taken out exactly.
- A mesh that a round leaves far from fooling starts the next one flattened (`reshaping`).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from meshwb.core.attacks.cost import Cost
from meshwb.core.attacks.gauges import MEMORY, gauge_for
from meshwb.core.attacks.reshaping import reshaped
from meshwb.core.attacks.settings.iso import IsoSettings
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.geometry.batch import TINY
from meshwb.core.geometry.handles import handle_weights
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.geometry.struts import Struts
from meshwb.core.geometry.untangle import untangle

EARLY = 0.6
"""For this share of the first round, the victim may look at fewer of its points."""
MOMENTUM = 0.5
WARM_UP_STEPS = 4
FIRST_WEIGHT, LARGEST_WEIGHT, WEIGHT_GAIN = 0.4, 40.0, 0.2
"""The weight on fooling changes by at most the gain in a step, in log space."""
FOLLOW_EVERY = 5
"""Steps between two waits for the device, to find closest points and to report."""
CHECK_SLACK = 0.5
"""A mesh has settled when fresh draws show a safety within this of that asked."""
TIGHT_CAP = 0.005
"""Under a lower cap on Chamfer than this, steps are smaller, or they would overshoot it."""
LEAST_ROOM = 0.1
"""A mesh with less than this share of the cap on Chamfer left gets no further round."""
FIRMER = 3.0
"""Taking out crossings may be what spoilt a round. The next keeps them off so much harder."""
LOST, RESHAPED_BOLDNESS = 0.05, 0.6
"""A mesh that ends a round with a lower share of hits starts the next one reshaped."""
CRUSHING = 0.2
"""This share of the struts' cost grows with the weight on fooling, so that it cannot be outbid."""


@dataclass
class _Search:
    """The state of the meshes that have not settled yet."""

    task: Task
    cost: Cost
    handles: Tensor
    """(B, V, K)"""
    compliance: Tensor
    """(B, 3K, 3K)"""
    starts: Sequence[Mesh]
    """Where this round starts, and so what untangling falls back on."""
    base: Tensor
    """(B, V, 3) the same, as shifts."""
    moves: Tensor
    """(B, 3, K) the handles' shifts, which are all that is optimised."""
    log_weight: Tensor
    """(B,) of fooling the victim, against the cost."""
    boldness: Tensor
    """(B,) scales the step size."""

    @classmethod
    def start(cls, task: Task, settings: IsoSettings) -> "_Search":
        cost = Cost.of(task, Struts.of(task.meshes, task.batch), settings)
        handles = handle_weights(task.batch, settings.handles)
        moves = handles.new_zeros(len(handles), 3, settings.handles)
        ones = handles.new_ones(len(handles))
        log_weight = ones * math.log(FIRST_WEIGHT)
        base = torch.zeros_like(task.batch.vertices)
        compliance = cost.compliance(handles)
        return cls(task, cost, handles, compliance, task.meshes, base, moves, log_weight, ones)

    def resumed(
        self, kept: list[int], meshes: list[Mesh], boldness: Tensor, firmness: Tensor
    ) -> "_Search":
        """For another round on some rows, from `meshes` that do not cross themselves."""
        task = self.task[kept]
        batch = task.batched(meshes)
        return _Search(
            task,
            Cost(task, Struts.of(meshes, batch), self.cost.weights, firmness),
            self.handles[kept],
            self.compliance[kept],
            meshes,
            batch.vertices - task.batch.vertices,
            torch.zeros_like(self.moves[kept]),
            self.log_weight[kept],
            boldness,
        )

    def shifts(self) -> Tensor:
        """(B, V, 3)"""
        return self.base + (self.moves @ self.handles.mT).mT


def attack(task: Task, settings: IsoSettings) -> list[Proposal]:
    search = _Search.start(task, settings)
    best = [(-math.inf, mesh) for mesh in task.meshes]
    tried: list[set[int]] = [set() for _ in task.meshes]
    for number in range(settings.rounds):
        success, room = _descend(search, settings, number)
        moved = search.task.moved(search.shifts())
        meshes = list(map(untangle, search.starts, moved))
        gauge = gauge_for(search.task)
        safety = gauge.check(search.task, search.task.batched(meshes))
        for row, reached, mesh in zip(search.task.rows, safety.tolist(), meshes, strict=True):
            if reached > best[row][0]:
                best[row] = reached, mesh
        unsettled = (safety < settings.safety - CHECK_SLACK) & (room > LEAST_ROOM)
        kept = unsettled.nonzero()[:, 0].tolist()
        if not kept or number + 1 == settings.rounds:
            break
        # Large steps are for a mesh far from fooling, and not for one that untangling set back.
        boldness = (0.75 - safety / 4).clamp_min(0.25).minimum(2 - 1.5 * success)
        tangled = [mesh is not before for mesh, before in zip(meshes, moved, strict=True)]
        firmness = search.cost.firmness * FIRMER ** boldness.new_tensor(tangled)
        lost = (unsettled & (success < LOST)).nonzero()[:, 0].tolist()
        if lost and number >= gauge.patience:
            afresh = reshaped(search.task[lost], [tried[search.task.rows[i]] for i in lost])
            for i, mesh in zip(lost, afresh, strict=True):
                meshes[i], boldness[i], firmness[i] = mesh, RESHAPED_BOLDNESS, 1.0
        search = search.resumed(kept, [meshes[i] for i in kept], boldness[kept], firmness[kept])
    return [Proposal(mesh) for _, mesh in best]


def _descend(search: _Search, settings: IsoSettings, number: int) -> tuple[Tensor, Tensor]:
    """One round. Each after the first is shorter, and asks for more.

    Returns the share (B,) of the last draws that hit, and that (B,) of the cap on Chamfer left.
    """
    task, clean, cost = search.task, search.task.batch, search.cost
    extra_steps = math.ceil(settings.steps / 2)
    steps, last = extra_steps if number else settings.steps, settings.steps + number * extra_steps
    safety, heaviest = settings.safety + number / 3, math.log(LARGEST_WEIGHT) + number
    cap = math.inf if settings.max_chamfer is None else settings.max_chamfer + TINY
    largest_rate = settings.learning_rate * search.boldness * min(1, math.sqrt(cap / TIGHT_CAP))
    velocity = torch.zeros_like(search.moves)
    power, success = clean.vertices.new_zeros(2, len(clean))
    gauge = gauge_for(task)
    for step in range(1, steps + 1):
        search.moves.requires_grad_()
        shifts = search.shifts()
        meshes = clean.moved_to(clean.vertices + shifts)
        if (step - 1) % FOLLOW_EVERY == 0:
            cost.follow(meshes)
        terms = cost.terms(meshes)
        detail = gauge.details[number > 0 or step > EARLY * steps]
        logits = task.victim.rough(detail)(meshes, task.streams, settings.draws)
        margins = task.goal.margins(logits)

        shortfall, error = gauge.read(margins, safety)
        weight = search.log_weight.exp()
        crushing = CRUSHING * cost.weights["squeeze"] * terms["squeeze"]
        loss = cost.total(terms) + weight * (softplus(shortfall).mean(1) + crushing)
        (gradient,) = torch.autograd.grad((loss / (1 + 2 * weight)).sum(), search.moves)

        with torch.no_grad():
            # Steps are measured in the cost's own metric, where a step of length 1 costs about 1.
            move = (gradient.flatten(1)[:, None] @ search.compliance).view_as(gradient)
            fresh = max(1 - MEMORY, 1 / step)
            power = power.lerp((gradient * move).sum((1, 2)), fresh)
            velocity = velocity.lerp(move * (power + TINY).rsqrt()[:, None, None], 1 - MOMENTUM)
            rate = largest_rate * _schedule(step, steps, gauge.last_rate)
            search.moves = search.moves - rate[:, None, None] * velocity

            room = 1 - terms["chamfer"] / cap
            change = WEIGHT_GAIN * error.minimum(3 * room).clamp(-1, 1)
            search.log_weight = (search.log_weight + change).clamp_max(heaviest)
            success = success.lerp((margins > 0).to(success).mean(1), max(fresh, 0.25))
        if step % FOLLOW_EVERY == 0 or step == steps:
            curves = {"loss": loss, "success": success, "margin": margins.mean(1), **terms}
            task.report(last - steps + step, last, curves, shifts, number)
    return success, room


def _schedule(step: int, steps: int, last_rate: float) -> float:
    """A short warm-up, then half a cosine."""
    decay = (1 + math.cos(math.pi * (step - 1) / steps)) / 2
    return min(1, step / WARM_UP_STEPS) * (last_rate + (1 - last_rate) * decay)
