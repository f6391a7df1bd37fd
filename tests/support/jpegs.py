"""JPEGs of every kind that the device decodes, small enough for Triton's interpreter."""

import io

import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from gpuaug.core.values.geometry import Box
from tests.support.shards import encode, picture


def indexable(data, size=4000):
    """Bytes after its end give a small JPEG room for a seek index."""
    return data.ljust(size, b"\0")


def small(seed, height=40, width=56, **options):
    return indexable(encode(picture(seed, height, width), **({"quality": 40} | options)))


def tiny(seed, **options):
    """It has so few symbols that the interpreter takes a moment."""
    return encode(picture(seed, 16, 24), quality=5, **options)


def with_spare_bytes(data):
    """The host decodes it without complaint. To the device it has too many blocks."""
    return data[:-2] + bytes(3) + data[-2:]


def turned(data, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    block = exif.tobytes()
    return data[:2] + b"\xff\xe1" + (len(block) + 2).to_bytes(2, "big") + block + data[2:]


def random_photo(rng, largest=90, qualities=(1, 30, 75, 95, 100)):
    sides = np.exp(rng.uniform(0, np.log(largest), 2)).astype(int)
    image = picture(rng.integers(1000), *sides)
    quality = int(rng.choice(qualities))
    if rng.random() < 0.2:  # Extreme DC values, and AC values of the largest size.
        image = image.point(lambda level: 255 * (level > 128))
    if rng.random() < 0.3:  # Pillow writes neither.
        sampling = str(rng.choice(["440", "411"]))
        data = simplejpeg.encode_jpeg(np.array(image), quality, colorsubsampling=sampling)
    else:
        data = encode(
            image.convert("L") if rng.random() < 0.2 else image,
            quality=quality,
            subsampling=int(rng.integers(3)),
            optimize=bool(rng.integers(2)),
            restart_marker_blocks=int(rng.choice([0, 0, 1, 3, 25])),
        )
    return turned(data, int(rng.integers(1, 9))) if rng.random() < 0.5 else data


def scan_start(data):
    at = data.index(b"\xff\xda") + 2
    return at + int.from_bytes(data[at : at + 2], "big")


def with_scan(data, scan):
    """The same header, and these bytes as the coded data."""
    return data[: scan_start(data)] + scan.replace(b"\xff", b"\xff\0") + b"\xff\xd9"


def upright(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def random_region(rng, data):
    """A box that shows some of the upright image, and may reach beyond it."""
    reach = int(rng.choice([0, 0, 20]))
    corner = []
    sides = []
    for size in upright(data).size[::-1]:
        shown = int(rng.integers(size))
        first = int(rng.integers(-reach, shown + 1))
        last = int(rng.integers(shown, size + reach))
        corner.append(first)
        sides.append(last - first + 1)
    return Box(*corner, *sides)


def pillows(data, box):
    corners = box.left, box.top, box.left + box.width, box.top + box.height
    return np.asarray(upright(data).crop(corners))
