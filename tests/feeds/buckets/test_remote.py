"""Buckets read remote shards about as closely together as a plain source does."""

from itertools import islice

import numpy as np
import pytest

import gpuaug
from gpuaug.sources.shards import manifest as format
from tests.support.buckets import BUCKETS, assigned, dataset, shaped_shards, shapes
from tests.support.remote import manifest
from tests.support.server import Server

SHARDS, PER_SHARD = 200, 1000


@pytest.fixture
def unread(tmp_path):
    """The manifest of shards that do not exist."""
    rows = (format.ManifestRow(f"{n}.tar", 1, PER_SHARD, "", 0, None, 0) for n in range(SHARDS))
    with (tmp_path / "train.gpuaug").open("wb") as file:
        format.write(file, ((row, b"") for row in rows))
    return tmp_path / "train.gpuaug"


@pytest.mark.parametrize("steps_per_epoch", [None, 9000])
@pytest.mark.slow
def test_a_rank_keeps_to_a_few_shards_at_a_time(unread, steps_per_epoch):
    source = gpuaug.Bucketed(unread, BUCKETS, shapes(SHARDS * PER_SHARD))
    settings = {"shuffle": "window", "shuffle_buffer": 8000, "steps_per_epoch": steps_per_epoch}
    data = dataset(source, 8, rank=1, world_size=4, **settings)
    batches = iter(assigned(data, steps_per_epoch or 1000))
    while stretch := [number for _, own in islice(batches, 50) for number in own]:
        # It has 8 of 32 lanes, each of which may cross into another shard, and their neighbours.
        assert len(np.unique(np.array(stretch) // PER_SHARD)) <= 20


@pytest.mark.slow
def test_ranks_together_fetch_each_byte_once(tmp_path):
    sizes = shapes(600)
    stored = sum(path.stat().st_size for path in shaped_shards(tmp_path, sizes, 6))
    listed = manifest(tmp_path).stat().st_size
    labels = []
    with Server(tmp_path) as server:
        source = gpuaug.Bucketed(f"{server.url}/train.gpuaug", BUCKETS, sizes)
        for rank in range(2):
            own = {"rank": rank, "world_size": 2, "cache_dir": tmp_path / f"cache-{rank}"}
            for batch in dataset(source, 8, shuffle="window", **own):
                labels += batch.labels[batch.valid].tolist()
        assert sorted(labels) == list(range(600))
        assert server.sent < 1.1 * stored + 4 * listed
        assert len(server.requests) < 200
