"""What the benchmarks of `transfer` and `query` share: shapes, trials and the file of results.

Each result is appended to that file, so a stopped run continues, and a larger `--shapes` extends
it. Start a new file after changing an attack or a model. Only shapes that the victim gets right
count. Meshes are attacked and judged as prepared copies.
"""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import torch

from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.types import Proposal
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge, predict
from meshwb.core.io.mesh_io import read_mesh
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.repair.config import PrepareSettings
from meshwb.core.repair.pipeline import prepare
from meshwb.core.victims.base import Victim
from meshwb.core.victims.custom import MIN_LOG_PROBABILITY
from meshwb.core.victims.point_cloud import PointCloudVictim, point_pipeline
from meshwb.models.cards import find_model, read_card, shipped_cards
from meshwb.models.loading import load_victim


@dataclass(frozen=True)
class Method:
    """An attack with its default settings, and what it may ask the victim."""

    attack: str
    preset: str = "default"
    queries: int | None = None
    sees_labels: bool = False


CONTROL = Method("noise", "smooth")


@dataclass(frozen=True)
class Trial:
    """One attack on one victim, which is repeated for each shape."""

    victim: str
    method: Method
    budget: Budget
    surrogates: tuple[str, ...] = ()


Results = dict[Trial, dict[str, dict[str, float]]]
"""The figures of each trial, by the name of the shape."""


@dataclass
class Shape:
    """A test shape. It is read only if a result is missing."""

    name: str
    label: str
    seed: int
    read: Callable[[], Mesh]

    @cached_property
    def prepared(self) -> Mesh:
        return prepare(self.read(), PrepareSettings.model_validate({})).mesh


def make_parser(description: str) -> argparse.ArgumentParser:
    """Return a parser with the options that both benchmarks have."""
    originals = (card for card in shipped_cards() if not (card.hardening or card.fine_tuned_from))
    shipped = [card.name for card in originals if card.capabilities.takes_points]
    parser = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", type=Path, help="the file of results, which is extended")
    parser.add_argument("--meshes", type=Path, help="a folder of CLASS/test/MESH")
    parser.add_argument("--clouds", type=Path, help="an .npz with points, labels and classes")
    parser.add_argument("--shapes", type=int, default=130, help="with those that a victim misses")
    parser.add_argument("--first", type=int, default=0, help="skip shapes, for another process")
    parser.add_argument("--models", nargs="+", default=shipped, help="with the same classes")
    parser.add_argument("--only", nargs="+", metavar="MODEL", help="run only these models' trials")
    parser.add_argument("--rotate", action="store_true", help="take one model for each shape")
    parser.add_argument("--draws", type=int, default=32, help="for each verdict")
    parser.add_argument("--device", default="cpu")
    return parser


def other_architectures(models: Sequence[str], own: str) -> tuple[str, ...]:
    """Return the `models` whose architecture is not that of `own`."""
    return tuple(name for name in models if _architecture(name) != _architecture(own))


def measure(
    args: argparse.Namespace, list_trials: Callable[[str, bool], Iterable[Trial]]
) -> Iterator[Results]:
    """Yield the results on the meshes, and then on the clouds, and run the trials that are missing.

    `list_trials` takes a model's name, and whether the shapes are clouds.
    """
    if not (args.meshes or args.clouds):
        raise SystemExit("give --meshes, --clouds or both")
    torch.set_num_threads(1)
    load = cache(lambda name: replace(load_victim(find_model(name), args.device), draws=args.draws))
    stored = _read_rows(args.rows)
    models = args.only or args.models
    for source, is_cloud in (args.meshes, False), (args.clouds, True):
        if not source:
            continue
        results: Results = defaultdict(dict)
        for shape in list_shapes(source, is_cloud, args.first, args.shapes):
            runner = _TrialRunner(shape, load)
            in_turn = [models[shape.seed % len(models)]] if args.rotate else models
            for trial in (each for own in in_turn for each in list_trials(own, is_cloud)):
                attack = f"{trial.method} {trial.budget.format_short()} {trial.surrogates}"
                key = f"{source.name} {shape.name} {trial.victim} {args.draws} {attack}"
                if key not in stored:
                    stored[key] = runner.run(trial)
                    with args.rows.open("a") as file:
                        file.write(f"\n{json.dumps({key: stored[key]})}")
                if stored[key]:
                    results[trial][shape.name] = stored[key]
        print(f"\n{source.name}")
        yield results


def hide_scores(victim: PointCloudVictim) -> Victim:
    """Return a victim that gives all the probability to its top class."""

    def network(clouds: torch.Tensor, exact: bool) -> torch.Tensor:
        logits = victim.network(clouds, exact)
        top = logits.argmax(1, keepdim=True)
        return torch.full_like(logits, MIN_LOG_PROBABILITY).scatter(1, top, 0)

    return replace(victim, network=network, offers="labels")


class _TrialRunner:
    """Runs trials on one shape. An attack that never calls its victim runs once for all victims."""

    def __init__(self, shape: Shape, load: Callable[[str], Victim]) -> None:
        self._shape = shape
        self._load = load
        self._is_right: dict[str, bool] = {}
        self._attacks: dict[Trial, tuple[Proposal, float]] = {}

    def run(self, trial: Trial) -> dict[str, float]:
        """Return the trial's figures, or none if its victim gets the clean shape wrong."""
        shape = self._shape
        victim = self._load(trial.victim)
        case = Case(shape.prepared, victim.classes.index(shape.label), None, shape.seed)
        if trial.victim not in self._is_right:
            [probabilities] = predict(victim, [case.mesh], [case.seed])
            self._is_right[trial.victim] = probabilities.argmax() == case.label
        if not self._is_right[trial.victim]:
            return {}
        is_transfer = ATTACKS[trial.method.attack].surrogates == "only"
        key = replace(trial, victim="") if is_transfer else trial
        if key not in self._attacks:
            self._attacks[key] = self._attack(trial, victim, case)
        proposal, seconds = self._attacks[key]
        assert not (is_transfer and proposal.queries)
        [verdict] = judge(victim, [case], [proposal.mesh])
        return {
            "success": verdict.success,
            "fooled": verdict.fooled,
            "calls": proposal.queries,
            "chamfer": verdict.distortion.chamfer,
            "stretch": verdict.distortion.stretch or 0,
            "crosses": bool(verdict.distortion.adds_crossings),
            "seconds": seconds,
        }

    def _attack(self, trial: Trial, victim: Victim, case: Case) -> tuple[Proposal, float]:
        method = trial.method
        recipe = ATTACKS[method.attack].presets[method.preset]
        changes = {"queries": method.queries} if method.queries else {}
        settings = recipe.defaults.model_copy(update=changes)
        seen = hide_scores(point_pipeline(victim)) if method.sees_labels else victim
        surrogates = [self._load(name) for name in trial.surrogates]
        start = time.process_time()
        [proposal] = run_attack(
            recipe, settings, seen, [case], None, surrogates, budget=trial.budget
        )
        return proposal, time.process_time() - start


@cache
def _architecture(model: str) -> str:
    return read_card(find_model(model)).architecture


def _read_rows(path: Path) -> dict[str, dict[str, float]]:
    """Return the stored figures by their keys, without a line that was cut off."""
    rows = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):
            rows.update(json.loads(line))
    return rows


def list_shapes(source: Path, is_cloud: bool, first: int, end: int) -> Iterator[Shape]:
    """Yield the test shapes from `first` to `end` of a fixed random order."""
    if is_cloud:
        with np.load(source) as file:
            points, labels = file["points"].astype(float), file["classes"][file["labels"]]
        shapes = [
            (f"cloud {index}", label, partial(Mesh.from_points, points[index]))
            for index, label in enumerate(labels)
        ]
    else:
        shapes = [
            (entry.path.stem, entry.label, partial(read_mesh, entry.path))
            for entry in find_meshes(source)
            if entry.path.parent.name == "test"
        ]
    order = np.random.default_rng(0).permutation(len(shapes))
    for seed, index in enumerate(order[first:end], first):
        name, label, read = shapes[index]
        yield Shape(name, str(label), seed, read)
