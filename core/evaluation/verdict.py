"""What the judge says of one attacked mesh. Importing this imports neither torch nor NumPy."""

from pydantic import BaseModel, ConfigDict, Field

SUBTLE_CHAMFER = 0.005


class Distortion(BaseModel):
    """How far a mesh has moved, with the clean mesh scaled to the unit ball."""

    model_config = ConfigDict(frozen=True)

    chamfer: float = Field(
        title="Chamfer", description="Mean squared distance to the other surface, both ways summed."
    )
    curvature: float = Field(
        title="Curvature", description="Mean squared change of the vertex angle deficit (Dg)."
    )
    stretch: float = Field(title="Stretch", description="RMS relative change of edge length.")
    bend: float = Field(title="Bend", description="RMS change of dihedral angle, in radians.")
    crossings: int = Field(title="Crossings", description="Pairs of faces that intersect.")
    clean_crossings: int = Field(title="Clean crossings", description="The same, before attack.")
    dc: float = Field(title="Dc", description="Chamfer distance between two 1,024-point draws.")
    dc_floor: float = Field(title="Dc floor", description="Dc of the clean mesh against itself.")
    l2: float = Field(title="L2", description="Root of the summed squared vertex shifts.")
    rms_shift: float = Field(title="RMS shift", description="RMS distance moved by a vertex.")
    max_shift: float = Field(title="Largest shift", description="Farthest that a vertex moved.")


class Verdict(BaseModel):
    """The real victim's answers on fresh draws from a saved mesh, beside what they cost."""

    model_config = ConfigDict(frozen=True)

    hits: int
    """Draws given the target class or, with no target, any wrong class."""
    draws: int
    probabilities: tuple[float, ...]
    """(C,) class probabilities, averaged over the draws."""
    distortion: Distortion

    @property
    def success(self) -> float:
        return self.hits / self.draws

    @property
    def fooled(self) -> bool:
        """Whether most draws hit."""
        return 2 * self.hits > self.draws

    @property
    def subtle_success(self) -> float:
        subtle = self.distortion.chamfer <= SUBTLE_CHAMFER and not self.distortion.crossings
        return self.success if subtle else 0.0
