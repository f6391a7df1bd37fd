"""The decorators for loops that are compiled to machine code, and what numba lacks for them.

Python calls what is `native` or `native_with_gil`. Only native code calls what is `allocating`,
a `helper` or `inlined`, and that is compiled into its callers.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numba.extending
import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native import compiling

F = TypeVar("F", bound=Callable[..., Any])

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]


def native(function: F) -> F:
    """Compile on first call, keep the result on disk, and run without the GIL."""
    return _compiled(function, nogil=True)


def native_with_gil(function: F) -> F:
    """Native code that keeps the GIL, because getting it back would take longer than the work."""
    return _compiled(function, nogil=False)


def _compiled(function: F, nogil: bool) -> F:
    jitted = compiling.jit(function, nogil=nogil, no_cfunc_wrapper=True, error_model="numpy")
    return cast(F, jitted)


def allocating(function: F) -> F:
    """A helper that makes arrays, and so must count references."""
    return _callable(function)


def helper(function: F) -> F:
    """A function for native code to call. It counts no references, so it may not allocate."""
    return _callable(function, _nrt=False)


def inlined(function: F) -> F:
    """A helper in a hot loop, where a call would cost more than the work."""
    return _callable(function, _nrt=False, forceinline=True)


def _callable(function: F, **options: bool) -> F:
    register = numba.extending.register_jitable(no_cfunc_wrapper=True, **options)
    return cast(F, register(function))


def intrinsic(function: Callable[..., Any]) -> Any:
    """Decorates a function that takes numba's types, and returns a signature and an IR writer."""
    return numba.extending.intrinsic(function)


def c_function(name: str, arguments: int) -> Any:
    """A function of the C library whose arguments and result fit 64-bit registers."""
    argument_types = [numba.int64] * arguments
    return numba.types.ExternalFunction(name, numba.int64(*argument_types))


_memmove = c_function("memmove", 3)


@inlined
def copy(source: Bytes, start: int, out: Bytes, at: int, count: int) -> int:
    """Copy bytes, and return where they end in `out`. numba's own slice copy goes one by one."""
    if min(start, at, count) < 0 or start + count > len(source) or at + count > len(out):
        raise IndexError("A copy reaches out of bounds.")
    _memmove(address(out) + at, address(source) + start, count)
    return at + count


@inlined
def address(array: NDArray[Any]) -> int:
    """The address of the array's first element."""
    return int(np.int64(array.ctypes.data))
