"""Reading and writing one mesh's result, which is a self-contained folder of plain files."""

import csv
import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from meshwb.core.errors import InputError
from meshwb.core.evaluation.sweep_result import Sweep
from meshwb.core.io.atomic import atomic_write, sync
from meshwb.core.io.mesh_io import read_mesh, write_obj
from meshwb.core.io.user_files import refuse_lfs_pointer
from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.core.physical.config import Deviation
from meshwb.core.protocol.judgement import Judgement, Outcome
from meshwb.core.protocol.threat_model import Conditions, ThreatModel
from meshwb.core.repair.config import UpAxis
from meshwb.workbench.specs.upgrade import with_stored_budget
from meshwb.workbench.versioning import NewerFormatError, check_format
from meshwb.workbench.workspace.store import make_run_subfolder

FORMAT = 1
METHODS_VERSION = 3
"""Rises with each release that computes a result differently. Studies repeat older results."""
RESULT_FILE = "result.json"
CLEAN_FILE = "clean.obj"
ATTACKED_FILE = "attacked.obj"
CLEAN_CLOUD_FILE = "clean.npz"
ATTACKED_CLOUD_FILE = "attacked.npz"
"""A point cloud's result has these in place of the OBJ files: `points`, and any `normals`."""
CURVES_FILE = "curves.csv"
ARRAYS_FILE = "arrays.npz"

Curves = dict[str, Floats]
"""(n,) values by name, one for each progress report. `step` and `round` are always present."""


class Provenance(BaseModel):
    """Everything that is needed to reproduce a result."""

    model_config = ConfigDict(frozen=True)

    run: int
    command: str
    spec: dict[str, Any]
    seed: int
    """The seed of this mesh, derived from the run's seed and `mesh_digest`."""
    mesh_digest: str
    """SHA-256 of the geometry as it was read."""
    victim: str
    victim_digest: str
    """SHA-256 of the checkpoint file."""
    imitator_digest: str | None = None
    """SHA-256 of the checkpoint of the surrogate that the attack was optimised on."""
    device: str
    versions: dict[str, str]
    methods_version: int = 0
    """The `METHODS_VERSION` that made the result, which is 0 before release 0.4."""
    created: str
    attack: "Provenance | None" = None
    """For an evaluation, the provenance of the attack that made the mesh."""

    @property
    def surrogate_digests(self) -> list[str]:
        """The digests of the imitator, or of the classifiers, that the attack was optimised on."""
        if self.imitator_digest:
            return [self.imitator_digest]
        return [file["digest"] for file in self.spec.get("surrogate_files", ())]


class StoredResult(BaseModel):
    """The content of `result.json`: one mesh's outcome, threat model and provenance."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    name: str
    source: str
    """The input file."""
    is_cloud: bool = False
    """Whether the shape is a point cloud."""
    outcome: Outcome
    label: str
    labelled: bool
    """False where the victim's clean prediction stands in for a label."""
    target: str | None
    up: UpAxis
    """The axis that points up in the meshes and points of this folder, as in the input."""
    likely_up: UpAxis | None = None
    """Another up axis, if the victim's predictions suggest that `up` is wrong."""
    classes: tuple[str, ...]
    clean_probabilities: tuple[float, ...]
    """The class probabilities of the unchanged input, under the same conditions as the verdict."""
    verdict: Judgement
    evaluation_queries: int | None = None
    """Victim queries for the clean prediction and the verdict. None in results from before 0.4."""
    threat: ThreatModel
    sweep: Sweep | None = None
    deviation: Deviation | None = None
    """How far a real scan, judged in place of the attacked mesh, deviates from that mesh."""
    remeshed: bool
    changes: tuple[str, ...]
    """The repairs that were made to the input before the attack."""
    notes: tuple[str, ...] = ()
    seconds: float
    provenance: Provenance

    @property
    def clean_prediction(self) -> str:
        """The most probable class of the clean mesh."""
        return self.classes[int(np.argmax(self.clean_probabilities))]

    @property
    def prediction(self) -> str:
        """The most probable class of the attacked mesh."""
        return self.classes[int(np.argmax(self.verdict.probabilities))]


@dataclass(frozen=True)
class ResultArrays:
    """The content of `arrays.npz`: the data that a result's heat maps and point views show."""

    maps: Mapping[str, Floats]
    """(V,) heat maps on the attacked mesh's vertices, by name."""
    paths: Mapping[str, Indices]
    """(paths, length) vertex indices of walks, by name."""
    points: Floats
    """(N, 3) one point cloud sampled from the attacked mesh."""
    influence: Floats
    """(N,) the saliency of each of these points for the victim's prediction."""
    cloud: Floats | None = None
    """(N, 3) the points that a point-cloud attack moved, and reconstructed the mesh from."""
    searched: Floats | None = None
    """(n, 2) MaxOT's samples: the position on the sweep's axis, and the goal's probability."""
    origins: Indices | None = None
    """(N,) for a cloud that lost or gained points: each one's clean point, or -1 if added."""
    parent_faces: Indices | None = None
    """(F,) the input's triangle that each face of the clean mesh lies in, if any were split."""

    def __post_init__(self) -> None:
        """Check the types and shapes, which the renderers rely on."""
        tables = ((self.points, 3), (self.cloud, 3), (self.searched, 2))
        tables_valid = all(
            table is None or (table.dtype.kind == "f" and table.shape[1:] == (width,))
            for table, width in tables
        )
        columns = (self.influence, *self.maps.values())
        columns_valid = all(column.dtype.kind in "biuf" and column.ndim == 1 for column in columns)
        paths_valid = all(
            path.dtype.kind in "iu" and path.ndim == 2 for path in self.paths.values()
        )
        indices_valid = all(
            indices is None or (indices.dtype.kind == "i" and indices.ndim == 1)
            for indices in (self.origins, self.parent_faces)
        )
        if not (
            tables_valid
            and indices_valid
            and columns_valid
            and paths_valid
            and len(self.influence) == len(self.points)
        ):
            raise ValueError("an array has the wrong type or shape")

    def fit(self, mesh: Mesh) -> bool:
        """Return whether the maps and paths match this mesh's vertices."""
        count = len(mesh.vertices)
        return all(len(values) == count for values in self.maps.values()) and all(
            ((paths >= 0) & (paths < count)).all() for paths in self.paths.values()
        )


@contextmanager
def translate_read_errors(file: Path) -> Iterator[None]:
    """Turn any error in reading or parsing `file` into an `InputError` that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(file, f"cannot be read: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
        refuse_lfs_pointer(file)
        raise InputError(file, "is damaged; `meshwb retry RUN` makes it again") from error


def read_result(folder: Path) -> StoredResult:
    """Read a result's JSON file, whichever release wrote it."""
    file = folder / RESULT_FILE
    with translate_read_errors(file):
        saved = json.loads(file.read_bytes())
        check_format(file, saved["format"], FORMAT)
        if dict(saved.get("threat") or {}).get("budget") is None:
            saved["threat"] = _upgrade_threat(saved)
        return StoredResult.model_validate(saved)


def _upgrade_threat(saved: Mapping[str, Any]) -> ThreatModel:
    """Complete the threat model of a result from before 0.4, from the attack's provenance.

    Those releases stored no budget in it. The first release stored no threat model at all, and had
    only white-box attacks, with no defence, transformation or scan.
    """
    judged = Provenance.model_validate(saved["provenance"])
    attacked = judged.attack or judged
    if saved.get("threat"):
        threat = ThreatModel.model_validate(saved["threat"])
    else:
        threat = ThreatModel(
            attack=attacked.spec["attack"],
            knowledge="white-box",
            victim_digest=attacked.victim_digest,
        ).with_judge(attacked.victim, judged.victim_digest, Conditions())
    return with_stored_budget(threat, attacked.spec)


def shape_files(folder: Path) -> tuple[Path, Path]:
    """Return the files of a result's clean and attacked shape, which differ for a point cloud."""
    if (folder / ATTACKED_CLOUD_FILE).exists():
        return folder / CLEAN_CLOUD_FILE, folder / ATTACKED_CLOUD_FILE
    return folder / CLEAN_FILE, folder / ATTACKED_FILE


def write_shapes(folder: Path, clean: Mesh, attacked: Mesh) -> None:
    """Write a result's two meshes as OBJ, or its two point clouds exactly."""
    if not clean.is_cloud:
        write_obj(folder / CLEAN_FILE, clean, make_folders=False)
        write_obj(folder / ATTACKED_FILE, attacked, make_folders=False)
        return
    for name, cloud in ((CLEAN_CLOUD_FILE, clean), (ATTACKED_CLOUD_FILE, attacked)):
        normals = {} if cloud.point_normals is None else {"normals": cloud.point_normals}
        write_npz(folder / name, {"points": cloud.vertices, **normals})


def read_shape(file: Path) -> Mesh:
    """Read one of the `shape_files`. Its axes are those of the result's `up`."""
    if file.suffix == ".obj":
        return read_mesh(file)
    with translate_read_errors(file), np.load(file) as archive:
        cloud = Mesh.from_points(archive["points"], archive.get("normals"))
        for table in (cloud.vertices, cloud.point_normals):
            if table is not None and table.shape != (len(cloud.vertices), 3):
                raise ValueError("an array has the wrong shape")
        if not (np.isfinite(cloud.vertices).all() and np.ptp(cloud.vertices, axis=0).any()):
            raise ValueError("the points are not finite, or all in one place")
    return cloud


def read_meshes(folder: Path) -> tuple[Mesh, Mesh]:
    """Read the clean and the attacked shape, and check that the result's arrays fit them.

    The meshes share their faces, unless the attacked one was reconstructed from points.
    Point clouds are of one size, unless the arrays hold `origins`.
    """
    files = shape_files(folder)
    clean, attacked = map(read_shape, files)
    arrays = read_arrays(folder)
    origins = arrays.origins
    if not clean.matches(attacked) and arrays.cloud is None and origins is None:
        parts = "points" if clean.is_cloud else "faces"
        cause = f"is damaged: {files[0].name} and {files[1].name} differ in their {parts}"
        raise InputError(folder, cause)
    origins_fit = origins is None or (
        len(origins) == len(attacked.vertices)
        and -1 <= origins.min() <= origins.max() < len(clean.vertices)
    )
    parents = arrays.parent_faces
    parents_fit = parents is None or (
        len(parents) == len(clean.faces) and ((parents >= 0) & (parents < len(parents))).all()
    )
    if not (origins_fit and parents_fit and arrays.fit(attacked)):
        raise InputError(folder / ARRAYS_FILE, "is damaged: it does not fit the shapes beside it")
    return clean, attacked


def read_curves(folder: Path) -> Curves:
    """Read the curves that the attack reported, such as its loss at each step."""
    file = folder / CURVES_FILE
    with translate_read_errors(file):
        names, *rows = csv.reader(io.StringIO(file.read_text("utf-8")))
        table = np.array(rows, np.float64).reshape(-1, len(names))
        curves = dict(zip(names, table.T, strict=True))
        return {"step": curves["step"], "round": curves["round"]} | curves


def read_arrays(folder: Path) -> ResultArrays:
    """Read a result's arrays. Pickled arrays are refused."""
    file = folder / ARRAYS_FILE
    with translate_read_errors(file), np.load(file) as archive:
        saved = {name: np.asarray(values) for name, values in archive.items()}
        return ResultArrays(
            select_prefixed(saved, "map_"),
            select_prefixed(saved, "path_"),
            saved["points"],
            saved["influence"],
            saved.get("cloud"),
            saved.get("searched"),
            origins=saved.get("origins"),
            parent_faces=saved.get("parent_faces"),
        )


def check_result(folder: Path) -> None:
    """Read every file of a result, and raise `InputError` for the first that is damaged."""
    for read in (read_result, read_meshes, read_curves):
        read(folder)


def is_intact(folder: Path) -> bool:
    """Return whether a result passes `check_result`. One from a newer release raises."""
    try:
        check_result(folder)
    except NewerFormatError:
        raise
    except InputError:
        return False
    return True


def select_prefixed(saved: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries whose keys start with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): saved[key] for key in saved if key.startswith(prefix)}


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write arrays atomically as an uncompressed `.npz` file, in a folder that exists."""
    with atomic_write(path, make_folders=False) as file:
        np.savez(file, allow_pickle=False, **arrays)


def write_result(folder: Path, result: StoredResult) -> None:
    """Write `result.json` atomically."""
    with atomic_write(folder / RESULT_FILE, make_folders=False) as file:
        file.write(result.model_dump_json(indent=2).encode())


def write_curves(folder: Path, curves: Curves) -> None:
    """Write `curves.csv` atomically."""
    with atomic_write(folder / CURVES_FILE, make_folders=False) as file:
        table = np.column_stack(list(curves.values()))
        np.savetxt(file, table, "%.7g", ",", header=",".join(curves), comments="", encoding="utf-8")


def write_arrays(folder: Path, arrays: ResultArrays) -> None:
    """Write `arrays.npz` atomically."""
    optional = {
        "cloud": arrays.cloud,
        "searched": arrays.searched,
        "origins": arrays.origins,
        "parent_faces": arrays.parent_faces,
    }
    write_npz(
        folder / ARRAYS_FILE,
        {f"map_{name}": values for name, values in arrays.maps.items()}
        | {f"path_{name}": values for name, values in arrays.paths.items()}
        | {"points": arrays.points, "influence": arrays.influence}
        | {name: values for name, values in optional.items() if values is not None},
    )


@contextmanager
def atomic_result_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder that is renamed to `folder` if the block ends without error.

    A damaged result in `folder` is kept until then, because it may be impossible to make again.
    """
    unfinished = folder.parent.with_name("unfinished")
    make_run_subfolder(unfinished)
    draft = Path(tempfile.mkdtemp(dir=unfinished))
    try:
        yield draft
        folder.parent.mkdir(exist_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
        sync(folder.parent)  # The database is about to record that this result exists.
    finally:
        shutil.rmtree(draft, ignore_errors=True)
