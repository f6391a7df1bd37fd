"""Write a manifest, so that a job starts without scanning, or build seek indexes ahead of it."""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gpuaug.cli import options as shared
from gpuaug.cli import seek
from gpuaug.cli.manifest_plan import plan_manifest
from gpuaug.core.errors import Error
from gpuaug.core.progress import progress
from gpuaug.core.system import cache, machine
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards import manifest
from gpuaug.sources.shards.base import Place
from gpuaug.sources.shards.census import warn_of_ignored
from gpuaug.sources.shards.local.open_files import OpenFiles
from gpuaug.sources.shards.manifest import SUFFIX, ManifestRow
from gpuaug.sources.shards.paths import locate
from gpuaug.sources.shards.pool import places_of
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network

_Described = tuple[ManifestRow, bytes]  # A shard, and its saved index.


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_paths(parser)
    add = parser.add_argument
    about = f"a folder or a {SUFFIX} file, local or remote (default: beside the shards)"
    add("-o", "--output", help=about)
    add("--workers", type=shared.positive, help="processes or threads (default: the usable cores)")
    add("--seek", action="store_true", help="build seek indexes; a manifest only with --output")
    add("--image", metavar="EXT", help="for --seek: the member with the image (default: found)")
    add("--cache-dir", type=Path, help="as the Dataset's cache_dir")
    shared.add_on_error(parser)


def run(options: argparse.Namespace) -> None:
    cache_dir = cache.folder(options.cache_dir)
    workers = options.workers or machine.threads()
    if options.output or not options.seek:
        chosen = str(options.output or "")
        print(write_manifest(options.shards, chosen, cache_dir, options.on_error, workers))
    if options.seek:
        print(seek.build(options.shards, cache_dir, options.image, options.on_error, workers))


def write_manifest(
    given: list[str], chosen: str, cache_dir: Path, on_error: str, workers: int
) -> str:
    """`chosen` is --output, or empty. Returns a summary."""
    reading = Reading(cache_dir=cache_dir, seek_index=False)
    network = reading.storage.network
    output, shards, names = plan_manifest(locate(given, reading.storage), chosen, network)
    place = places_of(shards, reading, OpenFiles())[0]  # The plan has them all in one.
    counts = []

    def rows(scans: Iterator[_Described]) -> Iterator[_Described]:
        shown = progress(scans, "Indexing", "shard", len(shards))
        for shard, name, (row, stored) in zip(shards, names, shown, strict=True):
            shared.judge_damage(row.fault, urls.shown(shard), on_error)
            counts.append(row.samples)
            yield row._replace(name=name), stored

    # Scanning files keeps a core busy, whereas downloads mostly wait.
    mapping = partial(_in_processes, workers) if place.has_files else place.mapping
    with mapping(partial(_describe, place), shards) as scans, _writing(output, network) as file:
        manifest.write(file, rows(scans))
    return f"Wrote {urls.shown(output)}: {sum(counts):,} samples in {len(shards):,} shards"


def _describe(place: Place, shard: str) -> _Described:
    with place.whole(shard) as (plain, index):
        warn_of_ignored({urls.shown(shard): index.summary})
        return manifest.describe(plain, index)


@contextmanager
def _in_processes(
    workers: int, work: Callable[[str], _Described], shards: list[str]
) -> Iterator[Iterator[_Described]]:
    pool = ProcessPoolExecutor(
        max_workers=min(workers, len(shards)),
        # Forked workers need not import torch again.
        mp_context=multiprocessing.get_context("fork" if sys.platform == "linux" else None),
        initializer=_start_worker,
    )
    # A scheduler's SIGTERM must clean up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield pool.map(work, shards)
    except BrokenExecutor as error:
        raise Error("A worker was killed, as when memory runs out. Try fewer --workers.") from error
    finally:
        pool.shutdown(cancel_futures=True)
        signal.signal(signal.SIGTERM, before)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is left to the parent.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A parent that is killed cannot stop its workers, which would wait for work for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def _writing(output: str, network: Network) -> Iterator[BinaryIO]:
    """Others see the manifest whole or not at all."""
    if urls.is_remote(output):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "manifest")
            with path.open("wb") as file:
                yield file
            network.put(path, output)
        return
    try:
        with cache.writing(Path(output)) as file:
            yield file
    except OSError as error:
        raise Error(f"Cannot write {output} ({error.strerror}). Pass --output.") from error
