"""Opens a sample's second picture: as 8-bit RGB, or as a map of the values that it holds."""

import reprlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Raster
from gpuaug.core.values.runs import pack
from gpuaug.decode import orientation
from gpuaug.decode.base import Images, check_size
from gpuaug.decode.jpeg.header import parse_headers
from gpuaug.decode.jpeg.jpegs import Jpegs
from gpuaug.decode.photos import Arrays
from gpuaug.decode.pillow import PillowPicture
from gpuaug.pixels import pillow_images
from gpuaug.pixels.rgb import Converter

_ONE_PLACE = np.zeros(1, np.int64)


def open_pair(
    content: Any, converter: Converter, *, exif: bool, max_pixels: int
) -> tuple[Images | NDArray[Any], int]:
    """One picture or values [C, H, W], and its EXIF orientation. A JPEG is not decoded yet.

    Deep values make a picture only if the converter has a `value_range`.
    """
    if isinstance(content, bytes):
        encoded = pack([content], seek_index_sizes=[0])
        headers, shapes = parse_headers(encoded.buffer, encoded.ranges, exif)
        height, width, _, _, own = shapes[0].item()
        if height:
            check_size(height, width, max_pixels)
            return Jpegs(encoded, headers, _ONE_PLACE, shapes), own
        file = PillowPicture(content, exif)
        check_size(file.height, file.width, max_pixels)
        raster = file.raster(converter)
    elif isinstance(content, Image.Image):
        raster = pillow_images.raster_of(content)
    else:
        raster = content if isinstance(content, Raster) else _raster_of_array(content)

    is_picture = raster.values.dtype == np.uint8 or converter.value_range
    if is_picture and raster.values.shape[2] not in (1, 3):
        problem = f"has {raster.values.shape[2]} channels, and a picture has 1, 3 or 4"
        raise Fault(problem, "Store it as floats, whose values are kept")
    if raster.narrowed:
        raise Fault("has 16-bit colours, of which Pillow gives 8", "Give it as a PNG's bytes")
    if raster.left_out:
        converter.check_left_out(raster.left_out)
    if not is_picture and raster.alpha is not None and raster.alpha.min() < 255:
        converter.check_left_out("transparent pixels")
    values = orientation.oriented(
        converter.pixels(raster) if is_picture else raster.values,
        raster.orientation,
        is_turned=raster.is_turned,
        exif=exif,
    )
    opened = Arrays(_ONE_PLACE, [values]) if is_picture else values.transpose(2, 0, 1)
    return opened, raster.orientation


def _raster_of_array(content: Any) -> Raster:
    """The shorter of an array's first and last axes holds its channels.

    If they are equal, a tensor is [C, H, W], as in torchvision, and an array [H, W, C].
    """
    is_tensor = isinstance(content, torch.Tensor)
    if is_tensor:
        content = (content.float() if content.dtype == torch.bfloat16 else content).numpy(
            force=True
        )
    if not isinstance(content, np.ndarray) or content.dtype.kind not in "biuf":
        raise Fault(
            f"is {reprlib.repr(content)}, and no picture or array of numbers",
            'For paths, give the column a name with an extension, such as "hint.png"',
        )
    if content.ndim not in (2, 3) or not content.size:
        raise Fault(f"has the shape {content.shape}", "Store [H, W], [H, W, C] or [C, H, W]")
    if content.ndim == 2:
        content = content[..., None]
    elif len(content) < content.shape[2] + is_tensor:
        content = content.transpose(1, 2, 0)
    if content.dtype != np.uint8:
        return Raster(content, white=None)
    has_alpha = content.shape[2] == 4
    return Raster(content[..., :3], content[..., 3:]) if has_alpha else Raster(content)
