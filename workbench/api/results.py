"""The predictions and results that the Python interface returns."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from meshwb.core.attacks.types import Proposal
from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import NO_BUDGET, Budget
from meshwb.core.evaluation.sweep_result import Sweep
from meshwb.core.io.attributes.model_file import ModelFile
from meshwb.core.io.attributes.transfer import DeformedFile, deform_file, encode_geometry
from meshwb.core.io.clouds.writing import OUTPUT_SUFFIXES, encode_like, round_like
from meshwb.core.io.mesh_io import dump_obj
from meshwb.core.io.output_files import OutputFiles
from meshwb.core.io.user_files import expand_home
from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.core.protocol.cases import AttackCase
from meshwb.core.protocol.judgement import Judgement, Outcome
from meshwb.core.protocol.pipeline import VictimPipeline
from meshwb.core.protocol.scoring import score_case
from meshwb.core.protocol.threat_model import ThreatModel
from meshwb.core.protocol.up_axis import reorient_cloud
from meshwb.core.repair.config import UpAxis, from_z_up
from meshwb.workbench.api.requests import DefenseLike
from meshwb.workbench.api.victims import VictimLoader


@dataclass(frozen=True)
class Prediction:
    """A victim's prediction, averaged over several draws of points."""

    probabilities: dict[str, float]
    """Each class's probability, in the victim's order of classes."""

    @classmethod
    def from_probabilities(cls, classes: Sequence[str], values: Iterable[float]) -> "Prediction":
        """Pair each class with its probability."""
        return cls(dict(zip(classes, map(float, values), strict=True)))

    @property
    def label(self) -> str:
        """The most probable class."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def probability(self) -> float:
        """The probability of `label`."""
        return self.probabilities[self.label]

    def __repr__(self) -> str:
        return f"Prediction({self.label!r}, {self.probability:.3f})"


@dataclass(frozen=True)
class Origin:
    """What `evaluate` needs to know of the attack that made a result."""

    up: UpAxis
    seed: int
    """The mesh's own seed in that attack."""
    defense: DefenseLike | None
    """The defence that the attack saw, as the caller gave it."""
    source: Path | None = None
    """The input's file, if it came from one."""


@dataclass(frozen=True)
class Result:
    """An attacked shape and the verdict on it. Shapes have the input's units, position and axes."""

    outcome: Outcome
    label: str
    target: str | None
    before: Prediction
    """The prediction on the mesh as it was given, before any repair or remeshing."""
    after: Prediction
    notes: tuple[str, ...]
    """What preparing changed, and anything else worth knowing."""
    verdict: Judgement = field(repr=False)
    evaluation_queries: int = field(repr=False)
    """The queries that the clean prediction and the verdict took, apart from the attack's."""
    threat: ThreatModel = field(repr=False)
    sweep: Sweep | None = field(repr=False)
    """The success rate at each of many transformations, if the conditions include any."""
    mesh: Mesh = field(repr=False)
    clean: Mesh = field(repr=False)
    """The input as it was prepared, which has the same faces as `mesh` unless that was rebuilt."""
    points: Floats | None = field(repr=False)
    """(N, 3) the attacked point cloud, or the one that an attack on points rebuilt `mesh` from."""
    origins: Indices | None = field(repr=False)
    """(N,) for a cloud that lost or gained points: each one's clean point, or -1 if added."""
    _origin: Origin = field(repr=False)
    _original: Mesh | None = field(repr=False)
    """The mesh as it was given, with z up, if `clean` is a repaired or remeshed copy."""
    _model: ModelFile | None = field(repr=False)
    """The input's file with the attack applied, if it holds more than a plain OBJ does."""
    _judge_name: str = field(repr=False)
    _judge_reference: str | None = field(repr=False)
    """The name or path that finds the judging victim again. None for the caller's own."""

    @property
    def fooled(self) -> bool:
        """Whether the victim was right on the clean mesh, and most draws now meet the goal."""
        return self.outcome == "fooled"

    @property
    def normals(self) -> Floats | None:
        """The normals (N, 3) of an attacked point cloud, if the input had any."""
        return self.mesh.point_normals

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the attacked mesh as OBJ, PLY or GLB, by the suffix.

        OBJ has the very coordinates that were judged. In the input's own format, the file keeps
        the input's attributes, and its materials and textures are written beside it.
        A point cloud is written in the format of the suffix, such as `.npy`, `.ply` or `.xyz`.
        A file that meshwb did not write, or that has changed since, is replaced only with
        `overwrite=True`. Otherwise it raises an `InputError`.
        """
        file = expand_home(path)
        outputs = OutputFiles(overwrite, "overwrite=True")
        suffix = file.suffix.lower()
        if self.mesh.is_cloud:
            outputs.write(file, self._encode_cloud(file), up=self._origin.up)
        elif self._model and self._model.suffix == suffix:
            files = self._model.lay_out(file)
            outputs.check(files)
            for destination, content in files.items():
                outputs.write(destination, content, up=self._origin.up)
        elif suffix == ".obj":
            with outputs.open(file) as stream:
                dump_obj(stream, self.mesh)
        elif suffix in (".ply", ".glb"):
            outputs.write(file, encode_geometry(self.mesh, suffix).content, up=self._origin.up)
        else:
            raise InputError(
                file, "must end in .obj, .ply or .glb; `to_trimesh().export` writes other formats"
            )

    def _encode_cloud(self, file: Path) -> bytes:
        """Encode the cloud as `file`'s suffix asks. An input of that format keeps its columns."""
        suffix = file.suffix.lower()
        if suffix not in OUTPUT_SUFFIXES:
            raise InputError(file, f"must end in one of {', '.join(OUTPUT_SUFFIXES)}, for a cloud")
        source = self._origin.source
        like = source if source and source.suffix.lower() == suffix else file
        return encode_like(like, self.clean, self.mesh, self.origins)

    def to_trimesh(self) -> Any:
        """Return the attacked mesh as a `trimesh.Trimesh`, or a cloud as a `trimesh.PointCloud`."""
        import trimesh

        if self.mesh.is_cloud:
            return trimesh.PointCloud(self.mesh.vertices.copy())
        return trimesh.Trimesh(self.mesh.vertices.copy(), self.mesh.faces.copy(), process=False)

    def to_pytorch3d(self) -> Any:
        """Return the attacked mesh as float32 `Meshes` on the CPU. This needs PyTorch3D.

        A point cloud becomes `Pointclouds`.
        """
        from pytorch3d.structures import Meshes, Pointclouds

        vertices = torch.tensor(self.mesh.vertices, dtype=torch.float32)
        if self.mesh.is_cloud:
            normals = None if self.normals is None else [vertices.new_tensor(self.normals)]
            return Pointclouds([vertices], normals)
        return Meshes([vertices], [torch.tensor(self.mesh.faces)])


def build_result(
    loader: VictimLoader,
    judge: VictimPipeline,
    threat: ThreatModel,
    case: AttackCase,
    proposal: Proposal,
    origin: Origin,
    budget: Budget = NO_BUDGET,
    deformed: DeformedFile | None = None,
) -> Result:
    """Judge a proposal against `budget`, and return it with its verdict on the input's axes.

    `deformed` is the input's file with the attack applied, if an earlier result has it already.
    """
    proposal = replace(proposal, mesh=round_like(case.case.mesh, proposal.mesh))
    clean = from_z_up(case.case.mesh, origin.up)
    attacked = from_z_up(proposal.mesh, origin.up)
    if deformed is None and origin.source:
        deformed = deform_file(origin.source, clean, attacked, case.parent_faces)
    deformed = deformed or DeformedFile()
    score = score_case(judge, case, proposal, budget)
    classes = judge.base.classes
    points = proposal.mesh.vertices if proposal.mesh.is_cloud else proposal.points
    return Result(
        outcome=score.outcome,
        label=score.label,
        target=score.target,
        before=Prediction.from_probabilities(classes, case.clean.probabilities),
        after=Prediction.from_probabilities(classes, score.verdict.probabilities),
        notes=(*case.notes, *deformed.notes),
        verdict=score.verdict,
        evaluation_queries=score.queries,
        threat=threat,
        sweep=score.sweep,
        mesh=attacked,
        clean=clean,
        points=reorient_cloud(from_z_up, points, origin.up),
        origins=proposal.origins,
        _origin=origin,
        _original=case.original,
        _model=deformed.model,
        _judge_name=loader.record.card.name,
        _judge_reference=loader.record.reference if loader.own is None else None,
    )
