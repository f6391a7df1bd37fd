"""Decodes an image of any format that Pillow opens, into 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Pixels
from gpuaug.core.pillow_images import tiff_layout, values_of
from gpuaug.core.rgb import Converter
from gpuaug.decode import deep_colour, orientation, png, unidentified

# Pillow reads past the end of these formats even when the file is whole.
_READ_TO_THE_END = ("JPEG2000", "PPM")
_LOSSY = ("JPEG", "MPO", "AVIF", "HEIF")
_STRETCHES = {"L;2": 85, "L;4": 17}


class _Watched(io.BytesIO):
    """Notices a read at the very end, which is how a decoder finds that a file is truncated."""

    exhausted = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.exhausted |= not data and size != 0
        return data


class PillowPicture:
    def __init__(self, data: bytes, exif: bool, reduction: int = 1) -> None:
        if data.startswith(png.SIGNATURE):
            data = png.without_bulk(data)
        self._data = data
        self._exif = exif
        # Many training scripts set this flag, with which Pillow fills in what is missing.
        self._file = _Watched(data) if ImageFile.LOAD_TRUNCATED_IMAGES else io.BytesIO(data)
        with self._faults():
            self._image = Image.open(self._file)
        self.format = self._image.format or "unknown"
        if self.format == "EPS":
            raise Fault("is PostScript, which Pillow would run with Ghostscript", "Convert it")
        self.width, self.height = self._image.size  # As stored.
        if reduction > 1:
            self._image.draft(None, (self.width // reduction, self.height // reduction))

    def pixels(self, converter: Converter) -> Pixels:
        with self._faults(), self._image as image:
            layout = tiff_layout(image)  # Pillow would call some layouts damaged as it loads them.
            if layout and getattr(image, "is_animated", False):
                converter.report_left_out("pages after its first")
            deep = deep_colour.is_deep(image)
            self._load(image)  # A PNG may keep its orientation behind its pixels.
            values = deep_colour.values(self._data, image, converter) if deep else values_of(image)
            return orientation.upright(converter.pixels(values), self._turn())

    def numbers(self) -> NDArray[Any]:
        """What the pixels hold, upright: for a palette its places, and never its colours."""
        with self._faults(), self._image as image:
            if self.format in _LOSSY or deep_colour.is_deep(image):
                problem = f"is a {self.format} in mode {image.mode}, which keeps no class numbers"
                raise Fault(problem, "Save it as a grey or palette PNG")
            # Pillow stretches grey of 2 and 4 bits to 255, and forgets that once it has loaded.
            stretch = _STRETCHES.get(_raw_mode(image), 1)
            self._load(image)
            numbers = np.asarray(image)
            if image.mode == "1":  # Its bytes are 0 and 255, under the name of bool.
                numbers = numbers.view(np.uint8) != 0
            return orientation.upright(numbers // stretch if stretch > 1 else numbers, self._turn())

    def _load(self, image: Image.Image) -> None:
        if not isinstance(self._file, _Watched) or self.format in _READ_TO_THE_END:
            image.load()
            return
        self._file.exhausted = False
        image.load()
        if self._file.exhausted:
            raise Fault(f"is a truncated {self.format}", "Fetch it again")

    def _turn(self) -> int:
        if not self._exif:
            return orientation.UNKNOWN
        try:
            turn = self._image.getexif().get(ExifTags.Base.Orientation)
        except Exception:  # Damaged metadata does not spoil the pixels.
            return orientation.UNKNOWN
        return turn if isinstance(turn, int) else orientation.UNKNOWN

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except Fault:
            raise
        except UnidentifiedImageError:
            raise unidentified.explain(self._data) from None
        except Image.DecompressionBombError as error:
            advice = "Raise both max_pixels and PIL.Image.MAX_IMAGE_PIXELS"
            raise Fault(f"has too many pixels ({error})", advice) from error
        except Exception as error:  # Pillow's plugins raise many kinds on damaged files.
            raise Fault(f"cannot be decoded ({error or type(error).__name__})") from error


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """How the file lays out a pixel, by Pillow's name for that."""
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
