"""Wrapping a user's torch module, or a function that returns probabilities, as a victim."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, get_args

import torch
from torch import Tensor

from meshwb import sample_meshes
from meshwb.core.attacks.gradient_check import find_gradient_fault
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.io.user_files import expand_home, naming_errors
from meshwb.core.mesh.axes import mirrors
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.repair.config import UpAxis
from meshwb.core.rng import BatchedRNG
from meshwb.core.user_code import report_user_errors
from meshwb.core.victims.base import Victim
from meshwb.core.victims.config import InputType
from meshwb.core.victims.custom import (
    Batching,
    CustomSurfaceNetwork,
    FunctionNetwork,
    ModuleNetwork,
    Output,
    ProbabilityFunction,
    are_probabilities,
)
from meshwb.core.victims.function_calls import DEFAULT_TIMEOUT
from meshwb.core.victims.mesh import MeshVictim, normalize_meshes
from meshwb.core.victims.module_outputs import AmbiguousOutputError, ClassCountError
from meshwb.core.victims.observations import draws_agree
from meshwb.core.victims.point_cloud import Normalisation, PointCloudVictim, normalise
from meshwb.models.cards import Card, make_card, read_card, stated_fields
from meshwb.models.checkpoints.digest import fingerprint_biases
from meshwb.models.checkpoints.io import read_checkpoint
from meshwb.models.importing.calibration import calibrate
from meshwb.models.importing.examples import ExampleSource, read_examples
from meshwb.models.importing.replay import search_once

CloudNetwork = TypeVar("CloudNetwork", ModuleNetwork, FunctionNetwork)

_INPUT_FIELDS = ("classes", "axes", "normalisation", "normals", "points", "faces")
"""The fields of a card on which a module and a file of its weights must agree."""
_DAY = 86_400
_TRIAL_STRIDE = 4
"""A gradient is tried on every fourth sample mesh, until it is useful on one."""
_TRIAL_DRAWS = 8
"""The calls that show whether a mesh classifier is random."""


@dataclass(frozen=True)
class OwnVictim:
    """A user's model with its card, from `module_victim`, `function_victim` or `mesh_victim`."""

    card: Card
    network: ModuleNetwork | FunctionNetwork | CustomSurfaceNetwork
    answer_file: Path | None = None
    """Where Python calls keep a function's answers, if anywhere."""

    @property
    def module(self) -> torch.nn.Module:
        """The user's torch module, or an empty one if the victim is a function."""
        code = getattr(self.network, "module", getattr(self.network, "code", None))
        return code if isinstance(code, torch.nn.Module) else torch.nn.Module()

    @property
    def device(self) -> torch.device:
        """The device that holds its weights."""
        return next(chain(self.module.parameters(), self.module.buffers()), torch.empty(0)).device

    def weights_digest(self) -> str:
        """Return a SHA-256 of the module's parameters and buffers."""
        digest = hashlib.sha256()
        for tensor in chain(self.module.parameters(), self.module.buffers()):
            digest.update(tensor.detach().cpu().double().numpy().tobytes())
        return digest.hexdigest()

    def bias_fingerprints(self) -> frozenset[str]:
        """Return digests that recognise these weights in another model."""
        shape = (len(self.card.classes),)
        parameters = self.module.parameters()
        return fingerprint_biases(each.tolist() for each in parameters if each.shape == shape)

    def answers_digest(self) -> str:
        """Return a SHA-256 of its scores on fixed inputs, which reflects weights kept anywhere."""
        return hashlib.sha256(self.trial_scores().numpy().tobytes()).hexdigest()

    @torch.no_grad()
    def trial_scores(self) -> Tensor:
        """Return its scores on a few fixed inputs, on the CPU."""
        if isinstance(self.network, CustomSurfaceNetwork):
            victim = self.on(self.device)
            meshes = MeshBatch.from_meshes([next(_trial_meshes(victim))], self.device)
            scores = victim(meshes, BatchedRNG.from_seeds([0], "trial", self.device))
        else:
            scores = self.network(_trial_clouds(self.card).to(self.device), True)
        return scores.cpu()

    def copy_to(self, device: torch.device) -> "OwnVictim":
        """Return the victim with a copy of its module on `device`. A function is not copied."""
        network = self.network
        with report_user_errors("the victim"):
            if isinstance(network, ModuleNetwork):
                network = replace(network, module=deepcopy(network.module).to(device))
            elif isinstance(network, CustomSurfaceNetwork) and network.code is self.module:
                network = replace(network, code=deepcopy(self.module).to(device))
        return replace(self, network=network)

    def with_weights(self, path: str | Path) -> "OwnVictim":
        """Return a copy of the victim with the weights and the card that `harden` wrote for it.

        The file holds only tensors and text, so loading it runs no code.
        """
        path = Path(path)
        card = read_card(path)
        if card.architecture != "module":
            raise InputError(path, f"is a {card.architecture}, and not a hardened module")
        for field in _INPUT_FIELDS:
            if getattr(card, field) != getattr(self.card, field):
                raise InputError(path, f"was made for a module with other {field}")
        copy = self.copy_to(self.device)
        try:
            copy.module.load_state_dict(read_checkpoint(path)[0])
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise InputError(path, f"does not fit {self.card.name}: {cause}") from None
        return replace(copy, card=card)

    def on(self, device: torch.device) -> Victim:
        """Return the victim on `device`. A module on another device is copied, never moved."""
        card = self.card
        network = self.network if device == self.device else self.copy_to(device).network
        if isinstance(network, CustomSurfaceNetwork):
            assert card.faces
            return MeshVictim(network, card.classes, device, card.faces, card.axes)
        return PointCloudVictim(
            network,
            card.classes,
            device,
            card.points,
            card.axes,
            card.normalisation,
            offers=card.capabilities.offers
            if isinstance(network, FunctionNetwork)
            else "gradients",
            normals=card.normals,
        )


def module_victim(
    module: torch.nn.Module,
    classes: Sequence[str],
    *,
    up: UpAxis | None = None,
    axes: str | None = None,
    normalisation: Normalisation | None = None,
    points: int = 1024,
    normals: bool | None = None,
    examples: ExampleSource | None = None,
    channels_first: bool = False,
    output: str | int | None = None,
    batching: Batching | None = None,
) -> OwnVictim:
    """Make a victim of a module that maps clouds (B, N, 3), or (B, 3, N), to scores (B, C).

    State `up`, the axis that pointed up in its training data, or all its `axes`, such as
    "x,z,-y". `up="y"` means "x,z,y", as in ModelNet40's point files. Scores are logits,
    log-probabilities or probabilities, alone or in a dict, list or tuple. If several entries could
    be the scores, `output` gives the key or index. A module may take one cloud at a time, as
    (1, N, 3) or (N, 3). That is detected, unless `batching` is "any", "one" or "none". The module
    and its gradient are tried here.

    With `normals`, each point is followed by its unit normal, as (B, N, 6). That is detected for a
    module that fails on points alone.

    `examples` are labelled shapes: a folder, a case list, or (shape, label) pairs. They settle what
    is not stated of the axes and the `normalisation` (otherwise "ball"), correct the order of the
    `classes`, and give the card its accuracy.
    """
    name = type(module).__name__
    if not isinstance(module, torch.nn.Module):
        raise InputError(name, "is not a torch.nn.Module; function_victim takes a function")
    card = _make_point_card(name, classes, up, axes, normalisation, points, examples)
    if batching not in (None, *get_args(Batching)):
        raise InputError(name, f'bad batching: {batching!r} is not "any", "one" or "none"')
    network = ModuleNetwork(module, len(card.classes), channels_first, output_key=output)
    card, network = _detect_normals(card, normals, partial(_try_module, network, batching))
    known = _list_known(up=up, axes=axes, normalisation=normalisation)
    card = _apply_examples(OwnVictim(card, network), examples, known)
    clouds = _trial_clouds(card).to(OwnVictim(card, network).device)
    return _make_checked_victim(card, network, lambda batch: network(batch, True), clouds[:2])


def _try_module(network: ModuleNetwork, batching: Batching | None, card: Card) -> ModuleNetwork:
    """Return the network that calls the module correctly on the card's clouds."""
    name = card.name
    channels_first = network.channels_first
    clouds = _trial_clouds(card).to(OwnVictim(card, network).device)
    try:
        network = replace(network, batching=batching or _detect_batching(network, clouds))
        kind = _detect_output_type(lambda kind: replace(network, output=kind)(clouds[:2], True))
    except AmbiguousOutputError as error:
        raise InputError(name, str(error)) from None
    except MeshwbError as error:
        _, points, width = clouds.shape
        shape = f"(B, {width}, {points})" if channels_first else f"(B, {points}, {width})"
        cause = f"{error}. It was given {shape}, as channels_first={channels_first}"
        raise InputError(name, cause) from error
    return _support_any_batch_size(name, replace(network, output=kind), clouds)


def function_victim(
    function: ProbabilityFunction,
    classes: Sequence[str],
    *,
    up: UpAxis | None = None,
    axes: str | None = None,
    normalisation: Normalisation | None = None,
    points: int = 1024,
    normals: bool | None = None,
    examples: ExampleSource | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    cache_dir: str | os.PathLike[str] | None = None,
) -> OwnVictim:
    """Make a victim of a function that maps NumPy clouds (B, N, 3) to probabilities (B, C).

    It may return B labels instead, as class names or indices. A call that raises, or takes more
    than `timeout` seconds, is made again a few times. With a `cache_dir`, `attack` and `audit` keep
    the answers there, and do not ask for them again; empty it when the model changes. The other
    arguments are those of `module_victim`. The function is tried here.
    """
    name = getattr(function, "__name__", type(function).__name__)
    card = _make_point_card(name, classes, up, axes, normalisation, points, examples)
    network = FunctionNetwork(function, len(card.classes), timeout=_check_timeout(name, timeout))
    card, network = _detect_normals(card, normals, partial(_try_function, network))
    if network.labels:
        card = card.model_copy(update={"architecture": "black box (labels)"})
    known = _list_known(up=up, axes=axes, normalisation=normalisation)
    card = _apply_examples(OwnVictim(card, network), examples, known)
    return OwnVictim(card, network, _make_answer_file(cache_dir, card) if cache_dir else None)


def _check_timeout(name: str, timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= _DAY):
        raise InputError(name, f"bad timeout: must be None, or above 0 and at most {_DAY} seconds")
    return timeout


def _make_answer_file(folder: str | os.PathLike[str], card: Card) -> Path:
    """Create the file in `folder` for the answers of the function with this name and classes."""
    digest = hashlib.sha256(ascii((card.name, card.classes)).encode()).hexdigest()
    path = expand_home(folder).absolute() / f"answers-{digest[:16]}.jsonl"
    with naming_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return path


def _try_function(network: FunctionNetwork, card: Card) -> FunctionNetwork:
    """Return the network that calls the function correctly on the card's clouds."""
    clouds = _trial_clouds(card)
    with naming_errors(card.name):
        if network.answers_with_labels(clouds[:2]):
            network = replace(network, labels=card.classes)
        network(clouds[:2], True)
    return _support_any_batch_size(card.name, network, clouds)


@torch.inference_mode(False)
def mesh_victim(
    code: Callable[[Tensor, Tensor], Any],
    classes: Sequence[str],
    *,
    up: UpAxis | None = None,
    axes: str | None = None,
    faces: int,
    draws: int | None = None,
    examples: ExampleSource | None = None,
    output: str | int | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> OwnVictim:
    """Make a victim of a module or a function that maps vertices (V, 3) and faces (F, 3) to (C,).

    It is handed one closed mesh in the unit ball, with roughly as many faces as its training
    meshes had: `faces`. A mesh is never mirrored, so `up="y"` means the `axes` "x,z,-y". A verdict
    takes `draws` calls: by default 32 if the scores of one mesh vary between calls, and otherwise
    1. `output` and `examples` are those of `module_victim`, and `timeout` is that of
    `function_victim`. The code and its gradient are tried here.
    """
    name = getattr(code, "__name__", type(code).__name__)
    if draws is not None and not (isinstance(draws, int) and 1 <= draws <= 1024):
        raise InputError(name, "bad draws: must be a whole number from 1 to 1024")
    stated = _read_axes(name, up, axes, "meshes", examples)
    card = make_card(name, name=name, architecture="module", classes=classes, faces=faces, **stated)
    if mirrors(card.axes):
        raise InputError(name, "has axes that mirror a mesh, which would turn it inside out")
    network = CustomSurfaceNetwork(
        code,
        len(card.classes),
        draws or 1,
        output_key=output,
        timeout=_check_timeout(name, timeout),
    )
    device = OwnVictim(card, network).device
    sample = next(_trial_meshes(OwnVictim(card, network).on(device)))
    batch = normalize_meshes(MeshBatch.from_meshes([sample], device), card.axes)

    def score(kind: Output, vertices: Tensor) -> Tensor:
        streams = BatchedRNG.from_seeds([0], "trial", device)
        return replace(network, output=kind)(batch.with_vertices(vertices), streams, 1)[0]

    with naming_errors(name):
        kind = _detect_output_type(lambda kind: score(kind, batch.vertices))
        network = replace(network, output=kind)
        if draws is None and _is_random(network, batch):
            network = replace(network, draws=PointCloudVictim.draws)
    card = _apply_examples(OwnVictim(card, network), examples, _list_known(up=up, axes=axes))
    return _make_checked_victim(card, network, partial(score, kind), batch.vertices)


@torch.no_grad()
def _is_random(network: CustomSurfaceNetwork, mesh: MeshBatch) -> bool:
    """Tell whether the scores of one mesh differ between calls, by more than rounding."""
    streams = BatchedRNG.from_seeds([0], "trial", mesh.vertices.device)
    return not draws_agree(network(mesh, streams, _TRIAL_DRAWS))


def _read_axes(
    name: str, up: str | None, axes: str | None, takes: InputType, examples: ExampleSource | None
) -> dict[str, Any]:
    """Read `up` or `axes` as those of a checkpoint are read."""
    if up is None and axes is None and examples is not None:
        return {}
    if (up is None) == (axes is None):
        cause = 'needs either up, such as "z", or axes, such as "x,z,y"'
        raise InputError(name, cause if up else f"{cause}, or else examples to find them from")
    return stated_fields(name, {"up": str(up)} if axes is None else {"axes": str(axes)}, takes)


def _make_point_card(
    name: str,
    classes: Sequence[str],
    up: str | None,
    axes: str | None,
    normalisation: str | None,
    points: int,
    examples: ExampleSource | None,
) -> Card:
    stated = _read_axes(name, up, axes, "points", examples)
    if normalisation is not None:
        stated |= stated_fields(name, {"normalisation": str(normalisation)}, "points")
    return make_card(
        name, name=name, architecture="black box", classes=classes, points=points, **stated
    )


def _detect_normals(
    card: Card, normals: bool | None, try_code: Callable[[Card], CloudNetwork]
) -> tuple[Card, CloudNetwork]:
    """Return the card and the network. Unless `normals` is stated, points alone are tried first."""
    if normals not in (None, False, True):
        raise InputError(card.name, f"bad normals: {normals!r} is not True or False")
    with_normals = card.model_copy(update={"normals": True})
    if normals:
        return with_normals, try_code(with_normals)
    try:
        return card, try_code(card)
    except InputError:
        if normals is None:
            with suppress(InputError):
                return with_normals, try_code(with_normals)
        raise


def _list_known(**settings: object) -> list[str]:
    return [name for name, value in settings.items() if value is not None]


@torch.inference_mode(False)
def _apply_examples(custom: OwnVictim, examples: ExampleSource | None, known: list[str]) -> Card:
    """Return the victim's card, with what any `examples` settle and measure."""
    card = custom.card
    if examples is None:
        return card

    def search() -> Card:
        victim = custom.on(custom.device)
        assert isinstance(victim, PointCloudVictim | MeshVictim)
        shapes = read_examples(examples, card.classes)
        with naming_errors(card.name):
            return calibrate(card.name, card, victim, shapes, "labelled shapes", known)

    stated = card.name, card.classes, card.axes, card.normalisation, known, custom.weights_digest()
    return search_once(hashlib.sha256(repr(stated).encode()).hexdigest(), search)


def _trial_clouds(card: Card) -> Tensor:
    """Return three fixed random clouds (3, N, 3 or 6), on which a user's code is tried."""
    generator = torch.Generator().manual_seed(0)
    clouds = torch.rand(3, card.points, 3, generator=generator, dtype=torch.float32)
    if card.normals:
        normals = torch.randn(clouds.shape, generator=generator, dtype=torch.float32)
        clouds = torch.cat([clouds, normals], dim=2)
    return normalise(clouds, card.normalisation)


def _trial_meshes(victim: Victim) -> Iterator[Mesh]:
    """Yield a few sample meshes. Each is read only when it is needed."""
    for found in find_meshes(sample_meshes.FOLDER)[::_TRIAL_STRIDE]:
        yield victim.preprocess_mesh(read_mesh(found.path))


@torch.inference_mode(False)
@torch.no_grad()
def _detect_output_type(score: Callable[[Output], Tensor]) -> Output:
    """Detect the type of a user's scores. `score` runs the code, assuming the given type."""
    scores = score("logits")
    try:
        score("activation")
    except MeshwbError:
        return "probabilities" if are_probabilities(scores) else "logits"
    return "activation"


@torch.inference_mode(False)
@torch.no_grad()
def _detect_batching(network: ModuleNetwork, clouds: Tensor) -> Batching:
    """Find how a module takes `clouds` (3, N, 3). If it takes them in no way, the answer is "any".

    Code that was written for one cloud may accept a batch but mix its clouds, so the first cloud
    must score the same beside either of the others.
    """
    try:
        network(clouds, True)
        first, second = (network(clouds[[0, other]], True)[0] for other in (1, 2))
        if torch.allclose(first, second, atol=1e-6, equal_nan=True):
            return "any"
    except AmbiguousOutputError:
        raise
    except ClassCountError:
        return "any"
    except MeshwbError:
        pass
    answers = {}
    modes: tuple[Batching, ...] = ("one", "none")
    for mode in modes:
        try:
            answers[mode] = replace(network, batching=mode)(clouds, True)
        except AmbiguousOutputError:
            raise
        except MeshwbError:
            continue
    # A module that centres a bare cloud on `mean(0)` turns every batch of one into zeros.
    varied = [mode for mode, scores in answers.items() if (scores != scores[0]).any()]
    return next(iter(varied or answers), "any")


@torch.inference_mode(False)
@torch.no_grad()
def _support_any_batch_size(name: str, network: CloudNetwork, clouds: Tensor) -> CloudNetwork:
    """Return a network that takes batches of every size, given one that takes two clouds."""
    try:
        network(clouds, True)
    except MeshwbError as error:
        raise InputError(name, f"must take batches of any size, but {error}") from error
    try:
        network(clouds[:1], True)
    except MeshwbError:
        return replace(network, needs_pairs=True)
    return network


@torch.inference_mode(False)
@torch.enable_grad()
def _make_checked_victim(
    card: Card,
    network: ModuleNetwork | CustomSurfaceNetwork,
    score: Callable[[Tensor], Tensor],
    inputs: Tensor,
) -> OwnVictim:
    """Make the victim, with a card that says whether it has a useful gradient."""
    inputs = inputs.clone().requires_grad_()
    try:
        torch.autograd.grad(score(inputs).sum(), inputs)
    except (MeshwbError, RuntimeError):
        return OwnVictim(card.model_copy(update={"architecture": "black box"}), network)
    custom = OwnVictim(card.model_copy(update={"architecture": "module"}), network)
    victim = custom.on(custom.device)
    assert isinstance(victim, PointCloudVictim | MeshVictim)
    with naming_errors(card.name):
        fault = find_gradient_fault(victim, _trial_meshes(victim))
    found: dict[str, Any] = (
        {"warnings": (fault, *card.warnings)} if fault else {"gradient_works": True}
    )
    return replace(custom, card=custom.card.model_copy(update=found))
