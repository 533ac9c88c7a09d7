"""Saved and live meshes, made ready for a mesh view. These read files: call them off the loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from rich.text import Text

from meshwb.core.data.files import read_mesh
from meshwb.core.geometry.mesh import Floats, Mesh
from meshwb.core.geometry.preparation import to_z_up
from meshwb.workbench.tui.drawing.meshes import Figure
from meshwb.workbench.tui.widgets.mesh_view import Scene
from meshwb.workbench.viewer.heat import fitted_scale
from meshwb.workbench.workspace.results import (
    RESULT,
    Result,
    read_arrays,
    read_meshes,
    read_result,
)
from meshwb.workbench.workspace.store import file_stamp

NO_MAP = "none"


@dataclass(frozen=True)
class Pair:
    """A clean and an attacked mesh, z up, with values (V,) by name."""

    clean: Mesh
    attacked: Mesh
    maps: Mapping[str, Floats]


def files_scene(paths: Sequence[Path]) -> Scene:
    captions = [Text(path.stem, "muted") for path in paths] if len(paths) > 1 else []
    return Scene([Figure(read_mesh(path)) for path in paths], captions)


def read_pair(folder: Path) -> tuple[Result, Pair]:
    return _read_pair(folder, file_stamp(folder / RESULT))


@lru_cache(maxsize=12)
def _read_pair(folder: Path, stamp: str | None) -> tuple[Result, Pair]:
    result = read_result(folder)
    clean, attacked = (to_z_up(mesh, result.up) for mesh in read_meshes(folder))
    return result, Pair(clean, attacked, read_arrays(folder).maps)


def heat_scene(pairs: Sequence[Pair], heat_map: str, captions: Sequence[Text] = ()) -> Scene:
    """The attacked meshes under one heat scale; plain, if any of them lacks the map."""
    figures = [Figure(pair.attacked) for pair in pairs]
    offered = [name for name in pairs[0].maps if all(name in pair.maps for pair in pairs)]
    if heat_map not in offered:
        return Scene(figures, captions, maps=offered)
    sizes = [np.nan_to_num(np.abs(pair.maps[heat_map])) for pair in pairs]
    high = fitted_scale(heat_map, np.concatenate(sizes), "").high
    figures = [replace(one, heat=size / high) for one, size in zip(figures, sizes, strict=True)]
    return Scene(figures, captions, (heat_map, high), offered)


def with_clean(scene: Scene, clean: Mesh, caption: Text) -> Scene:
    """The clean mesh first, and all at the same scale."""
    figures = [Figure(clean), *scene.figures]
    frame = np.concatenate([figure.mesh.vertices for figure in figures])
    figures = [replace(figure, frame=frame) for figure in figures]
    return replace(scene, figures=figures, captions=[caption, *scene.captions])


def next_map(scene: Scene | str, current: str) -> str:
    """Each map that the scene has, in turn, and then the plain surface."""
    turns = [*scene.maps, NO_MAP] if isinstance(scene, Scene) else [current]
    return turns[(turns.index(current) + 1) % len(turns) if current in turns else 0]
