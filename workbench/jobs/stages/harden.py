"""The stages of a hardening run. Its audits go through the stages of an audit run."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from meshwb.core.datasets.folders import DatasetEntry, with_unique_names
from meshwb.core.errors import InputError
from meshwb.core.io.atomic import atomic_write
from meshwb.core.io.clouds.paths import split_member
from meshwb.core.io.user_files import file_digest
from meshwb.models.cards import read_card
from meshwb.models.hardening.config import HardenSettings
from meshwb.models.hardening.harden import harden
from meshwb.models.hardening.model_file import copy_with_hardening
from meshwb.workbench.jobs.hardening_plan import (
    CARD_ITEM,
    AuditPart,
    TrainingOutcome,
    outcome_file,
    read_outcome,
    unaudited_file,
)
from meshwb.workbench.jobs.messages import ItemResult, NextStage
from meshwb.workbench.jobs.model_files import CHECKPOINTS, trained_file
from meshwb.workbench.jobs.stages import attack as attack_stages
from meshwb.workbench.jobs.stages import audit as audit_stages
from meshwb.workbench.jobs.stages.context import StageContext, load_pinned_module, stops_run
from meshwb.workbench.jobs.stages.saving import PendingResult
from meshwb.workbench.jobs.stages.train import localise_settings, make_preparer, record_progress
from meshwb.workbench.plugins.loading import record_origin
from meshwb.workbench.reports.audit.comparison import compare_audits
from meshwb.workbench.reports.audit.summary import AuditSummary, summarise_audit
from meshwb.workbench.reports.records import Record, identify_shapes
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.base import PinnedFile
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.workspace.db.runs import Item
from meshwb.workbench.workspace.db.verdicts import StoredVerdict
from meshwb.workbench.workspace.results import read_result


def train(context: StageContext[HardenSpec], item: Item) -> ItemResult:
    """Harden the victim from the last checkpoint, and choose the held-out shapes to audit."""
    workspace = context.workspace
    run = context.run
    outcome_path = workspace.fetch(outcome_file(workspace, run))
    if outcome_path.exists():
        return ItemResult("done")

    module = load_pinned_module(context.victim_file, run.victim_digest)
    model = unaudited_file(workspace, run)
    checkpoints = workspace.fetch(workspace.run_folder(run.id) / CHECKPOINTS)
    with record_progress(context, item, checkpoints) as listener:
        hardened = harden(
            module or context.victim_file,
            localise_settings(context, HardenSettings),
            model,
            checkpoints,
            context.device,
            listener,
            context.spec.command(),
            make_preparer(workspace),
            run.victim,
        )
    if module:
        record_origin(model, module, run.victim)
    workspace.keep(model)

    shapes = [
        DatasetEntry(Path(workspace.restore_paths(str(path))), _name_shape(path, label), label)
        for path, label in hardened.held_out[: context.spec.audit_shapes]
    ]
    outcome = TrainingOutcome(
        shapes=with_unique_names(shapes), accuracy_before=hardened.accuracy_before
    )
    with atomic_write(outcome_path) as file:
        file.write(outcome.model_dump_json().encode())
    workspace.keep(outcome_path)
    return ItemResult("done", remarks=hardened.card.warnings)


def _name_shape(path: Path, label: str) -> str:
    """Return a file's stem or, for one of a file's many clouds, its class and its index."""
    return f"{label}_{path.name}" if split_member(path) else path.stem


def prepare(context: StageContext[HardenSpec], item: Item) -> NextStage | ItemResult:
    """Prepare a shape for its audit. The last item writes the card instead."""
    if item.name == CARD_ITEM:
        return _write_card(context)
    reply = audit_stages.prepare(_make_audit_context(context, item), item)
    return _without_verdict(reply) if isinstance(reply, ItemResult) else reply


def attack(
    context: StageContext[HardenSpec], items: Sequence[Item], batch: Sequence[PendingResult]
) -> list[NextStage]:
    """Audit a batch, whose shapes may belong to both models."""
    replies = []
    pairs = zip(items, batch, strict=True)
    for _, group in groupby(pairs, lambda pair: AuditPart.from_item_name(pair[0].name)):
        own_items, own_batch = zip(*group, strict=True)
        audit_context = _make_audit_context(context, own_items[0])
        replies += audit_stages.attack(audit_context, own_items, own_batch)
    return replies


def judge(context: StageContext[HardenSpec], item: Item, pending: PendingResult) -> ItemResult:
    """Save and judge a shape's worst case."""
    return _without_verdict(attack_stages.judge(_make_audit_context(context, item), item, pending))


def _without_verdict(reply: ItemResult) -> ItemResult:
    """Keep a verdict out of the database, whose counts would mix the two models."""
    return ItemResult("done", remarks=(reply.state,)) if reply.result else reply


def _make_audit_context(context: StageContext[HardenSpec], item: Item) -> StageContext[AuditSpec]:
    """Return the context of the audit that an item belongs to, as if that were a run."""
    part = AuditPart.from_item_name(item.name)
    spec = context.spec.audits[part.audit]
    run = replace(context.run, spec=spec)
    if part.side == "after":
        assert run.victim_path
        model = unaudited_file(context.workspace, context.run)
        with stops_run(model):
            digest = file_digest(context.workspace.fetch(model))
        start = PinnedFile(path=run.victim_path, digest=run.victim_digest)
        spec = spec.revise(
            victim=context.spec.name,
            threat=spec.threat.model_copy(update={"victim_digest": digest}),
            surrogate_files=(start, *spec.surrogate_files),
        )
        run = replace(run, spec=spec, victim_path=str(model), victim_digest=digest)
    return StageContext(context.workspace, run, context.device)


def _write_card(context: StageContext[HardenSpec]) -> ItemResult:
    """Write the finished model, whose card compares the audits."""
    workspace = context.workspace
    with stops_run(context.spec.name):
        outcome = read_outcome(workspace, context.run)
        unaudited = workspace.fetch(unaudited_file(workspace, context.run))
        card = read_card(unaudited)
    pairs = [
        (
            _summarise(context, AuditPart("before", audit), outcome.shapes),
            _summarise(context, AuditPart("after", audit), outcome.shapes),
        )
        for audit in range(len(context.spec.audits))
    ]
    comparison = compare_audits(card, outcome.accuracy_before, pairs)
    model = trained_file(workspace, context.run)
    copy_with_hardening(unaudited, model, comparison=comparison)
    workspace.keep(model)
    return ItemResult("done", remarks=tuple(str(comparison).splitlines()))


def _summarise(
    context: StageContext[HardenSpec], part: AuditPart, shapes: Sequence[DatasetEntry]
) -> AuditSummary:
    """Summarise one audit from its result files."""
    records = [_read_record(context, part, shape) for shape in shapes]
    identify_shapes(records)
    return summarise_audit(context.spec.audits[part.audit].audit_plan, records)


def _read_record(context: StageContext[HardenSpec], part: AuditPart, shape: DatasetEntry) -> Record:
    """Describe a shape by its result file, or as failed if it has none."""
    folder = context.workspace.result_folder(context.run.id, part.name_item(shape))
    try:
        result = read_result(context.workspace.fetch(folder))
    except InputError:
        result = None
    return Record(
        run=context.run.id,
        name=shape.name,
        path=str(shape.path),
        stamp=None,
        state=result.outcome if result else "failed",
        labelled=True,
        label=shape.label,
        target=None,
        seconds=0.0,
        likely_up=result.likely_up if result else None,
        verdict=StoredVerdict.from_result(result) if result else None,
        shape=shape.name,
    )
