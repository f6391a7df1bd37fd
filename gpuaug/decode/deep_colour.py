"""Recovers all 16 bits of an RGB PNG or TIFF, of which Pillow keeps only the upper 8."""

import io
import re
import sys
from typing import Any

import numpy as np
from PIL import Image

from gpuaug.core.values.geometry import Pixels
from gpuaug.core.values.record import Raster
from gpuaug.pixels.pillow_images import keyed_alpha, left_out, tiff_layout
from gpuaug.pixels.rgb import DARK, FEW_LEVELS, Converter

# Pillow's name for the stored layout, which ends in the byte order: big, little or native.
_DEEP = re.compile(r"RGB[AX]?;16[BLN]|LA;16B")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(image: Any) -> bool:
    """Whether `values` can read it. Only an image that is not yet loaded can tell."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return False
    layout = tiff_layout(image)
    arguments = image.tile[0].args
    stored = arguments if isinstance(arguments, str) else arguments[0]
    return bool(_DEEP.fullmatch(stored)) and not (layout and layout.planar)


def values(data: bytes, loaded: Image.Image, converter: Converter) -> Raster:
    """The lower bits take a second decode, so they stay 0 where they do not matter."""
    upper = np.asarray(loaded)
    key = loaded.info.get("transparency")
    colours = upper[..., :3].astype(np.uint16) << 8
    lowest, highest = int(colours.min()) >> 8, int(colours.max()) >> 8
    may_be_refused = highest < DARK or highest - lowest <= FEW_LEVELS
    if converter.value_range or key is not None or may_be_refused:
        colours |= _lower_bytes(data)[..., :3]
    alpha = upper[..., 3:] if loaded.mode == "RGBA" else keyed_alpha(colours, key)
    return Raster(colours, alpha, white=65535, left_out=left_out(tiff_layout(loaded)))


def _lower_bytes(data: bytes) -> Pixels:
    """Pillow decodes these if it is told that the bytes are in the other order."""
    image: Any
    with Image.open(io.BytesIO(data)) as image:
        if image.tile[0].args == "LA;16B":  # It has no other order, but its 4 bytes read as RGBA.
            image.tile = [tile._replace(args="RGBA") for tile in image.tile]
            return np.asarray(image)[..., 1:2]
        image.tile = [tile._replace(args=_swapped(tile.args)) for tile in image.tile]
        return np.asarray(image)


def _swapped(arguments: Any) -> Any:
    """A decoder's arguments are the stored layout, or begin with it."""
    if isinstance(arguments, str):
        return arguments[:-1] + _OTHER_ORDER[arguments[-1]]
    return _swapped(arguments[0]), *arguments[1:]
