"""Decodes a region of each of several JPEGs in one native call, by the seek index if it can."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.geometry import Box, Region, Regions
from gpuaug.core.native import Bytes, Integers, allocating, helper, native
from gpuaug.decode import pasting
from gpuaug.decode.jpeg import jpeg_header, libjpeg, seek
from gpuaug.decode.jpeg.jpeg_header import Header
from gpuaug.decode.jpeg.libjpeg import Request
from gpuaug.pipeline.reading.fetch import (
    CHANGED,
    READ_ONLY,
    SCRATCH_SIZE,
    SCRATCH_START,
    SCRATCH_STATE,
    SIZE,
    START,
)

# Cutting pays when it leaves out this share of the image.
_WORTH_CUTTING = 0.1


class DecodePath(IntEnum):
    REFUSED = 0  # Left to the decoder that can say what is wrong.
    ORDINARY = 1
    CUT = 2
    CACHED = 3
    DEVICE = 4  # By the seek index too.
    HOST_ONLY = (
        5  # Ordinary too, for what the device never takes: other formats, progressive JPEGs.
    )


@native
def decode_all(
    api: Integers,
    buffer: Bytes,
    spans: Integers,
    headers: NDArray[Any],
    regions: Regions,
    out: Bytes,
    offsets: Integers,
) -> Integers:
    """Write each region at its offset in `out`, and return the way that each took."""
    ways = np.zeros(len(spans), np.int64)
    for i in range(len(spans)):
        ways[i] = _decode(api, buffer, spans[i], headers[i], regions[i], out, offsets[i])
    return ways


@native
def index_all(buffer: Bytes, spans: Integers, headers: NDArray[Any]) -> int:
    """Build the indexes that are not sound. Returns how many of the JPEGs can then be cut."""
    usable = 0
    for i in range(len(spans)):
        usable += len(index(buffer, spans[i], headers[i], False)) > 0
    return usable


@allocating
def _decode(
    api: Integers,
    buffer: Bytes,
    span: Integers,
    header: Header,
    region: Region,
    out: Bytes,
    offset: int,
) -> int:
    jpeg, reduction = buffer[span[START] : span[START] + span[SIZE]], region.reduction
    height, width = -(-header.height // reduction), -(-header.width // reduction)
    box, target = pasting.aim(region, height, width, header.orientation, out, offset)
    if not (box.height and jpeg_header.has_end(jpeg, header)):
        return DecodePath.REFUSED.value
    if box.height * box.width < (1 - _WORTH_CUTTING) * height * width:
        found = index(buffer, span, header, False)
        if len(found):
            small, covered = seek.cut_out(jpeg, header, found, box, reduction)
            part = _within(box, covered, reduction)
            request = Request(covered.height, covered.width, reduction, part, False)
            if libjpeg.read(api, small, request, out, target):
                return DecodePath.CUT.value
    request = Request(header.height, header.width, reduction, box, not header.sequential)
    if libjpeg.read(api, jpeg, request, out, target):
        return DecodePath.ORDINARY.value
    return DecodePath.REFUSED.value


@allocating
def index(buffer: Bytes, span: Integers, header: Header, even_unkept: bool) -> Integers:
    """A sound and usable index, or an empty one.

    On the host, notes that cannot be kept cost more than they save. For the device they still pay.
    """
    jpeg = buffer[span[START] : span[START] + span[SIZE]]
    size = 8 * seek.index_words(jpeg, header, span[SCRATCH_SIZE])
    words = buffer[span[SCRATCH_START] : span[SCRATCH_START] + size].view(np.int64)
    if size and not seek.is_sound(jpeg, words):
        if span[SCRATCH_STATE] != READ_ONLY:
            span[SCRATCH_STATE] = CHANGED
        elif not even_unkept:
            return words[:0]
        seek.build(jpeg, header, words)
    return words if size and seek.is_usable(words) else words[:0]


@helper
def _within(box: Box, covered: Box, reduction: int) -> Box:
    top, left = box.top - covered.top // reduction, box.left - covered.left // reduction
    return Box(top, left, box.height, box.width)
