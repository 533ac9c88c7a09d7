"""The default `walk`: a transfer attack through a surrogate that reads random walks.

It runs `descent` on the surrogate, with many fresh walks in each step, and then `relaxation`.

The victim is not queried unless `queries` allows it. The queries are then spread evenly over the
steps, and all are spent. Their answers correct the surrogate's scores, so that the perturbation's
size and class follow the victim's real margin. The least distorted mesh that was seen to fool the
victim is kept.
"""

import math
from contextlib import suppress

import torch
from torch import Tensor

from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal
from meshwb.core.attacks.walk.config import RELAXATION_ROUNDS, WalkSettings
from meshwb.core.attacks.walk.descent import L2Descent, LogitsFn
from meshwb.core.attacks.walk.heatmaps import WalkRecorder
from meshwb.core.attacks.walk.relaxation import relax
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.oracle import query_log_probabilities
from meshwb.core.victims.query_count import QueryLimitError
from meshwb.core.victims.walker import require_walker

SAFE_MARGIN = 1.0
"""In logits. A mesh that fools the victim by less may not fool it on fresh draws."""
DRAWS_PER_CALL = 4
"""Queries go to the victim this many at a time, to bound their memory."""


def attack(task: Task, settings: WalkSettings) -> list[Proposal]:
    """Attack the surrogate within the budget, with corrections from queries if there are any."""
    if task.victim.draws == 1:  # A deterministic victim is worth only one query in each step.
        settings = settings.model_copy(update={"steps": max(settings.steps, settings.queries)})
    walker = require_walker(task.surrogates, task.victim)
    recorder = WalkRecorder(task)
    descent = L2Descent(task, settings)
    feedback = _QueryFeedback(task)
    confidence = walker.confidence if settings.confidence is None else settings.confidence
    if settings.queries > 1:  # Until the first answer, the surrogate's margin proves nothing.
        confidence = math.inf
    rounds = settings.relaxation_rounds
    if rounds is None:
        rounds = RELAXATION_ROUNDS if walker.reads_positions else 0

    def surrogate_logits(meshes: MeshBatch, streams: BatchedRNG) -> Tensor:
        return walker.read(meshes, walker.walk(meshes, streams, 1))

    def corrected_logits(meshes: MeshBatch, streams: BatchedRNG) -> Tensor:
        walks = walker.walk(meshes, streams, 1)
        recorder.record(walks)
        return walker.read(meshes, walks) + feedback.correction

    descent.select_target_class(surrogate_logits)
    if not settings.queries:
        meshes = descent.run(corrected_logits, confidence, is_surrogate=True)
        margin = descent.wanted_margin(confidence, is_surrogate=True)
        meshes = relax(descent, meshes, corrected_logits, margin, rounds)
        return recorder.to_proposals(meshes, descent.gradient_sum)
    for step in range(1, settings.steps + 1):
        spent = task.queries(0)
        wanted = 2 * SAFE_MARGIN if spent else confidence
        descent.step(corrected_logits, wanted, is_surrogate=not spent)
        if due := task.affordable_queries(settings.queries * step // settings.steps - spent):
            meshes = unrelaxed = descent.current_meshes()
            if step == settings.steps:
                margin = descent.wanted_margin(wanted, is_surrogate=not spent)
                meshes = relax(descent, unrelaxed, corrected_logits, margin, rounds)
            is_relaxed = [new is not old for new, old in zip(meshes, unrelaxed, strict=True)]
            with suppress(QueryLimitError):  # No calls were left to repeat one that failed.
                feedback.query(meshes, is_relaxed, corrected_logits, due)
    meshes = feedback.best_meshes if feedback.has_answers else descent.current_meshes()
    return recorder.to_proposals(meshes, descent.gradient_sum)


class _QueryFeedback:
    """What the queries have shown so far: the surrogate's error, and the best mesh."""

    def __init__(self, task: Task) -> None:
        self._task = task
        classes = len(task.victim.classes)
        self.correction = task.batch.vertices.new_zeros(len(task.batch), 1, classes)
        """(B, 1, C) the victim's scores less the surrogate's, at the latest query."""
        self.has_answers = False
        self.best_meshes = list(task.meshes)
        self._best_ranks = [(-math.inf, False, 0.0)] * len(task.meshes)

    @torch.no_grad()
    def query(
        self, meshes: list[Mesh], is_relaxed: list[bool], corrected_logits: LogitsFn, draws: int
    ) -> None:
        """Query the victim on `draws` draws of each mesh, and average its log probabilities."""
        task = self._task
        batch = task.to_batch(meshes)
        answers = [
            query_log_probabilities(task.victim, batch, task.streams, min(DRAWS_PER_CALL, left))
            for left in range(draws, 0, -DRAWS_PER_CALL)
        ]
        self.has_answers = True
        scores = torch.cat(answers, dim=1).mean(1, keepdim=True)
        self.correction = self.correction + scores - corrected_logits(batch, task.streams)
        margins = task.goal.margins(scores)[:, 0].clamp_max(SAFE_MARGIN).tolist()
        shifts = (batch.vertices - task.batch.vertices) * batch.topology.vertex_mask[..., None]
        norms = shifts.flatten(1).norm(dim=1).tolist()
        for row, (margin, norm) in enumerate(zip(margins, norms, strict=True)):
            # Among safe margins a relaxed mesh wins, and then the smallest perturbation. Among
            # failures the largest wins.
            rank = (margin, is_relaxed[row], -norm) if margin > 0 else (0, False, norm)
            if rank > self._best_ranks[row]:
                self._best_ranks[row] = rank
                self.best_meshes[row] = meshes[row]
