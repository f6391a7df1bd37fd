"""What RandomChoice becomes when it holds crops, resizes and flips."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers, native_with_gil
from gpuaug.core.values.geometry import Filter, Size
from gpuaug.transforms.geometric.base import BLACK, GeometricStep, SizeFault
from gpuaug.transforms.geometric.obstacles import obstacle
from gpuaug.transforms.geometric.sampler import GeometricPlan
from gpuaug.transforms.geometric.viewports import Viewports, uniform


@dataclass(frozen=True, repr=False)
class GeometricChoice(GeometricStep):
    """Each sample takes one of some lists of geometric steps, all within one fused pass."""

    transforms: tuple[tuple[GeometricStep, ...], ...]
    p: tuple[float, ...]

    name = "RandomChoice"
    splits = True

    def __post_init__(self) -> None:
        for step in self._steps:
            if type(step).move_with is not GeometricStep.move_with or step.padding_style != BLACK:
                raise SettingsError(
                    f"RandomChoice holds {step.name}, which cannot be chosen at random with these "
                    "settings. Apply it to every sample, outside RandomChoice."
                )
        if len({step.filter for step in self._steps} - {None}) > 1:
            raise SettingsError(
                "The resizes in RandomChoice differ in interpolation or antialias, and a fused "
                "pass has one filter. Give them the same."
            )
        for steps in self.transforms:
            _check_one_pass(steps)

    def __repr__(self) -> str:
        return f"RandomChoice(transforms={list(map(list, self.transforms))}, p={self.p})"

    @property
    def _steps(self) -> list[GeometricStep]:
        return [step for steps in self.transforms for step in steps]

    @property
    def draws(self) -> int:
        return 1 + max(sum(step.draws for step in steps) for steps in self.transforms)

    @property
    def filter(self) -> Filter | None:
        return next((step.filter for step in self._steps if step.filter), None)

    @property
    def cuts(self) -> bool:
        return any(step.cuts for step in self._steps)

    def may_pad(self, size: Size | None) -> bool:
        return any(
            step.may_pad(_size_after(steps[:place], size))
            for steps in self.transforms
            for place, step in enumerate(steps)
        )

    def size_after(self, size: Size | None) -> Size | None:
        sizes = {_size_after(steps, size) for steps in self.transforms}
        return sizes.pop() if len(sizes) == 1 else None

    def move(self, viewports: Viewports) -> SizeFault | None:
        picked = _pick(viewports, np.cumsum(self.p))
        faults = []
        for number, steps in enumerate(self.transforms):
            photos = np.flatnonzero(picked == number)
            if not len(photos):
                continue
            own = viewports[photos]
            draw = int(own["first_draw"][0]) + 1
            for step in steps:
                own["first_draw"] = draw
                draw += step.draws
                if fault := step.move(own):
                    faults.append(SizeFault(int(photos[fault.photo]), fault.problem, fault.advice))
            viewports[photos] = own
        return min(faults, key=lambda fault: fault.photo, default=None)


def _check_one_pass(steps: Sequence[GeometricStep]) -> None:
    for place, step in enumerate(steps):
        if found := obstacle(steps[:place], None, step):
            raise SettingsError(
                f"RandomChoice holds {step.name} after {found.name}, and each of its lists must be "
                f"one fused pass. Move {step.name} after RandomChoice."
            )
    GeometricPlan(steps)  # It refuses a second resize.
    for earlier, step in pairwise(step for step in steps if not step.commutes):
        step.check_after(earlier)


def _size_after(steps: Sequence[GeometricStep], size: Size | None) -> Size | None:
    for step in steps:
        size = step.size_after(size)
    return size


@native_with_gil
def _pick(viewports: Viewports, ends: NDArray[np.float64]) -> Integers:
    """Each photo's way. `ends` are the running sums of the weights."""
    picked = np.zeros(len(viewports), np.int64)
    for photo, viewport in enumerate(viewports):
        drawn = uniform(viewport, 0) * ends[-1]
        for end in ends:
            picked[photo] += end <= drawn
    return picked
