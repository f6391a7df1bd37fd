"""CenterCrop, RandomCrop and Pad: the steps that move an image's edges and do not resize it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import CONSTANT, PADDING_MODES, Span
from gpuaug.transforms.geometric.base import (
    BLACK,
    MAX_SIDE,
    Crop,
    GeometricStep,
    PaddingStyle,
    SizeFault,
)
from gpuaug.transforms.geometric.viewports import Viewports, crop, uniform
from gpuaug.transforms.step import Reader, Step, fill_of

Padding = tuple[int, int, int, int]  # (left, top, right, bottom)

_ROUNDINGS = "round", "floor", "trunc"
_ROUND, _FLOOR = range(2)


@dataclass(frozen=True)
class CenterCrop(Crop):
    """Keep the middle of the image. A smaller image is padded.

        [gpuaug.Resize(256), gpuaug.CenterCrop(224)]

    Args:
        size: (height, width), or the side of a square.
        fill: The level or (r, g, b) of the padding.
        rounding: Of an offset that ends in a half. "round" is torchvision's, to the even number.
            "floor" is transformers', and "trunc" is the same but for padding, whose odd pixel
            only "floor" puts first.
    """

    _: KW_ONLY
    fill: Any = BLACK.fill
    rounding: str = "round"

    twins = ("CenterCrop",)
    examples = ((16,),)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("rounding", self.rounding, _ROUNDINGS)
        checks.settle(self, fill=checks.colour("fill", self.fill))

    @classmethod
    def _settings_of(cls, twin: Any) -> dict[str, Any]:
        return {"size": twin.size}

    @property
    def padding_style(self) -> PaddingStyle:
        return PaddingStyle(CONSTANT, self.fill)

    def check_after(self, previous: Step) -> None:
        if isinstance(previous, CenterCrop):
            raise SettingsError("transform has two CenterCrops in a row. Keep one.")
        super().check_after(previous)

    def move(self, viewports: Viewports) -> None:
        _crop_centers(viewports, self.size_after(None), _ROUNDINGS.index(self.rounding))


@native_with_gil
def _crop_centers(viewports: Viewports, size: Size, rounding: int) -> None:
    height, width = size
    for viewport in viewports:
        _center(viewport.down, height, rounding)
        _center(viewport.across, width, rounding)


@helper
def _center(span: Span, size: int, rounding: int) -> None:
    spare = span.size - size
    if spare < 0 and rounding != _FLOOR:
        crop(span, -(-spare // 2), size)
    else:
        crop(span, round(spare / 2) if rounding == _ROUND else spare // 2, size)


@dataclass(frozen=True)
class RandomCrop(Crop):
    """Pad the image, then keep `size` at a random place.

        gpuaug.RandomCrop(32, padding=4)

    Args:
        size: (height, width), or the side of a square.
        padding: One number, (left and right, top and bottom), or (left, top, right, bottom).
        pad_if_needed: Pad an image that is still too small. Otherwise it is a bad sample.
        fill, padding_mode: As for Pad.
    """

    padding: int | Sequence[int] | None = None
    _: KW_ONLY
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    twins = ("RandomCrop",)
    examples = ((16,),)
    draws = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(
            self,
            padding=_sides_of(0 if self.padding is None else self.padding),
            pad_if_needed=checks.flag("pad_if_needed", self.pad_if_needed),
        )
        checks.choice("padding_mode", self.padding_mode, PADDING_MODES)
        if self.may_pad(None):
            checks.colour("fill", self.fill)

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        settings = cls._settings_of(twin)
        settings["fill"] = fill_of(twin, reader.image_type)
        if twin.padding and any(".v2." in base.__module__ for base in type(twin).__mro__):
            left, right, top, bottom = twin.padding  # v2 keeps it in an order of its own.
            settings["padding"] = left, top, right, bottom
        return cls(**settings)

    def size_after(self, size: Size | None) -> Size:
        wanted = cast(Size, self.size)
        if size and not (self.pad_if_needed or _fits(size, wanted, cast(Padding, self.padding))):
            raise SettingsError(
                f"RandomCrop({self.size}) is larger than the {size} that the step before it makes. "
                "Lower its size, or pass pad_if_needed=True."
            )
        return wanted

    @property
    def padding_style(self) -> PaddingStyle:
        return _style_of(self.padding_mode, self.fill) if self.may_pad(None) else BLACK

    def may_pad(self, size: Size | None) -> bool:
        return any(checks.items(self.padding)) or (self.pad_if_needed and super().may_pad(size))

    def move(self, viewports: Viewports) -> SizeFault | None:
        photo = _crop_anywhere(viewports, cast(Size, self.size), cast(Padding, self.padding))
        if photo < 0 or self.pad_if_needed:
            return None
        return SizeFault(
            photo,
            f"too small for RandomCrop({self.size})",
            "Pass pad_if_needed=True, or resize it to at least that size before the crop",
        )


@native_with_gil
def _crop_anywhere(viewports: Viewports, size: Size, padding: Padding) -> int:
    """Returns the first photo that needed more padding, or -1."""
    height, width = size
    left, top, right, bottom = padding
    too_small = -1
    for photo, viewport in enumerate(viewports):
        if too_small < 0 and not _fits((viewport.down.size, viewport.across.size), size, padding):
            too_small = photo
        _anywhere(viewport.down, height, top, bottom, uniform(viewport, 0))
        _anywhere(viewport.across, width, left, right, uniform(viewport, 1))
    return too_small


@helper
def _fits(image: Size, size: Size, padding: Padding) -> bool:
    left, top, right, bottom = padding
    return top + image[0] + bottom >= size[0] and left + image[1] + right >= size[1]


@helper
def _anywhere(span: Span, size: int, before: int, after: int, share: float) -> None:
    """Crop one axis at random. If it is still too short, both ends get more padding, as in v2."""
    spare = before + span.size + after - size
    crop(span, int(share * (abs(spare) + 1)) - before + min(spare, 0), size)


@dataclass(frozen=True)
class Pad(GeometricStep):
    """Add a border to the image.

        [gpuaug.Pad(4, padding_mode="reflect"), gpuaug.RandomCrop(32)]

    Args:
        padding: One number, (left and right, top and bottom), or (left, top, right, bottom).
        fill: The level or (r, g, b) of a constant border.
        padding_mode: "constant", "edge", "reflect", or "symmetric", which repeats the edge too.
    """

    padding: int | Sequence[int]
    fill: Any = 0
    padding_mode: str = "constant"

    twins = ("Pad",)
    examples = ((2,),)

    def __post_init__(self) -> None:
        _style_of(self.padding_mode, self.fill)
        checks.settle(self, padding=_sides_of(self.padding), fill=checks.colour("fill", self.fill))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        return cls(twin.padding, fill_of(twin, reader.image_type), twin.padding_mode)

    @property
    def padding_style(self) -> PaddingStyle:
        return _style_of(self.padding_mode, self.fill)

    def may_pad(self, size: Size | None) -> bool:
        return True

    def size_after(self, size: Size | None) -> Size | None:
        left, top, right, bottom = cast(Padding, self.padding)
        return size and (top + size[0] + bottom, left + size[1] + right)

    def move(self, viewports: Viewports) -> None:
        _pad(viewports, cast(Padding, self.padding))


def _sides_of(padding: Any) -> tuple[int, ...]:
    sides = checks.items(padding)
    if len(sides) not in (1, 2, 4):
        raise SettingsError(f"padding needs 1, 2 or 4 numbers, not {padding!r}.")
    return tuple(checks.integer("padding", side, 0, MAX_SIDE) for side in sides) * (4 // len(sides))


def _style_of(padding_mode: str, fill: Any) -> PaddingStyle:
    mode = PADDING_MODES.index(checks.choice("padding_mode", padding_mode, PADDING_MODES))
    return PaddingStyle(mode, checks.colour("fill", fill if mode == CONSTANT else 0))


@native_with_gil
def _pad(viewports: Viewports, padding: Padding) -> None:
    left, top, right, bottom = padding
    for viewport in viewports:
        crop(viewport.down, -top, top + viewport.down.size + bottom)
        crop(viewport.across, -left, left + viewport.across.size + right)
