"""PointNet (Qi, Su, Mo and Guibas, 2017), stored in the key layout of fxia22/pointnet.pytorch."""

from collections.abc import Container
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from meshwb.core.parallel import on_cpu
from meshwb.models.cards import Card
from meshwb.models.layers import LinearBNAct
from meshwb.models.ops.neighbors import sort_spatially
from meshwb.models.point.base import PointCloudNetwork


def _make_shared_layers(scope: str, *widths: int) -> list[LinearBNAct]:
    return [
        LinearBNAct(inputs, outputs, f"{scope}.conv{number}", f"{scope}.bn{number}", kernel_axes=1)
        for number, (inputs, outputs) in enumerate(pairwise(widths), start=1)
    ]


class TNet(nn.Module):
    """PointNet's T-Net, which multiplies each point by a matrix predicted from the whole cloud."""

    def __init__(self, size: int, scope: str, extra: int = 0) -> None:
        """It reads `extra` further channels, such as normals, and passes them on unchanged."""
        super().__init__()
        self.size = size
        self.first, self.second, self.last = _make_shared_layers(scope, size + extra, 64, 128, 1024)
        residual = LinearBNAct(256, size * size, f"{scope}.fc3", slope=1)
        nn.init.zeros_(residual.weight)
        nn.init.zeros_(residual.bias)
        self.head = nn.Sequential(
            LinearBNAct(1024, 512, f"{scope}.fc1", f"{scope}.bn4"),
            LinearBNAct(512, 256, f"{scope}.fc2", f"{scope}.bn5"),
            residual,
        )

    def forward(self, rows: Tensor, exact: bool) -> Tensor:
        """Transform points or features (B, N, size + extra)."""
        size = self.size
        residual = self.head(self.last.max_pool(self.second(self.first(rows)), exact))
        matrices = residual.view(-1, size, size)
        if extra := rows.shape[2] - size:
            matrices = nn.functional.pad(matrices, (0, extra, 0, extra))
        return torch.baddbmm(rows, rows, matrices)


class PointNet(PointCloudNetwork):
    """A shared MLP on each point, max pooling over the points, and a classification head."""

    def __init__(
        self,
        classes: int,
        *,
        input_transform: bool = True,
        feature_transform: bool = False,
        deep: bool = False,
        normals: bool = False,
    ) -> None:
        """With `deep`, there are five shared layers instead of three, and a ReLU after the last."""
        super().__init__()
        extra = 3 if normals else 0
        self.input_transform = TNet(3, "feat.stn", extra) if input_transform else None
        self.feature_transform = TNet(64, "feat.fstn") if feature_transform else None
        widths = (64, 64, 64, 128, 1024) if deep else (64, 128, 1024)
        self.first, *middle, self.last = _make_shared_layers("feat", 3 + extra, *widths)
        self.middle = nn.Sequential(*middle)
        self.last.slope = 0 if deep else 1
        self.head = nn.Sequential(
            LinearBNAct(1024, 512, "fc1", "bn1"),
            LinearBNAct(512, 256, "fc2", "bn2"),
            nn.Dropout(0.3),
            LinearBNAct(256, classes, "fc3", slope=1),
        )

    @classmethod
    def from_card(cls, card: Card, keys: Container[str] | None = None) -> Self:
        """Build the variant whose weights have these keys. No known deep variant has a T-Net."""
        classes = len(card.classes)
        if keys is None:
            return cls(classes, normals=card.normals)
        first, second = (f"feat.{scope}.conv1.weight" in keys for scope in ("stn", "fstn"))
        deep = "feat.conv5.weight" in keys and not (first or second)
        return cls(
            classes,
            input_transform=first,
            feature_transform=second,
            deep=deep,
            normals=card.normals,
        )

    def forward(self, clouds: Tensor, exact: bool = True) -> Tensor:
        """Return the logits (B, C) of clouds (B, N, 3)."""
        if on_cpu(clouds) and not self.training:
            # Near points have zeros in the same features, which the CPU's kernels then skip.
            clouds = sort_spatially(clouds)
        if self.input_transform is not None:
            clouds = self.input_transform(clouds, exact)
        features = self.first(clouds)
        if self.feature_transform is not None:
            features = self.feature_transform(features, exact)
        logits: Tensor = self.head(self.last.max_pool(self.middle(features), exact))
        return logits
