"""The CPU backend's LLVM IR: a vector dot product, and a call to native code by its address."""

from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core.cgutils import alloca_once_value, for_range

from gpuaug.core.native import intrinsic

GROUP = 4  # `dot` takes taps four at a time.

# Neighbouring lanes get one channel of two taps, which one instruction multiplies and adds. Lane 16
# is a zero.
_PAIRS = [0, 3, 1, 4, 2, 5, 16, 16, 6, 9, 7, 10, 8, 11, 16, 16]
# Of two rows' sums end to end, the lanes that hold a group's first two taps, and its last two.
_FIRST_TAPS = [0, 1, 2, 3, 8, 9, 10, 11]
_LAST_TAPS = [4, 5, 6, 7, 12, 13, 14, 15]

_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_EIGHT = ir.VectorType(_I32, 8)
_SIXTEEN = ir.VectorType(_I32, 16)

# Of an `Operation`'s CPU code: planes, amount and radii.
_OPERATION = numba.float32[:, :, ::1], numba.float32, numba.types.UniTuple(numba.int64, 2)


@intrinsic
def dot(
    _: Any, source: Any, below: Any, weights: Any, groups: Any, shift: Any, target: Any, pitch: Any
) -> Any:
    """Filter one RGB pixel and the one under it, in portable vectors, which numba cannot express.

    `source`, `weights` and `target` are addresses. `below` and `pitch` are the bytes from row to
    row in the source and in the target. A sum is rounded to `shift` fewer bits, and clamped.
    """

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        source, below, weights, groups, shift, target, pitch = arguments

        def load(start: Any, index: Any, step: int, lane: Any) -> Any:
            at = code.add(start, code.mul(index, _I64(step)))
            return code.load(code.inttoptr(at, ir.VectorType(lane, 16).as_pointer()), align=1)

        def pick(lanes: list[int], values: Any, more: Any = None) -> Any:
            more = values.type(None) if more is None else more
            return code.shuffle_vector(values, more, ir.VectorType(_I32, len(lanes))(lanes))

        totals = [alloca_once_value(code, _EIGHT(None)) for _ in range(2)]
        with for_range(code, groups) as loop:
            factors = code.sext(load(weights, loop.index, 32, _I16), _SIXTEEN)
            for total, line in zip(totals, (source, code.add(source, below)), strict=True):
                levels = pick(_PAIRS, load(line, loop.index, 3 * GROUP, _I8))
                products = code.mul(code.zext(levels, _SIXTEEN), factors)
                even = pick(list(range(0, 16, 2)), products)
                odd = pick(list(range(1, 16, 2)), products)
                code.store(code.add(code.load(total), code.add(even, odd)), total)
        upper, lower = map(code.load, totals)
        value = code.add(pick(_FIRST_TAPS, upper, lower), pick(_LAST_TAPS, upper, lower))
        shift = pick([0] * 8, code.insert_element(_EIGHT(None), code.trunc(shift, _I32), _I32(0)))
        half = code.lshr(code.shl(_EIGHT(1), shift), _EIGHT(1))
        value = code.ashr(code.add(value, half), shift)
        for test, limit in ("<", 0), (">", 255):
            value = code.select(code.icmp_signed(test, value, _EIGHT(limit)), _EIGHT(limit), value)
        words = code.bitcast(code.trunc(value, ir.VectorType(_I8, 8)), ir.VectorType(_I32, 2))
        for i, at in enumerate((target, code.add(target, pitch))):
            code.store(code.extract_element(words, _I32(i)), code.inttoptr(at, _I32.as_pointer()))

    return numba.void(source, below, weights, groups, shift, target, pitch), write


@cache
def address_of(on_cpu: Any) -> int:
    """Compile an `Operation`'s CPU code for `call_operation`. The cache keeps that code alive."""
    on_cpu.compile(_OPERATION)
    compiled = on_cpu.overloads[_OPERATION]
    if compiled.signature.return_type != numba.void:
        raise TypeError(f"{on_cpu.__name__} must change its planes in place, and return None.")
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_operation(_: Any, address: Any, planes: Any, amount: Any, radii: Any) -> Any:
    """Call what `address_of` compiled. An exception in it propagates.

    Passing the function itself would compile the caller anew for each set of operations.
    """

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        convention = context.call_conv
        kind = convention.get_function_type(numba.void, _OPERATION)
        function = code.inttoptr(arguments[0], kind.as_pointer())
        status, _ = convention.call_function(code, function, numba.void, _OPERATION, arguments[1:])
        with code.if_then(status.is_error, likely=False):
            convention.return_status_propagate(code, status)

    return numba.void(numba.int64, *_OPERATION), write
