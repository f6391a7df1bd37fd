"""RandomApply and RandomChoice: the steps that apply other pixel steps to some of the samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import WARP_COLUMNS
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms, draw_each, pick
from gpuaug.transforms.colour.jitter import RandomGrayscale
from gpuaug.transforms.step import Reader, Step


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
        _check_nested("RandomApply", self.transforms)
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


def _check_nested(holder: str, steps: object) -> None:
    """Refuse steps that `holder` cannot apply to only some samples of a batch."""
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


@dataclass(frozen=True)
class RandomChoice(PixelStep):
    """Apply one of some colour steps or warps, chosen for each sample.

        gpuaug.RandomChoice([gpuaug.RandomGrayscale(1.0), gpuaug.GaussianBlur(13)])

    Args:
        transforms: A list of gpuaug's colour steps and warps.
        p: A weight for each. By default they are equally likely.
    """

    transforms: Sequence[PixelStep]
    p: Sequence[float] | None = None

    twins = ("RandomChoice",)
    examples = (([RandomGrayscale()],),)

    def __post_init__(self) -> None:
        _check_nested("RandomChoice", self.transforms)
        count = len(self.transforms)
        weights = (1.0,) * count if self.p is None else checks.numbers("p", self.p)
        if len(weights) != count or min(weights) < 0 or not sum(weights):
            raise SettingsError(
                f"p must be a weight of 0 or more for each of the {count} steps, and not all 0, "
                f"not {self.p!r}."
            )
        checks.settle(self, transforms=tuple(self.transforms), p=weights)

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        # An alternative may be a Compose of several steps, or an Identity of none.
        read = [reader.read_nested([each]) or [RandomGrayscale(0.0)] for each in twin.transforms]
        return cls([own[0] if len(own) == 1 else RandomApply(own, 1.0) for own in read], twin.p)

    @property
    def substeps(self) -> Sequence[Substep]:
        """The n-th substeps of all alternatives are one substep, so that they share launches."""
        columns = zip_longest(*(step.substeps for step in self.transforms), fillvalue=())
        return [tuple(dict.fromkeys(chain(*column))) for column in columns]

    @property
    def draws(self) -> int:
        return 1 + max(step.draws for step in self.transforms)

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        shared = self.substeps
        shape = len(random), len(shared)
        chosen = np.zeros(shape, np.intp)
        amounts = np.zeros(shape, np.float32)
        warps = np.zeros((*shape, WARP_COLUMNS), np.float32)
        picked = pick(np.array(self.p), random[:, 0])
        for number, step in enumerate(self.transforms):
            rows = np.flatnonzero(picked == number)
            drawn = draw_each([step], random[rows, 1:], size)
            for index, own in enumerate(step.substeps):
                places = np.array([0, *(1 + shared[index].index(each) for each in own)])
                chosen[rows, index] = places[drawn.chosen[:, index]]
                amounts[rows, index] = drawn.amounts[:, index]
                if drawn.warps is not None:
                    warps[rows, index] = drawn.warps[:, index]
        return Drawn(chosen, amounts, warps)

    @property
    def is_symmetric(self) -> bool:
        return all(step.is_symmetric for step in self.transforms)

    def check_size(self, size: Size) -> None:
        for step in self.transforms:
            step.check_size(size)
