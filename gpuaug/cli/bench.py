"""Measure how fast shards turn into batches with masks."""

import argparse
from collections.abc import Iterator
from time import perf_counter

import torch

import gpuaug
from gpuaug.cli import options as shared
from gpuaug.core import cuda
from gpuaug.core.progress import progress
from gpuaug.pipeline import device_decoding

_WAYS = "seek_decodes", "ordinary_decodes", "cache_hits"


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_shards(parser)
    add_timing(parser, seconds=10)
    add = parser.add_argument
    add("--decode", choices=("exact", "scaled"), default="exact")
    about = "where JPEGs are decoded (default: auto, which is the host)"
    add("--decode-on", choices=device_decoding.CHOICES, default="auto", help=about)
    add("--decoded-cache-size", default=0, metavar="SIZE", help="such as 8GB (default: none)")
    shared.add_loader(parser)
    shared.add_on_error(parser)


def add_timing(parser: argparse.ArgumentParser, seconds: int) -> None:
    add = parser.add_argument
    add("--batch-size", type=shared.positive, default=64, help="(default: 64)")
    add("--seconds", type=shared.positive, default=seconds, help=f"to time (default: {seconds})")
    add("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")


def run(options: argparse.Namespace) -> None:
    # `demo` comes here too, without these options.
    names = "decode", "decode_on", "decoded_cache_size"
    settings = {name: value for name, value in vars(options).items() if name in names}
    dtype = getattr(torch, options.dtype)
    with shared.dataset(options, options.batch_size, dtype=dtype, **settings) as data:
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
    cut, ordinary, cached = (spent[way] for way in _WAYS)
    print(f"Throughput  {spent['samples'] / elapsed:,.0f} images/s over {elapsed:.1f} s")
    print(f"Per image   read {read:.2f}, decode {decode:.2f}, {last} {copy:.2f} ms of a thread")
    print(f"Decodes     {cut:,} by seek index, {ordinary:,} ordinary, {cached:,} from the cache")
    if data.decode_on == "device":
        print(f"On device   {spent['device_decodes']:,} of those by seek index")
    if first_epoch:
        print("This was within the first epoch. If it built seek indexes, later ones are faster.")


def _endless(data: gpuaug.Dataset) -> Iterator[gpuaug.Batch]:
    while True:
        yield from data
