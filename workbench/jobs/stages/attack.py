"""A mesh's way through an attack run: prepare, attack, judge."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.run import run_attack
from meshwb.core.attacks.types import Case, Progress, Proposal
from meshwb.core.errors import InputError
from meshwb.core.evaluation.judge import predict
from meshwb.core.geometry.preparation import to_z_up
from meshwb.core.seeds import derive_seed
from meshwb.workbench.jobs.messages import Ending, Onward
from meshwb.workbench.jobs.names import class_index
from meshwb.workbench.jobs.outputs import copy_out
from meshwb.workbench.jobs.queue import Item
from meshwb.workbench.jobs.spec import NO_TARGET, RANDOM_TARGET, AttackSpec
from meshwb.workbench.jobs.stages.axes import likely_up
from meshwb.workbench.jobs.stages.context import Context
from meshwb.workbench.jobs.stages.reporting import Reporter, no_curves
from meshwb.workbench.jobs.stages.saving import Trial, earlier_result, save_and_judge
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

    up, seed = spec.prepare.up, derive_seed(spec.seed, original.digest)
    mesh = to_z_up(prepared.mesh, up)
    [probabilities] = predict(victim, [mesh], [seed])
    answer = int(probabilities.argmax())
    label = answer if given is None else given
    target = choose_target(item.target, label, victim.classes, seed)
    if prepared.remeshed:
        before = int(predict(victim, [to_z_up(original, up)], [seed])[0].argmax())
        if before != answer:
            notes.append(f"before it was remeshed, the victim called it {victim.classes[before]}")
    met = answer != label and target in (None, answer)
    if met:
        notes.append("not attacked: the clean mesh already meets the goal")

    known = {
        "source": item.path,
        "labelled": given is not None,
        "likely_up": likely_up(victim, prepared.mesh, up, probabilities, given, seed),
        "remeshed": prepared.remeshed,
        "changes": prepared.changes,
        "notes": notes,
        "provenance": context.provenance(seed, original.digest, context.hardware),
    }
    case, seconds = Case(mesh, label, target, seed), time.monotonic() - began
    trial = Trial(case, up, probabilities, Proposal(mesh), no_curves(), seconds, known)
    return Onward("judge" if met else "attack", trial)


def choose_target(name: str | None, label: int, classes: Sequence[str], seed: int) -> int | None:
    choice = (name or NO_TARGET).strip().casefold()
    if choice == NO_TARGET:
        return None
    if choice == RANDOM_TARGET:
        return (label + 1 + derive_seed(seed, "target") % (len(classes) - 1)) % len(classes)
    if (target := class_index(name or "", classes, "target")) == label:
        raise InputError(f"target '{name}'", "is the mesh's own class")
    return target


def attack(context: Context, items: Sequence[Item], trials: Sequence[Trial]) -> list[Onward]:
    began, spec = time.monotonic(), _spec(context)
    recipe = ATTACKS[spec.attack].presets[spec.preset]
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
