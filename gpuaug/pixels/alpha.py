"""Finds whether a transparent image's picture survives without its alpha."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.values.geometry import Pixels

_ALIKE = 32  # Levels. Colours that are no further apart are taken for one.
_CLEAR = 8  # With less alpha a pixel does not show. Lossy files keep no exact 0.
_MUCH = 0.1  # A share of the image.
_MUCH_LOST = 0.25  # A share of its visible pixels.
_SPECK = 0.01  # A share of the image that is no picture.
_SAMPLED = 1 << 11  # About so many pixels give those shares.
_FEW_SAMPLED = 16  # With fewer visible ones among them, a thin drawing may have been missed.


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
    if np.count_nonzero(_sample(alpha) >= _CLEAR) >= _FEW_SAMPLED:
        colours = _sample(colours)
        alpha = _sample(alpha)
    clear = alpha.ravel() < _CLEAR
    if clear.mean() < _MUCH:
        coloured = 1 - _like_commonest(colours).mean()
        is_shading = coloured < _SPECK and 1 - _like_commonest(alpha).mean() >= _MUCH
        return "come out nearly blank" if is_shading else None
    like_ground = _like_commonest(colours, among=clear)
    if (clear & ~like_ground).mean() >= _MUCH:
        return "show what is hidden under them"
    if np.count_nonzero(like_ground & ~clear) > _MUCH_LOST * np.count_nonzero(~clear):
        return "lose much of its picture in the colour that is stored under them"
    return None


def _like_commonest(bands: Pixels, among: Any = slice(None)) -> NDArray[np.bool_]:
    """For each pixel in turn, whether it is like the commonest of those that `among` indexes."""
    alike = np.ones(bands.shape[0] * bands.shape[1], np.bool_)
    for band in np.moveaxis(bands, 2, 0).astype(np.int16).reshape(bands.shape[2], -1):
        alike &= np.abs(band - int(np.bincount(band[among]).argmax())) <= _ALIKE
    return alike


def _sample(bands: Pixels) -> Pixels:
    height, width, _ = bands.shape
    step = max(math.isqrt(height * width // _SAMPLED), 1)
    return bands[::step, ::step]


def _is_flat(bands: Pixels) -> bool:
    return all(np.ptp(bands[..., band]) <= _ALIKE for band in range(bands.shape[2]))
