"""Takes class numbers from a Pillow image: what its pixels hold, and never their colours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from gpuaug.core.errors import Fault
from gpuaug.decode import deep_colour

_LOSSY = "JPEG", "MPO", "AVIF", "HEIF"
_STRETCHES = {"L;2": 85, "L;4": 17}
_REMEDY = "Save it as a grey or palette PNG"


def check_exact(image: Image.Image, data: bytes | None = None) -> None:
    """Lossy compression makes up classes along each edge. `data` is the file, if at hand."""
    is_lossy_webp = image.format == "WEBP" and data is not None and b"VP8L" not in data
    if image.format in _LOSSY or is_lossy_webp or "jpeg" in str(image.info.get("compression")):
        raise Fault(f"is a lossy {image.format}, which keeps no class numbers", _REMEDY)
    if data is not None and deep_colour.is_deep(image):
        raise Fault("has colours of more than 8 bits, and not class numbers", _REMEDY)


def stretch_of(image: ImageFile.ImageFile) -> int:
    """Pillow stretches grey of 2 and 4 bits to 255, and forgets that once it has loaded them."""
    arguments = image.tile[0].args if image.tile else None
    raw_mode = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
    return _STRETCHES.get(str(raw_mode), 1)


def numbers_of(image: Image.Image) -> NDArray[Any]:
    numbers = np.asarray(image)
    if image.mode == "1":  # Its bytes are 0 and 255, under the name of bool.
        return np.asarray(numbers.view(np.uint8) != 0)
    return numbers
