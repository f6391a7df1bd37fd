"""The feed of one source that is read lap after lap, on which the other feeds build."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from gpuaug.core.errors import Error
from gpuaug.core.skipping import OnError, Skipper
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.feeds.assigning import LOOK_AHEAD, assign, candidates
from gpuaug.feeds.base import Assignment, Delivery, Feed, Pass
from gpuaug.feeds.origins import SourceOrigin
from gpuaug.feeds.sorting import Sorting, runs_in
from gpuaug.order import selection, state
from gpuaug.order.base import Order
from gpuaug.order.laps import Laps
from gpuaug.order.repeats import Repeats
from gpuaug.order.schedule import Batching, Cursor, GlobalBatch, Schedule
from gpuaug.order.seed import Seed
from gpuaug.order.selected import Selected, Tickets
from gpuaug.order.shuffling import Shuffling
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.shards.source import Shards


class Ordering(NamedTuple):
    """What a Dataset was told about its order, of which the feed settles the rest."""

    shuffling: Shuffling  # Its seed is not used.
    seed: Seed
    sorting: Sorting


class PlainFeed(Feed):
    """A subclass chooses other samples by overriding `_order`, `_lap_size` and `_tickets_for`."""

    _runs_on = False  # Whether an epoch's order goes on from that of the last.

    def __init__(
        self, source: Source, ordering: Ordering, batching: Batching, on_error: OnError
    ) -> None:
        self.source = source
        self.batching = batching
        self._asked, self._seed, self._sorting = ordering
        self._on_error = on_error
        self._damaged_shards = 0
        self._shuffling: Shuffling | None = None
        # Both are kept with the shuffling that they are for.
        self._ticketed: tuple[Shuffling, list[Tickets]] | None = None
        self._identified: tuple[Shuffling, dict[str, Any]] | None = None

    @property
    def shuffling(self) -> Shuffling:
        """With the seed, and with shuffle=True made definite, which may look at the data."""
        seed = self._seed.value
        if self._shuffling is None or self._shuffling.seed != seed:
            asked = replace(self._asked, seed=seed)
            self._shuffling = self._suited(asked) if asked.kind is True else asked
        return self._shuffling

    @property
    def damaged_shards(self) -> int:
        return self._damaged_shards

    def schedule(self) -> Schedule:
        return self.batching.schedule(self._samples, runs_on=self._runs_on)

    def start_of(self, epoch: int, cursor: Cursor) -> Cursor:
        if self.batching.steps_per_epoch:
            return self.schedule().jump(cursor, epoch)
        return cursor.start(epoch, self._runs_on)

    def save(self, cursor: Cursor, form: str = "") -> dict[str, Any]:
        """States of another `form` are refused."""
        return state.dump(cursor, self._identity(self.shuffling, form))

    def restore(self, saved: Any, form: str = "") -> Cursor:
        """The state brings its seed and its shuffle, unless those were given."""
        seed = self._seed.value if self._seed.is_given else state.seed_in(saved)
        shuffling = replace(self._asked, seed=seed)
        if shuffling.kind is True:
            shuffling = state.shuffled_as(saved, shuffling)
        cursor = state.parse(saved, self._identity(shuffling, form), self.source.recognises)
        self._seed.fix(seed)
        self._shuffling = shuffling
        return cursor

    def open(self, cursor: Cursor, threads: int) -> Pass:
        return _PlainPass(self, cursor)

    def prepare(self) -> None:
        """Tell the source how it is read in the pass that begins."""
        if isinstance(self.source, Shards):
            counts = self._contents.counts if self.shuffling.kind == "global" else []
            self.source.pool.read_at_random(len(counts), sum(counts))

    @cached_property
    def origins(self) -> list[SourceOrigin]:
        """The datasets that its samples are from."""
        return [SourceOrigin(str(self.source), source=self.source)]

    def assignments(
        self, lifetime: Lifetime, schedule: Schedule, cursor: Cursor
    ) -> Iterator[Assignment]:
        """The schedule's batches from `cursor` on, with remote samples fetched ahead."""
        assignments = assign(schedule.batches(cursor), self._final_order, self.shuffling.seed)
        window = max(self.shuffling.buffer // schedule.world_size, LOOK_AHEAD)
        window *= self.shuffling.repeats
        return self.source.read_ahead(lifetime, assignments, attrgetter("numbers"), window)

    def first_samples(self) -> list[int]:
        """As for a `Pass`."""
        if not self._tickets:
            return candidates(0, self._samples)
        unshuffled = Shuffling(False)
        tickets = next(own for own in self._tickets if own.has_samples)
        laps = Laps([tickets.size], unshuffled, epoch=0, first_batch_size=1)
        order = Selected(laps, [tickets], unshuffled, epoch=0)
        return order.samples(candidates(0, order.size))

    def judge_shards(self, numbers: list[int]) -> None:
        """Put the damaged shards among those of a due batch to `on_error`.

        Only a feed that finds damage as it goes has work here. This one found it all in its scan.
        """

    def _suited(self, shuffling: Shuffling) -> Shuffling:
        """The global shuffle, unless that is costly and the data is mixed already."""
        shards = self.source
        if isinstance(shards, Shards):
            samples = sum(self._contents.counts)
            if not self._sorting.is_cheap_at_random(shards.paths, samples):
                with shards.pool.peeking():
                    if not self._sorting.is_sorted(runs_in(samples), shards.read):
                        return replace(shuffling, kind="window")
        return replace(shuffling, kind="global")

    def _identity(self, shuffling: Shuffling, form: str) -> dict[str, Any]:
        """What a state must agree with. It is kept, since a selection's digest takes long."""
        if self._identified is None or self._identified[0] != shuffling:
            samples = self._samples
            selections = [tickets.selection for tickets in self._tickets_for(shuffling)]
            selected = selection.digest(selections) if selections else None
            digest = self._contents.digest
            found = state.identity(samples, digest, shuffling, self.batching, selected)
            self._identified = shuffling, found
        _, identity = self._identified
        return identity | {"shuffle": f"{identity['shuffle']}, {form}"} if form else identity

    def _lap_size(self, contents: Contents) -> int:
        return sum(contents.counts)

    @property
    def _tickets(self) -> list[Tickets]:
        shuffling = self.shuffling
        if self._ticketed is None or self._ticketed[0] is not shuffling:
            self._ticketed = shuffling, self._tickets_for(shuffling)
        return self._ticketed[1]

    def _tickets_for(self, shuffling: Shuffling) -> list[Tickets]:
        """Of each source, if `_order` gives tickets in place of sample numbers."""
        return []

    def _order(self, first: GlobalBatch) -> Order:
        """For a pass that begins with this batch."""
        return Laps(self._contents.counts, self.shuffling, first.lap, first.first_batch_size)

    def _final_order(self, first: GlobalBatch) -> Order:
        order = self._order(first)
        if self._tickets:
            order = Selected(order, self._tickets, self.shuffling, first.lap)
        if self.shuffling.repeats > 1:
            stream = bool(self.batching.steps_per_epoch)
            order = Repeats(order, self.shuffling, first.lap, first.first_batch_size, stream=stream)
        return order

    @cached_property
    def _contents(self) -> Contents:
        contents = self.source.scan()
        Skipper(self._on_error, "shards").judge(contents.faults, len(contents.counts))
        self._damaged_shards = len(contents.faults)
        return contents

    @cached_property
    def _samples(self) -> int:
        samples = self._lap_size(self._contents)
        if not samples:
            raise Error(f"{self.source}: there are no samples to read.")
        return samples


class _PlainPass(Pass):
    def __init__(self, feed: PlainFeed, cursor: Cursor) -> None:
        super().__init__(feed.schedule())
        self._feed = feed
        self._cursor = cursor
        feed.prepare()
        self.on_close(feed.source.close)

    def start(self) -> Iterator[Assignment]:
        return self._feed.assignments(self, self.schedule, self._cursor)

    def first_samples(self) -> list[int]:
        return self._feed.first_samples()

    def deliver(self, assignment: Assignment) -> Delivery:
        self._feed.judge_shards(assignment.numbers)
        return Delivery(len(assignment.numbers), [])
