"""Decodes a region of each of several JPEGs in one native call, by the seek index if it can."""

import numpy as np

from gpuaug.core.native.decorators import Bytes, Integers, allocating, helper, native
from gpuaug.core.values.geometry import Box, Region, Regions
from gpuaug.core.values.runs import CHANGED, READ_ONLY, ByteRange, ByteRanges, file_of
from gpuaug.decode import pasting
from gpuaug.decode.base import DecodePath
from gpuaug.decode.jpeg import libjpeg, seek
from gpuaug.decode.jpeg.header import Header, Headers, has_end
from gpuaug.decode.jpeg.libjpeg import Request

# Cutting pays when it leaves out this share of the image.
_WORTH_CUTTING = 0.1


@native
def decode_all(
    api: Integers,
    buffer: Bytes,
    ranges: ByteRanges,
    headers: Headers,
    places: Integers,
    regions: Regions,
    out: Bytes,
    offsets: Integers,
) -> Integers:
    """Write a region of each JPEG in `places` at its offset in `out`. Returns their DecodePaths."""
    paths = np.zeros(len(places), np.int64)
    for i in range(len(places)):
        place = places[i]
        paths[i] = _decode(api, buffer, ranges[place], headers[place], regions[i], out, offsets[i])
    return paths


@native
def index_all(buffer: Bytes, ranges: ByteRanges, headers: Headers) -> int:
    """Build the seek indexes that are not sound. Returns how many JPEGs can then be cut."""
    usable = 0
    for i in range(len(ranges)):
        usable += len(_seek_index(buffer, ranges[i], headers[i])) > 0
    return usable


@allocating
def _decode(
    api: Integers,
    buffer: Bytes,
    byte_range: ByteRange,
    header: Header,
    region: Region,
    out: Bytes,
    offset: int,
) -> int:
    jpeg = file_of(buffer, byte_range)
    reduction = region.reduction
    height = -(-header.height // reduction)
    width = -(-header.width // reduction)
    box, destination = pasting.aim(region, height, width, header.orientation, out, offset)
    if not (box.height and has_end(jpeg, header)):
        return DecodePath.REFUSED.value
    if box.height * box.width < (1 - _WORTH_CUTTING) * height * width:
        seek_index = _seek_index(buffer, byte_range, header)
        if len(seek_index):
            small, covered = seek.cut_out(jpeg, header, seek_index, box, reduction)
            part = _within(box, covered, reduction)
            request = Request(covered.height, covered.width, reduction, part, False)
            if libjpeg.read(api, small, request, out, destination):
                return DecodePath.CUT.value
    request = Request(header.height, header.width, reduction, box, not header.sequential)
    if libjpeg.read(api, jpeg, request, out, destination):
        return DecodePath.ORDINARY.value
    return DecodePath.REFUSED.value


@allocating
def _seek_index(buffer: Bytes, byte_range: ByteRange, header: Header) -> Integers:
    """The JPEG's seek index, which is built if it is not sound. Empty if there is none to use.

    Building one that cannot be stored would cost more than it saves.
    """
    jpeg = file_of(buffer, byte_range)
    size = 8 * seek.index_words(jpeg, header, byte_range.seek_index_size)
    words = buffer[byte_range.seek_index_start : byte_range.seek_index_start + size].view(np.int64)
    if size and not seek.is_sound(jpeg, words):
        if byte_range.seek_index_state == READ_ONLY:
            return words[:0]
        byte_range.seek_index_state = CHANGED
        seek.build(jpeg, header, words)
    return words if size and seek.is_usable(words) else words[:0]


@helper
def _within(box: Box, covered: Box, reduction: int) -> Box:
    """A box of the reduced image, measured from the corner of a box of the full-size one."""
    top = box.top - covered.top // reduction
    left = box.left - covered.left // reduction
    return Box(top, left, box.height, box.width)
