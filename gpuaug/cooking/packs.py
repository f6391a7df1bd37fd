"""Cooks buffers of samples, and makes a stream of packs of them with the user's two functions."""

import math
import operator
import threading
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from gpuaug.cooking.cooker import Packing
from gpuaug.cooking.sample import CookedSample, Provenance, StoreError, named
from gpuaug.cooking.stage import CookingReader
from gpuaug.core.errors import DataError, Error, Fault, SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.feeds.base import Assignment

_AHEAD = 256  # Samples that are cooked beyond the buffer in use, and at least one buffer.
_TASK_SAMPLES = 64
_BROKEN = 1000  # Bad samples in a row, after which no good one is waited for.


class PackCursor(NamedTuple):
    """A point in one rank's stream of packs, as a state saves it."""

    buffer: int = 0
    packs: int = 0  # Of that buffer, which were delivered.
    checksum: int = 0  # Of the keys in those packs.


class Pack:
    """One group of samples, merged once by whichever thread first needs it."""

    def __init__(self, samples: list[CookedSample], after: PackCursor) -> None:
        self.after = after
        self.errors: list[DataError] = []  # Of samples that were left out.
        self.numbers: list[int] = []  # In a buffer's first pack, those of all its samples.
        self.provenance = samples[0].provenance  # Names the pack in an error.
        self._samples = samples
        self._lock = threading.Lock()
        self._result: CookedSample | BaseException | None = None

    def merged(self, merge: Callable[[list[Any]], Any]) -> CookedSample | Fault:
        """The pack's row. It is kept, since the pack may also stand in for an earlier one."""
        with self._lock:
            if self._result is None:
                try:
                    self._result = self._merge(merge)
                except BaseException as error:
                    self._result = error
        if isinstance(self._result, CookedSample | Fault):
            return self._result
        raise self._result

    def _merge(self, merge: Callable[[list[Any]], Any]) -> CookedSample:
        for sample in self._samples:
            try:
                sample.finish()
            except Fault as fault:
                self._leave_out(sample.provenance, fault)
        while True:
            each = [sample.provenance for sample in self._samples]
            try:
                value = merge([sample.value for sample in self._samples])
                break
            except Exception as error:
                if not (isinstance(error, StoreError) and error.provenance in each):
                    problem = f"Packing's merge raised {error!r} for {named(self._samples)}."
                    raise Error(problem) from error
                self._leave_out(error.provenance, error.fault)
        if value is None:
            raise Error(f"Packing's merge returned None for {named(self._samples)}.")
        self.provenance = Provenance(each[0].shard, "+".join([one.key for one in each]), each)
        return CookedSample(value, self.provenance)

    def _leave_out(self, bad: Provenance, fault: Fault) -> None:
        """Drop a bad sample. If it was the last, raise its fault, so the row gets a substitute."""
        self._samples = [sample for sample in self._samples if sample.provenance is not bad]
        if not self._samples:
            self.provenance = bad
            raise fault from fault.__cause__
        self.errors.append(bad.blame(fault))


def _make_packs(packing: Packing, samples: list[CookedSample], buffer: int) -> list[Pack]:
    packs: list[Pack] = []
    checksum = 0
    for places in filter(None, _groups(packing, samples)):
        group = [samples[place] for place in places]
        keys = ascii([sample.provenance.key for sample in group])
        checksum = zlib.crc32(keys.encode(), checksum)
        packs.append(Pack(group, PackCursor(buffer, len(packs) + 1, checksum)))
    packs[-1].after = PackCursor(buffer + 1)
    return packs


def _groups(packing: Packing, samples: list[CookedSample]) -> list[list[int]]:
    """Call the user's `group`, and check that it puts each sample in one group."""
    first = samples[0].provenance
    places = range(len(samples))
    where = f"the {len(samples):,} samples from {first.key!r} of {first.shard} on"
    try:
        found = packing.group([sample.value for sample in samples])
        given = [*found] if hasattr(found, "__iter__") else found  # A generator runs only now.
    except Exception as error:
        raise Error(f"Packing's group raised {error!r} for {where}.") from error
    try:
        groups = [list(map(operator.index, group)) for group in given]
    except TypeError:
        raise SettingsError(
            "Packing's group must return lists of places in the list that it is given, as "
            f"[[0, 2], [1]], not {given!r:.80}."
        ) from None
    if sorted(chain(*groups)) != list(places):
        counts = Counter(chain(*groups))
        wrong = next(n for n in chain(counts, places) if counts[n] != 1 or n not in places)
        times = f" {counts[wrong]} times" if wrong in places else ""
        raise SettingsError(
            f"Packing's group must put each sample in exactly one group. For {where}, its result "
            f"has place {wrong}{times}."
        )
    return groups


class _Buffer:
    """The samples at a fixed run of positions, which several threads cook, to be packed."""

    def __init__(self, reader: CookingReader, numbers: list[int], key: RandomKey) -> None:
        self.numbers = numbers
        self._reader = reader
        self._key = key
        self._results: list[CookedSample | DataError | None] = [None] * len(numbers)
        self._failures: dict[int, BaseException] = {}  # What tasks raised, by their first place.
        self._pending = len(numbers)
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._cancelled = False

    def cook(self, places: range) -> None:
        """Cook some of the samples, as one thread's task."""
        numbers = self.numbers[places.start : places.stop]
        samples = self._reader.samples(numbers, self._key.from_row(places.start))
        try:
            for place, sample in enumerate(samples, places.start):
                if self._cancelled:
                    return
                if isinstance(sample, Fault):
                    self._results[place] = self._reader.blame(sample, self.numbers[place])
                else:
                    sample.raw = None  # A buffer must not hold its shards open.
                    self._results[place] = sample
        except BaseException as error:  # `wait` raises it.
            self._failures[places.start] = error
        with self._lock:
            self._pending -= len(places)
            if not self._pending:
                self._done.set()

    def cancel(self) -> None:
        self._cancelled = True
        self._done.set()

    def wait(self) -> tuple[list[CookedSample], list[DataError]]:
        """The good samples, and the errors of the others."""
        self._done.wait()
        if self._cancelled:
            raise Error("The iterator was closed.")
        if self._failures:
            raise self._failures[min(self._failures)]
        samples = [result for result in self._results if isinstance(result, CookedSample)]
        errors = [result for result in self._results if isinstance(result, DataError)]
        return samples, errors


class PackStream:
    """One rank's endless stream of packs, numbered in their order.

    Its own threads cook the coming buffers. The pipeline's threads group and merge.
    """

    def __init__(
        self,
        lifetime: Lifetime,
        buffers: Iterator[Assignment],
        *,
        reader: CookingReader,
        packing: Packing,
        place: PackCursor,
        first: int,
        threads: int,
        skips: bool,
    ) -> None:
        """`buffers` begin at `place`, and `first` is the number of the pack there."""
        self._lifetime = lifetime
        self._buffers = buffers
        self._reader = reader
        self._packing = packing
        self._skips = skips
        self._place = place  # Both are after the last pack that was made.
        self._end = first
        self._task_samples = min(math.ceil(packing.buffer_size / threads), _TASK_SAMPLES)
        self._packs: dict[int, Pack] = {}
        self._coming: deque[_Buffer] = deque()
        self._changed = threading.Condition()
        self._busy = False  # Whether a thread is packing the next buffer.
        self._failure: BaseException | None = None
        self._workers = lifetime.start_workers(threads)
        lifetime.on_interrupt(self._cancel_buffers)
        for _ in range(math.ceil(_AHEAD / packing.buffer_size)):
            self._start_buffer()

    def pack(self, number: int) -> Pack:
        """A pack, for any thread. The first thread that needs a buffer's packs makes them."""
        while number >= self._end:
            if self._take_turn(number):
                try:
                    self._pack_next_buffer()
                except BaseException as error:  # Every later pack depends on this buffer.
                    self._failure = error
                with self._changed:
                    self._busy = False
                    self._changed.notify_all()
        return self._packs[number]

    def take(self, number: int) -> Pack:
        """A pack that is being delivered, and will not be asked for again."""
        return self._packs.pop(number)

    def _take_turn(self, number: int) -> bool:
        """Wait until the pack is made, or until this thread may pack the next buffer.

        With a plain lock, a thread whose pack is ready could be kept waiting for a later buffer.
        """
        with self._changed:
            self._changed.wait_for(lambda: number < self._end or not self._busy)
            if number < self._end:
                return False
            if self._failure:
                raise self._failure
            self._busy = True
            return True

    def _cancel_buffers(self) -> None:
        for buffer in list(self._coming):
            buffer.cancel()

    def _start_buffer(self) -> None:
        assignment = next(self._buffers)
        buffer = _Buffer(self._reader, assignment.numbers, assignment.key)
        self._coming.append(buffer)
        places = range(len(assignment.numbers))
        for first in places[:: self._task_samples]:
            self._workers.submit(partial(buffer.cook, places[first : first + self._task_samples]))
        if self._lifetime.ended:
            buffer.cancel()

    def _pack_next_buffer(self) -> None:
        """Add the packs of the next buffer that has a good sample."""
        buffer = self._place.buffer
        errors: list[DataError] = []
        numbers: list[int] = []
        while True:
            samples, found = self._coming[0].wait()
            numbers += self._coming.popleft().numbers
            errors += found
            if errors and not self._skips:
                raise errors[0]
            self._start_buffer()
            if samples:
                break
            if len(errors) >= _BROKEN:
                problem = f"{len(errors):,} samples in a row cannot be read, too many to skip"
                raise Error(f"{problem}. The latest: {errors[-1].problem}") from errors[-1]
            buffer += 1
        self._add(samples, buffer, numbers, errors)

    def _add(
        self, samples: list[CookedSample], buffer: int, numbers: list[int], errors: list[DataError]
    ) -> None:
        """Pack a buffer. If the pass began within it, skip the packs that were delivered before."""
        packs = _make_packs(self._packing, samples, buffer)
        delivered = self._place.packs
        if not delivered:
            packs[0].errors = errors
        elif self._place not in (pack.after for pack in packs):
            raise SettingsError(
                "The buffer in which the last epoch or the state ended now gives other packs, "
                "so samples would be repeated or lost. Keep the cookers and the group function "
                "the same, and draw random numbers only from context.rng."
            )
        packs[delivered].numbers = numbers
        self._place = packs[-1].after
        self._packs.update(enumerate(packs[delivered:], self._end))
        self._end += len(packs) - delivered
