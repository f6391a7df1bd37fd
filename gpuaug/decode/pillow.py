"""Decodes a file of any format that Pillow opens, and works round what Pillow drops or refuses."""

import io
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError, features

from gpuaug.core.errors import NEEDS_CLIP, Fault
from gpuaug.core.values.geometry import Pixels, Size
from gpuaug.core.values.record import Raster
from gpuaug.decode import orientation
from gpuaug.decode.video import containers
from gpuaug.pixels import pillow_images, tiff
from gpuaug.pixels.rgb import DARK, FEW_LEVELS, Converter

# Pillow reads past the end of these formats even when the file is whole.
_READ_TO_THE_END = ("JPEG2000", "PPM")

# Pillow's raw modes, which end in the byte order: big, little or native.
_DEEP = re.compile(r"RGB[AX]?;16[BLN]|LA;16B")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
_SMALL_BYTES = 1000  # Deflate packs at most 1,032 to 1, so this stays within Pillow's limit.
# The texts in which Pillow looks for the orientation.
_ORIENTING = (b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif")
_MAX_ORIENTING_BYTES = 48 << 20  # All of them together. Pillow takes 64 MiB of text.
_CHUNK_OVERHEAD = 12  # A chunk's length, name and checksum.

_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_OPEN_EXR = b"\x76\x2f\x31\x01"


class _Watched(io.BytesIO):
    """Notices a read at the very end, which is how a decoder finds that a file is truncated."""

    exhausted = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.exhausted |= not data and size != 0
        return data


class PillowPicture:
    """One opened file. Decode it once. `pixels` and `class_numbers` set its `orientation`."""

    def __init__(self, data: bytes, exif: bool, reduction: int = 1) -> None:
        if data.startswith(_PNG_SIGNATURE):
            data = _without_bulk(data)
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
        self.orientation = orientation.UPRIGHT
        if reduction > 1:
            self._image.draft(None, (self.width // reduction, self.height // reduction))

    def upright_size(self) -> Size:
        """The size that `pixels` would have. It decodes only where it must."""
        with self._faults(), self._image as image:
            # Pillow decodes a PNG to look for an orientation behind its pixels.
            names = b"eXIf", *_ORIENTING
            if self.format == "PNG" and not any(name in self._data for name in names):
                return self.height, self.width
            if pillow_images.is_turned(image):
                self._load(image)
            self.orientation = pillow_images.orientation_of(image)
            _, _, transposed = orientation.turn(self.orientation)
            if transposed and pillow_images.is_turned(image) != self._exif:
                return image.width, image.height
            return image.height, image.width

    def pixels(self, converter: Converter) -> Pixels:
        with self._faults(), self._image as image:
            return self._oriented(converter.pixels(self._values(converter, all_bits=False)), image)

    def raster(self, converter: Converter) -> Raster:
        """Every bit of its values, not yet converted or turned."""
        with self._faults(), self._image as image:
            values = self._values(converter, all_bits=True)
            return replace(
                values if isinstance(values, Raster) else Raster(values),
                orientation=pillow_images.orientation_of(image),
                is_turned=pillow_images.is_turned(image),
            )

    def _values(self, converter: Converter, *, all_bits: bool) -> Pixels | Raster:
        image = self._image
        # Before loading, at which Pillow would call some sound TIFFs damaged.
        tags = pillow_images.tiff_tags(image)
        if tags and _has_further_pages(self._data, image):
            converter.check_left_out("several pages")
        deep = _is_deep_colour(image)
        self._load(image)
        if deep:
            return _deep_colours(self._data, image, all_bits or bool(converter.value_range))
        return pillow_images.values_of(image)

    def class_numbers(self) -> NDArray[Any]:
        """A label map's class numbers, turned as pixels are."""
        with self._faults(), self._image as image:
            if pillow_images.tiff_tags(image) and _has_further_pages(self._data, image):
                raise Fault("has several pages", "Store each map as a file of its own")
            self._load(image)
            return self._oriented(pillow_images.numbers_of(image), image)

    def _oriented(self, values: Any, image: Image.Image) -> Pixels:
        """Apply `exif` to a loaded image's values. A PNG may keep its orientation behind them."""
        self.orientation = pillow_images.orientation_of(image)
        is_turned = pillow_images.is_turned(image)
        return orientation.oriented(values, self.orientation, is_turned=is_turned, exif=self._exif)

    def _load(self, image: Image.Image) -> None:
        pillow_images.note(image)
        if not isinstance(self._file, _Watched) or self.format in _READ_TO_THE_END:
            image.load()
            return
        self._file.exhausted = False
        image.load()
        if self._file.exhausted:
            raise Fault(f"is a truncated {self.format}", "Fetch it again")

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except Fault:
            raise
        except UnidentifiedImageError:
            raise _unidentified(self._data) from None
        except Image.DecompressionBombError as error:
            advice = "Raise both max_pixels and PIL.Image.MAX_IMAGE_PIXELS"
            raise Fault(f"has too many pixels ({error})", advice) from error
        except Exception as error:  # Pillow's plugins raise many kinds on damaged files.
            raise Fault(f"cannot be decoded ({error or type(error).__name__})") from error


def _has_further_pages(data: bytes, first: Image.Image) -> bool:
    """Whether a TIFF has a second page. Smaller ones are thumbnails, or levels of a pyramid."""
    if not getattr(first, "is_animated", False):
        return False
    with Image.open(io.BytesIO(data)) as second:
        second.seek(1)
        return second.width * second.height >= first.width * first.height


def _is_deep_colour(image: Any) -> bool:
    """Whether it is a PNG or TIFF of 16-bit colours. Only an image not yet loaded can tell."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return False
    tags = pillow_images.tiff_tags(image)
    arguments = image.tile[0].args
    stored = arguments if isinstance(arguments, str) else arguments[0]
    return bool(_DEEP.fullmatch(stored)) and not (tags and tags.planar)


def _deep_colours(data: bytes, loaded: Image.Image, all_bits: bool) -> Raster:
    """All 16 bits of an RGB PNG or TIFF, of which Pillow keeps only the upper 8.

    The lower bits take a second decode, so they stay 0 where they do not matter.
    """
    upper = np.asarray(loaded)
    key = loaded.info.get("transparency")
    colours = upper[..., :3].astype(np.uint16) << 8
    lowest, highest = int(colours.min()) >> 8, int(colours.max()) >> 8
    may_be_refused = highest < DARK or highest - lowest <= FEW_LEVELS
    if all_bits or key is not None or may_be_refused:
        colours |= _lower_bytes(data)[..., :3]
    alpha = upper[..., 3:] if loaded.mode == "RGBA" else pillow_images.keyed_alpha(colours, key)
    return Raster(
        colours,
        alpha,
        white=65535,
        left_out=pillow_images.left_out(pillow_images.tiff_tags(loaded)),
    )


def _lower_bytes(data: bytes) -> Pixels:
    """The lower 8 bits, which Pillow keeps if it is told that the byte order is the other one."""
    image: Any
    with Image.open(io.BytesIO(data)) as image:
        if image.tile[0].args == "LA;16B":  # It has no other order, but its 4 bytes read as RGBA.
            image.tile = [tile._replace(args="RGBA") for tile in image.tile]
            return np.asarray(image)[..., 1:2]
        image.tile = [tile._replace(args=_swapped(tile.args)) for tile in image.tile]
        return np.asarray(image)


def _swapped(arguments: Any) -> Any:
    """A Pillow decoder's arguments, with the other byte order in their raw mode."""
    if isinstance(arguments, str):
        return arguments[:-1] + _OTHER_ORDER[arguments[-1]]
    return _swapped(arguments[0]), *arguments[1:]


def _without_bulk(data: bytes) -> bytes:
    """A PNG without bulky metadata, since Pillow refuses any that unpacks to over a megabyte.

    Colour profiles and texts change no pixel, and go. Texts that may hold the orientation stay,
    unpacked.
    """
    pieces: list[bytes] = []
    kept_from = 0
    room = _MAX_ORIENTING_BYTES
    at = len(_PNG_SIGNATURE)
    while at + _CHUNK_OVERHEAD <= len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        end = at + _CHUNK_OVERHEAD + size
        if end > len(data) or name == b"IEND":
            break
        if name in _PNG_METADATA and size > _SMALL_BYTES:
            replacement = _replacement_chunk(name, data[at + 8 : end - 4], room)
            room -= len(replacement)
            pieces += data[kept_from:at], replacement
            kept_from = end
        at = end
    return b"".join([*pieces, data[kept_from:]]) if pieces else data


def _replacement_chunk(name: bytes, body: bytes, room: int) -> bytes:
    keyword, _, rest = body.partition(b"\0")
    if name == b"iCCP" or keyword not in _ORIENTING:
        return b""
    if name == b"tEXt":
        return _chunk(name, body)
    if name == b"zTXt":
        return _chunk(b"tEXt", keyword + b"\0" + _unpacked(rest[1:], room))
    text = rest[2:].split(b"\0", 2)[-1]  # After two flags, a language and a translated keyword.
    compressed = rest[:1] != b"\0"
    return _chunk(name, keyword + bytes(5) + (_unpacked(text, room) if compressed else text))


def _unpacked(packed: bytes, room: int) -> bytes:
    try:
        text = zlib.decompressobj().decompress(packed, max(room, 0) + 1)
    except zlib.error:  # Damaged metadata does not spoil the pixels.
        return b""
    if len(text) > room:
        problem = f"is a PNG with over {_MAX_ORIENTING_BYTES >> 20} MiB of XMP or EXIF"
        raise Fault(problem, "Save it without that metadata")
    return text


def _chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def _unidentified(data: bytes) -> Fault:
    """Say what a file is that Pillow cannot open, so that a sound one is not called broken."""
    if containers.demuxer(data):
        return Fault("is a video, and not an image", NEEDS_CLIP, skippable=False)
    if missing := _missing_codec(data):
        name, advice = missing
        return Fault(f"is {name}, for which Pillow has no decoder here", advice, skippable=False)
    if fault := tiff.unopened(data):
        return fault
    begins = f"begins with {data[:24]!r}" if data else "is empty"
    return Fault(f"is not an image that Pillow knows: it {begins}")


def _missing_codec(data: bytes) -> tuple[str, str] | None:
    """A format that Pillow has no decoder for, and what to do about it."""
    if data[4:8] == b"ftyp" and data[8:12] in containers.STILL_BRANDS:
        if b"avif" not in data[8 : int.from_bytes(data[:4], "big")]:
            return "a HEIC or HEIF image", (
                "Install pillow-heif, and call pillow_heif.register_heif_opener() before loading"
            )
        if "avif" not in features.get_supported_modules():
            return "an AVIF image", "Update Pillow, with: pip install --upgrade pillow"
    if data.startswith(_JPEG_XL):
        return "a JPEG XL image", "Convert it to JPEG or PNG"
    if data.startswith(_OPEN_EXR):
        return "an OpenEXR image", "Convert it to a 16-bit PNG"
    if data[128:132] == b"DICM":
        return "a DICOM file", "Store its pixels as a 16-bit PNG"
    return None
