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
from typing import BinaryIO, NamedTuple, cast

from gpuaug.cli import options as shared
from gpuaug.cli import seek
from gpuaug.core.errors import Error, Fault, SettingsError
from gpuaug.core.progress import progress
from gpuaug.core.system import cache, machine
from gpuaug.core.values.record import VIDEO_EXTENSIONS, kind
from gpuaug.feeds.buckets import headers
from gpuaug.samples.members import Members
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.photo_sizes import PhotoSizes
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards import manifest
from gpuaug.sources.shards.base import Place, Shard, TarRecord
from gpuaug.sources.shards.catalog import open_manifest, shard_names
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.local_shard import OpenFiles
from gpuaug.sources.shards.manifest import SUFFIX, Manifest, ManifestRow, usual_name
from gpuaug.sources.shards.paths import locate
from gpuaug.sources.shards.pool import log_ignored, places_of
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.settings import Storage

_Unsized = list[tuple[str, list[str]]]  # Samples without a size: a key, and a Fault's arguments.


class _Described(NamedTuple):
    row: ManifestRow
    stored: bytes  # Its saved index.
    sizes: bytes  # Its saved PhotoSizes, with --sizes.
    unsized: _Unsized


_Measure = Callable[[BinaryIO, Index], tuple[bytes, _Unsized]]


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_paths(parser)
    add = parser.add_argument
    about = f"a folder or a {SUFFIX} file, local or remote (default: beside the shards)"
    add("-o", "--output", help=about)
    add("--workers", type=shared.positive, help="processes or threads (default: the usable cores)")
    add("--seek", action="store_true", help="build seek indexes; a manifest only with --output")
    add("--sizes", action="store_true", help="put the photos' sizes in the manifest, for Bucketed")
    about = "for --seek and --sizes: the member with the image (default: found)"
    add("--image", metavar="EXT", help=about)
    add("--cache-dir", type=Path, help="as the Dataset's cache_dir")
    shared.add_on_error(parser)


def run(options: argparse.Namespace) -> None:
    cache_dir = cache.folder(options.cache_dir)
    workers = options.workers or machine.threads()
    if options.output or options.sizes or not options.seek:
        chosen = str(options.output or "")
        sizes = partial(_sizes, options.image) if options.sizes else None
        print(write_manifest(options.shards, chosen, cache_dir, options.on_error, workers, sizes))
    if options.seek:
        print(seek.build(options.shards, cache_dir, options.image, options.on_error, workers))


def write_manifest(
    given: list[str],
    chosen: str,
    cache_dir: Path,
    on_error: str,
    workers: int,
    measure: _Measure | None = None,
) -> str:
    """Index the shards into a manifest, and return a summary. `chosen` is --output, or empty."""
    reading = Reading(cache_dir=cache_dir, seek_index=False)
    network = reading.storage.network
    output, shards, names = _plan(locate(given, reading.storage), chosen, reading.storage)
    place = places_of(shards, reading, OpenFiles())[0]  # The plan has them all in one.
    counts = []
    sizes: list[bytes] = []
    unsized = []

    def rows(scans: Iterator[_Described]) -> Iterator[tuple[ManifestRow, bytes]]:
        shown = progress(scans, "Indexing", "shard", len(shards))
        for shard, name, found in zip(shards, names, shown, strict=True):
            shared.judge_damage(found.row.fault, urls.shown(shard), on_error)
            for key, fault in found.unsized:
                shared.judge_damage(fault, urls.shown(shard), on_error, key)
            counts.append(found.row.samples)
            unsized.append(len(found.unsized))
            if measure:
                sizes.append(found.sizes)
            yield found.row._replace(name=name), found.stored

    # Scanning files keeps a core busy, whereas downloads mostly wait.
    mapping = partial(_in_processes, workers) if place.has_files else place.mapping
    describe = partial(_describe, place, measure)
    with mapping(describe, shards) as scans, _writing(output, network) as file:
        manifest.write(file, rows(scans), sizes)
    sized = f", and the sizes of {sum(counts) - sum(unsized):,}" if measure else ""
    return f"Wrote {urls.shown(output)}: {sum(counts):,} samples in {len(shards):,} shards{sized}"


def _describe(place: Place, measure: _Measure | None, shard: str) -> _Described:
    with place.whole(shard) as (plain, index):
        log_ignored({urls.shown(shard): index.summary})
        sizes = measure(plain, index) if measure else (b"", [])
        return _Described(*manifest.describe(plain, index), *sizes)


def _sizes(image: str | None, plain: BinaryIO, index: Index) -> tuple[bytes, _Unsized]:
    """The last two fields of a _Described."""
    of_images, of_videos = (Members(image, None, (), videos) for videos in (False, True))
    shard = cast("Shard", _OpenTar(plain))
    sizes = PhotoSizes.unknown(index.summary.count)
    unsized = []
    for number in range(index.summary.count):
        record = TarRecord(shard, index.sample(number), None)
        has_video = not VIDEO_EXTENSIONS.isdisjoint(map(kind, record))
        try:
            headers.measure(record, of_videos if has_video else of_images, sizes, number)
        except Fault as fault:
            unsized.append((record.key, [fault.problem, fault.advice]))
    return sizes.dump(), unsized


class _OpenTar:
    """As much of a Shard as a record needs to read its members."""

    name = ""
    limit = MAX_MEMBER_BYTES

    def __init__(self, plain: BinaryIO) -> None:
        self._plain = plain

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._plain.fileno(), end - start, start)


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
    """End this worker when its parent is killed, or it would wait for work for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def _writing(output: str, network: Network) -> Iterator[BinaryIO]:
    """The file for a manifest, which others see whole or not at all."""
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


class _ManifestPlan(NamedTuple):
    output: str  # An absolute path or a URL.
    shards: list[str]  # Where they are read from.
    names: list[str]  # What the manifest calls them.


def _plan(shards: list[str], chosen: str, storage: Storage) -> _ManifestPlan:
    """Decide where the manifest goes, and what it calls each shard.

    `chosen` is --output: a file, a folder or empty. Only a named file may lose shards.
    """
    if any(urls.split(shard).name.endswith(SUFFIX) for shard in shards):
        raise SettingsError(f"Name the shards to index, and not a {SUFFIX} file.")
    if all(urls.scheme(shard) for shard in shards):
        return _for_urls(shards, chosen, storage)
    if urls.scheme(chosen) or any(map(urls.is_remote, shards)):
        raise SettingsError(
            "A manifest is for local shards and a local --output, or for URLs alone. It cannot "
            "name a command or standard input."
        )
    return _for_files([Path(os.path.normpath(shard)) for shard in shards], chosen)


def _for_files(shards: list[Path], chosen: str) -> _ManifestPlan:
    output = Path(chosen or os.path.commonpath([shard.parent for shard in shards]))
    if not chosen or output.suffix != SUFFIX:
        if chosen and output.suffix and not output.is_dir():
            raise SettingsError(f"--output must be a folder or end in {SUFFIX}, not {output}.")
        output /= usual_name(shard.name for shard in shards)
    output = Path(os.path.normpath(output.absolute()))
    folder = output.parent
    if not chosen.endswith(SUFFIX):
        try:
            covered = {folder / name for name in Manifest(output).names}
        except Error:  # There is none, or none worth keeping.
            covered = set()
        if lost := min(filter(Path.exists, covered.difference(shards)), default=None):
            raise _would_drop(str(output), lost.name)
    names = [s.relative_to(folder) if s.is_relative_to(folder) else s for s in shards]
    return _ManifestPlan(str(output), list(map(str, shards)), list(map(str, names)))


def _for_urls(shards: list[str], chosen: str, storage: Storage) -> _ManifestPlan:
    usual = usual_name(urls.split(shard).name for shard in shards)
    if chosen:
        output = chosen if chosen.endswith(SUFFIX) else urls.within(chosen, usual)
    elif len({urls.split(shard).folder for shard in shards}) == 1:
        output = urls.beside(shards[0], usual)
    else:
        raise SettingsError("The shards are in several folders. Pass --output.")
    if urls.is_http(output):
        raise SettingsError("Cannot write to an HTTP server. Pass a local --output.")
    if not urls.scheme(output):
        output = str(Path(output).absolute())
    storage.network.check_scheme(output)
    names = [_url_in_manifest(shard, output) for shard in shards]
    if not chosen.endswith(SUFFIX):
        try:
            covered = set(shard_names(open_manifest(output, storage)))
        except Error:  # There is none, or none worth keeping.
            covered = set()
        if lost := covered.difference(shards):
            raise _would_drop(urls.shown(output), urls.shown(min(lost)))
    return _ManifestPlan(output, shards, names)


def _url_in_manifest(shard: str, output: str) -> str:
    folder = urls.split(output).folder
    if shard.startswith(folder):
        return shard.removeprefix(folder)
    if urls.hide(shard) != shard:
        raise SettingsError(
            f"{urls.shown(shard)}: the manifest would hold this URL's credentials. Index a copy of "
            "the shards, and put the manifest beside them."
        )
    return shard


def _would_drop(manifest: str, shard: str) -> SettingsError:
    return SettingsError(
        f"{manifest} also covers {shard}, which would be dropped. Name all its shards, or pass "
        f"--output FILE{SUFFIX}."
    )
