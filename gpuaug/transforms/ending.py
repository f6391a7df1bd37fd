"""Joins the steps that act as one view is stored: one affine map, and the boxes to erase."""

from collections.abc import Sequence

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.values.erasure import ERASURE_COLUMNS
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import Floats
from gpuaug.transforms.erasing import RandomErasing
from gpuaug.transforms.normalize import Normalize, NormalizedStep

Affine = tuple[tuple[float, ...], tuple[float, ...]]  # Each channel's gain, and its bias.


class Ending:
    """An output value is level * gain + bias, for each channel."""

    def __init__(self, steps: Sequence[NormalizedStep], *, channels: int, as_levels: bool) -> None:
        """`as_levels` is for uint8, whose values run to 255 and not to 1."""
        if as_levels:
            _check_unscaled(steps)
            steps = [*steps, Normalize([0], [1 / 255])]
        self.gain, self.bias = _folded(steps, gain=1 / 255)
        # With each, what the steps after it make of its values.
        self._erasings = [
            (step, _folded(steps[place + 1 :], gain=1.0))
            for place, step in enumerate(steps)
            if isinstance(step, RandomErasing) and step.boxes
        ]
        self.boxes = sum(step.boxes for step, _ in self._erasings)
        if channels == 1:
            _check_one_channel(steps)

    def draw(self, key: RandomKey, rows: int, view: int, size: Size) -> Floats:
        """The last columns of the view's table."""
        draws = sum(step.draws for step, _ in self._erasings)
        random = key.uniforms(Purpose.ERASING, rows, draws, view)
        parts = []
        for step, (gain, bias) in self._erasings:
            boxes = step.draw(random[:, : step.draws], size)
            boxes["centre"] = boxes["centre"] * gain + bias
            boxes["spread"] *= gain
            parts.append(boxes.view(np.float32).reshape(rows, step.boxes * ERASURE_COLUMNS))
            random = random[:, step.draws :]
        return np.concatenate(parts, axis=1)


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
