"""Runs a `PixelProgram` on one image, by calling the machine code of its operations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.backends.cpu.intrinsics import address_of, call_operation
from gpuaug.core.native.decorators import helper
from gpuaug.core.values.geometry import record_type
from gpuaug.core.values.step import Floats, PixelProgram, Planes
from gpuaug.core.values.warps import WARP_COLUMNS

# An operation's machine code, its radii, and whether it warps.
_COMPILED = record_type("address", "down", "across", "warps")

Compiled = tuple[NDArray[Any], int]  # A program's operations, and how many substeps it has.


def compile_program(program: PixelProgram) -> Compiled:
    """For `recolour`, and valid in this process only."""
    rows = [
        (address_of(each.on_cpu, each.warps), *each.radii, each.warps)
        for each in program.operations
    ]
    return np.array(rows, _COMPILED), len(program.substeps)


@helper
def recolour(planes: Planes, program: Compiled, drawn: Floats) -> None:
    """`drawn` is the image's row of the program's table."""
    operations, substeps = program
    for substep in range(substeps):
        code = int(drawn[2 * substep])
        amount = drawn[2 * substep + 1]
        if not 0 <= code <= len(operations):
            raise IndexError("The table names an operation that the program lacks.")
        if code:
            operation = operations[code - 1]
            radii = operation.down, operation.across
            if operation.warps:
                warp = drawn[int(amount) : int(amount) + WARP_COLUMNS]
                call_operation(operation.address, planes, warp, radii)
            else:
                call_operation(operation.address, planes, amount, radii)
