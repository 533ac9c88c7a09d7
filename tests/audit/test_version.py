"""Pins the cascade to its `VERSION`, since figures of one version must be comparable."""

import json
from importlib import import_module
from pathlib import Path

from docs.tables.recipes import fingerprint
from meshwb.core.audit import steps
from meshwb.core.audit.config import VERSION
from meshwb.core.config import Settings
from tests.audit.test_cascade import Extent, SlightlyOrdered, audit, ellipsoid
from tests.masking import MASKED

MODULES = [
    *(f"audit.{name}" for name in ("cascade", "config", "probe", "shape")),
    *(f"attacks.pgd.{name}" for name in ("attack", "collisions", "descent", "direction")),
    "attacks.stopping",
]
USED_ATTACKS = ["pgd", "drop", "add", "iso", "noise", "transfer", "query"]


def read_constants(module):
    values = vars(import_module(f"meshwb.core.{module}"))
    constants = {name: describe(value) for name, value in values.items() if name.isupper()}
    return {name: value for name, value in constants.items() if value is not None}


def describe(value):
    """Return numbers, names, settings and tuples of them as JSON values, and the rest as None."""
    if isinstance(value, tuple):
        return list(map(describe, value))
    if isinstance(value, Settings):
        return value.model_dump(exclude_defaults=True)
    return value if isinstance(value, int | float | str) else None


def trace_attacks(monkeypatch, network, width, **budget):
    """List the attacks that one cloud meets, each with its number of steps."""
    trace = []
    run_attack = steps.run_attack

    def record(recipe, settings, *arguments, **keywords):
        trace.append(f"{type(settings).__name__} {getattr(settings, 'steps', '')}".strip())
        return run_attack(recipe, settings, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(steps, "run_attack", record)
        audit(network, ellipsoid(width), **budget)
    return trace


def test_the_cascade_is_that_of_its_version(monkeypatch):
    cascade = {
        "constants": {module: read_constants(module) for module in MODULES},
        "recipes": fingerprint(f"{name}/default" for name in USED_ATTACKS),
        "attacks": {
            "stuck": trace_attacks(monkeypatch, Extent(), 0.5, drop=2, add=2, linf=0.005),
            "random": trace_attacks(monkeypatch, SlightlyOrdered(), 0.875, linf=0.06),
            "masked": trace_attacks(monkeypatch, MASKED["rounding"](Extent()), 0.8, linf=0.06),
        },
    }
    del cascade["recipes"]["methods"]  # It also rises for changes that the audit never meets.
    pinned = Path(__file__).with_name(f"version_{VERSION}.json")
    if not pinned.exists():
        pinned.write_text(json.dumps(cascade, indent=1) + "\n")
        raise AssertionError(f"{pinned.name} was missing, and has been written: commit it")
    advice = f"raise VERSION in core/audit/config.py or, if it is unreleased, delete {pinned.name}"
    assert cascade == json.loads(pinned.read_text()), advice
