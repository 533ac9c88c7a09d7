"""What each block of results.md measures, and which claims of the papers it tests."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from docs.tables.claims import HIGHER, LOWER, Claim
from meshwb.core.attacks.config import DEFAULT_PRESET
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.defenses.registry import DEFENSES
from meshwb.models.cards import shipped_cards
from meshwb.workbench.reports.factors import Factors
from meshwb.workbench.studies.schema import Study, read_study

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
DATA_SETS = {"modelnet10": "ModelNet10", "shrec11": "shrec_16"}
"""The folder of each data set within `--data`."""
POINTNET = "pointnet-modelnet40"
POINT_VICTIMS = (POINTNET, "pointnet2-modelnet40", "dgcnn-modelnet40")
SHREC_VICTIMS = ("meshwalker-shrec11", "meshcnn-shrec11", "pdmeshnet-shrec11")
AUDIT = "audit"
"""Stands for the audit's version among the things that a section uses."""


def name_recipe(attack: str, preset: str, robust: str | None = None) -> str:
    """Return the name under which a recipe has its version."""
    return "/".join(filter(None, [attack, preset, robust]))


def format_output(output: str) -> str:
    """Show what a command printed, as it is."""
    return f"```output\n{output.rstrip()}\n```"


def format_cards(output: str) -> str:
    """Tabulate the test accuracy in each victim's card."""
    rows = [
        f"| `{card['name']}` | {card['correct']:,} of {card['total']:,} | {card['accuracy']:.1%} |"
        for card in json.loads(output)
        if card["accuracy"] is not None and not card["imitates"]
    ]
    return "\n".join(["| Victim | Correct | Accuracy |", "|---|--:|--:|", *rows])


@dataclass(frozen=True)
class CommandSection:
    """A block that shows one command's output. In the command, DATA stands for the data folder."""

    sample: str
    command: str
    uses: tuple[str, ...]
    """The recipes, defences and shipped models that its figures depend on."""
    quick_flags: str = ""
    """Added to the command under `--quick`, to make its sample tiny."""
    format_body: Callable[[str], str] = format_output
    uses_hardware: bool = True


@dataclass(frozen=True)
class WrittenSection:
    """A block that a person writes, from the output of the commands that it names."""

    uses: tuple[str, ...]


@dataclass(frozen=True)
class StudySection:
    """A block with the tables of a study in docs/experiments."""

    name: str
    sample: str
    claims: tuple[Claim, ...] = ()
    uses_hardware = False

    @property
    def path(self) -> Path:
        return EXPERIMENTS / f"{self.name}.toml"

    @cached_property
    def study(self) -> Study:
        return read_study(self.path, self.name, quick=False)

    @property
    def data_sets(self) -> set[str]:
        return {text.partition("/")[0] for grid in self.study.grids for text in grid.options.meshes}

    @cached_property
    def uses(self) -> tuple[str, ...]:
        """The recipes, defences and shipped models that the study names."""
        names = set()
        for grid in self.study.grids:
            values = grid.attacks.values
            presets = values.get("preset", [DEFAULT_PRESET])
            for recipe in product(values["attack"], presets, values.get("robust", [None])):
                names.add(name_recipe(*recipe))
                if ATTACKS[recipe[0]].uses_imitator and "imitator" not in values:
                    names.update(f"{victim}-imitator" for victim in values["victim"])
            if grid.options.control:
                names.add(name_recipe("noise", DEFAULT_PRESET))
            for lists, key in product([grid.attacks, *grid.evaluations], _NAMING_KEYS):
                names.update(lists.values.get(key, ()))
        return tuple(sorted(names))


def _has_own_imitator(factors: Factors) -> bool:
    return factors["imitator"] == f"{factors['victim']}-imitator"


_NAMING_KEYS = ("victim", "imitator", "defense")
_ISO = {"method": "iso/paper"}
_BASELINES = {"method": ("mesh-attack", "knn", "geoa3")}
_WALK = {"method": "walk/paper"}
_BEATS_BASELINES = "ε-ISO succeeds more often than KNN, GeoA³ and Mesh Attack"
_STRONG_DEFENSES = {"judge_defense": ("dup-net", "if-defense")}

_STUDIES = (
    StudySection("iso", "120 remeshed ModelNet10 test meshes with random targets"),
    StudySection(
        "iso-published",
        "22 remeshed ModelNet10 test meshes, with each attack at its published settings",
        (
            Claim(f"{_BEATS_BASELINES} (Table 1)", "success", HIGHER, _ISO, _BASELINES),
            Claim(
                "Its Chamfer distance is lower than Mesh Attack's (Table 1)",
                "chamfer",
                LOWER,
                _ISO,
                {"method": "mesh-attack"},
            ),
            Claim(
                "It changes curvature less than Mesh Attack (Table 1)",
                "curvature",
                LOWER,
                _ISO,
                {"method": "mesh-attack"},
            ),
        ),
    ),
    StudySection(
        "iso-budgets",
        "120 remeshed ModelNet10 test meshes, or 24 for published recipes, at one budget",
        (
            Claim(
                "ε-ISO succeeds more often than Mesh Attack, at an equal budget",
                "success",
                HIGHER,
                _ISO,
                {"method": "mesh-attack"},
            ),
        ),
    ),
    StudySection(
        "iso-robust",
        "120 remeshed ModelNet10 test meshes under turns about the up axis, with our recipe",
        (
            Claim(
                "MaxOT succeeds more often under rotation than EOT (Table 2)",
                "success",
                HIGHER,
                {"robust": "maxot"},
                {"robust": "eot"},
            ),
            Claim(
                "It succeeds more often at the worst rotation (section 3.3)",
                "worst_success",
                HIGHER,
                {"robust": "maxot"},
                {"robust": "eot"},
            ),
        ),
    ),
    StudySection(
        "iso-defenses",
        "120 remeshed ModelNet10 test meshes, or 22 for published recipes, under each defence",
        (
            Claim(
                f"{_BEATS_BASELINES} under DUP-Net and IF-Defense (Table 3)",
                "success",
                HIGHER,
                _ISO | _STRONG_DEFENSES,
                _BASELINES,
            ),
        ),
    ),
    StudySection(
        "iso-transfer",
        "120 remeshed ModelNet10 test meshes, or 22 for published recipes, on other victims",
        (
            Claim(
                "ε-ISO transfers better than KNN and GeoA³ (Table C.4)",
                "success",
                HIGHER,
                _ISO | {"judge": ("pointnet2-modelnet40", "dgcnn-modelnet40")},
                {"method": ("knn", "geoa3")},
            ),
        ),
    ),
    StudySection("walk", "120 SHREC11 test meshes"),
    StudySection("walk-modelnet", "120 ModelNet10 test meshes"),
    StudySection(
        "walk-paper",
        "30 SHREC11 test meshes, one of each class, at the published settings",
        (
            Claim(
                "The attack takes away at least 80 points of accuracy (Table 1)",
                "accuracy",
                LOWER,
                _WALK,
                None,
                margin=0.8,
            ),
            Claim(
                "It does more harm than random noise of equal L2",
                "accuracy",
                LOWER,
                _WALK,
                {"attack": "noise"},
            ),
        ),
    ),
    StudySection(
        "walk-budgets",
        "120 SHREC11 test meshes at equal budgets, with our recipe",
        (
            Claim(
                "An L2 of 0.15 takes away at least 80 points of accuracy (Tables 1 and 2)",
                "accuracy",
                LOWER,
                {"l2": "0.15"},
                None,
                margin=0.8,
            ),
        ),
    ),
    StudySection(
        "walk-imitators",
        "120 SHREC11 test meshes at one budget, with our recipe",
        (
            Claim(
                "A victim's own imitator does more harm than another victim's (Table 3)",
                "accuracy",
                LOWER,
                _has_own_imitator,
                lambda factors: not _has_own_imitator(factors),
            ),
        ),
    ),
    StudySection(
        "walk-white-box",
        "120 ModelNet10 test meshes for our recipes and 25 for published ones, at one budget",
        (
            Claim(
                "At equal L2, the attack does more harm than the victim's own gradient (section 4)",
                "accuracy",
                LOWER,
                _WALK,
                {"method": "gradient/paper"},
            ),
        ),
    ),
)

SECTIONS: dict[str, CommandSection | StudySection | WrittenSection] = {
    "accuracy": CommandSection(
        "each model's test set, as recorded in its card",
        "meshwb models --json",
        tuple(card.name for card in shipped_cards() if not card.imitates),
        format_body=format_cards,
        uses_hardware=False,
    ),
    **{section.name: section for section in _STUDIES},
    "iso-other-classes": CommandSection(
        "targeted attacks on PointNet, with the 30 classes of SHREC11, which no default of `iso`"
        " was tuned on",
        "python -m benchmarks.other_classes DATA/shrec_16",
        (POINTNET, "iso/default", "iso/paper"),
        "--shapes 2 --published 1",
        format_body=str.strip,
        uses_hardware=False,
    ),
    "audit": WrittenSection((AUDIT, *POINT_VICTIMS)),
    "mesh-pgd": WrittenSection((AUDIT, POINTNET, "pgd/default")),
    "hardening": WrittenSection((AUDIT, POINTNET, f"{POINTNET}-robust", "iso/default")),
    "hardening-linf": WrittenSection((AUDIT, POINTNET)),
    "raw-meshes": WrittenSection((POINTNET, "iso/default")),
    "transfer": WrittenSection((*POINT_VICTIMS, "transfer/default")),
    "queries": WrittenSection((*POINT_VICTIMS, "query/default", "iso/default")),
    "walk-cheap": WrittenSection((*SHREC_VICTIMS, "walk/default", "gradient/paper")),
    "defenses": CommandSection(
        "2,468 clean and 100 attacked ModelNet40 test clouds",
        "python -m benchmarks.defenses --points DATA/modelnet40_points_test.npz"
        " --clean 2468 --shifted 100",
        (POINTNET, *DEFENSES),
        "--clean 2 --shifted 1",
    ),
    "attack-time": CommandSection(
        "ten targeted attacks on PointNet, from a cold start, on one core",
        "python -m benchmarks.command",
        (POINTNET, "iso/default", "iso/paper"),
        "--meshes 1 --only native",
    ),
    "calls": CommandSection(
        "targeted attacks on the sample meshes, with PointNet as a user's module",
        "python -m benchmarks.calls",
        (POINTNET, "iso/default"),
        uses_hardware=False,
    ),
    "cloud-time": CommandSection(
        "`predict` on ModelNet40's 2,468 test clouds, and on ten times as many",
        "python -m benchmarks.point_clouds DATA/modelnet40_points_test.npz --times 1 10",
        (POINTNET,),
        "--times 1",
    ),
    "gradient-time": CommandSection(
        "one cloud of 1,024 points", "python -m benchmarks.victims", (), "--repeats 1"
    ),
    "scaling": CommandSection(
        "one chair at three resolutions",
        "python -m benchmarks.scaling",
        (POINTNET, "iso/default"),
        "--faces 2000",
    ),
}
