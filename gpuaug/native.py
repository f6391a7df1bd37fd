"""The decorator for loops that are compiled to machine code."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numba.extending

F = TypeVar("F", bound=Callable[..., Any])


def native(function: F) -> F:
    """Compile on first call, keep the result on disk, and run without the GIL."""
    try:
        return cast(F, numba.njit(nogil=True, cache=True)(function))
    except RuntimeError:  # Neither the package nor the home folder is writable.
        return cast(F, numba.njit(nogil=True)(function))


def helper(function: F) -> F:
    """For what only native code calls. It counts no references, so it may not allocate."""
    return cast(F, numba.extending.register_jitable(_nrt=False)(function))


def inlined(function: F) -> F:
    """A helper in a hot loop, where a call would cost more than the work."""
    return cast(F, numba.extending.register_jitable(_nrt=False, forceinline=True)(function))
