"""The training loop of every network, which can be paused and resumed on any device.

Every step is seeded separately, so a resumed run ends with the same weights as an unbroken one.
"""

import math
import string
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.seeds import derive_seed
from meshwb.models.checkpoints.io import write_checkpoint
from meshwb.models.training.config import TrainListener, TrainProgress
from meshwb.models.training.muon import Muon
from meshwb.models.training.run_identity import RunIdentity, read_metadata

CHECKPOINT = "training.safetensors"
SECONDS_BETWEEN_REPORTS = 0.5
SECONDS_BETWEEN_CHECKPOINTS = 60.0

WEIGHT_DECAY = 0.05
WARMUP_FRACTION = 0.05
"""The fraction of the steps over which the learning rate rises."""
MAX_BN_UPDATE_BATCHES = 100
MAX_GRAD_NORM = 5.0
_MUON = "muon"

LossFn = Callable[[Tensor, float], tuple[Tensor, Tensor]]
"""Maps a batch's indices (B,) on the CPU, and the fraction of the run done, to loss and accuracy.

It draws from torch's global generators, which are seeded anew for each step.
"""


class Schedule(Protocol):
    """The settings that the training loop reads."""

    @property
    def epochs(self) -> int:
        """The number of passes over the examples."""

    @property
    def batch_size(self) -> int:
        """The number of examples in a step."""

    @property
    def learning_rate(self) -> float:
        """The peak learning rate."""

    @property
    def seed(self) -> int:
        """The seed from which that of every step is derived."""


@contextmanager
def seeded_training(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch and enable gradients for building and training a network, then restore both."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.manual_seed(derive_seed(seed, "weights"))
        yield


class Trainer:
    """Trains with AdamW, a warm-up and a cosine decay, on shuffled batches of `examples` indices.

    It resumes from the checkpoint in `folder` if there is one, which must match `identity`. With
    `use_muon`, matrices are optimised by Muon, which needs far fewer steps. A resumed run keeps
    the optimiser that it began with.
    """

    def __init__(
        self,
        network: nn.Module,
        schedule: Schedule,
        examples: int,
        identity: RunIdentity,
        folder: Path,
        weight_decay: float = WEIGHT_DECAY,
        *,
        use_muon: bool = False,
        file: str = CHECKPOINT,
    ) -> None:
        self.network = network
        self.schedule = schedule
        self.examples = examples
        # Rows that are left over join the other batches: batch norm cannot train on one.
        self.batches = max(1, examples // schedule.batch_size)
        self.step = 0
        self.steps = schedule.epochs * self.batches

        self.identity = identity
        self.checkpoint = folder / file
        saved = self._read_checkpoint() if self.checkpoint.exists() else None
        if saved:
            use_muon = any(part.startswith(_MUON) for part in saved)
        self.optimisers = _make_optimisers(network, weight_decay, use_muon)
        """Keyed by the prefix of their state in a checkpoint."""
        if saved:
            self._restore(saved)

    def fit(self, loss_fn: LossFn, report: TrainListener) -> None:
        """Run the remaining steps. If `report` raises, a checkpoint keeps the steps so far."""
        reported = saved = time.monotonic()
        results = []
        for rows in self._remaining_batches():
            results.append(self._train_step(loss_fn, rows))
            now = time.monotonic()
            if self.step % self.batches and now - reported < SECONDS_BETWEEN_REPORTS:
                continue
            loss, accuracy = torch.stack(results).mean(dim=0).tolist()
            if not math.isfinite(loss):
                raise MeshwbError(f"training diverged by step {self.step}; lower learning_rate")
            reported = now
            results = []
            epoch = math.ceil(self.step / self.batches)
            epochs = self.schedule.epochs
            if now - saved >= SECONDS_BETWEEN_CHECKPOINTS or self.step == self.steps:
                self._save()
                saved = now
            try:
                report(TrainProgress(epoch, epochs, self.step, self.steps, loss, accuracy))
            except BaseException:
                self._save()
                raise

    @torch.no_grad()
    def update_bn(self, loss_fn: LossFn) -> None:
        """Recompute the batch norm statistics with the final weights and without dropout.

        The running averages lag behind the weights, which is enough to ruin a short run.
        """
        norms = [part for part in self.network.modules() if isinstance(part, nn.BatchNorm1d)]
        for module in self.network.modules():
            if isinstance(module, nn.Dropout):
                module.eval()
        torch.manual_seed(derive_seed(self.schedule.seed, "settle"))
        batches = torch.randperm(self.examples).tensor_split(self.batches)
        if not norms:
            return
        for number, rows in enumerate(batches[:MAX_BN_UPDATE_BATCHES], start=1):
            for norm in norms:
                norm.momentum = 1 / number
            loss_fn(rows, 1.0)

    def delete_checkpoint(self) -> None:
        """Delete the checkpoint, once the model is safely written."""
        self.checkpoint.unlink()

    def _remaining_batches(self) -> Iterator[Tensor]:
        for epoch in range(self.step // self.batches, self.schedule.epochs):
            torch.manual_seed(derive_seed(self.schedule.seed, "epoch", epoch))
            order = torch.randperm(self.examples)
            yield from order.tensor_split(self.batches)[self.step % self.batches :]

    def _train_step(self, loss_fn: LossFn, rows: Tensor) -> Tensor:
        """Take one optimiser step, and return its loss and accuracy as (2,)."""
        torch.manual_seed(derive_seed(self.schedule.seed, "step", self.step))
        lr_scale = min((self.step + 1) / (WARMUP_FRACTION * self.steps), 1.0)
        lr_scale *= math.cos(math.pi / 2 * self.step / self.steps) ** 2
        loss, accuracy = loss_fn(rows, self.step / self.steps)
        self.network.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRAD_NORM)
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = lr_scale * self.schedule.learning_rate
            optimiser.step()
        self.step += 1
        return torch.stack([loss.detach(), accuracy.detach()])

    def _save(self) -> None:
        tensors = {f"network/{key}": value for key, value in self.network.state_dict().items()}
        for prefix, optimiser in self.optimisers.items():
            for number, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{prefix}{number}/{key}": value for key, value in state.items()}
        metadata = self.identity.to_metadata() | {"step": str(self.step)}
        write_checkpoint(self.checkpoint, tensors, metadata)

    def _read_checkpoint(self) -> dict[str, dict[str, Tensor]]:
        """Return the tensors of the network, and of each parameter's optimiser state."""
        if not self.identity.matches(read_metadata(self.checkpoint)):
            raise InputError(
                self.checkpoint, "is from other settings or data; delete it to start again"
            )
        parts: dict[str, dict[str, Tensor]] = {}
        for name, tensor in load_file(self.checkpoint).items():
            part, _, key = name.partition("/")
            parts.setdefault(part, {})[key] = tensor.clone()
        return parts

    def _restore(self, parts: dict[str, dict[str, Tensor]]) -> None:
        self.network.load_state_dict(parts.pop("network"))
        for prefix, optimiser in self.optimisers.items():
            names = (name for name in parts if name.rstrip(string.digits) == prefix)
            state = {int(name.removeprefix(prefix)): parts[name] for name in names}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
        self.step = int(read_metadata(self.checkpoint)["step"])


def _make_optimisers(
    network: nn.Module, weight_decay: float, use_muon: bool
) -> dict[str, torch.optim.Optimizer]:
    """Return AdamW, and with `use_muon` also Muon, which takes only parameters with two axes."""
    parameters = list(network.parameters())
    vectors = {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0}
    others = [p for p in parameters if p.ndim > 1]
    matrices = [p for p in others if use_muon and p.ndim == 2]
    rest = [p for p in others if not use_muon or p.ndim > 2]
    groups = [{"params": rest, "weight_decay": weight_decay}, vectors]
    optimisers: dict[str, torch.optim.Optimizer] = {"": torch.optim.AdamW(groups, fused=True)}
    if matrices:
        optimisers[_MUON] = Muon(matrices, weight_decay)
    return optimisers


def top1_accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the fraction of logits (B, C) whose argmax is the label (B,)."""
    return (logits.argmax(dim=1) == labels).float().mean()


def to_fp16(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert weights for storage: onto the CPU, with matrices in float16."""
    return {
        key: (tensor.half() if tensor.ndim > 1 and tensor.is_floating_point() else tensor).cpu()
        for key, tensor in weights.items()
    }
