"""Pillow's affine warp: how one is described, and its code for the CPU."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuaug.core import checks
from gpuaug.core.native.decorators import allocating, inlined, native
from gpuaug.core.values.step import FILL, TAPS, WARP_COLUMNS, Floats, Operation, Planes, Radii, f32
from gpuaug.transforms.colour.base import clamp
from gpuaug.transforms.retouch.operations import kernel, whole

Reals = NDArray[np.float64]

TAPS_OF = {"nearest": 1, "bilinear": 2, "bicubic": 4}
_MARGIN = 2  # How far beyond the image a tap can lie.
_SLACK = 1e-3  # Keeps a flat area at its level, though the float32 weights may add up to under 1.


def interpolation_of(given: Any) -> str:
    return cast(str, checks.choice("interpolation", checks.filter_name(given), tuple(TAPS_OF)))


def backward_matrices(
    *,
    centre: Sequence[Reals | float],
    angle: Reals,
    shift: Sequence[Reals | float] = (0.0, 0.0),
    scale: Reals | float = 1.0,
    shear: Sequence[Reals | float] = (0.0, 0.0),
) -> Reals:
    """[samples, 2, 3], from the output's (x, y, 1) to the source's.

    The image is sheared, scaled and turned clockwise about `centre`, and then shifted. Pairs are
    (x, y), and angles are in degrees.
    """
    turn = np.radians(angle)
    across, down = np.tan(np.radians(shear[0])), np.tan(np.radians(shear[1]))
    # Rounded, so that a quarter turn is exact.
    cos = np.round(np.cos(turn), 15) / scale
    sin = np.round(np.sin(turn), 15) / scale
    matrices = np.empty((len(angle), 2, 3))
    matrices[:, 1, 0] = down * cos - sin
    matrices[:, 1, 1] = down * sin + cos
    matrices[:, 0, 0] = cos + across * matrices[:, 1, 0]
    matrices[:, 0, 1] = sin + across * matrices[:, 1, 1]
    for axis in range(2):
        moved = sum(matrices[:, axis, i] * (centre[i] + shift[i]) for i in range(2))
        matrices[:, axis, 2] = centre[axis] - moved
    return matrices


def warps_of(matrices: Reals, taps: ArrayLike, fill: Sequence[int]) -> Floats:
    """The table's columns for some `backward_matrices`."""
    indexed = matrices.copy()
    indexed[:, :, 2] += 0.5 * (matrices[:, :, 0] + matrices[:, :, 1])
    # Pillow finds nearest neighbours with 16 bits after the point, unless it only scales.
    slanted = (matrices[:, 0, 1] != 0) | (matrices[:, 1, 0] != 0)
    fixed = slanted & (np.asarray(taps) == 1)
    indexed[fixed] = np.floor(indexed[fixed] * 2**16 + 0.5) / 2**16
    warps = np.empty((len(matrices), WARP_COLUMNS), f32)
    warps[:, :TAPS] = indexed.reshape(-1, 6)
    warps[:, TAPS] = taps
    warps[:, FILL:] = fill
    return warps


@native
def _warp(planes: Planes, warp: Floats, radii: Radii) -> None:
    source = _bordered(planes)
    # A shift or a shear stays on pixel centres along one axis, where one tap is enough.
    one_across = warp[0] == 1 and warp[1] == 0 and warp[2] % 1 == 0.5
    one_down = warp[3] == 0 and warp[4] == 1 and warp[5] % 1 == 0.5
    if warp[TAPS] == 1:
        _resample(source, warp, 1, 1, planes)
    elif warp[TAPS] == 2:
        _resample(source, warp, 2, 2, planes)
    elif one_across:
        _resample(source, warp, 1, 4, planes)
    elif one_down:
        _resample(source, warp, 4, 1, planes)
    else:
        _resample(source, warp, 4, 4, planes)


@allocating
def _bordered(planes: Planes) -> Floats:
    """The image in whole levels, flat and with its channels together, and its edges repeated."""
    _, height, width = planes.shape
    source = np.empty((height + 2 * _MARGIN, width + 2 * _MARGIN, 3), f32)
    for y in range(len(source)):
        line = source[y]
        for channel in range(3):
            levels = planes[channel, min(max(y - _MARGIN, 0), height - 1)]
            for x in range(width):
                line[x + _MARGIN, channel] = whole(levels[x])
            for x in range(_MARGIN):
                line[x, channel] = line[_MARGIN, channel]
                line[width + _MARGIN + x, channel] = line[width + _MARGIN - 1, channel]
    return source.ravel()


@inlined
def _resample(source: Floats, warp: Floats, across: int, down: int, planes: Planes) -> None:
    """`across` and `down` are constant numbers of taps, so that their loops are unrolled."""
    _, height, width = planes.shape
    pitch = 3 * (width + 2 * _MARGIN)
    a, b, c, d, e, f = warp[0], warp[1], warp[2], warp[3], warp[4], warp[5]
    for y in range(height):
        for x in range(width):
            u = a * f32(x) + (b * f32(y) + c)
            v = d * f32(x) + (e * f32(y) + f)
            if not (0 <= u < width and 0 <= v < height):
                for channel in range(3):
                    planes[channel, y, x] = warp[FILL + channel]
                continue
            left, along = _taps(u, across)
            top, downward = _taps(v, down)
            red = green = blue = f32(_SLACK)
            for i in range(down):
                for j in range(across):
                    at = (top + i) * pitch + 3 * (left + j)
                    weight = downward[i] * along[j]
                    red += weight * source[np.uint64(at)]
                    green += weight * source[np.uint64(at + 1)]
                    blue += weight * source[np.uint64(at + 2)]
            planes[0, y, x] = np.floor(clamp(red, f32(255)))
            planes[1, y, x] = np.floor(clamp(green, f32(255)))
            planes[2, y, x] = np.floor(clamp(blue, f32(255)))


@inlined
def _taps(position: f32, count: int) -> tuple[int, tuple[f32, f32, f32, f32]]:
    """The first tap in the bordered image, and the weights. Pillow's cubic has a = -1 here."""
    none = f32(0)
    if count == 1:
        return int(position) + _MARGIN, (f32(1), none, none, none)
    before = f32(np.floor(position - f32(0.5)))
    t = position - f32(0.5) - before
    s = f32(1) - t
    if count == 2:
        return int(before) + _MARGIN, (s, t, none, none)
    return int(before) + _MARGIN - 1, (-t * s * s, s + t * s * s, t + t * t * s, -t * t * s)


WARP = Operation(_warp, kernel("WARP"), rounds=True, warps=True)
