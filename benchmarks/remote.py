"""Shards behind a server that adds 30 ms to every request, against the same shards on disk.

The server is another process on the same cores, so the target is for the loader's own CPU time.
Each epoch is timed whole, with the wait for its first batch. A new process verifies what it finds
in the cache, which is timed apart. Exits with 1 if a target is missed.
"""

import contextlib
import io
import multiprocessing
import os
import statistics
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import gpuaug
from benchmarks import timing
from benchmarks.contenders import SIZE
from gpuaug.cli import main as command
from tests.support.remote import cached_bytes
from tests.support.server import Server

DELAY = 0.03
MAX_CPU = 1.15  # Of a first epoch over HTTP, to one from disk.
MAX_FETCHED = 1.2
RANKS = 3, 8, 24
SHARD_SAMPLES = 1000  # As gpuaug pack writes them.
EPOCHS = "First, with an empty cache", "Second", "In a new process, with a full cache", "Its second"


def repack(paths: list[str], folder: Path, shards: int) -> None:
    """Shards of the usual size, from these photos over and over."""
    photos = gpuaug.Dataset(paths, 1, image=False, fields=("jpg", "cls"), shuffle=False)
    samples = cycle([(b.fields["jpg"][0], b"%d" % b.fields["cls"][0]) for b in photos])
    for shard in range(shards):
        with tarfile.open(folder / f"train-{shard:04d}.tar", "w") as archive:
            for key in range(shard * SHARD_SAMPLES, (shard + 1) * SHARD_SAMPLES):
                for name, data in zip(("jpg", "cls"), next(samples), strict=True):
                    member = tarfile.TarInfo(f"{key:07d}.{name}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def _serve(folder: Path, delay: float, pipe: Connection) -> None:
    with Server(folder, delay=delay) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send((server.sent, len(server.requests)))
            server.reset()


@contextlib.contextmanager
def serving(folder: Path, delay: float) -> Iterator[tuple[str, Connection]]:
    ours, theirs = multiprocessing.Pipe()
    fork = multiprocessing.get_context("fork")
    process = fork.Process(target=_serve, args=(folder, delay, theirs))
    process.start()
    try:
        yield ours.recv(), ours
    finally:
        ours.send(False)
        process.join()


def traffic(pipe: Connection) -> tuple[int, int]:
    """The bytes and the requests since the last call."""
    pipe.send(True)
    return pipe.recv()


def dataset(source: str, batch_size: int, cache: str, **settings: Any) -> gpuaug.Dataset:
    transform = [gpuaug.RandomResizedCrop(SIZE), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
    return gpuaug.Dataset(source, batch_size, transform=transform, cache_dir=cache, **settings)


class Cost(NamedTuple):
    """Of an epoch, in microseconds an image."""

    cpu: float  # Of all of this process's threads, in the kernel too.
    wall: float


def epoch_cost(data: gpuaug.Dataset) -> Cost:
    cpu = time.process_time()
    wall = time.perf_counter()
    millions = sum(len(batch.labels) for batch in data) / 1e6
    return Cost((time.process_time() - cpu) / millions, (time.perf_counter() - wall) / millions)


def two_epochs(sources: dict[str, str], caches: str, options: Any) -> dict[str, list[Cost]]:
    costs = {}
    for place, source in sources.items():
        with tempfile.TemporaryDirectory() as cache:  # Compiles, and imports.
            next(iter(dataset(source, options.batch_size, cache)))
        data = dataset(source, options.batch_size, f"{caches}/{place}", threads=options.threads)
        costs[place] = [epoch_cost(data), epoch_cost(data)]
    return costs


def one_round(sources: dict[str, str], options: Any) -> dict[str, list[Cost]]:
    """Each place's cost for each of EPOCHS."""
    with tempfile.TemporaryDirectory() as caches:
        here = two_epochs(sources, caches, options)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            there = process.submit(two_epochs, sources, caches, options).result()
    return {place: here[place] + there[place] for place in sources}


def costs(sources: dict[str, str], options: Any) -> list[bool]:
    rounds = [one_round(sources, options) for _ in range(options.rounds)]
    print("| Epoch | Disk, CPU µs an image | HTTP | To disk | Range | Wall time, to disk | Range |")
    print("|---" * 7 + "|")
    for epoch, name in enumerate(EPOCHS):
        disk_cpu, disk_wall = zip(*(each["disk"][epoch] for each in rounds), strict=True)
        http_cpu, http_wall = zip(*(each["http"][epoch] for each in rounds), strict=True)
        medians = f"{statistics.median(disk_cpu):,.0f} | {statistics.median(http_cpu):,.0f}"
        ratios = timing.ratio(http_cpu, disk_cpu), timing.ratio(http_wall, disk_wall)
        print(f"| {name} | {medians} | {' | '.join(ratios)} |")
    checking = [each["http"][2].cpu - each["http"][3].cpu for each in rounds]
    print(
        f"\nVerifying the cache, as the new process's first epoch less its second: "
        f"{statistics.median(checking):,.0f} µs an image "
        f"({min(checking):,.0f} to {max(checking):,.0f})."
    )
    first = statistics.median(each["http"][0].cpu / each["disk"][0].cpu for each in rounds)
    return [first <= MAX_CPU]


def fetched(url: str, pipe: Connection, size: int, batch_size: int) -> list[bool]:
    """Each rank has a cache of its own, as on a machine of its own. They need not decode."""
    print("\n| Ranks | Fetched, of the shards' bytes | Requests |\n|---|---|---|")
    met = []
    for ranks in RANKS:
        traffic(pipe)
        for rank in range(ranks):
            with tempfile.TemporaryDirectory() as cache:
                place = {"rank": rank, "world_size": ranks, "cache_dir": cache}
                epoch_cost(gpuaug.Dataset(url, batch_size, image=False, **place))
        sent, requests = traffic(pipe)
        print(f"| {ranks} | {sent / size:.3f}x | {requests:,} |")
        met.append(sent <= MAX_FETCHED * size)
    return met


def bounded(url: str, pipe: Connection, size: int, options: Any) -> list[bool]:
    limit = size // 4
    sizes = [0]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            sizes.append(cached_bytes(cache))

    traffic(pipe)
    with tempfile.TemporaryDirectory() as cache:
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            data = dataset(
                url, options.batch_size, cache, cache_size=limit, threads=options.threads
            )
            rate = 1e6 / epoch_cost(data).wall
        finally:
            done.set()
            watcher.join()
    sent, requests = traffic(pipe)
    print(
        f"\nWith cache_size={limit:,}, a quarter of the data: at most {max(sizes):,} bytes cached, "
        f"{sent / size:.3f}x fetched in {requests:,} requests, {rate:,.0f} images/s while watched."
    )
    return [max(sizes) <= limit, sent <= MAX_FETCHED * size]


def main() -> None:
    parser = timing.parser(__doc__, rounds=5)
    parser.add_argument("--thousands", type=int, default=8, help="of samples in an epoch")
    options = parser.parse_args()
    with timing.shards(options.shards) as paths, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        repack(paths, folder, options.thousands)
        os.sync()  # Or writing them out would be charged to the first rounds.
        size = sum(path.stat().st_size for path in folder.iterdir())
        with tempfile.TemporaryDirectory() as cache:
            command(["index", name, "--cache-dir", cache])
        print(f"{timing.processor()}, {options.threads} threads, {size / 1e6:,.0f} MB\n")
        with serving(folder, DELAY) as (host, pipe):
            url = f"{host}/train.gpuaug"
            met = costs({"disk": f"{folder}/train.gpuaug", "http": url}, options)
            met += fetched(url, pipe, size, options.batch_size)
            met += bounded(url, pipe, size, options)
    if not all(met):
        sys.exit(
            f"A target is missed: {MAX_CPU}x the CPU time, {MAX_FETCHED}x the bytes, the size."
        )


if __name__ == "__main__":
    main()
