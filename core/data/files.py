"""Reading and writing mesh files."""

from pathlib import Path

from meshwb.core.data.atomic import atomic_write
from meshwb.core.errors import InputError
from meshwb.core.geometry.mesh import Mesh

MESH_SUFFIXES = (".obj", ".off", ".ply", ".stl", ".glb")


def read_mesh(path: Path) -> Mesh:
    import trimesh

    try:
        mesh = trimesh.load(path, force="mesh", process=False, maintain_order=True)
    except Exception as error:
        raise InputError(path, str(error)) from error
    if not len(mesh.faces):
        raise InputError(path, "no faces")
    return Mesh(mesh.vertices, mesh.faces)


def write_obj(path: Path, mesh: Mesh) -> None:
    """Write `mesh` atomically, with every coordinate's exact value."""
    with atomic_write(path) as file:
        for line, rows in (("v %r %r %r\n", mesh.vertices), ("f %d %d %d\n", mesh.faces + 1)):
            file.write((line * len(rows) % tuple(rows.ravel().tolist())).encode())
