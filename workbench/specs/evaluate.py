"""The specification of a run that judges another run's meshes again."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from meshwb.core.protocol.threat_model import Conditions
from meshwb.core.usage import DERIVED, Usage
from meshwb.workbench.specs.base import JudgedSpec, Seed, VictimName


def inherited_settings(seen: Conditions, real_scan: bool = False) -> dict[str, object]:
    """Return the settings that an evaluation takes over from the conditions of the attack.

    A real scan is judged as it is, so it inherits neither transformations nor a simulated scan.
    """
    values: dict[str, object] = {"defense": seen.defense}
    if not real_scan:
        values["transform"] = seen.transform
    if not real_scan and seen.scan is not None:
        values["scan"] = True
        values |= {f"scan_{name}": value for name, value in seen.scan.items()}
    return {name: value for name, value in values.items() if value is not None}


class EvaluateSpec(JudgedSpec):
    """Judging saved meshes again. Its conditions include those inherited from the attack."""

    leading_fields = ("run", "victim")

    reported_alone = True
    inherits_settings = True

    kind: Literal["evaluate"] = "evaluate"
    run: Annotated[
        int,
        Usage(
            positional=True,
            basic=True,
            sweeps=False,
            refers_to="run",
            affects_result=False,
            command_only="a study judges its own attacks, and Python the results it is given",
        ),
    ] = Field(description="The run whose shapes are judged: its id, or last.")
    victim: VictimName
    seed: Seed = 0
    real_scan: Annotated[
        str | None,
        Usage(
            flag=True,
            metavar="PATH",
            basic=True,
            sweeps=False,
            refers_to="file",
            command_only="real scans are judged by `meshwb evaluate`",
        ),
    ] = Field(
        default=None,
        description="A scan of a printed mesh, or a folder of scans named as the meshes are.",
    )
    scan_files: Annotated[dict[str, str], DERIVED] = {}
    """The real scan of each mesh, by its name."""

    def _implied_settings(self) -> Mapping[str, object]:
        return inherited_settings(self.threat.seen, self.threat.real_scan)

    def with_referenced_run(self, run_id: int) -> Self:
        """Return this evaluation for the meshes of another run."""
        return self.revise(run=run_id)

    @property
    def title(self) -> str:
        """The run that is judged again, with the new conditions."""
        real = ["real scan"] if self.real_scan else []
        return " ".join([f"evaluate {self.run}", *real, *self.conditions.words()])

    @property
    def source_run(self) -> int:
        """The id of the run whose meshes are judged."""
        return self.run
