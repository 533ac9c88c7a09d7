"""Finding the axes and the normalisation that a network was trained with."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations, product

import torch
from torch import Tensor

from meshwb.core.victims.points import Axes, Normalisation, PointCloudVictim
from meshwb.models.scoring import log_probabilities

_USUAL: list[Axes] = [(1, 3, 2), (1, 2, 3), (1, 3, -2)]
ALL_AXES: list[Axes] = _USUAL + [
    (a * x, b * y, c * z)
    for x, y, z in permutations((1, 2, 3))
    for a, b, c in product((1, -1), repeat=3)
    if (a * x, b * y, c * z) not in _USUAL
]
"""Every turn and mirror image that keeps to the axes, those of public checkpoints first."""

_HEAT, _FINALISTS, _FINAL = 16, 6, 200
"""All axes are tried on a few clouds, and the best of them on more."""
_FLOOR = math.log(1e-3)
"""No cloud counts for less, so that one wrong label cannot decide."""
_NEGLIGIBLE = 0.05


def oriented(
    victim: PointCloudVictim,
    points: Tensor,
    labels: Tensor,
    axes: Sequence[Axes],
    normalisations: Sequence[Normalisation],
) -> PointCloudVictim:
    """`victim` with those of the choices under which `points` (n, N, 3) get their `labels` (n,).

    An earlier choice is kept unless a later one makes the labels clearly more likely: by more
    than a standard error. If no choice gets half of the clouds right, none is believed, and the
    first is returned.
    """
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))

    def trial(candidate: PointCloudVictim, clouds: int) -> tuple[Tensor, bool]:
        rows = order[:clouds]
        scores = log_probabilities(replace(candidate, exact=False), [points[row] for row in rows])
        hits = scores.argmax(dim=1) == labels[rows]
        likelihood = scores.gather(1, labels[rows, None])[:, 0].clamp_min(_FLOOR)
        return likelihood, bool(hits.float().mean() >= 0.5)

    turned = [replace(victim, axes=choice, normalisation=normalisations[0]) for choice in axes]
    heat = torch.stack([trial(candidate, _HEAT)[0].mean() for candidate in turned])
    places = {*heat.argsort(descending=True)[:_FINALISTS].tolist(), *range(len(_USUAL))}
    finalists = [
        replace(candidate, normalisation=normalisation)
        for normalisation in normalisations
        for place, candidate in enumerate(turned)
        if place in places
    ]
    results = [trial(candidate, _FINAL) for candidate in finalists]
    best, believable = max(results, key=lambda result: float(result[0].mean()))
    for candidate, (likelihood, _) in zip(finalists, results, strict=True):
        deficit = best - likelihood
        error = deficit.std(correction=0) / math.sqrt(len(deficit))
        if believable and deficit.mean() <= _NEGLIGIBLE + error:
            return candidate
    return finalists[0]
