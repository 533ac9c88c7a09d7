"""PointNet (Qi, Su, Mo and Guibas, 2017), stored in the key layout of fxia22/pointnet.pytorch."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshwb.models.networks.layers import Layer, Network

DROPOUT = 0.3


def _convolutions(scope: str, *widths: int) -> list[Layer]:
    return [
        Layer(inputs, outputs, f"{scope}.conv{number}", f"{scope}.bn{number}", kernel_axes=1)
        for number, (inputs, outputs) in enumerate(pairwise(widths), start=1)
    ]


class TNet(nn.Module):
    """Multiplies a cloud's rows by a matrix that it predicts from them."""

    def __init__(self, size: int, scope: str) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = _convolutions(scope, size, 64, 128, 1024)
        self.fc1 = Layer(1024, 512, f"{scope}.fc1", f"{scope}.bn4")
        self.fc2 = Layer(512, 256, f"{scope}.fc2", f"{scope}.bn5")
        self.fc3 = Layer(256, size * size, f"{scope}.fc3")
        nn.init.zeros_(self.fc3.weight)
        nn.init.zeros_(self.fc3.bias)

    def forward(self, rows: Tensor, exact: bool) -> Tensor:
        """(B, N, size) -> (B, N, size)"""
        size = rows.shape[2]
        features = self.conv2(self.conv1(rows).relu_()).relu_()
        code = self.conv3.pooled(features, exact).relu_()
        change = self.fc3(self.fc2(self.fc1(code).relu_()).relu_())
        return torch.baddbmm(rows, rows, change.view(-1, size, size))


class PointNet(Network):
    """Layers shared by all points, of the given `widths`; a maximum; and a dense head."""

    def __init__(
        self,
        classes: int,
        *,
        input_transform: bool = True,
        feature_transform: bool = False,
        widths: tuple[int, ...] = (64, 128, 1024),
    ) -> None:
        super().__init__()
        self.input_transform = TNet(3, "feat.stn") if input_transform else None
        self.feature_transform = TNet(widths[0], "feat.fstn") if feature_transform else None
        self.first, *middle, self.last = _convolutions("feat", 3, *widths)
        self.middle = nn.ModuleList(middle)
        self.fc1 = Layer(widths[-1], 512, "fc1", "bn1")
        self.fc2 = Layer(512, 256, "fc2", "bn2")
        self.fc3 = Layer(256, classes, "fc3")

    def forward(self, clouds: Tensor, exact: bool = True) -> Tensor:
        if self.input_transform is not None:
            clouds = self.input_transform(clouds, exact)
        features = self.first(clouds).relu_()
        if self.feature_transform is not None:
            features = self.feature_transform(features, exact)
        for layer in self.middle:
            features = layer(features).relu_()
        code = self.fc2(self.fc1(self.last.pooled(features, exact)).relu_()).relu_()
        logits: Tensor = self.fc3(functional.dropout(code, DROPOUT, self.training))
        return logits
