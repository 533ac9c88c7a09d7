"""Choices made without autograd: the only code that differs from one device to another."""

import numpy as np
import torch
from torch import Tensor


def winners(rows: Tensor, weight: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
    """(G, N, K) rows, (C, K) weight -> each channel's largest product and its row, both (G, C)."""
    if not exact and torch.cpu._is_avx512_bf16_supported():
        scores = (weight.bfloat16() @ rows.bfloat16().mT).float()
    else:
        scores = weight @ rows.mT
    chosen = torch.from_numpy(np.argmax(scores.numpy(), axis=2))
    picked = rows[torch.arange(len(rows))[:, None], chosen]
    return (picked * weight).sum(2), chosen
