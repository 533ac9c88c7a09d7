"""Runs any recipe on meshes of any size, position and unit."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from meshwb.core.attacks.registry import Recipe, Settings
from meshwb.core.attacks.task import AttackFunction, Task
from meshwb.core.attacks.types import Case, Listener, Proposal
from meshwb.core.errors import MeshwbError
from meshwb.core.geometry.batch import batch_size
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.victims.protocol import Victim

__all__ = ["batch_size", "run_attack"]


def run_attack(
    recipe: Recipe,
    settings: Settings,
    victim: Victim,
    cases: Sequence[Case],
    listener: Listener | None = None,
) -> list[Proposal]:
    """Attack the cases as one batch. Each proposal is in its case's own units and position."""
    attack: AttackFunction = pkgutil.resolve_name(recipe.function)
    proposals = attack(Task.of(victim, cases, listener), settings)
    return [
        replace(proposal, mesh=_in_units_of(case.mesh, proposal.mesh))
        for case, proposal in zip(cases, proposals, strict=True)
    ]


def _in_units_of(clean: Mesh, attacked: Mesh) -> Mesh:
    """Add the shift, scaled, so that a vertex that did not move keeps its coordinates exactly."""
    shift = attacked.vertices - clean.in_unit_ball().vertices
    if not np.isfinite(shift).all():
        raise MeshwbError("the attack's loss became NaN")
    return clean.moved_to(clean.vertices + shift * clean.ball[1])
