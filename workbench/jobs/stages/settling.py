"""A mesh's seed, label, target and verdict, settled alike for the queue and for Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from meshwb.core.attacks.run import COARSE_FACES, MOST_FACES
from meshwb.core.attacks.types import Case, Proposal
from meshwb.core.data.names import MOST_LISTED, class_index, find_class
from meshwb.core.errors import InputError
from meshwb.core.evaluation.judge import draw_probabilities, judge, predict
from meshwb.core.evaluation.robustness import sweep
from meshwb.core.evaluation.sweeps import Sweep
from meshwb.core.geometry.mesh import Floats, Mesh
from meshwb.core.geometry.preparation import Prepared, UpAxis, from_z_up, to_z_up
from meshwb.core.seeds import derive_seed
from meshwb.workbench.jobs.spec import NO_TARGET, RANDOM_TARGET
from meshwb.workbench.jobs.stages.axes import likely_up
from meshwb.workbench.jobs.stages.subject import Subject
from meshwb.workbench.workspace.results import Baseline, Judgement, Outcome

_A_SLIP = 0.85
"""How alike a label and a class must be, for the one to be the other mistyped."""


class OwnClassError(InputError):
    """The target is the mesh's own class."""


@dataclass(frozen=True)
class Before:
    """The victim's answers on the clean mesh."""

    probabilities: Floats
    """(C,) under the conditions."""
    baseline: Baseline | None
    counts: bool
    """Whether meeting the goal would be the attack's doing, not the victim's or a condition's."""
    met: bool
    """Whether the goal is met with and without the conditions, which leaves nothing to attack."""

    def outcome(self, verdict: Judgement) -> Outcome:
        if not self.counts:
            return "misclassified"
        return "fooled" if verdict.fooled else "not fooled"


@dataclass(frozen=True)
class Start:
    case: Case
    """Its mesh has z up."""
    before: Before
    changes: tuple[str, ...] = ()
    """What was done to the input, for the victim's sake too."""
    remeshed: bool = False
    likely_up: UpAxis | None = None
    notes: tuple[str, ...] = ()


def settle(
    subject: Subject,
    original: Mesh,
    prepared: Prepared,
    up: UpAxis,
    label_name: str | None,
    target_name: str | None,
    run_seed: int,
    coarsens: bool,
) -> Start:
    """With no label, the bare victim's answer stands in. `coarsens` is the recipe's."""
    victim, seed, notes = subject.bare, derive_seed(run_seed, original.digest), []
    given = label_index(label_name, victim.classes) if label_name else None
    changes, remeshed, unfitted = prepared.changes, prepared.remeshed, to_z_up(prepared.mesh, up)
    if (mesh := victim.fitted(unfitted)) is not unfitted:
        changes += (f"remeshed to {len(mesh.faces):,} faces, so that the victim can take it",)
        remeshed = True
    [probabilities] = predict(victim, [mesh], [seed])
    answer = int(probabilities.argmax())
    label = answer if given is None else given
    case = Case(mesh, label, choose_target(target_name, label, victim.classes, seed), seed)
    if remeshed and victim.kind == "points":
        first = int(predict(victim, [to_z_up(original, up)], [seed])[0].argmax())
        if first != answer:
            notes.append(f"before it was remeshed, the victim called it {victim.classes[first]}")
    before = _examine(subject, case, probabilities)
    if before.met:
        notes.append("not attacked: the clean mesh already meets the goal")
    elif coarsens and victim.kind == "points" and len(mesh.faces) > MOST_FACES:
        notes.append(f"attacked through a copy of {COARSE_FACES:,} faces, and judged whole")
    other_up = likely_up(victim, from_z_up(mesh, up), up, probabilities, given, seed)
    return Start(case, before, changes, remeshed, other_up, tuple(notes))


def settle_again(
    subject: Subject, clean: Mesh, label: str, target: str | None, run_seed: int, made_seed: int
) -> Start:
    """An attacked mesh's start for a new judgement."""
    victim, seed = subject.bare, derive_seed(run_seed, "evaluate", made_seed)
    target_index = class_index(target, victim.classes, "target") if target else None
    case = Case(clean, label_index(label, victim.classes), target_index, seed)
    fitted = victim.fitted(clean)
    [probabilities] = predict(victim, [fitted], [seed])
    note = f"{len(fitted.faces):,}-face copies were judged, as the victim cannot take these meshes"
    return Start(
        case, _examine(subject, case, probabilities), notes=(note,) * (fitted is not clean)
    )


def _examine(subject: Subject, case: Case, bare: Floats) -> Before:
    """`bare` (C,) is the answer on the clean mesh with no conditions."""

    def hits(answers: Floats) -> Floats:
        tops = answers.argmax(-1)
        return np.asarray(tops != case.label if case.target is None else tops == case.target)

    right, met = bool(bare.argmax() == case.label), bool(hits(bare))
    if not subject.conditioned:
        return Before(bare, None, counts=right, met=met)
    [draws] = draw_probabilities(subject.judged, [case.mesh], [case.seed])
    baseline = Baseline(right_without=right, accuracy=(draws.argmax(1) == case.label).mean())
    unaided = bool(hits(draws).mean() > 0.5)
    return Before(draws.mean(0), baseline, counts=right and not unaided, met=met and unaided)


def pass_judgement(
    subject: Subject, case: Case, before: Before, proposal: Proposal
) -> tuple[Judgement, Sweep | None]:
    """The verdict under the conditions and, where they hold transformations, a sweep of them."""
    [verdict] = judge(subject.judged, [case], [proposal.mesh], [proposal.points])
    swept = None
    if subject.transform:
        swept = sweep(subject.guarded, case, proposal.mesh, subject.transform)
    worst = swept.worst_success if swept else None
    more = {"baseline": before.baseline, "worst_success": worst, "queries": proposal.queries}
    return Judgement.model_validate(dict(verdict) | more), swept


def turned(turn: Callable[[Mesh, UpAxis], Mesh], cloud: Floats | None, up: UpAxis) -> Floats | None:
    """A cloud (N, 3), turned as `to_z_up` or `from_z_up` turns a mesh."""
    return None if cloud is None else turn(Mesh(cloud, np.empty((0, 3), np.int64)), up).vertices


def label_index(name: str, classes: Sequence[str]) -> int:
    if (place := find_class(name, classes)) is None:
        listed = ", ".join(classes[:MOST_LISTED]) + ", ..." * (len(classes) > MOST_LISTED)
        advice = "take a victim that knows it, or give the mesh no label, as in a case list"
        if near := get_close_matches(name.casefold(), classes, 1, _A_SLIP):
            advice = f"did you mean {near[0]}?"
        raise InputError(f"label '{name}'", f"not a class of the victim ({listed}); {advice}")
    return place


def choose_target(name: str | None, label: int, classes: Sequence[str], seed: int) -> int | None:
    choice = (name or NO_TARGET).strip().casefold()
    if choice == NO_TARGET:
        return None
    if choice == RANDOM_TARGET:
        return (label + 1 + derive_seed(seed, "target") % (len(classes) - 1)) % len(classes)
    if (target := class_index(name or "", classes, "target")) == label:
        raise OwnClassError(f"target '{name}'", "is the mesh's own class")
    return target
