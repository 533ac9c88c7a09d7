import pytest
import torch

from meshwb.models.training.point_task import augment
from meshwb.models.training.rotations import rotate_randomly


@pytest.mark.parametrize("turn", ["up", "any"])
def test_points_and_normals_share_one_rotation_that_differs_between_shapes(turn):
    torch.manual_seed(0)
    points = torch.randn(1, 20, 3).expand(64, -1, -1)
    turned, normals = rotate_randomly(torch.cat([points, 2 * points], 2), turn).split(3, dim=2)
    torch.testing.assert_close(normals, 2 * turned)
    torch.testing.assert_close(turned @ turned.mT, points @ points.mT)
    assert turned[..., :2].mean(0).abs().max() < 1
    assert torch.allclose(turned[..., 2], points[..., 2], atol=1e-5) == (turn == "up")


@pytest.mark.parametrize("turn, keeps_direction", [("none", True), ("up", False)])
def test_clouds_are_turned_only_when_asked(turn, keeps_direction):
    torch.manual_seed(0)
    rods = torch.randn(32, 50, 3) * torch.tensor([1, 0.01, 0.01])
    assert bool(augment(rods, turn=turn)[..., 1].abs().max() < 0.1) == keeps_direction
