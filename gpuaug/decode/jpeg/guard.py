"""Calls a function of libjpeg so that an error in it returns, which numba needs LLVM IR for.

libjpeg's error handler must not return. So each call is made from a frame of its own that has
called setjmp, and the handler jumps back to that, through no frames but libjpeg's.
"""

from typing import Any

from llvmlite import ir
from numba import int64

from gpuaug.core.native.decorators import intrinsic

FAILED = -1
# The jmp_buf begins this many bytes before the jpeg_decompress_struct, where the handler finds it.
JUMP_BYTES = 896
C_FUNCTIONS = ("_setjmp", "_longjmp")  # LLVM ends the process if one is missing.

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)


@intrinsic
def call(_: Any, jump: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Call the function at an address with three arguments. Its 32-bit result, or FAILED."""

    def body(code: Any, jump: Any, function: Any, *arguments: Any) -> None:
        setjmp = _declare(code.module, "_setjmp", _I32, [_I64], "returns_twice")
        with code.if_then(code.icmp_signed("!=", code.call(setjmp, [jump]), _I32(0))):
            code.ret(_I64(FAILED))
        callee = code.inttoptr(function, ir.FunctionType(_I32, [_I64] * 3).as_pointer())
        code.ret(code.zext(code.call(callee, arguments), _I64))

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.call(_define(code.module, "gpuaug_guarded", 5, body), arguments)

    return int64(*[int64] * 5), write


@intrinsic
def handler(_: Any) -> Any:
    """The address of the error handler, which makes the current `call` return FAILED."""

    def body(code: Any, info: Any) -> None:
        longjmp = _declare(code.module, "_longjmp", ir.VoidType(), [_I64, _I32], "noreturn")
        code.call(longjmp, [code.sub(info, _I64(JUMP_BYTES)), _I32(1)])
        code.unreachable()

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.ptrtoint(_define(code.module, "gpuaug_escape", 1, body), _I64)

    return int64(), write


def _declare(module: Any, name: str, result: Any, arguments: list[Any], attribute: str) -> Any:
    function = ir.Function(module, ir.FunctionType(result, arguments), name)
    function.attributes.add(attribute)
    return function


def _define(module: Any, name: str, arguments: int, body: Any) -> Any:
    function = _declare(module, name, _I64, [_I64] * arguments, "noinline")
    function.linkage = "internal"
    body(ir.IRBuilder(function.append_basic_block()), *function.args)
    return function
