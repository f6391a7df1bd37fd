"""The steps that change colours, with torchvision's names, arguments and distributions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.transforms.steps import Step

Spread = float | Sequence[float] | None


class ColourStep(Step):
    """A step that leaves the view alone. `Recolouring` draws its parameters."""


@dataclass(frozen=True)
class ColorJitter(ColourStep):
    """Scale brightness, contrast and saturation and turn the hue, in a random order.

    Each argument is (min, max), or how far to stray from no change. It is kept as (min, max), or
    as None if it changes nothing. Hue is in turns, from -0.5 to 0.5.
    """

    brightness: Spread = None
    contrast: Spread = None
    saturation: Spread = None
    hue: Spread = None

    def __post_init__(self) -> None:
        checks.settle(
            self,
            brightness=_spread("brightness", self.brightness, 1.0, 0.0, math.inf),
            contrast=_spread("contrast", self.contrast, 1.0, 0.0, math.inf),
            saturation=_spread("saturation", self.saturation, 1.0, 0.0, math.inf),
            hue=_spread("hue", self.hue, 0.0, -0.5, 0.5),
        )


@dataclass(frozen=True)
class RandomGrayscale(ColourStep):
    """With probability `p`, put the luma in all three channels."""

    p: float = 0.1

    def __post_init__(self) -> None:
        checks.settle(self, p=checks.probability(self.p))


@dataclass(frozen=True)
class GaussianBlur(ColourStep):
    """Blur over `kernel_size` pixels, or (across, down), reflecting the image at its edges.

    `sigma` is in pixels: a number, or (min, max) to draw from.
    """

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        sides = [checks.integer("kernel_size", side) for side in checks.items(self.kernel_size)]
        if len(sides) not in (1, 2) or not all(side % 2 for side in sides):
            raise SettingsError(
                "kernel_size must be an odd number, or two as (across, down), "
                f"not {self.kernel_size!r}."
            )
        ends = checks.numbers("sigma", self.sigma)
        if len(ends) not in (1, 2) or not 0 < ends[0] <= ends[-1]:
            raise SettingsError(
                f"sigma must be a number above 0, or (min, max) of such, not {self.sigma!r}."
            )
        checks.settle(self, kernel_size=(sides[0], sides[-1]), sigma=(ends[0], ends[-1]))


@dataclass(frozen=True)
class RandomSolarize(ColourStep):
    """With probability `p`, invert every value at or above `threshold`.

    A threshold below 1 is a share of white, as for float tensors. One above 1 is a level up to
    255, as for Pillow images. 1 itself could be either, and is refused.
    """

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        found = checks.numbers("threshold", self.threshold)
        if len(found) != 1 or not 0 <= found[0] <= 255:
            raise SettingsError(
                "threshold must be a share of white below 1, or a level above 1 and up to 255, "
                f"not {self.threshold!r}."
            )
        if found[0] == 1:
            raise SettingsError(
                "threshold=1 is white in a float tensor and nearly black in a Pillow image. "
                "Write 255 for the first, or 1 / 255 for the second."
            )
        checks.settle(self, threshold=found[0], p=checks.probability(self.p))

    @property
    def level(self) -> float:
        """The threshold in 0..255."""
        return self.threshold * 255 if self.threshold < 1 else self.threshold


@dataclass(frozen=True)
class RandomApply(ColourStep):
    """With probability `p`, apply all of `transforms`, which are colour steps. Else apply none."""

    transforms: Sequence[ColourStep]
    p: float = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, list | tuple) or not self.transforms:
            raise SettingsError(
                f"RandomApply takes a list of one or more steps, not {self.transforms!r}."
            )
        for step in self.transforms:
            _check_wrapped(step)
        checks.settle(self, transforms=tuple(self.transforms), p=checks.probability(self.p))


def _check_wrapped(step: object) -> None:
    if isinstance(step, ColourStep):
        return
    if isinstance(step, type):
        raise SettingsError(f"RandomApply holds the class {step.__name__}. Call it: add (...).")
    kind = type(step)
    if isinstance(step, Step):
        advice = "Give it its own p" if hasattr(step, "p") else "Apply it to every sample"
        raise SettingsError(
            f"RandomApply holds {kind.__name__}, and only colour steps can be applied at random. "
            f"{advice}, outside RandomApply."
        )
    raise SettingsError(
        f"RandomApply holds a {kind.__module__}.{kind.__qualname__}, which cannot be fused. Use "
        "gpuaug's ColorJitter, RandomGrayscale, GaussianBlur, RandomSolarize or RandomApply in it, "
        "or apply that step to the batch."
    )


def _spread(
    name: str, value: Any, neutral: float, least: float, most: float
) -> tuple[float, ...] | None:
    if value is None:
        return None
    ends = checks.numbers(name, value)
    if len(ends) == 1 and not isinstance(value, Sequence):
        ends = max(neutral - ends[0], least), neutral + ends[0]
    if len(ends) != 2 or not least <= ends[0] <= ends[1] <= most:
        limit = "" if most == math.inf else f" <= {most:g}"
        raise SettingsError(
            f"{name} must be a number, 0 <= {name}{limit}, or (min, max), "
            f"{least:g} <= min <= max{limit}, not {value!r}."
        )
    return None if ends == (neutral, neutral) else ends
