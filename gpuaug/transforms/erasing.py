"""RandomErasing: boxes of a constant or of noise, written as the image is stored."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import ERASURE
from gpuaug.transforms.colour.base import Sides
from gpuaug.transforms.normalize import NormalizedStep
from gpuaug.transforms.step import ImageType, Reader, Step

Uniforms = NDArray[np.float64]

MAX_BOXES = 64
_TRIES = 10
_NOISES = "random", "random_color"

# The random numbers of one box, after a sample's first two.
_AREAS = slice(0, _TRIES)
_RATIOS = slice(_TRIES, 2 * _TRIES)
_TOP, _LEFT, _KEY = range(2 * _TRIES, 2 * _TRIES + 3)
_RADII = slice(_KEY + 1, _KEY + 4)
_ANGLES = slice(_KEY + 4, _KEY + 7)
_BOX_DRAWS = _ANGLES.stop


@dataclass(frozen=True)
class RandomErasing(NormalizedStep):
    """Erase a box at random. It follows the colour steps, and usually Normalize.

        [gpuaug.Normalize(), gpuaug.RandomErasing(0.25, value="random")]

    Args:
        p: The probability, for each sample.
        scale: The range of a box's share of the area.
        ratio: The range of its height over its width.
        value: A number or one for each channel, in the units of the step before it. Or "random"
            for standard normal noise, or "random_color" for one such number in each channel.
        inplace: Accepted for torchvision's sake.
        count: The number of boxes, or its (min, max). They share the area.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0
    inplace: bool = False
    _: KW_ONLY
    count: int | Sequence[int] = 1

    twins = ("RandomErasing",)

    def __post_init__(self) -> None:
        scale = checks.numbers("scale", self.scale)
        if len(scale) != 2 or not 0 <= scale[0] <= scale[1] <= 1:
            raise SettingsError(f"scale must be (min, max), from 0 to 1, not {self.scale!r}.")
        counts = [checks.integer("count", each, 1, MAX_BOXES) for each in checks.items(self.count)]
        if len(counts) not in (1, 2) or counts[0] > counts[-1]:
            raise SettingsError(f"count must be a number or (min, max), not {self.count!r}.")
        checks.settle(
            self,
            p=checks.probability(self.p),
            scale=scale,
            ratio=checks.interval("ratio", self.ratio),
            value=_checked_value(self.value),
            count=(counts[0], counts[-1]),
        )

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        value = "random" if twin.value is None else twin.value  # As v2 keeps it.
        return cls(twin.p, twin.scale, twin.ratio, value).for_type(reader.image_type)

    def for_type(self, image_type: ImageType) -> "RandomErasing":
        """The step that does what these settings do to such images."""
        if image_type not in (ImageType.PILLOW, ImageType.BYTES):
            return self
        if isinstance(self.value, str):
            raise SettingsError(
                f"its noise is for floats, and it would get {image_type.value}. Put it last."
            )
        return replace(self, value=[level / 255 for level in checks.items(self.value)])

    @property
    def boxes(self) -> int:
        """The most boxes that a sample can have."""
        return cast(Sequence[int], self.count)[1] if self.p else 0

    @property
    def draws(self) -> int:
        return 2 + self.boxes * _BOX_DRAWS if self.p else 0

    def fold(self, channel: int, gain: float, bias: float) -> tuple[float, float]:
        return gain, bias

    def draw(self, random: Uniforms, size: Sides) -> NDArray[Any]:
        """[samples, boxes] ERASURE records, in this step's own units."""
        fewest, most = cast(Sequence[int], self.count)
        counts = fewest + (random[:, 1:2] * (most - fewest + 1)).astype(int)
        own = random[:, 2:].reshape(len(random), most, _BOX_DRAWS)
        height, width = np.reshape(size, (2, -1, 1))
        heights, widths, found = self._sides(own, (height[..., None], width[..., None]), counts)
        wanted = found & (random[:, :1] < self.p) & (np.arange(most) < counts)

        boxes = np.zeros(wanted.shape, ERASURE)
        boxes["top"] = np.floor(own[..., _TOP] * (height - heights + 1))
        boxes["left"] = np.floor(own[..., _LEFT] * (width - widths + 1))
        boxes["bottom"] = boxes["top"] + heights * wanted
        boxes["right"] = boxes["left"] + widths * wanted
        if self.value == "random":
            boxes["spread"] = 1
            boxes["key"] = np.floor(own[..., _KEY] * 2**24)
        elif self.value == "random_color":
            radii = np.sqrt(-2 * np.log1p(-own[..., _RADII]))
            boxes["centre"] = radii * np.cos(2 * np.pi * own[..., _ANGLES])
        else:
            boxes["centre"] = self.value
        return boxes

    def _sides(self, random: Uniforms, size: Sides, counts: NDArray[Any]) -> tuple[Any, Any, Any]:
        """Each box's height and width, from its first try that fits, and whether any did."""
        height, width = size
        shares = self.scale[0] + random[..., _AREAS] * (self.scale[1] - self.scale[0])
        areas = shares * (height * width / counts[..., None])
        ratios = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** random[..., _RATIOS]
        heights = np.rint(np.sqrt(areas * ratios))
        widths = np.rint(np.sqrt(areas / ratios))
        fits = (heights < height) & (widths < width)
        first = fits & (fits.cumsum(axis=-1) == 1)
        return (heights * first).sum(axis=-1), (widths * first).sum(axis=-1), fits.any(axis=-1)


def _checked_value(value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str):
        return checks.choice("value", value, _NOISES)
    values = checks.numbers("value", value)
    if len(values) not in (1, 3):
        raise SettingsError(f"value needs 1 or 3 numbers, not {len(values)}.")
    return values * (3 // len(values))
