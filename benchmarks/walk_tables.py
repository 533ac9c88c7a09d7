"""The walk attack's figures in docs/results.md: robust accuracy and distortion for each victim.

    python -m benchmarks.walk_tables shrec_16 default meshcnn-shrec11 pdmeshnet-shrec11
    python -m benchmarks.walk_tables shrec_16 budgets meshcnn-shrec11 --every 4
    python -m benchmarks.walk_tables shrec_16 default,white_box meshcnn-shrec11 --imitator FILE

The meshes are those of the folder's test split, prepared as they are for an attack.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.run import run_attack
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import draw_probabilities
from meshwb.core.evaluation.vertex_maps import LocalChanges
from meshwb.core.mesh.batch import batch_size
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops.self_intersections import find_new_self_intersections, find_self_intersections
from meshwb.core.repair.config import PrepareSettings
from meshwb.core.victims.base import Victim
from meshwb.models.cards import find_model
from meshwb.models.loading import load_victim
from meshwb.models.training.mesh_task import read_and_prepare

BUDGETS = 0.15, 0.3, 0.6
WHITE_BOX_CONFIDENCE = 0.5
"""In logits. An attack that sees the victim needs hardly any margin."""


@dataclass(frozen=True)
class Attacked:
    cases: Sequence[Case]
    meshes: Sequence[Mesh]
    seconds: float
    """A mesh."""

    def answering(self, victim: Victim, classes: Sequence[int | None]) -> int:
        """How many meshes get these classes in at least half of the victim's draws."""
        draws = draw_probabilities(victim, self.meshes, [case.seed for case in self.cases])
        return int(((draws.argmax(2) == np.array(classes)[:, None]).mean(1) >= 0.5).sum())

    def right(self, victim: Victim) -> int:
        return self.answering(victim, [case.label for case in self.cases])

    def distortions(self) -> list[tuple[float, float]]:
        """Each mesh's L2 and bend."""
        changes = map(LocalChanges, [case.mesh for case in self.cases], self.meshes)
        return [(np.linalg.norm(each.shift), np.mean(each.bend**2) ** 0.5) for each in changes]

    def medians(self) -> tuple[float, float]:
        """L2 and bend."""
        l2, bend = np.median(self.distortions(), axis=0)
        return float(l2), float(bend)

    def __str__(self) -> str:
        tangled = sum(
            len(find_new_self_intersections(mesh, find_self_intersections(case.mesh))) > 0
            for case, mesh in zip(self.cases, self.meshes, strict=True)
        )
        l2, bend = self.medians()
        return f"L2 {l2:.3f}, bend {bend:.3f}, {tangled} with new crossings, {self.seconds:.2f} s"


@dataclass(frozen=True)
class Bench:
    victim: Victim
    imitator: Victim
    cases: Sequence[Case]

    @classmethod
    def of(
        cls, data: Path, name: str, every: int = 1, device: str = "cpu", imitator_name: str = ""
    ) -> "Bench":
        names = name, imitator_name or f"{name}-imitator"
        victim, imitator = (load_victim(find_model(each), device) for each in names)
        entries = [entry for entry in find_meshes(data) if entry.split == "test"]
        cases = [
            Case(
                victim.preprocess_mesh(read_and_prepare(entry.path, PrepareSettings())),
                victim.classes.index(str(entry.label)),
                None,
                seed,
            )
            for seed, entry in list(enumerate(entries))[::every]
        ]
        bench = cls(victim, imitator, cases)
        replace(bench, cases=cases[:1]).attack(steps=1)  # Loads the compiled loops.
        return bench

    def attack(
        self,
        name: str = "walk",
        preset: str = "default",
        l2: float | None = None,
        **changes: object,
    ) -> Attacked:
        recipe, size = ATTACKS[name].presets[preset], batch_size(self.victim.device)
        settings = recipe.defaults.model_copy(update=changes)
        imitators = [self.imitator] if ATTACKS[name].uses_imitator else []
        clock = time.process_time if self.victim.device.type == "cpu" else time.perf_counter
        start = clock()
        meshes = [
            proposal.mesh
            for first in range(0, len(self.cases), size)
            for proposal in run_attack(
                recipe,
                settings,
                self.victim,
                self.cases[first : first + size],
                surrogates=imitators,
                budget=Budget(l2=l2),
            )
        ]
        return Attacked(self.cases, meshes, (clock() - start) / len(meshes))

    def control(self, attacked: Attacked) -> Attacked:
        """Give each mesh a random smooth deformation with the L2 that it has in `attacked`."""
        runs = [
            replace(self, cases=[case]).attack("noise", "smooth", l2=float(l2))
            for case, (l2, _) in zip(self.cases, attacked.distortions(), strict=True)
        ]
        seconds = float(np.mean([run.seconds for run in runs]))
        return Attacked(self.cases, [run.meshes[0] for run in runs], seconds)

    def show(self, title: str, attacked: Attacked) -> None:
        right = f"{attacked.right(self.victim)} of {len(self.cases)} right"
        print(f"  {title:<16}{right}; {attacked}", flush=True)


def default(bench: Bench, victims: dict[str, Victim]) -> None:
    """The default, and what its meshes do to the other victims."""
    bench.show("clean", Attacked(bench.cases, [case.mesh for case in bench.cases], 0.0))
    bench.show("walk", attacked := bench.attack())
    bench.show("smooth noise", bench.control(attacked))
    for name, victim in victims.items():
        if victim.classes == bench.victim.classes:
            print(f"  {attacked.right(victim)} right by {name}", flush=True)


def white_box(bench: Bench, victims: dict[str, Victim]) -> None:
    """The least L2 that our attacks reach with the victim's own gradients."""
    bench.show("white box", bench.attack("gradient", "paper", confidence=WHITE_BOX_CONFIDENCE))


def budgets(bench: Bench, victims: dict[str, Victim]) -> None:
    """Each budget is spent in full."""
    for l2 in BUDGETS:
        bench.show(f"walk, {l2}", bench.attack(l2=l2, confidence=1000))
        bench.show(f"noise, {l2}", bench.attack("noise", l2=l2))


def queries(bench: Bench, victims: dict[str, Victim]) -> None:
    bench.show("walk, 8 queries", bench.attack(queries=8))


def targets(bench: Bench, victims: dict[str, Victim]) -> None:
    """A random wrong class for each mesh."""
    count, rng = len(bench.victim.classes), np.random.default_rng(0)
    cases = [replace(c, target=int(c.label + rng.integers(1, count)) % count) for c in bench.cases]
    attacked = replace(bench, cases=cases).attack()
    reached = attacked.answering(bench.victim, [case.target for case in cases])
    print(f"  {reached} of {len(cases)} reach their targets; {attacked}", flush=True)


TABLES = {table.__name__: table for table in (default, white_box, budgets, queries, targets)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", help=f"some of {','.join(TABLES)}")
    parser.add_argument("victims", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="take one mesh in so many")
    parser.add_argument("--also", nargs="*", default=[], help="more victims to judge with")
    parser.add_argument("--imitator", default="", help="in place of the victim's shipped one")
    args = parser.parse_args()
    torch.set_num_threads(1)
    judges = {name: load_victim(find_model(name)) for name in (*args.victims, *args.also)}
    for name in args.victims:
        print(name, flush=True)
        bench = Bench.of(args.data, name, args.every, imitator_name=args.imitator)
        others = {other: victim for other, victim in judges.items() if other != name}
        for table in args.tables.split(","):
            TABLES[table](bench, others)


if __name__ == "__main__":
    main()
