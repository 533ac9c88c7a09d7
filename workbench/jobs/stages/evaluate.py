"""Judging a saved mesh again, on new draws and perhaps by another victim."""

from pathlib import Path

from meshwb.core.attacks.types import Proposal
from meshwb.core.geometry.preparation import to_z_up
from meshwb.workbench.jobs.messages import Ending
from meshwb.workbench.jobs.queue import Item
from meshwb.workbench.jobs.spec import EvaluateSpec
from meshwb.workbench.jobs.stages.context import Context
from meshwb.workbench.jobs.stages.saving import Trial, earlier_result, save_and_judge
from meshwb.workbench.jobs.stages.settling import settle_again
from meshwb.workbench.workspace.results import read_arrays, read_curves, read_meshes, read_result


def evaluate(context: Context, item: Item) -> Ending:
    result = earlier_result(context, item) or save_and_judge(context, item, _trial(context, item))
    return Ending(result.outcome, result=result)


def _trial(context: Context, item: Item) -> Trial:
    spec = context.run.spec
    assert isinstance(spec, EvaluateSpec)
    folder, victim = Path(item.path), context.victim
    old, arrays = read_result(folder), read_arrays(folder)
    made = old.provenance.attack or old.provenance
    clean, attacked = (to_z_up(mesh, old.up) for mesh in read_meshes(folder))

    case, probabilities = settle_again(victim, clean, old.label, old.target, spec.seed, made.seed)
    provenance = context.provenance(case.seed, made.mesh_digest, context.hardware)
    known = {
        **old.model_dump(include={"source", "labelled", "remeshed", "changes", "notes"}),
        "provenance": provenance.model_copy(update={"attack": made}),
    }
    proposal = Proposal(attacked, arrays.maps, arrays.paths)
    return Trial(case, old.up, probabilities, proposal, read_curves(folder), 0.0, known)
