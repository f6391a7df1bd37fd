"""What a user gives for cooking: cookers, packing, and the Dataset's options that hold them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from inspect import isgeneratorfunction, signature
from typing import Any

from gpuaug.cooking.context import Context
from gpuaug.cooking.sample import RawSample
from gpuaug.core import checks
from gpuaug.core.checks import MAX_ROWS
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


def _check_cookers(cookers: Sequence[Cooker]) -> tuple[Cooker, ...]:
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


@dataclass(frozen=True)
class Packing:
    """Puts several samples into each row, as when short texts are packed into one sequence.

        packing = gpuaug.Packing(1000, group=first_fit, merge=concatenate)
        data = gpuaug.Dataset(shards, 8, image=False, packing=packing, steps_per_epoch=100)

    Args:
        buffer_size: How many cooked samples are grouped at a time.
        group: Takes that many samples, and returns lists of their places, each place once.
        merge: Takes the samples of one such list, and returns the row.
    """

    buffer_size: int
    group: Callable[[list[Any]], Iterable[Iterable[int]]]
    merge: Callable[[list[Any]], Any]

    def __post_init__(self) -> None:
        size = checks.integer("buffer_size", self.buffer_size, 1, MAX_ROWS)
        checks.settle(self, buffer_size=size)
        checks.function("Packing's group", self.group)
        checks.function("Packing's merge", self.merge)


@dataclass(frozen=True, kw_only=True)
class Cooking:
    """The four of a Dataset's options that call for cooking."""

    cookers: Sequence[Cooker] | None = None
    collate: Callable[[list[Any]], Any] | None = None
    packing: Packing | None = None
    provenance: bool = False

    def __post_init__(self) -> None:
        if self.collate is not None:
            checks.function("collate", self.collate)
        if not isinstance(self.packing, Packing | None):
            raise SettingsError(f"packing must be a gpuaug.Packing, not {self.packing!r}.")
        if self.cookers is not None:
            checks.settle(self, cookers=_check_cookers(self.cookers))
        elif self.collate is not None or self.packing is not None:
            checks.settle(self, cookers=(Cooker(_decode_members),))
        checks.settle(self, provenance=checks.flag("provenance", self.provenance))

    @property
    def enabled(self) -> bool:
        return bool(self.cookers or self.provenance)

    @property
    def has_own_cookers(self) -> bool:
        """Whether the user has given cookers."""
        return any(cooker.cook is not _decode_members for cooker in self.cookers or ())

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that it adds to a batch."""
        wanted = {"samples": self.cookers, "provenance": self.provenance}
        return tuple(name for name in wanted if wanted[name])


def _decode_members(sample: RawSample, context: Context) -> Any:
    """The cooker where there is something to collate or pack, and the user has given none."""
    return dict(sample)
