"""The walk network that learns to answer as a victim does.

The paper's imitator is MeshWalker itself. This one must follow networks on edges and faces closely,
so each step is also told of the surface round its vertex: of the shapes of its hinges or, for a
victim that knows which way is up, of where its faces lie and point. It takes many short walks side
by side and pools them before it answers, which leaves far less noise in its gradient.
"""

from collections.abc import Sequence
from statistics import median_low
from typing import Any

import torch
from torch import Tensor, nn

from meshwb.core.geometry.batch import MeshBatch, Topology, dot, take
from meshwb.core.geometry.curvature import angle_deficits, dihedral_angles
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.geometry.walks import visit_counts
from meshwb.models.cards import Card
from meshwb.models.networks import steps
from meshwb.models.networks.primitives import flat_indices
from meshwb.models.networks.walkers import WalkNetwork, WalkOptions

WIDTH, STEPS = 64, 16
FEWEST_WALKS, MOST_WALKS = 32, 64
_HINGE_CHANNELS, _FACE_CHANNELS, _VERTEX_CHANNELS = 14, 1, 3
_UPRIGHT_CHANNELS = 6
_SLIVER = 0.01
"""Added under logarithms, so that a collapsing face stays within range."""


class Imitator(WalkNetwork):
    COMPACT = (
        "Each step also reads the surface round its vertex. One LSTM of 64 follows each "
        "of many short walks, and all their steps are pooled into one answer."
    )

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.upright = self.options.features == "upright"
        placed = _UPRIGHT_CHANNELS * self.upright
        self.embed = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.hinges = None if self.upright else _Hinges()
        self.faces = _Reader(_FACE_CHANNELS + placed)
        self.vertices = _Reader(_VERTEX_CHANNELS + placed)
        self.moves = _Reader(steps.INVARIANTS)
        self.to_vertices = nn.Linear(WIDTH, WIDTH, bias=False)
        self.to_steps = nn.Linear(WIDTH, WIDTH, bias=False)
        self.memory = nn.LSTM(WIDTH, WIDTH)
        pooled = 2 * WIDTH * (1 + self.upright)
        self.scores = nn.Sequential(
            nn.BatchNorm1d(pooled),
            nn.Linear(pooled, 4 * WIDTH),
            nn.SiLU(),
            nn.Linear(4 * WIDTH, len(card.classes)),
        )

    @classmethod
    def described_for(cls, meshes: Sequence[Mesh], upright: bool) -> dict[str, Any]:
        """The fields of its card. Unless `upright`, no rotation changes its answers."""
        vertices = median_low(len(mesh.vertices) for mesh in meshes)
        options = WalkOptions(
            features="upright" if upright else "invariant",
            walks=min(max(vertices // 16, FEWEST_WALKS), MOST_WALKS),
            length=steps.LEAD + STEPS,
        )
        return {"differences": cls.COMPACT, "options": options.model_dump()}

    def read(self, meshes: MeshBatch, walks: Tensor) -> Tensor:
        meshes = steps.standardised(meshes)
        where = steps.places(walks, meshes.vertices.shape[1])
        points, normals = meshes.vertices.mT, steps.vertex_normals(meshes)
        moves = steps.invariants(steps.along(points, where), steps.along(normals, where))
        where = where[steps.LEAD :]
        hinges = None if self.upright else _hinges(meshes)
        features = hinges, self._faces(meshes), self._vertices(meshes, normals)
        with self.quickly(meshes.vertices):
            around = self._surroundings(meshes, *features)
            seen = around.index_select(0, where.flatten())
            inputs = self.to_steps(around).index_select(0, where.flatten())
            inputs = (inputs + self.moves(moves.flatten(1)[None])).relu_()
            states = self.memory(inputs.unflatten(0, where.shape))[0]
        # (steps, answers, walks, width)
        shape = (len(where), -1, walks.shape[2], WIDTH)
        parts = [part.to(moves.dtype).view(shape) for part in (seen, states)]
        shares = _shares(meshes, walks[..., steps.LEAD :])
        pooled = [(part * shares).sum((0, 2)) for part in parts]
        pooled += [part.amax(0).amax(1) for part in parts if self.upright]
        logits: Tensor = self.scores(torch.cat(pooled, dim=1))
        return logits.view(*walks.shape[:2], -1)

    def _surroundings(
        self, meshes: MeshBatch, hinges: Tensor | None, faces: Tensor, vertices: Tensor
    ) -> Tensor:
        """(B V, width) what the hinges tell their faces, and the faces their vertices."""
        topology = meshes.topology
        rows = self.faces(faces)
        rows = self.hinges(hinges, rows, topology) if self.hinges else rows.relu_()
        rows = self.embed(rows)
        rows = _passed(rows, topology.faces, topology.face_mask, vertices.shape[2])
        around: Tensor = self.to_vertices(rows / 6) + self.vertices(vertices)
        return around.relu_()

    def _faces(self, meshes: MeshBatch) -> Tensor:
        """(B, channels, F)"""
        size = meshes.double_areas.sqrt()[:, None]
        if not self.upright:
            return size
        return torch.cat([size, meshes.corners.mean(2), meshes.normals], dim=1)

    def _vertices(self, meshes: MeshBatch, normals: Tensor) -> Tensor:
        """(B, channels, V)"""
        points = meshes.vertices.mT
        features = torch.stack(
            [angle_deficits(meshes), points.norm(dim=1), dot(points, normals)], 1
        )
        return torch.cat([features, points, normals], dim=1) if self.upright else features


class _Reader(nn.Module):
    """(B, channels, N) features -> (B N, width), standardised and mapped."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(channels, affine=False), nn.Linear(channels, WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        rows: Tensor = self.linear(self.norm(features).mT.reshape(-1, features.shape[1]))
        return rows


class _Hinges(nn.Module):
    """Messages from hinges to their faces, back to the hinges, and to the faces again."""

    def __init__(self) -> None:
        super().__init__()
        self.reader = _Reader(_HINGE_CHANNELS)
        self.first, self.own, self.back = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, features: Tensor, faces: Tensor, topology: Topology) -> Tensor:
        """(B, channels, H) and rows (B F, width) -> (B F, width)"""
        size = topology.faces.shape[2]

        def to_faces(rows: Tensor) -> Tensor:
            return _passed(rows, topology.hinge_faces, topology.hinge_mask, size) / 3

        hinges = self.reader(features).relu_()
        faces = (faces + self.first(to_faces(hinges))).relu_()
        told = self.back(faces)
        sides = (flat_indices(side, size).flatten() for side in topology.hinge_faces.unbind(1))
        one, other = (told.index_select(0, side) for side in sides)
        return torch.add(faces, to_faces((self.own(hinges) + one + other).relu_()))


def _hinges(meshes: MeshBatch) -> Tensor:
    """(B, channels, H) each hinge's angle and length and its wings' shapes, in either order."""
    topology = meshes.topology
    points = take(meshes.vertices.mT, topology.hinge_vertices)
    length = meshes.side_lengths.flatten(1).gather(1, topology.hinge_sides)[:, None]
    area = take(meshes.double_areas[:, None], topology.hinge_faces)[:, 0]
    tips = points[:, :, 2:]
    tip_angle = torch.atan2(area, dot(tips - points[:, :, :1], tips - points[:, :, 1:2]))
    height = area / length
    slimness = (height / length + _SLIVER).log()
    wings = torch.stack([tip_angle, slimness, slimness.sigmoid(), height, area], dim=1)
    first, second = wings.unbind(2)
    angle = dihedral_angles(meshes)[:, None]
    own = angle, angle.cos(), length, (length + _SLIVER).log()
    return torch.cat([*own, first + second, (first - second).abs()], dim=1)


def _passed(rows: Tensor, receivers: Tensor, mask: Tensor, size: int) -> Tensor:
    """Rows (B N, width), each sent to its (B, K, N) receivers -> (B size, width) their sums."""
    rows = rows * mask.view(-1, 1).to(rows.dtype)
    sums = rows.new_zeros(len(mask) * size, rows.shape[1])
    for column in receivers.unbind(1):
        sums.index_add_(0, flat_indices(column, size).flatten(), rows)
    return sums


def _shares(meshes: MeshBatch, walks: Tensor) -> Tensor:
    """(B, draws, count, L) -> (L, B draws, count, 1), such that each visited vertex counts once."""
    walks = walks.flatten(0, 1)
    weights = 1 / visit_counts(walks, meshes.vertices).gather(1, walks.flatten(1))
    shares = weights / weights.sum(1, keepdim=True)
    return shares.view_as(walks).permute(2, 0, 1)[..., None]
