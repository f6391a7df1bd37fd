"""Cookers, and the source that gives each record to the one for its subflavors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from inspect import isgeneratorfunction, signature
from typing import Any, TypeVar

import numpy as np

from gpuaug.cooking.lazy import StoreView
from gpuaug.cooking.sample import Provenance, RawSample, Read, Sample, SampleSource
from gpuaug.cooking.stores import Stores
from gpuaug.core import checks, philox
from gpuaug.core.buffers import Buffers
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.record import Origin, Record
from gpuaug.feeds.blends.blended import Blended
from gpuaug.pipeline.reading.fetch import Fetch
from gpuaug.sources.base import Contents, Source
from gpuaug.transforms.plan import Draw

T = TypeVar("T")

_READ_BYTES = 1 << 20  # Of each thread's buffer, which the small members of most runs fit.


class Context:
    """A cooker's second argument. Most use little of it, so each part is made when asked for."""

    def __init__(self, stores: Stores, origin: Origin, provenance: Provenance, draw: Draw) -> None:
        self._stores, self._origin, self._provenance, self._draw = stores, origin, provenance, draw
        self._rng: np.random.Generator | None = None

    @property
    def rng(self) -> np.random.Generator:
        """A pure function of the seed, the epoch and the position."""
        if self._rng is None:
            seed, epoch, position = self._draw
            stream = philox.stream(epoch, philox.Purpose.COOKING)
            counter = np.array([0, 0, position, stream], np.uint64)
            self._rng = np.random.Generator(np.random.Philox(counter=counter, key=seed))
        return self._rng

    @property
    def primary(self) -> StoreView:
        """The dataset that the sample is from."""
        return self._view(None)

    def aux(self, name: str) -> StoreView:
        """The auxiliary store of this name."""
        if name not in self._origin.aux:
            known, sample = ", ".join(map(repr, self._origin.aux)) or "none", self._provenance
            raise SettingsError(
                f"{sample.shard}: the cooker of sample {sample.key!r} asks for the store "
                f"{name!r}, but its dataset has {known}. Give it as gpuaug.Part(..., aux=)."
            )
        return self._view(name)

    def _view(self, name: str | None) -> StoreView:
        store = self._stores.get(self._origin, name)
        return StoreView(store, self._provenance, self._stores.submit)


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


class Cooked(SampleSource):
    """Without cookers, it only notes the provenance."""

    def __init__(
        self, source: Source, cookers: Sequence[Cooker], stores: Stores, provenance: bool
    ) -> None:
        self._source, self._cookers, self._stores = source, cookers, stores
        self._provenance, self._buffers = provenance, Buffers(_READ_BYTES)
        self._unblended = Origin(str(source), source=source)
        if cookers:
            stores.open(source.origins if isinstance(source, Blended) else [self._unblended])

    def samples(self, numbers: list[int], draw: Draw) -> Iterator[Sample | Fault]:
        seed, epoch, first = draw
        for i, record in enumerate(self._records(numbers)):
            try:
                if isinstance(record, Fault):
                    raise record
                yield self._cook(record, numbers[i], Draw(seed, epoch, first + i))
            except Fault as fault:
                yield fault

    def _records(self, numbers: list[int]) -> Iterator[Record | Fault]:
        """Small members are read together: a thread may wait long for the GIL after each read."""
        fetch, run = Fetch(self._buffers), list[Record | Fault]()
        for count, number in enumerate(numbers, 1):
            before = fetch.size
            try:
                run.append(record := self._source.read(number))
                fetch.add(record, image=-1, wanted=False)
            except Fault as fault:
                run.append(fault)
            # A record that adds nothing to read may have large members in memory.
            if count == len(numbers) or fetch.size == before or self.crowded:
                fetch.read()
                fetch.close()
                yield from run
                fetch, run = Fetch(self._buffers), []

    def _cook(self, record: Record, number: int, draw: Draw) -> Sample:
        shard, key = record.shard, record.key
        sample = Sample(None, Provenance(shard, key), record)
        origin = self._unblended if record.origin.source is None else record.origin
        if self._provenance:
            index = self._source.own_number(number)
            names = [f"{key}.{name}" for name in record.stored.names]
            read = Read(dataset=origin.dataset, shard=shard, index=index, key=key, members=names)
            sample.provenance.add(read)
        if self._cookers:
            cooker = self._choose(record)
            context = Context(self._stores, origin, sample.provenance, draw)
            sample.cook("the cooker", cooker.cook, RawSample(record), context)
            sample.pending = cooker.finish
        return sample

    def _choose(self, record: Record) -> Cooker:
        has = record.subflavors.items()
        for cooker in self._cookers:
            if cooker.subflavors.items() <= has:
                return cooker
        # Never skipped, since a whole dataset would be lost.
        wanted = ", ".join(str(cooker.subflavors) for cooker in self._cookers)
        raise SettingsError(
            f"{record.shard}: sample {record.key!r} has no cooker. Its subflavors are {dict(has)}, "
            f"and the cookers are for {wanted}. Add a cooker, or correct the subflavors."
        )

    @property
    def crowded(self) -> bool:
        return self._source.crowded

    def scan(self) -> Contents:
        return self._source.scan()

    def locate(self, number: int) -> tuple[str, str]:
        return self._source.locate(number)

    def follow(
        self, batches: Iterator[tuple[T, list[int]]], window: int
    ) -> Iterator[tuple[T, list[int]]]:
        self._stores.start()
        return self._source.follow(batches, window)

    def interrupt(self) -> bool:
        return all([self._stores.interrupt(), self._source.interrupt()])

    def close(self) -> None:
        self._stores.close()
        self._source.close()
