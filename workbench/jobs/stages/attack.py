"""A mesh's way through an attack run: prepare, attack, judge."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.types import Progress, Proposal
from meshwb.core.data.names import class_index
from meshwb.workbench.jobs.choices import find_attack, find_recipe
from meshwb.workbench.jobs.messages import Ending, Onward
from meshwb.workbench.jobs.outputs import copy_out
from meshwb.workbench.jobs.queue import Item
from meshwb.workbench.jobs.spec import AttackSpec
from meshwb.workbench.jobs.stages.context import Context
from meshwb.workbench.jobs.stages.reporting import Reporter, no_curves
from meshwb.workbench.jobs.stages.saving import Trial, earlier_result, save_and_judge
from meshwb.workbench.jobs.stages.settling import settle
from meshwb.workbench.workspace.prepared import prepare_file
from meshwb.workbench.workspace.results import Curves, Result
from meshwb.workbench.workspace.store import file_stamp


def _spec(context: Context) -> AttackSpec:
    assert isinstance(context.run.spec, AttackSpec)
    return context.run.spec


def prepare(context: Context, item: Item) -> Onward | Ending:
    """Read and mend the mesh, and settle its label and target."""
    if result := earlier_result(context, item):
        return _deliver(context, result)
    began, spec, victim, notes = time.monotonic(), _spec(context), context.victim, []
    given = (
        class_index(item.label, victim.classes, "label") if item.labelled and item.label else None
    )
    original, prepared = prepare_file(context.workspace, Path(item.path), spec.prepare)
    if file_stamp(item.path) != item.stamp:
        notes.append("the file changed after it was queued; this is its new content")

    up = spec.prepare.up
    start = settle(victim, original, prepared, up, given, item.target, spec.seed)
    known = {
        "source": item.path,
        "labelled": given is not None,
        "likely_up": start.likely_up,
        "remeshed": prepared.remeshed,
        "changes": prepared.changes,
        "notes": [*notes, *start.notes],
        "provenance": context.provenance(start.case.seed, original.digest, context.hardware),
    }
    case, seconds = start.case, time.monotonic() - began
    trial = Trial(case, up, start.probabilities, Proposal(case.mesh), no_curves(), seconds, known)
    return Onward("judge" if start.met else "attack", trial)


def attack(context: Context, items: Sequence[Item], trials: Sequence[Trial]) -> list[Onward]:
    began, spec = time.monotonic(), _spec(context)
    recipe = find_recipe(find_attack(spec.attack), spec.preset)
    if len(items) > 1 and not recipe.batches:
        return [attack(context, [i], [t])[0] for i, t in zip(items, trials, strict=True)]
    settings = type(recipe.defaults).model_validate(spec.settings)
    reporter = Reporter(context.workspace, items[0], len(items))

    def listener(progress: Progress) -> None:
        reporter.record(progress.step, progress.round, progress.curves)
        reporter.show(progress.step, progress.steps, progress.round, lambda: progress.snapshot(0))

    proposals = run_attack(recipe, settings, context.victim, [t.case for t in trials], listener)
    share, hardware = (time.monotonic() - began) / len(items), context.hardware

    def attacked(trial: Trial, proposal: Proposal, curves: Curves) -> Onward:
        provenance = trial.known["provenance"].model_copy(update={"device": hardware})
        known, seconds = trial.known | {"provenance": provenance}, trial.seconds + share
        return Onward(
            "judge", replace(trial, proposal=proposal, curves=curves, seconds=seconds, known=known)
        )

    return list(map(attacked, trials, proposals, reporter.curves()))


def judge(context: Context, item: Item, trial: Trial) -> Ending:
    return _deliver(context, save_and_judge(context, item, trial))


def _deliver(context: Context, result: Result) -> Ending:
    if out := _spec(context).out:
        copy_out(context.workspace.result_folder(context.run.id, result.name), result, Path(out))
    return Ending(result.outcome, result=result)
