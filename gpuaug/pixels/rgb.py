"""Turns deep and transparent images into 8-bit RGB, or refuses those that would be spoilt."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.geometry import Pixels
from gpuaug.core.values.record import Raster
from gpuaug.pixels.pillow_images import values_of

DARK = 64  # Integers that all stay under this level leave two or more of their bits unused.
FEW_LEVELS = 16  # What 12 bits get of a scale for 16.
_STRAY = 0.01  # The share of values that may be hot pixels, or marks for missing data.
_BLOWN = 0.9  # The share of values above value_range from which that range may be wrong.
_ROUNDING = 0.49 / 255  # A float that is less far beyond 0 or 1 rounds to black or white.
_ALL_16_BITS = 0, 65535

BEGIN_WITH = "Begin the transform with gpuaug."  # The commands say "Pass" instead.
_BEGIN = f"{BEGIN_WITH}ToRGB"
_SET_RANGE = f"{_BEGIN}(value_range=(black, white))"
_GIVE_BYTES = "Give it as the bytes of a PNG, or of an RGB TIFF with interleaved bands"

# For judging whether a transparent image's picture survives without its alpha:
_ALIKE = 32  # Levels. Colours that are no further apart are taken for one.
_CLEAR = 8  # With less alpha a pixel does not show. Lossy files keep no exact 0.
_MUCH = 0.1  # A share of the image.
_MUCH_LOST = 0.25  # A share of its visible pixels.
_SPECK = 0.01  # A share of the image that is no picture.
_SAMPLED = 1 << 11  # About so many pixels give those shares.
_FEW_SAMPLED = 16  # With fewer visible ones among them, a thin drawing may have been missed.


@dataclass(frozen=True)
class Converter:
    """Applies the settings of a `ToRGB`. No image's own values ever choose its scale."""

    value_range: tuple[float, float] | None = None
    background: tuple[int, int, int] | None = None
    drop_extras: bool = False

    def pixels(self, image: Pixels | Raster) -> Pixels:
        """The image as 8-bit RGB. Raises Fault if that would spoil it."""
        if not isinstance(image, Raster):
            return image
        if image.left_out:
            self.check_left_out(image.left_out)
        levels = self._levels(image)
        if image.inverted:
            levels = 255 - levels
        if levels.shape[2] == 1:
            levels = np.repeat(levels, 3, axis=2)
        return levels if image.alpha is None else self._opaque(levels, image.alpha)

    def check_left_out(self, what: str) -> None:
        """Refuse to lose `what`, which the file has beside its RGB, unless ToRGB allows that."""
        if not self.drop_extras:
            advice = f"{_BEGIN}(drop_extras=True) to do without, or store the parts as images"
            raise Fault(f"has {what}, which would be lost", advice)

    def _opaque(self, levels: Pixels, opacity: Pixels) -> Pixels:
        if self.background is not None:
            ground = np.array(self.background, np.int32)
            blended = np.asarray(blend(levels, opacity.astype(np.int32), ground), np.uint8)
            if _is_blank(blended, opacity):
                problem = f"would come out blank on the background {self.background}"
                raise Fault(problem, "Give ToRGB another background, such as 128")
            return blended
        if not self.drop_extras and (harm := _harm_of_dropping(levels, opacity)):
            is_light = (levels * (opacity / 255)).mean() > opacity.mean() / 2
            raise Fault(
                f"has transparent pixels, and without its alpha it would {harm}",
                f"{_BEGIN}(background={0 if is_light else 255}), or with ToRGB(drop_extras=True) "
                "for the stored colours",
            )
        return levels

    def _levels(self, image: Raster) -> Pixels:
        values = image.values
        if values.dtype == np.uint8:
            if image.narrowed is not False:
                self._check_narrowed(values, is_certain=bool(image.narrowed))
            return values
        if values.dtype.kind == "f" and np.isnan(values.min()):
            raise Fault("has pixels that are NaN", "Replace them, as numpy.nan_to_num does")
        if self.value_range:
            return _in_range(values, *self.value_range)
        return _on_own_scale(values, image.white)

    def _check_narrowed(self, levels: Pixels, *, is_certain: bool) -> None:
        """Refuse an image that needs more than the upper 8 bits, which are all that Pillow kept."""
        if self.value_range == _ALL_16_BITS:
            return
        if not is_certain:
            if self.value_range and 0 < levels.max() <= self.value_range[1] / 256 < DARK:
                raise Fault(
                    "is dark, and Pillow has loaded it with 8 bits a colour, to which ToRGB's "
                    "value_range does not apply. Its file may have 16",
                    "Give it as its file's bytes",
                )
        elif self.value_range:
            problem = "has 16-bit colours, of which Pillow gives 8: too few for ToRGB's value_range"
            raise Fault(problem, _GIVE_BYTES)
        elif levels.max() < DARK:
            raise Fault(
                "has 16-bit colours, and would come out nearly black",
                f"{_GIVE_BYTES}. {_SET_RANGE}, or with value_range={_ALL_16_BITS} to take it "
                "as it is",
                skippable=False,
            )


def _on_own_scale(values: Any, declared_white: int | None) -> Pixels:
    """Scale to 8 bits: floats from 0 to 1, and integers from 0 to the largest of their depth."""
    is_float = values.dtype.kind == "f"
    white = 1 if is_float else declared_white or int(np.iinfo(values.dtype).max)
    lowest = values.min().item()
    highest = values.max().item()
    found = f"has {values.dtype.name} values from {lowest:g} to {highest:g}"
    if lowest <= -_ROUNDING or highest >= white + _ROUNDING:
        advice = _SET_RANGE
        if is_float and lowest < 0:
            advice += ", or if the dataset normalizes its images, move that into the transform"
        raise Fault(f"{found}, outside their scale of 0 to {white}", advice, skippable=False)

    scaled = np.rint(values * 255) if is_float else values >> (white.bit_length() - 8)
    levels = np.asarray(scaled, np.uint8)
    brightest = int(levels.max())
    leaves_bits_unused = not is_float and highest > 0 and brightest < DARK
    if leaves_bits_unused or _is_nearly_black(levels, values):
        outcome = "nearly black"
    elif lowest < highest and brightest - int(levels.min()) <= FEW_LEVELS:
        outcome = "nearly blank"
    else:
        return levels
    raise Fault(
        f"{found}, and would come out {outcome} on their scale of 0 to {white}",
        f"{_SET_RANGE}, or with value_range=(0, {white}) to take it as it is",
        skippable=False,
    )


def _is_nearly_black(levels: Pixels, values: Any) -> bool:
    """Whether hardly any pixel is bright. Values of 0 are black on any scale, and do not count."""
    bright = np.count_nonzero(levels > FEW_LEVELS)
    return bool(bright < _STRAY * values.size and bright < _STRAY * np.count_nonzero(values))


def _in_range(values: Any, black: float, white: float) -> Pixels:
    lowest = values.min().item()
    highest = values.max().item()
    # A scanned page may lie mostly above the range too, but not far, and its ink lies within.
    is_far_above = highest > 2 * white - black and (values > white).mean() > _BLOWN
    is_white = is_far_above or white <= lowest < highest
    # Floats from 0 to 1 cannot be meant for a range that goes up to 255 or more.
    is_share = values.dtype.kind == "f" and black <= 0 <= lowest < highest <= 1 and white >= 255
    is_black = is_share or lowest < highest <= black
    if is_white or is_black:
        raise Fault(
            f"has values from {lowest:g} to {highest:g}, and would come out nearly "
            f"{'white' if is_white else 'black'} with value_range=({black:g}, {white:g})",
            "Give ToRGB a range that suits all images, or store them on one scale",
        )
    inside = np.clip(values.astype(np.float64), black, white)
    return np.asarray(np.rint((inside - black) * (255 / (white - black))), np.uint8)


def blend(colours: Any, opacity: Any, ground: Any) -> Any:
    """Lay colours over a ground, as arrays or tensors of 0 to 255. `opacity` must be int32."""
    return (colours * opacity + ground * (255 - opacity) + 127) // 255


def to_rgb(image: Image.Image | Raster) -> Pixels:
    """Convert an image that is needed before any transform sees it, and so without ToRGB."""
    try:
        return Converter().pixels(image if isinstance(image, Raster) else values_of(image))
    except Fault as fault:
        raise SettingsError(
            f"An image {fault.problem}. No transform applies here, so give it as its file's "
            f"bytes. {fault.advice}."
        ) from None


def _is_blank(colours: Pixels, alpha: Pixels) -> bool:
    """Whether the alpha has a picture, and the colours have none."""
    return _is_flat(_thinned(colours)) and not _is_flat(alpha) and _is_flat(colours)


def _harm_of_dropping(colours: Pixels, alpha: Pixels) -> str | None:
    """What would become of the image without its alpha, as it continues "it would ...".

    None if little is transparent, or if one colour lies under the transparent pixels and the
    visible ones differ from it.
    """
    if alpha.min() == 255:
        return None
    if _is_blank(colours, alpha):
        return "come out blank"
    if np.count_nonzero(_thinned(alpha) >= _CLEAR) >= _FEW_SAMPLED:
        colours = _thinned(colours)
        alpha = _thinned(alpha)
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
    """Which pixels have about the commonest colour of the pixels that `among` indexes."""
    alike = np.ones(bands.shape[0] * bands.shape[1], np.bool_)
    for band in np.moveaxis(bands, 2, 0).astype(np.int16).reshape(bands.shape[2], -1):
        alike &= np.abs(band - int(np.bincount(band[among]).argmax())) <= _ALIKE
    return alike


def _thinned(bands: Pixels) -> Pixels:
    """About _SAMPLED pixels, on an even grid."""
    height, width, _ = bands.shape
    step = max(math.isqrt(height * width // _SAMPLED), 1)
    return bands[::step, ::step]


def _is_flat(bands: Pixels) -> bool:
    return all(np.ptp(bands[..., band]) <= _ALIKE for band in range(bands.shape[2]))
