"""Fuses a list of steps into one crop, one resize, one flip and one affine map of the values."""

from collections.abc import Sequence
from itertools import pairwise

from gpuaug import philox
from gpuaug.errors import SettingsError
from gpuaug.geometry import Filter, View
from gpuaug.transforms.steps import CenterCrop, Normalize, RandomHorizontalFlip, Resampling, Step


class Plan:
    """Output value = level * gain + bias, per channel, with levels in 0..255."""

    def __init__(self, transform: Step | Sequence[Step]) -> None:
        self.steps = _as_steps(transform)
        # A flip can be moved past any other step, so it may stand anywhere.
        ordered = [step for step in self.steps if not isinstance(step, RandomHorizontalFlip)]
        _check_order(ordered)

        self.filter = Filter()
        self.size: tuple[int, int] | None = None
        self.gain, self.bias = [1 / 255] * 3, [0.0] * 3
        for step in ordered:
            if isinstance(step, Normalize):
                for channel, (mean, std) in enumerate(zip(step.mean, step.std, strict=True)):
                    self.gain[channel] /= std
                    self.bias[channel] = (self.bias[channel] - mean) / std
                continue
            if isinstance(step, Resampling):
                self.filter = step.filter
            if self.size is None:
                self.size = step.output_size
            else:
                self.size = step.apply(View.whole(*self.size), [0.0] * step.draws).size

    def draw(self, seed: int, epoch: int, positions: range) -> list[list[float]]:
        """The random numbers that `view` needs, for each position."""
        stream = philox.stream(epoch, philox.Purpose.TRANSFORM)
        count = sum(step.draws for step in self.steps)
        draws: list[list[float]] = philox.uniforms(seed, stream, positions, count).tolist()
        return draws

    def view(self, size: Sequence[int], random: Sequence[float]) -> View:
        view = View.whole(size[0], size[1])
        for step in self.steps:
            view, random = step.apply(view, random), random[step.draws :]
        return view


def _as_steps(transform: Step | Sequence[Step]) -> tuple[Step, ...]:
    steps = tuple(transform) if isinstance(transform, Sequence) else (transform,)
    for step in steps:
        if isinstance(step, type) and issubclass(step, Step):
            raise SettingsError(f"transform holds the class {step.__name__}. Call it: add (...).")
        if not isinstance(step, Step):
            kind = f"{type(step).__module__}.{type(step).__qualname__}"
            raise SettingsError(
                f"transform holds a {kind}, which cannot be fused. Pass a list of gpuaug's Resize, "
                "CenterCrop, RandomResizedCrop, RandomHorizontalFlip and Normalize."
            )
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
        if isinstance(first, CenterCrop) and isinstance(second, CenterCrop):
            raise SettingsError("transform has two CenterCrops in a row. Keep one.")
