"""A source whose records are also served cooked, each by the cooker for its subflavors."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from gpuaug.cooking.context import Context, RawSample
from gpuaug.cooking.dish import Dish
from gpuaug.cooking.pantry import Pantry
from gpuaug.cooking.settings import Cooker
from gpuaug.cooking.trail import Trail, cite
from gpuaug.errors import SettingsError
from gpuaug.record import Origin, Record
from gpuaug.sources import Contents, Source
from gpuaug.transforms import Draw

T = TypeVar("T")


class Cooks(Source):
    def __init__(
        self, source: Source, cookers: Sequence[Cooker], pantry: Pantry, provenance: bool
    ) -> None:
        self._source, self._cookers, self._pantry = source, cookers, pantry
        self._provenance = provenance
        self._unblended = Origin(str(source), source=source)

    def serve(self, number: int, draw: Draw) -> Dish:
        """`draw.first` is the sample's position. Raises a Fault if the sample is bad."""
        record = self._source.read(number)
        dish = Dish(None, Trail(record.shard, record.key), record)
        origin = self._unblended if record.origin.source is None else record.origin
        if self._provenance:
            index, names = self._source.own_number(number), [f"{record.key}.{n}" for n in record]
            dish.trail.note(cite(origin.dataset, record.shard, index, record.key, names))
        if self._cookers:
            cooker = self._choose(record)
            context = Context(self._pantry, origin, dish.trail, draw)
            dish.make("the cooker", cooker.cook, RawSample(record), context)
            dish.step = cooker.finish
        return dish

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

    def read(self, number: int) -> Record:
        return self._source.read(number)

    def locate(self, number: int) -> tuple[str, str]:
        return self._source.locate(number)

    def follow(
        self, batches: Iterator[tuple[T, list[int]]], window: int
    ) -> Iterator[tuple[T, list[int]]]:
        self._pantry.start()
        return self._source.follow(batches, window)

    def interrupt(self) -> bool:
        return all([self._pantry.interrupt(), self._source.interrupt()])

    def close(self) -> None:
        self._pantry.close()
        self._source.close()


def as_it_is(sample: RawSample, context: Context) -> Any:
    """The cooker where there is something to collate or pack, and the user has given none."""
    return sample
