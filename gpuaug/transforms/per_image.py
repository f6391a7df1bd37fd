"""PerImage: a step that is a Python function, and the form of it that holds unknown steps."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError, blame_function
from gpuaug.core.values.geometry import Pixels
from gpuaug.core.values.step import Phase
from gpuaug.pixels import arrays
from gpuaug.transforms.keyed_draws import KeyedDraws, drawing_from_torch
from gpuaug.transforms.step import Step

_FORMS: dict[str, Callable[[Pixels], Any]] = {
    "pil": Image.fromarray,
    "numpy": np.array,
    "tensor": lambda pixels: torch.from_numpy(pixels.transpose(2, 0, 1).copy()),
}


@dataclass(frozen=True)
class PerImage(Step):
    """Run any function on each image, on the decode threads.

        def darken(image, rng):
            return (image * rng.uniform(0.5, 1)).astype("uint8")

        [gpuaug.RandomResizedCrop(224), gpuaug.PerImage(darken, "numpy"), gpuaug.Normalize()]

    Decoding and the steps before it then run on the CPU. The steps after it are still fused.

    Args:
        function: Takes an 8-bit RGB image of its own, and returns one in any of the three forms.
            If it needs a second argument, or has one named `rng`, it gets a numpy Generator keyed
            by the sample's position. torch's draws within it are keyed in the same way.
        takes: "pil", "numpy" for uint8 [H, W, 3], or "tensor" for uint8 [3, H, W].
        moves_pixels: Pass False if it only changes colours, so that targets can follow the image.
    """

    function: Callable[..., Any]
    takes: str = "pil"
    _: KW_ONLY
    moves_pixels: bool = True

    phase = Phase.PIXEL
    examples = ()  # It has no native code.

    def __post_init__(self) -> None:
        if isinstance(self.function, type) or not callable(self.function):
            raise SettingsError(f"PerImage takes a function of an image, not {self.function!r}.")
        if len(required_arguments(self.function)) > 2:
            raise SettingsError(
                f"PerImage calls {self.name} with an image and a generator, and it needs more. "
                "Bind the others with functools.partial."
            )
        checks.choice("takes", self.takes, tuple(_FORMS))
        checks.settle(self, moves_pixels=checks.flag("moves_pixels", self.moves_pixels))

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def draws(self) -> int:
        """Not 0, since any function may be random."""
        return 1

    def apply(self, pixels: Pixels, seeds: list[int], max_pixels: int) -> Pixels:
        """Call the function on one image, or raise the sample's Fault."""
        image = _FORMS[self.takes](pixels)
        try:
            with KeyedDraws(seeds):
                result = self._call(image, seeds)
        except Exception as error:
            blame_function(self.name, error)
        if (count := _pixels_in(result)) > max_pixels:
            problem = f"got {count:,} pixels from {self.name}, over the limit of {max_pixels:,}"
            raise Fault(problem, "Return a smaller image, or raise the Dataset's max_pixels")
        try:
            changed = _levels_of(result)
        except SettingsError as error:
            problem = f"went through {self.name}, and {str(error).removesuffix('.')}"
            advice = "Return one 8-bit image of one or three channels"
            raise Fault(problem, advice, skippable=False) from None
        if not self.moves_pixels and changed.shape != pixels.shape:
            problem = f"was resized by {self.name}, from {pixels.shape[:2]} to {changed.shape[:2]}"
            raise Fault(problem, "Keep the size, or leave out moves_pixels=False", skippable=False)
        return changed

    def _call(self, image: Any, seeds: list[int]) -> Any:
        if self._generator_goes == "nowhere":
            return drawing_from_torch(self.function)(image)
        generator = np.random.default_rng(seeds)
        if self._generator_goes == "second":
            return self.function(image, generator)
        return self.function(image, rng=generator)

    @cached_property
    def _generator_goes(self) -> str:
        if len(required_arguments(self.function)) == 2:
            return "second"
        later = [parameter.name for parameter in _parameters(self.function)[1:]]
        return "by name" if "rng" in later else "nowhere"


@dataclass(frozen=True)
class Chain:
    """Calls functions one after another. Between them, an image may be of any type."""

    steps: tuple[Callable[[Any], Any], ...]

    def __call__(self, image: Any) -> Any:
        for step in self.steps:
            image = drawing_from_torch(step)(image)
        return image


@dataclass(frozen=True, repr=False)
class Wrapped(PerImage):
    """Steps of a Compose that cannot be fused."""

    function: Chain
    _: KW_ONLY
    remarks: tuple[str, ...] = ()  # Sentences for the warning.

    def __repr__(self) -> str:
        return f"PerImage({self.name}, takes={self.takes!r})"

    @property
    def name(self) -> str:
        return " and ".join(map(name_of, self.function.steps))

    def followed_by(self, other: "Wrapped") -> "Wrapped":
        chain = Chain(self.function.steps + other.function.steps)
        return Wrapped(chain, self.takes, remarks=self.remarks + other.remarks)


def _pixels_in(result: Any) -> int:
    """Count the pixels of a function's result without copying it."""
    sides: Any = result.size if isinstance(result, Image.Image) else getattr(result, "shape", ())
    count = math.prod(sides)
    has_channels = len(sides) == 3 and 3 in (sides[0], sides[-1])
    return int(count // 3 if has_channels else count)


def _levels_of(result: Any) -> Pixels:
    """A function's result as an array. As in ToTensor, no colour space is converted."""
    if isinstance(result, Image.Image):
        if result.mode != "L" and len(result.getbands()) != 3:
            raise SettingsError(f"its result has the mode {result.mode}.")
        result = np.asarray(result)
    held = arrays.held_image(result, "its result", allow_deep=False)
    if not isinstance(held, np.ndarray):
        raise SettingsError("its result has four channels.")
    return held


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def required_arguments(function: Callable[..., Any]) -> list[str]:
    """The names of the positional parameters that have no default."""
    positional = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [p.name for p in _parameters(function) if p.kind in positional and p.default is p.empty]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    called = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        return list(inspect.signature(called).parameters.values())
    except ValueError:  # A function written in C need not tell.
        return []
