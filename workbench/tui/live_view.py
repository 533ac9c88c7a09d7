"""The data of the queue page: one mesh's curves and shape, live or saved, and the run's log."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from meshwb.core.evaluation.vertex_maps import LocalChanges
from meshwb.core.mesh.mesh import Floats, Mesh
from meshwb.workbench.render.scene import SceneData
from meshwb.workbench.tui.drawing.curves import BraillePlot, Series
from meshwb.workbench.tui.scenes import Shading, heat_scene, read_pair
from meshwb.workbench.tui.themes import SERIES_STYLES
from meshwb.workbench.tui.widgets.mesh_view import MeshScene
from meshwb.workbench.workspace.db.runs import Item, list_items
from meshwb.workbench.workspace.live import LiveProgress, read_live, read_log
from meshwb.workbench.workspace.results import CURVES_FILE, Curves, read_curves
from meshwb.workbench.workspace.store import Workspace

LEADING_CURVES = ("loss", "success", "curvature")
FRACTION_CURVES = ("success", "accuracy", "adversarial_accuracy")
"""The curves whose values lie between 0 and 1."""
INDEX_COLUMNS = ("step", "round")


@dataclass(frozen=True)
class RunSnapshot:
    """What the queue page shows of a run at one moment."""

    names: Sequence[str]
    """The meshes that have curves, in the run's order."""
    current: LiveProgress | Item | None
    """The mesh that is shown: in progress, or finished."""
    curves: dict[int, Curves]
    """The curves by run id: the selected run first, then the overlaid runs."""
    scene: MeshScene | None
    log: Sequence[str]
    causes: Sequence[str]
    """Why meshes were refused or failed."""


@lru_cache(maxsize=8)
def _cached_items(workspace: Workspace, run: int, revision: Hashable) -> list[Item]:
    return list_items(workspace, run)


def _find_mesh(
    workspace: Workspace, run: int, mesh: str | None
) -> tuple[list[str], LiveProgress | Item | None]:
    """Return the meshes with curves, and the named, first running or last finished one."""
    in_progress = read_live(workspace, run)
    items = _cached_items(workspace, run, workspace.revision())
    saved = [item for item in items if item.folder]
    running = {item.number for item in items if item.state == "running"}
    in_progress = [live for live in in_progress if live.number in running]
    entries: list[LiveProgress | Item] = [*saved, *in_progress]
    by_name = {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.number)}
    preferred: list[LiveProgress | Item] = [*in_progress, *reversed(saved)]
    latest = preferred[0] if preferred else None
    return list(by_name), by_name.get(mesh or "", latest)


def _load_curves(workspace: Workspace, run: int, current: LiveProgress | Item | None) -> Curves:
    """Load a mesh's curves, or those of a training run, which lie in the run's own folder."""
    if isinstance(current, LiveProgress):
        return current.curves
    folder = (current.folder if current else None) or workspace.run_folder(run)
    return read_curves(folder) if (folder / CURVES_FILE).exists() else {}


def _live_maps(clean: Mesh, current: Mesh) -> dict[str, Floats]:
    """Return the displacement so far. A cloud that is losing or gaining points has none."""
    return {"displacement": LocalChanges(clean, current).shift} if clean.matches(current) else {}


def _load_scene(current: LiveProgress | Item | None) -> MeshScene | None:
    if isinstance(current, LiveProgress) and current.meshes:
        pair = SceneData(*current.meshes, _live_maps(*current.meshes))
    elif isinstance(current, Item) and current.folder:
        pair = replace(read_pair(current.folder)[1], paths={})
    else:
        return None
    return heat_scene([pair], Shading("displacement"))


def read_snapshot(
    workspace: Workspace, run: int, mesh: str | None, overlaid: Sequence[int]
) -> RunSnapshot:
    """Load a run's current state, and the same mesh's curves in the overlaid runs."""
    names, current = _find_mesh(workspace, run, mesh)
    curves = {run: _load_curves(workspace, run, current)}
    for other in [other for other in overlaid if other != run][: len(SERIES_STYLES) - 1]:
        same = _find_mesh(workspace, other, current.name if current else None)[1]
        curves[other] = _load_curves(workspace, other, same)
    causes = [
        item.cause for item in _cached_items(workspace, run, workspace.revision()) if item.cause
    ]
    return RunSnapshot(
        names, current, curves, _load_scene(current), read_log(workspace, run), causes
    )


def make_plots(snapshot: RunSnapshot, log: bool) -> list[BraillePlot]:
    """Make one plot for each kind of curve, with a line for each overlaid run."""
    drawn = {run: curves for run, curves in snapshot.curves.items() if len(curves.get("step", ()))}
    if not drawn:
        return []
    first = next(iter(drawn.values()))
    restarts = first["step"][1:][np.diff(first["round"]) > 0].tolist() if "success" in first else []
    steps = max(int(curves["step"][-1]) for curves in drawn.values())
    steps = max(steps, snapshot.current.steps if isinstance(snapshot.current, LiveProgress) else 0)
    names = [name for curves in drawn.values() for name in curves if name not in INDEX_COLUMNS]
    styles = dict(zip(snapshot.curves, SERIES_STYLES, strict=False))
    return [
        BraillePlot(
            name.replace("_", " "),
            [
                Series(
                    curves["step"], curves[name], styles[run], f"#{run}" if len(styles) > 1 else ""
                )
                for run, curves in drawn.items()
                if name in curves
            ],
            steps,
            log,
            restarts,
            (0, 1) if name in FRACTION_CURVES else None,
        )
        for name in dict.fromkeys([*(name for name in LEADING_CURVES if name in names), *names])
    ]
