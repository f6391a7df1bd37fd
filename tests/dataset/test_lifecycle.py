"""However a loop ends, it leaves no thread, no hang and no growing memory."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import gpuaug
from tests.support.shards import load, photo_shard

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def running():
    return [thread for thread in threading.enumerate() if thread.name.startswith("gpuaug")]


@pytest.fixture
def data(small, place):
    """With one-byte slots, the Triton backend's threads are waiting for room all the time."""
    gc.collect()
    gc.disable()  # What follows must hold by reference counts alone.
    yield load(small, transform=gpuaug.CenterCrop(8), threads=3, slot_bytes=1, **place)
    gc.enable()


def test_threads_run_from_the_first_batch_to_the_last(data):
    iterator = iter(data)
    assert not running()
    for _ in range(len(data) - 1):
        next(iterator)
        assert len(running()) == 3
    next(iterator)
    assert not running()


def test_break_stops_the_threads(data):
    for _ in data:
        break
    assert not running()
    assert len(list(data)) == 6


def test_an_exception_in_the_loop_stops_the_threads(data):
    with pytest.raises(ZeroDivisionError):
        for _ in data:
            raise ZeroDivisionError
    assert not running()


def test_close_stops_the_threads_of_an_iterator_that_is_still_held(data):
    with data:
        iterator = iter(data)
        next(iterator)
    assert not running()
    assert list(iterator) == []


def test_a_bad_sample_stops_the_threads(tmp_path, place):
    iterator = iter(load(photo_shard(tmp_path / "a.tar", range(20), {1}), slot_bytes=1, **place))
    with pytest.raises(gpuaug.DataError):
        next(iterator)
    assert not running()


def test_ctrl_c_reaches_a_waiting_consumer_and_loses_no_batch(small):
    main, interrupted = threading.main_thread().ident, []

    def label(record):
        if record.key == "0005" and not interrupted:
            interrupted.append(True)
            time.sleep(0.2)
            signal.pthread_kill(main, signal.SIGINT)
            time.sleep(0.2)

    iterator, keys = iter(load(small, label=label)), []
    with pytest.raises(KeyboardInterrupt):
        for batch in iterator:
            keys += batch.sample_keys
    assert not running()
    assert len(keys + [key for batch in iterator for key in batch.sample_keys]) == 23


def test_the_interpreter_exits_in_mid_epoch(synthetic, place):
    script = f"""
import logging, gpuaug
logging.disable()
shards = {list(map(str, synthetic))} * 99
data = gpuaug.Dataset(shards, 2, threads=4, prefetch=50, slot_bytes=1, **{place})
held = iter(data)
next(held)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def test_no_more_than_prefetch_batches_are_made_ahead(small):
    read = []
    iterator = iter(load(small, 2, prefetch=3, label=lambda record: read.append(record.key)))
    next(iterator)
    deadline = time.monotonic() + 10
    while len(read) < 8 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.1)
    assert len(read) == 2 * (1 + 3)


def test_abandoned_batches_are_freed_without_the_garbage_collector(tmp_path):
    path = photo_shard(tmp_path / "a.tar", range(20), bad={1, 5})
    datasets = [
        load(path, transform=gpuaug.Resize((256, 256)), on_error=e) for e in ("skip", "raise")
    ]

    def abandon():
        next(iter(datasets[0]))
        try:
            next(iter(datasets[1]))
        except gpuaug.DataError:
            return
        pytest.fail("no error")

    abandon()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(10):
            abandon()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 4 * 3 * 256 * 256 * 4  # One batch.


MEASURE = """
import os, sys, gpuaug
crop, masks = gpuaug.RandomResizedCrop(224), gpuaug.MultiBlockMask()
data = gpuaug.Dataset(sys.argv[1:], 8, transform=crop, masks=masks, device="cpu", threads=2)
for epoch in range(300):
    for batch in data:
        pass
    print(open("/proc/self/statm").read().split()[1], len(os.listdir("/proc/self/fd")))
"""


@linux
def test_memory_and_open_files_are_flat_over_a_run_ten_times_longer(synthetic):
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *synthetic], text=True)
    pages, files = np.array(output.split(), int).reshape(-1, 2).T
    megabytes = pages * os.sysconf("SC_PAGE_SIZE") / 2**20
    # A batch is 4.6 MB, and 540 of them follow the first 30 epochs.
    assert megabytes.max() - megabytes[:30].max() < 20
    assert files.max() == files[0]


@linux
def test_open_files_are_bounded_with_many_shards(small):
    before = len(list(Path("/proc/self/fd").iterdir()))
    data = load([small / "small-0.tar"] * 400, 200, shuffle="global", threads=4)
    most = max(len(os.listdir("/proc/self/fd")) for _ in data)  # noqa: PTH208
    assert 100 < most - before < 300


@linux
def test_records_that_a_slow_thread_holds_count_towards_the_open_files(small):
    held = []

    def label(record):
        if len(held) < 100:
            held.append(record)
        return 0

    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    data = load([small / "small-0.tar"] * 400, 200, shuffle="global", label=label, threads=1)
    most = max(len(os.listdir("/proc/self/fd")) for _ in data)  # noqa: PTH208
    assert 100 < most - before < 300
