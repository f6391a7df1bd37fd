"""What the loader benchmarks share: options, and timing in turns.

A loader runs an epoch or two untimed, and is then timed as one unbroken stream, so batches that it
fetched ahead count at both ends. The loaders take turns, and a ratio is the median over the rounds,
which cancels a machine's drift.
"""

import argparse
import contextlib
import math
import os
import platform
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import torch

import gpuaug
from benchmarks.contenders import Batches
from gpuaug.core.system import cuda, machine
from gpuaug.sources.shards.paths import find_shards

# So many that neither they nor their decoded pixels fit in a processor's cache.
_MIN_SAMPLES = 1000
# A worker makes two batches ahead. Those that piled up during a slow start must not count.
_UNTIMED_WAVES = 3


def parser(about: str, rounds: int) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=about.splitlines()[0])
    made.add_argument("--shards", help="plain tars with .jpg and .cls (default: synthetic)")
    made.add_argument("--threads", type=int, default=machine.threads())
    made.add_argument("--batch-size", type=int, default=50)
    made.add_argument("--batches", type=int, default=20, help="timed per loader and round")
    made.add_argument("--rounds", type=int, default=rounds)
    return made


@contextlib.contextmanager
def shards(given: str | None) -> Iterator[list[str]]:
    """The shards, with copies of them if they are few."""
    paths = list(map(str, find_shards([given]) if given else gpuaug.synthetic_shards()))
    copies = -(-_MIN_SAMPLES // len(gpuaug.Dataset(paths, 1))) - 1
    with tempfile.TemporaryDirectory() as folder:
        more = [shutil.copyfile(path, f"{folder}/{i}.tar") for i, path in enumerate(paths * copies)]
        yield paths + more


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Threads and processes that start meanwhile keep to them too."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def rate(
    batches: Batches,
    untimed: int,
    timed: int,
    device: torch.device,
    *,
    workers: int = 0,
    seconds: float = math.inf,
) -> float:
    """Samples a second, over `timed` batches or until `seconds` have passed.

    A DataLoader's `workers` deliver in waves of one batch each. Timing that began or ended within a
    wave would count batches without their wait, so both counts are rounded up to whole waves.
    """
    wave = max(workers, 1)
    untimed = max(untimed, _UNTIMED_WAVES * workers)
    with contextlib.closing(batches):
        for _ in islice(batches, math.ceil(untimed / wave) * wave):
            pass
        cuda.synchronize(device)
        began, images = time.perf_counter(), 0
        for _ in range(math.ceil(timed / wave)):
            images += sum(len(batch) for batch in islice(batches, wave))
            if time.perf_counter() - began >= seconds:
                break
        cuda.synchronize(device)
        return images / (time.perf_counter() - began)


def run_for(batches: Batches, seconds: float) -> None:
    """From the first batch on, which may wait for compilers."""
    next(batches)
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        next(batches)


def take_turns(measures: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    results: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            results[name].append(measure())
    return results


def ratio(these: list[float], those: list[float]) -> str:
    """Two cells of a table: the median, and the range."""
    ratios = [a / b for a, b in zip(these, those, strict=True)]
    return f"{statistics.median(ratios):.2f}x | {min(ratios):.2f} to {max(ratios):.2f}"


def report(
    unit: str, rates: dict[str, list[float]], device: torch.device, threads: int, digits: int = 0
) -> None:
    """A table of the first loader, which is gpuaug's, against each."""
    print(f"{processor()}, {cuda.describe(device)}, {threads} threads\n")
    print(f"| Loader | {unit}/s | gpuaug's ratio | Range over rounds |\n|---|---|---|---|")
    mine = next(iter(rates.values()))
    for name, found in rates.items():
        print(f"| {name} | {statistics.median(found):,.{digits}f} | {ratio(mine, found)} |")


def processor() -> str:
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name")).split(": ")[1]
    return platform.machine()
