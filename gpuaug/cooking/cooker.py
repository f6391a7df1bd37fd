"""Cookers: the functions with which a user makes samples of records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from inspect import isgeneratorfunction, signature
from typing import Any

from gpuaug.cooking.context import Context
from gpuaug.cooking.sample import RawSample
from gpuaug.core import checks
from gpuaug.core.errors import SettingsError


@dataclass(frozen=True)
class Cooker:
    """Your own function that makes a sample of each record, on the loader's threads.

        def cook(sample, context):
            return {"image": sample["jpg"], "caption": sample["txt"].lower()}

        data = gpuaug.Dataset(shards, 256, cookers=[gpuaug.Cooker(cook)])  # See batch.samples.

    Args:
        cook: Takes the record's decoded members, and a context with `rng`, `primary` and `aux`.
        subflavors: It cooks only the records of a blend that have all of these.
        finish: Takes what `cook` returned, as late as possible, so lazy references can load first.
    """

    cook: Callable[[RawSample, Context], Any]
    _: KW_ONLY
    subflavors: Mapping[str, Any] = field(default_factory=dict)
    finish: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        checks.function("A Cooker's cook", self.cook)
        if self.finish is not None:
            checks.function("A Cooker's finish", self.finish)
        if isgeneratorfunction(self.cook) or isgeneratorfunction(self.finish):
            raise SettingsError("A Cooker's functions must return one sample, and not yield.")
        if not _takes_two(self.cook):
            raise SettingsError(
                "A Cooker's cook must take (sample, context). Stores are in context.aux(name)."
            )
        if not isinstance(self.subflavors, Mapping):
            raise SettingsError(
                f'subflavors must be like {{"kind": "caption"}}, not {self.subflavors!r}.'
            )
        checks.settle(self, subflavors=dict(self.subflavors))


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # Compiled code may not tell.
        pass
    return True


def check_cookers(cookers: Sequence[Cooker]) -> tuple[Cooker, ...]:
    listed = checks.items(cookers)
    if not listed or not all(isinstance(cooker, Cooker) for cooker in listed):
        raise SettingsError(f"cookers must be like [gpuaug.Cooker(function)], not {cookers!r}.")
    for later, cooker in enumerate(listed):
        for earlier, other in enumerate(listed[:later]):
            if other.subflavors.items() <= cooker.subflavors.items():
                raise SettingsError(
                    f"cookers[{later}] would never run, since cookers[{earlier}] comes first and "
                    "takes all its samples. Put the one with more subflavors first."
                )
    return tuple(listed)
