"""The CPU backend's LLVM IR: a vector dot product, a short copy, and a call by address."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core.cgutils import alloca_once_value, for_range, unpack_tuple

from gpuaug.core.native.decorators import intrinsic

PRECISION = 22  # Pillow's weights are in units of 2**-22, so that a sum of levels fits 32 bits.
LOW_BITS = 8  # Fast multiplications take 16 bits, so `dot` takes a weight in a low and a high part.
ROWS = 4  # How many rows `dot` filters at once.
LOAD = 16  # The bytes that `dot` reads for a pair of taps, of which it uses 6.

# Of two rows' loads end to end, neighbouring elements get one channel of both taps, which one
# instruction multiplies and adds. Element 32 is a zero.
_PAIRS = [0, 3, 1, 4, 2, 5, 32, 32, 16, 19, 17, 20, 18, 21, 32, 32]
# One vector sums rows 0 and 2, and the other 1 and 3, which is the cheapest order to pack.
_IN_ORDER = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]

_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_BYTES = ir.VectorType(_I8, LOAD)
_ONE = ir.VectorType(_I32, 1)
_EIGHT = ir.VectorType(_I32, 8)
_SIXTEEN = ir.VectorType(_I32, 16)

# The arguments of an `Operation`'s CPU code: pelements, amount and radii.
_OPERATION = numba.float32[:, :, ::1], numba.float32, numba.types.UniTuple(numba.int64, 2)
_WARP = _OPERATION[0], numba.float32[::1], _OPERATION[2]


@intrinsic
def dot(_: Any, lines: Any, left: Any, weights: Any, pairs: Any, target: Any, pitch: Any) -> Any:
    """Filter one RGB pixel in each of `ROWS` rows, in portable vectors, which numba cannot express.

    The taps start `left` bytes after the addresses in `lines`. At the address `weights`, each pair
    of taps has two low parts and two high ones. The rows at `target` are `pitch` bytes apart.
    """

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        lines, left, weights, pairs, target, pitch = arguments

        def pointer(start: Any, index: Any, step: Any, kind: Any) -> Any:
            return code.inttoptr(code.add(start, code.mul(index, step)), kind.as_pointer())

        def pick(elements: Sequence[int], values: Any, more: Any = None) -> Any:
            more = values.type(None) if more is None else more
            return code.shuffle_vector(
                values, more, ir.VectorType(_I32, len(elements))(list(elements))
            )

        def weigh(levels: Any, factors: Any) -> Any:
            factors = code.bitcast(pick([0] * 8, factors), ir.VectorType(_I16, 16))
            products = code.mul(code.zext(levels, _SIXTEEN), code.sext(factors, _SIXTEEN))
            return code.add(pick(range(0, 16, 2), products), pick(range(1, 16, 2), products))

        starts = [code.add(line, left) for line in unpack_tuple(code, lines)]
        totals = [alloca_once_value(code, _EIGHT(1 << PRECISION - 1)) for _ in range(ROWS // 2)]
        with for_range(code, pairs) as loop:
            low, high = (
                code.load(pointer(code.add(weights, _I64(at)), loop.index, _I64(8), _ONE), align=2)
                for at in (0, 4)
            )
            rows = [code.load(pointer(at, loop.index, _I64(6), _BYTES), align=1) for at in starts]
            for total, upper, lower in zip(totals, rows[:2], rows[2:], strict=True):
                levels = pick(_PAIRS, pick(range(2 * LOAD), upper, lower))
                coarse = code.shl(weigh(levels, high), _EIGHT(LOW_BITS))
                code.store(code.add(code.load(total), code.add(coarse, weigh(levels, low))), total)
        value = code.ashr(pick(_IN_ORDER, *map(code.load, totals)), _SIXTEEN(PRECISION))
        for test, limit in ("<", _SIXTEEN(0)), (">", _SIXTEEN(255)):
            value = code.select(code.icmp_signed(test, value, limit), limit, value)
        words = code.bitcast(code.trunc(value, _BYTES), ir.VectorType(_I32, ROWS))
        for row in range(ROWS):
            word = code.extract_element(words, _I32(row))
            code.store(word, pointer(target, _I64(row), pitch, _I32))

    return numba.void(lines, left, weights, pairs, target, pitch), write


@intrinsic
def move(_: Any, source: Any, target: Any, whole: Any) -> Any:
    """Copy from one address to another: `LOAD` bytes if `whole`, and otherwise one."""

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        with code.if_else(arguments[2]) as branches:
            for branch, kind in zip(branches, (_BYTES, _I8), strict=True):
                with branch:
                    old, new = (code.inttoptr(at, kind.as_pointer()) for at in arguments[:2])
                    code.store(code.load(old, align=1), new, align=1)

    return numba.void(numba.int64, numba.int64, numba.boolean), write


@cache
def address_of(on_cpu: Any, warps: bool) -> int:
    """Compile an `Operation`'s CPU code for `call_operation`. The cache keeps that code alive."""
    signature = _WARP if warps else _OPERATION
    on_cpu.compile(signature)
    compiled = on_cpu.overloads[signature]
    if compiled.signature.return_type != numba.void:
        raise TypeError(f"{on_cpu.__name__} must change its pelements in place, and return None.")
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_operation(_: Any, address: Any, pelements: Any, amount: Any, radii: Any) -> Any:
    """Call what `address_of` compiled. An exception in it propagates.

    Passing the function itself would compile the caller anew for each set of operations.
    """
    types = _WARP if isinstance(amount, numba.types.Array) else _OPERATION

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        convention = context.call_conv
        kind = convention.get_function_type(numba.void, types)
        function = code.inttoptr(arguments[0], kind.as_pointer())
        status, _ = convention.call_function(code, function, numba.void, types, arguments[1:])
        with code.if_then(status.is_error, likely=False):
            convention.return_status_propagate(code, status)

    return numba.void(numba.int64, *types), write
