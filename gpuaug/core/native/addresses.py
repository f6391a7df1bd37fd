"""Accesses by address, unaligned and to several bytes at once, which numba needs LLVM IR for."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, types, void

from gpuaug.core.native.decorators import Bytes, address, inlined, intrinsic

RUN = 64  # The bytes that `copy_run` takes at once.

_I64 = ir.IntType(64)
_RUN = ir.VectorType(ir.IntType(8), RUN)


@inlined
def load(data: Bytes, at: int) -> int:
    """Eight bytes, big-endian."""
    return int(_load(_checked(data, at, 8)))


@inlined
def store(data: Bytes, at: int, word: int) -> None:
    _store(_checked(data, at, 8), word)


@inlined
def copy_run(data: Bytes, start: int, out: Bytes, at: int) -> int:
    """Copy RUN bytes, and return how many of them come before the first 0xFF."""
    return int(_copy_run(_checked(data, start, RUN), _checked(out, at, RUN)))


@inlined
def _checked(data: Bytes, at: int, count: int) -> int:
    """The address of data[at]. The two reads are optimized away, unless numba checks bounds."""
    _ = data[np.uint64(at)], data[np.uint64(at + count - 1)]
    return address(data) + at


@intrinsic
def pointer(_: Any, at: Any) -> Any:
    """An address, as `numba.carray` takes it."""

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.voidptr(at), write


@intrinsic
def _load(_: Any, at: Any) -> Any:
    def write(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.bswap(code.load(code.inttoptr(arguments[0], _I64.as_pointer()), align=1))

    return int64(int64), write


@intrinsic
def _store(_: Any, at: Any, word: Any) -> Any:
    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        at, word = arguments
        code.store(code.bswap(word), code.inttoptr(at, _I64.as_pointer()), align=1)

    return void(int64, int64), write


@intrinsic
def _copy_run(_: Any, source: Any, out: Any) -> Any:
    def write(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        source, out = (code.inttoptr(at, _RUN.as_pointer()) for at in arguments)
        run = code.load(source, align=1)
        code.store(run, out, align=1)
        found = code.bitcast(code.icmp_signed("==", run, _RUN(-1)), _I64)
        return code.cttz(found, ir.IntType(1)(0))

    return int64(int64, int64), write
