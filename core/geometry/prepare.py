"""Making a mesh fit to attack."""

import numpy as np

from meshwb.core.geometry.crossings import crossing_pairs
from meshwb.core.geometry.mesh import Mesh
from meshwb.core.geometry.preparation import Health, Prepared, PrepareSettings
from meshwb.core.geometry.remesh import remesh


def prepare(mesh: Mesh, settings: PrepareSettings) -> Prepared:
    if settings.remesh == "never" or (mesh.watertight and not len(crossing_pairs(mesh))):
        return Prepared(mesh, (), False)
    return Prepared(remesh(mesh, settings.faces), ("remeshed",), True)


def health(mesh: Mesh) -> Health:
    x, y, z = np.ptp(mesh.vertices, axis=0).tolist()
    return Health(len(mesh.vertices), len(mesh.faces), mesh.area, mesh.watertight, 1, (x, y, z), ())
