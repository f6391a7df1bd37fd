"""RandomApply and RandomChoice: the steps that apply other steps to some of the samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import WARP_COLUMNS
from gpuaug.transforms.colour.base import (
    Drawn,
    PixelStep,
    Sides,
    Substep,
    Uniforms,
    draw_each,
    pick,
    sides_of,
)
from gpuaug.transforms.colour.jitter import RandomGrayscale
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.choice import GeometricChoice
from gpuaug.transforms.geometric.flips import RandomHorizontalFlip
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

    def draw(self, random: Uniforms, size: Sides) -> Drawn:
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
        advice = "Apply it to every sample"
        if isinstance(getattr(step, "p", None), float):
            advice = "Give it its own p"
        elif isinstance(step, GeometricStep):
            advice = "Write RandomChoice([step, []], [p, 1 - p]), or apply it to every sample"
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
    """Apply one of some steps, or of some lists of steps, chosen for each sample.

        gpuaug.RandomChoice([gpuaug.RandomGrayscale(1.0), gpuaug.GaussianBlur(13)])
        whole = [gpuaug.Resize(256), gpuaug.CenterCrop(224)]
        gpuaug.RandomChoice([whole, gpuaug.RandomResizedCrop(224)])

    Args:
        transforms: Either colour steps and warps, or crops, flips and resizes with one
            interpolation. An empty list among them does nothing.
        p: A weight for each. By default they are equally likely.
    """

    transforms: Sequence[Any]
    p: Sequence[float] | None = None

    twins = ("RandomChoice",)
    examples = (([RandomGrayscale()],), ([RandomHorizontalFlip()],))

    def __new__(cls, transforms: Any = (), p: Any = None) -> Any:
        """A choice of geometric steps is drawn before decoding, so it is a step of that phase."""
        ways = [_listed(way) for way in _listed(transforms)]
        steps = [step for way in ways for step in way]
        geometric = [step for step in steps if isinstance(step, GeometricStep)]
        if not geometric or not isinstance(transforms, list | tuple):
            return super().__new__(cls)
        for step in steps:
            if not isinstance(step, GeometricStep):
                raise SettingsError(
                    f"RandomChoice holds {geometric[0].name} and {checks.shown(step)}. It takes "
                    "either gpuaug's crops, resizes and flips, or its colour steps and warps. Use "
                    "one RandomChoice for each kind."
                )
        return GeometricChoice(tuple(ways), _weights(p, len(ways)))

    def __post_init__(self) -> None:
        steps = self.transforms
        if isinstance(steps, list | tuple):
            steps = tuple(map(_as_one_step, steps))
        _check_nested("RandomChoice", steps)
        checks.settle(self, transforms=steps, p=_weights(self.p, len(steps)))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        # An alternative may be a Compose of several steps, or an Identity of none.
        return cls([reader.read_nested([each]) for each in twin.transforms], twin.p)

    @property
    def substeps(self) -> Sequence[Substep]:
        """The n-th substeps of all alternatives are one substep, so that they share launches."""
        columns = zip_longest(*(step.substeps for step in self.transforms), fillvalue=())
        return [tuple(dict.fromkeys(chain(*column))) for column in columns]

    @property
    def draws(self) -> int:
        return 1 + max(int(step.draws) for step in self.transforms)

    def draw(self, random: Uniforms, size: Sides) -> Drawn:
        shared = self.substeps
        shape = len(random), len(shared)
        chosen = np.zeros(shape, np.intp)
        amounts = np.zeros(shape, np.float32)
        warps = np.zeros((*shape, WARP_COLUMNS), np.float32)
        picked = pick(np.array(self.p), random[:, 0])
        for number, step in enumerate(self.transforms):
            rows = np.flatnonzero(picked == number)
            drawn = draw_each([step], random[rows, 1:], sides_of(size, rows))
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


def _listed(steps: Any) -> tuple[Any, ...]:
    return tuple(steps) if isinstance(steps, list | tuple) else (steps,)


def _as_one_step(way: Any) -> Any:
    steps = _listed(way) or (RandomGrayscale(0.0),)
    return steps[0] if len(steps) == 1 else RandomApply(steps, 1.0)


def _weights(p: Any, count: int) -> tuple[float, ...]:
    weights = (1.0,) * count if p is None else checks.numbers("p", p)
    if len(weights) != count or min(weights) < 0 or not sum(weights):
        raise SettingsError(
            f"p must be a weight of 0 or more for each of the {count} steps, and not all 0, "
            f"not {p!r}."
        )
    return weights
