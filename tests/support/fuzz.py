"""Feeds damaged JPEGs and damaged notes to the native decoder. Run it with NUMBA_BOUNDSCHECK=1.

python -m tests.support.fuzz ROUNDS [SEED]
"""

import sys
from collections import Counter

import numpy as np
import simplejpeg

from gpuaug.core.native.decorators import native
from gpuaug.core.values.geometry import Box, regions_of
from gpuaug.core.values.runs import BYTE_RANGE, CHANGED, WRITABLE
from gpuaug.decode.base import DecodePath
from gpuaug.decode.jpeg import libjpeg, scans, seek
from gpuaug.decode.jpeg.header import parse_header, parse_headers
from gpuaug.decode.jpeg.regions import decode_all
from tests.support.shards import encode, picture

API = libjpeg.find()
FIRST = np.zeros(1, np.int64)  # As places, and as offsets.


class Photo:
    """One JPEG at the end of a buffer of its own, after `room` bytes for its seek index."""

    def __init__(self, data, room, index=b""):
        start = -(-room // 8) * 8
        self.buffer = np.frombuffer(bytearray(index.ljust(start, b"\0") + data), np.uint8)
        self.ranges = np.array([(start, len(data), 0, room, WRITABLE)], BYTE_RANGE)
        self.headers, shapes = parse_headers(self.buffer, self.ranges, True)
        self.size = list(shapes[["height", "width"]][0].item())

    @property
    def index(self):
        (byte_range,) = self.ranges
        words = _words(
            self.buffer[byte_range["start"] :], self.headers[0], byte_range["seek_index_size"]
        )
        return self.buffer[: 8 * words].view(np.int64)

    @property
    def rebuilt(self):
        return self.ranges[0]["seek_index_state"] == CHANGED

    def decode(self, box, reduction=1):
        out = np.full((box.height, box.width, 3), 99, np.uint8)
        regions = regions_of([box], reduction)
        (path,) = decode_all(
            API, self.buffer, self.ranges, self.headers, FIRST, regions, out.ravel(), FIRST
        )
        return DecodePath(path), out

    def stage(self, box):
        """Whether the device would get it."""
        files = self.buffer, self.ranges, self.headers
        chosen, starts, photos, tables = scans.choose(*files, FIRST == 0, FIRST, regions_of([box]))
        out = np.empty(starts[-1], np.uint8)
        scans.write_all(*files, chosen, photos, tables, scans.PIECE_BITS, out, FIRST)
        return len(chosen)


def random_jpeg(rng, **options):
    image = picture(rng.integers(1000), *np.exp(rng.uniform(0, np.log(200), 2)).astype(int))
    if rng.random() < 0.2:  # Extreme DC values, and AC values of the largest size.
        image = image.point(lambda level: 255 * (level > 128))
    return encode(
        image.convert("L") if rng.random() < 0.2 else image,
        quality=int(rng.choice([1, 30, 75, 95, 100])),
        subsampling=int(rng.integers(3)),
        optimize=bool(rng.integers(2)),
        restart_marker_blocks=int(rng.choice([0, 0, 1, 3, 25])),
        **options,
    )


def random_box(rng, height, width):
    (top, bottom), (left, right) = (sorted(rng.integers(0, n, 2).tolist()) for n in (height, width))
    return Box(top, left, bottom - top + 1, right - left + 1)


def damage(rng, data):
    end = parse_header(data, False)["data_at"] if rng.random() < 0.5 else len(data)
    data = bytearray(data)
    for at in rng.integers(2, end, rng.integers(1, 4)):
        kind = rng.integers(4)
        byte = bytes([rng.choice([0, 0xFF, rng.integers(256)])])
        data[at : at + (1, 1, 0, 9)[kind]] = byte
    return bytes(data[: rng.integers(len(data))] if rng.random() < 0.1 else data)


@native
def _words(jpeg, header, room):
    return seek.index_words(jpeg, header, room)


@native
def _sign(jpeg, index):
    index[0] = seek._checksum(jpeg, index[1:])


def main(rounds, seed=0):
    rng = np.random.default_rng(seed)
    outcomes = Counter()
    # An EXIF block and an XMP packet that both say "upright".
    exif = b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x01\0\0\0\0\0\0\0"
    for _ in range(rounds):
        whole = random_jpeg(rng, exif=exif, xmp=b'tiff:Orientation="1"')
        photo = Photo(whole, int(rng.integers(128, 2000)))
        photo.decode(Box(0, 0, 1, 1))
        for _ in range(3):  # Damaged notes that get past the checksum.
            photo.index[rng.integers(len(photo.index), size=3)] ^= 1 << rng.integers(64, size=3)
            _sign(photo.buffer[-len(whole) :], photo.index)
            outcomes["notes " + photo.decode(random_box(rng, *photo.size))[0].name] += 1

        for _ in range(9):
            data = damage(rng, whole)
            photo = Photo(data, int(rng.integers(128, 2000)))
            if not 0 < np.prod(photo.size) < 1 << 20:
                continue
            box = random_box(rng, *photo.size)
            path, pixels = photo.decode(box)
            outcomes[path.name] += 1
            outcomes["staged"] += photo.stage(box)
            if path == DecodePath.CUT:
                plain_path, plain = Photo(data, 0).decode(box)
                assert plain_path == DecodePath.ORDINARY and np.array_equal(pixels, plain)
            if path != DecodePath.REFUSED and photo.headers[0]["orientation"] < 2:
                try:
                    right = simplejpeg.decode_jpeg(data)
                except ValueError:
                    continue
                assert np.array_equal(pixels, right[box.slices])
                outcomes["compared"] += 1
    print(dict(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
