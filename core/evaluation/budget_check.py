"""Measures an attacked shape against a budget, on the CPU in float64."""

import math

import numpy as np
from numpy.typing import NDArray

from meshwb.core.errors import MeshwbError
from meshwb.core.evaluation.budget import QUANTITIES, Budget
from meshwb.core.evaluation.distortion import chamfer, shift_metrics
from meshwb.core.evaluation.hausdorff import hausdorff
from meshwb.core.mesh.mesh import Indices, Mesh

ROUNDING_ERROR = 1e-12
"""A smaller length in the unit ball is the error of measuring a shape against itself."""
REMESHING_OVER_BUDGET = "remeshing the shape for this victim already exceeds the budget"


class OverBudgetError(MeshwbError):
    """A result exceeds its run's budget, so it counts neither as a success nor as a failure."""


def measure_spending(
    budget: Budget,
    clean: Mesh,
    attacked: Mesh,
    origins: Indices | None = None,
    original: Mesh | None = None,
) -> dict[str, float]:
    """Measure the quantity that each limit of `budget` applies to, by the limit's name.

    A surface that was reconstructed from points has no vertices to compare. Its largest shift is
    then its Hausdorff distance, and it meets no other limit on shifts.

    Args:
        budget: The limits, to which those that they imply are added.
        clean: The shape that was attacked.
        attacked: The result, in the same units.
        origins: (N,) for a cloud, the clean point that each point came from, or -1 if it was added.
        original: The user's own shape, if `clean` is a remeshed copy. Chamfer and Hausdorff are
            measured from it.
    """
    limits = budget.with_implied_limits().limits
    reference = original or clean
    spent: dict[str, float] = {"drop": 0, "add": 0}
    if origins is not None:
        kept = first_copies(origins)
        spent["drop"] = len(clean.vertices) - int(kept.sum())
        spent["add"] = len(origins) - int(kept.sum())
        spent |= shift_metrics(clean, attacked.vertices[kept] - clean.vertices[origins[kept]])
    elif clean.matches(attacked):
        spent |= shift_metrics(clean, attacked.vertices - clean.vertices)
    elif "max_shift" in limits and not clean.is_cloud:
        spent["max_shift"] = hausdorff(reference, attacked)
    if "max_chamfer" in limits:
        spent["max_chamfer"] = chamfer(reference, attacked)
    if "max_hausdorff" in limits:
        spent["max_hausdorff"] = hausdorff(reference, attacked)
    return {name: spent.get(name, math.inf) for name in limits}


def find_excess(budget: Budget, spent: dict[str, float]) -> dict[str, float]:
    """Return the values in `spent`, as `measure_spending` gives them, that exceed their limits."""
    limits = budget.with_implied_limits().limits
    return {
        name: value
        for name, value in spent.items()
        if not as_length(name, value) <= as_length(name, limits[name]) + ROUNDING_ERROR
    }


def check_budget(
    budget: Budget,
    clean: Mesh,
    attacked: Mesh,
    origins: Indices | None = None,
    original: Mesh | None = None,
) -> None:
    """Raise `OverBudgetError` if `attacked` exceeds `budget`. See `measure_spending`."""
    excess = find_excess(budget, measure_spending(budget, clean, attacked, origins, original))
    if not excess:
        return
    subject = "the saved shape is over its budget"
    if original is not None:
        by_copy = find_excess(budget, measure_spending(budget, clean, clean, original=original))
        if by_copy:
            subject = REMESHING_OVER_BUDGET
            excess = by_copy
    limits = budget.with_implied_limits().limits
    details = (
        f"{QUANTITIES[name]} {value:.6g}, where the limit is {limits[name]:g}"
        for name, value in excess.items()
    )
    raise OverBudgetError(f"{subject}: {'; '.join(details)}")


def as_length(name: str, value: float) -> float:
    """Return a value of the limit `name` in a form that is proportional to the shifts."""
    return math.sqrt(value) if name == "max_chamfer" else value


def first_copies(origins: Indices) -> NDArray[np.bool_]:
    """Tell (N,) which points stand for a clean point. A second copy of one counts as added."""
    values, first = np.unique(origins, return_index=True)
    kept = np.zeros(len(origins), bool)
    kept[first[values >= 0]] = True
    return kept
