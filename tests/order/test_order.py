import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from scipy import stats

from gpuaug.order.base import LANES, Shuffling
from gpuaug.order.laps import Laps
from gpuaug.order.schedule import Cursor, Schedule

KINDS = ["window", "global", False, lambda lap, n: np.random.RandomState(lap).permutation(n)]


def random_case(seed):
    rng = np.random.default_rng(seed)
    counts = [1, *rng.integers(0, rng.choice([2, 30, 3000]), rng.integers(0, 9)).tolist()]
    shuffling = Shuffling(KINDS[seed % 4], seed, int(rng.choice([1, 50, 10**6])))
    return counts, shuffling, *rng.integers(1, [70, 9, 70, 9]).tolist()


def run(counts, shuffling, batch, ranks, cursor, limit=None, **options):
    """The samples that all ranks take, and the cursor that they end at."""
    schedules = [Schedule(sum(counts), batch, r, ranks, **options) for r in range(ranks)]
    taken, order = [], None
    for step in zip(*(islice(s.batches(cursor), limit) for s in schedules), strict=True):
        assert len({(part.share.rows, part.after) for part in step}) == 1
        assert all(part.share.rows - len(part.share.positions) in (0, 1) for part in step)
        order = order or Laps(counts, shuffling, step[0].lap, step[0].first_batch_size)
        taken += [n for part in step for n in order.samples(part.share.positions)]
        cursor = step[0].after
    return taken, cursor


@pytest.mark.parametrize("seed", range(60))
def test_each_sample_is_taken_once_even_if_the_world_changes_in_mid_epoch(seed):
    counts, shuffling, *sizes = random_case(seed)
    whole, end = run(counts, shuffling, *sizes[:2], Cursor(seed))
    assert (sorted(whole), end) == (list(range(sum(counts))), Cursor(seed + 1))
    steps = len(Schedule(sum(counts), sizes[0], 0, sizes[1]))
    first, cursor = run(counts, shuffling, *sizes[:2], Cursor(seed), steps // 2)
    resumed = first + run(counts, shuffling, *sizes[2:], cursor)[0]
    # An epoch that has begun keeps its order. One that has not is laid out for the new size.
    assert resumed == whole if first else sorted(resumed) == sorted(whole)


@pytest.mark.parametrize("seed", range(24))
def test_a_stream_has_full_batches_and_takes_each_sample_once_a_lap(seed):
    counts, shuffling, batch, ranks, *others = random_case(seed)
    size, endless = sum(counts), {"steps_per_epoch": math.inf}
    steps = size // (batch * ranks) + 1
    first, cursor = run(counts, shuffling, batch, ranks, Cursor(), steps, **endless)
    assert len(first) == steps * batch * ranks
    rest, _ = run(counts, shuffling, *others, cursor, size // math.prod(others) + 1, **endless)
    laps = np.reshape((first + rest)[: 2 * size], (2, size))
    assert (np.sort(laps) == np.arange(size)).all()


@pytest.mark.parametrize("kind", ["global", "window"])
def test_seeds_and_epochs_give_unrelated_orders(kind):
    orders = [
        Laps([500] * 40, Shuffling(kind, seed), epoch, 64).samples(range(20000))
        for seed, epoch in [(0, 0), (0, 1), (1, 0)]
    ]
    assert all(np.mean(np.equal(orders[i], orders[i - 1])) < 0.002 for i in range(3))


def test_the_global_shuffle_is_uniform_even_over_four_samples():
    orders = (Laps([4], Shuffling("global"), epoch, 1) for epoch in range(1200))
    seen = Counter(tuple(order.samples(range(4))) for order in orders)
    assert len(seen) == 24
    assert stats.chisquare(list(seen.values())).pvalue > 0.001


def test_under_the_window_shuffle_a_batch_mixes_shards_and_a_rank_reads_few():
    counts, ranks = [1000] * 960, 8
    steps = list(Schedule(sum(counts), 48, 3, ranks).batches(Cursor()))
    order = Laps(counts, Shuffling("window"), 0, steps[0].first_batch_size)
    shards = [{n // 1000 for n in order.samples(step.share.positions)} for step in steps]
    assert min(map(len, shards)) >= LANES // ranks
    assert len(set().union(*shards)) <= len(counts) // ranks + 2


@pytest.mark.parametrize("buffer", [1, 10, 1000])
def test_the_buffer_bounds_how_far_a_sample_moves(buffer):
    order = Laps([5000], Shuffling("window", 0, buffer), 0, 1).samples(range(5000))
    moves = (np.subtract(order, order[0]) - np.arange(5000) + 2500) % 5000
    assert 1.6 * (buffer - 1) <= np.ptp(moves) <= 2 * (buffer - 1)


def test_a_rank_reads_another_part_of_a_lone_shard_each_epoch():
    schedule, seen = Schedule(400, 10, 0, 2), set()
    for epoch in range(12):
        for step in schedule.batches(Cursor(epoch)):
            order = Laps([400], Shuffling("window"), step.lap, step.first_batch_size)
            seen.update(order.samples(step.share.positions))
    assert len(seen) == 400
