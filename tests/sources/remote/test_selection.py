"""Surveys and selections of remote shards fetch little besides what they need."""

import numpy as np

import gpuaug
from tests.support.references import assert_same
from tests.support.remote import epoch
from tests.support.shards import keys

SAMPLE_BYTES = 11_000  # At most, with its headers.


def fetched(server):
    """The sizes of the ranges of shards that were asked for, but for the look at each's head."""
    ranges = [headers["Range"] for path, headers, _ in server.requests if path.endswith(".tar")]
    ends = [map(int, wanted.removeprefix("bytes=").split("-")) for wanted in ranges]
    return [end + 1 - start for start, end in ends]


def test_a_survey_fetches_no_image(indexed, server):
    labels = gpuaug.survey(server.manifest, lambda sample: sample["cls"])
    assert labels.tolist() == list(range(48))
    assert sum(fetched(server)) < 48 * 1000


def test_a_subset_fetches_its_runs_whole_and_nothing_else(indexed, server):
    mask = np.arange(48) % 12 >= 8
    batches = epoch(gpuaug.Subset(server.manifest, mask))
    assert_same(batches, epoch(gpuaug.Subset(indexed, mask)))
    assert sum(size > 8000 for size in fetched(server)) == 4
    assert sum(fetched(server)) < 17 * SAMPLE_BYTES


def test_a_sample_that_comes_again_is_fetched_once(indexed, server):
    blend = gpuaug.Blend([gpuaug.Weighted(server.manifest, np.arange(48) % 3)])
    distinct = set(keys(epoch(gpuaug.Repeated(blend))))
    assert sum(fetched(server)) < (len(distinct) + 1) * SAMPLE_BYTES
