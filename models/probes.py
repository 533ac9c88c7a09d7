"""The deformed meshes that a victim is asked about. They draw from torch's global generators."""

import torch
from torch import Tensor

from meshwb.core.geometry.batch import TINY, MeshBatch, weighted_mean
from meshwb.core.streams import Streams
from meshwb.models.meshes import augmented
from meshwb.models.networks.surfaces import MeshNetwork

NOISE, WARP, PUSH = 0.03, 0.08, 0.05
"""The largest RMS shift of each kind, in the unit ball."""
WAVES, WAVE_NUMBER = 8, 4.0
PUSHED = 0.5
"""The share of a batch that is pushed."""


def fresh_streams(meshes: MeshBatch) -> Streams:
    return Streams(torch.randint(2**62, (len(meshes),)).to(meshes.vertices.device))


def deformed(meshes: MeshBatch) -> MeshBatch:
    """Meshes in the unit ball, warped by a few plane waves, stretched and shaken."""
    vertices = meshes.vertices
    waves, directions = torch.randn(2, len(meshes), 3, WAVES).to(vertices)
    phases = 2 * torch.pi * torch.rand_like(waves[:, :1])
    waves = waves * WAVE_NUMBER * torch.rand_like(phases)
    warp = (vertices @ waves + phases).sin() @ directions.mT
    return augmented(meshes.moved_to(vertices + _sized(meshes, warp, WARP)), NOISE)


def pushed(meshes: MeshBatch, network: MeshNetwork) -> MeshBatch:
    """Some of the meshes moved along the network's gradient, from its top class to a likely one."""
    rows = list(range(round(PUSHED * len(meshes))))
    some = meshes[rows]
    some.vertices.requires_grad_()
    network.eval().requires_grad_(False)
    logits = network(some, fresh_streams(some))[:, 0]
    top = logits.argmax(1, keepdim=True)
    gumbel = -torch.empty_like(logits).exponential_().log()
    other = (logits + gumbel).scatter(1, top, -torch.inf).argmax(1, keepdim=True)
    gain = logits.gather(1, other) - logits.gather(1, top)
    (pull,) = torch.autograd.grad(gain.sum(), some.vertices)
    network.train().requires_grad_(True)
    # The steepest gradients are at slivers, which no attack can use in full.
    lengths = pull.nan_to_num_(0, 0, 0).norm(dim=2)
    pull /= (lengths + weighted_mean(lengths, some.topology.vertex_mask)[:, None] + TINY)[..., None]
    vertices = meshes.vertices.clone()
    vertices[rows] += _sized(some, pull, PUSH)
    return meshes.moved_to(vertices)


def _sized(meshes: MeshBatch, shifts: Tensor, largest: float) -> Tensor:
    """(B, V, 3) scaled to a random RMS shift, with padding that follows the first vertex."""
    mask = meshes.topology.vertex_mask
    size = (weighted_mean(shifts.square().sum(2), mask) + TINY).sqrt()
    shifts = shifts * (largest * torch.rand_like(size) / size)[:, None, None]
    return torch.where(mask[..., None].bool(), shifts, shifts[:, :1])
