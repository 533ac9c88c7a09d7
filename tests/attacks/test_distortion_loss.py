"""The handle field, the distortion loss and its preconditioner work without the `iso` attack."""

from dataclasses import replace

import pytest
import torch

from meshwb.core.attacks.iso.barriers import ThicknessBarrier
from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.iso.loss import DistortionLoss, DistortionWeights
from meshwb.core.attacks.iso.preconditioner import handle_preconditioner
from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.ops.surface_queries import SurfaceQueries
from tests.toys import sphere

EGG = sphere(2, (1, 0.8, 0.6))
WEIGHTS = DistortionWeights(chamfer=700, curvature=750, stretch=50, bend=16, squeeze=100, shift=1)


@pytest.fixture
def loss():
    clean = MeshBatch.from_meshes([EGG], torch.device("cpu"))
    queries = SurfaceQueries.from_meshes(clean)
    return DistortionLoss(clean, queries, WEIGHTS, ThicknessBarrier.from_meshes(clean, queries))


def terms_at(loss, shifts):
    meshes = loss.clean.with_vertices(loss.clean.vertices + shifts)
    loss.update_correspondences(meshes)
    return loss.terms(meshes)


def test_the_clean_mesh_has_no_loss_and_scaling_only_stretches(loss):
    assert loss.total(terms_at(loss, 0)).item() == pytest.approx(0, abs=1e-6)
    terms = terms_at(loss, 0.1 * loss.clean.vertices)
    assert terms["stretch"].item() == pytest.approx(0.1**2, rel=1e-3)
    assert max(terms[name].item() for name in ("curvature", "bend", "squeeze")) < 1e-8


def test_the_handle_gradient_is_the_chain_rule(loss):
    field = HandleField.from_meshes(loss.clean, 16)
    handle_shifts = field.zero_shifts().requires_grad_()
    gradient = loss.clean.vertices.sin()
    (field.vertex_shifts(handle_shifts) * gradient).sum().backward()
    torch.testing.assert_close(field.handle_gradient(gradient), handle_shifts.grad)


def test_a_preconditioned_step_gains_as_much_with_less_distortion(loss):
    weights = replace(WEIGHTS, chamfer=0)  # The Hessian discounts Chamfer on purpose.
    loss = DistortionLoss(loss.clean, loss.queries, weights, loss.thickness)
    field = HandleField.from_meshes(loss.clean, 24)
    gradient = torch.zeros_like(loss.clean.vertices)
    gradient[0, 0] = loss.clean.vertices[0, 0]  # The objective pulls one vertex outward.
    plain = field.handle_gradient(gradient)
    preconditioned = (plain.flatten(1) @ handle_preconditioner(loss, field)).view_as(plain)

    def distortion(direction):
        shifts = field.vertex_shifts(direction)
        return loss.total(terms_at(loss, 0.02 * shifts / (shifts * gradient).sum())).item()

    assert distortion(preconditioned) < 0.5 * distortion(plain)
