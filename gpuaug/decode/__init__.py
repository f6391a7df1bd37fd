"""Turns an image's bytes into its size, and then into the pixels of a box."""

from typing import Protocol

import numpy as np

from gpuaug.decode import jpeg_header
from gpuaug.decode.jpeg import JpegPicture
from gpuaug.decode.pillow import PillowPicture
from gpuaug.errors import Fault
from gpuaug.geometry import Box, Pixels, cut
from gpuaug.record import Scratch

MAX_PIXELS = 100_000_000


class Picture(Protocol):
    format: str
    was_cut: bool  # Whether `pixels` went by way of the seek index.

    @property
    def size(self) -> tuple[int, int]:
        """(height, width) when upright."""

    def pixels(self, box: Box) -> Pixels:
        """RGB, black beyond the edges. The result may be strided."""


class Decoded:
    format = "array"
    was_cut = False

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels
        self.size = pixels.shape[0], pixels.shape[1]

    def pixels(self, box: Box) -> Pixels:
        return cut(self._pixels, box)


def open_picture(
    data: bytes | Pixels,
    exif: bool = True,
    max_pixels: int = MAX_PIXELS,
    scratch: Scratch | None = None,
) -> Picture:
    """Know the format by content, and check the size in the header before anything is decoded."""
    if isinstance(data, np.ndarray):
        return Decoded(data)
    header = jpeg_header.parse(data)
    picture = JpegPicture(data, header, exif, scratch) if header else PillowPicture(data, exif)
    if picture.height * picture.width > max_pixels:
        raise Fault(
            f"is {picture.width:,}x{picture.height:,} pixels, over the limit of {max_pixels:,}",
            "Raise max_pixels",
        )
    return picture
