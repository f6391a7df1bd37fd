"""Finds the sizes of a source's photos: in a manifest, in the cache, or else in their headers.

The cache has a file for each *block*, which is a shard or some consecutive files. Processes that
share the cache take turns at the blocks, so each is read once. An unreadable header is not kept,
but tried again by the next run, since its cause may have been a setting.
"""

import errno
import hashlib
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuaug.core.errors import Error, Fault
from gpuaug.core.progress import progress
from gpuaug.core.system import cache
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.system.locks import turn
from gpuaug.feeds.blends.leaves import Leaf
from gpuaug.feeds.buckets import headers
from gpuaug.feeds.buckets.bucketed import PackedSizes
from gpuaug.order.base import Numbers
from gpuaug.order.selection import count_below
from gpuaug.samples.members import Members
from gpuaug.sources import photo_sizes
from gpuaug.sources.base import blame
from gpuaug.sources.photo_sizes import PhotoSizes
from gpuaug.sources.settings import Reading
from gpuaug.sources.storage import urls

_BLOCK = 4096  # Samples, in a source without shards.
_RUN = 32  # Samples that are fetched together.
_REMOTE_THREADS = 32
_LOCAL_THREADS = 4  # They hide a disk's delays. Parsing holds the GIL.
_PATIENCE_SECONDS = 600  # With another process, after which its block is read here too.
_BROKEN_FROM = 20  # If so many samples of a block fail for a wrong setting, all others would too.
_PASSING = errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM
_FOLDER = cache.KINDS["sizes"].folder


class _Block(NamedTuple):
    numbers: range  # In the leaf's source.
    places: range  # Of those that the leaf keeps.


@dataclass(frozen=True)
class Measurer:
    reading: Reading
    members: Members
    exif: bool

    def __call__(self, leaf: Leaf) -> PackedSizes:
        """A row for each sample that the leaf keeps. Only selected ones need be known."""
        sizes = np.zeros((len(leaf.kept), 2), np.uint16)
        with Lifetime() as lifetime:
            lifetime.on_close(leaf.source.close_files)
            for block, found in self._measured(leaf, lifetime):
                own = found.sizes(self.exif)[_rows(leaf, block)]
                if own.max() > np.iinfo(sizes.dtype).max:
                    sizes = sizes.astype(np.uint32)
                sizes[block.places.start : block.places.stop] = own
        return sizes

    def _measured(self, leaf: Leaf, lifetime: Lifetime) -> Iterator[tuple[_Block, PhotoSizes]]:
        is_remote = bool(leaf.section) and any(map(urls.is_remote, leaf.paths))
        if is_remote:
            self.reading.storage.network.hold_for(lifetime)
        unlisted = []
        for block in _blocks(leaf):
            stored = None if leaf.maps_image else leaf.source.listed_sizes(block.numbers)
            found = self._usable(stored, block)
            if found and not len(_missing(leaf, block, found)):
                yield block, found
            else:
                unlisted.append((block, found))
        pool = ThreadPoolExecutor(_REMOTE_THREADS if is_remote else _LOCAL_THREADS, "gpuaug-sizes")
        lifetime.on_close(partial(pool.shutdown, cancel_futures=True))
        work = partial(self._find, leaf, lifetime)
        # The blocks that other processes are reading are left for the end.
        for patience in 0, _PATIENCE_SECONDS:
            results = pool.map(partial(work, patience), unlisted)
            unit = "shard" if leaf.section else "block"
            shown = progress(results, "Reading sizes", unit, len(unlisted))
            busy = []
            for result, (block, listed) in zip(shown, unlisted, strict=True):
                if result:
                    yield block, result
                else:
                    busy.append((block, listed))
            unlisted = busy

    def _find(
        self,
        leaf: Leaf,
        lifetime: Lifetime,
        patience: float,
        task: tuple[_Block, PhotoSizes | None],
    ) -> PhotoSizes | None:
        """None if it has no patience, and another process is reading the block."""
        block, listed = task
        stamp = None if listed else leaf.source.data_stamp(block.numbers)
        if stamp is None:
            found = listed or PhotoSizes.unknown(len(block.numbers))
            self._read(leaf, lifetime, block, found)
            return found
        name = hashlib.sha256(ascii((stamp.name, leaf.maps_image)).encode()).hexdigest()[:32]
        file = Path(_FOLDER, f"{name}.sizes")
        found = self._cached(self.reading.cache_dir / file, block, stamp.version)
        if not len(_missing(leaf, block, found)):
            return found
        root = cache.writable(self.reading.cache_dir, _FOLDER)
        path = root / file
        with turn(path.with_suffix(".lock"), patience) as is_mine:
            if not (is_mine or patience):
                return None
            if path.exists():
                found = self._cached(path, block, stamp.version)
            if self._read(leaf, lifetime, block, found):
                # A full disk costs time only.
                with suppress(OSError), cache.writing(path, cache_dir=root) as out:
                    out.write(found.dump(stamp.version))
        return found

    def _cached(self, path: Path, block: _Block, stamp: str) -> PhotoSizes:
        stored = None
        with suppress(OSError):
            stored = path.read_bytes()
        return self._usable(stored, block, stamp) or PhotoSizes.unknown(len(block.numbers))

    def _usable(self, stored: bytes | None, block: _Block, stamp: str = "") -> PhotoSizes | None:
        found = photo_sizes.load(stored, len(block.numbers), stamp) if stored else None
        return found if found and found.are_of(self.members) else None

    def _read(self, leaf: Leaf, lifetime: Lifetime, block: _Block, into: PhotoSizes) -> int:
        """Read the missing headers, and return how many gave a size."""
        missing = (_missing(leaf, block, into) + block.numbers.start).tolist()
        good = 0
        unskippable = 0
        fetched = range(0)
        for i, number in enumerate(missing):
            if lifetime.ended:
                break
            if number not in fetched:
                # The numbers rise, so those that are as far off as their places follow this one.
                run = sum(later - number == n for n, later in enumerate(missing[i : i + _RUN]))
                leaf.source.fetch_ahead(fetched := range(number, number + run))
            try:
                headers.measure(leaf.read(number), self.members, into, number - block.numbers.start)
                good += 1
            except Fault as fault:
                if _may_pass(fault.__cause__):
                    raise Error(
                        f"{blame(leaf.source, fault, number).problem} It is not skipped, since all "
                        "ranks and runs must find the same sizes. Try again, or give sizes=."
                    ) from fault
                unskippable += not fault.skippable
                if unskippable == i + 1 == _BROKEN_FROM:
                    problem = blame(leaf.source, fault, number).problem
                    raise Error(f"No size can be read. {problem} Or give sizes=.") from fault
        return good


def _may_pass(cause: BaseException | None) -> bool:
    """Whether a read failed through no fault of the sample, so that another rank's may succeed."""
    is_passing = isinstance(cause, OSError) and cause.errno in _PASSING
    return is_passing or isinstance(cause, ConnectionError | TimeoutError)


def _blocks(leaf: Leaf) -> Iterator[_Block]:
    """Those that have a selected sample."""
    counts = leaf.stored_counts
    if not leaf.section:
        total = sum(counts)
        counts = [min(_BLOCK, total - n * _BLOCK) for n in range(math.ceil(total / _BLOCK))]
    for start, end in pairwise(accumulate(counts, initial=0)):
        block = _Block(range(start, end), range(leaf.kept.before(start), leaf.kept.before(end)))
        if len(_selected(leaf, block)):
            yield block


def _selected(leaf: Leaf, block: _Block) -> Numbers:
    """The places of its selected samples, counted from its first."""
    numbers = leaf.selection.in_stored_order.numbers
    if numbers is None:
        return np.arange(len(block.places))
    start, end = count_below(numbers, [block.places.start, block.places.stop])
    return numbers[start:end].astype(np.int64) - block.places.start


def _rows(leaf: Leaf, block: _Block) -> Numbers:
    """For each of its places, the row in its PhotoSizes."""
    first, last = leaf.kept[block.places[0]], leaf.kept[block.places[-1]]
    rows = np.arange(first, last + 1)
    if len(rows) > len(block.places):
        rows = np.setdiff1d(rows, leaf.kept.excluded)
    return rows - block.numbers.start


def _missing(leaf: Leaf, block: _Block, found: PhotoSizes) -> Numbers:
    """The rows of the selected samples whose size is unknown."""
    rows = _rows(leaf, block)[_selected(leaf, block)]
    missing: Numbers = rows[found.table[0, rows] == 0]
    return missing
