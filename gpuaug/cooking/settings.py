"""The user's functions for cooking and packing, and when each applies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gpuaug import checks
from gpuaug.cooking.context import Context, RawSample
from gpuaug.errors import SettingsError


@dataclass(frozen=True)
class Cooker:
    """`cook(sample, context)` makes a sample of each record that has all of these `subflavors`.

    `finish(cooked)` follows as late as it can, which gives lazy references time to load.
    """

    cook: Callable[[RawSample, Context], Any]
    _: KW_ONLY
    subflavors: Mapping[str, Any] = field(default_factory=dict)
    finish: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        check_function("A Cooker's cook", self.cook)
        if self.finish is not None:
            check_function("A Cooker's finish", self.finish)
        if not isinstance(self.subflavors, Mapping):
            raise SettingsError(
                f'subflavors must be like {{"kind": "caption"}}, not {self.subflavors!r}.'
            )
        checks.settle(self, subflavors=dict(self.subflavors))


@dataclass(frozen=True)
class Packing:
    """`group(samples)` splits the places of `buffer_size` cooked samples into lists.

    `merge(samples)` makes one row of the samples in such a list.
    """

    buffer_size: int
    group: Callable[[list[Any]], Iterable[Iterable[int]]]
    merge: Callable[[list[Any]], Any]

    def __post_init__(self) -> None:
        checks.settle(self, buffer_size=checks.integer("buffer_size", self.buffer_size))
        check_function("Packing's group", self.group)
        check_function("Packing's merge", self.merge)


def check_function(name: str, value: Any) -> None:
    if not callable(value):
        raise SettingsError(f"{name} must be a function, not {value!r}.")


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
