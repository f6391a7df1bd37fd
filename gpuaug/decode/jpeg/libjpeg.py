"""Calls the libjpeg-turbo that Pillow brings, from native code.

Python's wrappers take the GIL back for every image, and offer no region decoding. The offsets here
are those of libjpeg's public structs on 64-bit machines, which are the same in all its versions.

A library with other offsets must be refused, and must not crash the process. So `find` checks the
error manager's fields before any call that could fail, a decoder's field is set only if it holds
the default that belongs there, and no row is read unless the output has the size that was asked.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64
from numpy.typing import NDArray
from PIL import _imaging

from gpuaug.core.native.decorators import Bytes, Integers, address, allocating, helper, intrinsic
from gpuaug.core.values.geometry import Box
from gpuaug.decode.pasting import Destination, paste_row

_FAILED = -1
# The jmp_buf begins this many bytes before the jpeg_decompress_struct, where the handler finds it.
_JUMP_BYTES = 896
_C_FUNCTIONS = ("_setjmp", "_longjmp")  # LLVM ends the process if one is missing.

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)

CHROMA_MARGIN = 2  # Upsampled chroma looks this many pixels to each side.
MIN_WIDTH = 8  # libjpeg upsamples narrower images by another method.

# An `api` is an array of these functions' addresses.
FUNCTIONS = (
    "jpeg_std_error",
    "jpeg_CreateDecompress",
    "jpeg_mem_src",
    "jpeg_read_header",
    "jpeg_start_decompress",
    "jpeg_crop_scanline",
    "jpeg_skip_scanlines",
    "jpeg_read_scanlines",
    "jpeg_destroy_decompress",
)
_STD_ERROR, _CREATE, _SOURCE, _HEADER, _START, _CROP, _SKIP, _READ, _DESTROY = range(9)

# A decompressor is one block of memory. It begins with a copy of the `api`, and its other parts
# begin at these bytes.
Decompressor = NDArray[np.int32]
_JUMP = 128  # A jmp_buf.
_INFO = _JUMP + _JUMP_BYTES  # A jpeg_decompress_struct.
_ERRORS = 3072  # A jpeg_error_mgr.
_ARGUMENTS = 4080  # Those that are passed by pointer.
_BYTES = 4096

# The fields of the jpeg_decompress_struct, with libjpeg's names.
_ERR = _INFO
_IMAGE_WIDTH = _INFO + 48
_IMAGE_HEIGHT = _INFO + 52
_OUT_COLOR_SPACE = _INFO + 64
_SCALE_NUM = _INFO + 68
_SCALE_DENOM = _INFO + 72
_OUTPUT_WIDTH = _INFO + 136
_OUTPUT_HEIGHT = _INFO + 140
_OUTPUT_COMPONENTS = _INFO + 148
# Those of the jpeg_error_mgr, which begins with five functions.
_ERROR_EXIT = _ERRORS
_OUTPUT_MESSAGE = _ERRORS + 16
_MSG_CODE = _ERRORS + 40
_MSG_PARM = _ERRORS + 44
_MESSAGE_TABLE = _ERRORS + 136

# Colour spaces.
_GREY = 1
_RGB = 2


@intrinsic
def _guarded_call(_: Any, jump: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Call a function of libjpeg with three arguments. Returns its 32-bit result, or _FAILED.

    libjpeg's error handler must not return. So each call is made from a frame of its own that has
    called setjmp, and the handler jumps back to that, through no frames but libjpeg's. numba needs
    LLVM IR for this.
    """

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
def _error_handler(_: Any) -> Any:
    """The address of the error handler, which makes the current guarded call return _FAILED."""

    def body(code: Any, info: Any) -> None:
        longjmp = _declare(code.module, "_longjmp", ir.VoidType(), [_I64, _I32], "noreturn")
        code.call(longjmp, [code.sub(info, _I64(_JUMP_BYTES)), _I32(1)])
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


class UnusableError(Exception):
    """Why libjpeg cannot be called directly."""


def find() -> Integers:
    """The `api`, if it is safe to call. Decoding gets it from libjpeg_check.py."""
    if ctypes.sizeof(ctypes.c_void_p) != 8:
        raise UnusableError("this is not a 64-bit machine")
    try:
        # A library's handle also finds the symbols of the libraries that it needs.
        library = ctypes.CDLL(_imaging.__file__)
        functions = [getattr(library, name) for name in FUNCTIONS]
        for name in _C_FUNCTIONS:
            getattr(ctypes.CDLL(None), name)
    except (OSError, AttributeError) as error:
        raise UnusableError(f"Pillow has no libjpeg-turbo within reach ({error})") from error
    _check_error_manager(functions[_STD_ERROR])
    return np.array([ctypes.cast(f, ctypes.c_void_p).value for f in functions], np.int64)


def _check_error_manager(std_error: Callable[[ctypes.c_void_p], object]) -> None:
    """Check the struct's fields. With our handler in the wrong one, an error ends the process."""
    words = np.zeros(2 * _BYTES // 8, np.int64)  # With room for a far larger struct.
    std_error(ctypes.c_void_p(words.ctypes.data + _ERRORS))
    functions = words[_ERROR_EXIT // 8 : _MSG_CODE // 8]
    message = words[_MSG_CODE // 8 : _MESSAGE_TABLE // 8]
    beyond = words[_ARGUMENTS // 8 :]
    if not (functions.all() and words[_MESSAGE_TABLE // 8]) or message.any() or beyond.any():
        raise UnusableError("its jpeg_error_mgr has an unknown layout")


@allocating
def _create(api: Integers) -> Decompressor:
    """A decompressor that stops at the first warning. It must be destroyed."""
    state = np.zeros(_BYTES // 4, np.int32)
    words = state.view(np.int64)
    start = address(state)
    for i in range(len(api)):
        words[i] = api[i]
    _guarded_call(start + _JUMP, api[_STD_ERROR], start + _ERRORS, 0, 0)
    words[_ERROR_EXIT // 8] = words[_OUTPUT_MESSAGE // 8] = _error_handler()
    words[_ERR // 8] = start + _ERRORS
    # libjpeg refuses a wrong version and then a wrong struct size, and each time says its own.
    _call(state, _CREATE, 0, 0)
    version = int(state[_MSG_PARM // 4])
    _call(state, _CREATE, version, 0)
    size = min(int(state[_MSG_PARM // 4]), _ERRORS - _INFO)
    if _call(state, _CREATE, version, size) == _FAILED:
        raise MemoryError("libjpeg cannot make a decoder.")
    return state


class Request(NamedTuple):
    height: int  # As the header has them.
    width: int
    reduction: int
    box: Box  # Measured on the image at 1/`reduction` size.
    all_columns: bool  # Progressive JPEGs need them: missing detail is filled in from neighbours.


@allocating
def read(
    api: Integers, jpeg: Bytes, request: Request, out: Bytes, destination: Destination
) -> bool:
    """Decode a box. False if libjpeg has any complaint, down to the image's last row."""
    # A new decompressor, since a used one would lend its tables to a JPEG that has none.
    state = _create(api)
    # Into an aligned line libjpeg writes past the processor's caches, and reading it back is slow.
    line = np.empty(3 * request.width + 64, np.uint8)[1:]
    done = _start(state, jpeg, request) and _read_rows(state, request, line, out, destination)
    _call(state, _DESTROY, 0, 0)
    return done


@helper
def _start(state: Decompressor, jpeg: Bytes, request: Request) -> bool:
    if _call(state, _SOURCE, address(jpeg), len(jpeg)) == _FAILED:
        return False
    if _call(state, _HEADER, 1, 0) != 1 or not _has_defaults(state, request):
        return False
    state[_OUT_COLOR_SPACE // 4] = _RGB
    state[_SCALE_DENOM // 4] = request.reduction
    if _call(state, _START, 0, 0) == _FAILED:
        return False
    return bool(
        state[_OUTPUT_HEIGHT // 4] == -(-request.height // request.reduction)
        and state[_OUTPUT_WIDTH // 4] == -(-request.width // request.reduction)
        and state[_OUTPUT_COMPONENTS // 4] == 3
    )


@helper
def _has_defaults(state: Decompressor, request: Request) -> bool:
    """Whether the fields are as reading the header of a grey or colour JPEG leaves them."""
    return bool(
        state[_IMAGE_HEIGHT // 4] == request.height
        and state[_IMAGE_WIDTH // 4] == request.width
        and _GREY <= state[_OUT_COLOR_SPACE // 4] <= _RGB
        and state[_SCALE_NUM // 4] == 1
        and state[_SCALE_DENOM // 4] == 1
    )


@helper
def _read_rows(
    state: Decompressor, request: Request, line: Bytes, out: Bytes, destination: Destination
) -> bool:
    height = int(state[_OUTPUT_HEIGHT // 4])
    width = int(state[_OUTPUT_WIDTH // 4])
    box = request.box
    if box.top + box.height > height or box.left + box.width > width or 3 * width > len(line):
        return False

    # Three arguments are passed by pointer: the first column, the columns, and the line's address.
    arguments = state[_ARGUMENTS // 4 :]
    first_pointer = address(arguments)
    columns_pointer = first_pointer + 4
    line_pointer = first_pointer + 8
    margin = width if request.all_columns else CHROMA_MARGIN
    first, end = with_margin(box.left, box.width, margin, width)
    arguments[0] = first
    arguments[1] = end - first
    arguments[2] = address(line)
    arguments[3] = address(line) >> 32

    if _call(state, _CROP, first_pointer, columns_pointer) == _FAILED:
        return False
    first = int(arguments[0])  # libjpeg has moved it left, to the start of its MCU.
    if _call(state, _SKIP, box.top, 0) != box.top:
        return False
    for row in range(box.height):
        if _call(state, _READ, line_pointer, 1) != 1:
            return False
        paste_row(line, 3 * (box.left - first), box.width, out, destination, row)
    # A hole in the data shifts all that follows it, and shows only when the data runs out.
    between = height - 1 - box.top - box.height
    if between < 0:
        return True
    skipped = _call(state, _SKIP, between, 0)
    return skipped == between and _call(state, _READ, line_pointer, 1) == 1


@helper
def with_margin(start: int, length: int, margin: int, size: int) -> tuple[int, int]:
    """The first pixel and the end of what must be decoded for a stretch to come out the same."""
    first = max(min(start - margin, size - MIN_WIDTH), 0)
    return first, min(max(start + length + margin, first + MIN_WIDTH), size)


@helper
def _call(state: Decompressor, function: int, second: int, third: int) -> int:
    """Call one of the `api`. Its first argument is the jpeg_decompress_struct."""
    low = int(state[2 * function]) & 0xFFFFFFFF
    high = int(state[2 * function + 1])
    start = address(state)
    return int(_guarded_call(start + _JUMP, high << 32 | low, start + _INFO, second, third))
