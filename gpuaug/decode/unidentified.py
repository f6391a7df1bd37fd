"""Says what a file is that Pillow cannot open, so that a sound one is not called broken."""

from PIL import features

from gpuaug.core.errors import NEEDS_CLIP, Fault
from gpuaug.decode.video import containers
from gpuaug.pixels import tiff

_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_OPEN_EXR = b"\x76\x2f\x31\x01"


def explain(data: bytes) -> Fault:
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
    """The format, and what to do about it."""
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
