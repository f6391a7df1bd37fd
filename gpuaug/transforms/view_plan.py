"""Sorts the steps of one fused pass by phase, and refuses an order that the pass cannot keep."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.values.geometry import BICUBIC, BILINEAR, Size
from gpuaug.core.values.layouts import Sizes
from gpuaug.core.values.step import ERASURE_COLUMNS, Floats, Phase
from gpuaug.transforms.colour.base import PixelStep, Sides
from gpuaug.transforms.colour.recolouring import Recolouring
from gpuaug.transforms.erasing import RandomErasing
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.sampler import GeometricPlan
from gpuaug.transforms.normalize import Normalize, NormalizedStep
from gpuaug.transforms.step import Step

Affine = tuple[tuple[float, ...], tuple[float, ...]]  # Each channel's gain, and its bias.


class ViewPlan:
    """The steps of one fused pass: its geometry, then its colour, then its normalization."""

    def __init__(
        self, steps: Sequence[Step], as_levels: bool, incoming: Size | None = None
    ) -> None:
        """`as_levels` is for uint8 output. `incoming` is the input's size, if that is fixed."""
        self.steps = steps
        self.geometric = GeometricPlan([step for step in steps if isinstance(step, GeometricStep)])
        _check_order(steps)
        self.size = self.geometric.size_after(incoming)  # None if it depends on the photo.

        pixel_steps = [step for step in steps if isinstance(step, PixelStep)]
        self.colour = Recolouring(pixel_steps)
        if self.size:
            self.colour.check_size(self.size)

        self.channels = 3
        for step in pixel_steps:
            self.channels = step.channels_after(self.channels)
        scalings = [step for step in steps if isinstance(step, NormalizedStep)]
        self.normalization = Normalization(scalings, channels=self.channels, as_levels=as_levels)

    def check_size(self, size: Size) -> None:
        """Refuse an output size that the pixel steps cannot take, once the data has shown it."""
        if size != self.size:
            self.colour.check_size(size)

    def table(self, key: RandomKey, rows: int, view: int, size: Size | Sizes) -> Floats:
        """What each row has drawn: for the program, the filter and the boxes to erase.

        `size` is that of all rows, or each row's own.
        """
        if not rows:
            return self.table(key, 1, view, (1, 1))[:0]
        sides = (size[:, 0], size[:, 1]) if isinstance(size, np.ndarray) else size
        table = np.empty((rows, 0), np.float32)
        if self.colour:
            table = self.colour.draw(key, rows, view, sides)
        if self.geometric.filter.random:
            coins = key.uniforms(Purpose.INTERPOLATION, rows, 1, view)
            lobes = np.where(coins < 0.5, BILINEAR, BICUBIC).astype(np.float32)
            table = np.concatenate([table, lobes], axis=1)
        if self.normalization.boxes:
            table = np.concatenate([table, self.normalization.draw(key, rows, view, sides)], axis=1)
        return table


def _check_order(steps: Sequence[Step]) -> None:
    for first, second in pairwise(step for step in steps if not step.commutes):
        earlier = first.name
        later = second.name
        if first.phase is Phase.PIXEL and second.phase is Phase.GEOMETRY:
            raise SettingsError(
                f"transform has {earlier} before {later}, and a fused pass changes colours after "
                f"it crops and resizes, which can give other pixels. Move {earlier} after {later}."
            )
        if first.phase > second.phase:
            raise SettingsError(f"transform has {earlier} before {later}. Move it to the end.")
        second.check_after(first)


class Normalization:
    """The steps that act as a view is stored: level * gain + bias for each channel, and erasing."""

    def __init__(self, steps: Sequence[NormalizedStep], *, channels: int, as_levels: bool) -> None:
        if as_levels:
            _check_unscaled(steps)
            steps = [*steps, Normalize([0], [1 / 255])]
        self.gain, self.bias = _folded(steps, gain=1 / 255)
        # Each RandomErasing, with the gain and bias that later steps apply to its values.
        self._erasings = [
            (step, _folded(steps[place + 1 :], gain=1.0))
            for place, step in enumerate(steps)
            if isinstance(step, RandomErasing) and step.boxes
        ]
        self.boxes = sum(step.boxes for step, _ in self._erasings)
        if channels == 1:
            _check_one_channel(steps)

    def draw(self, key: RandomKey, rows: int, view: int, size: Sides) -> Floats:
        """The boxes to erase, as the last columns of the view's table."""
        draws = sum(step.draws for step, _ in self._erasings)
        random = key.uniforms(Purpose.ERASING, rows, draws, view)
        columns = []
        for step, (gain, bias) in self._erasings:
            boxes = step.draw(random[:, : step.draws], size)
            boxes["centre"] = boxes["centre"] * gain + bias
            boxes["spread"] *= gain
            columns.append(boxes.view(np.float32).reshape(rows, step.boxes * ERASURE_COLUMNS))
            random = random[:, step.draws :]
        return np.concatenate(columns, axis=1)


def _folded(steps: Sequence[NormalizedStep], gain: float) -> Affine:
    gains = [gain] * 3
    biases = [0.0] * 3
    for step in steps:
        for i in range(3):
            gains[i], biases[i] = step.fold(i, gains[i], biases[i])
    return tuple(gains), tuple(biases)


def _check_unscaled(steps: Sequence[NormalizedStep]) -> None:
    for step in steps:
        if isinstance(step, RandomErasing) and not isinstance(step.value, str):
            if not all(0 <= value <= 1 for value in np.ravel(step.value)):
                raise SettingsError(
                    f"RandomErasing's value is a share of white, from 0 to 1, not {step.value}."
                )
        else:
            raise SettingsError(
                f"dtype=torch.uint8 gives levels from 0 to 255, which cannot hold what "
                f"{step.name} makes. Take that out of transform, or leave dtype out."
            )


def _check_one_channel(steps: Sequence[NormalizedStep]) -> None:
    for step in steps:
        for name in "mean", "std", "value":
            values = getattr(step, name, ())
            if not isinstance(values, str) and len(set(values)) > 1:
                raise SettingsError(
                    f"The images have one channel, and {step.name} has a {name} for each "
                    "of three. Give it one number."
                )
