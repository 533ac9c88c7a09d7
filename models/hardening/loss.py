"""The losses of adversarial training: cross-entropy, and TRADES (Zhang et al., 2019)."""

import torch
from torch import Tensor
from torch.nn import functional

from meshwb.core.evaluation.goal import Goal
from meshwb.models.hardening.adversaries import make_adversary
from meshwb.models.hardening.batches import Batch, BatchSource
from meshwb.models.hardening.config import HardenSettings
from meshwb.models.training.trainer import top1_accuracy

RAMP_FRACTION = 0.1
"""The fraction of the run over which the attacks grow to their full size."""
LABEL_SMOOTHING = 0.1


class AdversarialLoss:
    """A `LossFn` that perturbs part of each batch by one of the threats, chosen at random.

    The victim stays in eval mode, with fixed batch norm statistics. The attack therefore meets the
    same network as the loss does, and as users will.
    """

    def __init__(self, settings: HardenSettings, source: BatchSource, labels: Tensor) -> None:
        self._settings = settings
        self._source = source
        self._labels = labels
        self.adversaries = [
            make_adversary(threat, settings, len(labels), source.max_vertices, labels.device)
            for threat in settings.threats
        ]
        self._adversarial_accuracies: list[Tensor] = []

    def __call__(self, rows: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Return the loss of the shapes at `rows` (B,), and the accuracy of those left clean."""
        count = round(self._settings.attacked_share * len(rows))
        count = min(max(count, 1), len(rows) - 1)
        batch = self._source.draw(rows[:count], progress)
        adversary = self.adversaries[int(torch.randint(len(self.adversaries), ()))]
        strength = min(1.0, progress / RAMP_FRACTION)
        attacked = adversary(batch, lambda shifts: self._gradient(batch, shifts), strength)
        clean = self._source.draw(rows[count:], progress)
        logits = torch.cat([self._source.classify(attacked), self._source.classify(clean.shapes)])
        labels = self._labels[torch.cat([batch.rows, clean.rows])]
        is_correct = logits[:count].argmax(dim=1) == labels[:count]
        adversary.adapt(batch.rows, is_correct)
        self._adversarial_accuracies.append(is_correct.float().mean())
        accuracy = top1_accuracy(logits[count:], labels[count:])
        if not self._settings.trades:
            return _cross_entropy(logits, labels), accuracy
        unattacked = self._source.classify(batch.shapes)
        divergence = functional.kl_div(
            logits[:count].log_softmax(dim=1),
            unattacked.log_softmax(dim=1),
            reduction="batchmean",
            log_target=True,
        )
        loss = _cross_entropy(torch.cat([unattacked, logits[count:]]), labels)
        return loss + self._settings.trades * divergence, accuracy

    def pop_adversarial_accuracy(self) -> float:
        """Return the mean accuracy on the attacked batches since the last call."""
        accuracy = torch.stack(self._adversarial_accuracies).mean().item()
        self._adversarial_accuracies.clear()
        return accuracy

    def _gradient(self, batch: Batch, shifts: Tensor) -> Tensor:
        """Return the gradient (B, V, 3) of the log odds of the wrong classes, at these `shifts`."""
        clean = batch.shapes
        shifts = shifts.detach().requires_grad_()
        logits = self._source.classify(clean.with_vertices(clean.vertices + shifts))
        classes = torch.arange(logits.shape[1], device=logits.device)
        goal = Goal(classes != self._labels[batch.rows, None])
        (gradient,) = torch.autograd.grad(goal.log_odds(logits[:, None]).sum(), shifts)
        return gradient.nan_to_num(0, 0, 0) * clean.topology.vertex_mask[..., None]


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)
