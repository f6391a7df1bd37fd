"""Measure how fast shards turn into batches with masks."""

import argparse
from collections.abc import Iterator
from time import perf_counter

import torch

import gpuaug
from gpuaug import cuda
from gpuaug.cli import options as shared
from gpuaug.progress import progress


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_shards(parser)
    add_timing(parser, seconds=10)
    shared.add_loader(parser)
    shared.add_on_error(parser)


def add_timing(parser: argparse.ArgumentParser, seconds: int) -> None:
    add = parser.add_argument
    add("--batch-size", type=shared.positive, default=64, help="(default: 64)")
    add("--seconds", type=shared.positive, default=seconds, help=f"to time (default: {seconds})")
    add("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")


def run(options: argparse.Namespace) -> None:
    with shared.dataset(options, options.batch_size, dtype=getattr(torch, options.dtype)) as data:
        where = cuda.describe(data.device)
        print(f"Backend     {data.backend} on {where}, {data.threads} decode threads")
        batches = _endless(data)
        for _ in progress(range(len(data)), "Warming up", "batch"):
            next(batches)
            if data.stats()["batches"] == 1:  # Compiling is over.
                deadline = perf_counter() + options.seconds
            elif perf_counter() > deadline:
                break
        first_epoch = data.epoch == 0

        cuda.synchronize(data.device)
        before, began = data.stats(), perf_counter()
        for second in progress(range(options.seconds), "Timing", "s"):
            while perf_counter() < began + second + 1:
                next(batches)
        cuda.synchronize(data.device)
        elapsed = perf_counter() - began
        spent = {name: total - before[name] for name, total in data.stats().items()}

    samples = max(spent["samples"], 1)
    read, decode, copy = (1e3 * spent[f"{s}_seconds"] / samples for s in ("read", "decode", "copy"))
    last = "stage" if data.backend == "triton" else "resize"
    print(f"Throughput  {spent['samples'] / elapsed:,.0f} images/s over {elapsed:.1f} s")
    print(f"Per image   read {read:.2f}, decode {decode:.2f}, {last} {copy:.2f} ms of a thread")
    if first_epoch:
        print("This was within the first epoch. If it built seek indexes, later ones are faster.")


def _endless(data: gpuaug.Dataset) -> Iterator[gpuaug.Batch]:
    while True:
        yield from data
