"""Decodes a few made-up JPEGs on a device and on the host, and compares them."""

import io
from collections.abc import Sequence

import numpy as np
import simplejpeg
import torch
from PIL import ExifTags, Image

from gpuaug.core import cuda
from gpuaug.core.encoded import pack
from gpuaug.core.geometry import Box, Pixels, cut, regions_of
from gpuaug.core.payloads import LanePayloads, cut_into_chunks
from gpuaug.core.record import SEEK_INDEX_RATIO
from gpuaug.core.rgb import Converter
from gpuaug.decode.jpeg.header import parse_headers
from gpuaug.decode.jpeg.jpegs import Jpegs
from gpuaug.decode.pictures import open_picture

_SIZE = 43, 53  # No multiple of an MCU.
# One inside the image, one at its far corner, and one that is padded.
_BOXES = Box(17, 19, 14, 29), Box(9, 5, 34, 48), Box(-3, 20, 30, 40)
_QUALITY = 30
_LEAST_BYTES = 3072  # A smaller file has no room for a seek index.


def difference(device: torch.device) -> str | None:
    """What came out differently, or None."""
    files = _jpegs()
    boxes = [_BOXES[i % len(_BOXES)] for i in range(len(files))]
    decoded = decode_on_device(list(files.values()), boxes, device)
    wrong = [
        name
        for (name, data), box, pixels in zip(files.items(), boxes, decoded, strict=True)
        if pixels is None
        or not np.array_equal(pixels, cut(open_picture(data).pixels(Converter()), box))
    ]
    return f"the pixels differ for {', '.join(wrong)}" if wrong else None


def staged(files: Sequence[bytes], boxes: Sequence[Box]) -> LanePayloads | None:
    """What the decode threads would hand to the device for an upright box of each JPEG."""
    encoded = pack(files, [len(data) // SEEK_INDEX_RATIO for data in files])
    headers, shapes = parse_headers(encoded.buffer, encoded.spans, True)
    jpegs = Jpegs(encoded, headers, np.arange(len(files)), shapes)
    return jpegs.lanes(regions_of(boxes), borrow=lambda size: np.empty(size, np.uint8))


def decode_on_device(
    files: Sequence[bytes], boxes: Sequence[Box], device: torch.device
) -> list[Pixels | None]:
    """An upright box of each JPEG, or None for one that is left to the host. This waits."""
    from gpuaug.kernels import jpeg

    found: list[Pixels | None] = [None] * len(files)
    if not (jpegs := staged(files, boxes)):
        return found

    chunks, starts = cut_into_chunks(jpegs.photos)
    payloads = cuda.send(torch.from_numpy(jpegs.data), device)
    table = jpegs.photos.view(np.int32).reshape(len(starts), -1)
    photos = cuda.send(torch.from_numpy(table), device)
    places = np.flatnonzero(jpegs.taken)
    for chunk in chunks:
        out = torch.empty((chunk.rgb_bytes,), dtype=torch.uint8, device=device)
        with cuda.current(device):
            jpeg.decode(payloads, photos[chunk.photos], out, lanes=chunk.lanes, blocks=chunk.blocks)
        regions = np.split(out.cpu().numpy(), starts[chunk.photos][1:])
        for place, pixels in zip(places[chunk.photos], regions, strict=True):
            found[place] = pixels.reshape(boxes[place].height, boxes[place].width, 3)
    return found


def _jpegs() -> dict[str, bytes]:
    pixels = np.random.default_rng(0).integers(0, 256, (*_SIZE, 3), np.uint8)
    files = {
        ":".join(name): simplejpeg.encode_jpeg(pixels, _QUALITY, colorsubsampling=name)
        for name in ("444", "422", "420", "440", "411")
    }
    image = Image.fromarray(pixels)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    files |= {
        "grey": _saved(image.convert("L"), quality=100),
        "optimized tables": _saved(image, optimize=True),
        "restart markers": _saved(image, restart_marker_blocks=3),
        "a turned photo": _saved(image, exif=turned),
    }
    return {name: data.ljust(_LEAST_BYTES, b"\0") for name, data in files.items()}


def _saved(image: Image.Image, quality: int = _QUALITY, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, **options)
    return file.getvalue()
