"""Turns a Pillow image of any mode into 8-bit RGB."""

import numpy as np
from PIL import Image

from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Pixels


def to_rgb(image: Image.Image) -> Pixels:
    """Drop alpha, and scale deep grey to 8 bits where Pillow's own conversion would clip it."""
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        return np.repeat(_deep_grey(image)[..., None], 3, axis=2)
    if image.mode == "La" or (image.mode == "P" and "transparency" in image.info):
        image = image.convert("LA" if image.mode == "La" else "RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _deep_grey(image: Image.Image) -> Pixels:
    values = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return np.asarray(values >> 8, np.uint8)
    # 32-bit values have no agreed range. Take the smallest usual one that holds them.
    low = values.min()
    high = values.max()
    for white in (1, 255, 65535) if image.mode == "F" else (255, 65535):
        if low >= 0 and high <= white:
            return np.asarray(np.rint(values * (255 / white)), np.uint8)
    raise Fault(f"has values from {low} to {high}, outside 0 to 65,535", "Scale it to 8 or 16 bits")
