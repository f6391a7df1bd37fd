"""ToRGB: how deep and transparent images become 8-bit RGB."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import Phase
from gpuaug.pixels.rgb import Converter
from gpuaug.transforms.step import Step

_LARGEST_VALUE = 1e38  # About float32's.


@dataclass(frozen=True, kw_only=True)
class ToRGB(Step):
    """Say how images that are not 8-bit RGB become so. It comes first in a transform.

        gpuaug.ToRGB(value_range=(0, 4095))       # 12-bit values in 16-bit files
        gpuaug.ToRGB(background=(255, 255, 255))  # artwork on white

    All views share one decode, so put it before `Views`, or the same one first in each view.

    Args:
        value_range: The values that become black and white, in images of more than 8 bits. Values
            beyond them are clipped. By default, floats are 0 to 1, and integers have the depth
            that their file declares. An image that does not suit that is a bad sample.
        background: What shows through transparent pixels: (red, green, blue) from 0 to 255, or
            one number for a grey. By default, an image that needs one is a bad sample.
        drop_extras: Whether to do without what a file has beside its colours: a TIFF's further
            bands and pages, and alpha if there is no background.
    """

    value_range: Sequence[float] | None = None
    background: int | Sequence[int] | None = None
    drop_extras: bool = False

    phase = Phase.DECODE

    def __post_init__(self) -> None:
        checks.settle(self, drop_extras=checks.flag("drop_extras", self.drop_extras))
        if self.value_range is not None:
            ends = checks.numbers("value_range", self.value_range)
            if len(ends) != 2 or not -_LARGEST_VALUE <= ends[0] < ends[1] <= _LARGEST_VALUE:
                raise SettingsError(
                    "value_range must be (black, white) with black < white, as (0, 4095), "
                    f"not {self.value_range!r}."
                )
            checks.settle(self, value_range=ends)
        if self.background is not None:
            given = checks.items(self.background)
            if len(given) not in (1, 3):
                raise SettingsError(f"background needs 1 or 3 numbers, not {self.background!r}.")
            levels = tuple(checks.integer("background", level, 0, 255) for level in given)
            checks.settle(self, background=levels * (3 // len(levels)))

    def check_after(self, previous: Step) -> None:
        raise SettingsError("transform has ToRGB twice. Give one of them all the arguments.")


def converter_for(views: Sequence[Sequence[Step]]) -> Converter:
    """The converter that the views' ToRGB describes. A view without a ToRGB has the defaults."""
    found = {next((step for step in steps if isinstance(step, ToRGB)), ToRGB()) for steps in views}
    if len(found) > 1:
        raise SettingsError(
            "The views differ in their ToRGB, and they share one decode. Put one ToRGB before "
            "Views: [ToRGB(...), Views(...)]. A processor's do_convert_rgb is "
            "ToRGB(background=255)."
        )
    step: Any = found.pop()
    return Converter(step.value_range, step.background, step.drop_extras)
