"""RandomApply: several pixel steps that a sample takes together or not at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms, draw_each
from gpuaug.transforms.colour.grayscale import RandomGrayscale
from gpuaug.transforms.reading import Reader
from gpuaug.transforms.step import Step


@dataclass(frozen=True)
class RandomApply(PixelStep):
    """Apply all of some colour steps, or none of them, at random.

        gpuaug.RandomApply([gpuaug.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)

    Args:
        transforms: A list of gpuaug's colour steps and warps, which may hold another RandomApply.
        p: The probability, for each sample.
    """

    transforms: Sequence[PixelStep]
    p: float = 0.5

    twins = ("RandomApply",)
    examples = (([RandomGrayscale()],),)

    def __post_init__(self) -> None:
        check_nested("RandomApply", self.transforms)
        checks.settle(self, transforms=tuple(self.transforms), p=checks.probability(self.p))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        return cls(reader.read_nested(twin.transforms), twin.p)

    @property
    def substeps(self) -> Sequence[Substep]:
        return [each for step in self.transforms for each in step.substeps] if self.p else []

    @property
    def draws(self) -> int:
        return 1 + sum(step.draws for step in self.transforms) if self.p else 0

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        chosen, amounts, warps = draw_each(self.transforms, random[:, 1:], size)
        return Drawn(chosen * (random[:, :1] < self.p), amounts, warps)

    @property
    def is_symmetric(self) -> bool:
        return all(step.is_symmetric for step in self.transforms)

    def check_size(self, size: Size) -> None:
        if self.p:
            for step in self.transforms:
                step.check_size(size)


def check_nested(holder: str, steps: object) -> None:
    """For a step that applies other pixel steps to some samples only."""
    if not isinstance(steps, list | tuple) or not steps:
        raise SettingsError(f"{holder} takes a list of one or more steps, not {steps!r}.")
    for step in steps:
        _check_nested_step(holder, step)


def _check_nested_step(holder: str, step: object) -> None:
    if isinstance(step, PixelStep):
        if step.channels_after(3) != 3:
            raise SettingsError(
                f"{holder} holds a step that leaves one channel, and all images of a batch have "
                "as many. Use RandomGrayscale."
            )
        return
    if isinstance(step, type):
        raise SettingsError(f"{holder} holds the class {step.__name__}. Call it: add (...).")
    kind = type(step)
    if isinstance(step, Step):
        advice = "Give it its own p" if hasattr(step, "p") else "Apply it to every sample"
        raise SettingsError(
            f"{holder} holds {step.name}, and only colour steps and warps can be applied at "
            f"random. {advice}, outside {holder}."
        )
    raise SettingsError(
        f"{holder} holds a {kind.__module__}.{kind.__qualname__}, which cannot be fused. Use "
        f"gpuaug's colour steps and warps in it, or use torchvision's {holder}."
    )
