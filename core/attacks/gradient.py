"""The walk attack's descent, on the victim's own gradients: what knowing the victim is worth."""

from meshwb.core.attacks.descent import descend
from meshwb.core.attacks.settings.comparisons import GradientSettings
from meshwb.core.attacks.task import Task
from meshwb.core.attacks.types import Proposal


def attack(task: Task, settings: GradientSettings) -> list[Proposal]:
    return descend(task, task.victim.rough(), settings, min(settings.draws, task.victim.draws))
