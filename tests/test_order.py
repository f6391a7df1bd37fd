from collections import Counter

import numpy as np
import pytest
from scipy import stats

from gpuaug.order import LANES, Order
from gpuaug.schedule import Cursor, Schedule


@pytest.mark.parametrize("seed", range(60))
def test_all_ranks_together_take_each_sample_once_in_equal_steps(seed):
    rng = np.random.default_rng(seed)
    counts = [1, *rng.integers(0, rng.choice([2, 30, 3000]), rng.integers(0, 9)).tolist()]
    shuffle, batch, ranks = (
        ["window", "global", False][seed % 3],
        *rng.integers(1, [70, 9]).tolist(),
    )
    schedules = [Schedule(counts, shuffle, seed, batch, False, r, ranks) for r in range(ranks)]
    steps = [list(schedule.steps(Cursor(seed))) for schedule in schedules]
    assert {len(of_rank) for of_rank in steps} == {len(schedules[0])}
    taken = []
    for step in zip(*steps, strict=True):
        assert len({part.share.rows for part in step}) == 1
        assert all(part.share.rows - len(part.share.positions) in (0, 1) for part in step)
        taken += [n for part in step for n in part.order.samples(part.share.positions)]
    assert sorted(taken) == list(range(sum(counts)))


@pytest.mark.parametrize("shuffle", ["global", "window"])
def test_seeds_and_epochs_give_unrelated_orders(shuffle):
    orders = [
        Order([500] * 40, shuffle, seed, epoch, 64).samples(range(20000))
        for seed, epoch in [(0, 0), (0, 1), (1, 0)]
    ]
    assert all(np.mean(np.equal(orders[i], orders[i - 1])) < 0.002 for i in range(3))


def test_the_global_shuffle_is_uniform_even_over_four_samples():
    seen = Counter(tuple(Order([4], "global", 0, e, 1).samples(range(4))) for e in range(4800))
    assert len(seen) == 24
    assert stats.chisquare(list(seen.values())).pvalue > 0.001


def test_under_the_window_shuffle_a_batch_mixes_shards_and_a_rank_reads_few():
    counts, ranks = [1000] * 960, 8
    steps = list(Schedule(counts, "window", 0, 48, False, 3, ranks).steps(Cursor()))
    shards = [{n // 1000 for n in step.order.samples(step.share.positions)} for step in steps]
    assert min(map(len, shards)) >= LANES // ranks
    assert len(set().union(*shards)) <= len(counts) // ranks + 2
