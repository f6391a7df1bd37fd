"""Feeds damaged JPEGs and damaged notes to the cutter. Run it with NUMBA_BOUNDSCHECK=1.

python -m tests.support.fuzz ROUNDS [SEED]
"""

import sys
from collections import Counter

import numpy as np
import simplejpeg

from gpuaug.decode import cutter, jpeg_header, seek
from gpuaug.geometry import Box
from tests.support.shards import encode, picture


class Scratch:
    writable = True

    def __init__(self, size, data=b""):
        self.size, self.data = size, data

    def read(self, into):
        into.cast("B")[: len(self.data)] = self.data

    def write(self, data):
        self.data = bytes(data)


def random_jpeg(rng):
    image = picture(rng.integers(1000), *np.exp(rng.uniform(0, np.log(200), 2)).astype(int))
    if rng.random() < 0.2:  # Extreme DC values, and AC values of the largest size.
        image = image.point(lambda level: 255 * (level > 128))
    return encode(
        image.convert("L") if rng.random() < 0.2 else image,
        quality=int(rng.choice([1, 30, 75, 95, 100])),
        subsampling=int(rng.integers(3)),
        optimize=bool(rng.integers(2)),
        restart_marker_blocks=int(rng.choice([0, 0, 1, 3, 25])),
    )


def random_box(rng, height, width):
    (top, bottom), (left, right) = (sorted(rng.integers(0, n, 2).tolist()) for n in (height, width))
    return Box(top, left, bottom - top + 1, right - left + 1)


def damage(rng, data, header):
    data = bytearray(data)
    end = header.data_at if rng.random() < 0.5 else len(data)
    for at in rng.integers(2, end, rng.integers(1, 4)):
        kind = rng.integers(4)
        byte = bytes([rng.choice([0, 0xFF, rng.integers(256)])])
        data[at : at + (1, 1, 0, 9)[kind]] = byte
    return bytes(data[: rng.integers(len(data))] if rng.random() < 0.1 else data)


def main(rounds, seed=0):
    rng, outcomes, real_cut = np.random.default_rng(seed), Counter(), cutter.cut

    def cut_with_damaged_notes(jpeg, head, payload, scan, notes, box):
        notes = notes.copy()
        notes[rng.integers(len(notes), size=3)] ^= np.int64(1) << rng.integers(64, size=3)
        return real_cut(jpeg, head, payload, scan, notes, box)

    for _ in range(rounds):
        whole = random_jpeg(rng)
        for attempt in range(12):
            # The first attempts get past the checksum with damaged notes.
            cutter.cut = cut_with_damaged_notes if attempt < 3 else real_cut
            data = whole if attempt < 3 else damage(rng, whole, jpeg_header.parse(whole))
            header = jpeg_header.parse(data)
            if not (header and header.sequential):
                continue
            box = random_box(rng, header.height, header.width)
            found = seek.cut_out(data, header, box, Scratch(int(rng.integers(128, 2000))))
            outcomes["cut" if found else "refused"] += 1
            if found and attempt >= 3:
                try:
                    part, right = simplejpeg.decode_jpeg(found[0]), simplejpeg.decode_jpeg(data)
                except ValueError:
                    continue
                assert np.array_equal(part[box.within(found[1]).slices], right[box.slices])
                outcomes["compared"] += 1
    print(dict(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
