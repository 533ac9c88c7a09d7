"""Choosing the imitator (surrogate) of an attack, or planning the training of a missing one."""

import itertools
import re
from pathlib import Path
from typing import Any

from meshwb.core.names import find_class
from meshwb.models.cards import Card
from meshwb.models.distill.config import ImitateSettings
from meshwb.workbench.planning.artifacts import await_artifact, pin_artifact
from meshwb.workbench.planning.validation import check_imitator
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.imitate import ImitateSpec
from meshwb.workbench.workspace.db.library import read_training_labels
from meshwb.workbench.workspace.db.runs import Run, find_models_in_training, list_runs_of_kind
from meshwb.workbench.workspace.library import SAMPLES, list_sources
from meshwb.workbench.workspace.models import (
    VictimFile,
    find_imitator,
    find_victim,
    model_names,
)
from meshwb.workbench.workspace.store import Workspace

_FIELD = "surrogate_files"


def bind_imitator(
    workspace: Workspace | None, spec: AttackSpec, victim: VictimFile
) -> AttackSpec | None:
    """Return `spec` with its imitator, which may still be in training, or None if there is none.

    Unless `spec` names one, the victim's newest is used, and one in training counts as newer.
    Without a workspace, only files and shipped imitators are found.
    """
    trainings = find_models_in_training(workspace) if workspace else {}
    producers = {name: run for name, run in trainings.items() if run.spec.makes_imitator}
    if workspace and spec.imitator in producers:
        return _await_imitator(workspace, spec, producers[spec.imitator])
    if spec.imitator:
        named = find_victim(workspace, spec.imitator)
        check_imitator(named.card, victim.card)
        spec = spec.revise(imitator=named.reference)
        return pin_imitator(spec, named.path, named.digest, named.card)
    for run in reversed(producers.values()):
        if workspace and run.victim_digest == victim.digest and run.active:
            return _await_imitator(workspace, spec, run)
    found = find_imitator(workspace, victim)
    return pin_imitator(spec, found.path, found.digest, found.card) if found else None


def pin_imitator(spec: AttackSpec, path: Path, digest: str, card: Card) -> AttackSpec:
    """Return `spec` with a trained imitator, whose queries its threat model then counts."""
    assert card.imitates
    threat = spec.threat.with_imitator(card.name, card.imitates.queries)
    return pin_artifact(spec.revise(threat=threat), _FIELD, path, digest)


def _await_imitator(workspace: Workspace, spec: AttackSpec, producer: Run) -> AttackSpec:
    assert producer.spec.model_name
    threat = spec.threat.with_imitator(producer.spec.model_name, 0)  # counted once it is trained
    return await_artifact(workspace, spec.revise(threat=threat), _FIELD, producer)


def plan_imitator(workspace: Workspace, victim: VictimFile, device: str) -> ImitateSpec:
    """Return the run that `meshwb imitate --victim` would queue."""
    settings = ImitateSettings(**dict(ImitateSettings()) | find_training_data(workspace, victim))
    name = choose_model_name(workspace, victim, "imitator")
    return ImitateSpec(victim=victim.reference, name=name, device=device, settings=settings)


def choose_model_name(workspace: Workspace, victim: VictimFile, suffix: str) -> str:
    """Return an unused name, such as `VICTIM-imitator-2`, for a model made from this victim."""
    stem = re.sub(r"[^\w.=+-]", "_", victim.card.name)[:100].lstrip(".=+-") or "victim"
    taken = {*model_names(workspace), *find_models_in_training(workspace)}
    numbered = (f"{stem}-{suffix}-{number}" for number in itertools.count(2))
    names = itertools.chain([f"{stem}-{suffix}"], numbered)
    return next(name for name in names if name not in taken)


def find_training_data(workspace: Workspace, victim: VictimFile) -> dict[str, Any]:
    """Return the `data` and `up` settings for meshes like the victim's own, if any are known.

    These are the meshes that it was trained on in this workspace, or else the data set whose
    training split has most of its classes.
    """
    for run in list_runs_of_kind(workspace, "train"):
        settings = run.spec.flat()
        if (
            run.model == victim.reference
            and run.state == "done"
            and Path(settings["data"]).is_dir()
        ):
            return {"data": settings["data"], "up": settings.get("up", "auto")}

    def count_shared_classes(source: str) -> int:
        labels = read_training_labels(workspace, source)
        return sum(find_class(label, victim.card.classes) is not None for label in labels)

    sources = [source for source in list_sources(workspace) if source.name != SAMPLES]
    counts = {source.path: count_shared_classes(source.name) for source in sources}
    best = max(counts, key=counts.__getitem__, default=None)
    return {"data": best} if best and counts[best] > 1 else {}
