"""Takes the colours or class numbers out of a Pillow image, with what its file declares of them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from gpuaug.core.errors import Fault
from gpuaug.core.values.geometry import Pixels
from gpuaug.core.values.record import Raster
from gpuaug.pixels import tiff

# Pillow keeps 8 bits of these formats' deeper colours, and no trace of the others.
_NARROWED = ("PNG", "PPM", "JPEG2000", "SGI")

# The keys under which `note` keeps it in the image's `info`.
_BITS = "gpuaug.bits"
_LOSSLESS = "gpuaug.lossless"
_ORIENTATION = "gpuaug.orientation"

_FEW_BITS = {"L;2": 2, "L;4": 4}  # By Pillow's raw mode.
_J2K_START = b"\xff\x4f\xff\x51"
_J2K_DEPTH = 42  # Bytes from there to the first band's bits, less one.
_J2K_SEARCHED = 1 << 20  # Bytes. Metadata may come first.
_WEBP_FRAME_HEADER = 24  # Bytes before the chunks within a frame of an animation.

_LOSSY = "JPEG", "MPO", "AVIF", "HEIF"
_MAYBE_LOSSY = "JPEG2000", "JXL", "DDS"  # Pillow does not tell.
_SAVE_AS_PNG = "Save it as a grey or palette PNG"
_IF_EXACT = "If its numbers are exact, give it as an array. Else save it as a grey or palette PNG"


def values_of(image: Image.Image) -> Pixels | Raster:
    """Its RGB, or a Raster if a setting could change that. Raises Fault for a misread TIFF."""
    if image.mode == "RGB" and not (image.format or image.info):  # No file has left a trace.
        return np.asarray(image)
    tags = tiff_tags(image)  # Pillow would call some TIFFs damaged as it loads them.
    load(image)
    is_deep_grey = image.mode in ("I", "F") or image.mode.startswith("I;")
    raster = _deep_grey(image, tags) if is_deep_grey else _colours(image, tags)
    orientation = orientation_of(image)
    if orientation != 1:
        return replace(raster, orientation=orientation, is_turned=is_turned(image))
    is_plain = raster.alpha is None and raster.narrowed is False and not raster.left_out
    return raster.values if is_plain and not is_deep_grey else raster


def raster_of(image: Image.Image) -> Raster:
    values = values_of(image)
    return values if isinstance(values, Raster) else Raster(values)


def _is_narrowed(image: Image.Image) -> bool | None:
    """Whether Pillow has kept only 8 bits of deeper values. None if the image does not tell."""
    if image.mode not in ("L", "LA", "RGB", "RGBA", "RGBX", "CMYK"):
        return False
    if tags := tiff_tags(image):
        return tags.bits > 8
    if image.format not in _NARROWED:
        return False
    bits = _stored_bits(image)
    if bits is None:
        return False if image.mode == "L" else None
    return bits > 8


def tiff_tags(image: Image.Image) -> tiff.TiffTags | None:
    """A TIFF's tags, or None for other formats. Raises Fault for a TIFF that Pillow misreads."""
    if image.format != "TIFF" or not hasattr(image, "tag_v2"):
        return None
    tags = tiff.tags_of(image.tag_v2)
    tiff.check(tags)
    return tags


def left_out(tags: tiff.TiffTags | None) -> str:
    return "bands beside its colours and alpha" if tags and tags.spare_bands else ""


def keyed_alpha(values: Any, key: Any) -> Pixels | None:
    """The alpha of a PNG that names one colour, its `key`, as transparent."""
    if key is None:
        return None
    return np.asarray(255 * (values != key).any(axis=2, keepdims=True), np.uint8)


def _colours(image: Image.Image, tags: tiff.TiffTags | None) -> Raster:
    narrowed = _is_narrowed(image)
    if not _has_alpha(image):
        return Raster(_in_mode(image, "RGB"), narrowed=narrowed, left_out=left_out(tags))
    straight = image.convert("LA") if image.mode == "La" else image  # La converts to no other.
    bands = _in_mode(straight, "RGBA")
    return Raster(bands[..., :3], bands[..., 3:], narrowed=narrowed, left_out=left_out(tags))


def _has_alpha(image: Image.Image) -> bool:
    """Whether it has transparency. A converted copy may inherit a palette's, which is void."""
    if image.mode in ("1", "L", "RGB") and isinstance(image.info.get("transparency"), bytes):
        return False
    return image.has_transparency_data


def _in_mode(image: Image.Image, mode: str) -> Pixels:
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _deep_grey(image: Image.Image, tags: tiff.TiffTags | None) -> Raster:
    values = np.asarray(image)[..., None]
    if tags is None:
        has_16_bits = image.mode.startswith("I;16") or image.format in ("PNG", "PPM")
        white = 65535 if has_16_bits and image.mode != "F" else None
        return Raster(values, keyed_alpha(values, image.info.get("transparency")), white)

    if tags.bits == 32 and tags.numbers == tiff.UNSIGNED:
        values = values.view(np.uint32)  # Pillow has only signed 32-bit integers.
    magnitude_bits = tags.bits - (tags.numbers == tiff.SIGNED)
    white = None if tags.bits == 32 else (1 << magnitude_bits) - 1
    return Raster(values, white=white, inverted=tags.colours == tiff.WHITE_IS_ZERO)


def load(image: Image.Image) -> None:
    """Read the pixels, which `Image.open` has not."""
    note(image)
    image.load()


def note(image: Any) -> None:
    """Keep in an image's `info` what Pillow forgets about its file as it loads the pixels."""
    if getattr(image, "fp", None) is None:
        return
    if image.format == "WEBP":
        image.info[_LOSSLESS] = _is_lossless_webp(_first_bytes(image, -1))
    elif image.tile:
        image.info[_BITS] = _bits(image)
        if image.format == "TIFF":
            image.info[_ORIENTATION] = _orientation_tag(image)


def _stored_bits(image: Image.Image) -> int | None:
    """The file's bits for each 8-bit band: 2, 4, 8, or 16 for any more. None if not noted."""
    return image.info.get(_BITS) if image.format else None


def orientation_of(image: Image.Image) -> int:
    """A loaded image's EXIF orientation, from 1 for upright to 8."""
    return int(image.info.get(_ORIENTATION, 1)) if is_turned(image) else _orientation_tag(image)


def is_turned(image: Image.Image) -> bool:
    """Whether Pillow has applied the orientation as it loaded the image."""
    return image.format == "TIFF"


def _orientation_tag(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Damaged metadata does not spoil the pixels.
        return 1
    return tag if isinstance(tag, int) and 1 <= tag <= 8 else 1


def _bits(image: Any) -> int:
    codec, _, _, arguments = image.tile[0]
    raw_mode = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
    match image.format:
        case "PNG" | "SGI":
            is_deep = ";16" in raw_mode or codec == "SGI16"
        case "PPM":  # The arguments end in its largest value, unless that is 255.
            is_deep = image.mode == "RGB" and codec != "raw" and arguments[-1] > 255
        case "JPEG2000":
            head = _first_bytes(image, _J2K_SEARCHED)
            depth = head[head.find(_J2K_START) :][_J2K_DEPTH : _J2K_DEPTH + 1]
            is_deep = int.from_bytes(depth, "big") & 0x7F >= 8
        case _:
            is_deep = False
    return 16 if is_deep else _FEW_BITS.get(raw_mode, 8)


def _first_bytes(image: Any, count: int) -> bytes:
    place = image.fp.tell()
    image.fp.seek(0)
    data: bytes = image.fp.read(count)
    image.fp.seek(place)
    return data


def _is_lossless_webp(data: bytes) -> bool:
    """Whether a WebP is lossless, by the name of the chunk that holds its first picture."""
    at = 12
    while (name := data[at : at + 4]) not in (b"VP8L", b"VP8 ", b""):
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        at += _WEBP_FRAME_HEADER if name == b"ANMF" else 8 + size + size % 2
    return name == b"VP8L"


def numbers_of(image: Image.Image) -> NDArray[Any]:
    """A label map's class numbers: what its pixels hold, and never their colours.

    The image must have been loaded by `load`. Raises Fault if the numbers may not be the file's.
    """
    _check_lossless(image)
    if _is_narrowed(image):
        raise Fault("has colours of more than 8 bits, and not class numbers", _SAVE_AS_PNG)
    numbers = np.asarray(image)
    if image.mode == "1":  # Its bytes are 0 and 255, under the name of bool.
        return np.asarray(numbers.view(np.uint8) != 0)
    # Pure black and white have been through a threshold since.
    if not image.format and _was_lossy(image) and not np.isin(numbers, (0, 255)).all():
        raise Fault("was made from a JPEG or WebP, which may be lossy", _IF_EXACT)
    bits = _stored_bits(image) or 8
    return numbers // (255 // (2**bits - 1)) if bits < 8 else numbers  # Pillow stretches those.


def _check_lossless(image: Image.Image) -> None:
    """Refuse a lossy label map, whose compression makes up classes along each edge."""
    lossless = image.info.get(_LOSSLESS) if image.format == "WEBP" else True
    compression = str(image.info.get("compression"))
    if image.format in _LOSSY or lossless is False or "jpeg" in compression:
        raise Fault(
            f"is a lossy {image.format or 'TIFF'}, which keeps no class numbers", _SAVE_AS_PNG
        )
    if image.format in _MAYBE_LOSSY or lossless is None or compression == "webp":
        raise Fault(f"is a {image.format or 'TIFF'}, which may be lossy", _IF_EXACT)


def _was_lossy(image: Image.Image) -> bool:
    """Whether a converted copy came from a lossy file, by the `info` that it has inherited."""
    is_webp = isinstance(image.info.get("background"), tuple)  # In no other format.
    if is_webp:
        return not image.info.get(_LOSSLESS)
    return not {"jfif", "adobe", "progressive"}.isdisjoint(image.info)
