"""The stages of an attack run: prepare, attack and judge."""

import time
from collections.abc import Sequence
from dataclasses import replace

from meshwb.core.attacks.config import Recipe
from meshwb.core.attacks.run import resolve_budget, run_attack
from meshwb.core.attacks.types import Progress, Proposal
from meshwb.core.config import Settings
from meshwb.core.errors import InputError
from meshwb.core.evaluation.verdict import Distortion
from meshwb.core.io.clouds.writing import round_like
from meshwb.core.protocol.cases import CaseRequest, PreparedShape, build_case
from meshwb.core.protocol.targets import OwnClassError
from meshwb.core.repair.config import resolve_up
from meshwb.core.victims.base import Victim
from meshwb.workbench.jobs.dependencies import find_pinned_recipe
from meshwb.workbench.jobs.messages import ItemResult, NextStage
from meshwb.workbench.jobs.stages.answers import keeping_answers
from meshwb.workbench.jobs.stages.context import StageContext, load_pinned_victim, stops_run
from meshwb.workbench.jobs.stages.progress import ProgressReporter, empty_curves
from meshwb.workbench.jobs.stages.provenance import describe_hardware, make_provenance
from meshwb.workbench.jobs.stages.saving import PendingResult, find_saved_result, save_and_judge
from meshwb.workbench.plugins.registry import attack_plugin
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.workspace.db.runs import Item
from meshwb.workbench.workspace.mesh_cache import prepare_file
from meshwb.workbench.workspace.results import Curves, read_result


def prepare(context: StageContext[AttackSpec], item: Item) -> NextStage | ItemResult:
    """Prepare a mesh, unless the attack cannot be loaded, which stops the run."""
    _load_recipe(context.spec)
    return prepare_shape(context, item)


def prepare_shape(
    context: StageContext[AttackSpec], item: Item, attacks_all: bool = False
) -> NextStage | ItemResult:
    """Read and repair a shape, choose its label and target, and record the clean prediction.

    A shape that already meets the goal skips the attack, unless `attacks_all`.
    """
    if result := find_saved_result(context, item):
        return ItemResult(result.outcome, result=result)
    began = time.monotonic()
    spec = context.spec
    workspace = context.workspace
    pipeline = context.load_pipeline()
    original, prepared = prepare_file(workspace, workspace.fetch(item.path), spec.prepare)
    pipeline.base.capabilities.check_normals(original, item.path)
    notes = []
    if workspace.stamp(item.path) != item.stamp:
        notes.append("the file changed after it was queued; this is its new content")

    up = resolve_up(original, spec.prepare.up)
    label = item.label if item.labelled else None
    request = CaseRequest(label, item.target, spec.seed, attacks_all, spec.max_calls)
    try:
        with keeping_answers(workspace, item):
            attack_case = build_case(
                pipeline, PreparedShape(original, prepared, up, spec.prepare), request
            )
    except OwnClassError:
        if not spec.target:  # the target came from a case list, which is then mistaken
            raise
        return ItemResult("skipped", remarks=(f"it is of the target's class, {spec.target}",))
    if spec.referenced_run is not None:
        matched = _read_distortion(context, spec.referenced_run, item.name, original.digest)
        attack_case = replace(attack_case, case=replace(attack_case.case, matched=matched))

    imitator_digest = None
    if spec.threat.imitator and spec.surrogate_files:
        imitator_digest = context.fetch_artifact(spec.surrogate_files[0])[1]
    provenance = make_provenance(
        context, attack_case.case.seed, original.digest, imitator_digest, attack_plugin(spec.attack)
    )
    pending = PendingResult(
        attack_case=attack_case,
        proposal=Proposal(attack_case.case.mesh),
        curves=empty_curves(),
        seconds=time.monotonic() - began,
        up=up,
        source=item.path,
        labelled=bool(label),
        remeshed=attack_case.remeshed,
        changes=tuple(attack_case.changes),
        notes=(*notes, *attack_case.notes),
        threat=spec.threat,
        provenance=provenance,
        likely_up=attack_case.likely_up,
        budget=spec.effective_budget,
    )
    skips_attack = attack_case.clean.goal_met and not attacks_all
    return NextStage("judge" if skips_attack else "attack", pending)


def attack(
    context: StageContext[AttackSpec], items: Sequence[Item], batch: Sequence[PendingResult]
) -> list[NextStage]:
    """Attack a batch of prepared meshes, together if the attack supports that."""
    began = time.monotonic()
    spec = context.spec
    recipe, settings = _load_recipe(spec)
    if len(items) > 1 and not recipe.batches:
        pairs = zip(items, batch, strict=True)
        return [attack(context, [item], [pending])[0] for item, pending in pairs]
    reporter = ProgressReporter(context.workspace, items[0], len(items))

    def listener(progress: Progress) -> None:
        reporter.record(progress.step, progress.round, progress.curves)
        reporter.show(progress.step, progress.steps, progress.round, lambda: progress.snapshot(0))

    victim = context.load_pipeline().defended
    surrogates = load_surrogates(context)
    cases = [pending.attack_case.case for pending in batch]
    budget = resolve_budget(recipe, spec.effective_budget, victim, surrogates)
    with keeping_answers(context.workspace, items[0]):
        proposals = run_attack(
            recipe, settings, victim, cases, listener, surrogates, spec.robustness, budget
        )
    seconds_per_mesh = (time.monotonic() - began) / len(items)

    def pass_on(pending: PendingResult, proposal: Proposal, curves: Curves) -> NextStage:
        attacked = replace(
            with_proposal(context, pending, proposal, seconds_per_mesh),
            curves=curves,
            budget=budget,
            threat=pending.threat.with_budget(budget),
        )
        return NextStage("judge", attacked)

    return list(map(pass_on, batch, proposals, reporter.curves()))


def load_surrogates(context: StageContext[AttackSpec]) -> list[Victim]:
    """Load the run's surrogates on the stage's device."""
    return [
        load_pinned_victim(*context.fetch_artifact(file), context.device)
        for file in context.spec.surrogate_files
    ]


def with_proposal(
    context: StageContext[AttackSpec], pending: PendingResult, proposal: Proposal, seconds: float
) -> PendingResult:
    """Add an attack's proposal to a pending result, with its time and its device."""
    hardware = describe_hardware(context.device)
    return replace(
        pending,
        proposal=replace(proposal, mesh=round_like(pending.attack_case.case.mesh, proposal.mesh)),
        seconds=pending.seconds + seconds,
        provenance=pending.provenance.model_copy(update={"device": hardware}),
    )


def judge(context: StageContext[AttackSpec], item: Item, pending: PendingResult) -> ItemResult:
    """Save the attacked mesh, and judge the saved file on new random draws."""
    result = save_and_judge(context, item, pending, context.load_pipeline())
    return ItemResult(result.outcome, result=result)


def _load_recipe(spec: AttackSpec) -> tuple[Recipe, Settings]:
    with stops_run(spec.attack):
        return find_pinned_recipe(spec)


def _read_distortion(
    context: StageContext[AttackSpec], run_id: int, name: str, mesh_digest: str
) -> Distortion:
    """Return the distortion that another run caused on the same mesh."""
    folder = context.workspace.fetch(context.workspace.result_folder(run_id, name))
    result = read_result(folder) if folder.exists() else None
    if not result or result.provenance.mesh_digest != mesh_digest:
        raise InputError(f"run {run_id}", "has no result for this shape to match the noise to")
    return result.verdict.distortion
