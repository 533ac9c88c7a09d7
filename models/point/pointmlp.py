"""PointMLP (Ma, Qin, You, Ran and Fu, 2022), in the key layout of ma-xu/pointMLP-pytorch."""

from collections.abc import Container
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from meshwb.models.cards import Card
from meshwb.models.layers import LinearBNAct, make_head
from meshwb.models.ops.grouping import group_max
from meshwb.models.ops.indexing import flat_indices, gather_rows
from meshwb.models.ops.sparse import SparseMatrix
from meshwb.models.point.base import PointCloudNetwork
from meshwb.models.point.local_groups import Groups, apply_to_edges, find_groups

_CENTRES = (512, 256, 128, 64)
_NEIGHBOURS = 24


class _Size(NamedTuple):
    widths: tuple[int, ...]
    """Those of the embedding and of the four stages."""
    blocks: tuple[int, ...]
    """Each stage has this many residual blocks before its max pooling, and as many after."""
    bottleneck: int
    """The factor by which a residual block is narrower in its middle."""


_ELITE = _Size((32, 64, 128, 256, 256), (1, 1, 2, 1), 4)
_FULL = _Size((64, 128, 256, 512, 1024), (2, 2, 2, 2), 1)


def _make_layer(inputs: int, outputs: int, scope: str, slope: float = 0) -> LinearBNAct:
    return LinearBNAct(
        inputs, outputs, f"{scope}.0", f"{scope}.1", slope=slope, kernel_axes=1, bias=False
    )


class ResidualBlock(nn.Module):
    """Two layers with a skip connection. The caller applies the ReLU that follows the sum."""

    def __init__(self, width: int, hidden: int, scope: str) -> None:
        super().__init__()
        self.first = _make_layer(width, hidden, f"{scope}.net1")
        self.second = _make_layer(hidden, width, f"{scope}.net2", slope=1)
        self.second.scale_initial_output(0.1)

    def forward(self, rows: Tensor) -> Tensor:
        """Map (R, width) to the same shape."""
        hidden = self.first(rows)
        if self.training:
            update: Tensor = self.second(hidden)
            return update + rows
        weight, bias = self.second.fused_affine()
        return (rows + bias).addmm_(hidden, weight.T)


class GeometricAffine(nn.Module):
    """Divides a cloud's offsets xj − xi by their standard deviation, then scales and shifts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # The authors start at 1, where the offsets' sampling noise slows the first epochs.
        self.affine_alpha = nn.Parameter(torch.full((1, 1, 1, width), 0.25))
        self.affine_beta = nn.Parameter(torch.zeros(1, 1, 1, width))

    def forward(self, rows: Tensor, groups: Groups) -> tuple[Tensor, Tensor]:
        """Return the scale (B, 1, K) and the shift (K,) for the offsets among rows (B, N, K)."""
        deviation = _offset_variance(rows, groups).clamp_min(1e-30).sqrt()
        return self.affine_alpha[0] / (deviation[:, None, None] + 1e-5), self.affine_beta.flatten()


def _offset_variance(rows: Tensor, groups: Groups) -> Tensor:
    """Return the unbiased variance (B,) of all entries of xj − xi, without forming the offsets.

    Summed over a centre's k neighbours, |xj − xi|² is Σ|xj|² − 2 xi · Σxj + k |xi|².
    """
    clouds, count, size = groups.members.shape
    rows = rows - rows.detach().mean(dim=1, keepdim=True)  # This reduces cancellation.
    sources = flat_indices(groups.members.flatten(1), rows.shape[1]).flatten()
    targets = torch.arange(len(sources), device=rows.device) // size
    adjacency = SparseMatrix(targets, sources, rows.new_ones(len(sources)), clouds * count)
    sums = (adjacency @ rows.flatten(0, 1)).view(clouds, count, -1)
    centres = gather_rows(rows, groups.centres)
    total = (sums - size * centres).sum(dim=(1, 2))
    squares = rows.square().sum(dim=2).gather(1, groups.members.flatten(1)).sum(dim=1)
    squares = squares + (centres * (size * centres - 2 * sums)).sum(dim=(1, 2))
    entries = count * size * rows.shape[2]
    return (squares - total.square() / entries) / (entries - 1)


class Stage(nn.Module):
    """Residual blocks on each centre's neighbours, max pooling, and blocks on the centres."""

    def __init__(self, inputs: int, width: int, blocks: int, hidden: int, number: int) -> None:
        super().__init__()
        self.transfer = _make_layer(2 * inputs, width, f"pre_blocks_list.{number}.transfer.net")
        make_block = partial(ResidualBlock, width, hidden)
        self.before, self.after = (
            nn.ModuleList(
                make_block(f"{part}_blocks_list.{number}.operation.{block}")
                for block in range(blocks)
            )
            for part in ("pre", "pos")
        )

    def forward(self, rows: Tensor, groups: Groups, affine: tuple[Tensor, Tensor]) -> Tensor:
        """Map (B, N, inputs) to (B, S, width)."""
        edges = apply_to_edges(self.transfer, rows, groups, affine)
        *blocks, last = self.before
        hidden = edges.flatten(0, 1)
        for block in blocks:
            hidden = block(hidden).relu_()
        # A ReLU commutes with max pooling, after which it has k times less to do.
        pooled = group_max(last(hidden).view_as(edges)).relu()
        for block in self.after:
            pooled = block(pooled).relu_()
        return pooled.view(*groups.centres.shape, -1)


class PointMLP(PointCloudNetwork):
    """Four stages of residual MLPs on normalised neighbourhoods, max pooling and a head."""

    def __init__(self, classes: int, *, elite: bool = True) -> None:
        """With `elite`, it is the authors' small variant, PointMLP-Elite."""
        super().__init__()
        widths, blocks, bottleneck = _ELITE if elite else _FULL
        self.embedding = _make_layer(3, widths[0], "embedding.net")
        self.local_grouper_list = nn.ModuleList(map(GeometricAffine, widths[:-1]))
        self.stages = nn.ModuleList(
            Stage(inputs, width, blocks[number], width // bottleneck, number)
            for number, (inputs, width) in enumerate(pairwise(widths))
        )
        self.head = make_head(
            LinearBNAct(widths[-1], 512, "classifier.0", "classifier.1"),
            LinearBNAct(512, 256, "classifier.4", "classifier.5"),
            LinearBNAct(256, classes, "classifier.8", slope=1),
            dropout=0.2,
        )

    @classmethod
    def from_card(cls, card: Card, keys: Container[str] | None = None) -> Self:
        """Build the Elite variant, unless the keys are those of the full-size network."""
        is_full = keys is not None and "pre_blocks_list.0.operation.1.net1.0.weight" in keys
        return cls(len(card.classes), elite=not is_full)

    def forward(self, clouds: Tensor, exact: bool = True) -> Tensor:
        """Return the logits (B, C) of clouds (B, N, 3). They are always exact."""
        rows = self.embedding(clouds)
        levels = find_groups(self, clouds, _CENTRES, _NEIGHBOURS)
        for normalise, stage, groups in zip(
            self.local_grouper_list, self.stages, levels, strict=True
        ):
            rows = stage(rows, groups, normalise(rows, groups))
        logits: Tensor = self.head(group_max(rows))
        return logits
