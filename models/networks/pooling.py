"""A linear map followed by a maximum over points, differentiated through the winners alone."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from meshwb.models.networks.primitives import winners


def max_product(rows: Tensor, weight: Tensor, exact: bool) -> Tensor:
    """(G, N, K) rows, (C, K) weight -> (G, C): each channel's largest product in each group."""
    pooled: Tensor = _MaxProduct.apply(rows, weight, exact)
    return pooled


class _MaxProduct(torch.autograd.Function):
    """Keeps (G, C) indices in place of (G, N, C) products, and does 1/N of the work backwards."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, exact: bool) -> Tensor:
        values, chosen = winners(rows.detach(), weight.detach(), exact)
        ctx.size = rows.shape[1]
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight, chosen)
        return values

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None, None]:
        rows, weight, chosen = ctx.saved_tensors
        groups, channels = chosen.shape
        chosen = chosen + torch.arange(groups, device=chosen.device)[:, None] * ctx.size
        ordered, won = chosen.sort(dim=1, stable=True)
        starts = torch.searchsorted(
            ordered.flatten(), torch.arange(groups * ctx.size, device=chosen.device)
        )
        of_rows = functional.embedding_bag(
            won.flatten(),
            weight,
            starts,
            mode="sum",
            per_sample_weights=upstream.gather(1, won).flatten(),
        )
        return of_rows.view(groups, ctx.size, -1), None, None
