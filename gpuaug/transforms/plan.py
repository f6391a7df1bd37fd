"""Fuses each view's steps into one crop, resize and flip, then its colour, then one affine map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import philox
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.geometry import Filter, Layout, Shapes, Size
from gpuaug.core.native import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.transforms import from_torchvision
from gpuaug.transforms.colour.recolouring import Recolouring, Slot
from gpuaug.transforms.colour.steps import ColourStep
from gpuaug.transforms.geometric.layout import lay_out
from gpuaug.transforms.geometric.moves import MAX_ARGUMENTS
from gpuaug.transforms.steps import CenterCrop, Crop, Flip, Normalize, Resampling, Step


@dataclass(frozen=True, init=False)
class Views:
    """Several images from each sample, from one decode. Each argument is one view's steps."""

    views: tuple[tuple[Any, ...], ...]

    def __init__(self, *views: Any) -> None:
        only = views[0] if len(views) == 1 and isinstance(views[0], Sequence) else ()
        nested = {_several(item) for item in only}
        if len(nested) > 1:
            raise SettingsError(
                "Views got one list that mixes steps with groups of steps, which may be one view "
                "or several. Give each view as an argument: Views(first, second)."
            )
        listed = only if True in nested else views
        if not listed:
            raise SettingsError("Views needs at least one view: Views([steps], [steps]).")
        object.__setattr__(self, "views", tuple(_as_steps(view) for view in listed))


_Item = Step | Views | Callable[..., Any]  # The last is a transform of torchvision's.
Transform = _Item | Sequence[_Item]


class Misfit(Fault):
    """One of the photos that are laid out together does not suit the transform."""

    def __init__(self, photo: int, problem: str, advice: str) -> None:
        super().__init__(problem, advice)
        self.photo = photo


class ViewPlan:
    """Output value = level * gain + bias, per channel, with levels in 0..255."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        # A flip can be moved past any other step, so it may stand anywhere.
        ordered = [step for step in steps if not isinstance(step, Flip)]
        _check_order(ordered)

        self.colour = Recolouring([step for step in steps if isinstance(step, ColourStep)])
        self.filter = Filter()
        self.size: Size | None = None
        self.gain, self.bias = [1 / 255] * 3, [0.0] * 3
        for step in ordered:
            self.size = step.size_after(self.size)
            if isinstance(step, Resampling):
                self.filter = step.filter
            if isinstance(step, Normalize):
                for channel, (mean, std) in enumerate(zip(step.mean, step.std, strict=True)):
                    self.gain[channel] /= std
                    self.bias[channel] = (self.bias[channel] - mean) / std
        if self.size:
            self.colour.check_size(*self.size)

    def slots(self, size: Size) -> tuple[Slot, ...]:
        """The colour slots, for images of this size."""
        self.colour.check_size(*size)
        return self.colour.slots


class Plan:
    def __init__(self, transform: Transform) -> None:
        self.listed, views = _as_views(transform)  # Whether a batch holds a list of views.
        self.views = [ViewPlan(steps) for steps in views]
        self._filters = np.array([view.filter for view in self.views])
        program, draws = [], 0
        for number, view in enumerate(self.views):
            for step in view.steps:
                if move := step.move:
                    padding = [0] * (1 + MAX_ARGUMENTS - len(move))
                    program.append([number, move[0], draws, *move[1:], *padding])
                draws += step.draws
        self._program = np.array(program, np.float64).reshape(-1, 3 + MAX_ARGUMENTS)
        sizes = [view.size for view in self.views if view.size]
        self.sizes = sizes if len(sizes) == len(views) else None  # If none depends on the photo.

    @property
    def description(self) -> Any:
        """A transform of gpuaug's own steps that gives the same plan."""
        views = [list(view.steps) for view in self.views]
        return Views(*views) if self.listed else views[0]

    def colours(self, draw: RandomKey, rows: int) -> list[NDArray[np.float32]]:
        """Each view's colour parameters for a whole batch."""
        positions, none = range(draw.first, draw.first + rows), np.empty((rows, 0), np.float32)
        return [
            view.colour.draw(draw.seed, draw.epoch, positions, number) if view.colour else none
            for number, view in enumerate(self.views)
        ]

    def lay_out(
        self,
        shapes: Shapes,
        draw: RandomKey,
        rows: Integers,
        reduce: bool = False,
        sizes: Sequence[Size] = (),
    ) -> Layout:
        """With `reduce`, a region is measured at the smallest size that enlarges no view.

        `sizes` are those that the views must come out in, if that depends on the photo.
        """
        key = np.uint64(draw.seed), philox.stream(draw.epoch, philox.Purpose.TRANSFORM), draw.first
        *fields, (photo, line) = lay_out(self._program, self._filters, shapes, reduce, *key, rows)
        if photo >= 0:
            (height, width), crop = shapes[photo].item()[:2], self._program[line, 3:]
            raise Misfit(
                photo,
                f"is {height} high and {width} wide, which is too small for "
                f"RandomCrop(({crop[0]:.0f}, {crop[1]:.0f}))",
                "Pass pad_if_needed=True, or resize it to at least that size before the crop",
            )
        layout = Layout(*fields)
        if sizes and not self.sizes:
            _check_sizes(layout, sizes)
        return layout


def _check_sizes(layout: Layout, sizes: Sequence[Size]) -> None:
    for photo, found in enumerate(layout.sizes.tolist()):
        for size, wanted in zip(map(tuple, found), sizes, strict=True):
            if size != wanted:
                raise Misfit(
                    photo,
                    f"comes out as {size}, and the first sample as {wanted}",
                    "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does",
                )


def _as_views(transform: Transform) -> tuple[bool, list[tuple[Step, ...]]]:
    """Steps that follow a Views apply to each of its views."""
    items = _listed(transform)
    if items and isinstance(items[0], Views):
        shared = _as_steps(items[1:])
        return True, [from_torchvision.convert(view + shared) for view in items[0].views]
    return False, [from_torchvision.convert(_as_steps(items))]


def _listed(transform: Any) -> tuple[Any, ...]:
    return from_torchvision.flatten(transform if isinstance(transform, Sequence) else [transform])


def _several(transform: Any) -> bool:
    return isinstance(transform, Sequence) or from_torchvision.is_group(transform)


def _as_steps(transform: Any) -> tuple[Any, ...]:
    """torchvision's are not converted yet: what one does depends on the steps after it."""
    steps = _listed(transform)
    for step in steps:
        if isinstance(step, Views):
            raise SettingsError(
                "Views must come first in transform, and only once. Put earlier steps in each view."
            )
        from_torchvision.check(step)
    return steps


def _check_order(steps: Sequence[Step]) -> None:
    resizes = [type(step).__name__ for step in steps if isinstance(step, Resampling)]
    if len(resizes) > 1:
        raise SettingsError(
            f"transform resizes more than once ({', '.join(resizes)}), and a fused pass resizes "
            f"once. Keep only {resizes[-1]}."
        )
    for first, second in pairwise(steps):
        if isinstance(first, Normalize) and not isinstance(second, Normalize):
            raise SettingsError(
                f"transform has Normalize before {type(second).__name__}. Move it to the end."
            )
        if isinstance(first, ColourStep) and not isinstance(second, ColourStep | Normalize):
            earlier, later = type(first).__name__, type(second).__name__
            raise SettingsError(
                f"transform has {earlier} before {later}, and a fused pass changes colours after "
                f"it crops and resizes, which can give other pixels. Move {earlier} after {later}."
            )
        if isinstance(first, CenterCrop) and isinstance(second, CenterCrop):
            raise SettingsError("transform has two CenterCrops in a row. Keep one.")
    _check_padding(steps)


def _check_padding(steps: Sequence[Step]) -> None:
    """Beyond the edges of a crop lies the rest of the photo, until a resize cuts that off."""
    for first, second in pairwise(step for step in steps if isinstance(step, Crop | Resampling)):
        if isinstance(first, Crop) and isinstance(second, Crop):
            size = first.size_after(None)
            second.size_after(size)
            if second.pads(size):
                earlier, later = type(first).__name__, type(second).__name__
                raise SettingsError(
                    f"{later} pads what {earlier} has cut to {size}, and a fused pass would show "
                    f"the photo there. Remove {earlier}, or keep {later} within {size}, unpadded."
                )
