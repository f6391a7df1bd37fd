"""PerImage: a step that calls a Python function, whose random draws are keyed by the sample."""

import copy
import hashlib
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError, blame_function
from gpuaug.core.values.geometry import Pixels
from gpuaug.core.values.step import Phase
from gpuaug.pixels import arrays
from gpuaug.transforms.step import Step

_FORMS: dict[str, Callable[[Pixels], Any]] = {
    "pil": Image.fromarray,
    "numpy": np.array,
    "tensor": lambda pixels: torch.from_numpy(pixels.transpose(2, 0, 1).copy()),
}

_FUNCTIONS = (
    "rand randn randint randperm normal bernoulli multinomial poisson binomial "
    "_standard_gamma _sample_dirichlet"
)
_METHODS = (
    "uniform_ normal_ random_ bernoulli bernoulli_ multinomial exponential_ geometric_ cauchy_ "
    "log_normal_"
)
_TAKE_GENERATOR = {
    *(getattr(torch, name) for name in _FUNCTIONS.split()),
    *(getattr(torch.Tensor, name) for name in _METHODS.split()),
}
# These take no generator in torch 2.9, so each maps to a method that fills an empty tensor alike.
_FILLED_BY: dict[Any, Callable[..., torch.Tensor]] = {
    torch.rand_like: torch.Tensor.uniform_,
    torch.randn_like: torch.Tensor.normal_,
    torch.randint_like: torch.Tensor.random_,
}
_DRAWS = {*_TAKE_GENERATOR, *_FILLED_BY}
_V1 = "torchvision.transforms.transforms"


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
            by the sample's position. torch's draws within it are keyed in the same way. An
            albumentations pipeline may stand here too, and is keyed likewise.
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

    def joined(self, later: Step) -> Step | None:
        """One step that does this and then `later`, if the two can share a call."""
        return None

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
            return _drawing_from_torch(self.function)(image)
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
            image = _drawing_from_torch(step)(image)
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

    def joined(self, later: Step) -> Step | None:
        if not isinstance(later, Wrapped) or later.takes != self.takes:
            return None
        chain = Chain(self.function.steps + later.function.steps)
        return Wrapped(chain, self.takes, remarks=self.remarks + later.remarks)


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


class KeyedDraws(TorchFunctionMode):
    """A context in which torch's draws depend on `seeds` alone, unless they name a generator.

    Seeding the global generator would not do: all decode threads share it with the training loop.
    A torch function mode holds only for the thread that enters it.
    """

    def __init__(self, seeds: list[int]) -> None:
        self._seeds = seeds
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = kwargs or {}
        if func not in _DRAWS or options.get("generator") is not None:
            return func(*args, **options)
        generator = self._generator_on(self._device_of(args, options))
        if func in _TAKE_GENERATOR:
            return func(*args, **options | {"generator": generator})
        options = {name: value for name, value in options.items() if name != "generator"}
        like, *bounds = args or [options.pop("input")]
        bounds += [options.pop(name) for name in ("low", "high") if name in options]
        result = torch.empty_like(like, **options)
        _FILLED_BY[func](result.detach(), *bounds, generator=generator)
        return result

    def _generator_on(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            digest = hashlib.blake2s(" ".join(map(str, self._seeds)).encode(), digest_size=8)
            seed = int.from_bytes(digest.digest(), "little")
            self._generators[device] = torch.Generator(device).manual_seed(seed)
        return self._generators[device]

    def _device_of(self, args: Sequence[Any], options: dict[str, Any]) -> torch.device:
        if options.get("device") is not None:
            return torch.device(options["device"])
        for value in (*args, *options.values()):
            if isinstance(value, torch.Tensor):
                return value.device
        return self._default_device

    @cached_property
    def _default_device(self) -> torch.device:
        return torch.get_default_device()


def _drawing_from_torch(step: Any) -> Any:
    """The step, with stand-ins for v1's RandomChoice and RandomOrder at any depth.

    Those two draw from Python's global generator, which cannot be replaced for one thread.
    """
    held = getattr(step, "transforms", None)
    if not isinstance(held, list | tuple):
        return step
    inner = [_drawing_from_torch(each) for each in held]
    call = type(step).__call__
    if getattr(call, "__module__", None) == _V1:
        if call.__qualname__ == "RandomChoice.__call__":
            return partial(_random_choice, inner, step.p)
        if call.__qualname__ == "RandomOrder.__call__":
            return partial(_random_order, inner)
    if all(new is old for new, old in zip(inner, held, strict=True)):
        return step
    changed = copy.copy(step)
    changed.transforms = inner
    return changed


def _random_choice(steps: list[Any], weights: Sequence[float] | None, image: Any) -> Any:
    shares = torch.tensor(weights or [1] * len(steps), dtype=torch.float64)
    return steps[int(torch.multinomial(shares, 1))](image)


def _random_order(steps: list[Any], image: Any) -> Any:
    for place in torch.randperm(len(steps)).tolist():
        image = steps[place](image)
    return image
