"""The default `query`: the ascent of `transfer`, steered by the victim's answers.

It first follows the surrogates, and asks the victim every few steps. If that fails, each round
sends a batch of random probes around the current deformation, fits `GradientModel` to the answers,
and takes one step. Labels say nothing far from the decision boundary. So for them the deformation
is enlarged until about half of the probes cross it, and shrinks as its direction improves. Probes
may exceed the budget, and the result never does.
"""

import math
from contextlib import suppress

from torch import Tensor

from meshwb.core.attacks.ensemble import Ensemble, InputDiversity, RoundRobin
from meshwb.core.attacks.query.config import ASCENT, QuerySettings
from meshwb.core.attacks.query.gradient_model import GradientModel
from meshwb.core.attacks.query.session import QuerySession, search_each
from meshwb.core.attacks.query.space import SearchSpace
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.transfer.ascent import ProjectedAscent
from meshwb.core.attacks.transfer.attack import TEMPERATURE, soft_margin
from meshwb.core.attacks.types import Proposal
from meshwb.core.victims.query_count import QueryLimitError

DIVERSITY = InputDiversity(ASCENT.linear, ASCENT.jitter, ASCENT.detail)
HALVING_STEPS = 25
MIN_RATE = 0.08
"""The learning rate is halved after this many steps, and then decays towards this floor."""
GRADIENT_NORM = 3.0
"""The logits that a step across the budget is taken to gain, as against the ascent's barrier."""
WARM_QUERY_EVERY = 3
MIN_PROBES = 8
MAX_PROBES = 32
PROBE_SHARE = 0.1
"""A round has this share of the queries so far as probes, within those bounds."""
MIN_SCALE = 0.6
MAX_SCALE = 8.0
SCALE_RATE = 0.4
"""How far and how fast the deformation is enlarged in search of the decision boundary."""
MIN_HIT_SHARE = 0.6
"""The current deformation is checked once this share of the probes around it meet the goal."""
LABEL_SMOOTHING = 0.1


def attack(task: Task, settings: QuerySettings) -> list[Proposal]:
    """Deform each shape smoothly within the budget, until the victim's answers meet the goal."""
    return search_each(task, settings, _search)


def _search(task: Task, settings: QuerySettings, session: QuerySession) -> Tensor:
    search = _GuidedSearch(task, settings, session)
    for step in range(settings.warm_steps if task.surrogates else 0):
        search.take_step()
        if (step + 1) % WARM_QUERY_EVERY == 0 and session.remaining:
            with suppress(QueryLimitError):
                search.query_centre()
        if session.succeeded:
            break
    while session.remaining:
        with suppress(QueryLimitError):
            search.query_probes()
        if not session.succeeded:
            search.take_step()
    return search.ascent.shifts()


class _GuidedSearch:
    """The state of the search on one shape."""

    def __init__(self, task: Task, settings: QuerySettings, session: QuerySession) -> None:
        self._task = task
        self._settings = settings
        self._session = session
        self.ascent = ProjectedAscent(task, ASCENT)
        self._space = SearchSpace.from_ascent(task, self.ascent, settings.dimensions)
        self._model = GradientModel(self._space.smooth_directions())
        self._surrogates: RoundRobin | None = None
        if task.surrogates:
            self._surrogates = RoundRobin(Ensemble.from_task(task), task.streams, DIVERSITY)
        self._steps = 0
        self._scale = 1.0
        self._is_coarse = not session.has_scores
        """Whether the answers are labels, or scores that are rounded too coarsely to follow."""
        self._answers: Tensor | None = None
        """(n, C) the victim's latest log probabilities."""

    def query_centre(self) -> None:
        """Query the current deformation, and check it if it meets the goal."""
        shifts = self.ascent.shifts()
        if self._ask(shifts, shifts)[0] > 0:
            self._session.check(shifts)

    def query_probes(self) -> None:
        """Query a batch of probes, and check the current deformation if most meet the goal."""
        session = self._session
        count = min(max(MIN_PROBES, round(PROBE_SHARE * session.used)), MAX_PROBES)
        offsets = self._model.sample_probes(min(count, session.remaining), self._task.streams)
        shifts = self.ascent.shifts()
        probes = shifts + self._space.shifts(self._settings.probe_size * offsets)
        margins = self._ask(self._scale * probes, shifts)
        self._model.add_probes(self._centre(), offsets, margins)
        hit_share = float((margins > 0).float().mean())
        self._is_coarse |= len(margins.unique()) <= len(margins) / 2
        if self._is_coarse:
            scale = self._scale * math.exp(SCALE_RATE * (0.5 - hit_share))
            self._scale = min(max(scale, MIN_SCALE), MAX_SCALE)
        is_promising = hit_share >= (MIN_HIT_SHARE if session.is_random else MIN_HIT_SHARE / 2)
        if self._scale < 1 or (self._scale == 1 and is_promising):
            session.check(shifts)

    def take_step(self) -> None:
        """Take one step along the estimated gradient, if anything is known of it."""
        if self._surrogates:
            self._model.add_advice(self._advice(self._surrogates))
        direction = self._model.estimate_direction(self._centre())
        if direction.any():
            rate = max(ASCENT.learning_rate / (1 + self._steps / HALVING_STEPS), MIN_RATE)
            gradient = self._space.handle_gradient(GRADIENT_NORM * direction)
            self.ascent.step_handles(gradient, rate)
            self._steps += 1
            # The ascent only estimates Chamfer, and over many steps can drift far past the limit.
            excess = self._task.project.usage(self.ascent.shifts()).clamp_min(1)
            self.ascent.handles = self.ascent.handles / excess

    def _ask(self, probes: Tensor, shifts: Tensor) -> Tensor:
        """Return the margins (n,) of `probes` (n, V, 3), and report them as those of `shifts`."""
        self._answers = self._session.ask(probes)
        self._session.report(self._answers, shifts)
        return self._session.margins(self._answers)

    def _centre(self) -> Tensor:
        return self._space.coordinates(self.ascent.handles)

    def _advice(self, surrogates: RoundRobin) -> Tensor:
        """Return the gradients (n, D) of the surrogates whose turn it is."""
        gradients = surrogates.gradients(self.ascent.shifts(), self._surrogate_objective)[:, 0]
        return self._space.coordinate_gradient(self.ascent.handle_gradient(gradients))

    def _surrogate_objective(self, logits: Tensor) -> Tensor:
        """Map the surrogates' `logits` (1, C) to a margin (1,) for classes the victim favours."""
        goal = self._task.goal
        if self._answers is None:
            return soft_margin(goal, logits)
        if self._is_coarse:
            votes = (self._answers.exp().mean(0) + LABEL_SMOOTHING).log()
            return soft_margin(goal, logits + TEMPERATURE * votes)
        return goal.log_odds((self._answers.mean(0) + logits - logits.detach())[:, None])[:, 0]
