"""The interface of networks that classify random walks, such as MeshWalker and the imitators."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from torch import Tensor

from meshwb.core.errors import InputError
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims.base import Victim
from meshwb.core.victims.mesh import MeshVictim


@runtime_checkable
class Walker(Protocol):
    """A network that samples random walks on a mesh, and classifies the mesh from them."""

    confidence: float
    """The logit margin on this surrogate at which the victim is nearly always fooled too."""

    @property
    def reads_positions(self) -> bool:
        """Whether it reads where the vertices are, so that only a large deformation fools it."""
        ...

    @property
    def reach(self) -> float:
        """The default limit on the RMS vertex shift, for an attack through this surrogate."""
        ...

    def walk(self, meshes: MeshBatch, rng: BatchedRNG, /, draws: int) -> Tensor:
        """Sample the walks of each draw, as (B, draws, walks, length) vertex indices."""
        ...

    def read(self, meshes: MeshBatch, walks: Tensor) -> Tensor:
        """Map (B, draws, walks, length) walks of any size to (B, draws, C) logits."""
        ...


def require_walker(surrogates: Sequence[Victim], victim: Victim) -> Walker:
    """Return the imitator's network. Raise `InputError` unless it is a surrogate for `victim`."""
    imitator = surrogates[0] if len(surrogates) == 1 else None
    if not (isinstance(imitator, MeshVictim) and isinstance(imitator.network, Walker)):
        raise InputError("walk", "needs an imitator of the victim; `meshwb imitate` trains one")
    if imitator.classes != victim.classes:
        raise InputError("the imitator", "has other classes than the victim")
    return imitator.network
