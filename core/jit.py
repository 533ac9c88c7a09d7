"""The decorator that compiles every numba kernel in meshwb."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

from meshwb.core.kernel_cache import KernelCache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Compile a function on first use, and keep its machine code in the user's cache folder.

    The kernel releases the GIL and divides by zero as NumPy does. `options` go to `numba.njit`.
    """
    # Unless `fastmath` is stated, numba takes it from whichever kernel calls this one first.
    defaults = {"nogil": True, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
    kernel = numba.njit(**defaults | options)(function)
    kernel._cache = KernelCache(kernel)
    return cast(Function, kernel)


def compiled_with(**options: Any) -> Callable[[Function], Function]:
    """Return the decorator `compiled` with further options for `numba.njit`."""
    return lambda function: compiled(function, **options)
