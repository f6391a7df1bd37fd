"""Time the start of a Subset and a Weighted of 100 million samples, and a subset's speed.

python -m benchmarks.selection [--shards DIR] [--threads 2] [--rounds 5] [--samples 100000000]

Exits with 1 if a target is missed. A start lasts from the user's array to the first batch, and its
memory is the peak of what Python and numpy allocate, with that array.
"""

import argparse
import contextlib
import io
import math
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from webdataset import TarWriter

import gpuaug
from benchmarks import timing
from gpuaug import cli

SHARE = 0.3
SHARD_SAMPLES = 10_000
MIN_SPEED = 0.9  # Of the whole set's.


def mask(samples: int) -> np.ndarray:
    percentiles = np.random.default_rng(0).integers(100, size=samples, dtype=np.uint8)
    return percentiles < 100 * SHARE


def weights(samples: int) -> np.ndarray:
    return np.random.default_rng(0).random(samples)


# The wrapper, what makes its array, and the most seconds and megabytes that a start may take.
STARTS = [(gpuaug.Subset, mask, 5, 500), (gpuaug.Weighted, weights, 15, 2000)]


def many_shards(folder: Path, samples: int) -> list[str]:
    """One shard with a manifest, named as often as it takes."""
    path = str(folder / "0.tar")
    with TarWriter(path, encoder=False) as shard:
        for number in range(SHARD_SAMPLES):
            shard.write({"__key__": str(number), "cls": b"1"})
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(["index", str(folder), "--workers", "1"])
    return [path] * (samples // SHARD_SAMPLES)


def first_batch(source: Any) -> None:
    with gpuaug.Dataset(source, 256, image=False, device="cpu", threads=1) as data:
        next(iter(data))
        data.state_dict()


def seconds(source: Callable[[], Any]) -> float:
    began = time.perf_counter()
    first_batch(source())
    return time.perf_counter() - began


def starts_in_time(samples: int) -> bool:
    print(f"| Start with {samples:,} samples | Seconds | Target | MB | Target |")
    print("|---|---|---|---|---|")
    met = True
    with tempfile.TemporaryDirectory() as folder:
        shards = many_shards(Path(folder), samples)
        first_batch(shards[:1])  # This loads the machine code.
        print(f"| The whole set | {seconds(lambda: shards):.2f} | | | |", flush=True)
        for wrapper, make_array, max_seconds, max_megabytes in STARTS:
            array = make_array(len(shards) * SHARD_SAMPLES)
            took = seconds(partial(wrapper, shards, array))
            tracemalloc.start()
            first_batch(wrapper(shards, array))
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            megabytes = (peak + array.nbytes) / 1e6
            figures = f"{took:.2f} | {max_seconds} | {megabytes:,.0f} | {max_megabytes:,}"
            print(f"| {wrapper.__name__} | {figures} |", flush=True)
            met &= took < max_seconds and megabytes < max_megabytes
    return met


def keeps_its_speed(options: argparse.Namespace) -> bool:
    device = torch.device("cpu")
    steps = [gpuaug.RandomResizedCrop(224), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
    settings = {"transform": steps, "threads": options.threads, "device": device}

    def rate(source: Any) -> float:
        data = gpuaug.Dataset(source, options.batch_size, steps_per_epoch=math.inf, **settings)
        return timing.rate((batch.images for batch in data), 2, options.batches, device)

    with timing.shards(options.shards) as shards:
        # This also builds the seek indexes.
        samples = sum(len(batch.images) for batch in gpuaug.Dataset(shards, 50, **settings))
        sources = {"Subset of 30%": gpuaug.Subset(shards, mask(samples)), "The whole set": shards}
        measures = {name: partial(rate, source) for name, source in sources.items()}
        rates = timing.take_turns(measures, options.rounds)
    timing.report("images", rates, device, options.threads)
    ratios = [subset / whole for subset, whole in zip(*rates.values(), strict=True)]
    return statistics.median(ratios) >= MIN_SPEED


def main() -> int:
    parser = timing.parser(__doc__, rounds=5)
    parser.add_argument("--samples", type=int, default=100_000_000, help="for the starts")
    options = parser.parse_args()
    met = keeps_its_speed(options)
    print()
    met &= starts_in_time(options.samples)
    print("\nAll targets are met." if met else "\nA target is MISSED.")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
