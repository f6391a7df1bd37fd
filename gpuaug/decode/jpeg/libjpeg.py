"""Calls the libjpeg-turbo that Pillow brings, from native code.

Python's wrappers take the GIL back for every image, and offer no region decoding. The offsets here
are those of libjpeg's public structs on 64-bit machines, which are the same in all its versions.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64
from numpy.typing import NDArray
from PIL import _imaging

from gpuaug.core.geometry import Box
from gpuaug.core.native import Bytes, Integers, address, allocating, helper, intrinsic
from gpuaug.decode.pasting import Target, paste_row

CHROMA_MARGIN = 2  # Upsampled chroma looks this many pixels to each side.
MIN_WIDTH = 8  # libjpeg upsamples narrower images by another method.

_FUNCTIONS = """
    std_error CreateDecompress mem_src read_header start_decompress
    crop_scanline skip_scanlines read_scanlines destroy_decompress
"""
_STD_ERROR, _CREATE, _SOURCE, _HEADER, _START, _CROP, _SKIP, _READ, _DESTROY = range(9)

# A decoder is one block of memory. These are bytes from its start, where the functions' addresses
# lie: a jmp_buf, a jpeg_decompress_struct, a jpeg_error_mgr, and arguments passed by pointer.
Decoder = NDArray[np.int32]
_JUMP, _INFO, _ERRORS, _ARGUMENTS, _BYTES = 128, 1024, 3072, 4080, 4096
_ERROR_EXIT, _OUTPUT_MESSAGE, _FIRST_PARAMETER = _ERRORS, _ERRORS + 16, _ERRORS + 44
_WIDTH, _HEIGHT, _COLOURS, _NUMERATOR, _DENOMINATOR = (_INFO + n for n in (48, 52, 64, 68, 72))
_OUT_WIDTH, _OUT_HEIGHT, _OUT_CHANNELS = (_INFO + n for n in (136, 140, 148))
_RGB = 2
_FAILED = -1


@cache
def functions() -> Integers | None:
    """None where Pillow's libjpeg is not libjpeg-turbo, or is linked in out of reach."""
    try:
        # A library's handle also finds the symbols of the libraries that it needs.
        library = ctypes.CDLL(_imaging.__file__)
        found = [getattr(library, f"jpeg_{name}") for name in _FUNCTIONS.split()]
    except (OSError, AttributeError):
        return None
    addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in found]
    return np.array(addresses, np.int64) if ctypes.sizeof(ctypes.c_void_p) == 8 else None


@allocating
def _create(api: Integers) -> Decoder:
    """A decoder that stops at the first warning. It must be destroyed."""
    decoder = np.zeros(_BYTES // 4, np.int32)
    words, start = decoder.view(np.int64), address(decoder)
    for i in range(len(api)):
        words[i] = api[i]
    _guarded(start + _JUMP, api[_STD_ERROR], start + _ERRORS, 0, 0)
    words[_ERROR_EXIT // 8] = words[_OUTPUT_MESSAGE // 8] = _escape()
    words[_INFO // 8] = start + _ERRORS
    # libjpeg refuses a wrong version and then a wrong struct size, and each time says its own.
    _call(decoder, _CREATE, 0, 0)
    version = int(decoder[_FIRST_PARAMETER // 4])
    _call(decoder, _CREATE, version, 0)
    size = min(int(decoder[_FIRST_PARAMETER // 4]), _ERRORS - _INFO)
    if _call(decoder, _CREATE, version, size) == _FAILED:
        raise MemoryError("libjpeg cannot make a decoder.")
    return decoder


class Request(NamedTuple):
    height: int  # As the header has them.
    width: int
    reduction: int
    box: Box  # Measured on the image at 1/`reduction` size.
    all_columns: bool  # Progressive JPEGs need them: missing detail is filled in from neighbours.


@allocating
def read(api: Integers, jpeg: Bytes, request: Request, out: Bytes, target: Target) -> bool:
    """Decode a box. False if libjpeg has any complaint, down to the image's last row."""
    # A new decoder, since a used one would lend its tables to a JPEG that has none.
    decoder = _create(api)
    # Into an aligned line libjpeg writes past the processor's caches, and reading it back is slow.
    line = np.empty(3 * request.width + 64, np.uint8)[1:]
    done = _start(decoder, jpeg, request) and _rows(decoder, request, line, out, target)
    _call(decoder, _DESTROY, 0, 0)
    return done


@helper
def _start(decoder: Decoder, jpeg: Bytes, request: Request) -> bool:
    if _call(decoder, _SOURCE, address(jpeg), len(jpeg)) == _FAILED:
        return False
    if _call(decoder, _HEADER, 1, 0) != 1:
        return False
    if decoder[_HEIGHT // 4] != request.height or decoder[_WIDTH // 4] != request.width:
        return False
    decoder[_COLOURS // 4] = _RGB
    decoder[_NUMERATOR // 4], decoder[_DENOMINATOR // 4] = 1, request.reduction
    return bool(_call(decoder, _START, 0, 0) != _FAILED and decoder[_OUT_CHANNELS // 4] == 3)


@helper
def _rows(decoder: Decoder, request: Request, line: Bytes, out: Bytes, target: Target) -> bool:
    height, width = int(decoder[_OUT_HEIGHT // 4]), int(decoder[_OUT_WIDTH // 4])
    box, margin = request.box, width if request.all_columns else CHROMA_MARGIN
    if box.top + box.height > height or box.left + box.width > width or 3 * width > len(line):
        return False
    first, end = with_margin(box.left, box.width, margin, width)
    at, arguments = _ARGUMENTS // 4, address(decoder) + _ARGUMENTS
    decoder[at], decoder[at + 1] = first, end - first
    # This moves the first column left, to the start of its MCU.
    if _call(decoder, _CROP, arguments, arguments + 4) == _FAILED:
        return False
    if _call(decoder, _SKIP, box.top, 0) != box.top:
        return False
    decoder[at + 2], decoder[at + 3] = address(line), address(line) >> 32
    for row in range(box.height):
        if _call(decoder, _READ, arguments + 8, 1) != 1:
            return False
        paste_row(line, 3 * (box.left - decoder[at]), box.width, out, target, row)
    # A hole in the data shifts all that follows it, and shows only when the data runs out.
    between = height - 1 - box.top - box.height
    if between < 0:
        return True
    skipped = _call(decoder, _SKIP, between, 0)
    return skipped == between and _call(decoder, _READ, arguments + 8, 1) == 1


@helper
def with_margin(start: int, length: int, margin: int, size: int) -> tuple[int, int]:
    """The first pixel and the end of what must be decoded for a stretch to come out the same."""
    first = max(min(start - margin, size - MIN_WIDTH), 0)
    return first, min(max(start + length + margin, first + MIN_WIDTH), size)


@helper
def _call(decoder: Decoder, function: int, second: int, third: int) -> int:
    low, high = int(decoder[2 * function]) & 0xFFFFFFFF, int(decoder[2 * function + 1])
    start = address(decoder)
    return int(_guarded(start + _JUMP, high << 32 | low, start + _INFO, second, third))


# libjpeg's error handler must not return. So each call is made from a frame of its own that has
# called setjmp, and the handler jumps back to that, through no frames but libjpeg's.
_I32, _I64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def _guarded(_: Any, jump: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """The function's 32-bit result, or _FAILED."""

    def body(code: Any, jump: Any, function: Any, *arguments: Any) -> None:
        setjmp = _declare(code.module, "_setjmp", _I32, [_I64], "returns_twice")
        with code.if_then(code.icmp_signed("!=", code.call(setjmp, [jump]), _I32(0))):
            code.ret(_I64(_FAILED))
        callee = code.inttoptr(function, ir.FunctionType(_I32, [_I64] * 3).as_pointer())
        code.ret(code.zext(code.call(callee, arguments), _I64))

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.call(_define(code.module, "gpuaug_guarded", 5, body), arguments)

    return int64(*[int64] * 5), write


@intrinsic
def _escape(_: Any) -> Any:
    """The address of the handler."""

    def body(code: Any, info: Any) -> None:
        longjmp = _declare(code.module, "_longjmp", ir.VoidType(), [_I64, _I32], "noreturn")
        code.call(longjmp, [code.sub(info, _I64(_INFO - _JUMP)), _I32(1)])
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
