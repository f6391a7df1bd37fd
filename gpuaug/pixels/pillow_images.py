"""Takes the values out of a Pillow image of any mode, with what its file declares about them."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from gpuaug.core.values.geometry import Pixels
from gpuaug.core.values.record import Raster
from gpuaug.pixels import pillow_files, tiff

# Pillow keeps 8 bits of these formats' deeper colours, and no trace of the others.
_NARROWED = ("PNG", "PPM", "JPEG2000", "SGI")


def values_of(image: Image.Image) -> Pixels | Raster:
    """Pixels, if no setting could change them. Raises Fault for a layout that Pillow misreads."""
    if image.mode == "RGB" and not (image.format or image.info):  # No file has left a trace.
        return np.asarray(image)
    layout = tiff_layout(image)  # Pillow would call some layouts damaged as it loads them.
    pillow_files.load(image)
    is_deep_grey = image.mode in ("I", "F") or image.mode.startswith("I;")
    raster = _deep_grey(image, layout) if is_deep_grey else _colours(image, layout)
    orientation = pillow_files.orientation_of(image)
    if orientation != 1:
        return replace(raster, orientation=orientation, is_turned=pillow_files.is_turned(image))
    is_plain = raster.alpha is None and raster.narrowed is False and not raster.left_out
    return raster.values if is_plain and not is_deep_grey else raster


def is_narrowed(image: Image.Image) -> bool | None:
    """Whether Pillow has kept only 8 bits of deeper values. None if the image does not tell."""
    if image.mode not in ("L", "LA", "RGB", "RGBA", "RGBX", "CMYK"):
        return False
    if layout := tiff_layout(image):
        return layout.bits > 8
    if image.format not in _NARROWED:
        return False
    bits = pillow_files.stored_bits(image)
    if bits is None:
        return False if image.mode == "L" else None
    return bits > 8


def tiff_layout(image: Image.Image) -> tiff.TiffLayout | None:
    """None for other formats. Raises Fault for a layout that Pillow misreads."""
    if image.format != "TIFF" or not hasattr(image, "tag_v2"):
        return None
    layout = tiff.layout_of(image.tag_v2)
    tiff.check(layout)
    return layout


def left_out(layout: tiff.TiffLayout | None) -> str:
    return "bands beside its colours and alpha" if layout and layout.spare_bands else ""


def keyed_alpha(values: Any, key: Any) -> Pixels | None:
    """A PNG may name one colour, its `key`, as transparent."""
    if key is None:
        return None
    return np.asarray(255 * (values != key).any(axis=2, keepdims=True), np.uint8)


def _colours(image: Image.Image, layout: tiff.TiffLayout | None) -> Raster:
    narrowed = is_narrowed(image)
    if not _has_alpha(image):
        return Raster(_in_mode(image, "RGB"), narrowed=narrowed, left_out=left_out(layout))
    straight = image.convert("LA") if image.mode == "La" else image  # La converts to no other.
    bands = _in_mode(straight, "RGBA")
    return Raster(bands[..., :3], bands[..., 3:], narrowed=narrowed, left_out=left_out(layout))


def _has_alpha(image: Image.Image) -> bool:
    """A palette's alpha values mean nothing in an image that has only inherited its `info`."""
    if image.mode in ("1", "L", "RGB") and isinstance(image.info.get("transparency"), bytes):
        return False
    return image.has_transparency_data


def _in_mode(image: Image.Image, mode: str) -> Pixels:
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _deep_grey(image: Image.Image, layout: tiff.TiffLayout | None) -> Raster:
    values = np.asarray(image)[..., None]
    if layout is None:
        has_16_bits = image.mode.startswith("I;16") or image.format in ("PNG", "PPM")
        white = 65535 if has_16_bits and image.mode != "F" else None
        return Raster(values, keyed_alpha(values, image.info.get("transparency")), white)

    if layout.bits == 32 and layout.numbers == tiff.UNSIGNED:
        values = values.view(np.uint32)  # Pillow has only signed 32-bit integers.
    magnitude_bits = layout.bits - (layout.numbers == tiff.SIGNED)
    white = None if layout.bits == 32 else (1 << magnitude_bits) - 1
    return Raster(values, white=white, inverted=layout.colours == tiff.WHITE_IS_ZERO)
