"""Measure how the decode threads scale, and what they cost the thread that trains.

python -m benchmarks.threads [--shards SHARDS] [--threads 2]
"""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from unittest import mock

import torch

import gpuaug
from benchmarks import timing
from benchmarks.contenders import Batches, ours
from gpuaug.backends.cpu import resize_cpu
from gpuaug.decode.jpeg import jpegs, scans
from gpuaug.pipeline import reading
from gpuaug.sources.folders import indexed, seeks

CPU = torch.device("cpu")
# The calls that run without the GIL.
_NATIVE = (
    (reading, "transfer"),
    (seeks, "transfer"),
    (indexed, "measure"),
    (jpegs, "decode_all"),
    (scans, "choose"),
    (scans, "write_all"),
    (resize_cpu, "resize"),
)
_GAP_SECONDS = 15e-6


def python_time(batches: Batches, count: int) -> float:
    """An upper bound on the GIL's microseconds a sample: all CPU time outside the native calls."""
    native: list[float] = []

    def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        began = time.thread_time()
        result = function(*arguments, **keywords)
        native.append(time.thread_time() - began)
        return result

    with contextlib.ExitStack() as patches:
        for module, name in _NATIVE:
            wrapped = partial(timed, getattr(module, name))
            patches.enter_context(mock.patch.object(module, name, wrapped))
        began = time.process_time()
        samples = sum(map(len, islice(batches, count)))
        settle()  # The threads were at rest at the start too, so no call is cut in half.
        return 1e6 * (time.process_time() - began - sum(native)) / samples


def gil_takes(batches: Batches, count: int) -> float:
    """How often per sample a pure Python loop is held up, beyond how often it is when alone."""

    def gaps(going: Callable[[], bool]) -> tuple[int, float]:
        found = 0
        began = time.perf_counter()
        last = began
        while going():
            now = time.perf_counter()
            found += now - last > _GAP_SECONDS
            last = now
        return found, last - began

    deadline = time.perf_counter() + 1
    noise, _ = gaps(lambda: time.perf_counter() < deadline)
    with _under_way(batches), _draining(batches, count) as (consumer, samples):
        found, elapsed = gaps(consumer.is_alive)
    return (found - noise * elapsed) / sum(samples)


@contextlib.contextmanager
def _draining(batches: Batches, count: int) -> Iterator[tuple[threading.Thread, list[int]]]:
    samples: list[int] = []
    thread = threading.Thread(target=lambda: samples.extend(map(len, islice(batches, count))))
    thread.start()
    yield thread, samples
    thread.join()


def small_calls(going: Callable[[], bool]) -> float:
    """Steps per second of a model so small that it is all Python and dispatch, as on a GPU."""
    torch.manual_seed(0)
    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(8, 8), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers)
    inputs = torch.randn(4, 8)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    steps = 0
    began = time.perf_counter()
    while going():
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        steps += 1
    return steps / (time.perf_counter() - began)


def loop_alone(duration: float) -> float:
    deadline = time.perf_counter() + duration
    return small_calls(lambda: time.perf_counter() < deadline)


def beside_a_loop(batches: Batches, count: int, alone: float) -> tuple[float, float, float]:
    """The shares of their own speeds that the loader and the loop keep when both run, and the
    share of that time in which the loop is running. The loader takes `alone` seconds by itself.
    """
    before = loop_alone(0.5)
    with _under_way(batches):
        began = time.perf_counter()
        used = time.thread_time()
        with _draining(batches, count) as (consumer, _):
            loop = small_calls(consumer.is_alive)
        elapsed = time.perf_counter() - began
        used = time.thread_time() - used
    return alone / elapsed, 2 * loop / (before + loop_alone(0.5)), used / elapsed


def seconds(batches: Batches, count: int) -> tuple[float, float]:
    """By the clock, and of all cores together."""
    with _under_way(batches):
        began = time.perf_counter()
        used = time.process_time()
        list(islice(batches, count))
        return time.perf_counter() - began, time.process_time() - used


@contextlib.contextmanager
def _under_way(batches: Batches) -> Iterator[None]:
    """First takes what was fetched ahead, and afterwards lets the threads come to rest."""
    list(islice(batches, 3))
    yield
    settle()


def settle() -> None:
    """Wait until the threads have made all that they fetch ahead."""
    while True:
        began = time.process_time()
        time.sleep(0.1)
        if time.process_time() - began < 0.005:
            return


def main() -> None:
    parser = timing.parser(__doc__, rounds=11)
    parser.set_defaults(batch_size=256, batches=4)
    options = parser.parse_args()
    torch.set_num_threads(1)
    loop_alone(3)  # The optimizer's first step imports much.
    print(f"{timing.processor()}, batches of {options.batch_size}\n")
    print("| Measure | Whole pipeline | Host stage |\n|---|---|---|")
    with timing.shards(options.shards) as shards:
        count = max(len(gpuaug.Dataset(shards, options.batch_size)), options.batches)
        load = partial(ours, shards, options.batch_size, device=CPU)
        columns = [
            measure(partial(load, host_stage=host), options.threads, count, options.rounds)
            for host in (False, True)
        ]
    for name in columns[0]:
        print(f"| {name} | {columns[0][name]} | {columns[1][name]} |")


def measure(load: Callable[..., Batches], threads: int, count: int, rounds: int) -> dict[str, str]:
    with contextlib.closing(load(1)) as one, contextlib.closing(load(threads)) as many:
        for batches in one, many, one, many:
            seconds(batches, count)
        results = [_one_round(one, many, count) for _ in range(rounds)]
    median = Round._make(map(statistics.median, zip(*results, strict=True)))
    return {
        f"{threads} threads against one": f"{median.speedup:.2f}x",
        "Cores that they keep busy": f"{median.busy_cores:.2f}",
        "GIL held per sample, at most": f"{median.gil_microseconds:.0f} µs",
        "GIL taken per sample": f"{median.gil_takes:.2f} times",
        "Speed that one decode thread keeps beside the loop": f"{median.loader_keeps:.0%}",
        "Speed that the loop keeps": f"{median.loop_keeps:.0%}",
        "Time in which the loop is running": f"{median.loop_runs:.0%}",
    }


class Round(NamedTuple):
    speedup: float
    busy_cores: float
    gil_microseconds: float
    gil_takes: float
    loader_keeps: float
    loop_keeps: float
    loop_runs: float


def _one_round(one: Batches, many: Batches, count: int) -> Round:
    """`one` has a single decode thread, and `many` has several."""
    together, used = seconds(many, count)
    alone, _ = seconds(one, count)
    loader_keeps, loop_keeps, loop_runs = beside_a_loop(one, count, alone)
    return Round(
        speedup=alone / together,
        busy_cores=used / together,
        gil_microseconds=python_time(many, count),
        gil_takes=gil_takes(one, count),
        loader_keeps=loader_keeps,
        loop_keeps=loop_keeps,
        loop_runs=loop_runs,
    )


if __name__ == "__main__":
    main()
