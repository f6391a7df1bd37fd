"""Gives one call of a function a generator of its own, in place of torch's global one.

Seeding the global generator would not do: all decode threads share it with the training loop. A
torch function mode holds only for the thread that enters it.
"""

import copy
import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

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


class KeyedDraws(TorchFunctionMode):
    """A context in which torch's draws depend on `seeds` alone, unless they name a generator."""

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


def drawing_from_torch(step: Any) -> Any:
    """The step, with stand-ins for v1's RandomChoice and RandomOrder at any depth.

    Those two draw from Python's global generator, which cannot be replaced for one thread.
    """
    held = getattr(step, "transforms", None)
    if not isinstance(held, list | tuple):
        return step
    inner = [drawing_from_torch(each) for each in held]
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
