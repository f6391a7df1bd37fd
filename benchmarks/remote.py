"""Shards behind a server that adds 30 ms to every request, against the same shards on disk.

The server is another process on this machine, so its work is charged to the remote side. Each epoch
is timed whole, with the wait for its first batch. A second server with no delay tells the cost of
the latency from that of moving the bytes. Exits with 1 if a target is missed.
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
from functools import partial
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gpuaug
from benchmarks import timing
from benchmarks.contenders import SIZE
from gpuaug.cli import main as command
from tests.support.remote import cached_bytes
from tests.support.server import Server

DELAY = 0.03
MIN_SPEED = 0.9
MAX_FETCHED = 1.2
RANKS = 3, 8, 24
SHARD_SAMPLES = 1000  # As gpuaug pack writes them.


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


def epoch_rate(data: gpuaug.Dataset) -> float:
    began = time.perf_counter()
    return sum(len(batch.labels) for batch in data) / (time.perf_counter() - began)


def speeds(sources: dict[str, str], options: Any) -> list[bool]:
    rates: dict[tuple[str, int], list[float]] = {}

    def two_epochs(place: str) -> float:
        with tempfile.TemporaryDirectory() as cache:
            data = dataset(sources[place], options.batch_size, cache, threads=options.threads)
            for epoch in range(2):
                rates.setdefault((place, epoch), []).append(epoch_rate(data))
        return 0

    timing.take_turns({place: partial(two_epochs, place) for place in sources}, options.rounds)
    print("| Epoch | Disk, images/s | HTTP, images/s | To disk | Range | To no delay | Range |")
    print("|---" * 7 + "|")
    met = []
    for epoch, name in enumerate(["First, with an empty cache", "Second"]):
        disk = rates["disk", epoch]
        http = rates["http", epoch]
        medians = f"{statistics.median(disk):,.0f} | {statistics.median(http):,.0f}"
        ratios = timing.ratio(http, disk), timing.ratio(http, rates["prompt", epoch])
        print(f"| {name} | {medians} | {' | '.join(ratios)} |")
        met.append(statistics.median(a / b for a, b in zip(http, disk, strict=True)) >= MIN_SPEED)
    return met


def fetched(url: str, pipe: Connection, size: int, batch_size: int) -> list[bool]:
    """Each rank has a cache of its own, as on a machine of its own. They need not decode."""
    print("\n| Ranks | Fetched, of the shards' bytes | Requests |\n|---|---|---|")
    met = []
    for ranks in RANKS:
        traffic(pipe)
        for rank in range(ranks):
            with tempfile.TemporaryDirectory() as cache:
                place = {"rank": rank, "world_size": ranks, "cache_dir": cache}
                epoch_rate(gpuaug.Dataset(url, batch_size, image=False, **place))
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
            rate = epoch_rate(data)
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
        with serving(folder, DELAY) as (host, pipe), serving(folder, 0) as (prompt, _):
            url = f"{host}/train.gpuaug"
            with tempfile.TemporaryDirectory() as cache:  # Compiles, and imports.
                next(iter(dataset(url, options.batch_size, cache)))
            places = {"disk": folder, "http": host, "prompt": prompt}
            met = speeds({name: f"{at}/train.gpuaug" for name, at in places.items()}, options)
            met += fetched(url, pipe, size, options.batch_size)
            met += bounded(url, pipe, size, options)
    if not all(met):
        sys.exit(f"A target is missed: {MIN_SPEED}x the speed, {MAX_FETCHED}x the bytes, the size.")


if __name__ == "__main__":
    main()
