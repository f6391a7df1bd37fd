"""RandomGrayscale and Grayscale: a saturation of 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.values.geometry import Size
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms
from gpuaug.transforms.colour.jitter import SATURATION
from gpuaug.transforms.reading import Reader
from gpuaug.transforms.step import Step


@dataclass(frozen=True)
class RandomGrayscale(PixelStep):
    """Put the luma in all three channels, at random.

        gpuaug.RandomGrayscale(0.2)

    Args:
        p: The probability, for each sample.
    """

    p: float = 0.1

    twins = ("RandomGrayscale", "Grayscale")

    def __post_init__(self) -> None:
        checks.settle(self, p=checks.probability(self.p))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        if name == "RandomGrayscale":
            return cls(twin.p)
        return cls(1.0) if twin.num_output_channels == 3 else Grayscale(twin.num_output_channels)

    @property
    def substeps(self) -> Sequence[Substep]:
        return [(SATURATION,)] if self.p else []

    @property
    def draws(self) -> int:
        return 3 if self.p else 0  # Only the first is used. The others keep later draws in place.

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        return Drawn(chosen=random[:, :1] < self.p, amounts=0.0)


@dataclass(frozen=True)
class Grayscale(PixelStep):
    """Turn every image grey.

        [gpuaug.Resize((28, 28)), gpuaug.Grayscale(), gpuaug.Normalize(0.5, 0.5)]

    Args:
        num_output_channels: 1 for images of [B, 1, H, W], or 3.
    """

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        channels = checks.choice("num_output_channels", self.num_output_channels, (1, 3))
        checks.settle(self, num_output_channels=int(channels))

    @property
    def substeps(self) -> Sequence[Substep]:
        return [(SATURATION,)]

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        return Drawn(chosen=True, amounts=0.0)

    def channels_after(self, channels: int) -> int:
        return self.num_output_channels
