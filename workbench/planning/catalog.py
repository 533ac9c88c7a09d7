"""Looking up what the names in a request refer to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from meshwb.core.attacks.config import Attack
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.protocol.threat_model import ThreatModel
from meshwb.workbench.planning.validation import find_attack, find_defense
from meshwb.workbench.plugins.registry import known_attacks
from meshwb.workbench.specs.base import JudgedSpec, PinnedFile
from meshwb.workbench.workspace.models import VictimFile, find_victim
from meshwb.workbench.workspace.run_selection import select_run
from meshwb.workbench.workspace.store import Workspace


@dataclass(frozen=True)
class AttackedMeshes:
    """The results that an evaluation judges again, or that a control is matched to."""

    victim: str
    """The name or path of the victim that judged them last."""
    victim_name: str
    """That victim's name in reports."""
    threat: ThreatModel
    run: int = 0
    """The run that makes them, or 0 if they are not in the queue."""
    in_progress: bool = False
    """Whether that run still has meshes to save."""


@dataclass(frozen=True)
class Catalog:
    """The victims, attacks, defences and runs that a request can name.

    Python has no workspace. It enters the objects that it is handed here, under their names.
    A catalog remembers what it has found, so it serves one request only.
    """

    workspace: Workspace | None
    own_victim: VictimFile | None = None
    own_surrogates: Mapping[str, VictimFile] = field(default_factory=dict)
    own_attacks: Mapping[str, Attack] = field(default_factory=dict)
    own_defense: str | None = None
    own_results: AttackedMeshes | None = None
    """What an evaluation judges, in place of a run that it names."""
    has_only_clouds: Callable[[], bool] = lambda: False
    """Tells whether every shape of the request is a point cloud, which may take reading files."""
    _victims: dict[str, VictimFile] = field(default_factory=dict, init=False)
    _attacks: dict[str, Attack] = field(default_factory=dict, init=False)

    def find_victim(self, name: str) -> VictimFile:
        """Return the model with this name or path."""
        if self.own_victim and self.own_victim.reference == name:
            return self.own_victim
        if name in self.own_surrogates:
            return self.own_surrogates[name]
        if name not in self._victims:
            self._victims[name] = find_victim(self.workspace, name)
        return self._victims[name]

    @cached_property
    def attacks(self) -> Mapping[str, Attack]:
        """Every attack, by its name."""
        return {**known_attacks(), **self.own_attacks}

    def find_attack(self, name: str) -> Attack:
        """Return the attack with this name, if it can run."""
        if name not in self._attacks:
            self._attacks[name] = self.own_attacks.get(name) or find_attack(name)
        return self._attacks[name]

    def find_defense(self, text: str) -> tuple[str, PinnedFile | None]:
        """Return a defence's canonical text, and the user's file that it comes from."""
        return (text, None) if text == self.own_defense else find_defense(text)

    def find_results(self, name: object) -> AttackedMeshes:
        """Return the results of the run with this id or name, or of the newest run for `last`."""
        if self.own_results:
            return self.own_results
        if not self.workspace:
            raise MeshwbError("names a run, and there is no workspace")
        run = select_run(self.workspace, str(name))
        if not isinstance(run.spec, JudgedSpec):
            raise InputError(f"run {run.id}", "has no attacked shapes")
        victim = run.spec.victim_reference or ""
        return AttackedMeshes(victim, run.victim, run.spec.threat, run.id, run.active)
