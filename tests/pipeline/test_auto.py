"""decode_on="auto": its rule on a fake clock, and a Dataset that follows it on a simulated GPU."""

import logging
from contextlib import nullcontext
from itertools import count, groupby, product

import pytest
import torch

import gpuaug
from gpuaug.backends.gpu.jpegs import DeviceJpegs, _blamed
from gpuaug.core.errors import DeviceDecodingError
from gpuaug.pipeline import decode_choice
from gpuaug.pipeline.decode_choice import AutoChoice, BatchCost
from gpuaug.pipeline.rows import Seconds
from tests.conftest import GPU
from tests.support.jpegs import tiny
from tests.support.references import assert_same
from tests.support.shards import load
from tests.support.starving import DECODING, starve


class Loop:
    """A step takes `step` seconds, and a batch `host` or `device`. Two batches are made ahead."""

    def __init__(self, monkeypatch, obstacle=None):
        self.now = 0.0
        self.asked = 0
        self.obstacle = obstacle
        self.choice = AutoChoice(self._ask)
        self.places = [False, False]
        monkeypatch.setattr(decode_choice, "perf_counter", lambda: self.now)

    def _ask(self):
        self.asked += 1
        return self.obstacle

    def run(self, batches, step, host, device, threads=DECODING, jpegs=256):
        for _ in range(batches):
            on_device = self.places[-2]
            waited = max((device if on_device else host) - step, 0)
            self.now += step + waited
            self.places.append(self.choice.jpegs_on_device)
            movable = 0 if on_device else jpegs
            cost = BatchCost(on_device, 256, movable, threads.decode, sum(threads), waited)
            self.choice.note(cost)
        return self

    @property
    def course(self):
        return ["device" if place else "host" for place, _ in groupby(self.places)]


def test_a_starved_loop_moves_to_the_device_within_seconds_and_says_so_once(monkeypatch, caplog):
    loop = Loop(monkeypatch)
    while not loop.choice.jpegs_on_device:
        loop.run(1, step=0.05, host=0.15, device=0.02)
    assert loop.now < 2
    loop.run(1000, step=0.05, host=0.15, device=0.02).run(1000, step=1, host=0.15, device=0.02)
    assert (loop.course, loop.asked) == (["host", "device"], 1)
    assert caplog.messages == [
        'JPEGs are decoded as with decode_on="device": the loop waited for the host, and now gets '
        "5,120 samples a second, against 1,707 with the host."
    ]


@pytest.mark.parametrize("device", [0.147, 0.15, 0.5])
def test_a_device_that_is_no_faster_is_left_for_good(monkeypatch, caplog, device):
    loop = Loop(monkeypatch).run(1000, step=0.05, host=0.15, device=device)
    assert loop.course == ["host", "device", "host"]
    assert sum(loop.places) < 25
    (message,) = caplog.messages
    assert 'decode_on="host": the GPU was tried' in message


@pytest.mark.parametrize(
    "settings",
    [
        {"step": 0.2},
        {"step": 0.14},
        {"step": 0.05, "threads": Seconds(read=1.0, decode=0.2)},
        {"step": 0.05, "jpegs": 20},
    ],
    ids=["never waits", "hardly waits", "waits for the disk", "waits for PNGs"],
)
def test_a_loop_that_would_not_gain_never_touches_the_device(monkeypatch, caplog, settings):
    caplog.set_level(logging.INFO, "gpuaug")
    loop = Loop(monkeypatch).run(1000, host=0.15, device=0.02, **settings)
    assert (loop.course, loop.asked) == (["host"], 0)
    assert [record.levelname for record in caplog.records] == ["INFO"]


def test_a_loop_that_begins_to_wait_later_moves_then(monkeypatch):
    loop = Loop(monkeypatch).run(500, step=0.2, host=0.15, device=0.02)
    assert loop.run(50, step=0.05, host=0.15, device=0.02).course == ["host", "device"]


def test_one_stall_and_the_starts_of_epochs_are_no_reason_to_move(monkeypatch):
    loop = Loop(monkeypatch).run(30, step=0.2, host=0.15, device=0.02)
    loop.run(1, step=0.2, host=9, device=0.02).run(30, step=0.2, host=0.15, device=0.02)
    for _ in range(20):
        loop.choice.begin_pass(1)
        loop.run(1, step=0.2, host=9, device=0.02).run(3, step=0.2, host=0.15, device=0.02)
    assert loop.course == ["host"]


def test_a_checkpoint_at_any_moment_changes_no_verdict(monkeypatch):
    courses = {0.02: ["host", "device"], 0.2: ["host", "device", "host"]}
    for before, (device, course) in product(range(40), courses.items()):
        loop = Loop(monkeypatch).run(before, step=0.05, host=0.15, device=device)
        loop.now += 1
        assert loop.run(200, step=0.05, host=0.15, device=device).course == course


@pytest.mark.parametrize("launching", [0.001, 0.03, 0.07, 0.09])
def test_batches_that_only_fill_the_gpus_queue_are_no_gain(monkeypatch, launching):
    """The GPU takes 0.11 s for a step with decoding. The loop runs up to 8 steps ahead of it."""
    loop = Loop(monkeypatch)
    while not loop.places[-2]:
        loop.run(1, step=launching, host=0.1, device=0)
    began = loop.now
    for batch in range(300):
        loop.run(1, step=max(launching, began + 0.11 * (batch - 7) - loop.now), host=0, device=0)
    assert loop.course == ["host", "device", "host"]


@pytest.mark.parametrize(("ranks", "place"), [(1, "host"), (8, "device")])
def test_a_rank_that_no_longer_waits_stays_while_others_set_the_pace(monkeypatch, ranks, place):
    loop = Loop(monkeypatch)
    loop.choice.begin_pass(ranks)
    while not loop.places[-2]:
        loop.run(1, step=0.05, host=0.15, device=0)
    assert loop.run(500, step=0.15, host=0.15, device=0.02).course[-1] == place


def test_an_obstacle_is_asked_for_once_and_named(monkeypatch, caplog):
    loop = Loop(monkeypatch, obstacle="the GPU is full").run(500, step=0.05, host=0.15, device=0.02)
    assert (loop.course, loop.asked) == (["host"], 1)
    (message,) = caplog.messages
    assert message.endswith('"host": the loop waits for it, but the GPU is full.')


def test_only_a_failure_that_the_device_may_have_caused_is_made_good(monkeypatch):
    loop = Loop(monkeypatch)
    assert not loop.choice.gives_up_device(torch.OutOfMemoryError())
    loop.run(100, step=0.05, host=0.15, device=0.02)
    assert loop.choice.gives_up_device(torch.OutOfMemoryError())
    assert not loop.choice.gives_up_device(torch.OutOfMemoryError())
    assert loop.run(500, step=0.05, host=0.15, device=0.02).course == ["host", "device", "host"]


@pytest.fixture
def starved(monkeypatch):
    """A GPU, real or simulated, and the timings of a loop that waits for the host."""
    starve(monkeypatch)
    monkeypatch.setattr(decode_choice, "_INTERVAL_BATCHES", 1)
    monkeypatch.setattr(decode_choice, "_self_test_failure", lambda device: None)

    def run(free_bytes=40 << 30, **settings):
        from tests.support.simulator import SimulatedGpu

        source = gpuaug.InMemory([tiny(n) for n in range(4)])
        settings |= {"transform": gpuaug.RandomResizedCrop(8), "backend": "triton", "prefetch": 1}
        on_host = load(
            source, 1, device="cuda" if GPU else "cpu", **settings | {"decode_on": "host"}
        )
        expected = [*on_host, *on_host]
        monkeypatch.setattr(decode_choice.cuda, "free_bytes", lambda device: free_bytes)
        with nullcontext() if GPU else SimulatedGpu(monkeypatch) as gpu:
            data = load(source, 1, device="cuda", **settings)
            batches = [*data, *data]
            place = data.decode_on
        if gpu:
            assert not gpu.compute.done, "the host waited for the compute stream"
            gpu.compute.run()
        assert_same(batches, expected)
        return place, data.stats()["device_batches"]

    return run


@pytest.mark.kernel
def test_a_dataset_moves_between_two_batches_and_stays_for_the_next_epoch(starved):
    assert starved() == ("device", 4)


@pytest.mark.kernel
def test_the_fixed_choice_of_the_host_stays(starved):
    assert starved(decode_on="host") == ("host", 0)


@pytest.mark.kernel
def test_photos_for_the_decoded_cache_are_no_reason_to_move(starved):
    assert starved(decoded_cache_size="1 MB") == ("host", 0)


@pytest.mark.kernel
def test_a_gpu_that_is_nearly_full_is_not_tried(starved, caplog):
    assert starved(free_bytes=900 << 20) == ("host", 0)
    assert "the GPU has 900 MiB free" in caplog.text


def fail_once(monkeypatch, where, error):
    """At its second call."""
    method, calls = getattr(DeviceJpegs, where), count()

    def failing(*arguments):
        if next(calls) == 1:
            with _blamed():
                raise error
        return method(*arguments)

    monkeypatch.setattr(DeviceJpegs, where, failing)


@pytest.mark.kernel
@pytest.mark.parametrize("where", ["search", "decode"])
@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError])
def test_after_a_failure_the_host_makes_that_batch_and_the_rest(
    monkeypatch, starved, caplog, where, error
):
    fail_once(monkeypatch, where, error("no luck"))
    assert starved() == ("host", 1)
    (message,) = caplog.messages
    assert ("no luck" if error is RuntimeError else "ran out of memory") in message


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("error", "raised"), [(torch.OutOfMemoryError,) * 2, (RuntimeError, DeviceDecodingError)]
)
def test_the_fixed_choice_of_the_device_raises_instead(monkeypatch, starved, error, raised):
    fail_once(monkeypatch, "decode", error("no luck"))
    with pytest.raises(raised, match="no luck"):
        starved(decode_on="device")
