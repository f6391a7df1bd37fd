"""Holds the images that a transform makes to `max_pixels`, before their memory is taken.

A file of a few hundred bytes can be 1 x 60,000 pixels, which Resize(256) turns into 11 GiB.
"""

import numpy as np

from gpuaug.core.values.geometry import Geometry
from gpuaug.decode.size_limit import MAX_PIXELS
from gpuaug.transforms.plan import Misfit

_ADVICE = "Crop it before it is resized or padded, or raise the Dataset's max_pixels"


def check_result(height: int, width: int, max_pixels: int) -> None:
    """For one photo's size after a pass."""
    if height * width > max_pixels:
        raise _too_large(0, height, width, max_pixels)


def check_buffers(geometry: Geometry, max_pixels: int) -> None:
    """For what a pass holds on its way: the padded region, and its rows at the output's width.

    A low `max_pixels` does not lower this limit, since these are no images that the user sees.
    """
    limit = max(max_pixels, MAX_PIXELS)
    heights = geometry.regions["height"].astype(np.int64)
    widths = np.maximum(geometry.regions["width"], geometry.sizes[..., 1].max(axis=1))
    for photo in np.flatnonzero(heights * widths > limit).tolist():
        height = int(heights[photo])
        width = int(widths[photo])
        if height * width > geometry.sizes[photo].prod(axis=1).max():
            raise _too_large(photo, height, width, limit)


def _too_large(photo: int, height: int, width: int, limit: int) -> Misfit:
    problem = f"would grow to {width:,}x{height:,} pixels, over the limit of {limit:,}"
    return Misfit(photo, problem, _ADVICE)
