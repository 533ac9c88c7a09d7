"""The Muon optimiser (Jordan and others, 2024), with its update scaled to match AdamW's.

`torch.optim.Muon` always multiplies in bfloat16. On a CPU that must emulate that type, its step
takes many times longer than the network's forward and backward passes.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from meshwb.models.ops.precision import has_bfloat16

MOMENTUM = 0.9
MAX_BLOCK_ROWS = 256
"""A larger matrix is orthogonalised in blocks of rows, since the cost grows with their square."""
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalised updates and decoupled weight decay, for matrices."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, lr: float = 0.001) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every matrix that has a gradient."""
        for group in self.param_groups:
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                state = self.state[matrix]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(matrix)
                momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - MOMENTUM)
                update = orthogonalise(matrix.grad.lerp(momentum, MOMENTUM))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-0.2 * math.sqrt(max(matrix.shape)) * group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """Move the singular values of a matrix (M, N) close to 1, and keep its singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    if has_bfloat16(matrix):
        matrix = matrix.bfloat16()
    return torch.cat([_newton_schulz(block) for block in matrix.split(MAX_BLOCK_ROWS)])


def _newton_schulz(block: Tensor) -> Tensor:
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    block = block / block.norm().clamp_min(1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = block @ block.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        block = torch.addmm(block, polynomial, block, beta=linear)
    return block
