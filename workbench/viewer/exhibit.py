"""One result or mesh file, made ready to draw: upright, and in the unit ball."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import igl
import numpy as np

from meshwb.core.data.files import read_mesh
from meshwb.core.errors import InputError
from meshwb.core.geometry.mesh import Floats, Indices, Mesh
from meshwb.core.geometry.preparation import UpAxis, to_z_up
from meshwb.workbench.workspace.results import (
    ARRAYS,
    Arrays,
    Result,
    read_arrays,
    read_meshes,
    read_result,
)

DECISIVE_SHARE = 0.8
"""The decisive points are the fewest that hold this share of all points' influence."""
NO_FACES = np.zeros((0, 3), np.int64)


@dataclass(frozen=True)
class Overlay:
    """Points, or lines between them, that lie on the attacked mesh and morph with it."""

    title: str
    positions: Floats
    """(N, 3)"""
    shifts: Floats
    """(N, 3) how far each has come from the clean mesh."""
    sizes: Floats | None = None
    """(N,) from 0 to 1, where some points matter more than others."""
    lines: Indices | None = None
    """(L, 2) pairs of positions."""


@dataclass(frozen=True)
class Exhibit:
    """A mesh file has no result, and is its own attacked mesh."""

    name: str
    clean: Mesh
    attacked: Mesh
    result: Result | None = None
    maps: Mapping[str, Floats] = field(default_factory=dict)
    overlays: Mapping[str, Overlay] = field(default_factory=dict)

    def morphed(self, morph: float) -> Floats:
        """(V, 3) the vertices, this far along the way from clean to attacked."""
        return self.clean.vertices + morph * (self.attacked.vertices - self.clean.vertices)


def mesh_exhibit(path: Path, up: UpAxis | None) -> Exhibit:
    mesh = read_mesh(path)
    if not mesh.area:
        raise InputError(path, "has no surface to show")
    mesh = to_z_up(mesh.in_unit_ball(), up or "z")
    return Exhibit(path.name, mesh, mesh)


def result_exhibit(folder: Path, up: UpAxis | None) -> Exhibit:
    result, arrays = read_result(folder), read_arrays(folder)
    saved_clean, saved_attacked = read_meshes(folder)
    if not _fits(arrays, len(saved_clean.vertices)):
        raise InputError(folder / ARRAYS, "is damaged: it does not fit the meshes beside it")
    clean, attacked, cloud = (
        to_z_up(mesh.in_unit_ball(of=saved_clean), up or result.up)
        for mesh in (saved_clean, saved_attacked, Mesh(arrays.points, NO_FACES))
    )
    maps = {name: np.asarray(values, np.float64) for name, values in arrays.maps.items()}
    overlays = _points(clean, attacked, cloud.vertices, arrays.influence)
    for name, paths in arrays.paths.items():
        if paths.size:
            overlays[name] = _paths(clean, attacked, name, paths)
    return Exhibit(result.name, clean, attacked, result, maps, overlays)


def _fits(arrays: Arrays, vertices: int) -> bool:
    """Polyscope trusts the sizes and indices that it is given."""
    numbers = (arrays.points, arrays.influence, *arrays.maps.values())
    return (
        all(array.dtype.kind in "biuf" for array in numbers)
        and arrays.points.shape == (arrays.influence.size, 3)
        and arrays.influence.ndim == 1
        and all(values.shape == (vertices,) for values in arrays.maps.values())
        and all(
            paths.ndim == 2
            and paths.dtype.kind in "iu"
            and ((paths >= 0) & (paths < vertices)).all()
            for paths in arrays.paths.values()
        )
    )


def _points(clean: Mesh, attacked: Mesh, points: Floats, influence: Floats) -> dict[str, Overlay]:
    if not len(points):
        return {}
    faces = clean.faces[igl.point_mesh_squared_distance(points, attacked.vertices, clean.faces)[1]]
    weights = igl.barycentric_coordinates(points, *attacked.vertices[faces.T])
    corner_shifts = attacked.vertices[faces] - clean.vertices[faces]
    shifts = np.einsum("nk,nkx->nx", np.nan_to_num(weights), corner_shifts)
    overlays = {"sampled": Overlay(f"{len(points):,} sampled points", points, shifts)}
    if influence.any():
        order = np.argsort(-influence)
        count = np.searchsorted(np.cumsum(influence[order]), DECISIVE_SHARE * influence.sum()) + 1
        top = order[:count]
        sizes = influence[top] / influence.max()
        overlays["decisive"] = Overlay(f"{count} decisive points", points[top], shifts[top], sizes)
    return overlays


def _paths(clean: Mesh, attacked: Mesh, name: str, paths: Indices) -> Overlay:
    visited, places = np.unique(paths, return_inverse=True)
    steps = np.stack([places[:, :-1].ravel(), places[:, 1:].ravel()], axis=1)
    lines = np.unique(np.sort(steps[steps[:, 0] != steps[:, 1]]), axis=0)
    positions = attacked.vertices[visited]
    shifts = positions - clean.vertices[visited]
    return Overlay(f"{name} ({len(paths):,})", positions, shifts, lines=lines)
