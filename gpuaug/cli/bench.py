"""Measure how fast shards turn into batches with masks."""

import argparse
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import torch

import gpuaug
from gpuaug.cli import options as shared
from gpuaug.core.progress import progress
from gpuaug.core.system import cuda
from gpuaug.pipeline import decode_choice

_CHOOSING_SECONDS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_shards(parser)
    add_timing(parser, seconds=10)
    add = parser.add_argument
    add("--decode", choices=("exact", "scaled"), default="exact")
    about = "where JPEGs are decoded (default: auto, which moves to a GPU if that is faster)"
    add("--decode-on", choices=decode_choice.CHOICES, default="auto", help=about)
    add("--decoded-cache-size", default=0, metavar="SIZE", help="such as 8GB (default: none)")
    shared.add_loader(parser)
    shared.add_on_error(parser)


def add_timing(parser: argparse.ArgumentParser, seconds: int) -> None:
    add = parser.add_argument
    add("--batch-size", type=shared.positive, default=64, help="(default: 64)")
    add("--seconds", type=shared.positive, default=seconds, help=f"to time (default: {seconds})")
    add("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")


def run(options: argparse.Namespace) -> None:
    measure(
        options,
        decode=options.decode,
        decode_on=options.decode_on,
        decoded_cache_size=options.decoded_cache_size,
    )


def measure(options: argparse.Namespace, **settings: Any) -> None:
    """Time the Dataset that the options describe, and print a report."""
    dtype = getattr(torch, options.dtype)
    with shared.dataset(options, options.batch_size, dtype=dtype, **settings) as data:
        where = cuda.describe(data.device)
        print(f"Backend     {data.backend} on {where}, {data.threads} decode threads")
        batches = _endless(data)
        _warm_up(data, batches, options.seconds)
        if data.device.type == "cuda" and settings.get("decode_on", "auto") == "auto":
            _let_auto_choose(data, batches)
        first_epoch = data.epoch == 0

        cuda.synchronize(data.device)
        before = data.stats()
        began = perf_counter()
        for second in progress(range(options.seconds), "Timing", "s"):
            while perf_counter() < began + second + 1:
                next(batches)
        cuda.synchronize(data.device)
        elapsed = perf_counter() - began
        spent = {name: total - before[name] for name, total in data.stats().items()}

    _report(data, spent, elapsed)
    if first_epoch and data.decode_on == "host":
        print("This was within the first epoch. If it built seek indexes, later ones are faster.")


def _warm_up(data: gpuaug.Dataset, batches: Iterator[gpuaug.Batch], seconds: int) -> None:
    """Load one epoch, or for `seconds` after the first batch, which may wait for compilers."""
    deadline = None
    for _ in progress(range(len(data)), "Warming up", "batch"):
        next(batches)
        if deadline is None:
            deadline = perf_counter() + seconds
        elif perf_counter() > deadline:
            break


def _let_auto_choose(data: gpuaug.Dataset, batches: Iterator[gpuaug.Batch]) -> None:
    """Load until decode_on="auto" has kept to one place for long enough to have chosen."""
    place, since = data.decode_on, perf_counter()
    while perf_counter() < since + _CHOOSING_SECONDS:
        next(batches)
        if data.decode_on != place:
            place, since = data.decode_on, perf_counter()


def _report(data: gpuaug.Dataset, spent: dict[str, Any], elapsed: float) -> None:
    """Print the rates. `spent` is what `data.stats()` gained in `elapsed` seconds."""
    samples = max(spent["samples"], 1)
    read = 1e3 * spent["read_seconds"] / samples
    decode = 1e3 * spent["decode_seconds"] / samples
    copy = 1e3 * spent["copy_seconds"] / samples
    last = "stage" if data.backend == "triton" else "resize"
    print(f"Throughput  {spent['samples'] / elapsed:,.0f} images/s over {elapsed:.1f} s")
    print(f"Per image   read {read:.2f}, decode {decode:.2f}, {last} {copy:.2f} ms of a thread")
    print(
        f"Decodes     {spent['seek_decodes']:,} from seek points, "
        f"{spent['ordinary_decodes']:,} ordinary, {spent['cache_hits']:,} from the cache"
    )
    if data.decode_on == "device" or spent["device_batches"]:
        print(
            f"On device   {spent['device_decodes']:,} of those from seek points, and "
            f"{spent['handed_back']:,} handed back to the host"
        )
    print(f"Decoding    on the {data.decode_on}")


def _endless(data: gpuaug.Dataset) -> Iterator[gpuaug.Batch]:
    while True:
        yield from data
