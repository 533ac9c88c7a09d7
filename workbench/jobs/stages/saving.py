"""Saving a mesh, judging what was saved, and completing the result's folder."""

import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from meshwb.core.attacks.types import Case, Proposal
from meshwb.core.data.files import write_obj
from meshwb.core.evaluation.judge import decisive_points, judge
from meshwb.core.evaluation.maps import vertex_maps
from meshwb.core.geometry.mesh import Floats, Mesh
from meshwb.core.geometry.preparation import UpAxis, from_z_up, to_z_up
from meshwb.workbench.jobs.queue import Item
from meshwb.workbench.jobs.stages.context import Context
from meshwb.workbench.jobs.stages.settling import outcome_of
from meshwb.workbench.workspace import results
from meshwb.workbench.workspace.results import Arrays, Curves, Result


@dataclass(frozen=True)
class Trial:
    """A mesh on its way to a result. Its meshes have z up."""

    case: Case
    up: UpAxis
    clean_probabilities: Floats
    proposal: Proposal
    curves: Curves
    seconds: float
    known: dict[str, Any]
    """The fields of `Result` that do not follow from the others."""


def earlier_result(context: Context, item: Item) -> Result | None:
    """The result of a process that was killed between saving it and saying so."""
    folder = context.workspace.result_folder(item.run, item.name)
    if folder.exists():
        if results.is_sound(folder):
            return results.read_result(folder)
        shutil.rmtree(folder)
    return None


def save_and_judge(context: Context, item: Item, trial: Trial) -> Result:
    with results.new_folder(context.workspace.result_folder(item.run, item.name)) as folder:
        return _fill(folder, context, item, trial)


def _fill(folder: Path, context: Context, item: Item, trial: Trial) -> Result:
    began, victim, up = time.monotonic(), context.victim, trial.up
    for name, mesh in ((results.CLEAN, trial.case.mesh), (results.ATTACKED, trial.proposal.mesh)):
        write_obj(folder / name, from_z_up(mesh, up), make_folders=False)
    clean, attacked = (to_z_up(mesh, up) for mesh in results.read_meshes(folder))
    case = replace(trial.case, mesh=clean)

    [verdict] = judge(victim, [case], [attacked])
    points, influence = decisive_points(victim, case, attacked)
    points = from_z_up(Mesh(points, clean.faces[:0]), up).vertices
    maps = {**vertex_maps(clean, attacked), **trial.proposal.maps}
    results.write_arrays(folder, Arrays(maps, trial.proposal.paths, points, influence))
    results.write_curves(folder, trial.curves)

    result = Result(
        name=item.name,
        outcome=outcome_of(case, trial.clean_probabilities, verdict),
        label=victim.classes[case.label],
        target=None if case.target is None else victim.classes[case.target],
        up=up,
        classes=victim.classes,
        clean_probabilities=trial.clean_probabilities.tolist(),
        verdict=verdict,
        seconds=trial.seconds + time.monotonic() - began,
        **trial.known,
    )
    results.write_result(folder, result)
    return result
