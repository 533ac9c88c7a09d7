"""Host work on each mesh of a batch, on as many threads as torch has been given."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


def each(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """`list(map(function, *arguments))`, side by side wherever `function` releases the GIL."""
    if torch.get_num_threads() == 1:
        return list(map(function, *arguments))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, *arguments))
