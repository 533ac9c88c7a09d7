"""Our Muon against torch's, whose products are always in bfloat16."""

import pytest
import torch

from meshwb.models.training.muon import MAX_BLOCK_ROWS, MOMENTUM, Muon, orthogonalise


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_steps_equal_those_of_torch(shape):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(shape, generator=generator)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    optimisers = (
        Muon([ours], weight_decay=0.05, lr=0.01),
        torch.optim.Muon(
            [theirs], lr=0.01, weight_decay=0.05, momentum=MOMENTUM, adjust_lr_fn="match_rms_adamw"
        ),
    )
    for _ in range(4):
        ours.grad = torch.randn(shape, generator=generator)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_each_block_of_a_large_matrix_is_orthogonalised():
    matrix = torch.randn(MAX_BLOCK_ROWS + 8, 600, generator=torch.Generator().manual_seed(0))
    for block in orthogonalise(matrix).float().split(MAX_BLOCK_ROWS):
        values = torch.linalg.svdvals(block)
        assert values.min() > 0.6 and values.max() < 1.25
