"""Write a manifest, so that a job starts without scanning, or build seek indexes ahead of it."""

import argparse
import io
import multiprocessing
import os
import re
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import gpuaug
from gpuaug import cache, machine
from gpuaug.cli import options as shared
from gpuaug.cli import seek
from gpuaug.errors import Fault
from gpuaug.progress import progress
from gpuaug.sources import manifest
from gpuaug.sources.manifest import SUFFIX, Entry
from gpuaug.sources.paths import find_shards
from gpuaug.sources.shard import Shard
from gpuaug.sources.shards import warn_of_ignored


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_paths(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        help=f"a folder or a {SUFFIX} file (default: beside the shards)",
    )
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
    shards = [Path(os.path.normpath(path)) for path in find_shards(options.shards)]
    output = _output(shards, options.output)
    if options.output is None or options.output.suffix != SUFFIX:
        _check_replaces_nothing(output, shards)
    counts = []

    def entries(pool: ProcessPoolExecutor) -> Iterator[tuple[Entry, bytes]]:
        scans = progress(
            pool.map(partial(_scan, cache_dir), shards), "Indexing", "shard", len(shards)
        )
        for shard, (entry, stored) in zip(shards, scans, strict=True):
            if entry.fault:
                error = Fault(*entry.fault).at(str(shard))
                if options.on_error == "raise":
                    raise error
                print(f"Damaged: {error.problem}", file=sys.stderr)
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
    """Named after the shards, so that train and val in one folder each get their own."""
    if any(shard.suffix == SUFFIX for shard in shards):
        raise gpuaug.SettingsError(f"Name the shards to index, and not a {SUFFIX} file.")
    if chosen and chosen.suffix == SUFFIX:
        return Path(os.path.normpath(chosen.absolute()))
    if chosen and chosen.suffix and not chosen.is_dir():
        raise gpuaug.SettingsError(f"--output must be a folder or end in {SUFFIX}, not {chosen}.")
    folder = chosen or os.path.commonpath([shard.parent for shard in shards])
    prefix = os.path.commonprefix([shard.name.partition(".")[0] for shard in shards])  # noqa: RUF071
    name = re.sub(r"[-_ ]*\d*$", "", prefix) or "shards"
    return Path(os.path.normpath(Path(folder, name + SUFFIX).absolute()))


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
        spots = manifest.spots(plain, found)
    except OSError as error:
        raise gpuaug.Error(f"{path}: cannot be read ({error.strerror}).") from None
    warn_of_ignored({str(path): found.summary})
    summary, stored = found.summary, io.BytesIO()
    found.save(stored)
    entry = Entry("", summary.stamp[0], summary.count, summary.digest, spots, summary.fault, 0)
    return entry, stored.getvalue()
