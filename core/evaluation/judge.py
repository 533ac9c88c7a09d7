"""The judge: it evaluates meshes on the exact victim, with draws that no attack has seen."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.distortion import measure_distortion
from meshwb.core.evaluation.goal import Goal
from meshwb.core.evaluation.verdict import Answers, Verdict
from meshwb.core.mesh.batch import MeshBatch, batch_size, batches_by_size
from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.core.ops.sampling import sample_subsets
from meshwb.core.parallel import thread_map
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.base import Victim, require_no_nan
from meshwb.core.victims.observations import CONFIRMING_DRAWS
from meshwb.core.victims.point_cloud import PointCloudVictim, point_pipeline
from meshwb.core.victims.query_count import QueryLimitError, current_count, record_queries

PREDICTION_DRAWS = 8
"""A prediction averages the probabilities of at most this many draws."""
_DRAWS_AT_ONCE = 4
"""Limits the memory of one forward pass."""
_ATTEMPTS_NEAR_LIMIT = 4
"""Where possible, a chunk is small enough for a limit on calls to allow this many attempts."""
_CLOUDS_AT_ONCE = 8
"""The fewest point clouds that are classified together, on any device."""


def judge(
    victim: Victim,
    cases: Sequence[Case],
    attacked: Sequence[Mesh],
    clouds: Sequence[Floats | None] | None = None,
    origins: Sequence[Indices | None] | None = None,
    draws: int | None = None,
) -> list[Verdict]:
    """Measure the success and distortion of each attacked mesh.

    Args:
        victim: The victim, under any conditions that apply.
        cases: The clean meshes, with their labels, targets and seeds.
        attacked: The attacked meshes, which the caller has read back from their saved files.
        clouds: For an attack on points, the (N, 3) cloud that each mesh was reconstructed from,
            in the mesh's frame. These are judged too.
        origins: For a cloud that lost or gained points, the (N,) clean point that each of its
            points came from, or -1 for an added one.
        draws: The number of draws, in place of the victim's own.
    """
    seeds = [case.seed for case in cases]
    logits = draw_logits(victim, attacked, seeds, "judge", draws or victim.draws)
    clean = [case.mesh for case in cases]
    origins = origins or [None] * len(cases)
    distortions = thread_map(measure_distortion, clean, attacked, seeds, origins)
    return [
        Verdict(
            **dict(_count_hits(case, row)),
            distortion=distortion,
            as_points=None if cloud is None else _judge_cloud(victim, case, cloud),
        )
        for case, row, distortion, cloud in zip(
            cases, logits, distortions, clouds or [None] * len(cases), strict=True
        )
    ]


def judge_answers(victim: Victim, case: Case) -> Answers:
    """Count the fresh draws of the case's own mesh that meet its goal, and measure nothing else."""
    return _count_hits(
        case, draw_logits(victim, [case.mesh], [case.seed], "judge", victim.draws)[0]
    )


def predict(
    victim: Victim, meshes: Sequence[Mesh], seeds: Sequence[int], draws: int = PREDICTION_DRAWS
) -> Floats:
    """Return the (n, C) class probabilities of n meshes, averaged over at most `draws` draws."""
    return np.asarray(draw_probabilities(victim, meshes, seeds, draws).mean(1))


def draw_probabilities(
    victim: Victim, meshes: Sequence[Mesh], seeds: Sequence[int], draws: int = PREDICTION_DRAWS
) -> Floats:
    """Return the (n, draws, C) class probabilities that `predict` averages.

    An answer that does not depend on the draw is repeated, and not asked for again.
    """
    draws = current_count().allowed_draws(min(draws, victim.draws))
    rows = draw_logits(victim, meshes, seeds, "predict", draws)
    logits = torch.empty(len(meshes), draws, len(victim.classes))
    for row, taken in enumerate(rows):
        logits[row] = taken[torch.arange(draws) % len(taken)]
    return np.asarray(logits.softmax(2).numpy(), np.float64)


def point_saliency(victim: Victim, case: Case, mesh: Mesh) -> tuple[Floats, Floats]:
    """Sample (N, 3) points from `mesh`, in its units, and return them with their saliency (N,).

    Saliency is the norm of the gradient of the goal's log odds, scaled to a maximum of 1. Both
    arrays are empty if the victim does not take points or has no gradient.
    """
    if not (victim.capabilities.takes_points and victim.capabilities.provides("gradients")):
        return np.zeros((0, 3)), np.zeros(0)
    victim = point_pipeline(victim)
    rng = BatchedRNG.from_seeds([case.seed], "show", victim.device)
    batch = MeshBatch.from_meshes([mesh.in_unit_ball()], victim.device)
    with torch.enable_grad():
        count = victim.points_per_draw(len(mesh.vertices)) if mesh.is_cloud else victim.points
        cloud = victim.sample(batch, rng, 1, count).contiguous().requires_grad_()
        goal = Goal.from_cases([case], len(victim.classes), victim.device)
        odds = goal.log_odds(victim.classify(cloud, rng)[:, None])
        saliency = torch.autograd.grad(odds.sum(), cloud)[0][0].norm(dim=1).nan_to_num(0, 0)
    record_queries(1)
    centre, radius = mesh.ball
    points = cloud[0, :, :3].detach().cpu().double().numpy() * radius + centre
    return points, (saliency / saliency.max().clamp_min(1e-30)).cpu().double().numpy()


def _count_hits(case: Case, logits: Tensor) -> Answers:
    """Summarise the (draws, C) logits of one mesh."""
    hits = Goal.from_cases([case], logits.shape[1], logits.device).hits(logits[None])
    probabilities = tuple(logits.softmax(1).mean(0).tolist())
    return Answers(hits=int(hits.sum()), draws=len(logits), probabilities=probabilities)


def _judge_cloud(victim: Victim, case: Case, cloud: Floats) -> Answers | None:
    """Judge random subsets of `cloud`. Return None if the victim needs a mesh or normals."""
    if not (isinstance(victim, PointCloudVictim) and victim.capabilities.accepts_clouds):
        return None
    if victim.normals:
        return None
    centre, radius = case.mesh.ball
    points = torch.tensor((cloud - centre) / radius, dtype=torch.float32, device=victim.device)
    rng = BatchedRNG.from_seeds([case.seed], "judge points", victim.device)

    def query(draws: int) -> Tensor:
        chosen = sample_subsets(rng, len(points), draws, victim.points)[0]
        return victim.classify(points[chosen], rng)[None]

    return _count_hits(case, _query_in_chunks(query, victim.draws)[0])


def draw_logits(
    victim: Victim, meshes: Sequence[Mesh], seeds: Sequence[int], purpose: str, draws: int
) -> list[Tensor]:
    """Return each mesh's logits (draws, C) on the CPU, or fewer if more would only repeat them.

    There are fewer too where a limit on calls allows no more.
    Meshes are normalised in float64 first, since float32 would blur those far from the origin.
    """
    meshes = [victim.preprocess_mesh(mesh) for mesh in meshes]
    # Filled in place: a small tensor kept for each batch would fragment the heap.
    logits = torch.empty(len(meshes), draws, len(victim.classes))
    counts = np.empty(len(meshes), np.int64)
    for rows in _batches(meshes, victim.device):
        batch = MeshBatch.from_meshes([meshes[row].in_unit_ball() for row in rows], victim.device)
        rng = BatchedRNG.from_seeds([seeds[row] for row in rows], purpose, victim.device)
        query = partial(victim, batch, rng)
        if batch.is_cloud:
            answers = _query_clouds(victim, meshes[rows[0]], query, draws)
        else:
            answers = _query_in_chunks(query, draws)
        logits[rows, : answers.shape[1]] = answers.float()
        counts[rows] = answers.shape[1]
    return [row[:count] for row, count in zip(logits, counts, strict=True)]


def _batches(shapes: Sequence[Mesh], device: torch.device) -> Iterator[list[int]]:
    """Group the indices of `shapes` into batches. The clouds of a batch are of one size."""
    groups: dict[int | None, list[int]] = {}
    for row, shape in enumerate(shapes):
        groups.setdefault(len(shape.vertices) if shape.is_cloud else None, []).append(row)
    for size, rows in groups.items():
        limit = max(batch_size(device), _CLOUDS_AT_ONCE) if size else None
        for batch in batches_by_size([shapes[row] for row in rows], device, limit):
            yield [rows[index] for index in batch]


def _query_clouds(victim: Victim, like: Mesh, query: Callable[[int], Tensor], draws: int) -> Tensor:
    """Return (B, at most `draws`, C) logits of clouds that are as large as the cloud `like`.

    A network that may depend on the order of the points, or be random, gets every draw until it
    has shown that it does not.
    """
    draws = min(draws, victim.draws_for(like))
    if not isinstance(victim, PointCloudVictim) or draws <= CONFIRMING_DRAWS:
        return _query_in_chunks(query, draws)
    logits = _query_in_chunks(query, CONFIRMING_DRAWS)
    if not victim.only_reorders(like):
        return _query_in_chunks(query, draws, logits)
    if not victim.observations.are_conclusive(logits):
        logits = _query_in_chunks(query, draws, logits)
        victim.observations.record_draws(logits)
    return logits


@torch.no_grad()
def _query_in_chunks(
    query: Callable[[int], Tensor], draws: int, earlier: Tensor | None = None
) -> Tensor:
    """Return (B, draws, C) logits on the CPU, by calling `query` for a few draws at a time.

    They begin with any `earlier` logits. A limit on calls, which is set only for a single shape,
    may leave fewer draws. The chunks shrink near it, so that one which fails can be repeated.
    """
    count = current_count()
    parts = [] if earlier is None else [earlier]
    while (missing := draws - sum(part.shape[1] for part in parts)) > 0:
        size = max(1, min(_DRAWS_AT_ONCE, missing, count.remaining // _ATTEMPTS_NEAR_LIMIT))
        try:
            count.add_draws(size)
            parts.append(query(size))
        except QueryLimitError:
            if not parts:
                raise
            break
        record_queries((len(parts[-1]) - 1) * size)
    return require_no_nan(torch.cat([part.cpu() for part in parts], dim=1))


def collect_logits(parts: list[Tensor]) -> Tensor:
    """Concatenate (B, draws, C) logits on the CPU, count them as queries, and check for NaN."""
    logits = torch.cat(parts, dim=1).cpu()
    record_queries(logits.shape[0] * logits.shape[1])
    return require_no_nan(logits)
