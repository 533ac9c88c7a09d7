"""Adapts a user's module or function to the network interfaces, and checks its outputs."""

import math
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from meshwb.core.errors import MeshwbError
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.rng import BatchedRNG
from meshwb.core.user_code import as_tensor, draw_seeds, run_user_code
from meshwb.core.victims.function_calls import DEFAULT_TIMEOUT, call_function
from meshwb.core.victims.gradients.logit_recovery import LogitTracker
from meshwb.core.victims.gradients.loss_scaling import call_with_loss_scaling
from meshwb.core.victims.labels import list_labels, read_labels
from meshwb.core.victims.module_outputs import holds_outputs, select_scores
from meshwb.core.victims.query_count import current_count

ProbabilityFunction = Callable[[NDArray[np.float32]], ArrayLike | Tensor]
"""Maps (B, N, 3) clouds to (B, C) probabilities, or to B class names or indices."""

Output = Literal["logits", "probabilities", "activation"]
"""What a user's code returns. An activation is a softmax, sigmoid or tanh whose input is known."""

Batching = Literal["any", "one", "none"]
"""What a user's module takes: (B, N, 3) for any B, only (1, N, 3), or a bare cloud (N, 3)."""

_MIN_PROBABILITY = 1e-30
MIN_LOG_PROBABILITY = math.log(_MIN_PROBABILITY)


def are_probabilities(scores: Tensor) -> bool:
    """Whether each row of (B, C) `scores` is non-negative and sums to 1, up to coarse rounding."""
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 0.05).all())


@dataclass(frozen=True)
class ModuleNetwork:
    """A `PointNetwork` that runs a user's `torch.nn.Module`."""

    module: torch.nn.Module
    classes: int
    channels_first: bool
    output: Output = "logits"
    needs_pairs: bool = False
    """Whether it fails on a batch of one, as a module that ends in a bare `squeeze()` does."""
    batching: Batching = "any"
    output_key: str | int | None = None
    """Which of several outputs holds the scores. See `select_scores`."""

    def __call__(self, clouds: Tensor, exact: bool) -> Tensor:
        """Map (B, N, 3) clouds to (B, C) logits."""
        if self.batching == "any":
            batch = _pad_to_pair(clouds) if self.needs_pairs else clouds
            with current_count().attempt(len(clouds), len(batch) - len(clouds)):
                scores = call_with_loss_scaling(self._scores, batch)[: len(clouds)]
        else:
            scores = torch.cat([call_with_loss_scaling(self._scores, c) for c in clouds.split(1)])
        return _clamped_log(scores) if self.output == "probabilities" else scores

    def _scores(self, clouds: Tensor) -> Tensor:
        weight = next(self.module.parameters(), clouds)
        inputs = (clouds.mT if self.channels_first else clouds).to(weight.dtype).contiguous()

        def run() -> Tensor:
            answer = self.module(inputs[0] if self.batching == "none" else inputs)
            return select_scores(answer, len(clouds), self.classes, self.output_key)

        with _run_on_clouds(self.module, clouds):
            scores = _read_scores(run, self.output, len(clouds), self.classes)
        return scores.reshape(len(clouds), -1).to(clouds)


@dataclass(frozen=True)
class FunctionNetwork:
    """A `PointNetwork` that calls a user's function on NumPy arrays, and so has no gradient."""

    function: ProbabilityFunction
    classes: int
    needs_pairs: bool = False
    """Whether it fails on a batch of one."""
    labels: tuple[str, ...] | None = None
    """The class names, if it answers with labels."""
    timeout: float | None = DEFAULT_TIMEOUT

    def __call__(self, clouds: Tensor, exact: bool) -> Tensor:
        """Map (B, N, 3) clouds to (B, C) log probabilities. A label has all the probability."""
        batch = _pad_to_pair(clouds) if self.needs_pairs else clouds

        def call(failures: int) -> Tensor:
            with _run_on_clouds(self.function, batch, failures):
                return self._read(self._ask(batch), batch)[: len(clouds)].to(clouds)

        return _clamped_log(call_function(call, clouds, self.timeout, len(batch) - len(clouds)))

    def answers_with_labels(self, clouds: Tensor) -> bool:
        """Call the function on several `clouds` (B, N, 3), and tell whether it gives labels."""

        def call(failures: int) -> Tensor:
            with _run_on_clouds(self.function, clouds, failures):
                return torch.tensor(list_labels(self._ask(clouds), len(clouds)) is not None)

        return bool(call_function(call, clouds, self.timeout))

    def _ask(self, clouds: Tensor) -> Any:
        # A copy, so that a function which changes its input gets the same one in a retry.
        return self.function(clouds.detach().cpu().numpy().copy())

    def _read(self, answer: Any, clouds: Tensor) -> Tensor:
        """Return the probabilities (B, C) that an `answer` about `clouds` holds."""
        if self.labels:
            return read_labels(answer, len(clouds), self.labels)
        scores = _check_shape(as_tensor(answer), clouds, self.classes)
        if not are_probabilities(scores):
            raise MeshwbError("the victim's answers are not probabilities that sum to 1")
        return scores


@dataclass(frozen=True)
class CustomSurfaceNetwork:
    """A `SurfaceNetwork` that calls a user's code on one mesh at a time.

    The code maps vertices (V, 3) and faces (F, 3) to scores (C,).
    """

    code: Callable[[Tensor, Tensor], Any]
    classes: int
    draws: int
    output: Output = "logits"
    output_key: str | int | None = None
    """Which of several outputs holds the scores. See `select_scores`."""
    timeout: float | None = DEFAULT_TIMEOUT

    def __call__(self, meshes: MeshBatch, rng: BatchedRNG, draws: int) -> Tensor:
        """Return (B, draws, C) logits."""
        topology = meshes.topology
        scores = []
        for row, seeds in enumerate(draw_seeds(rng, draws)):
            vertices = meshes.vertices[row][topology.vertex_mask[row] > 0]
            faces = topology.faces[row].T[topology.face_mask[row] > 0]
            scores += [self._scores(vertices, faces, seed) for seed in seeds]
        stacked = torch.stack(scores).view(len(meshes), draws, -1)
        return _clamped_log(stacked) if self.output == "probabilities" else stacked

    def approximate(self, detail: float) -> "CustomSurfaceNetwork":
        """Return the network itself, since a user's code has no faster approximation."""
        return self

    def _scores(self, vertices: Tensor, faces: Tensor, seed: int) -> Tensor:
        def run(inputs: Tensor) -> Tensor:
            answer = self.code(inputs, faces.clone())
            if holds_outputs(answer):
                return select_scores(answer, 1, self.classes, self.output_key)
            scores = as_tensor(answer)
            if scores.squeeze().shape != (self.classes,):
                shapes = f"{tuple(scores.shape)}, where its classes need ({self.classes},)"
                raise MeshwbError(f"the victim answered a mesh with scores of shape {shapes}")
            return scores

        def read(batch: Tensor) -> Tensor:
            scores = _read_scores(partial(run, batch[0]), self.output, 1, self.classes)
            return scores.reshape(1, -1).to(vertices)

        def call(failures: int) -> Tensor:
            with run_user_code("the victim", self.code, seed + failures, vertices.device):
                return call_with_loss_scaling(read, vertices[None])

        if vertices.requires_grad or isinstance(self.code, torch.nn.Module):
            return call(0)[0]
        return call_function(call, vertices[None], self.timeout, seed=seed)[0]


def _read_scores(run: Callable[[], Tensor], output: Output, rows: int, classes: int) -> Tensor:
    """Return the scores that `run` gives or, if they are an activation, the logits behind them."""
    if output != "activation":
        return run()
    tracker = LogitTracker(rows, classes)
    with tracker:
        scores = run()
    if (logits := tracker.logits_of(scores)) is None:
        raise MeshwbError(
            "the victim's scores come from a softmax, sigmoid or tanh on some inputs only. "
            "Return logits"
        )
    return logits


def _pad_to_pair(clouds: Tensor) -> Tensor:
    """Duplicate the cloud in a (B, N, 3) batch of one."""
    return clouds.repeat(2, 1, 1) if len(clouds) == 1 else clouds


def _check_shape(answer: Any, clouds: Tensor, classes: int) -> Tensor:
    found = tuple(answer.shape) if isinstance(answer, Tensor) else f"a {type(answer).__name__}"
    if found != (len(clouds), classes):
        raise MeshwbError(
            f"the victim answered {len(clouds)} clouds with {found}, "
            f"where {classes} classes need scores of shape ({len(clouds)}, {classes})"
        )
    return cast(Tensor, answer)


def _clamped_log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(_MIN_PROBABILITY).log()


def _run_on_clouds(code: object, clouds: Tensor, failures: int = 0) -> AbstractContextManager[None]:
    """Seed a point network's randomness from its first input point, since it is given no `rng`.

    Each retry, after this many `failures`, gets another seed.
    """
    seed = zlib.crc32(clouds[0, 0].detach().cpu().numpy().tobytes()) + failures
    return run_user_code("the victim", code, seed, clouds.device)
