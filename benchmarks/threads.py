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
from typing import Any
from unittest import mock

import torch

import gpuaug
from benchmarks import timing
from benchmarks.contenders import Batches, ours
from gpuaug import fetch
from gpuaug.backends import resize_cpu
from gpuaug.decode import photos

CPU = torch.device("cpu")
# The calls that run without the GIL.
_NATIVE = (fetch, "_transfer"), (photos, "decode_all"), (resize_cpu, "resize")
_GAP_SECONDS = 15e-6


def python_time(batches: Batches, count: int) -> float:
    """An upper bound on the GIL's microseconds a sample: all CPU time outside the native calls."""
    native: list[float] = []

    def timed(function: Callable[..., Any], *arguments: Any) -> Any:
        began = time.thread_time()
        result = function(*arguments)
        native.append(time.thread_time() - began)
        return result

    with contextlib.ExitStack() as patches:
        for module, name in _NATIVE:
            wrapped = partial(timed, getattr(module, name))
            patches.enter_context(mock.patch.object(module, name, wrapped))
        began = time.process_time()
        samples = sum(map(len, islice(batches, count)))
        time.sleep(0.3)  # The threads were at rest at the start too, so no call is cut in half.
        return 1e6 * (time.process_time() - began - sum(native)) / samples


def gil_takes(batches: Batches, count: int) -> float:
    """How often per sample a pure Python loop is held up, beyond how often it is when alone."""

    def gaps(going: Callable[[], bool]) -> tuple[int, float]:
        found, began = 0, time.perf_counter()
        last = began
        while going():
            now = time.perf_counter()
            found, last = found + (now - last > _GAP_SECONDS), now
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
    model, inputs = torch.nn.Sequential(*layers), torch.randn(4, 8)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    steps, began = 0, time.perf_counter()
    while going():
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        steps += 1
    return steps / (time.perf_counter() - began)


def beside_a_loop(batches: Batches, count: int) -> tuple[float, float]:
    """The shares of their own speeds that the loader and the loop keep when both run."""
    deadline = time.perf_counter() + 1
    loop_alone = small_calls(lambda: time.perf_counter() < deadline)
    alone = seconds(batches, count)
    with _under_way(batches):
        began = time.perf_counter()
        with _draining(batches, count) as (consumer, _):
            loop = small_calls(consumer.is_alive)
        return alone / (time.perf_counter() - began), loop / loop_alone


def seconds(batches: Batches, count: int) -> float:
    with _under_way(batches):
        began = time.perf_counter()
        list(islice(batches, count))
        return time.perf_counter() - began


@contextlib.contextmanager
def _under_way(batches: Batches) -> Iterator[None]:
    """First takes what was fetched ahead, and afterwards lets the threads come to rest."""
    list(islice(batches, 4))
    yield
    time.sleep(0.3)


def main() -> None:
    options = timing.parser(__doc__, rounds=9).parse_args()
    torch.set_num_threads(1)
    deadline = time.perf_counter() + 3
    small_calls(lambda: time.perf_counter() < deadline)  # The optimizer's first step imports much.
    print(f"{timing.processor()}, batches of {options.batch_size}\n")
    print("| Measure | Whole pipeline | Host stage |\n|---|---|---|")
    with timing.shards(options.shards) as shards:
        epoch = len(gpuaug.Dataset(shards, options.batch_size, drop_last=True))
        load = partial(ours, shards, options.batch_size, device=CPU)
        columns = [
            measure(partial(load, host_stage=host), options.threads, epoch, options.rounds)
            for host in (False, True)
        ]
    for name in columns[0]:
        print(f"| {name} | {columns[0][name]} | {columns[1][name]} |")


def measure(load: Callable[..., Batches], threads: int, epoch: int, rounds: int) -> dict[str, str]:
    with contextlib.closing(load(1)) as one, contextlib.closing(load(threads)) as many:
        for batches in one, many, one, many:
            seconds(batches, epoch)
        results = [
            (
                seconds(one, epoch) / seconds(many, epoch),
                python_time(many, epoch),
                gil_takes(one, epoch),
                *beside_a_loop(one, epoch),
            )
            for _ in range(rounds)
        ]
    rows = {
        f"{threads} threads against one": "{:.2f}x",
        "GIL held per sample, at most": "{:.0f} µs",
        "GIL taken per sample": "{:.2f} times",
        "Speed that one decode thread keeps beside the loop": "{:.0%}",
        "Speed that the loop keeps": "{:.0%}",
    }
    medians = map(statistics.median, zip(*results, strict=True))
    return {
        name: form.format(value) for (name, form), value in zip(rows.items(), medians, strict=True)
    }


if __name__ == "__main__":
    main()
