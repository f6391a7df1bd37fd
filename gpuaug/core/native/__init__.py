"""Native code: compiling loops with numba and keeping them, and access to memory and files."""

import builtins
import gc
import importlib
from types import BuiltinFunctionType
from typing import Any


def import_numba() -> None:
    """Import numba, also in a script that has replaced `print`.

    Distributed training scripts do that to silence all ranks but one. numba looks `print` up by
    its module and name as it is imported, and fails on a replacement.
    """
    theirs = builtins.print
    builtins.print = theirs if _is_own_print(theirs) else _own_print()
    try:
        importlib.import_module("numba")
    finally:
        builtins.print = theirs


def _own_print() -> Any:
    """Find the real `print`. The interpreter keeps it alive, but gives no way to ask for it."""
    return next(filter(_is_own_print, gc.get_objects()), builtins.print)


def _is_own_print(value: object) -> bool:
    # Unlike isinstance, `type` runs no code of the object's.
    return type(value) is BuiltinFunctionType and repr(value) == "<built-in function print>"
