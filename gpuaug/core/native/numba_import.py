"""Imports numba, also in a script that has replaced `print`.

Distributed training scripts do that to silence all ranks but one. numba looks `print` up by its
module and name as it is imported, and fails on a replacement.
"""

import builtins
import gc
import importlib
from types import BuiltinFunctionType
from typing import Any


def import_numba() -> None:
    theirs = builtins.print
    builtins.print = theirs if _is_own_print(theirs) else _own_print()
    try:
        importlib.import_module("numba")
    finally:
        builtins.print = theirs


def _own_print() -> Any:
    """The interpreter keeps its first builtins alive, but gives no way to ask for them."""
    return next(filter(_is_own_print, gc.get_objects()), builtins.print)


def _is_own_print(value: object) -> bool:
    # Unlike isinstance, `type` runs no code of the object's.
    return type(value) is BuiltinFunctionType and repr(value) == "<built-in function print>"
