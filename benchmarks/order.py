"""Time the order alone at scale, and show how well each shuffle mixes class-sorted shards.

    python -m benchmarks.order

The scale test writes a manifest for shards that do not exist, which also shows that none is opened.
"""

import json
import multiprocessing
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import webdataset as wds

import gpuaug
from gpuaug.order.base import BUFFER, Shuffling
from gpuaug.order.laps import Laps
from gpuaug.sources.shards import manifest

SHARDS, PER_SHARD, RANKS = 100_000, 10_000, 1024
SHUFFLES = "window", "global"


def write_manifest(path: Path, shards: int = SHARDS) -> None:
    entries = (
        (manifest.ManifestRow(f"train-{i:06d}.tar", 2**30, PER_SHARD, f"{i:016x}", i, None, 0), b"")
        for i in range(shards)
    )
    with path.open("wb") as file:
        manifest.write(file, entries)


def memory(name: str) -> float:
    """In MB, on Linux: VmRSS is the present and VmHWM the peak."""
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def first_step(data: gpuaug.Dataset) -> None:
    """Look up the next batch's sample numbers, and read nothing."""
    with data._feed.open(data._cursor, threads=1) as current:
        assert len(set(next(current.start()).numbers)) == data.batch_size


def print_rows(row: Callable[..., str], shards: int, cases: Iterable[tuple[Any, ...]]) -> None:
    """Each row has a new process, since a peak never falls. `row` takes a manifest and a case."""
    spawned = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, spawned.Pool(1, maxtasksperchild=1) as pool:
        path = Path(folder, "train.gpuaug")
        write_manifest(path, shards)
        for case in cases:
            print(pool.apply(row, (path, *case)))


def start(path: Path, shuffle: str, resume: bool) -> str:
    """From the constructor to the first step's sample numbers, in a process that has just begun."""
    before, began = memory("VmRSS"), time.perf_counter()
    data = gpuaug.Dataset(path, 64, shuffle=shuffle, rank=RANKS - 1, world_size=RANKS)
    if resume:
        place = {"epoch": 3, "step": 14_000, "position": 14_000 * 64 * RANKS}
        data.load_state_dict(data.state_dict() | place)
    first_step(data)
    seconds = time.perf_counter() - began
    megabytes = memory("VmHWM") - before
    state = len(json.dumps(data.state_dict()))
    what = "Resume" if resume else "Start"
    return f'| {what}, `"{shuffle}"` | {seconds:.2f} | {megabytes:.0f} | {state} |'


def scale() -> None:
    print(f"{SHARDS * PER_SHARD:,} samples in {SHARDS:,} shards on {RANKS:,} ranks\n")
    print("| | Seconds | MB beyond the imports | Bytes of state |\n|---|---|---|---|")
    print_rows(start, SHARDS, product(SHUFFLES, (False, True)))


BUCKETED_SHARDS, BUCKETED_RANKS = 10_000, 64


def start_buckets(path: Path, shuffle: str) -> str:
    """From given sizes to the sample numbers of a step in mid-epoch."""
    rng = np.random.default_rng(0)
    heights = rng.integers(400, 3000, 100 * PER_SHARD)
    widths = heights * np.exp(rng.normal(0.1, 0.3, len(heights)))
    sizes = np.tile(
        np.column_stack([heights, widths]).astype(np.int32), (BUCKETED_SHARDS // 100, 1)
    )
    before, began = memory("VmRSS"), time.process_time()
    source = gpuaug.Bucketed(path, gpuaug.aspect_buckets(1024), sizes)
    place = {"rank": 0, "world_size": BUCKETED_RANKS, "start_offset": len(sizes) // 2}
    data = gpuaug.Dataset(source, 8, transform=[gpuaug.CropToBucket()], shuffle=shuffle, **place)
    state = len(json.dumps(data.state_dict()))
    first_step(data)
    seconds = time.process_time() - began
    return f'| `"{shuffle}"` | {seconds:.2f} | {memory("VmHWM") - before:.0f} | {state} |'


def buckets() -> None:
    print(f"\n{BUCKETED_SHARDS * PER_SHARD:,} samples in buckets, on {BUCKETED_RANKS} ranks\n")
    print("| | CPU seconds | MB beyond the sizes | Bytes of state |\n|---|---|---|---|")
    print_rows(start_buckets, BUCKETED_SHARDS, product(SHUFFLES))


# Like ImageNet packed folder by folder.
CLASSES, PER_CLASS, SORTED_SHARDS, BATCH, STEPS = 1000, 1280, 128, 256, 400
SAMPLES = CLASSES * PER_CLASS


def ours(kind: str | bool, buffer: int = BUFFER) -> Iterator[list[int]]:
    order = Laps([SAMPLES // SORTED_SHARDS] * SORTED_SHARDS, Shuffling(kind, 0, buffer), 0, BATCH)
    return (order.samples(range(at, at + BATCH)) for at in range(0, SAMPLES, BATCH))


def theirs(buffer: int, workers: int = 8) -> Iterator[list[int]]:
    """Shuffled shards, dealt to DataLoader workers that each have a buffer and take turns."""
    shards = np.random.default_rng(0).permutation(np.arange(SAMPLES).reshape(SORTED_SHARDS, -1))
    streams = [
        wds.shuffle(buffer, initial=buffer, rng=random.Random(i))(iter(shards[i::workers].flat))
        for i in range(workers)
    ]
    while True:
        for stream in streams:
            yield list(islice(stream, BATCH))


def mixing(name: str, batches: Iterable[list[int]]) -> None:
    classes = np.array(list(islice(batches, STEPS))) // PER_CLASS
    one, fifty = (np.mean([len(set(g)) for g in classes.reshape(-1, n * BATCH)]) for n in (1, 50))
    print(f"| {name} | {one:.0f} | {fifty:.0f} |")


def main() -> None:
    scale()
    buckets()
    print(f"\n{CLASSES:,} classes of {PER_CLASS:,}, sorted, in {SORTED_SHARDS} shards\n")
    print(f"| Shuffle | Classes in a batch of {BATCH} | In 50 batches |\n|---|---|---|")
    mixing('`"global"`', ours("global"))
    mixing(f'`"window"`, buffer {BUFFER:,}', ours("window"))
    mixing(f'`"window"`, buffer {20 * BUFFER:,}', ours("window", 20 * BUFFER))
    for buffer in 1000, 10_000:
        mixing(f"webdataset, 8 workers with a buffer of {buffer:,} each", theirs(buffer))
    mixing("`False`", ours(False))


if __name__ == "__main__":
    main()
