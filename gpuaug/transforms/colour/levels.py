"""Native helpers for the CPU code of pixel steps.

A hot loop should run from 0 over flat arrays and stay in float32, which is what LLVM vectorizes.
"""

from gpuaug.core.native.decorators import allocating, inlined
from gpuaug.core.values.step import Floats, Planes, f32


@allocating  # The caller releases the views, so their references must be counted.
def channels(planes: Planes) -> tuple[Floats, Floats, Floats]:
    """Red, green and blue, as flat views."""
    flat = planes.reshape(3, planes.size // 3)
    return flat[0], flat[1], flat[2]


@inlined
def clamp(value: f32, most: f32) -> f32:
    value = value if value > f32(0) else f32(0)
    return value if value < most else most


@inlined
def luma(r: f32, g: f32, b: f32) -> f32:
    return f32(0.2989) * r + f32(0.587) * g + f32(0.114) * b
