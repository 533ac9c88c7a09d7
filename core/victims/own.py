"""A user's module or function as a network, with its faults put into words."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from meshwb.core.errors import MeshwbError
from meshwb.core.geometry.batch import MeshBatch
from meshwb.core.streams import Streams
from meshwb.core.victims.wrapper import Wrapper

ProbabilityFunction = Callable[[NDArray[np.float32]], ArrayLike | Tensor]
"""(B, N, 3) clouds -> (B, C) probabilities."""

_LEAST_PROBABILITY = 1e-30


@contextmanager
def foreign_code(who: str) -> Iterator[None]:
    """Say whose code raised. Running out of memory is left as it is, for a smaller try."""
    try:
        yield
    except (MeshwbError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise MeshwbError(f"{who} raised {type(error).__name__}: {error}") from error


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
        with foreign_code("the victim"), evaluating(self.module), _seeded_by(clouds):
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
        with foreign_code("the victim"), _seeded_by(clouds):
            answer = self.function(clouds.detach().cpu().contiguous().numpy())
            answer = answer if isinstance(answer, Tensor) else torch.tensor(np.array(answer, float))
            scores = _scores(answer, clouds, self.classes)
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
        for row, seeds in enumerate((streams.uniform(draws) * 2**24).long().tolist()):
            vertices = meshes.vertices[row][topology.vertex_mask[row] > 0]
            faces = topology.faces[row].T[topology.face_mask[row] > 0]
            scores += [self._scores(vertices, faces, seed) for seed in seeds]
        stacked = torch.stack(scores).view(len(meshes), draws, -1)
        return _log(stacked) if self.gives_probabilities else stacked

    def rough(self, detail: float) -> "OwnSurfaceNetwork":
        return self

    def _scores(self, vertices: Tensor, faces: Tensor, seed: int) -> Tensor:
        with foreign_code("the victim"), evaluating(self.code), seeded(seed, vertices.device):
            answer = self.code(vertices.clone(), faces.clone())
            scores = answer if isinstance(answer, Tensor) else torch.tensor(np.array(answer, float))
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


@contextmanager
def evaluating(code: object) -> Iterator[None]:
    """Keep a module's dropout off and its batch norms as they are, whatever mode it was left in."""
    parts = list(code.modules()) if isinstance(code, torch.nn.Module) else []
    training = [part for part in parts if part.training]
    # Outside training, cuDNN will not differentiate a recurrent layer.
    recurrent = any(isinstance(part, torch.nn.RNNBase) for part in parts)
    try:
        for part in training:
            part.training = False
        with torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext():
            yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Make code that draws from torch's or NumPy's global generator repeatable."""
    state = np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002


def _seeded_by(clouds: Tensor) -> AbstractContextManager[None]:
    """For a network that draws, as for farthest points, and is handed no stream."""
    return seeded(zlib.crc32(clouds[0, 0].detach().cpu().numpy().tobytes()), clouds.device)
