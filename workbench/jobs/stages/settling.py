"""A mesh's seed, label, target and outcome, settled alike for the queue and for Python."""

from collections.abc import Sequence
from dataclasses import dataclass

from meshwb.core.attacks.run import COARSE_FACES, MOST_FACES
from meshwb.core.attacks.types import Case
from meshwb.core.data.names import class_index
from meshwb.core.errors import InputError
from meshwb.core.evaluation.judge import predict
from meshwb.core.evaluation.verdict import Verdict
from meshwb.core.geometry.mesh import Floats, Mesh
from meshwb.core.geometry.preparation import Prepared, UpAxis, to_z_up
from meshwb.core.seeds import derive_seed
from meshwb.core.victims.protocol import Victim
from meshwb.workbench.jobs.spec import NO_TARGET, RANDOM_TARGET
from meshwb.workbench.jobs.stages.axes import likely_up
from meshwb.workbench.workspace.results import Outcome


@dataclass(frozen=True)
class Start:
    case: Case
    """Its mesh has z up."""
    probabilities: Floats
    """(C,) for the clean mesh."""
    met: bool
    """Whether the clean mesh meets the goal, which leaves nothing to attack."""
    likely_up: UpAxis | None
    notes: tuple[str, ...]


def settle(
    victim: Victim,
    original: Mesh,
    prepared: Prepared,
    up: UpAxis,
    given: int | None,
    target_name: str | None,
    run_seed: int,
) -> Start:
    """The mesh's seed, label and target. The victim's answer stands in for a label not `given`."""
    seed, mesh, notes = derive_seed(run_seed, original.digest), to_z_up(prepared.mesh, up), []
    [probabilities] = predict(victim, [mesh], [seed])
    answer = int(probabilities.argmax())
    label = answer if given is None else given
    target = choose_target(target_name, label, victim.classes, seed)
    if prepared.remeshed:
        before = int(predict(victim, [to_z_up(original, up)], [seed])[0].argmax())
        if before != answer:
            notes.append(f"before it was remeshed, the victim called it {victim.classes[before]}")
    met = answer != label and target in (None, answer)
    if met:
        notes.append("not attacked: the clean mesh already meets the goal")
    elif len(mesh.faces) > MOST_FACES:
        notes.append(f"attacked through a copy of {COARSE_FACES:,} faces, and judged whole")
    other_up = likely_up(victim, prepared.mesh, up, probabilities, given, seed)
    return Start(Case(mesh, label, target, seed), probabilities, met, other_up, tuple(notes))


def settle_again(
    victim: Victim, clean: Mesh, label: str, target: str | None, run_seed: int, made_seed: int
) -> tuple[Case, Floats]:
    """An attacked mesh's case for a new judgement, and the probabilities (C,) of its clean mesh."""
    seed = derive_seed(run_seed, "evaluate", made_seed)
    [probabilities] = predict(victim, [clean], [seed])
    label_index = class_index(label, victim.classes, "label")
    target_index = class_index(target, victim.classes, "target") if target else None
    return Case(clean, label_index, target_index, seed), probabilities


def outcome_of(case: Case, clean_probabilities: Floats, verdict: Verdict) -> Outcome:
    if int(clean_probabilities.argmax()) != case.label:
        return "misclassified"
    return "fooled" if verdict.fooled else "not fooled"


def choose_target(name: str | None, label: int, classes: Sequence[str], seed: int) -> int | None:
    choice = (name or NO_TARGET).strip().casefold()
    if choice == NO_TARGET:
        return None
    if choice == RANDOM_TARGET:
        return (label + 1 + derive_seed(seed, "target") % (len(classes) - 1)) % len(classes)
    if (target := class_index(name or "", classes, "target")) == label:
        raise InputError(f"target '{name}'", "is the mesh's own class")
    return target
