"""The geometry that stays on a GPU gives the answers of the host's BVH and of libigl."""

import numpy as np
import pytest
import torch

from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops import broad_phase
from meshwb.core.ops.device_intersections import find_batch_self_intersections, find_faces_in_doubt
from meshwb.core.ops.self_intersections import find_self_intersections
from meshwb.core.ops.surface_queries import SurfaceQueries
from meshwb.core.repair.resolve_intersections import (
    resolve_batch_intersections,
    resolve_intersections,
)
from tests.devices.marks import off_the_cpu
from tests.toys import box, shaken, sphere, torus

pytestmark = off_the_cpu
SLIVERS = Mesh([[0, 0, 0], [1, 0, 0], [0.5, 0, 0], [0, 1, 0]], [[0, 1, 2], [0, 1, 3], [3, 3, 3]])
SURFACES = [shaken(torus(), 0.01), box(1, 2, 0.01), sphere(1), SLIVERS]


@pytest.fixture(params=["whole", "in parts"])
def _chunks(request, monkeypatch):
    if request.param == "in parts":
        monkeypatch.setattr(broad_phase, "MAX_COMPARISONS", 200_000)
        monkeypatch.setattr(broad_phase, "MAX_PAIRS", 3000)


def random_vectors(seed):
    return torch.randn(len(SURFACES), 300, 3, generator=torch.Generator().manual_seed(seed))


def on_both(device, query):
    """Return what `query` finds on the CPU and on the device: positions, and which have a hit."""
    for each in "cpu", device:
        surface = MeshBatch.from_meshes(SURFACES, torch.device(each))
        found = query(SurfaceQueries.from_meshes(surface), surface, each)
        yield found.positions(surface).cpu(), found.weights.any(1).cpu()


@pytest.mark.usefixtures("_chunks")
def test_closest_points_are_as_close_as_the_hosts(device):
    points = 0.6 * random_vectors(0)
    (host, _), (found, has_point) = on_both(
        device, lambda queries, surface, at: queries.closest_points(surface, points.to(at))
    )
    assert has_point.all()
    torch.testing.assert_close((found - points).norm(dim=2), (host - points).norm(dim=2))


@pytest.mark.usefixtures("_chunks")
def test_lines_hit_where_they_do_on_the_host(device):
    points = 0.6 * random_vectors(0)
    directions = torch.nn.functional.normalize(random_vectors(1), dim=2)

    def query(queries, surface, at):
        return queries.intersect_lines(surface, points.to(at), directions.to(at), 0.1)

    (host, host_hits), (found, hits) = on_both(device, query)
    assert 0.1 < host_hits.float().mean() < 0.9
    assert hits.equal(host_hits)
    torch.testing.assert_close(found, host)


@pytest.mark.usefixtures("_chunks")
def test_self_intersections_are_those_of_the_exact_test(device):
    corners = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0.4, 0.4, 0], [0.9, 0.3, 0]]
    flat = [Mesh(corners, [[0, 1, 2], other]) for other in ([1, 0, 3], [0, 1, 3], [0, 3, 4])]
    shaking = [shaken(sphere(2, (1, 1, 0.1)), size) for size in (0, 0.01, 0.04, 0.2)]
    meshes = [*SURFACES, *flat, *shaking]
    expected = list(map(find_self_intersections, meshes))
    assert 4 <= sum(len(pairs) > 0 for pairs in expected) <= len(meshes) - 4
    batch = MeshBatch.from_meshes(meshes, torch.device(device))
    for found, pairs in zip(find_batch_self_intersections(meshes, batch), expected, strict=True):
        np.testing.assert_array_equal(found, pairs)


def test_no_face_of_a_sound_mesh_is_left_to_the_host(device):
    meshes = [shaken(torus(), 0.005), shaken(sphere(2, (1, 1, 0.1)), 0.001)]
    batch = MeshBatch.from_meshes(meshes, torch.device(device), torch.float64)
    assert not find_faces_in_doubt(batch).any()


def test_intersections_are_resolved_as_on_the_host(device):
    cleans = [sphere(2, (1, 1, 0.1)), torus()]
    moved = [shaken(cleans[0], 0.04), shaken(cleans[1], 0.001)]
    batch = MeshBatch.from_meshes(cleans, torch.device(device))
    repaired, untouched = resolve_batch_intersections(cleans, moved, batch)
    assert untouched is moved[1]
    assert repaired.digest == resolve_intersections(cleans[0], moved[0]).digest != moved[0].digest
