"""Evaluates an attack's proposal under the run's conditions."""

from dataclasses import dataclass

from meshwb.core.attacks.types import Proposal
from meshwb.core.evaluation.budget import NO_BUDGET, Budget
from meshwb.core.evaluation.budget_check import check_budget
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge
from meshwb.core.evaluation.sweep_result import Sweep
from meshwb.core.evaluation.transform_sweep import sweep_transforms
from meshwb.core.protocol.cases import AttackCase
from meshwb.core.protocol.clean_prediction import CleanPrediction
from meshwb.core.protocol.judgement import Judgement, Outcome
from meshwb.core.protocol.pipeline import VictimPipeline
from meshwb.core.victims.query_count import counting_queries


@dataclass(frozen=True)
class Score:
    """What the queue and the Python interface both report about one attacked mesh."""

    outcome: Outcome
    label: str
    target: str | None
    verdict: Judgement
    sweep: Sweep | None
    queries: int
    """The queries that the clean prediction and the verdict took, apart from the attack's."""


def score_case(
    victim: VictimPipeline, attack_case: AttackCase, proposal: Proposal, budget: Budget = NO_BUDGET
) -> Score:
    """Judge the proposal for a case, and name its outcome, label and target.

    Raises:
        OverBudgetError: The proposal exceeds `budget`.
    """
    case = attack_case.case
    classes = victim.base.classes
    limit = attack_case.max_calls
    if limit is not None:
        limit -= attack_case.queries + proposal.queries
    with counting_queries(limit) as count:
        verdict, sweep = judge_proposal(victim, case, attack_case.clean, proposal)
    outcome = attack_case.clean.outcome(verdict)
    if budget and outcome != "misclassified":
        check_budget(budget, case.mesh, proposal.mesh, proposal.origins, case.original)
    return Score(
        outcome=outcome,
        label=classes[case.label],
        target=None if case.target is None else classes[case.target],
        verdict=verdict,
        sweep=sweep,
        queries=attack_case.queries + count.total,
    )


def judge_proposal(
    victim: VictimPipeline, case: Case, clean: CleanPrediction, proposal: Proposal
) -> tuple[Judgement, Sweep | None]:
    """Judge an attacked mesh, and sweep the transformations if the conditions include any."""
    draws = proposal.audit.verdict_draws if proposal.audit else None
    [verdict] = judge(
        victim.judged, [case], [proposal.mesh], [proposal.points], [proposal.origins], draws
    )
    sweep = None
    if victim.transform:
        sweep = sweep_transforms(victim.defended, case, proposal.mesh, victim.transform)
    judgement = Judgement(
        **dict(verdict),
        baseline=clean.baseline,
        preparation=clean.preparation,
        worst_success=sweep.worst_success if sweep else None,
        queries=proposal.queries,
        audit=proposal.audit,
    )
    return judgement, sweep
