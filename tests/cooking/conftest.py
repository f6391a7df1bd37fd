import threading

import pytest

from tests.support.texts import text_shards


@pytest.fixture(autouse=True)
def _no_thread_left():
    before = set(threading.enumerate())
    yield
    assert [t for t in set(threading.enumerate()) - before if t.name.startswith("gpuaug")] == []


@pytest.fixture(scope="session")
def a(tmp_path_factory):
    return text_shards(tmp_path_factory.mktemp("a"), "a")


@pytest.fixture(scope="session")
def b(tmp_path_factory):
    return text_shards(tmp_path_factory.mktemp("b"), "b")
