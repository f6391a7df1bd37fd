"""The sizes of some samples' photos, as the cache and manifests keep them.

See docs/internals/formats.md.
"""

import json
import zlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Record
from gpuaug.samples.members import Members

VERSION = 1

_MAX_HEAD_BYTES = 16 << 20


class Choice(NamedTuple):
    """Which member was taken for the image, in the samples that have these members."""

    names: tuple[str, ...]
    image_is_first: bool
    place: int


class PhotoSizes(NamedTuple):
    # uint32 [3, samples]: the stored height and width, or 0 if they are unknown, and whether EXIF
    # swaps them.
    table: NDArray[np.uint32]
    choices: set[Choice]

    @classmethod
    def unknown(cls, samples: int) -> "PhotoSizes":
        return cls(np.zeros((3, samples), "<u4"), set())

    def sizes(self, exif: bool) -> NDArray[np.uint32]:
        """[samples, 2]: the heights and widths, upright if `exif`."""
        stored = self.table[:2]
        return (np.where(self.table[2], stored[::-1], stored) if exif else stored).T

    def are_of(self, members: Members) -> bool:
        """Whether they are of the members that a Dataset takes for its images."""
        for names, image_is_first, place in self.choices:
            record = Record("", "", names, {})
            record.image_is_first = image_is_first
            try:
                if members.image(record) != place:
                    return False
            except Fault:
                return False
        return True

    def dump(self, stamp: str = "") -> bytes:
        """`stamp` is the version of the data that they were read from."""
        head = {"version": VERSION, "stamp": stamp, "choices": sorted(self.choices)}
        return zlib.compress(json.dumps(head).encode() + b"\n" + self.table.tobytes())


def load(stored: bytes, samples: int, stamp: str = "") -> PhotoSizes | None:
    """None if they are damaged (zlib has a checksum), too new, or of other data."""
    with suppress(zlib.error, ValueError, LookupError, TypeError, RecursionError):
        unpacker = zlib.decompressobj()
        text, _, body = unpacker.decompress(stored, _MAX_HEAD_BYTES + 12 * samples).partition(b"\n")
        head = json.loads(text)
        if unpacker.eof and (head["version"], head["stamp"]) == (VERSION, stamp):
            choices = {Choice(tuple(map(str, names)), *rest) for names, *rest in head["choices"]}
            if all(0 <= choice.place < len(choice.names) for choice in choices):
                return PhotoSizes(np.frombuffer(body, "<u4").reshape(3, samples).copy(), choices)
    return None
