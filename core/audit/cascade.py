"""The cascade: which attacks and checks a shape meets, and in which order.

For each budget, smallest first, every attack sees only the shapes that have survived so far:

1. White-box attacks, with the victim's gradient and, where that is masked, with a restored one.
2. Checks of the survivors on which those made little progress: against noise, and with no budget.
3. If anything is suspect: a smoothed gradient, then `transfer` and `query`. Otherwise `query`
   runs on a small sample of the shapes, at the largest budget.

Each shape's way depends only on itself, so it is the same in any batch and on any machine.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from meshwb.core.attacks.enforcement import project_on_host, shrink_to_budget
from meshwb.core.attacks.pgd.config import PgdSettings
from meshwb.core.attacks.types import Proposal
from meshwb.core.audit.corruptions import classify_corrupted
from meshwb.core.audit.probe import OWN, STRAIGHT_THROUGH, probe_shape
from meshwb.core.audit.shape import (
    AuditedShape,
    Candidate,
    choose_verdict_draws,
    measure_accuracy,
    measure_margins,
)
from meshwb.core.audit.steps import Shapes, Step, Steps, allows_movement, list_attacks
from meshwb.core.devices import diagnose_error
from meshwb.core.errors import MeshwbError
from meshwb.core.evaluation.audit_record import AuditRecord, CorruptionHits, Finding, WorstCase
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.repair.resolve_intersections import resolve_intersections
from meshwb.core.seeds import derive_seed
from meshwb.core.victims.base import Victim
from meshwb.core.victims.gradients.straight_through import with_straight_through

PGD = PgdSettings()
PGD_STAGES = (
    PgdSettings(steps=20),
    PgdSettings(steps=30, step_size=0.35),
    PgdSettings(steps=90, step_size=0.35),
)
"""PGD never gives up on a random victim by itself, so such a cloud meets it in stages."""
AVERAGING_PGD = PgdSettings(steps=100, draws=4, rivals=0)
"""Averages over draws (EOT), for a network that is itself random and for near misses on meshes."""
SHORT_PGD = PgdSettings(steps=30, safety=0)
SMOOTHED_PGD = PgdSettings(steps=60, rivals=0)
SMOOTHING_SHARE = 0.25
"""The noise of the smoothed gradient, as a share of the RMS shift that fills the budget."""
NO_LIMIT = Budget(max_shift=1.0)
"""Stands in for an unlimited budget: each point may move by the shape's radius."""
MIN_PROGRESS = 0.2
"""A survivor is checked if the attacks removed less than this share of its margin."""
NEAR_MISS = 0.5
"""After losing this share of its margin, a mesh meets more attacks."""
SPOT_CHECK_INTERVAL = 25
"""One unsuspected survivor in this many meets `query`, which begins with a transfer attack."""
FEW_QUERIES = 100
"""The limit for `query` on those, and on shapes whose restored gradient works."""

_SUSPECT: set[Finding] = {
    "no gradient",
    "zero gradient",
    "non-finite gradient",
    "masked gradient",
    "noise does as well",
    "survives any budget",
}
Selector = Callable[[AuditedShape], object]


def audit_cases(
    victim: Victim,
    cases: Sequence[Case],
    budgets: Sequence[Budget],
    surrogates: Sequence[Victim] = (),
    corruptions: bool = False,
) -> list[Proposal]:
    """Return each case's worst case within the largest budget, with its `AuditRecord`.

    Args:
        victim: The model to audit, behind any defence.
        cases: The shapes, with their labels and seeds, and no targets.
        budgets: In ascending order, so that each contains the one before.
        surrogates: Other classifiers with the victim's classes, for the black-box attacks.
        corruptions: Whether to classify each shape under ModelNet-C's corruptions too.
    """
    forms = {OWN: victim}
    if restored := with_straight_through(victim):
        forms[STRAIGHT_THROUGH] = restored
    shapes = [probe_shape(forms, case) for case in cases]
    steps = Steps(forms, surrogates)
    history = []
    for budget in budgets:
        _Round(steps, shapes, budget).run(is_last=budget is budgets[-1])
        history.append([shape.worst for shape in shapes])
    hits = classify_corrupted(victim, cases) if corruptions else [None] * len(cases)
    return list(map(partial(_conclude, victim), shapes, zip(*history, strict=True), hits))


def _conclude(
    victim: Victim, shape: AuditedShape, worst: Sequence[Candidate], hits: CorruptionHits | None
) -> Proposal:
    """Measure the smaller budgets' worst cases on fresh draws, and attach the record."""
    smaller = dict.fromkeys(candidate for candidate in worst if candidate is not shape.worst)
    accuracies = {candidate: measure_accuracy(victim, shape, candidate) for candidate in smaller}
    record = AuditRecord(
        clean_accuracy=shape.clean.accuracy,
        worst_cases=tuple(WorstCase(attack=c.attack, accuracy=accuracies.get(c)) for c in worst),
        findings=tuple(sorted(shape.findings)),
        failure=shape.failure if shape.survives else None,
        corruptions=hits,
        verdict_draws=choose_verdict_draws(victim, shape.worst),
    )
    return replace(shape.worst.proposal, queries=shape.calls.total, audit=record)


class _Round:
    """The cascade for one budget."""

    def __init__(self, steps: Steps, shapes: Shapes, budget: Budget) -> None:
        self._steps = steps
        self._victim = steps.forms[OWN]
        self._shapes = shapes
        self._budget = budget
        self._moves = allows_movement(budget)
        self._attacks = list_attacks(budget)
        if len(self._attacks) > 1:
            self._attacks.append("combined")

    def run(self, is_last: bool) -> None:
        """Attack and check the survivors."""
        if not self._attacks:
            return
        if not self._moves:
            for shape in self._shapes:
                if not shape.case.mesh.is_cloud:
                    shape.failure = "it is a mesh, and the budget only drops or adds points"
        for form in reversed(list(self._steps.forms)):
            self._attack_with_gradient(form)
        self._compare_with_noise()
        self._lift_budget()
        self._attack_suspects()
        if is_last and self._moves:
            self._attack_black_box("query", _is_spot_checked, queries=FEW_QUERIES)

    def _attack_with_gradient(self, form: str) -> None:
        steps = self._steps
        suffix = "" if form == OWN else f", {form}"

        def has_gradient(shape: AuditedShape) -> bool:
            return form in shape.gradients

        for attack in self._attacks:
            name = attack + suffix
            if attack == "pgd":
                self._attack_in_stages(form, name, lambda s: has_gradient(s) and _is_staged(s))
                step = steps.pgd(form, PGD, name)
                self._attack(name, step, lambda s: has_gradient(s) and not _is_staged(s))
            else:
                step = steps.white_box(form, attack)
                self._attack(name, step, lambda s: has_gradient(s) and s.case.mesh.is_cloud)
        if not self._moves:
            return
        self._attack(
            f"pgd, averaged{suffix}",
            steps.pgd(form, AVERAGING_PGD, f"pgd{suffix}"),
            lambda shape: has_gradient(shape) and _needs_averaging(shape),
        )
        self._attack(
            f"iso{suffix}",
            steps.white_box(form, "iso"),
            lambda shape: has_gradient(shape) and _is_mesh_near_miss(shape),
        )

    def _attack_in_stages(self, form: str, name: str, select: Selector) -> None:
        """Run each stage on the shapes that the last stage's gain, once more, could make wrong."""
        earlier_gains = dict.fromkeys(filter(select, self._shapes), 0.0)
        for settings in PGD_STAGES:
            self._attack(name, self._steps.pgd(form, settings, name), earlier_gains.__contains__)
            earlier_gains = {
                shape: shape.gain
                for shape, earlier in earlier_gains.items()
                if shape.worst.margins.is_within_reach(shape.gain - earlier)
            }

    def _compare_with_noise(self) -> None:
        """Suspect the gradient where noise of the same size changes the margin half as much."""
        gains = {shape: shape.gain for shape in self._shapes}
        step = self._steps.black_box("noise")
        for shape, candidate in self._run("noise", step, self._budget, _is_stuck):
            noise = candidate.margins
            change = abs(noise.mean - shape.clean.mean)
            error = math.hypot(noise.spread, shape.clean.spread) / math.sqrt(noise.draws)
            is_real = change > max(4 * error, 1e-3 * abs(shape.clean.mean))
            if shape.gradients and is_real and 2 * change > gains[shape] + 4 * error:
                shape.findings.add("noise does as well")
            self._offer(shape, candidate)

    def _lift_budget(self) -> None:
        """Check that the survivors that hardly moved are fooled if there is no limit."""

        def attack(step: Step, select: Selector) -> None:
            for shape, candidate in self._run("", step, NO_LIMIT, select):
                shape.fooled_unbounded = candidate.margins.accuracy < 0.5

        def is_untried(form: str, shape: AuditedShape) -> bool:
            return (
                shape.fooled_unbounded is None
                and _is_stuck(shape)
                and shape.gradients[:1] == [form]
            )

        for form in self._steps.forms:
            attack(self._steps.pgd(form, SHORT_PGD), partial(is_untried, form))
        for shape in self._shapes:
            if shape.fooled_unbounded is False:
                shape.findings.add("survives any budget")
        for name in ("noise", "query"):
            attack(
                self._steps.black_box(name),
                lambda shape: _is_stuck(shape) and not shape.fooled_unbounded,
            )
        for shape in self._shapes:
            if shape.fooled_unbounded is False and not shape.failure:
                shape.findings.add("survives any budget")
                shape.failure = "no attack fooled the victim on it, even with no budget"

    def _attack_suspects(self) -> None:
        steps = self._steps
        for shape in self._shapes:
            if self._moves and shape.gradients and _is_suspect(shape):
                typical = float(project_on_host(self._budget, shape.case.mesh).typical_shift)
                smoothing = SMOOTHING_SHARE * typical / math.sqrt(3)
                step = steps.pgd(shape.gradients[0], SMOOTHED_PGD, smoothing=smoothing)
                self._attack("pgd, smoothed", step, partial(_is_same, shape))
        if self._moves:
            if steps.surrogates:
                self._attack_black_box("transfer", _is_suspect)
            self._attack_black_box("query", _is_restored, queries=FEW_QUERIES)
            self._attack_black_box("query", lambda s: _is_suspect(s) and not _is_restored(s))
        if not self._budget.limits_count:
            return
        if steps.surrogates:
            for attack in (name for name in self._attacks if name != "pgd"):
                self._attack(
                    f"{attack}, replayed",
                    steps.replay(attack),
                    lambda shape: _is_suspect(shape) and shape.case.mesh.is_cloud,
                )
        elif not self._moves:
            for shape in self._shapes:
                if not shape.gradients and not shape.failure:
                    shape.failure = "dropping or adding points needs a gradient or a surrogate"

    def _attack_black_box(self, name: str, select: Selector, **changes: object) -> None:
        before = {shape: shape.worst.margins.accuracy for shape in self._shapes}
        self._attack(name, self._steps.black_box(name, **changes), select)
        for shape, accuracy in before.items():
            if shape.gradients and accuracy - shape.worst.margins.accuracy > 0.5:
                shape.findings.add("black-box wins")

    def _attack(self, name: str, step: Step, select: Selector) -> None:
        for shape, candidate in self._run(name, step, self._budget, select):
            self._offer(shape, candidate)

    def _run(
        self, name: str, step: Step, budget: Budget, select: Selector
    ) -> Iterator[tuple[AuditedShape, Candidate]]:
        """Attack the selected survivors, and yield what the victim makes of each proposal."""
        groups: dict[tuple[bool, bool], list[AuditedShape]] = {}
        for shape in self._shapes:
            if shape.survives and not shape.failure and select(shape):
                key = shape.is_deterministic, shape.case.mesh.is_cloud
                groups.setdefault(key, []).append(shape)
        pending = list(groups.values())
        while pending:
            group = pending.pop()
            try:
                proposals = step(group, budget)
                margins = measure_margins(self._victim, group, [each.mesh for each in proposals])
            except MeshwbError as error:
                if diagnose_error(error, str(self._victim.device)):
                    raise
                if len(group) > 1:
                    pending += [[shape] for shape in group]
                else:
                    group[0].failure = f"{name or 'a check'} failed: {error}"
            else:
                candidates = map(partial(Candidate, name), proposals, margins)
                yield from zip(group, candidates, strict=True)

    def _offer(self, shape: AuditedShape, candidate: Candidate) -> None:
        """Keep `candidate` if it is the worst case so far, without any new self-intersection."""
        if candidate.margins.is_worse_than(shape.worst.margins):
            candidate = self._remove_intersections(shape, candidate)
        if candidate.margins.is_worse_than(shape.worst.margins):
            shape.worst = candidate

    def _remove_intersections(self, shape: AuditedShape, candidate: Candidate) -> Candidate:
        clean = shape.case.mesh
        mesh = candidate.proposal.mesh
        if clean.is_cloud or resolve_intersections(clean, mesh) is mesh:
            return candidate
        mesh = shrink_to_budget(self._budget, clean, mesh)
        [margins] = measure_margins(self._victim, [shape], [mesh])
        return Candidate(candidate.attack, Proposal(mesh), margins)


def _is_same(shape: AuditedShape, other: AuditedShape) -> bool:
    return shape is other


def _is_staged(shape: AuditedShape) -> bool:
    return shape.case.mesh.is_cloud and not shape.is_deterministic


def _is_mesh_near_miss(shape: AuditedShape) -> bool:
    return not shape.case.mesh.is_cloud and shape.progress > NEAR_MISS


def _needs_averaging(shape: AuditedShape) -> bool:
    return "random" in shape.findings or (_is_mesh_near_miss(shape) and not shape.is_deterministic)


def _is_stuck(shape: AuditedShape) -> bool:
    return shape.progress < MIN_PROGRESS


def _is_suspect(shape: AuditedShape) -> bool:
    return bool(shape.findings & _SUSPECT)


def _is_restored(shape: AuditedShape) -> bool:
    return STRAIGHT_THROUGH in shape.gradients and not _is_stuck(shape)


def _is_spot_checked(shape: AuditedShape) -> bool:
    is_sampled = derive_seed(shape.case.seed, "spot check") % SPOT_CHECK_INTERVAL == 0
    return is_sampled and not _is_suspect(shape)
