"""The device decodes the JPEGs of remote shards too."""

import pytest

from tests.support.references import assert_same
from tests.support.shards import load


@pytest.mark.kernel
def test_remote_photos_give_the_hosts_batches(server, on_kernel):
    settings = {"steps_per_epoch": 1, **on_kernel}
    with load(server.shards, decode_on="device", **settings) as data:
        assert_same(list(data), list(load(server.shards, decode_on="host", **settings)))
    assert data.stats()["device_decodes"] == 4
