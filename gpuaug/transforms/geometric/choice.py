"""What RandomChoice becomes when it holds crops, resizes and flips."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import native_with_gil
from gpuaug.core.values.geometry import Filter, Size
from gpuaug.transforms.colour.base import Uniforms, pick
from gpuaug.transforms.geometric.base import BLACK, GeometricStep, SizeFault
from gpuaug.transforms.geometric.sampler import GeometricPlan
from gpuaug.transforms.geometric.viewports import Viewports, uniform
from gpuaug.transforms.segments import split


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
        picked = pick(np.array(self.p), _first_uniforms(viewports))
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
    first, *later = split(steps)
    if later:
        raise SettingsError(
            f"RandomChoice holds {later[0].steps[0].name} after {first.steps[-1].name}, and each "
            "of its lists must be one fused pass. Move that step after RandomChoice."
        )
    GeometricPlan(steps)
    for earlier, step in pairwise(step for step in steps if not step.commutes):
        step.check_after(earlier)


def _size_after(steps: Sequence[GeometricStep], size: Size | None) -> Size | None:
    for step in steps:
        size = step.size_after(size)
    return size


@native_with_gil
def _first_uniforms(viewports: Viewports) -> Uniforms:
    found = np.empty(len(viewports))
    for photo, viewport in enumerate(viewports):
        found[photo] = uniform(viewport, 0)
    return found
