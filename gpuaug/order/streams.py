"""The endless stream of samples that each source of a blend gives.

A *draw* is an index in a source's stream. The stream is lap after lap, and a lap has every sample
`multiplier` times. Within a lap, a draw becomes a sample in four steps, each one-to-one:

1. The lap's *places* are cut into *lanes* of consecutive places. Draws visit the lanes in turn.
2. A lane is shuffled in *windows*, as in `windows`.
3. The places are also cut into *runs* of a few shards' length, and the runs are permuted.
4. The result is counted from a random sample on, wrapping around at the source's end.

So shards are read in long runs, a few side by side. Where that gains nothing, there is one lane and
a run is one sample, which makes step 3 a full shuffle. To draw with replacement, step 3 instead
moves each run to a random start of its own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import philox
from gpuaug.order.base import LANES, Numbers, Shuffling
from gpuaug.order.permutation import RANDOM_LIMIT, permute, random_numbers
from gpuaug.order.windows import window_size

WITH_REPLACEMENT = -1  # As a multiplier.

# Shards in a run. Runs begin anywhere, so one in five shards is shared by two of them.
_RUN_SHARDS = 4
# A rank's usual rows. The order may not depend on the world size, so that is guessed from this.
_RANK_ROWS = 256
# A lap's key is below RANDOM_LIMIT, so shifted by this it still fits in an int64.
_KEY_SHIFT = 23

_WINDOWS = philox.stream(1, philox.Purpose.BLEND)
_RUNS = philox.stream(2, philox.Purpose.BLEND)
_LAP_KEYS = philox.stream(3, philox.Purpose.BLEND)


class StreamSpec(NamedTuple):
    """What a blend asks of one source, whose samples have the numbers from `first` on."""

    first: int
    size: int
    quota: int  # Of each sum(quotas) positions, it gets this many.
    multiplier: int | None  # Passes that are shuffled together. None keeps the stored order.
    shard: int  # The mean samples of a shard, or 0 if reading at random costs nothing.
    density: float = 1  # The share of its shards' samples that a selection reads.


class _Stream(NamedTuple):
    """How one source is read. All sizes are in samples."""

    first: int
    size: int
    lap_size: int
    shuffled: bool
    with_replacement: bool = False
    lanes: int = 1
    window: int = 1
    run: int = 1


_StreamRecords = NDArray[Any]  # A structured array with those fields.


def _stream(spec: StreamSpec, total_quota: int, shuffling: Shuffling, batch_size: int) -> _Stream:
    if not (shuffling.kind and spec.multiplier):
        return _Stream(spec.first, spec.size, lap_size=spec.size, shuffled=False)
    with_replacement = spec.multiplier == WITH_REPLACEMENT
    at_random = _Stream(
        spec.first,
        spec.size,
        lap_size=spec.size if with_replacement else spec.size * spec.multiplier,
        shuffled=True,
        with_replacement=with_replacement,
    )
    # The sources share the lanes, and so the open files, but each rank should have a lane
    # of every source.
    share_of_lanes = min(LANES, batch_size) * spec.quota // total_quota
    likely_ranks = max(batch_size // _RANK_ROWS, 1)
    lanes = min(max(share_of_lanes, likely_ranks), LANES)
    window = window_size(shuffling.thinned(spec.density).buffer, LANES)
    if shuffling.kind != "window" or not spec.shard or spec.size <= lanes * window:
        return at_random
    run = spec.shard if with_replacement else spec.shard * _RUN_SHARDS
    return at_random._replace(lanes=lanes, window=window, run=run)


class Streams:
    """The streams of all sources. Methods take arrays with a source and a draw for each row."""

    def __init__(self, specs: Sequence[StreamSpec], shuffling: Shuffling, batch_size: int) -> None:
        self._seed = shuffling.seed
        self._reshuffle = shuffling.reshuffle
        total_quota = sum(spec.quota for spec in specs)
        streams = [_stream(spec, total_quota, shuffling, batch_size) for spec in specs]
        self._streams = np.array(streams, [(name, np.int64) for name in _Stream._fields])

    def samples(self, source: Numbers, draw: Numbers) -> Numbers:
        stream = self._streams.take(source)
        lap, in_lap = np.divmod(draw, stream["lap_size"])
        # Each lap of each source has a random key, which picks its permutations and its start.
        name = lap * len(self._streams) + source if self._reshuffle else source
        key = random_numbers(self._seed, _LAP_KEYS, name)
        place = self._place_in_lanes(stream, in_lap, key)
        shuffled = key + self._move_runs(stream, place, key)
        own_number = np.where(stream["shuffled"], shuffled, in_lap) % stream["size"]
        return cast("Numbers", stream["first"] + own_number)

    def _place_in_lanes(self, stream: _StreamRecords, in_lap: Numbers, key: Numbers) -> Numbers:
        """Steps 1 and 2. If the lanes do not divide the lap, the first few are one place longer."""
        offset, lane = np.divmod(in_lap, stream["lanes"])
        shortest, longer_lanes = np.divmod(stream["lap_size"], stream["lanes"])
        lane_start = lane * shortest + np.minimum(lane, longer_lanes)
        lane_size = shortest + (lane < longer_lanes)

        within = offset % stream["window"]
        window = offset - within
        start = lane_start + window
        length = np.minimum(lane_size - window, stream["window"])
        moved = permute(self._seed, _WINDOWS, within, length, names=(key << _KEY_SHIFT) + start)
        return cast("Numbers", start + moved)

    def _move_runs(self, stream: _StreamRecords, place: Numbers, key: Numbers) -> Numbers:
        """Step 3."""
        run, within = np.divmod(place, stream["run"])
        full_runs = stream["lap_size"] // stream["run"]
        # A short last run must stay last, and a size of 0 makes `permute` leave it there.
        sizes = np.where(run < full_runs, full_runs, 0)
        sizes = np.where(stream["with_replacement"], RANDOM_LIMIT, sizes)
        moved = permute(self._seed, _RUNS, run, sizes, names=key)
        start = np.where(stream["with_replacement"], moved, moved * stream["run"])
        return cast("Numbers", start + within)

    def sorted_by_lane(
        self, source: Numbers, draw: Numbers, first: Numbers, end: Numbers
    ) -> Numbers:
        """Reorder a global batch's draws from one source, `first` up to `end`, lane by lane.

        A rank's rows are adjacent, so it then keeps to a few lanes and their shards. With three
        lanes, the draws 4 5 6 7 8 9 become 6 9, 4 7, 5 8. Each lap's draws are sorted on their own,
        so that a lap still ends before the next begins.
        """
        lap_size = self._streams["lap_size"][source]
        lanes = self._streams["lanes"][source]
        # From here on, `first` and `end` count from the start of the draw's lap, and lie within it.
        lap_start = draw - draw % lap_size
        first = np.maximum(first - lap_start, 0)
        end = np.minimum(end - lap_start, lap_size)
        index = draw - lap_start - first  # The result is the sorted draws' entry at this index.

        first_round, first_lane = np.divmod(first, lanes)
        end_round, end_lane = np.divmod(end, lanes)
        rounds = end_round - first_round

        def in_lanes_below(lane: Numbers) -> Numbers:
            """How many of the draws lie in lower lanes. A whole round has one in each lane."""
            partial_rounds = np.minimum(end_lane, lane) - np.minimum(first_lane, lane)
            return cast("Numbers", rounds * lane + partial_rounds)

        # Bisect for the last lane that begins at or before the index.
        lane = np.zeros_like(draw)
        for bit in reversed(range(int(lanes.max(initial=1) - 1).bit_length())):
            higher = lane + (1 << bit)
            lane = np.where((higher < lanes) & (in_lanes_below(higher) <= index), higher, lane)
        first_in_lane = first + (lane - first) % lanes
        index_in_lane = index - in_lanes_below(lane)
        return cast("Numbers", lap_start + first_in_lane + index_in_lane * lanes)
