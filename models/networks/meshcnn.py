"""MeshCNN (Hanocka, Hertz, Fish, Giryes, Fleishman and Cohen-Or, 2019).

It is stored in the key layout of ranahanocka/MeshCNN. No mesh is padded, and each pooling keeps a
share of a mesh's edges, which for 750 edges gives the published counts.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from meshwb.core.geometry.batch import dot
from meshwb.models.cards import Card
from meshwb.models.networks.collapse import collapse
from meshwb.models.networks.edgewise import EdgeNetwork, dihedral_angles, legs, lengths
from meshwb.models.networks.halfedges import HalfEdges, Surfaces, on
from meshwb.models.networks.rings import EdgeConvolution, Rings
from meshwb.models.networks.sparse import means

WIDTHS = {"published": (64, 128, 256, 256), "compact": (16, 32, 48, 64)}
GROUPS = 16
KEPT = (600, 450, 300, 180)
"""The edges that are left after each stage, of 750."""
SOFTENING = 0.1
"""The authors add this to lengths before they divide by them, so the features depend on scale."""
_FLATTEST = 1 - 1e-7


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv0, self.conv1 = EdgeConvolution(inputs, outputs), EdgeConvolution(outputs, outputs)
        self.bn1 = nn.BatchNorm1d(outputs)

    def forward(self, rows: Tensor, rings: Rings) -> Tensor:
        hidden: Tensor = self.conv0(rows, rings)
        return torch.relu_(hidden + self.conv1(self.bn1(hidden.relu()), rings))


class MeshNorm(nn.GroupNorm):
    def forward(self, rows: Tensor) -> Tensor:
        """One mesh's rows (E, C), which are read in place, as an image with its channels last."""
        image = super().forward(rows[None, None].permute(0, 3, 1, 2))
        return image.permute(0, 2, 3, 1).view_as(rows)


class MeshCNN(EdgeNetwork):
    COMPACT = (
        "Widths 16/32/48/64 in place of 64/128/256/256; batch norm in place of group norm, "
        "and before the head; "
        "true angles, which do not depend on scale; a dihedral angle that tells convex from "
        "concave; and the logarithms of the two height ratios."
    )

    def __init__(self, card: Card) -> None:
        widths = WIDTHS[card.size]
        super().__init__(card, 5, widths[-1])
        self.radius, self.compact = card.radius, card.size == "compact"
        for stage, (inputs, outputs) in enumerate(pairwise((5, *widths))):
            self.add_module(f"conv{stage}", Residual(inputs, outputs))
            norm = nn.BatchNorm1d(outputs) if self.compact else MeshNorm(GROUPS, outputs)
            self.add_module(f"norm{stage}", norm)
        if self.compact:
            self.before_head = nn.BatchNorm1d(widths[-1])

    def features(self, diamonds: Tensor) -> Tensor:
        """The dihedral angle, both far angles and both heights over the edge's length."""
        along, up = legs(self.radius * diamonds)
        length, normals = lengths(along), torch.cross(along, up, dim=1)
        if self.compact:
            dihedral, double_areas = dihedral_angles(along, up, normals), lengths(normals)
            angles = torch.atan2(double_areas, dot(up, up - along))
            ratios = (double_areas / length.square()).log()
        else:
            dihedral = math.pi - _angle(*normals.split(1))
            angles = _angle(up, up - along)
            foot = dot(along, up) / (length * (length + SOFTENING))
            ratios = lengths(up - foot[:, None] * along) / length
        return torch.stack([dihedral[0], *_ascending(angles), *_ascending(ratios)], dim=1)

    def pooled(self, rows: Tensor, edges: Surfaces) -> tuple[Tensor, list[int]]:
        left: HalfEdges = edges
        for stage, kept in enumerate(KEPT):
            rows = self.get_submodule(f"conv{stage}")(rows, Rings(left.neighbours, rows.device))
            norm = self.get_submodule(f"norm{stage}")
            if self.compact:
                rows = norm(rows).relu_()
            else:
                rows = torch.cat([norm(part) for part in rows.split(left.counts.tolist())]).relu_()
            costs = torch.linalg.vector_norm(rows.detach(), dim=1).cpu().double().numpy()
            left, holdings = collapse(left, costs, edges.counts * kept // 750)
            holders, held = on(rows, holdings)
            rows = means(holders, held, int(left.counts.sum())) @ rows
        return rows, left.counts.tolist()


def _angle(first: Tensor, second: Tensor) -> Tensor:
    cosines = dot(first, second) / (lengths(first) + SOFTENING) / (lengths(second) + SOFTENING)
    return cosines.clamp(-_FLATTEST, _FLATTEST).acos()


def _ascending(pair: Tensor) -> tuple[Tensor, Tensor]:
    return torch.minimum(*pair), torch.maximum(*pair)
