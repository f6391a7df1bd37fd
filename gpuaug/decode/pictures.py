"""Opens one image of any format, to be decoded whole."""

from typing import Protocol

from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Pixels
from gpuaug.decode.jpeg import jpeg_header
from gpuaug.decode.jpeg.whole import JpegPicture
from gpuaug.decode.pillow import PillowPicture

MAX_PIXELS = 100_000_000


class Picture(Protocol):
    format: str

    def pixels(self) -> Pixels:
        """Upright RGB, which may be strided. It is called once."""


def open_picture(data: bytes, exif: bool = True, max_pixels: int = MAX_PIXELS) -> Picture:
    """Know the format by content, and check the size in the header before anything is decoded."""
    header = jpeg_header.parse(data, exif)
    picture = JpegPicture(data, header) if header["height"] else PillowPicture(data, exif)
    check_size(picture.height, picture.width, max_pixels)
    return picture


def check_size(height: int, width: int, max_pixels: int) -> None:
    if height * width > max_pixels:
        raise too_large(height, width, max_pixels)


def too_large(height: int, width: int, max_pixels: int) -> Fault:
    problem = f"is {width:,}x{height:,} pixels, over the limit of {max_pixels:,}"
    return Fault(problem, "Raise max_pixels")
