"""What an attack's function is handed: a batch in the unit ball, and a way to report on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from meshwb.core.attacks.goal import Goal
from meshwb.core.attacks.types import Case, Listener, Progress, Proposal
from meshwb.core.geometry.batch import MeshBatch
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.streams import Streams
from meshwb.core.victims.protocol import Victim


@dataclass(frozen=True)
class Task:
    victim: Victim
    meshes: Sequence[Mesh]
    """The clean meshes, in the unit ball. Proposals are in the same frame."""
    batch: MeshBatch
    """The same meshes, on the victim's device."""
    goal: Goal
    streams: Streams
    listener: Listener | None

    @classmethod
    def of(cls, victim: Victim, cases: Sequence[Case], listener: Listener | None = None) -> "Task":
        meshes = [case.mesh.in_unit_ball() for case in cases]
        return cls(
            victim,
            meshes,
            MeshBatch.of(meshes, victim.device),
            Goal.of(cases, len(victim.classes), victim.device),
            Streams.of([case.seed for case in cases], "attack", victim.device),
            listener,
        )

    def moved(self, shifts: Tensor) -> list[Mesh]:
        """(B, V, 3) -> each clean mesh with its vertices shifted, on the host and in float64."""
        rows = self.batch.moved_to(shifts).unpadded()
        return [m.moved_to(m.vertices + row) for m, row in zip(self.meshes, rows, strict=True)]

    def report(
        self, step: int, steps: int, curves: Mapping[str, Tensor], shifts: Tensor, round: int = 0
    ) -> None:
        """Tell the listener of curves (B,) and shifts (B, V, 3). This waits for the device."""
        if self.listener is None:
            return

        def snapshot(row: int) -> tuple[Mesh, Mesh]:
            clean = self.meshes[row]
            shift = shifts[row, : len(clean.vertices)].detach().cpu().numpy()
            return clean, clean.moved_to(clean.vertices + shift)

        values = torch.stack(list(curves.values())).detach().cpu().double().numpy()
        self.listener(
            Progress(step, steps, round, dict(zip(curves, values, strict=True)), snapshot)
        )


AttackFunction = Callable[[Task, Any], list[Proposal]]
"""Takes the task and its recipe's settings, and proposes one mesh for each case."""
