"""A model's accuracy, class by class."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from meshwb.core.victims.points import PointCloudVictim
from meshwb.models.cards import Card


@torch.no_grad()
def log_probabilities(victim: PointCloudVictim, points: Tensor) -> Tensor:
    """(n, N, 3) z-up clouds -> (n, C) on the CPU, from as many points as the victim takes."""
    batches = points[:, : victim.points].split(4 if victim.device.type == "cpu" else 64)
    logits = [victim.classify(batch.to(victim.device)) for batch in batches]
    return torch.cat(logits).log_softmax(dim=1).cpu()


def scored(
    card: Card, victim: PointCloudVictim, points: Tensor, labels: Sequence[str], title: str
) -> Card:
    """`card` with the victim's results on these clouds, and a warning if they are alarming."""
    answers = [card.classes[k] for k in log_probabilities(victim, points).argmax(dim=1).tolist()]
    totals = Counter(labels)
    right = Counter(label for label, answer in zip(labels, answers, strict=True) if label == answer)
    warnings = list(card.warnings)
    if len(set(answers)) == 1 and len(totals) > 1:
        warnings.append(f"It predicts one class, {answers[0]}, for every test shape.")
    elif right.total() < len(labels) / 2:
        warnings.append(f"It gets only {right.total()} of {len(labels)} test shapes right.")
    results = {
        "per_class": {name: (right[name], totals[name]) for name in card.classes if name in totals},
        "tested_on": f"{title}; one cloud of {victim.points:,} points each",
        "warnings": tuple(warnings),
    }
    return card.model_copy(update=results)
