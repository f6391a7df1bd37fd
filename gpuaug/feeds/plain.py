"""The feeds of one source that is read lap after lap, whole or in a selection."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from gpuaug.core.errors import Error, OnError, Skipper
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.feeds.assigning import LOOK_AHEAD, WholeBatches, assign, candidates
from gpuaug.feeds.base import Assignment, Delivery, Feed, Pass, SourceOrigin
from gpuaug.feeds.sorting import Sorting, runs_in
from gpuaug.feeds.wrappers import Selector, total_weights
from gpuaug.order import selection, state
from gpuaug.order.base import Order, Shuffling
from gpuaug.order.laps import Laps
from gpuaug.order.repeats import Repeats
from gpuaug.order.schedule import Batching, Cursor, GlobalBatch, Schedule
from gpuaug.order.seed import Seed
from gpuaug.order.selected import Selected, SelectionSampler
from gpuaug.order.selection import Selection
from gpuaug.sources.base import Contents, Source


class Ordering(NamedTuple):
    """What a Dataset was told about its order, of which the feed settles the rest."""

    shuffling: Shuffling  # Its seed is not used.
    seed: Seed
    sorting: Sorting


class PlainFeed(Feed):
    """The feed of a whole source, on which the other feeds build.

    A subclass chooses other samples by overriding `_order`, `_lap_size` and `_samplers_for`.
    """

    _runs_on = False  # Whether an epoch's order goes on from that of the last.
    # For a contrastive loss: how many global batches it compares, which should share no sample.
    contrasted: int | None = None

    def __init__(
        self, source: Source, ordering: Ordering, batching: Batching, on_error: OnError
    ) -> None:
        self.source = source
        self.batching = batching
        self._asked, self._seed, self._sorting = ordering
        self._on_error = on_error
        self._damaged_shards = 0
        self._shuffling: Shuffling | None = None
        # Caches, each with the shuffling that it was made for.
        self._kept_samplers: tuple[Shuffling, list[SelectionSampler]] | None = None
        self._kept_identity: tuple[Shuffling, dict[str, Any]] | None = None

    @property
    def shuffling(self) -> Shuffling:
        """The settings with their seed, and shuffle=True decided, which may look at the data."""
        seed = self._seed.value
        if self._shuffling is None or self._shuffling.seed != seed:
            asked = replace(self._asked, seed=seed)
            self._shuffling = self._choose_shuffle(asked) if asked.kind is True else asked
        return self._shuffling

    @property
    def damaged_shards(self) -> int:
        return self._damaged_shards

    @property
    def shard_count(self) -> int:
        """A source without shards counts as one."""
        return len(self._contents.counts)

    def schedule(self) -> Schedule:
        return self.batching.schedule(self._samples, runs_on=self._runs_on)

    def start_of(self, epoch: int, cursor: Cursor) -> Cursor:
        if self.batching.steps_per_epoch:
            return self.schedule().jump(cursor, epoch)
        return cursor.start(epoch, self._runs_on)

    def save(self, cursor: Cursor, form: str = "") -> dict[str, Any]:
        """`form` marks a state, as "packed" does, so that it loads only with the same mark."""
        return state.dump(cursor, self._identity(self.shuffling, form))

    def restore(self, saved: Any, form: str = "") -> Cursor:
        """Also take over the state's seed and shuffle, unless the user gave those."""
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
        counts = self._contents.counts if self.shuffling.kind == "global" else []
        self.source.read_at_random(len(counts), sum(counts))

    @cached_property
    def origins(self) -> list[SourceOrigin]:
        """The datasets that its samples are from."""
        return [SourceOrigin(str(self.source), source=self.source)]

    def assignments(
        self, lifetime: Lifetime, schedule: Schedule, cursor: Cursor
    ) -> Iterator[Assignment]:
        """The schedule's batches from `cursor` on, with remote samples fetched ahead."""
        assignments = self._assign(schedule, cursor)
        window = max(self.shuffling.buffer // schedule.world_size, LOOK_AHEAD)
        window *= self.shuffling.repeats
        return self.source.read_ahead(lifetime, assignments, attrgetter("numbers"), window)

    def first_samples(self) -> list[int]:
        """As `Pass.first_samples`."""
        if not self._samplers:
            return candidates(0, self._samples)
        unshuffled = Shuffling(False)
        sampler = next(own for own in self._samplers if own.has_samples)
        laps = Laps([sampler.size], unshuffled, epoch=0, first_batch_size=1)
        order = Selected(laps, [sampler], unshuffled, epoch=0)
        return order.samples(candidates(0, order.size))

    def judge_shards(self, numbers: list[int]) -> None:
        """Put the damaged shards among those of a due batch to `on_error`.

        This feed has judged all shards in its scan, so only a subclass has work here.
        """

    def _assign(self, schedule: Schedule, cursor: Cursor) -> Iterator[Assignment]:
        batches = schedule.batches(cursor)
        return assign(batches, self._final_order, self.shuffling.seed, self.contrasted or 1)

    def _choose_shuffle(self, shuffling: Shuffling) -> Shuffling:
        """Decide shuffle=True: "global", unless that is costly and the data is mixed already."""
        source = self.source
        samples = sum(self._contents.counts)
        if not source.shown_shard_paths or self._sorting.is_cheap_at_random(
            source.shown_shard_paths, samples
        ):
            return replace(shuffling, kind="global")
        return replace(shuffling, kind="global" if self._is_sorted(range(samples)) else "window")

    def _is_sorted(self, numbers: range) -> bool:
        with self.source.peeking():
            return self._sorting.is_sorted(runs_in(numbers), self.source.read)

    def _identity(self, shuffling: Shuffling, form: str) -> dict[str, Any]:
        """What a state must agree with. It is kept, since a selection's digest takes long."""
        if self._kept_identity is None or self._kept_identity[0] != shuffling:
            samples = self._samples
            selections = [sampler.selection for sampler in self._samplers_for(shuffling)]
            selected = selection.digest(selections) if selections else None
            digest = self._contents.digest
            found = state.identity(samples, digest, shuffling, self.batching, selected)
            self._kept_identity = shuffling, found
        _, identity = self._kept_identity
        if self.contrasted and self.batching.steps_per_epoch:
            form += f"contrasted in groups of {self.contrasted}"
        return identity | {"shuffle": f"{identity['shuffle']}, {form}"} if form else identity

    def _lap_size(self, contents: Contents) -> int:
        return sum(contents.counts)

    @property
    def _samplers(self) -> list[SelectionSampler]:
        shuffling = self.shuffling
        if self._kept_samplers is None or self._kept_samplers[0] is not shuffling:
            self._kept_samplers = shuffling, self._samplers_for(shuffling)
        return self._kept_samplers[1]

    def _samplers_for(self, shuffling: Shuffling) -> list[SelectionSampler]:
        """Each source's sampler of its selection. There are none if all samples are used."""
        return []

    def _order(self, first: GlobalBatch) -> Order:
        """The order of a pass that begins with this batch."""
        return Laps(self._contents.counts, self.shuffling, first.lap, first.first_batch_size)

    def _final_order(self, first: GlobalBatch) -> Order:
        order = self._order(first)
        if self._samplers:
            order = Selected(order, self._samplers, self.shuffling, first.lap)
        if self.shuffling.repeats > 1:
            stream = bool(self.batching.steps_per_epoch)
            order = Repeats(order, self.shuffling, first.lap, first.first_batch_size, stream=stream)
        if self.contrasted and self.batching.steps_per_epoch:
            order = WholeBatches(order, self.contrasted * first.first_batch_size)
        return order

    @cached_property
    def _contents(self) -> Contents:
        contents = self.source.scan()
        Skipper(self._on_error, "shards").judge(contents.faults, len(contents.counts))
        self._damaged_shards = len(contents.faults)
        return contents

    @cached_property
    def _samples(self) -> int:
        if not (samples := self._lap_size(self._contents)):
            raise Error(f"{self.source}: there are no samples to read.")
        return samples


class _PlainPass(Pass):
    def __init__(self, feed: PlainFeed, cursor: Cursor) -> None:
        super().__init__(feed.schedule())
        self._feed = feed
        self._cursor = cursor
        feed.prepare()
        self.on_close(feed.source.close_files)

    def start(self) -> Iterator[Assignment]:
        return self._feed.assignments(self, self.schedule, self._cursor)

    def first_samples(self) -> list[int]:
        return self._feed.first_samples()

    def deliver(self, assignment: Assignment) -> Delivery:
        self._feed.judge_shards(assignment.numbers)
        return Delivery(len(assignment.numbers), [])


class SelectedFeed(PlainFeed):
    """The feed of a Subset or a Weighted of one source.

    `source` is the whole one, so samples are read and fetched as without a selection.
    """

    def __init__(
        self,
        selector: Selector,
        source: Source,
        ordering: Ordering,
        batching: Batching,
        on_error: OnError,
    ) -> None:
        super().__init__(source, ordering, batching, on_error)
        self._selector = selector

    @cached_property
    def _selection(self) -> Selection:
        selection = _select(self._selector, sum(self._contents.counts))
        total_weights([selection], self._selector)
        return selection

    def _samplers_for(self, shuffling: Shuffling) -> list[SelectionSampler]:
        return [SelectionSampler(self._selection, self._contents.counts, shuffling.kind)]

    def _lap_size(self, contents: Contents) -> int:
        return self._selection.size

    def _order(self, first: GlobalBatch) -> Order:
        (sampler,) = self._samplers
        shuffling = self.shuffling.thinned(sampler.density)
        return Laps(sampler.counts, shuffling, first.lap, first.first_batch_size)


def _select(given: object, samples: int) -> Selection:
    """Apply nested selectors, the innermost first, to a source of so many samples."""
    if not isinstance(given, Selector):
        return Selection(samples)
    (selection,) = given.select([_select(given.source, samples)])
    return selection
