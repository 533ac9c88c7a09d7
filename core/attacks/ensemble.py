"""The surrogates of a task as one ensemble, which scores the victim's classes on varied inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from meshwb.core.attacks.task import Task
from meshwb.core.errors import InputError
from meshwb.core.mesh.batch import MeshBatch, pad_and_stack
from meshwb.core.names import match_classes
from meshwb.core.ops.bvh import BVH
from meshwb.core.ops.sampling import BarycentricPoints
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.base import Victim
from meshwb.core.victims.point_cloud import PointCloudVictim, PointNetwork

SURROGATES_PER_STEP = 2
"""The surrogates take turns, so that the cost of a step does not grow with their number."""


@runtime_checkable
class DensityAware(Protocol):
    """A network on points that can scale its neighbourhoods to a sparser cloud."""

    def with_density(self, density: float) -> PointNetwork:
        """Return the network for clouds with this fraction of its usual points."""
        ...


@dataclass(frozen=True)
class InputDiversity:
    """Random changes to each input of a surrogate, which keep an attack from overfitting to it."""

    linear: float = 0.0
    """The standard deviation of each entry of a random linear map around the identity."""
    jitter: float = 0.0
    """The standard deviation of the noise on each point. A network on meshes gets none."""
    detail: float = 1.0
    """The share of its points or walks that a surrogate sees."""

    def transform_shapes(self, positions: Tensor, rng: BatchedRNG) -> Tensor:
        """Change points or vertices (B, N, 3) before a surrogate normalises them."""
        return positions + self.linear * positions @ rng.normal(3, 3).to(positions)

    def transform_inputs(self, clouds: Tensor, rng: BatchedRNG) -> Tensor:
        """Change the normalised `clouds` (B, N, 3) that a network on points is about to read."""
        return clouds + self.jitter * rng.normal(clouds.shape[1], 3).to(clouds)


NO_DIVERSITY = InputDiversity()


@dataclass(frozen=True)
class Surrogate:
    """One network of an ensemble, with the clean shapes in the form that it takes."""

    network: Victim
    columns: Tensor
    """(C,) the index of each of the victim's classes among this network's."""
    clean: MeshBatch
    sites: BarycentricPoints | None
    """If the network needs remeshed copies, where their vertices lie on the task's meshes."""

    @classmethod
    def from_task(cls, task: Task, network: Victim) -> "Surrogate":
        """Match the classes by name, and remesh the task's shapes if `network` needs that."""
        indices = match_classes(task.victim.classes, network.classes)
        if indices is None:
            raise InputError("a surrogate", "lacks some of the victim's classes")
        columns = torch.tensor(indices, device=network.device)
        copies = [network.preprocess_mesh(mesh) for mesh in task.meshes]
        if all(copy is mesh for copy, mesh in zip(copies, task.meshes, strict=True)):
            return cls(network, columns, task.batch, None)
        clean = MeshBatch.from_meshes(copies, network.device)
        found = [
            BVH.from_mesh(mesh).closest_points(mesh.vertices, copy.vertices)
            for mesh, copy in zip(task.meshes, copies, strict=True)
        ]
        faces, weights = (pad_and_stack(rows, clean.vertices) for rows in zip(*found, strict=True))
        return cls(network, columns, clean, BarycentricPoints(faces, weights.mT.contiguous()))

    def __getitem__(self, kept: list[int]) -> "Surrogate":
        sites = self.sites and BarycentricPoints(self.sites.faces[kept], self.sites.weights[kept])
        return Surrogate(self.network.select(kept), self.columns, self.clean[kept], sites)

    def logits(self, shifts: MeshBatch, rng: BatchedRNG, diversity: InputDiversity) -> Tensor:
        """Return logits (B, C) for one draw. The vertices of `shifts` are the task's shifts."""
        own_shifts = self.sites.positions(shifts) if self.sites else shifts.vertices
        shapes = self.clean.with_vertices(self.clean.vertices + own_shifts)
        victim = self.network.approximate(diversity.detail)
        if isinstance(victim, PointCloudVictim) and victim.capabilities.takes == "points":
            logits = _classify_samples(victim, shapes, rng, diversity)
        else:
            transformed = shapes.with_vertices(diversity.transform_shapes(shapes.vertices, rng))
            logits = victim(transformed, rng, 1)[:, 0]
        return logits[:, self.columns]


@dataclass(frozen=True)
class Ensemble:
    """The S surrogates of a task. Their logits are in the order of the victim's C classes."""

    clean: MeshBatch
    members: Sequence[Surrogate]

    @classmethod
    def from_task(cls, task: Task) -> "Ensemble":
        """Gather the task's surrogates, of which there must be at least one."""
        if not task.surrogates:
            raise InputError("surrogate", "this attack needs at least one")
        return cls(task.batch, [Surrogate.from_task(task, each) for each in task.surrogates])

    def __getitem__(self, kept: list[int]) -> "Ensemble":
        """Return the ensemble for these rows of the batch. A row may be repeated."""
        return Ensemble(self.clean[kept], [member[kept] for member in self.members])

    def logits(
        self, shifts: Tensor, rng: BatchedRNG, diversity: InputDiversity = NO_DIVERSITY
    ) -> Tensor:
        """Return differentiable logits (B, S, C) for the shapes moved by `shifts` (B, V, 3).

        Each surrogate gets one random draw of its own.
        """
        as_batch = self.clean.with_vertices(shifts)
        return torch.stack([each.logits(as_batch, rng, diversity) for each in self.members], dim=1)


class RoundRobin:
    """Runs a few of an ensemble's surrogates in each step, and keeps the others' latest logits.

    Logits are scaled down to a standard deviation of at most 1 over the classes, or the most
    confident surrogate would decide alone.
    """

    def __init__(self, ensemble: Ensemble, rng: BatchedRNG, diversity: InputDiversity) -> None:
        self._ensemble = ensemble
        self._rng = rng
        self._diversity = diversity
        self._order = cycle(range(len(ensemble.members)))
        self._latest: dict[int, Tensor] = {}

    @property
    def latest_logits(self) -> Tensor:
        """(B, S, C) the latest scaled logits of each surrogate that has had a turn."""
        return torch.stack(list(self._latest.values()), dim=1)

    @torch.enable_grad()
    def gradients(self, shifts: Tensor, objective: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the gradients (n, B, V, 3) at `shifts` (B, V, 3) of the next n surrogates.

        `objective` maps the mean logits (B, C) of all the surrogates to (B,). The n gradients add
        up to an estimate of its gradient.
        """
        members = self._ensemble.members
        count = min(SURROGATES_PER_STEP, len(members))
        copies = shifts.detach().repeat(count, 1, 1, 1).requires_grad_()
        fresh = []
        for own, index in zip(copies, islice(self._order, count), strict=True):
            as_batch = self._ensemble.clean.with_vertices(own)
            logits = members[index].logits(as_batch, self._rng, self._diversity)
            fresh.append(logits / logits.detach().std(1, keepdim=True).clamp_min(1))
            self._latest[index] = fresh[-1].detach()
        fresh_mean = torch.stack(fresh).mean(0)
        mean = self.latest_logits.mean(1) + (fresh_mean - fresh_mean.detach())
        return torch.autograd.grad(objective(mean).sum(), copies)[0]


def _classify_samples(
    victim: PointCloudVictim, shapes: MeshBatch, rng: BatchedRNG, diversity: InputDiversity
) -> Tensor:
    """Return the logits (B, C) of one varied sample of points from each shape."""
    count = max(1, round(diversity.detail * (victim.full_points or victim.points)))
    sparse = victim.network
    if diversity.detail < 1 and isinstance(sparse, DensityAware):
        sparse = sparse.with_density(diversity.detail)
    groups: dict[int, list[int]] = {}
    for row, size in enumerate(shapes.topology.on_host[2].tolist()):
        groups.setdefault(min(size, count) if shapes.is_cloud else count, []).append(row)
    streams = rng.spawn(1)

    def classify(rows: list[int], points: int) -> Tensor:
        own = streams[rows]

        def network(clouds: Tensor, exact: bool) -> Tensor:
            return sparse(diversity.transform_inputs(clouds, own), exact)

        clouds = victim.sampler(shapes if len(groups) == 1 else shapes[rows], own, 1, points, False)
        return replace(victim, network=network).classify(diversity.transform_shapes(clouds, own))

    logits: dict[int, Tensor] = {}
    for points, rows in groups.items():
        logits.update(zip(rows, classify(rows, points), strict=True))
    return torch.stack([logits[row] for row in range(len(shapes))])
