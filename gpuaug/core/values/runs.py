"""A run is a few samples that one thread reads together. A sample's place is its index in the run.

A source tells the reader where a run lies, as `Entries`. The reader hands the run's images to a
decoder, as `Encoded`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, allocating, inlined
from gpuaug.core.values.geometry import Pixels, record_type
from gpuaug.core.values.record import Raster

# What a member is for, as bits.
IMAGE = 1
LABEL = 2
NO_SEEK_INDEX = -1
# Samples are read together until they have this many bytes.
RUN_BYTES = 32 << 20

_ENTRY_FIELDS = [
    "file",  # As in an `Extent`.
    "image_at",
    "image_size",
    "image_signature",  # As in a `MemberExtent`.
    "label_at",
    "label_size",  # 0 if there is nothing to read.
    "label_signature",
    "label",  # The label itself, if there is nothing to read.
    "seek_file",  # Or NO_SEEK_INDEX. The size follows from the image's.
    "seek_at",
    "seek_writable",
]
ENTRY = np.dtype([(name, np.int64) for name in _ENTRY_FIELDS])


# Where one image's file and its seek index lie in a buffer, in bytes.
BYTE_RANGE = record_type("start", "size", "seek_index_start", "seek_index_size", "seek_index_state")
ByteRanges = NDArray[Any]
ByteRange = Any  # One record of that type.

# The states of a seek index. A decoder that rebuilds a WRITABLE one marks it as CHANGED, and the
# reader then stores it.
READ_ONLY, WRITABLE, CHANGED = range(3)


class Entries(NamedTuple):
    """Where a run of plain samples lies, as one table, which spares the Python of their records.

    A plain sample has one image, at most one label, and nothing else that is asked for.
    """

    table: NDArray[Any]  # An ENTRY for each sample.
    keys: list[str]
    owners: Sequence[Any]  # They keep the table's files open, and its paths in memory.


class Encoded(NamedTuple):
    """The images of a run. A bad sample is in neither `places` nor `cached`."""

    buffer: Bytes
    ranges: ByteRanges  # By place.
    places: Sequence[int]  # Of the images that were read.
    cached: Sequence[int]  # The places of those that were not, because the decoder has them.
    numbers: Sequence[int]  # The samples' numbers, by place. Cooked samples have none.
    # By place, the images that are not in the buffer: empty files, and those that come decoded.
    held: Mapping[int, bytes | Pixels | Raster]

    def image(self, place: int) -> bytes | Pixels | Raster:
        return self.held[place] if place in self.held else self.file(place)

    def file(self, place: int) -> bytes:
        byte_range = self.ranges[place]
        return self.buffer[byte_range["start"] :][: byte_range["size"]].tobytes()


def pack(files: Sequence[bytes], seek_index_sizes: Sequence[int]) -> Encoded:
    """A run of files that are in memory, each with so many bytes for a blank seek index."""
    content = bytearray()  # numba would compile again for a read-only array.
    ranges = []
    for data, seek_index_size in zip(files, seek_index_sizes, strict=True):
        start = len(content)
        content += data.ljust(padded(len(data)), b"\0")
        ranges.append((start, len(data), len(content), seek_index_size, WRITABLE))
        content += bytes(padded(seek_index_size))
    buffer = np.frombuffer(content, np.uint8)
    return Encoded(
        buffer, np.array(ranges, BYTE_RANGE), range(len(files)), cached=(), numbers=(), held={}
    )


@inlined
def padded(size: int) -> int:
    """Round a size up to a multiple of 8, since a seek index that follows is read as int64."""
    return (size + 7) // 8 * 8


@allocating
def file_of(buffer: Bytes, byte_range: ByteRange) -> Bytes:
    return buffer[byte_range.start : byte_range.start + byte_range.size]
