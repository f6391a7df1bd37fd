"""Takes class numbers from a Pillow image: what its pixels hold, and never their colours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuaug.core.errors import Fault
from gpuaug.pixels import pillow_files
from gpuaug.pixels.pillow_images import is_narrowed

_LOSSY = "JPEG", "MPO", "AVIF", "HEIF"
_MAYBE_LOSSY = "JPEG2000", "JXL", "DDS"  # Pillow does not tell.
_REMEDY = "Save it as a grey or palette PNG"
_IF_EXACT = "If its numbers are exact, give it as an array. Else save it as a grey or palette PNG"


def numbers_of(image: Image.Image) -> NDArray[Any]:
    """Of an image that was noted before it was loaded. Raises Fault if they are not the file's."""
    _check_lossless(image)
    if is_narrowed(image):
        raise Fault("has colours of more than 8 bits, and not class numbers", _REMEDY)
    numbers = np.asarray(image)
    if image.mode == "1":  # Its bytes are 0 and 255, under the name of bool.
        return np.asarray(numbers.view(np.uint8) != 0)
    if not image.format and _was_lossy(image) and not np.isin(numbers, (0, 255)).all():
        # Black and white have been through a threshold.
        raise Fault("was made from a JPEG or WebP, which may be lossy", _IF_EXACT)
    bits = pillow_files.stored_bits(image) or 8
    return numbers // (255 // (2**bits - 1)) if bits < 8 else numbers  # Pillow stretches those.


def _check_lossless(image: Image.Image) -> None:
    """Lossy compression makes up classes along each edge."""
    lossless = pillow_files.is_lossless_webp(image) if image.format == "WEBP" else True
    compression = str(image.info.get("compression"))
    if image.format in _LOSSY or lossless is False or "jpeg" in compression:
        raise Fault(f"is a lossy {image.format or 'TIFF'}, which keeps no class numbers", _REMEDY)
    if image.format in _MAYBE_LOSSY or lossless is None or compression == "webp":
        raise Fault(f"is a {image.format or 'TIFF'}, which may be lossy", _IF_EXACT)


def _was_lossy(image: Image.Image) -> bool:
    """A converted copy has no format, but it inherits `info`. Only WebP's background is a tuple."""
    is_webp = isinstance(image.info.get("background"), tuple)
    if is_webp:
        return not pillow_files.is_lossless_webp(image)
    return not {"jfif", "adobe", "progressive"}.isdisjoint(image.info)
