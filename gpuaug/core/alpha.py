"""Finds whether a transparent image's picture survives without its alpha."""

import math

import numpy as np

from gpuaug.core.geometry import Pixels

_ALIKE = 32  # Levels. Colours that are no further apart are taken for one.
_CLEAR = 8  # With less alpha a pixel does not show. Lossy files keep no exact 0.
_MUCH = 0.1  # A share of the image.
_MUCH_LOST = 0.25  # A share of its visible pixels.
_SAMPLED = 1 << 11  # About so many pixels give those shares.


def is_blank(colours: Pixels, alpha: Pixels) -> bool:
    """Whether the alpha has a picture, and the colours have none."""
    return _is_flat(_sample(colours)) and not _is_flat(alpha) and _is_flat(colours)


def harm_of_dropping(colours: Pixels, alpha: Pixels) -> str | None:
    """What would become of the image without its alpha, as it continues "it would ...".

    No harm comes if little is transparent, or if one colour lies under that and the rest differs.
    """
    if alpha.min() == 255:
        return None
    if is_blank(colours, alpha):
        return "come out blank"
    clear = _sample(alpha)[..., 0].ravel() < _CLEAR
    if clear.mean() < _MUCH:
        return None
    like_ground = np.ones_like(clear)
    for band in np.moveaxis(_sample(colours), 2, 0).astype(np.int16).reshape(3, -1):
        ground = np.bincount(band[clear]).argmax()
        like_ground &= np.abs(band - ground) <= _ALIKE
    if (clear & ~like_ground).mean() >= _MUCH:
        return "show what is hidden under them"
    if np.count_nonzero(like_ground & ~clear) > _MUCH_LOST * np.count_nonzero(~clear):
        return "lose much of its picture in the colour that is stored under them"
    return None


def _sample(bands: Pixels) -> Pixels:
    height, width, _ = bands.shape
    step = max(math.isqrt(height * width // _SAMPLED), 1)
    return bands[::step, ::step]


def _is_flat(bands: Pixels) -> bool:
    return all(np.ptp(bands[..., band]) <= _ALIKE for band in range(bands.shape[2]))
