from functools import reduce

import igl
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from meshwb.core.attacks.iso.barriers import ContactBarrier, ThicknessBarrier
from meshwb.core.attacks.iso.handles import handle_weights
from meshwb.core.evaluation.distortion import chamfer
from meshwb.core.mesh.batch import weighted_mean
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.ops import gauss_newton
from meshwb.core.ops.bvh import BVH
from meshwb.core.ops.chamfer import ClosestPoints
from meshwb.core.ops.curvature import angle_deficits, dihedral_angles
from meshwb.core.ops.penetrations import find_penetrations
from meshwb.core.ops.self_intersections import find_self_intersections
from meshwb.core.ops.surface_queries import SurfaceQueries
from meshwb.core.repair.resolve_intersections import resolve_intersections
from tests.toys import batch, box, joined, shaken, sphere, torus

TRIANGLE = Mesh(np.eye(3), [[0, 1, 2]])


@pytest.mark.parametrize("mesh", [torus(), box(1, 2, 0.01), TRIANGLE])
def test_closest_points_are_libigls_after_the_mesh_has_moved(mesh):
    moved, points = shaken(mesh, 0.1), np.random.default_rng(1).normal(size=(500, 3))
    faces, weights = BVH.from_mesh(mesh).closest_points(moved.vertices, points)
    feet = np.einsum("nk,nkx->nx", weights, moved.vertices[mesh.faces[faces]])
    expected = igl.point_mesh_squared_distance(points, moved.vertices, mesh.faces)[0]
    np.testing.assert_allclose(((feet - points) ** 2).sum(axis=1), expected, atol=1e-12)


@pytest.mark.parametrize("mesh", [torus(), TRIANGLE])
def test_guesses_change_nothing_and_a_tolerance_only_the_near_points(mesh):
    rng = np.random.default_rng(1)
    points = rng.normal(size=(500, 3))
    guesses = rng.integers(len(mesh.faces), size=500)
    exact = np.sqrt(igl.point_mesh_squared_distance(points, mesh.vertices, mesh.faces)[0])
    for tolerance in (0, np.median(exact)):
        faces, weights = BVH.from_mesh(mesh).closest_points(
            mesh.vertices, points, guesses, np.full(500, float(tolerance))
        )
        feet = np.einsum("nk,nkx->nx", weights, mesh.vertices[mesh.faces[faces]])
        found = np.linalg.norm(feet - points, axis=1)
        np.testing.assert_allclose(found.clip(tolerance), exact.clip(tolerance), atol=1e-9)


@pytest.mark.parametrize("mesh", [torus(), box(1, 2, 0.3), TRIANGLE])
def test_lines_meet_a_mesh_where_libigls_rays_do(mesh):
    points, directions = np.random.default_rng(1).normal(0, 0.5, (2, 500, 3))
    directions[:60] = np.tile([*np.eye(3), *-np.eye(3)], (10, 1))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    faces, weights = BVH.from_mesh(mesh).intersect_lines(mesh.vertices, points, directions, 0.0)
    ends = np.einsum("nk,nkx->nx", weights, mesh.vertices[mesh.faces[faces]])
    found = np.where(weights.any(axis=1), np.linalg.norm(ends - points, axis=1), np.nan)
    (tree := igl.AABB()).init(mesh.vertices, mesh.faces)
    rays = (
        tree.intersect_ray_first(mesh.vertices, mesh.faces, points, way * directions)
        for way in (1, -1)
    )
    np.testing.assert_allclose(found, np.fmin(*(lengths for _, lengths, _ in rays)), atol=1e-4)
    assert 20 < np.isnan(found).sum() < 480


def test_the_differentiable_chamfer_is_near_the_judges():
    clean, moved = sphere(3), sphere(3, (1.2, 1, 0.9))
    first, second, queries = batch(clean), batch(moved), SurfaceQueries.from_meshes(batch(clean))
    ours = ClosestPoints.from_meshes(second, first, queries).chamfer(second).item()
    assert ours == pytest.approx(chamfer(clean, moved), rel=0.02)


@pytest.mark.parametrize("threads", [1, 2])
def test_handles_can_turn_any_mesh_exactly(threads):
    meshes, turn = batch(torus(), box(1, 1, 1), TRIANGLE), Rotation.from_rotvec([0.3, 1, 0])
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        weights = handle_weights(meshes, 192)
    finally:
        torch.set_num_threads(before)
    shifts = meshes.vertices @ torch.tensor(turn.as_matrix()) + 1 - meshes.vertices
    fitted = weights @ torch.linalg.pinv(weights, rtol=1e-3) @ shifts
    torch.testing.assert_close(fitted, shifts, atol=1e-4, rtol=0)


def test_a_strut_tells_how_much_of_a_plate_is_crushed():
    plate = box(1, 1, 0.1)
    thickness_barrier = ThicknessBarrier.from_meshes(
        batch(plate), SurfaceQueries.from_meshes(batch(plate))
    )
    flat = np.abs(plate.area_vectors[:, 2]) > 0
    for thickness, lost in [(1, 0), (0.25, 0.75), (-1, 2)]:
        squeeze = thickness_barrier.squeeze(
            batch(plate.with_vertices(plate.vertices * [1, 1, thickness]))
        )[0]
        assert squeeze[flat].tolist() == pytest.approx([lost] * 4)
        assert (squeeze[~flat] <= 0).all() or thickness < 0


def test_a_contact_pulls_back_a_vertex_that_has_passed_through_a_far_sheet():
    ball, slab = sphere(2, (0.3, 0.3, 0.3)), box(4, 4, 1)
    clean = joined(ball.with_vertices(ball.vertices + np.array([0.3, 0.1, 1.3])), slab)
    tip, queries = (
        clean.vertices[: len(ball.vertices), 2].argmin(),
        SurfaceQueries.from_meshes(batch(clean)),
    )
    floor = slab.vertices[:, 2].max()
    for height, lost in [(0.2, 0), (0.03, 0.25), (0.01, 0.75), (-0.02, 1.5)]:
        vertices = clean.vertices.copy()
        vertices[: len(ball.vertices), 2] += floor + height - clean.vertices[tip, 2]
        moved = batch(clean.with_vertices(vertices))
        squeeze = ContactBarrier.from_meshes(moved, batch(clean), queries).squeeze(moved)
        assert squeeze[0, tip].item() == pytest.approx(lost)


@pytest.mark.parametrize("term", ["stretch", "bend", "thickness", "contact", "curvature"])
def test_stiffness_gives_the_cost_of_a_small_move_of_the_handles_or_of_one_vertex(term):
    thin = 0.015 if term == "contact" else 0.12
    meshes = [shaken(sphere(2, (1, 1, thin)), 0.001), shaken(sphere(1, (1, thin, 1)), 0.001)]
    clean, queries = batch(*meshes), SurfaceQueries.from_meshes(batch(*meshes))
    topology, handles = clean.topology, handle_weights(clean, 20)
    thickness_barrier, contacts = (
        ThicknessBarrier.from_meshes(clean, queries),
        ContactBarrier.from_meshes(clean, clean, queries),
    )
    measure, weights, residuals = {
        "stretch": (
            lambda moved: moved.side_lengths / clean.side_lengths,
            topology.side_share,
            gauss_newton.stretch_residuals(clean),
        ),
        "bend": (
            dihedral_angles,
            topology.hinge_mask,
            gauss_newton.bend_residuals(clean, topology.hinge_mask),
        ),
        "thickness": (
            thickness_barrier.squeeze,
            topology.face_mask,
            thickness_barrier.residuals(clean, torch.ones(1)),
        ),
        "contact": (
            lambda moved: contacts.squeeze(_facing_as(clean, moved)),
            topology.vertex_mask,
            contacts.residuals(clean, torch.ones(1)),
        ),
        "curvature": (angle_deficits, topology.vertex_mask, None),
    }[term]
    if residuals:
        hessian, blocks = (
            residuals.handle_hessian(handles),
            residuals.diagonal_blocks(handles.shape[1]),
        )
    else:
        hessian, blocks = (
            gauss_newton.curvature_hessian(clean, handles),
            gauss_newton.curvature_blocks(clean),
        )

    def cost(shifts):
        change = measure(clean.with_vertices(clean.vertices + shifts)) - measure(clean)
        return weighted_mean(change**2, weights)

    moves = 1e-7 * torch.randn(2, 3, 20, generator=torch.Generator().manual_seed(0)).double()
    predicted = torch.einsum("bi,bij,bj->b", moves.flatten(1), hessian, moves.flatten(1))
    assert (predicted / cost((moves @ handles.mT).mT)).tolist() == pytest.approx([1, 1], 1e-3)

    shifts = torch.zeros_like(clean.vertices)
    shifts[:, 30] = move = moves[..., 0]
    predicted = torch.einsum("bi,bij,bj->b", move, blocks[..., 30], move)
    assert (predicted / cost(shifts)).tolist() == pytest.approx([1, 1], 1e-3)


def _facing_as(clean, moved):
    vars(moved)["normals"] = clean.normals
    return moved


def test_untangling_is_local_and_complete():
    clean = sphere(4, (1, 1, 0.05))
    shift = 0.2 * np.sin(2 * clean.vertices[:, [1, 2, 0]])
    shift[clean.vertices[:, 2].argmax(), 2] -= 0.15
    moved = clean.with_vertices(clean.vertices + shift)
    assert len(find_self_intersections(moved))
    mended = resolve_intersections(clean, moved)
    assert not len(find_self_intersections(mended))
    far = np.linalg.norm(clean.vertices, axis=1) > 0.6
    np.testing.assert_allclose(mended.vertices[far], moved.vertices[far], atol=1e-4)


def test_a_tangle_that_no_patch_repairs_keeps_its_affine_part():
    clean = reduce(joined, (sphere(2, (size,) * 3) for size in (1, 0.99, 0.98, 0.97)))
    flattened = clean.with_vertices(clean.vertices * [1, 1, 0.2])
    mended = resolve_intersections(clean, shaken(flattened, 0.3))
    assert not len(find_self_intersections(mended))
    linear_part = np.linalg.lstsq(clean.vertices, mended.vertices)[0]
    np.testing.assert_allclose(linear_part, np.diag([1, 1, 0.2]), atol=0.1)


@pytest.mark.parametrize("size", [0.05, 0.5, 5])
def test_untangling_adds_no_crossing_to_a_mesh_that_had_some(size):
    clean = joined(sphere(), sphere().with_vertices(sphere().vertices + 0.7))
    mended = resolve_intersections(clean, shaken(clean, size))
    assert not len(find_penetrations(clean, mended, BVH.from_mesh(clean)))
