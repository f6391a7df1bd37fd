"""A run of images that have been read and not yet decoded: what the reader hands to a decoder."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, allocating, inlined
from gpuaug.core.values.geometry import Pixels, record_type
from gpuaug.core.values.raster import Raster

# Where one image's file and its seek index lie in a buffer, in bytes.
SPAN = record_type("start", "size", "seek_index_start", "seek_index_size", "seek_index_state")
Spans = NDArray[Any]
Span = Any  # One record of that type.

# The states of a seek index. A decoder that rebuilds a WRITABLE one marks it as CHANGED, and the
# reader then stores it.
READ_ONLY, WRITABLE, CHANGED = range(3)


class Encoded(NamedTuple):
    """A sample's place is its index in the run. A bad one's is in neither list of places."""

    buffer: Bytes
    spans: Spans  # By place.
    places: Sequence[int]  # Of the images that were read.
    cached: Sequence[int]  # The places of those that were not, because the decoder has them.
    numbers: Sequence[int]  # The samples' numbers, by place. Cooked samples have none.
    # By place, the images that are not in the buffer: empty files, and those that come decoded.
    held: Mapping[int, bytes | Pixels | Raster]

    def image(self, place: int) -> bytes | Pixels | Raster:
        return self.held[place] if place in self.held else self.file(place)

    def file(self, place: int) -> bytes:
        span = self.spans[place]
        return self.buffer[span["start"] :][: span["size"]].tobytes()


def pack(files: Sequence[bytes], seek_index_sizes: Sequence[int]) -> Encoded:
    """A run of files that are in memory, each with so many bytes for a blank seek index."""
    content = bytearray()  # numba would compile again for a read-only array.
    spans = []
    for data, seek_index_size in zip(files, seek_index_sizes, strict=True):
        start = len(content)
        content += data.ljust(padded(len(data)), b"\0")
        spans.append((start, len(data), len(content), seek_index_size, WRITABLE))
        content += bytes(padded(seek_index_size))
    buffer = np.frombuffer(content, np.uint8)
    return Encoded(buffer, np.array(spans, SPAN), range(len(files)), cached=(), numbers=(), held={})


@inlined
def padded(size: int) -> int:
    """Every part of the buffer begins on a multiple of 8, since a seek index is read as int64."""
    return (size + 7) // 8 * 8


@allocating
def file_of(buffer: Bytes, span: Span) -> Bytes:
    return buffer[span.start : span.start + span.size]
