"""The parts of a step of the default `iso`, against known answers."""

from dataclasses import replace

import pytest
import torch

from meshwb.core.attacks.iso.area_gradient import AreaGradient
from meshwb.core.attacks.iso.handles import HandleField
from meshwb.core.attacks.iso.lagrangian import HISTORY, HISTORY_WEIGHT, SecantPreconditioner
from meshwb.core.attacks.iso.margin import ZScoreMargin, make_criterion
from meshwb.core.attacks.task import Task
from meshwb.core.evaluation.case import Case
from meshwb.core.mesh.batch import MeshBatch, gather, weighted_mean
from tests.toys import CPU, longest_axis, sphere

EGG = sphere(3, (1, 0.8, 0.6))


def gradient_of_mean_score(meshes, through_areas):
    """Differentiate the mean over the surface of a smooth function of position."""
    meshes = meshes.with_vertices(meshes.vertices.detach().requires_grad_())
    x, y, z = gather(meshes.vertices.mT, meshes.topology.faces).mean(2).unbind(1)
    areas = meshes.face_areas if through_areas else meshes.face_areas.detach()
    mean = weighted_mean((2 * x).sin() + y * z, areas)
    return torch.autograd.grad(mean.sum(), meshes.vertices)[0]


def test_the_area_term_completes_the_gradient_of_a_mean_over_the_surface():
    meshes = MeshBatch.from_meshes([EGG, sphere(2, (0.7, 1, 0.8))], CPU)
    field = HandleField.from_meshes(meshes, 64)
    partial = gradient_of_mean_score(meshes, through_areas=False)
    whole = gradient_of_mean_score(meshes, through_areas=True)
    term = AreaGradient(meshes, field)(meshes, partial)

    error = (partial + term - whole).norm(dim=(1, 2))
    assert (error < 0.1 * (partial - whole).norm(dim=(1, 2))).all()


def test_the_secant_preconditioner_inverts_the_hessian_with_the_latest_changes_added():
    generator = torch.Generator().manual_seed(0)
    factor = torch.randn(20, 40, generator=generator, dtype=torch.float64)
    hessian = factor @ factor.T / 40
    gradients = torch.randn(HISTORY + 4, 20, generator=generator, dtype=torch.float64)
    preconditioner = SecantPreconditioner(hessian.inverse()[None])
    for gradient in gradients:
        preconditioner.record(torch.stack([gradient[None], (gradient @ hessian.inverse())[None]]))

    plain, damped = preconditioner(torch.eye(20, dtype=torch.float64)[None])
    changes = gradients.diff(dim=0)[-HISTORY:]
    torch.testing.assert_close(plain[0], hessian.inverse())
    expected = (hessian + HISTORY_WEIGHT * changes.T @ changes).inverse()
    torch.testing.assert_close(damped[0], expected)


@pytest.mark.parametrize(
    "mean, draws",
    [
        (-3, ZScoreMargin.MIN_CHECK_DRAWS),
        (3, ZScoreMargin.CHECK_DRAWS),
        (9, ZScoreMargin.MIN_CHECK_DRAWS),
    ],
)
def test_the_safety_test_takes_all_its_draws_only_when_in_doubt(mean, draws):
    calls = []

    def network(clouds, exact):
        calls.append(len(clouds))
        logits = torch.zeros(len(clouds), 3)
        logits[:, 2] = mean + (-1.0) ** torch.arange(len(clouds))
        return logits

    task = Task.from_cases(replace(longest_axis(), network=network), [Case(EGG, 0, 2, 0)])
    safety = make_criterion(task).measure_safety(task, task.batch, needed=3)
    assert sum(calls) == draws
    assert safety.item() == pytest.approx(mean, rel=0.05)
