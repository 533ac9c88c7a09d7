"""The one way that loops are compiled: with numba, once for each installation."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and release the GIL while running."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
