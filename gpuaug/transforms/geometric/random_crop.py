"""RandomCrop: pad, and keep a fixed size at a random place."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import PADDING_MODES, Span
from gpuaug.transforms.geometric.base import BLACK, Crop, Misfit, PaddingStyle
from gpuaug.transforms.geometric.pad import Padding, sides_of, style_of
from gpuaug.transforms.geometric.viewports import Viewports, crop, uniform
from gpuaug.transforms.reading import Reader, fill_of
from gpuaug.transforms.step import Step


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
            padding=sides_of(0 if self.padding is None else self.padding),
            pad_if_needed=checks.flag("pad_if_needed", self.pad_if_needed),
        )
        checks.choice("padding_mode", self.padding_mode, PADDING_MODES)
        if self.may_pad(None):
            checks.colour("fill", self.fill)

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        settings = cls._settings_of(twin)
        settings["fill"] = fill_of(twin, reader.held)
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
        return style_of(self.padding_mode, self.fill) if self.may_pad(None) else BLACK

    def may_pad(self, size: Size | None) -> bool:
        return any(checks.items(self.padding)) or (self.pad_if_needed and super().may_pad(size))

    def move(self, viewports: Viewports) -> Misfit | None:
        photo = _crop_anywhere(viewports, cast(Size, self.size), cast(Padding, self.padding))
        if photo < 0 or self.pad_if_needed:
            return None
        return Misfit(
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
    """What is still missing after the padding is added at both ends, as pad_if_needed does."""
    spare = before + span.size + after - size
    crop(span, int(share * (abs(spare) + 1)) - before + min(spare, 0), size)
