"""Brings an attack's result within its budget, whatever the attack did.

This works on the CPU in float64, with the judge's own measures. It leaves room for the rounding
of a file in float32, and for another estimate of the Chamfer or Hausdorff distance.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import igl
import numpy as np
import torch
from scipy.spatial import KDTree

from meshwb.core.attacks.projection import BudgetProjection, project_cloud
from meshwb.core.attacks.types import Proposal
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.budget_check import (
    as_length,
    find_excess,
    first_copies,
    measure_spending,
)
from meshwb.core.mesh.batch import EPS, MeshBatch
from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.core.repair.resolve_intersections import resolve_intersections

SURFACE_SHARE = 0.98
"""The share used of a limit between surfaces, whose distance is estimated from samples."""
MAX_ROUNDED_EXTENT = 64.0
"""Farther from the origin than this many radii, a shape in float64 is not rounded to float32."""
_MAX_RESCALINGS = 12
_PULLED_SHARE = 0.93
"""A rebuilt vertex is pulled to this share of the limit, since its faces may lie farther out."""
_RESTORED_SHARE = 0.1
"""The share of the dropped points that is put back at a time, to meet a limit on distance."""


def enforce_budget(
    budget: Budget, clean: Mesh, proposal: Proposal, original: Mesh | None = None
) -> Proposal:
    """Return `proposal` if it is within `budget`, and otherwise a version of it that is.

    A mesh that has to be changed comes back with no self-intersection that `clean` lacks.
    `original` is the user's own shape, if `clean` is a remeshed copy of it.
    """
    attacked = proposal.mesh
    if is_within_budget(budget, clean, attacked, proposal.origins, original):
        return proposal
    if proposal.origins is not None:
        return _shrink_resized_cloud(leave_room(budget, clean), clean, proposal, proposal.origins)
    if not clean.matches(attacked):
        return proposal  # It has no deformation to scale down. The judge refuses it.
    return replace(proposal, mesh=shrink_to_budget(budget, clean, attacked, original))


def is_within_budget(
    budget: Budget,
    clean: Mesh,
    attacked: Mesh,
    origins: Indices | None = None,
    original: Mesh | None = None,
) -> bool:
    """Tell whether `attacked` meets `budget` with room to spare. See `measure_spending`."""
    if not budget:
        return True
    spent = measure_spending(budget, clean, attacked, origins, original)
    return not find_excess(leave_room(budget, clean), spent)


def shrink_to_budget(
    budget: Budget, clean: Mesh, deformed: Mesh, original: Mesh | None = None
) -> Mesh:
    """Project a deformation of `clean` onto `budget`, and remove its new self-intersections."""
    # The projection leaves its own room for the estimates of these two.
    distances = budget.model_dump(include={"max_chamfer", "max_hausdorff"})
    budget = leave_room(budget, clean)
    projection = project_on_host(budget.model_copy(update=distances), clean)
    radius = clean.ball[1]

    def apply(function: Callable[[torch.Tensor], torch.Tensor], vertices: Floats) -> Floats:
        shifts = torch.from_numpy((vertices - clean.vertices) / radius)
        return np.asarray(clean.vertices + radius * function(shifts[None])[0].numpy())

    def repair(vertices: Floats) -> Mesh:
        mesh = deformed.with_vertices(vertices)
        if clean.is_cloud:
            return mesh
        return resolve_intersections(clean, mesh, lambda moved: apply(projection.clip, moved))

    vertices = deformed.vertices
    if clean.is_cloud and budget.max_hausdorff is not None:
        # Scaling would take a point that slid far away from the clean point that it ended near.
        points = torch.from_numpy(clean.in_unit_ball().vertices)[None]
        vertices = apply(partial(project_cloud, points, limit=budget.max_hausdorff), vertices)
    mesh = repair(apply(projection, vertices))
    for attempt in range(_MAX_RESCALINGS):
        scale = _scale_needed(
            budget, measure_spending(budget, clean, mesh, None, original), attempt
        )
        if scale == 1:
            return mesh
        mesh = repair(clean.vertices + scale * (mesh.vertices - clean.vertices))
    return clean


def fit_reconstruction(budget: Budget, clean: Mesh, rebuilt: Mesh) -> Mesh | None:
    """Return a surface that was rebuilt from points, within `budget`, or None if it cannot be.

    Vertices that are too far from `clean` are pulled towards it. Both are in the unit ball.
    """
    if is_within_budget(budget, clean, rebuilt):
        return rebuilt
    limits = [limit for limit in (budget.max_shift, budget.max_hausdorff) if limit is not None]
    if not limits:
        return None
    squared, _, closest = igl.point_mesh_squared_distance(
        rebuilt.vertices, clean.vertices, clean.faces
    )
    reach = _PULLED_SHARE * min(limits)
    scales = np.minimum(1, reach / np.sqrt(squared + EPS))[:, None]
    pulled = rebuilt.with_vertices(closest + scales * (rebuilt.vertices - closest))
    pulled = resolve_intersections(rebuilt, pulled)
    return pulled if is_within_budget(budget, clean, pulled) else None


def leave_room(budget: Budget, clean: Mesh) -> Budget:
    """Lower the limits by what rounding, and another estimate of a distance, could add."""
    count = len(clean.vertices)
    largest = np.abs(clean.vertices).max() / clean.ball[1] + 1
    if not np.array_equal(clean.vertices, clean.vertices.astype(np.float32)):
        # In map coordinates, the room for float32 would be all of the budget.
        largest = min(largest, MAX_ROUNDED_EXTENT)
    per_coordinate = float(largest * np.finfo(np.float32).eps)
    per_vertex = math.sqrt(3) * per_coordinate
    errors = {
        "linf": per_coordinate,
        "l2": math.sqrt(count) * per_vertex,
        "max_chamfer": math.sqrt(2) * per_vertex,
    }
    lowered = {}
    for name, limit in budget.limits.items():
        if name in ("drop", "add"):
            continue
        is_estimated = name in ("max_chamfer", "max_hausdorff") and not clean.is_cloud
        length = as_length(name, SURFACE_SHARE * limit if is_estimated else limit)
        length = max(length - errors.get(name, per_vertex), 0)
        lowered[name] = length**2 if name == "max_chamfer" else length
    return budget.model_copy(update=lowered)


def project_on_host(budget: Budget, clean: Mesh) -> BudgetProjection:
    """Return the projection for one shape, for shifts (1, V, 3) in its unit ball in float64."""
    batch = MeshBatch.from_meshes([clean.in_unit_ball()], torch.device("cpu"), torch.float64)
    return BudgetProjection(budget, batch)


def _scale_needed(budget: Budget, spent: dict[str, float], attempt: int) -> float:
    """Return the factor on a deformation that should meet every limit, or 1 if it meets them.

    Distances are only roughly proportional to the deformation, so later attempts scale by more.
    """
    limits = budget.with_implied_limits().limits
    ratios = [
        0.998 * as_length(name, limits[name]) / as_length(name, value)
        for name, value in find_excess(budget, spent).items()
    ]
    return float(min(ratios, default=1) ** (1 + attempt**2 / 2))


def _shrink_resized_cloud(
    budget: Budget, clean: Mesh, proposal: Proposal, origins: Indices
) -> Proposal:
    """Undo the drops and additions beyond the budget, and then scale the shifts down.

    An added point is moved towards its nearest clean point.
    """
    limits = budget.with_implied_limits()
    attacked = proposal.mesh
    kept = first_copies(origins)
    rows = np.concatenate([np.flatnonzero(kept), np.flatnonzero(~kept)[: limits.add]])
    origins = np.where(kept, origins, -1)[rows]
    points = attacked.vertices[rows]
    anchors = np.where(origins < 0, KDTree(clean.vertices).query(points)[1], origins)
    restored = _choose_restored(limits, clean, origins[origins >= 0])

    origins = np.concatenate([origins, restored])
    points = np.vstack([points, clean.vertices[restored]])
    anchors = np.concatenate([anchors, restored])
    starts = clean.vertices[anchors]
    existing = origins >= 0
    radius = clean.ball[1]
    shifts = points - starts
    projection = project_on_host(budget, Mesh.from_points(starts[existing]))
    clipped = projection.clip(torch.from_numpy(shifts[existing] / radius)[None])
    shifts[existing] = radius * clipped[0].numpy()

    normals = None if clean.point_normals is None else clean.point_normals[anchors]
    for attempt in range(_MAX_RESCALINGS):
        cloud = Mesh.from_points(starts + shifts, normals, clean.up)
        scale = _scale_needed(budget, measure_spending(budget, clean, cloud, origins), attempt)
        if scale == 1:
            return Proposal(cloud, origins=origins, searched=proposal.searched)
        shifts = scale * shifts
    return Proposal(clean, searched=proposal.searched)


def _choose_restored(budget: Budget, clean: Mesh, kept: Indices) -> Indices:
    """Choose the dropped points to put back, farthest first, so that dropping fits the budget."""
    dropped = np.setdiff1d(np.arange(len(clean.vertices)), kept)
    distances = KDTree(clean.vertices[kept]).query(clean.vertices[dropped])[0]
    dropped = dropped[np.argsort(-distances, kind="stable")]
    step = max(1, int(_RESTORED_SHARE * len(dropped)))
    for count in range(max(0, len(dropped) - (budget.drop or 0)), len(dropped), step):
        origins = np.concatenate([kept, dropped[:count]])
        cloud = Mesh.from_points(clean.vertices[origins])
        if not find_excess(budget, measure_spending(budget, clean, cloud, origins)):
            return dropped[:count]
    return dropped
