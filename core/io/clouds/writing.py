"""Writing an attacked point cloud in the format of the file that it came from."""

import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from meshwb.core.errors import MeshwbError
from meshwb.core.io import limits
from meshwb.core.io.clouds.paths import CLOUD_SUFFIXES, HDF5_SUFFIXES, TABLE_SUFFIXES
from meshwb.core.io.clouds.validation import NORMAL_NAMES, join_columns, stack_points
from meshwb.core.io.formats import pcd, ply_points, xyz
from meshwb.core.io.user_files import read_bytes
from meshwb.core.mesh.mesh import Floats, Indices, Mesh

OUTPUT_SUFFIXES = (*CLOUD_SUFFIXES, ".ply")
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def output_suffix(source: Path) -> str:
    """Return the suffix of a cloud's output: its file's own, or `.npy` for one of a file's many."""
    return source.suffix.lower() if source.suffix.lower() in OUTPUT_SUFFIXES else ".npy"


def round_like(clean: Mesh, cloud: Mesh) -> Mesh:
    """Round an attacked cloud to float32 if `clean` was stored so. A mesh is returned as it is.

    The verdict is then on the very points that are saved. Whole numbers show no precision.
    """
    if cloud.is_cloud and _fits_float32(clean.vertices) and (clean.vertices % 1).any():
        return replace(cloud, vertices=cloud.vertices.astype(np.float32).astype(np.float64))
    return cloud


def _fits_float32(points: Floats) -> bool:
    return np.array_equal(points, points.astype(np.float32))


def encode_npy(cloud: Mesh, as_float32: bool | None = None) -> bytes:
    """Return an NPY file of a cloud's points (N, 3), by default in float32 if that is exact."""
    if as_float32 is None:
        as_float32 = _fits_float32(cloud.vertices)
    file = io.BytesIO()
    np.save(file, cloud.vertices.astype(np.float32 if as_float32 else np.float64))
    return file.getvalue()


def _was_float32(source: Path, clean: Mesh) -> bool | None:
    """Tell whether `clean` came from an NPY file in float32, or return None if it has no file."""
    with suppress(OSError, ValueError):
        stored = np.lib.format.open_memmap(source, "r").dtype
        return np.can_cast(stored, np.float32) and _fits_float32(clean.vertices)
    return None


def encode_like(source: Path, clean: Mesh, cloud: Mesh, origins: Indices | None = None) -> bytes:
    """Return a file of `cloud` in the format of `source`, from which `clean` was read.

    Text, PLY and PCD keep their other columns, if `source` still holds `clean`. `origins` (N,) has
    the clean point that each point came from. An added point, marked -1, takes the columns of the
    nearest clean one.
    """
    suffix = output_suffix(source)
    if suffix == ".npy":
        return encode_npy(cloud, _was_float32(source, clean))
    if suffix == ".npz" or suffix in HDF5_SUFFIXES:
        return _encode_arrays(cloud, suffix)
    rows = _find_source_rows(clean, cloud, origins)
    with suppress(OSError, MeshwbError):
        return _rewrite(read_bytes(source, limits.MAX_MESH_FILE_BYTES), suffix, clean, cloud, rows)
    return _encode_plain(cloud, suffix)


def _find_source_rows(clean: Mesh, cloud: Mesh, origins: Indices | None) -> Indices:
    rows = np.arange(len(cloud.vertices)) if origins is None else origins.copy()
    if (is_added := rows < 0).any():
        from scipy.spatial import KDTree  # Slow to import.

        rows[is_added] = KDTree(clean.vertices).query(cloud.vertices[is_added])[1]
    return rows


def _rewrite(data: bytes, suffix: str, clean: Mesh, cloud: Mesh, rows: Indices) -> bytes:
    def check_unchanged(points: Floats) -> None:
        if not np.array_equal(points[: len(clean.vertices)], clean.vertices):
            raise MeshwbError("the file has changed")

    if suffix in TABLE_SUFFIXES:
        table = xyz.read(data)
        check_unchanged(table.points)
        return xyz.write(table, rows, cloud.vertices, cloud.point_normals)
    codec = pcd if suffix == ".pcd" else ply_points
    records = codec.read(data)
    names = records.dtype.names or ()
    check_unchanged(stack_points(records))
    changed = dict(zip("xyz", cloud.vertices.T, strict=True))
    normal_names = next((each for each in NORMAL_NAMES if set(each) <= set(names)), None)
    if normal_names and cloud.point_normals is not None:
        changed |= zip(normal_names, cloud.point_normals.T, strict=True)
    columns = {name: records[name][rows] for name in names} | changed
    written: bytes = codec.write(join_columns(columns), data)
    return written


def _encode_plain(cloud: Mesh, suffix: str) -> bytes:
    """Return a text, PLY or PCD file of only the points and their normals."""
    table = cloud.vertices
    if cloud.point_normals is not None:
        table = np.hstack([table, cloud.point_normals])
    if suffix in TABLE_SUFFIXES:
        file = io.BytesIO()
        np.savetxt(file, table, "%.17g", _SEPARATORS.get(suffix, " "))
        return file.getvalue()
    names = [*"xyz", *NORMAL_NAMES[suffix == ".pcd"]][: table.shape[1]]
    records = join_columns(dict(zip(names, table.T, strict=True)))
    return pcd.write(records) if suffix == ".pcd" else ply_points.write(records)


def _encode_arrays(cloud: Mesh, suffix: str) -> bytes:
    arrays = {"points": cloud.vertices}
    if cloud.point_normals is not None:
        arrays["normals"] = cloud.point_normals
    file = io.BytesIO()
    if suffix == ".npz":
        np.savez(file, allow_pickle=False, **arrays)
    else:
        import h5py  # Slow to import.

        with h5py.File(file, "w") as hdf5:
            hdf5.update(arrays)
    return file.getvalue()
