"""A victim under conditions, in each form that a run needs of it."""

from dataclasses import dataclass

from meshwb.core.evaluation.physical import ScanSettings
from meshwb.core.evaluation.scanner import scanned
from meshwb.core.transforms.victim import transformed
from meshwb.core.victims.own import BlackBox
from meshwb.core.victims.points import Defense
from meshwb.core.victims.protocol import Victim
from meshwb.models.defenses.loading import defended
from meshwb.workbench.workspace.threats import Conditions


@dataclass(frozen=True)
class Subject:
    bare: Victim
    guarded: Victim
    """Behind the defence and the scanner."""
    transform: str | None = None
    opaque: bool = False
    """Whether it is a black box."""

    @classmethod
    def of(
        cls, victim: Victim, conditions: Conditions, defense: str | Defense | None = None
    ) -> "Subject":
        """`defense` is what the conditions' name for it stands for."""
        bare = guarded = victim.inner if isinstance(victim, BlackBox) else victim
        if defense:
            guarded = defended(guarded, defense)
        if conditions.scan is not None:
            guarded = scanned(guarded, ScanSettings(**conditions.scan))
        return cls(bare, guarded, conditions.transform, opaque=bare is not victim)

    @property
    def conditioned(self) -> bool:
        return self.guarded is not self.bare or bool(self.transform)

    @property
    def attacked(self) -> Victim:
        """What an attack is handed. A robust one chooses its transformations itself."""
        return BlackBox(self.guarded) if self.opaque else self.guarded

    @property
    def judged(self) -> Victim:
        return transformed(self.guarded, self.transform) if self.transform else self.guarded
