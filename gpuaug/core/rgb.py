"""Turns deep and transparent images into 8-bit RGB, and reports what it has to guess or drop."""

from typing import Any

import numpy as np
from PIL import Image

from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Pixels
from gpuaug.core.once import Once
from gpuaug.core.pillow_images import values_of
from gpuaug.core.raster import Raster

_DARK = 64  # A deep image that stays under this level seems to use 2 or more bits too few.
_BLOWN = 0.9  # The share of values above value_range from which that range seems wrong.
_SET_RANGE = "Begin the transform with gpuaug.ToRGB(value_range=(black, white))"
_GIVE_BYTES = "Give it as the bytes of a PNG, or of an RGB TIFF with interleaved bands"


class Converter:
    """Applies the settings of a `ToRGB`. Threads share one, and it gives each warning once."""

    def __init__(
        self,
        value_range: tuple[float, float] | None = None,
        background: tuple[int, int, int] | None = None,
        *,
        caveat: str = "",
    ) -> None:
        """`caveat` follows the advice to use ToRGB, where that alone would not help."""
        self.value_range = value_range
        self.background = background
        self._caveat = caveat
        self._reported: dict[str, Once] = {}  # By the kind of warning.

    def pixels(self, image: Pixels | Raster) -> Pixels:
        if not isinstance(image, Raster):
            return image
        if image.left_out:
            self.report_left_out(image.left_out)
        levels = self._levels(image)
        if image.inverted:
            levels = 255 - levels
        if levels.shape[2] == 1:
            levels = np.repeat(levels, 3, axis=2)
        if image.alpha is None:
            return levels
        if self.background is not None:
            ground = np.array(self.background, np.int32)
            return np.asarray(blend(levels, image.alpha.astype(np.int32), ground), np.uint8)
        if "alpha" not in self._reported and image.alpha.min() < 255:
            self._report(
                "alpha",
                "An image has transparent pixels, and shows the colours stored under them. Begin "
                f"the transform with gpuaug.ToRGB(background=(255, 255, 255)){self._caveat}",
            )
        return levels

    def _levels(self, image: Raster) -> Pixels:
        values = image.values
        if values.dtype == np.uint8:
            if image.narrowed:
                self._check_narrowed(values)
            elif image.narrowed is None and self.value_range:
                self._suspect_narrowed(values, self.value_range[1])
            return values
        lowest = values.min()
        highest = values.max()
        if np.isnan(lowest):
            raise Fault("has pixels that are NaN", "Replace them, as numpy.nan_to_num does")
        if self.value_range:
            return self._in_range(values, *self.value_range)
        if lowest < 0 or highest > 65535:
            problem = f"has values from {lowest} to {highest}, outside 0 to 65,535"
            raise Fault(problem, _SET_RANGE + self._caveat)
        if image.white is None:
            return self._guessed(values, highest)
        shift = image.white.bit_length() - 8
        if highest:  # A blank image says nothing about the depth.
            self._check_dark(int(highest) >> shift)
        return np.asarray(values >> shift, np.uint8)

    def _in_range(self, values: Any, black: float, white: float) -> Pixels:
        if "blown" not in self._reported and (values > white).mean() > _BLOWN:
            self._report(
                "blown",
                f"An image lies nearly all above value_range={self.value_range}, with values up "
                f"to {values.max():,}. Check that range: it is in the values that Pillow gives",
            )
        inside = np.clip(values.astype(np.float64), black, white)
        return np.asarray(np.rint((inside - black) * (255 / (white - black))), np.uint8)

    def _guessed(self, values: Any, highest: float) -> Pixels:
        """32-bit values have no agreed range. Take the smallest usual one that holds them."""
        usual = (1, 255, 65535) if values.dtype.kind == "f" else (255, 65535)
        white = next(white for white in usual if highest <= white)
        self._report(
            "guess",
            f"A 32-bit image declares no range, so gpuaug guessed 0 to {white:,} from its values. "
            f"Other images may get another scale. {_SET_RANGE}{self._caveat}",
        )
        return np.asarray(np.rint(values * (255 / white)), np.uint8)

    def _check_dark(self, brightest_level: int) -> None:
        if brightest_level < _DARK:
            self._report(
                "dark",
                f"A deep image comes out dark, at most level {brightest_level} of 255. If such "
                f"images use only part of their depth, say which. {_SET_RANGE}{self._caveat}",
            )

    def _check_narrowed(self, levels: Pixels) -> None:
        if self.value_range not in (None, (0, 65535)):
            raise Fault(
                "is a TIFF with 16-bit colours, of which Pillow gives "
                "only 8 bits here: too few for value_range",
                _GIVE_BYTES,
            )
        if levels.any():
            self._check_dark(int(levels.max()))

    def _suspect_narrowed(self, levels: Pixels, white: float) -> None:
        if "narrowed" not in self._reported and 0 < levels.max() <= white / 256 < _DARK:
            self._report(
                "narrowed",
                "A dark image came from Pillow with 8 bits a colour, so value_range does not apply "
                f"to it. Its file may have 16. {_GIVE_BYTES}",
            )

    def report_left_out(self, what: str) -> None:
        self._report(what, f"A TIFF has {what}, which are left out. To use those, store them apart")

    def _report(self, kind: str, message: str) -> None:
        self._reported.setdefault(kind, Once()).warn(f"{message}. This is reported once.")


def blend(colours: Any, alpha: Any, ground: Any) -> Any:
    """Of arrays or of tensors, in levels from 0 to 255. `alpha` is int32, for the products."""
    return (colours * alpha + ground * (255 - alpha) + 127) // 255


_EARLY = Converter(caveat=", and pass the image on as its file's bytes")


def to_rgb(image: Image.Image | Raster) -> Pixels:
    """For an image that is needed before any transform sees it."""
    return _EARLY.pixels(image if isinstance(image, Raster) else values_of(image))
