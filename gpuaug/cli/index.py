"""Write a manifest, so that a job starts without scanning, or build seek indexes ahead of it."""

import argparse
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import gpuaug
from gpuaug.cli import index_remote, seek
from gpuaug.cli import options as shared
from gpuaug.core import cache, machine
from gpuaug.core.progress import progress
from gpuaug.sources.shards import manifest
from gpuaug.sources.shards.manifest import SUFFIX, Entry
from gpuaug.sources.shards.paths import locate
from gpuaug.sources.shards.shard import Shard
from gpuaug.sources.shards.source import warn_of_ignored
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.settings import Storage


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
    folder, workers = cache.folder(options.cache_dir), options.workers or machine.threads()
    if options.output or not options.seek:
        _write_manifest(options, folder, workers)
    if options.seek:
        print(seek.build(options.shards, folder, options.image, options.on_error, workers))


def _write_manifest(options: argparse.Namespace, cache_dir: Path, workers: int) -> None:
    storage = Storage()
    names = locate(options.shards, storage)
    if any(urls.split(name)[1].endswith(SUFFIX) for name in names):
        raise gpuaug.SettingsError(f"Name the shards to index, and not a {SUFFIX} file.")
    chosen = str(options.output or "")
    if urls.scheme(chosen) or any(map(urls.is_remote, names)):
        index_remote.write(names, chosen, cache_dir, storage.network, options.on_error)
        return
    shards = [Path(os.path.normpath(name)) for name in names]
    output = _output(shards, Path(chosen) if chosen else None)
    if not chosen.endswith(SUFFIX):
        _check_replaces_nothing(output, shards)
    counts = []

    def entries(pool: ProcessPoolExecutor) -> Iterator[tuple[Entry, bytes]]:
        scans = progress(
            pool.map(partial(_scan, cache_dir), shards), "Indexing", "shard", len(shards)
        )
        for shard, (entry, stored) in zip(shards, scans, strict=True):
            shared.judge_damage(entry.fault, str(shard), options.on_error)
            counts.append(entry.samples)
            below = shard.is_relative_to(output.parent)
            yield (
                entry._replace(name=str(shard.relative_to(output.parent) if below else shard)),
                stored,
            )

    # Forked workers need not import torch again. Ctrl-C is left to this process.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    workers = min(workers, len(shards))
    pool = ProcessPoolExecutor(workers, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    # A scheduler's SIGTERM must clean up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with cache.writing(output) as file:
            manifest.write(file, entries(pool))
    except OSError as error:
        raise gpuaug.Error(f"Cannot write {output} ({error.strerror}). Pass --output.") from error
    finally:
        pool.shutdown(cancel_futures=True)
        signal.signal(signal.SIGTERM, before)
    print(f"Wrote {output}: {sum(counts):,} samples in {len(shards):,} shards")


def _output(shards: list[Path], chosen: Path | None) -> Path:
    if chosen and chosen.suffix == SUFFIX:
        return Path(os.path.normpath(chosen.absolute()))
    if chosen and chosen.suffix and not chosen.is_dir():
        raise gpuaug.SettingsError(f"--output must be a folder or end in {SUFFIX}, not {chosen}.")
    folder = chosen or os.path.commonpath([shard.parent for shard in shards])
    name = manifest.usual_name(shard.name for shard in shards)
    return Path(os.path.normpath(Path(folder, name).absolute()))


def _check_replaces_nothing(output: Path, shards: list[Path]) -> None:
    try:
        names = manifest.Manifest(output).column("name")
    except gpuaug.Error:  # There is none, or none worth keeping.
        return
    others = {output.parent / name for name in names}.difference(shards)
    if kept := min(filter(Path.exists, others), default=None):
        raise gpuaug.SettingsError(
            f"{output} also covers {kept.name}, which would be dropped. Name all its shards, or "
            f"pass --output FILE{SUFFIX}."
        )


def _scan(cache_dir: Path, path: Path) -> tuple[Entry, bytes]:
    try:
        found, plain = Shard(path, cache_dir).index()
        with plain.open("rb") as file:
            described = manifest.describe(file, found)
    except OSError as error:
        raise gpuaug.Error(f"{path}: cannot be read ({error.strerror}).") from None
    warn_of_ignored({str(path): found.summary})
    return described
