"""What a Pillow image's file says about it. Pillow forgets some of that as it loads the pixels."""

from typing import Any

from PIL import ExifTags, Image

# The keys under which `note` keeps it in the image's `info`.
_BITS = "gpuaug.bits"
_LOSSLESS = "gpuaug.lossless"
_ORIENTATION = "gpuaug.orientation"

_FEW_BITS = {"L;2": 2, "L;4": 4}  # By Pillow's name for the stored layout.
_J2K_START = b"\xff\x4f\xff\x51"
_J2K_DEPTH = 42  # Bytes from there to the first band's bits, less one.
_J2K_SEARCHED = 1 << 20  # Bytes. Metadata may come first.
_WEBP_FRAME_HEADER = 24  # Bytes before the chunks within a frame of an animation.


def load(image: Image.Image) -> None:
    """Read the pixels, which `Image.open` has not."""
    note(image)
    image.load()


def note(image: Any) -> None:
    """Keep what only an image that is not yet loaded can tell."""
    if getattr(image, "fp", None) is None:
        return
    if image.format == "WEBP":
        image.info[_LOSSLESS] = _is_lossless_webp(_first_bytes(image, -1))
    elif image.tile:
        image.info[_BITS] = _bits(image)
        if image.format == "TIFF":
            image.info[_ORIENTATION] = _tag(image)


def stored_bits(image: Image.Image) -> int | None:
    """Of a band that Pillow gives 8: 2, 4, 8, or 16 for any more. None if that was not noted."""
    return image.info.get(_BITS) if image.format else None


def is_lossless_webp(image: Image.Image) -> bool | None:
    """None if that was not noted."""
    return image.info.get(_LOSSLESS)


def orientation_of(image: Image.Image) -> int:
    """A loaded image's EXIF orientation, from 1 for upright to 8."""
    return int(image.info.get(_ORIENTATION, 1)) if is_turned(image) else _tag(image)


def is_turned(image: Image.Image) -> bool:
    """Whether Pillow has applied the orientation as it loaded the image."""
    return image.format == "TIFF"


def _tag(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Damaged metadata does not spoil the pixels.
        return 1
    return tag if isinstance(tag, int) and 1 <= tag <= 8 else 1


def _bits(image: Any) -> int:
    codec, _, _, arguments = image.tile[0]
    layout = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
    match image.format:
        case "PNG" | "SGI":
            is_deep = ";16" in layout or codec == "SGI16"
        case "PPM":  # The arguments end in its largest value, unless that is 255.
            is_deep = image.mode == "RGB" and codec != "raw" and arguments[-1] > 255
        case "JPEG2000":
            head = _first_bytes(image, _J2K_SEARCHED)
            depth = head[head.find(_J2K_START) :][_J2K_DEPTH : _J2K_DEPTH + 1]
            is_deep = int.from_bytes(depth, "big") & 0x7F >= 8
        case _:
            is_deep = False
    return 16 if is_deep else _FEW_BITS.get(layout, 8)


def _first_bytes(image: Any, count: int) -> bytes:
    place = image.fp.tell()
    image.fp.seek(0)
    data: bytes = image.fp.read(count)
    image.fp.seek(place)
    return data


def _is_lossless_webp(data: bytes) -> bool:
    """By the name of the chunk that holds its first picture."""
    at = 12
    while (name := data[at : at + 4]) not in (b"VP8L", b"VP8 ", b""):
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        at += _WEBP_FRAME_HEADER if name == b"ANMF" else 8 + size + size % 2
    return name == b"VP8L"
