"""Opens one image of any format, to be decoded whole."""

from typing import Protocol

from gpuaug.core.values.geometry import Pixels
from gpuaug.decode.jpeg.header import parse_header
from gpuaug.decode.jpeg.whole import JpegPicture
from gpuaug.decode.pillow import PillowPicture
from gpuaug.decode.size_limit import MAX_PIXELS, check_size
from gpuaug.pixels.rgb import Converter


class Picture(Protocol):
    format: str
    orientation: int  # By EXIF. It is known once the pixels are.

    def pixels(self, converter: Converter) -> Pixels:
        """Upright RGB, which may be strided. It is called once."""


def open_picture(data: bytes, exif: bool = True, max_pixels: int = MAX_PIXELS) -> Picture:
    """Recognise the format by content, and check the size in the header. Nothing is decoded."""
    header = parse_header(data, exif)
    picture = JpegPicture(data, header) if header["height"] else PillowPicture(data, exif)
    check_size(picture.height, picture.width, max_pixels)
    return picture
