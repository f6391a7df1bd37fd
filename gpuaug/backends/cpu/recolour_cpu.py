"""Runs a `PixelProgram` on one image, by calling the machine code of its operations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.backends.cpu.intrinsics import address_of, call_operation
from gpuaug.core.geometry import record_type
from gpuaug.core.native import helper
from gpuaug.core.step import Floats, Operation, Planes

_COMPILED = record_type("address", "down", "across")  # An operation's machine code, and its radii.

Compiled = NDArray[Any]


def compile_operations(operations: Sequence[Operation]) -> Compiled:
    """For `recolour`, and valid in this process only."""
    rows = [(address_of(each.on_cpu), *each.radii) for each in operations]
    return np.array(rows, _COMPILED)


@helper
def recolour(planes: Planes, operations: Compiled, pairs: Floats) -> None:
    for substep in range(len(pairs) // 2):
        code = int(pairs[2 * substep])
        amount = pairs[2 * substep + 1]
        if not 0 <= code <= len(operations):
            raise IndexError("The table names an operation that the program lacks.")
        if code:
            operation = operations[code - 1]
            call_operation(operation.address, planes, amount, (operation.down, operation.across))
