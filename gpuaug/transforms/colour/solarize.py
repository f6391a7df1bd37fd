"""RandomSolarize: invert the bright values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import native
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import Operation, Planes, Radii, f32
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms
from gpuaug.transforms.step import AmbiguousInput, ImageType, Reader, Step

# In levels. It lets a flat area at the threshold be inverted whole, despite rounding errors.
_THRESHOLD_SLACK = 1e-3


@dataclass(frozen=True)
class RandomSolarize(PixelStep):
    """Invert every value at or above a threshold, at random.

        gpuaug.RandomSolarize(128, p=0.2)

    Args:
        threshold: Below 1, a share of white, as for float tensors. Above 1, a level up to 255, as
            for Pillow images. 1 itself could be either, and is refused.
        p: The probability, for each sample.
    """

    threshold: float
    p: float = 0.5

    twins = ("RandomSolarize",)
    examples = ((128,),)

    def __post_init__(self) -> None:
        found = checks.numbers("threshold", self.threshold)
        if len(found) != 1 or not 0 <= found[0] <= 255:
            raise SettingsError(
                "threshold must be a share of white below 1, or a level above 1 and up to 255, "
                f"not {self.threshold!r}."
            )
        if found[0] == 1:
            raise SettingsError(
                "threshold=1 is white in a float tensor and nearly black in a Pillow image. "
                "Write 255 for the first, or 1 / 255 for the second."
            )
        checks.settle(self, threshold=found[0], p=checks.probability(self.p))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        return cls(_twins_threshold(twin.threshold, reader.image_type), twin.p)

    @property
    def level(self) -> float:
        """The threshold in 0..255."""
        return self.threshold * 255 if self.threshold < 1 else self.threshold

    @property
    def substeps(self) -> Sequence[Substep]:
        return [(SOLARIZE,)] if self.p else []

    @property
    def draws(self) -> int:
        return 3 if self.p else 0  # Only the first is used. The others keep later draws in place.

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        return Drawn(chosen=random[:, :1] < self.p, amounts=self.level - _THRESHOLD_SLACK)


def _twins_threshold(threshold: float, image_type: ImageType) -> float:
    """Convert torchvision's threshold, which is in its image's units, to RandomSolarize's."""
    if image_type is ImageType.FLOATS:
        if threshold > 1:
            raise SettingsError(
                f"threshold={threshold} is above every value of {image_type.value}. Divide it "
                "by 255, or move the step before ToTensor or ToDtype."
            )
        return 255 if threshold == 1 else threshold
    if 0 < threshold <= 1 and image_type is ImageType.UNKNOWN:
        raise AmbiguousInput(
            f"threshold={threshold} depends on whether white is 1 or 255, and nothing says "
            "which. Give it as a level, such as 128, or put ToTensor before it."
        )
    return threshold / 255 if threshold <= 1 else threshold


@native
def _solarize(planes: Planes, threshold: f32, radii: Radii) -> None:
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] = f32(255) - levels[i] if levels[i] >= threshold else levels[i]


def _solarize_kernel() -> Any:
    from gpuaug.kernels import colour

    return colour.Pointwise(colour.solarize)


SOLARIZE = Operation(_solarize, _solarize_kernel)
