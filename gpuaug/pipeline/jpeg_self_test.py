"""Decodes a few made-up JPEGs on a device and on the host, and compares them."""

import io
from collections.abc import Sequence

import numpy as np
import simplejpeg
import torch
from PIL import ExifTags, Image

from gpuaug.backends.gpu.jpegs import DeviceJpegs
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Box, Pixels, cut, regions_of
from gpuaug.core.values.payloads import PHOTO, Photo, Scans, written_width
from gpuaug.core.values.runs import pack
from gpuaug.decode.jpeg.header import parse_headers
from gpuaug.decode.jpeg.jpegs import Jpegs
from gpuaug.decode.jpeg.scans import PIECE_BITS
from gpuaug.decode.photos import open_picture
from gpuaug.pixels.rgb import Converter

_SIZE = 27, 37  # No multiple of an MCU.
# One inside the image, one at its far corner, and one that is padded.
_BOXES = Box(17, 19, 7, 13), Box(9, 5, 18, 32), Box(-3, 20, 20, 24)
_QUALITY = 10
# Pieces this short give even these small files several threads, and wrong guesses to mend.
_PIECE_BITS = 32
_DAMAGED = "a damaged file"


def difference(device: torch.device) -> str | None:
    """What came out differently, or None."""
    files = _jpegs()
    boxes = [_BOXES[i % len(_BOXES)] for i in range(len(files))]
    decoded = decode_on_device(list(files.values()), boxes, device, piece_bits=_PIECE_BITS)
    wrong = []
    for (name, data), box, pixels in zip(files.items(), boxes, decoded, strict=True):
        if pixels is None or name == _DAMAGED:
            same = pixels is None and name == _DAMAGED
        else:
            same = np.array_equal(pixels, cut(open_picture(data).pixels(Converter()), box))
        if not same:
            wrong.append(name)
    return f"the results differ for {', '.join(wrong)}" if wrong else None


def scans_of(files: Sequence[bytes], boxes: Sequence[Box], piece_bits: int = PIECE_BITS) -> Scans:
    """What the decode threads would hand to the device for an upright box of each JPEG."""
    encoded = pack(files, [0] * len(files))
    headers, shapes = parse_headers(encoded.buffer, encoded.ranges, True)
    jpegs = Jpegs(encoded, headers, np.arange(len(files)), shapes)
    return jpegs.scans(regions_of(boxes), (), piece_bits)


def decode_on_device(
    files: Sequence[bytes],
    boxes: Sequence[Box],
    device: torch.device,
    piece_bits: int = PIECE_BITS,
) -> list[Pixels | None]:
    """An upright box of each JPEG, or None for one that is left to the host or handed back.

    It works on a stream of its own, and waits only for that.
    """
    found: list[Pixels | None] = [None] * len(files)
    scans = scans_of(files, boxes, piece_bits)
    if not len(scans.chosen):
        return found
    table_at = int(scans.starts[-1])
    host = cuda.host_empty((table_at + len(scans.chosen) * PHOTO.itemsize,), torch.uint8, device)
    photos = scans.write(slice(0, len(scans.chosen)), host.numpy(), 0)
    jpegs = DeviceJpegs(photos, table_at, len(host))
    host.numpy()[jpegs.table] = photos.view(np.uint8)
    copies = []

    def decode(buffer: torch.Tensor) -> list[torch.Tensor]:
        made = jpegs.search(buffer)
        for chunk in jpegs.chunks:
            jpegs.decode(chunk)
            copies.append(cuda.fetch(buffer))
        return made

    cuda.wait(cuda.Uploader(device).upload(host, jpegs.spare, decode).event, device)
    photos = jpegs.report.numpy().view(PHOTO).ravel().view(np.recarray)
    for chunk, copy in zip(jpegs.chunks, copies, strict=True):
        for i in range(len(photos))[chunk.photos]:
            if not photos[i].doubtful:
                place = scans.chosen[i]
                found[place] = _region(copy.numpy()[jpegs.rgb_starts[i] :], photos[i], boxes[place])
    return found


def _region(rgb: Pixels, photo: Photo, box: Box) -> Pixels:
    width = written_width(photo) if photo.octets else box.width
    left = photo.left % 8 if photo.octets else 0
    return rgb[: 3 * box.height * width].reshape(box.height, width, 3)[:, left : left + box.width]


def _jpegs() -> dict[str, bytes]:
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
    pixels = np.array(coarse.resize(_SIZE[::-1]))
    pixels[16:24, 24:32] = rng.integers(0, 256, (8, 8, 1))  # One block with high frequencies too.
    files = {
        ":".join(name): simplejpeg.encode_jpeg(pixels, _QUALITY, colorsubsampling=name)
        for name in ("444", "422", "440", "420", "411")
    }
    image = Image.fromarray(pixels)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    plain = _saved(image)
    return files | {
        "padding": plain,
        "grey": _saved(image.convert("L")),
        "restart markers": _saved(image, restart_marker_blocks=3),
        "optimized tables": _saved(image, optimize=True, subsampling=0),
        "a turned photo": _saved(image, exif=turned),
        _DAMAGED: plain[:-40] + plain[-20:],
    }


def _saved(image: Image.Image, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=_QUALITY, **options)
    return file.getvalue()
