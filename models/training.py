"""Training a point-cloud classifier, on any device, in a run that can stop and go on."""

import hashlib
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.seeds import derive_seed
from meshwb.core.victims.points import normalise
from meshwb.models.cards import Card, make_card
from meshwb.models.checkpoints import read_checkpoint, write_checkpoint
from meshwb.models.clouds import Clouds, training_and_test
from meshwb.models.loading import make_victim
from meshwb.models.networks.dgcnn import DGCNN
from meshwb.models.networks.layers import Network
from meshwb.models.networks.pointnet import PointNet
from meshwb.models.networks.pointnet2 import PointNet2
from meshwb.models.networks.primitives import take
from meshwb.models.recipes import TrainListener, TrainProgress, TrainSettings
from meshwb.models.scoring import scored

NETWORKS = {"pointnet": PointNet, "pointnet2": PointNet2, "dgcnn": DGCNN}
CHECKPOINT, CHECKPOINT_FORMAT = "training.safetensors", "1"
SECONDS_BETWEEN_REPORTS, SECONDS_BETWEEN_CHECKPOINTS = 0.5, 60.0

DOUBLINGS = {"pointnet": (0.5, 0.75), "pointnet2": (0.35, 0.85, 0.97), "dgcnn": (0.55, 0.83, 0.96)}
"""The shares of a run at which clouds double in size, to end with all their points."""
FEWEST_POINTS = 128
WEIGHT_DECAY = 0.05
WARM_UP = 0.05
"""The share of the steps over which the learning rate rises."""
SETTLING_BATCHES = 100
STRETCH, JITTER = 1.3, 0.01
"""Augmentation: the largest factor on an axis, and the largest deviation of a cloud's noise."""


def train(
    settings: TrainSettings,
    out_path: Path,
    checkpoint_folder: Path,
    device: torch.device | str,
    listener: TrainListener | None = None,
    command: str = "",
) -> Card:
    """Train, or go on from the checkpoint in `checkpoint_folder`, and write the model.

    The model is that of the last step. The test shapes only measure it, as it is stored.
    """
    device, report = torch.device(device), listener or (lambda progress: None)
    reading = TrainProgress(1, settings.epochs, 0, settings.epochs, settings.points, 0.0, 0.0)
    training, test = training_and_test(settings, lambda: report(reading))
    card = make_card(
        settings.data,
        name=out_path.stem,
        architecture=settings.architecture,
        classes=sorted(set(training.labels)),
        points=settings.points,
        data=f"{len(training.labels):,} shapes of {training.title}. {settings.credit}".strip(),
        command=command,
        warnings=[f"Left out {cause}" for cause in (*training.skipped, *test.skipped)],
    )
    with _own_state(device):
        run = _Run(settings, training, card.classes, checkpoint_folder / CHECKPOINT, device)
        run.finish(report)
        run.settle_norms()
    weights = {key: w.half() if w.ndim > 1 else w for key, w in run.network.weights().items()}
    weights = {key: tensor.cpu() for key, tensor in weights.items()}
    victim = make_victim(out_path, weights, card, device)
    card = scored(card, victim, test.points, test.labels, test.title)
    write_checkpoint(out_path, weights, card.metadata())
    run.checkpoint.unlink()
    return card


class _Run:
    """Every step seeds itself, so a run that was stopped ends as it would have ended anyway."""

    def __init__(
        self,
        settings: TrainSettings,
        clouds: Clouds,
        classes: tuple[str, ...],
        checkpoint: Path,
        device: torch.device,
    ) -> None:
        self.settings, self.checkpoint = settings, checkpoint
        self.points = clouds.points.to(device)
        self.labels = torch.tensor([classes.index(name) for name in clouds.labels], device=device)
        # Shapes that are left over join the other batches: batch norm cannot train on one.
        self.batches = max(1, len(self.labels) // settings.batch_size)
        self.step, self.steps = 0, settings.epochs * self.batches

        torch.manual_seed(derive_seed(settings.seed, "weights"))
        self.network: Network = NETWORKS[settings.architecture](len(classes)).to(device)
        if settings.start is not None:
            self.network.load_weights(read_checkpoint(settings.start)[0])
        parameters = list(self.network.parameters())
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
            {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(groups, fused=True)

        recipe = settings.model_dump_json(exclude={"data", "test_data", "credit"})
        identity = f"{recipe} {tuple(clouds.points.shape)} {clouds.labels}"
        self.identity = hashlib.sha256(identity.encode()).hexdigest()
        if checkpoint.exists():
            self._restore()

    def finish(self, report: TrainListener) -> None:
        reported = saved = time.monotonic()
        results = []
        for rows in self._batches_left():
            points = _points_at(self.step / self.steps, self.settings)
            results.append(self._learn(rows, points))
            now = time.monotonic()
            if self.step % self.batches and now - reported < SECONDS_BETWEEN_REPORTS:
                continue
            loss, accuracy = torch.stack(results).mean(dim=0).tolist()
            if not math.isfinite(loss):
                raise MeshwbError(f"training diverged by step {self.step}; lower learning_rate")
            reported, results = now, []
            epoch, epochs = math.ceil(self.step / self.batches), self.settings.epochs
            if now - saved >= SECONDS_BETWEEN_CHECKPOINTS or self.step == self.steps:
                self._save()
                saved = now
            try:
                report(TrainProgress(epoch, epochs, self.step, self.steps, points, loss, accuracy))
            except BaseException:
                self._save()
                raise

    @torch.no_grad()
    def settle_norms(self) -> None:
        """Measure the batch norms' statistics afresh, on the final weights and without dropout.

        The running averages lag behind the weights, which is enough to ruin a short run.
        """
        torch.manual_seed(derive_seed(self.settings.seed, "settle"))
        self.network.density = 1.0
        batches = torch.randperm(len(self.labels)).tensor_split(self.batches)
        for number, rows in enumerate(batches[:SETTLING_BATCHES], start=1):
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm1d):
                    module.momentum = 1 / number
                elif isinstance(module, nn.Dropout):
                    module.eval()
            self.network(_augmented(self.points[rows], self.settings.points))

    def _batches_left(self) -> Iterator[Tensor]:
        for epoch in range(self.step // self.batches, self.settings.epochs):
            torch.manual_seed(derive_seed(self.settings.seed, "epoch", epoch))
            order = torch.randperm(len(self.labels)).to(self.labels.device)
            yield from order.tensor_split(self.batches)[self.step % self.batches :]

    def _learn(self, rows: Tensor, points: int) -> Tensor:
        """One step. Returns (2,): its loss and its accuracy."""
        torch.manual_seed(derive_seed(self.settings.seed, "step", self.step))
        rate = min((self.step + 1) / (WARM_UP * self.steps), 1.0)
        rate *= math.cos(math.pi / 2 * self.step / self.steps) ** 2
        for group in self.optimiser.param_groups:
            group["lr"] = rate * self.settings.learning_rate
        self.network.density = points / self.settings.points
        logits, labels = self.network(_augmented(self.points[rows], points)), self.labels[rows]
        loss = functional.cross_entropy(
            logits, labels, label_smoothing=self.settings.label_smoothing
        )
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5.0)
        self.optimiser.step()
        self.step += 1
        return torch.stack([loss.detach(), (logits.argmax(dim=1) == labels).float().mean()])

    def _save(self) -> None:
        tensors = {f"network/{key}": value for key, value in self.network.state_dict().items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{key}": value for key, value in state.items()}
        metadata = {"format": CHECKPOINT_FORMAT, "run": self.identity, "step": str(self.step)}
        write_checkpoint(self.checkpoint, tensors, metadata)

    def _restore(self) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(self.checkpoint, "pt") as file:
                metadata, names = file.metadata() or {}, file.keys()
                for name in names:
                    part, _, key = name.partition("/")
                    parts.setdefault(part, {})[key] = file.get_tensor(name).clone()
        except SafetensorError as error:
            raise InputError(
                self.checkpoint, f"is damaged ({error}); delete it to start again"
            ) from None
        if (metadata.get("format"), metadata.get("run")) != (CHECKPOINT_FORMAT, self.identity):
            raise InputError(
                self.checkpoint, "is from other settings or data; delete it to start again"
            )
        self.network.load_state_dict(parts.pop("network"))
        state = {int(number): tensors for number, tensors in parts.items()}
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        self.step = int(metadata["step"])


def _points_at(progress: float, settings: TrainSettings) -> int:
    halvings = sum(progress < share for share in DOUBLINGS[settings.architecture])
    return max(settings.points >> halvings, min(settings.points, FEWEST_POINTS))


def _augmented(clouds: Tensor, points: int) -> Tensor:
    """(B, N, 3) -> (B, points, 3): a random part of each cloud, stretched and jittered."""
    clouds = take(clouds, torch.rand_like(clouds[:, :, 0]).argsort(dim=1)[:, :points])
    stretch = STRETCH ** (2 * torch.rand_like(clouds[:, :1]) - 1)
    noise = JITTER * torch.rand_like(clouds[:, :1, :1]) * torch.randn_like(clouds)
    return normalise(clouds * stretch + noise)


@contextmanager
def _own_state(device: torch.device) -> Iterator[None]:
    """Reseed freely and let a GPU round its products, and leave torch as it was afterwards."""
    precision = torch.get_float32_matmul_precision()
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.set_float32_matmul_precision("high" if device.type == "cuda" else precision)
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(precision)
