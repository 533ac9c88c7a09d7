"""Classifies each shape under ModelNet-C's corruptions, apart from the attacks and their calls."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from meshwb.core.evaluation.audit_record import CorruptionHits
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import draw_logits
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.rng import BatchedRNG
from meshwb.core.seeds import derive_seed
from meshwb.core.transforms.config import CORRUPTION_LEVELS, CORRUPTIONS
from meshwb.core.transforms.corruptions import corrupt
from meshwb.core.victims.base import Victim, require_no_nan
from meshwb.core.victims.point_cloud import normalise, point_pipeline

_CPU = torch.device("cpu")
_COPIES = tuple(product(CORRUPTIONS, CORRUPTION_LEVELS))


@torch.no_grad()
def classify_corrupted(victim: Victim, cases: Sequence[Case]) -> list[CorruptionHits]:
    """Return, for each case, whether the victim labels each of its 35 corrupted copies correctly.

    As in the benchmark, all copies come from one cloud, and each gets one draw. Any defence of the
    victim comes after the corruption.
    """
    clouds = [_sample_cloud(victim, case) for case in cases]
    rows_by_size = defaultdict(list)
    for row, cloud in enumerate(clouds):
        rows_by_size[len(cloud)].append(row)
    hits: dict[int, CorruptionHits] = {}
    for rows in rows_by_size.values():
        batch = torch.stack([clouds[row] for row in rows])
        found = _classify_copies(victim, [cases[row] for row in rows], batch)
        hits.update(zip(rows, found, strict=True))
    return [hits[row] for row in range(len(cases))]


def _sample_cloud(victim: Victim, case: Case) -> Tensor:
    """Return one draw (N, 3) or (N, 6) of the user's own shape, in the unit ball."""
    pipeline = point_pipeline(victim)
    shape = (case.original or case.mesh).in_unit_ball()
    points = pipeline.points_per_draw(len(shape.vertices)) if shape.is_cloud else pipeline.points
    rng = BatchedRNG.from_seeds([case.seed], "corruption sample", _CPU)
    return normalise(pipeline.sample(MeshBatch.from_meshes([shape], _CPU), rng, 1, points))[0]


def _classify_copies(victim: Victim, cases: Sequence[Case], clouds: Tensor) -> list[CorruptionHits]:
    """Corrupt (B, N, 3) or (B, N, 6) clouds in every way, and classify the copies in batches."""
    copies: list[Mesh] = []
    seeds = []
    for corruption, level in _COPIES:
        own_seeds = [derive_seed(case.seed, f"{corruption} {level}") for case in cases]
        rng = BatchedRNG.from_seeds(own_seeds, "corruption", _CPU)
        copies += map(_to_mesh, corrupt(clouds, corruption, level, rng))
        seeds += own_seeds
    logits = require_no_nan(torch.cat(draw_logits(victim, copies, seeds, "corrupted", 1)))
    labels = logits.argmax(1).view(len(CORRUPTIONS), len(CORRUPTION_LEVELS), len(cases))
    return [
        dict(zip(CORRUPTIONS, map(tuple, (own == case.label).tolist()), strict=True))
        for case, own in zip(cases, labels.unbind(2), strict=True)
    ]


def _to_mesh(cloud: Tensor) -> Mesh:
    return Mesh.from_points(cloud[:, :3], cloud[:, 3:] if cloud.shape[1] == 6 else None)
