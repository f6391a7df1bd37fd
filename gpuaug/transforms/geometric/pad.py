"""Pad, and the settings of padding that RandomCrop shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import CONSTANT, PADDING_MODES
from gpuaug.transforms.geometric.base import MAX_SIDE, GeometricStep, PaddingStyle
from gpuaug.transforms.geometric.viewports import Viewports, crop
from gpuaug.transforms.reading import Reader, fill_of
from gpuaug.transforms.step import Step

Padding = tuple[int, int, int, int]  # (left, top, right, bottom)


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
        style_of(self.padding_mode, self.fill)
        checks.settle(self, padding=sides_of(self.padding), fill=checks.colour("fill", self.fill))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        return cls(twin.padding, fill_of(twin, reader.held), twin.padding_mode)

    @property
    def padding_style(self) -> PaddingStyle:
        return style_of(self.padding_mode, self.fill)

    def may_pad(self, size: Size | None) -> bool:
        return True

    def size_after(self, size: Size | None) -> Size | None:
        left, top, right, bottom = cast(Padding, self.padding)
        return size and (top + size[0] + bottom, left + size[1] + right)

    def move(self, viewports: Viewports) -> None:
        _pad(viewports, cast(Padding, self.padding))


def sides_of(padding: Any) -> tuple[int, ...]:
    sides = checks.items(padding)
    if len(sides) not in (1, 2, 4):
        raise SettingsError(f"padding needs 1, 2 or 4 numbers, not {padding!r}.")
    return tuple(checks.integer("padding", side, 0, MAX_SIDE) for side in sides) * (4 // len(sides))


def style_of(padding_mode: str, fill: Any) -> PaddingStyle:
    mode = PADDING_MODES.index(checks.choice("padding_mode", padding_mode, PADDING_MODES))
    return PaddingStyle(mode, checks.colour("fill", fill if mode == CONSTANT else 0))


@native_with_gil
def _pad(viewports: Viewports, padding: Padding) -> None:
    left, top, right, bottom = padding
    for viewport in viewports:
        crop(viewport.down, -top, top + viewport.down.size + bottom)
        crop(viewport.across, -left, left + viewport.across.size + right)
