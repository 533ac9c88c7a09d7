"""The machine's limit for matrix products, which other benchmarks are set against."""

from collections.abc import Callable
from functools import cache

import torch
from torch.utils.benchmark import Timer
from torch.utils.flop_counter import FlopCounterMode

SIZE = 2048


@cache
def flops(device: torch.device) -> float:
    """Operations a second in a large float32 product, on as many threads as torch has."""
    matrix = torch.randn(SIZE, SIZE, device=device)
    timer = Timer("a @ a", globals={"a": matrix}, num_threads=torch.get_num_threads())
    return 2 * SIZE**3 / timer.blocked_autorange(min_run_time=1).median


def least_seconds(work: Callable[[], object], device: torch.device) -> float:
    """What the products of `work` would take at that rate."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        work()
    return counter.get_total_flops() / flops(device)
