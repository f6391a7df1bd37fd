"""The decorator for loops that are compiled to machine code."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def native(function: F) -> F:
    """Compile on first call, keep the result on disk, and run without the GIL."""
    try:
        return cast(F, numba.njit(nogil=True, cache=True)(function))
    except RuntimeError:  # Neither the package nor the home folder is writable.
        return cast(F, numba.njit(nogil=True)(function))
