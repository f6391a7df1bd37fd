"""What a user says about a mixture of sources. Nothing here looks at the data."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple

from gpuaug.core import checks
from gpuaug.core.checks import MAX_POSITION
from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.wrappers import Repeated, lasting, shown, unwrapped
from gpuaug.sources.shards import wildcards

End = int | str | None  # Of a subset: a sample's number, a share such as "80%", or the very end.

_PERCENT = re.compile(r"(\d+\.?\d*|\.\d+) *%")
MAX_DEPTH = 100
_MAX_SOURCES = 200_000
_SHOWN_PARTS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """A source, or another blend, with its role in a `Blend`.

        gpuaug.Part("web-{0000..0999}.tar", weight=3, subset=("0%", "90%"))

    Args:
        source: Anything that a `Dataset` takes as its source, but for a Part or a Repeated.
        weight: Its share, relative to the other parts of the same blend.
        repetitions: Instead of a weight, its laps in an epoch, which may be a fraction.
        subset: (start, stop) in stored order, as (1000, None) or ("0%", "90%").
        subflavors: Tags for its samples, which appear as `record.subflavors` and choose a cooker.
        aux: Stores by name, in which a cooker can look up other members.
        shuffle_over_epochs_multiplier: How many laps are shuffled together. -1 draws with
            replacement, and None keeps the stored order.
    """

    source: Any
    _: KW_ONLY
    weight: float | None = None
    repetitions: float | None = None
    subset: tuple[End, End] | None = None
    subflavors: Mapping[str, Any] | None = None
    aux: Mapping[str, Any] | None = None
    shuffle_over_epochs_multiplier: int | None = 1

    def __post_init__(self) -> None:
        if isinstance(self.source, Part):
            raise SettingsError("A Part cannot hold a Part. Put that one in a Blend.")
        if isinstance(self.source, Repeated):
            raise SettingsError(
                "A Repeated arranges whole batches, so it cannot be a part of a blend. Put the "
                "Blend in the Repeated, or for more laps over one part, give that repetitions."
            )
        if self.weight is not None and self.repetitions is not None:
            raise SettingsError("A part takes a weight or repetitions, not both.")
        checks.settle(
            self,
            source=lasting(self.source),
            weight=_amount("weight", self.weight),
            repetitions=_amount("repetitions", self.repetitions),
            subset=_subset(self.subset),
            subflavors=_named("subflavors", self.subflavors),
            aux={name: lasting(store) for name, store in _named("aux", self.aux).items()},
            shuffle_over_epochs_multiplier=_multiplier(self.shuffle_over_epochs_multiplier),
        )
        if self.subset and isinstance(self.subset[0], int) and not _is_plain(self.source):
            raise SettingsError("The subset of a blend, or of a subset, must be in percent.")

    def __repr__(self) -> str:
        arguments = [shown(self.source)]
        for name in ("weight", "repetitions", "subset", "subflavors"):
            if (value := getattr(self, name)) not in (None, {}):
                arguments.append(f"{name}={value!r}")
        if self.aux:
            stores = ", ".join(f"{name!r}: {shown(store)}" for name, store in self.aux.items())
            arguments.append(f"aux={{{stores}}}")
        if self.shuffle_over_epochs_multiplier != 1:
            arguments.append(
                f"shuffle_over_epochs_multiplier={self.shuffle_over_epochs_multiplier}"
            )
        return f"Part({', '.join(arguments)})"


class _Extent(NamedTuple):
    """The size of a blend, with the blends inside it counted as often as they are named."""

    depth: int
    sources: int
    shards: int  # As far as the names tell.


class Blend:
    """A mixture of sources and of other blends, as the source of a `Dataset`.

        blend = gpuaug.Blend([gpuaug.Part(web, weight=3), gpuaug.Part(curated, weight=1)])
        data = gpuaug.Dataset(blend, 256)

    Args:
        parts: `Part`s and bare sources. They have weights or repetitions, not some of each. With
            neither, an epoch has every sample once.
    """

    def __init__(self, parts: Iterable[Any]) -> None:
        if not isinstance(parts, Iterable) or isinstance(parts, str | bytes | Mapping | set):
            raise SettingsError(f"A Blend takes a list of sources or Parts, not {parts!r:.80}.")
        listed = list(parts)
        for part in listed:
            if isinstance(part, tuple) and any(isinstance(item, Real) for item in part):
                raise SettingsError("Give a source its weight as gpuaug.Part(source, weight=2).")
        self.parts = tuple(part if isinstance(part, Part) else Part(part) for part in listed)
        if not self.parts:
            raise SettingsError("A Blend needs at least one part.")
        if is_weighted(self) and any(part.repetitions is not None for part in self.parts):
            raise SettingsError(
                "The parts of one Blend take weights or repetitions, not some of each. Put one "
                "kind in a Blend of its own."
            )
        if all(0 in (part.weight, part.repetitions) for part in self.parts):
            raise SettingsError("The weights or repetitions of a Blend cannot all be 0.")
        _check_extent(self._extent)

    @cached_property
    def _extent(self) -> _Extent:
        sources = [_innermost(part.source) for part in self.parts]
        inner = [source._extent for source in sources if isinstance(source, Blend)]
        distinct = {source_key(source): source for source in sources}.values()
        return _Extent(
            depth=1 + max((extent.depth for extent in inner), default=0),
            sources=len(sources) - len(inner) + sum(extent.sources for extent in inner),
            shards=sum(map(_count_shards, distinct)) + sum(extent.shards for extent in inner),
        )

    def __str__(self) -> str:
        return "blend"

    def __repr__(self) -> str:
        parts = [repr(part) for part in self.parts[:_SHOWN_PARTS]]
        if len(self.parts) > _SHOWN_PARTS:
            parts.append(f"... {len(self.parts) - _SHOWN_PARTS:,} more")
        return f"Blend([{', '.join(parts)}])"


def source_key(source: Any) -> Any:
    """Parts whose sources have the same key share them."""
    return source if isinstance(source, str) else id(source)


def _innermost(source: Any) -> Any:
    """The source or blend within any wrappers, and within the Part that they may hold."""
    source = unwrapped(source)
    return _innermost(source.source) if isinstance(source, Part) else source


def _count_shards(source: Any) -> int:
    if isinstance(source, ShardSet):
        return source.count
    if isinstance(source, list | tuple):
        return wildcards.count_all(source)
    return wildcards.count_all([source]) if isinstance(source, str) else 0


def _check_extent(extent: _Extent) -> None:
    if extent.depth > MAX_DEPTH:
        raise SettingsError(
            f"Blends are nested more than {MAX_DEPTH} deep. List the parts side by side."
        )
    if extent.sources > _MAX_SOURCES:
        raise SettingsError(
            f"The blend has {extent.sources:,} sources in all, and the limit is {_MAX_SOURCES:,}. "
            "Name each once, with a weight or repetitions."
        )
    wildcards.check_total(extent.shards)


def is_weighted(blend: Blend) -> bool:
    return any(part.weight is not None for part in blend.parts)


def cut(size: int, subsets: Sequence[tuple[End, End]], name: str) -> range:
    """The samples that nested subsets leave of `size`. The outermost subset comes first.

    Shares are combined and rounded in floating point, so that Energon's splits fall the same.
    """
    run = range(size)
    low = 0.0
    high = 1.0
    for start, stop in subsets:
        if isinstance(start, str) and isinstance(stop, str):
            first = _share(start)
            width = _share(stop) - first
            whole = low == 0 and high == 1
            low = first + low * width
            high = _share(stop) if whole else first + high * width
        elif max(int(start or 0), int(stop or 0)) > size:
            raise SettingsError(f"{name}: the subset {start, stop} exceeds its {size:,} samples.")
        else:
            run = range(int(start or 0), int(stop or size))
    return run[int(len(run) * low) : int(len(run) * high)]


def _share(end: str) -> float:
    return float(end.rstrip("% ")) / 100


def _is_plain(source: Any) -> bool:
    """Whether it is one whole source, whose samples a subset can count."""
    source = _innermost(source)
    if not isinstance(source, Blend):
        return True
    first = source.parts[0]
    return len(source.parts) == 1 and not first.subset and _is_plain(first.source)


def _amount(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not checks.is_finite(value) or value < 0:
        found = checks.shown(value)
        raise SettingsError(f"{name} must be a finite number of at least 0, not {found}.")
    return float(value)


def _subset(value: Any) -> tuple[End, End] | None:
    if value is None:
        return None
    ends = checks.items(value)
    if len(ends) != 2 or not all(map(_is_end, ends)):
        found = checks.shown(value)
        raise SettingsError(
            f'subset must be (start, stop), as (0, 1000) or ("80%", "100%"), not {found}.'
        )
    start, stop = ends
    start = start or 0
    if isinstance(start, str) or isinstance(stop, str):
        start = start or "0%"
        stop = "100%" if stop is None else stop
        if not (isinstance(start, str) and isinstance(stop, str)):
            raise SettingsError(f"subset takes two numbers or two percentages, not {value!r}.")
        ordered = _share(start) < _share(stop)
    else:
        start = int(start)
        stop = None if stop is None else int(stop)
        ordered = stop is None or start < stop
    if not ordered:
        raise SettingsError(f"subset must start before it stops, not {value!r}.")
    return start, stop


def _is_end(end: Any) -> bool:
    if isinstance(end, str):
        return bool(_PERCENT.fullmatch(end)) and _share(end) <= 1
    is_whole = isinstance(end, Integral) and end is not True
    return end is None or (is_whole and 0 <= int(end) <= MAX_POSITION)


def _named(name: str, value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise SettingsError(f"{name} must be a dict whose keys are names, not {value!r:.80}.")
    return dict(value)


def _multiplier(value: Any) -> int | None:
    if value is None or (isinstance(value, Integral) and int(value) == -1):
        return None if value is None else -1
    name = "shuffle_over_epochs_multiplier, unless -1 or None,"
    return checks.integer(name, value)
