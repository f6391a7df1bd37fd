"""The steps that scale the values as they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import Phase
from gpuaug.transforms.step import ImageType, Reader, Step


class NormalizedStep(Step, ABC):
    phase = Phase.NORMALIZED

    @abstractmethod
    def fold(self, channel: int, gain: float, bias: float) -> tuple[float, float]:
        """The gain and bias of a channel after this step, given level * gain + bias before it."""


@dataclass(frozen=True)
class Normalize(NormalizedStep):
    """(pixel - mean) / std for each channel, on pixels from 0 to 1. It comes last in a transform.

        gpuaug.Normalize()          # ImageNet's statistics
        gpuaug.Normalize(0.5, 0.5)  # values from -1 to 1

    Args:
        mean: One number, or one for each channel.
        std: Likewise, and above 0.
        inplace: Accepted for torchvision's sake. A fused pass has nothing to copy either way.
    """

    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    _: KW_ONLY
    inplace: bool = False

    twins = ("Normalize",)

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            values = checks.numbers(name, getattr(self, name))
            if len(values) not in (1, 3):
                raise SettingsError(f"{name} needs 1 or 3 numbers, not {len(values)}.")
            checks.settle(self, **{name: values * (3 // len(values))})
        if min(self.std) <= 0:
            raise SettingsError(f"std must be above 0, not {self.std}.")

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        if reader.image_type in (ImageType.PILLOW, ImageType.BYTES):
            raise SettingsError(
                f"it would get {reader.image_type.value}, which torchvision refuses too. Put "
                "ToTensor, or ToDtype(torch.float32, scale=True), before it."
            )
        if reader.range_is_assumed and min(checks.numbers("std", twin.std)) > 1:
            raise SettingsError(
                "its std is for values up to 255, and nothing before it makes those. Divide mean "
                "and std by 255, or put ToImage and ToDtype(torch.float32) before it."
            )
        return super().from_twin(name, twin, reader)

    def fold(self, channel: int, gain: float, bias: float) -> tuple[float, float]:
        std = self.std[channel]
        return gain / std, (bias - self.mean[channel]) / std
