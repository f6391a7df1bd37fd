"""The order within each bucket. `bucket_schedule` says which bucket's turn it is.

A *cell* is the samples of one source in one bucket, and gives an endless stream of *draws*, lap
after lap. A bucket interleaves its cells as a blend does its sources. Its positions are cut into
*windows*, whose samples are sorted by lane and at random within a lane, and then dealt out:

    the lanes are [a b c] and [d e f], and the global batches of 2 are [b f], [c d] and [a e]

So a rank, whose rows are adjacent, keeps to a few lanes. What is read at random has one lane.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import philox
from gpuaug.order.base import LANES, Numbers, Shuffling
from gpuaug.order.blend import Interleaver
from gpuaug.order.bucket_lanes import BucketLanes
from gpuaug.order.bucket_schedule import Phases
from gpuaug.order.permutation import RANDOM_LIMIT, permute, random_numbers
from gpuaug.order.selected import SelectionSampler
from gpuaug.order.selection import Compact, Selection, count_below

_PHASES, _SHARDS, _ROTATIONS, _SAMPLES, _INDICES, _DEALS = (
    philox.stream(n, philox.Purpose.BUCKETS) for n in range(6)
)
_PLAIN_WINDOW = 4096  # Positions. Without lanes, a window only shares out numpy's fixed costs.
_MAX_WINDOW = 1 << 18
_MAX_LAPS = 2  # Of a cell in one window. With more, it is too small for lanes.
_GOLDEN = 0.6180339887498949  # Its multiples, modulo 1, lie far apart.

Shares = NDArray[np.float64]


class BucketedSource(NamedTuple):
    """One source, whose samples have the numbers from `first` on."""

    first: int
    selection: Selection
    shards: Sequence[int]  # The samples in each, selected or not.
    places: Sequence[Compact]  # For each bucket, the rising places in `selection` that are in it.
    amounts: Shares  # What it gives to each bucket in an epoch.
    in_lanes: bool  # Whether it has the window shuffle.


def phases(shuffling: Shuffling, buckets: int, lap: int, position: int) -> Phases:
    """For a BucketSchedule. They keep buckets of equal size from coming at the same time."""
    if not shuffling.kind:
        return np.asarray((np.arange(buckets) + position) * _GOLDEN % 1, np.float64)
    seed = shuffling.seed
    of_lap = random_numbers(seed, _PHASES, np.array([lap * shuffling.reshuffle]))
    names = (of_lap + position) * buckets + np.arange(buckets)
    return np.asarray(random_numbers(seed, _PHASES, names) / RANDOM_LIMIT, np.float64)


class BucketOrder:
    """Maps a bucket's positions, which count on through all laps, to sample numbers.

    `counts` has each bucket's positions in a lap, and `first_batch_size` is the global batch size
    with which the epoch or the `stream` began. Any thread may call it.
    """

    def __init__(
        self,
        sources: Sequence[BucketedSource],
        counts: Numbers,
        shuffling: Shuffling,
        first_batch_size: int,
        *,
        stream: bool,
    ) -> None:
        # An epoch may have another batch size than the last, so a lap that runs on from one into
        # the next must not depend on it.
        lanes = min(LANES, first_batch_size) if stream or all(map(_ends_laps, sources)) else LANES
        total = int(counts.sum())
        in_lanes = [source for source in sources if source.in_lanes]
        passed = sum(own.amounts.sum() / own.selection.density(own.shards) for own in in_lanes)
        others = sum(own.amounts.sum() for own in sources if not own.in_lanes)
        # A window's share of a lap. The buffer also holds the samples that a selection passes over.
        share = min(shuffling.buffer / (passed + others), 1)
        lines = [
            _Line(source, n, len(sources), shuffling, round(lanes * source.amounts.sum() / total))
            for n, source in enumerate(sources)
        ]
        self._buckets = {}
        for bucket in np.flatnonzero(counts).tolist():
            size = int(counts[bucket])
            cells = [_Cell(line, bucket, share) for line in lines if line.source.amounts[bucket]]
            window = min(size * share, _MAX_WINDOW) if in_lanes else _PLAIN_WINDOW
            window = max(round(window / first_batch_size), 1) * first_batch_size
            self._buckets[bucket] = _Bucket(cells, size, window, first_batch_size, stream)

    def samples(self, bucket: int, positions: range) -> list[int]:
        return self._buckets[bucket].samples(positions)

    def spread(self, bucket: int, count: int, salt: int) -> list[int]:
        """About so many samples from all over a bucket, which are found without its order."""
        cells = self._buckets[bucket].cells[:count]
        return [number for cell in cells for number in cell.spread(count // len(cells), salt)]


def _ends_laps(source: BucketedSource) -> bool:
    """Whether each epoch has the same counts of it, and whole laps of any lanes."""
    sizes = np.maximum([len(places) for places in source.places], 1)
    has_laps = source.in_lanes and source.selection.weights is None
    return not np.any(source.amounts % (sizes if has_laps else 1))


class _Line:
    """What the cells of one source share: the order of its shards in each lap, and its lanes."""

    def __init__(
        self, source: BucketedSource, number: int, sources: int, shuffling: Shuffling, lanes: int
    ) -> None:
        self.source = source
        self.shuffling = shuffling
        self.lanes = max(lanes, 1)
        self.number = number
        self.sources = sources
        self.of_lap = lru_cache(maxsize=2)(self._of_lap)

    @cached_property
    def _firsts(self) -> Numbers:
        return np.cumsum([0, *self.source.selection.counts(self.source.shards)])

    def _of_lap(self, lap: int) -> tuple[Numbers, Numbers, int, int]:
        """The first arguments of BucketLanes."""
        seed = self.shuffling.seed
        name = (lap * self.shuffling.reshuffle * self.sources + self.number) % 2**63
        count = len(self._firsts) - 1
        shards = permute(seed, _SHARDS, np.arange(count), count, name)
        rotation = random_numbers(seed, _ROTATIONS, np.array([name])).item() % self._firsts[-1]
        return self._firsts, shards, int(rotation), self.lanes


class _Cell:
    """With weights, a lap has an epoch's draws, and each of those draws a sample by weight."""

    def __init__(self, line: _Line, bucket: int, window_share: float) -> None:
        source = self._source = line.source
        self.amount = float(source.amounts[bucket])
        self.shuffling = line.shuffling
        self._line = line
        self._places = source.places[bucket]
        self._is_weighted = source.selection.weights is not None
        self._lap = max(round(self.amount), 1) if self._is_weighted else len(self._places)
        self.in_lanes = source.in_lanes and self.amount * window_share <= _MAX_LAPS * self._lap
        self._number = bucket * line.sources + line.number
        self._cells = len(source.places) * line.sources
        self._lanes = lru_cache(maxsize=2)(self._lanes_of)

    def draw(self, first: int, end: int, *, is_dealt: bool) -> tuple[Numbers, Shares]:
        """The samples of these draws, and how far to the right of a batch each is dealt."""
        seed, reshuffle = self.shuffling.seed, self.shuffling.reshuffle
        draws = np.arange(first, end)
        laps, indices = np.divmod(draws, self._lap)
        names = (draws if reshuffle else indices) * self._cells + self._number
        sides = (random_numbers(seed, _DEALS, names) if is_dealt else 0 * names) / RANDOM_LIMIT
        if self.in_lanes:
            indices, lanes = self._from_lanes(first, end)
            sides = (lanes + sides) / self._line.lanes
        elif self.shuffling.kind:
            lap_names = laps * reshuffle * self._cells + self._number
            indices = permute(seed, _SAMPLES, indices, self._lap, lap_names)
        if not self._is_weighted:
            return self._numbers(indices), sides
        size = len(self._places)
        points = (indices + random_numbers(seed, _INDICES, names) / RANDOM_LIMIT) * size / self._lap
        indices = np.minimum(points.astype(np.int64), size - 1)
        return self._sampler.samples(indices, seed, names), sides

    def spread(self, count: int, salt: int) -> list[int]:
        size = len(self._places)
        numbers: list[int] = self._numbers(
            (np.arange(count) * size // count + salt) % size
        ).tolist()
        return numbers

    def _numbers(self, indices: Numbers) -> Numbers:
        places = self._places[indices].astype(np.int64)
        return self._source.first + self._source.selection.numbers_at(places)

    def _from_lanes(self, first: int, end: int) -> Numbers:
        """The indices and the lanes of these draws."""
        taken = [
            self._lanes(start // self._lap).take(max(first - start, 0), min(end - start, self._lap))
            for start in range(first - first % self._lap, end, self._lap)
        ]
        return np.concatenate(taken, axis=1)

    def _lanes_of(self, lap: int) -> BucketLanes:
        places, size = self._places, self._lap

        def below(bounds: Numbers) -> Numbers:
            return count_below(places, bounds) * size // len(places)

        return BucketLanes(*self._line.of_lap(lap), below)

    @cached_property
    def _sampler(self) -> SelectionSampler:
        source = self._source
        kind = "window" if self.in_lanes else self.shuffling.kind and "global"
        selection = source.selection.take(self._places)
        return SelectionSampler(selection, source.shards, kind, source.first)


class _Bucket:
    def __init__(
        self, cells: Sequence[_Cell], size: int, window: int, batch_size: int, stream: bool
    ) -> None:
        self.cells = cells
        self._size = size
        has_lanes = any(cell.in_lanes for cell in cells)
        # A lone cell that is read at random is as well mixed as it can be.
        self._is_dealt = bool(cells[0].shuffling.kind) and (has_lanes or len(cells) > 1)
        # A stream soon needs more laps of a small bucket, which are then worked out together.
        self._period = size * (max(window // size, 1) if stream and not has_lanes else 1)
        self._window = window
        self._batch_size = batch_size
        self._stream = stream
        amounts = np.array([cell.amount for cell in cells])
        if np.any(amounts % 1):  # By weight, so that no epoch need have exact counts.
            amounts = np.ceil(amounts / amounts.sum() * RANDOM_LIMIT)
        self._interleaver = Interleaver(amounts.astype(np.int64).tolist())
        self._dealt = lru_cache(maxsize=2)(self._deal)

    def samples(self, positions: range) -> list[int]:
        numbers: list[int] = []
        while rest := positions[len(numbers) :]:
            within = rest.start % self._period % self._window
            numbers += self._dealt(rest.start - within)[within : within + len(rest)].tolist()
        return numbers

    def _deal(self, start: int) -> Numbers:
        """The samples of the window that begins here. No sample leaves its lap."""
        positions = start + np.arange(min(self._window, self._period - start % self._period))
        owners, (draws,) = self._interleaver.assign(positions, marks=[])
        numbers = np.empty_like(positions)
        sides = np.empty(len(positions))
        for owner in np.unique(owners).tolist():
            rows = np.flatnonzero(owners == owner)
            first = int(draws[rows[0]])
            drawn = self.cells[owner].draw(first, first + len(rows), is_dealt=self._is_dealt)
            numbers[rows], sides[rows] = drawn
        if self._is_dealt:
            laps, in_lap = np.divmod(positions, self._size)
            slots = (positions if self._stream else in_lap) % self._batch_size
            numbers[np.lexsort((slots, laps))] = numbers[np.lexsort((sides, laps))]
        return numbers
