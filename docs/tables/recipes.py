"""Fingerprints of the recipes, defences and models behind a measurement.

A recipe's fingerprint covers its default settings and its version. The version is kept in
`recipe_versions.json`, beside the result of a short seeded run. A change to the attack's code
changes that result, and a test then fails until `raise_versions` has run.

CPUs round differently, and an attack amplifies rounding errors with each step and at each near tie.
So a pinned run has a length and a seed at which errors of that size leave its result unchanged.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from docs.tables.sections import AUDIT, SECTIONS
from meshwb.core.attacks.config import Attack, Recipe
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.robust.config import RobustSettings
from meshwb.core.audit.config import VERSION as AUDIT_VERSION
from meshwb.core.defenses.registry import DEFENSES
from meshwb.core.io.user_files import file_digest
from meshwb.models.cards import find_model
from meshwb.workbench.workspace.results import METHODS_VERSION

VERSIONS_FILE = Path(__file__).with_name("recipe_versions.json")
SHORT_RUN = {"rounds": 2, "points": 256, "rebuilt_faces": 200, "queries": 12}
"""The settings that make a pinned run short, for the recipes that have them."""
STEPS = (6, 4, 2, 1)
SEEDS = (0, 1, 2)
"""The lengths and seeds of a pinned run, in the order in which they are tried."""
TOLERANCE = 0.01
"""The largest relative change of a pinned result that leaves a recipe's version as it is."""
ROUNDING = 1e-7
ROUNDING_TRIALS = 4
ROUNDING_TOLERANCE = TOLERANCE / 10
"""How far a pinned result may move when errors of the size `ROUNDING` are added to the mesh."""
MESH_VICTIM = "meshwalker-shrec11"


def list_recipes() -> list[str]:
    """List the recipes that any section uses, each as `ATTACK/PRESET` or `ATTACK/PRESET/ROBUST`."""
    return sorted({name for section in SECTIONS.values() for name in section.uses if "/" in name})


def read_versions() -> dict[str, dict]:
    """Return each recipe's `version`, and the `steps`, `seed` and `result` of its pinned run."""
    return json.loads(VERSIONS_FILE.read_text("utf-8"))


def fingerprint(names: Iterable[str]) -> dict[str, str]:
    """Return a short digest for each recipe, defence or model, and the version of the methods."""
    digests = {
        name: hashlib.sha256(json.dumps(_describe(name), sort_keys=True).encode()).hexdigest()[:8]
        for name in sorted(names)
    }
    return {"methods": str(METHODS_VERSION), **digests}


def run_pinned(name: str, steps: int, seed: int, trial: int = 0) -> list[float]:
    """Attack a small ellipsoid for a few steps, and return random projections of the result.

    Each `trial` other than 0 first adds its own rounding errors to the ellipsoid.
    """
    from meshwb.core.attacks.run import run_attack
    from meshwb.core.evaluation.budget import NO_BUDGET, Budget
    from meshwb.core.evaluation.case import Case
    from meshwb.models.loading import load_victim
    from tests.toys import longest_axis, shaken, sphere

    attack, recipe, robust = _parse(name)
    defaults = recipe.defaults_for(bool(robust))
    limits = SHORT_RUN | {"steps": steps}
    shortened = {key: min(value, limits[key]) for key, value in defaults if key in limits and value}
    mesh = shaken(sphere(2, (1, 0.8, 0.6)), 0.01).in_unit_ball()
    if trial:
        mesh = shaken(mesh, ROUNDING, seed=trial)
    victim = longest_axis()
    surrogates = [longest_axis(gain=10)] if attack.uses_classifiers else []
    if attack.uses_imitator:
        victim = load_victim(find_model(MESH_VICTIM))
        surrogates = [load_victim(find_model(f"{MESH_VICTIM}-imitator"))]
    [proposal] = run_attack(
        recipe,
        defaults.model_copy(update=shortened),
        victim,
        [Case(mesh, label=0, target=1, seed=seed)],
        surrogates=surrogates,
        robust=robust,
        budget=Budget(l2=0.5) if attack.is_control else NO_BUDGET,
    )
    if proposal.points is None:
        values = proposal.mesh.vertices - mesh.vertices
    else:  # The clean points are unknown, so take their distances from the ellipsoid.
        values = np.linalg.norm(proposal.points / np.abs(mesh.vertices).max(0), axis=1) - 1
    directions = np.random.default_rng(0).normal(size=(6, values.size))
    return [float(f"{value:.5g}") for value in directions @ values.ravel()]


def is_close(result: list[float], pinned: list[float], tolerance: float = TOLERANCE) -> bool:
    """Return whether a result is the pinned one, up to a relative error."""
    return bool(np.linalg.norm(np.subtract(result, pinned)) <= tolerance * np.linalg.norm(pinned))


def is_unchanged(name: str, pin: dict) -> bool:
    """Return whether a recipe still gives the result of its entry in `read_versions`.

    Other code moves the result of every trial, and this CPU's rounding only that of a few.
    """
    trials = range(1 + ROUNDING_TRIALS)
    results = (run_pinned(name, pin["steps"], pin["seed"], trial) for trial in trials)
    return any(is_close(result, pin["result"]) for result in results)


def pin_recipe(name: str) -> dict:
    """Return the `steps`, `seed` and `result` of the longest run that rounding does not change."""
    for steps, seed in product(STEPS, SEEDS):
        result = run_pinned(name, steps, seed)
        trials = (run_pinned(name, steps, seed, 1 + trial) for trial in range(ROUNDING_TRIALS))
        if any(result) and all(is_close(each, result, ROUNDING_TOLERANCE) for each in trials):
            return {"steps": steps, "seed": seed, "result": result}
    raise ValueError(f"{name} cannot be pinned: it moves nothing, or rounding decides its result")


def raise_versions() -> list[str]:
    """Raise the version of each recipe whose result is not the pinned one, and return them."""
    versions = read_versions()
    raised = []
    for name in list_recipes():
        before = versions.get(name)
        if not (before and is_unchanged(name, before)):
            versions[name] = {"version": before["version"] + 1 if before else 1, **pin_recipe(name)}
            raised.append(name)
    lines = (f"  {json.dumps(name)}: {json.dumps(versions[name])}" for name in sorted(versions))
    VERSIONS_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    return raised


def _parse(name: str) -> tuple[Attack, Recipe, RobustSettings | None]:
    attack, preset, *method = name.split("/")
    robust = RobustSettings(method=method[0]) if method else None
    return ATTACKS[attack], ATTACKS[attack].presets[preset], robust


def _describe(name: str) -> object:
    """Return, as JSON values, all that decides what the named thing computes."""
    if name in DEFENSES:
        return DEFENSES[name]().model_dump(mode="json")
    if name == AUDIT:
        return AUDIT_VERSION
    if "/" not in name:
        return _digest_model(name)
    _, recipe, robust = _parse(name)
    settings = (recipe.defaults_for(bool(robust)), recipe.default_budget, robust)
    version = read_versions().get(name, {}).get("version")
    return [version, *(each.model_dump(mode="json") for each in filter(None, settings))]


@cache
def _digest_model(name: str) -> str:
    return file_digest(find_model(name))
