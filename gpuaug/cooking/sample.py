"""A sample before and after cooking, and what was read for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from gpuaug.core.errors import DataError, Fault, blame_function
from gpuaug.core.values.record import Extent, Raster, Record
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.sources.items import ItemRecord

_NAMED = 4  # Samples in a message.


class RawSample(Mapping[str, Any]):
    """A record's members, decoded by their extension when asked for. Images stay bytes."""

    def __init__(self, record: Record, decoder: MemberDecoder) -> None:
        self.key = record.key
        self.shard = record.shard
        self.subflavors = record.subflavors
        self._record = record
        self._decoder = decoder
        self._decoded: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._decoded:
            self._decoded[name] = self._decoder.decode(name, self.raw(name))
        return self._decoded[name]

    def raw(self, name: str) -> Any:
        """The member's bytes."""
        record = self._record
        if name not in record:
            if name in ("__key__", "__url__"):  # As in webdataset's samples.
                return record[name]
            raise KeyError(f"no member {name!r}, only {', '.join(record)}")
        # Held, so that an image which is passed on is known again as the shard's own.
        if (place := record.place(name)) not in record.held:
            record.held[place] = record.content(name)
        held = record.held[place]
        plain = self._decoder.plain(held)
        if isinstance(held, Raster):
            record.held[place] = Raster(
                plain, orientation=held.orientation, is_turned=held.is_turned
            )
        return plain

    def __contains__(self, name: object) -> bool:
        return name in self._record

    def __iter__(self) -> Iterator[str]:
        return iter(self._record)

    def __len__(self) -> int:
        return len(self._record)


class ProvenanceEntry(TypedDict):
    """An entry of `batch.provenance`."""

    dataset: str
    shard: str
    index: int | None  # The sample's number in its dataset. A folder's files have none.
    key: str
    members: list[str]  # Whole names, as "0007.txt".


class Provenance:
    """Names a sample, and lists what was read for it.

    A lazy reference in the sample's value adds to it. If that referred to the `CookedSample`, which
    holds the value, the cycle would keep both in memory.
    """

    __slots__ = ("_packed", "_reads", "key", "shard")

    def __init__(self, shard: str, key: str, packed: Sequence["Provenance"] = ()) -> None:
        """For a pack, `packed` has the provenance of each of its samples."""
        self.shard = shard
        self.key = key
        self._packed = packed
        self._reads: dict[tuple[str, ...], ProvenanceEntry] = {}

    def add(self, read: ProvenanceEntry) -> None:
        self._reads.setdefault((read["shard"], *read["members"]), read)

    def reads(self) -> list[ProvenanceEntry]:
        return [*self._reads.values(), *(read for one in self._packed for read in one.reads())]

    def blame(self, fault: Fault) -> DataError:
        return fault.at(self.shard, self.key)


class StoreError(DataError):
    """A store has failed one sample, maybe in a function that handles many at once."""

    fault: Fault
    provenance: Provenance


@dataclass(slots=True)
class CookedSample:
    value: Any  # None where nothing is cooked, and the raw record goes on as it is.
    provenance: Provenance
    raw: Record | None = None  # It holds its shard open.
    pending: Callable[[Any], Any] | None = None  # The cooker's `finish`, until it has run.

    def cook(self, role: str, function: Callable[..., Any], *arguments: Any) -> None:
        """Take the value from a user's function. What that raises is this sample's fault."""
        try:
            value = function(*arguments)
        except StoreError as error:
            raise error.fault from error.fault.__cause__
        except Exception as error:
            blame_function(role, error)
        if value is None:
            raise Fault(f"made {role} return None", "Return the sample")
        self.value = dict(value) if type(value) is RawSample else value

    def finish(self) -> None:
        if function := self.pending:
            self.pending = None
            self.cook("the cooker's finish", function, self.value)

    def record(self, *, has_image: bool) -> Record:
        """The finished sample as the decoder takes it, with its label and its fields."""
        self.finish()
        raw = self.raw
        self.raw = None
        shard = self.provenance.shard
        key = self.provenance.key
        if self.value is None and raw is not None:
            return raw
        if has_image:
            return _CookedRecord(shard, key, self.value, raw)
        # No aliases here: a text's "label" or second item is seldom a class.
        found = self.value if isinstance(self.value, Mapping) else {}
        return Record(shard, key, tuple(map(str, found)), dict(enumerate(found.values())))


class _CookedRecord(ItemRecord):
    """A cooker's result. An image passed on untouched keeps its seek index or EXIF orientation."""

    def __init__(self, shard: str, key: str, value: Any, raw: Record | None) -> None:
        super().__init__(shard, key, value)
        self._raw = raw
        if raw is not None:
            self.origin = raw.origin

    def read(self, member: int) -> Any:
        if self._raw is not None:
            for data in self._raw.held.values():
                if isinstance(data, Raster) and data.values is self.held[member]:
                    return data
        return super().read(member)

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        if self._raw is not None:
            for place, data in self._raw.held.items():
                if data is self.held[member]:
                    return self._raw.seek_index(place)
        return None

    def lose_seek_index(self) -> None:
        if self._raw is not None:
            self._raw.lose_seek_index()


def named(samples: Sequence[CookedSample]) -> str:
    """Names the first few samples, for an error message."""
    first = [sample.provenance for sample in samples[:_NAMED]]
    more = f" and {len(samples) - _NAMED:,} more" if len(samples) > _NAMED else ""
    return "the samples " + ", ".join(f"{one.key!r} of {one.shard}" for one in first) + more
