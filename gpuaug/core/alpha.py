"""Finds whether a transparent image's picture survives without its alpha."""

import math

import numpy as np

from gpuaug.core.geometry import Pixels

_ALIKE = 32  # Levels. Colours that are no further apart are taken for one.
_CLEAR = 128  # A pixel with less alpha is more transparent than not.
_MUCH = 0.1  # A share of the image.
_MUCH_LOST = 0.25  # A share of its visible pixels.
_SAMPLED = 1 << 12  # About so many pixels give those shares.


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
    clear = _sample(alpha)[..., 0] < _CLEAR
    if clear.mean() < _MUCH:
        return None
    sample = _sample(colours)
    ground = np.median(sample[clear], axis=0)
    like_ground = (np.abs(sample - ground) <= _ALIKE).all(axis=2)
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
