"""A user's module or function as a network, with its faults put into words."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from meshwb.core.errors import MeshwbError
from meshwb.core.foreign import as_tensor, calling, seeds_from
from meshwb.core.geometry.batch import MeshBatch
from meshwb.core.streams import Streams
from meshwb.core.victims.wrapper import Wrapper

ProbabilityFunction = Callable[[NDArray[np.float32]], ArrayLike | Tensor]
"""(B, N, 3) clouds -> (B, C) probabilities."""

_LEAST_PROBABILITY = 1e-30


def are_probabilities(scores: Tensor) -> bool:
    """Whether each row of (B, C) sums to 1 with nothing negative, give or take coarse rounding."""
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 0.05).all())


@dataclass(frozen=True)
class ModuleNetwork:
    module: torch.nn.Module
    classes: int
    channels_first: bool
    gives_probabilities: bool = False

    def __call__(self, clouds: Tensor, exact: bool) -> Tensor:
        """(B, N, 3) -> (B, C) logits."""
        weight = next(self.module.parameters(), clouds)
        fed = (clouds.mT if self.channels_first else clouds).to(weight.dtype).contiguous()
        with _calling(self.module, clouds):
            answer = self.module(fed)
            scores = _scores(
                answer[0] if isinstance(answer, tuple) else answer, clouds, self.classes
            )
        return _log(scores) if self.gives_probabilities else scores


@dataclass(frozen=True)
class FunctionNetwork:
    function: ProbabilityFunction
    classes: int

    def __call__(self, clouds: Tensor, exact: bool) -> Tensor:
        """(B, N, 3) -> (B, C) logits."""
        with _calling(self.function, clouds):
            answer = self.function(clouds.detach().cpu().contiguous().numpy())
            scores = _scores(as_tensor(answer), clouds, self.classes)
        if not are_probabilities(scores):
            raise MeshwbError("the victim's answers are not probabilities that sum to 1")
        return _log(scores)


@dataclass(frozen=True)
class OwnSurfaceNetwork:
    """Code that scores one mesh at a time: vertices (V, 3) and faces (F, 3) -> (C,)."""

    code: Callable[[Tensor, Tensor], Any]
    classes: int
    draws: int
    gives_probabilities: bool = False

    def __call__(self, meshes: MeshBatch, streams: Streams, draws: int) -> Tensor:
        """(B, draws, C) logits."""
        topology, scores = meshes.topology, []
        for row, seeds in enumerate(seeds_from(streams, draws)):
            vertices = meshes.vertices[row][topology.vertex_mask[row] > 0]
            faces = topology.faces[row].T[topology.face_mask[row] > 0]
            scores += [self._scores(vertices, faces, seed) for seed in seeds]
        stacked = torch.stack(scores).view(len(meshes), draws, -1)
        return _log(stacked) if self.gives_probabilities else stacked

    def rough(self, detail: float) -> "OwnSurfaceNetwork":
        return self

    def _scores(self, vertices: Tensor, faces: Tensor, seed: int) -> Tensor:
        with calling("the victim", self.code, seed, vertices.device):
            scores = as_tensor(self.code(vertices.clone(), faces.clone()))
        if scores.squeeze().shape != (self.classes,):
            shapes = f"{tuple(scores.shape)}, where its classes need ({self.classes},)"
            raise MeshwbError(f"the victim answered a mesh with scores of shape {shapes}")
        return scores.squeeze().to(vertices)


@dataclass(frozen=True)
class BlackBox(Wrapper):
    """A victim that gives its answers and nothing else: no gradient, and no view inside."""

    def __call__(self, meshes: MeshBatch, streams: Streams, draws: int = 1) -> Tensor:
        with torch.no_grad():
            return self.inner(meshes, streams, draws)

    def rough(self, detail: float = 1.0) -> "BlackBox":
        return self


def _scores(answer: Any, clouds: Tensor, classes: int) -> Tensor:
    found = tuple(answer.shape) if isinstance(answer, Tensor) else f"a {type(answer).__name__}"
    if found != (len(clouds), classes):
        raise MeshwbError(
            f"the victim answered {len(clouds)} clouds with {found}, "
            f"where {classes} classes need scores of shape ({len(clouds)}, {classes})"
        )
    return torch.as_tensor(answer).to(clouds)


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(_LEAST_PROBABILITY).log()


def _calling(code: object, clouds: Tensor) -> AbstractContextManager[None]:
    """A network on points is handed no stream, so what it draws is seeded by its first point."""
    seed = zlib.crc32(clouds[0, 0].detach().cpu().numpy().tobytes())
    return calling("the victim", code, seed, clouds.device)
