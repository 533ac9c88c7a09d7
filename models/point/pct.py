"""PCT, the Point Cloud Transformer (Guo, Cai, Liu, Mu, Martin and Hu, 2021).

It is stored in the key layout of Strawberry-Eat-Mango/PCT_Pytorch.
"""

from collections.abc import Mapping
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshwb.models.layers import LinearBNAct, make_head
from meshwb.models.point.base import PointCloudNetwork
from meshwb.models.point.local_groups import Groups, apply_to_edges, find_groups

_Conv = partial(LinearBNAct, kernel_axes=1)
_CENTRES = (512, 256)
_NEIGHBOURS = 32
_NORM_STRIDE = 7
"""It shares no factor with a group's size, so that the sample has near and far neighbours."""


def _make_two_layers(prefix: str, inputs: int, outputs: int) -> list[LinearBNAct]:
    return [
        _Conv(width, outputs, f"{prefix}conv{number}", f"{prefix}bn{number}", bias=False)
        for number, width in enumerate((inputs, outputs), start=1)
    ]


class NeighbourEmbedding(nn.Module):
    """Two layers on each centre's edges to its neighbours, then max pooling."""

    def __init__(self, width: int, scope: str) -> None:
        super().__init__()
        self.first, self.second = _make_two_layers(f"{scope}.", width, width)

    def forward(self, rows: Tensor, groups: Groups, exact: bool) -> Tensor:
        """Map (B, N, width / 2) to (B, S, width)."""
        edges = apply_to_edges(self.first, rows, groups)
        pooled = self.second.max_pool(edges, exact, _NORM_STRIDE)
        return pooled.view(*groups.centres.shape, -1)


class OffsetAttention(nn.Module):
    """Self-attention whose residual branch reads the input minus the attended values."""

    def __init__(self, width: int, scope: str) -> None:
        super().__init__()
        self.q_conv = nn.Conv1d(width, width // 4, 1, bias=False)
        self.k_conv = nn.Conv1d(width, width // 4, 1, bias=False)
        self.q_conv.weight = self.k_conv.weight
        self.value = _Conv(width, width, f"{scope}.v_conv", slope=1)
        self.out = _Conv(width, width, f"{scope}.trans_conv", f"{scope}.after_norm")
        self.out.scale_initial_output(0.1)

    def forward(self, rows: Tensor) -> Tensor:
        """Map (B, S, width) to the same shape."""
        queries = keys = functional.linear(rows, self.k_conv.weight[:, :, 0])
        if self.q_conv.weight is not self.k_conv.weight:
            queries = functional.linear(rows, self.q_conv.weight[:, :, 0])
        attention = (queries @ keys.mT).softmax(dim=2).mT
        attended = attention @ self.value(rows) / (attention.sum(dim=2, keepdim=True) + 1e-9)
        update: Tensor = self.out(rows - attended)
        return rows + update


class PCT(PointCloudNetwork):
    """Two neighbour embeddings, four offset-attention layers, max pooling and a head."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Sequential(*_make_two_layers("", 3, 64))
        self.local = nn.ModuleList(
            NeighbourEmbedding(width, f"gather_local_{number}")
            for number, width in enumerate((128, 256))
        )
        self.tokens = nn.Sequential(*_make_two_layers("pt_last.", 256, 256))
        self.pt_last = nn.ModuleDict(
            {f"sa{number}": OffsetAttention(256, f"pt_last.sa{number}") for number in range(1, 5)}
        )
        self.wide = _Conv(1280, 1024, "conv_fuse.0", "conv_fuse.1", slope=0.2, bias=False)
        self.head = make_head(
            LinearBNAct(1024, 512, "linear1", "bn6", slope=0.2, bias=False),
            LinearBNAct(512, 256, "linear2", "bn7", slope=0.2),
            LinearBNAct(256, classes, "linear3", slope=1),
            dropout=0.2,
        )

    def load_weights(self, weights: Mapping[str, Tensor]) -> Self:
        """Load the weights. Queries and keys share theirs, unless the checkpoint's differ."""
        for name, layer in self.pt_last.items():
            assert isinstance(layer, OffsetAttention)
            query, key = (weights[f"pt_last.{name}.{part}_conv.weight"] for part in "qk")
            if not torch.equal(query, key):
                layer.q_conv.weight = nn.Parameter(layer.k_conv.weight.detach().clone())
        return super().load_weights(weights)

    def forward(self, clouds: Tensor, exact: bool = True) -> Tensor:
        """Return the logits (B, C) of clouds (B, N, 3)."""
        local = self.embedding(clouds)
        levels = find_groups(self, clouds, _CENTRES, _NEIGHBOURS)
        for embed, groups in zip(self.local, levels, strict=True):
            local = embed(local, groups, exact)
        layers = [self.tokens(local)]
        for attend in self.pt_last.values():
            layers.append(attend(layers[-1]))
        pooled = self.wide.max_pool(torch.cat([*layers[1:], local], dim=2), exact, _NORM_STRIDE)
        logits: Tensor = self.head(pooled)
        return logits
