"""Reads records, and gives each to the cooker for its subflavors."""

from collections.abc import Iterator, Sequence

from gpuaug.cooking.cooker import Context, Cooker
from gpuaug.cooking.sample import CookedSample, Provenance, ProvenanceEntry, RawSample
from gpuaug.cooking.stores.opened import Stores
from gpuaug.core.errors import DataError, Fault, SettingsError
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.philox import RandomKey
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import SourceOrigin
from gpuaug.feeds.plain import PlainFeed
from gpuaug.pipeline.reading.record_run import RecordRun
from gpuaug.sources.base import blame
from gpuaug.sources.settings import Reading

_READ_BYTES = 1 << 20  # Of each thread's buffer, which the small members of most runs fit.


class Kitchen:
    """Without cookers, it only notes the provenance."""

    def __init__(
        self, feed: PlainFeed, cookers: Sequence[Cooker], reading: Reading, *, provenance: bool
    ) -> None:
        self.source = feed.source
        self._cookers = cookers
        self._provenance = provenance
        self._decoder = reading.decoder
        self._buffers = Buffers(_READ_BYTES)
        self._only_origin = feed.origins[0]  # Outside a blend, records do not carry theirs.
        self._stores = Stores(feed.origins if cookers else [], reading)

    def start(self, lifetime: Lifetime) -> None:
        self._stores.start(lifetime)

    def samples(self, numbers: list[int], key: RandomKey) -> Iterator[CookedSample | Fault]:
        """Each sample, or what is wrong with it. Their positions begin at `key.first`."""
        for i, record in enumerate(self._records(numbers)):
            if isinstance(record, Fault):
                yield record
                continue
            try:
                yield self._cook(record, numbers[i], key, i)
            except Fault as fault:
                yield fault

    def blame(self, fault: Fault, number: int) -> DataError:
        return blame(self.source, fault, number)

    def _records(self, numbers: list[int]) -> Iterator[Record | Fault]:
        """Small members are read together: a thread may wait long for the GIL after each read."""
        run = RecordRun(self._buffers)
        records: list[Record | Fault] = []
        for count, number in enumerate(numbers, 1):
            before = run.size
            try:
                record = self.source.read(number)
                run.add_small_members(record)
                records.append(record)
            except Fault as fault:
                records.append(fault)
            # A record that adds nothing to read may have large members in memory.
            if count == len(numbers) or run.size == before or self.source.crowded:
                run.read()
                run.close()
                yield from records
                run = RecordRun(self._buffers)
                records = []

    def _cook(self, record: Record, number: int, key: RandomKey, row: int) -> CookedSample:
        sample = CookedSample(None, Provenance(record.shard, record.key), record)
        origin = record.origin if isinstance(record.origin, SourceOrigin) else self._only_origin
        if self._provenance:
            read = ProvenanceEntry(
                dataset=origin.dataset,
                shard=record.shard,
                index=self.source.own_number(number),
                key=record.key,
                members=[f"{record.key}.{name}" for name in record.stored.names],
            )
            sample.provenance.add(read)
        if self._cookers:
            cooker = self._choose(record)
            context = Context(self._stores, origin, sample.provenance, key, row)
            sample.cook("the cooker", cooker.cook, RawSample(record, self._decoder), context)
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
