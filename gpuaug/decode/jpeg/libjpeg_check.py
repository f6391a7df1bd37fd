"""Checks the direct calls into libjpeg against Pillow, once in a process, before they are used.

The check goes through the same machine code as real decoding does, so it compiles nothing more.
"""

import io
import logging
import threading
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.geometry import Box, Pixels, regions_of
from gpuaug.core.values.runs import pack
from gpuaug.decode.base import DecodePath
from gpuaug.decode.jpeg import libjpeg
from gpuaug.decode.jpeg.header import parse_headers
from gpuaug.decode.jpeg.libjpeg import UnusableError
from gpuaug.decode.jpeg.regions import decode_all

_SIZE = 75, 91  # No multiple of an MCU.
_SEEK_INDEX_BYTES = 128  # The least that a seek index can have.

_lock = threading.Lock()

log = logging.getLogger("gpuaug")


class Verdict(NamedTuple):
    api: Integers | None  # libjpeg's functions, if they may be called,
    problem: str | None  # or else why not.


class _Case(NamedTuple):
    name: str
    jpeg: bytes
    path: DecodePath  # The one that it must take. Only a CUT is given room for a seek index.
    box: Box = Box(21, 37, 30, 41)
    reduction: int = 1


def verdict() -> Verdict:
    """The first call makes the check, while other threads wait for it."""
    with _lock:
        return _verdict()


@cache
def _verdict() -> Verdict:
    try:
        api = libjpeg.find()
        for case in _cases():
            _check(api, case)
    except UnusableError as error:
        problem = str(error)
    except Exception as error:  # An unknown library may fail in any way.
        problem = f"checking it raised {error!r}"
    else:
        return Verdict(api, None)
    log.warning(
        "JPEGs are decoded whole, at about half the speed, because libjpeg cannot be called "
        "directly: %s. Pillow's own wheel brings one that can: "
        "pip install --force-reinstall --only-binary pillow pillow",
        problem,
    )
    return Verdict(None, problem)


def _check(api: Integers, case: _Case) -> None:
    encoded = pack([case.jpeg], [_SEEK_INDEX_BYTES if case.path == DecodePath.CUT else 0])
    headers, _ = parse_headers(encoded.buffer, encoded.ranges, False)
    regions = regions_of([case.box], case.reduction)
    pixels = np.zeros((case.box.height, case.box.width, 3), np.uint8)
    places = offsets = np.zeros(1, np.int64)
    (path,) = decode_all(
        api, encoded.buffer, encoded.ranges, headers, places, regions, pixels.ravel(), offsets
    )
    if path != case.path:
        verb = "accepts" if case.path == DecodePath.REFUSED else "refuses"
        raise UnusableError(f"it {verb} {case.name}")
    if path != DecodePath.REFUSED and not np.array_equal(pixels, _by_pillow(case)):
        raise UnusableError(f"its pixels differ from Pillow's for {case.name}")


def _by_pillow(case: _Case) -> Pixels:
    # Not by Image.open, which is subject to the program's own MAX_IMAGE_PIXELS.
    image = JpegImageFile(io.BytesIO(case.jpeg))
    image.draft(None, (image.width // case.reduction, image.height // case.reduction))
    return np.asarray(image.convert("RGB"))[case.box.slices]


def _cases() -> list[_Case]:
    """Damaged JPEGs come last, when the library has shown that it is the one that we know."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*_SIZE, 3), np.uint8))
    plain = _saved(noise)
    holed = plain[:-1000] + plain[-2:]  # libjpeg warns of this,
    tableless = plain.replace(b"\xff\xdb", b"\xff\xfe")  # and fails at this.
    return [
        _Case("a whole JPEG", plain, DecodePath.ORDINARY, Box(0, 0, *_SIZE)),
        _Case("a cropped JPEG", plain, DecodePath.ORDINARY),
        _Case("a grey JPEG", _saved(noise.convert("L")), DecodePath.ORDINARY),
        _Case("a progressive JPEG", _saved(noise, progressive=True), DecodePath.ORDINARY),
        _Case("a reduced JPEG", plain, DecodePath.ORDINARY, Box(9, 19, 20, 21), reduction=2),
        _Case("a JPEG that the seek index has cut", plain, DecodePath.CUT),
        _Case("a JPEG with missing data", holed, DecodePath.REFUSED),
        _Case("a JPEG without quantisation tables", tableless, DecodePath.REFUSED),
    ]


def _saved(image: Image.Image, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()
