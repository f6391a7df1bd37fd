"""Decides whether an index can be trusted, for local and remote shards alike.

A scan reads every tar header, and of a remote shard every byte. So whatever spares one is used,
once it has passed a cheap test:

| An index from      | Is believed if                                                          |
|--------------------|-------------------------------------------------------------------------|
| the cache          | it is filed under the shard's present size and dates, or its version    |
| a manifest         | the shard has the same size and, if it is local, the same 33 headers    |
| DALI's .idx        | it covers the tar without holes, and some headers are as it says        |
| a sidecar's count  | the tar begins and ends as it should, and is not much newer             |

`count` gives the `Expected` of a shard, on which the samples' numbers rest. Every index that is
used later must agree with that. As a last test, each member is compared with its tar header when
it is read. If that fails, the index is stale, and `scanned_index` replaces it or raises.
"""

import contextlib
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.errors import Error
from gpuaug.sources.shards import index, tar
from gpuaug.sources.shards.index import Index, Summary
from gpuaug.sources.shards.manifest import Manifest, spot_checksum
from gpuaug.sources.shards.sidecars import DaliIndex, Sidecar, SidecarCount
from gpuaug.sources.shards.tar import BLOCK, TarContents, TarMember

_MAX_GAP = 6 * BLOCK  # Between members: the pax headers of a folder and of a file.
_MAX_TAIL = 256 * BLOCK  # After the last member.
_LOCAL_SPOTS = 32  # Headers that are compared with DALI's index. A remote one costs a request.
_COPYING_SECONDS = 3600  # By so much, a copy of a shard may be newer than that of its count.
_DISAGREES = "%s does not agree with its shard, which is scanned instead."

log = logging.getLogger("gpuaug")


class ShardFile(ABC):
    """A shard as it is stored now, with the files beside it and its indexes in the cache."""

    name: str  # As it may be shown.
    is_local: bool
    stamp: list[int]  # As in a `Summary`.

    @property
    @abstractmethod
    def size(self) -> int | None:
        """The tar's bytes, or None if it is compressed or cannot be read by offset."""

    @abstractmethod
    def read(self, start: int, end: int) -> bytes: ...

    @abstractmethod
    def sidecar(self) -> Sidecar | None: ...

    @abstractmethod
    def cached(self) -> Index | None:
        """The index that `scan` would give without any work."""

    @abstractmethod
    def listed(self, build: Callable[[], Index | None], wait: bool = True) -> Index | None:
        """The index that was built from DALI's. If the cache has none, it keeps that of `build`."""

    @abstractmethod
    def scan(self, wait: bool = True, stale: Index | None = None) -> Index:
        """The cached index, unless that is the `stale` one, or else a new one.

        Without `wait`, it raises Busy instead of waiting for another process's scan.
        """

    def seconds_newer_than(self, sidecar: str) -> float:
        return 0


class Expected(NamedTuple):
    """What counting has found out about a shard, and on whose word."""

    samples: int
    digest: str | None  # None if only the count is known.
    size: int = 0  # Of the plain tar, as far as it is known.
    sidecar: str = ""  # The file that such a count is from.
    manifest: Manifest | None = None
    row: int = 0  # In the manifest.
    summary: Summary | None = None  # If it was counted by its index.
    extensions: Sequence[str] = ()  # Of all members, likewise.


def still_describes(manifest: Manifest, row: int, written: int, shard: Path) -> bool:
    """Whether a manifest that was found beside a local shard is of that shard as it is now."""
    status = shard.stat()
    if status.st_size != manifest.sizes[row]:
        return False
    if status.st_mtime_ns <= written:
        return True
    # A shard that is newer than its manifest was rewritten, or only copied later.
    if found := manifest.stored(row):
        with contextlib.suppress(OSError), shard.open("rb", buffering=0) as file:
            checksum = spot_checksum(found, lambda a, b: os.pread(file.fileno(), b - a, a))
            return checksum == manifest.spots[row]
    return False


def covers(manifest: Manifest, row: int) -> bool:
    """Whether a manifest's row spares counting the shard. A fault without a code is found anew."""
    return not manifest.faults[row] or manifest.fault_codes[row] is not None


def count(file: ShardFile, trust_count: bool, wait: bool = True) -> Expected:
    """Count a shard that no manifest covers. With `trust_count`, a sidecar's count will do."""
    sidecar = cache(file.sidecar)  # It may cost requests, so is looked for once, and if needed.
    if trust_count and isinstance(told := sidecar(), SidecarCount) and _is_plausible(file, told):
        return Expected(told.samples, None, file.stamp[0], sidecar=told.file)
    found = file.cached()
    if not found and isinstance(dali := sidecar(), DaliIndex):
        found = file.listed(partial(_from_dali, file, dali), wait)
    found = found or file.scan(wait)
    summary = found.summary
    return Expected(
        summary.count,
        summary.digest,
        summary.plain_size,
        summary=summary,
        extensions=found.extensions,
    )


def warn_of_wrong_count(file: ShardFile, scanned: Expected) -> None:
    """Say so if a sidecar's count, which was not used, differs from the true one."""
    told = file.sidecar()
    if not isinstance(told, SidecarCount) or not _is_plausible(file, told):
        return
    if told.samples != scanned.samples:
        log.warning(_DISAGREES, told.file)


def trusted_index(
    file: ShardFile, expected: Expected, known: Index | None, stale: Index | None
) -> Index:
    """The index by which to read a local shard.

    `known` is the last one that this gave, and `stale` one that a tar header has contradicted.
    """
    if known and known != stale and known.summary.stamp == file.stamp:
        return known
    believed = None if known or stale else believed_index(file, expected)
    return believed or scanned_index(file, expected, stale)


def believed_index(file: ShardFile, expected: Expected) -> Index | None:
    """An index that is as expected and takes no scan, if there is one."""
    if expected.digest is None:
        return None
    if manifest := expected.manifest:
        found = manifest.stored(expected.row) if file.size == manifest.sizes[expected.row] else None
        if not found:
            return None
        if file.is_local and spot_checksum(found, file.read) != manifest.spots[expected.row]:
            return None
        return replace(found, summary=replace(found.summary, stamp=file.stamp))
    found = file.listed(lambda: _from_dali(file, file.sidecar()) if file.size else None)
    return found if found and found.summary.digest == expected.digest else None


def believed_offsets(file: ShardFile, expected: Expected) -> Index | SidecarCount | None:
    """As `believed_index`, for a reader that can do with where each sample begins."""
    if expected.digest or file.size is None:
        return believed_index(file, expected)
    told = file.sidecar()
    if not isinstance(told, SidecarCount) or told.offsets is None:
        return None
    return told if told.samples == expected.samples and _is_plausible(file, told) else None


def scanned_index(file: ShardFile, expected: Expected, stale: Index | None = None) -> Index:
    """The index from a scan, or an Error if the samples' numbers do not hold with it.

    They do hold if a manifest or DALI's index was wrong only in the members' sizes. The error is
    never a DataError, which could be skipped.
    """
    scanned = file.scan(stale=stale)
    found = scanned.summary
    if expected.digest is None and (found.count != expected.samples or found.fault):
        damage = f" and {found.problem}" if found.fault else ""
        raise Error(
            f"{file.name}: the shard has {found.count:,} samples{damage}, but {expected.sidecar} "
            f"says {expected.samples:,}. Correct or delete that file, or run gpuaug index."
        )
    manifest = expected.manifest
    hides_fault = manifest and found.fault and not manifest.faults[expected.row]
    if expected.digest in (None, found.digest) and not hides_fault:
        return scanned
    if manifest:
        believed = manifest.stored(expected.row)
        problem = f"{file.name}: the shard is not as {manifest.name} says."
        advice = "Run gpuaug index again."
    else:
        believed = _from_dali(file, file.sidecar())
        problem = f"{file.name}: the shard is not as the .idx file beside it says."
        advice = "Delete that file, and make a new Dataset."
        if not (believed and believed.summary.digest == expected.digest):
            raise changed(file.name)
    if not (believed and believed.numbers_like(scanned) and believed.summary.fault == found.fault):
        raise Error(f"{problem} {advice}")
    _warn_once(f"{problem} It has the same samples, so a scan is used instead. {advice}")
    return scanned


def check_version(
    seen: dict[int, Hashable], number: int, name: str, version: Hashable, keeps_images: bool
) -> None:
    """Notice a shard that was replaced by one of the same keys and sizes, as no index can.

    `seen` has each shard's last version, by its number.
    """
    if seen.setdefault(number, version) == version:
        return
    if keeps_images:
        raise Error(
            f"{name}: the shard changed while it was in use, so decoded_cache_size would pair "
            "its old images with its new labels. Make a new Dataset."
        )
    seen[number] = version
    log.info("%s was modified while it was in use, and is read as it is now.", name)


def changed(shard: str) -> Error:
    """The error for a shard whose samples' numbers no longer hold. It is never skipped."""
    return Error(f"{shard}: the shard changed while it was in use. Make a new Dataset.")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _is_plausible(file: ShardFile, told: SidecarCount) -> bool:
    """Whether a count may be the shard's. A cut shard is scanned, to find its whole samples."""
    if not told.samples:  # The shard would never be opened, and so never checked.
        return False
    if file.seconds_newer_than(told.file) > _COPYING_SECONDS:  # It may have been filtered since.
        return False
    if (size := file.size) is None:
        return True
    if told.offsets is None or told.offsets[-1] == size:
        fits = size % BLOCK == 0 and _ends_at(file, size - 2 * BLOCK, size)
    else:
        fits = _ends_at(file, int(told.offsets[-1]), size)
    if fits and told.offsets is not None and (first := int(told.offsets[0])):
        fits = first <= _MAX_GAP and not _names_in(file.read(0, first))
    if not fits:
        log.warning(_DISAGREES, told.file)
    return fits


def _from_dali(file: ShardFile, sidecar: Sidecar | None) -> Index | None:
    """An index built from DALI's, if the sidecar is one and agrees with the tar."""
    if not isinstance(sidecar, DaliIndex) or (size := file.size) is None:
        return None
    members = sidecar.members()
    ends = [0, *(member.offset + member.size + -member.size % BLOCK for member in members)]
    # DALI leaves out links. They show as wider gaps, so gaps of each width are looked into.
    by_gap: dict[int, list[TarMember]] = {}
    for member, end in zip(members, ends[:-1], strict=True):
        by_gap.setdefault(member.offset - end, []).append(member)
    spots = _LOCAL_SPOTS if file.is_local else 1
    chosen = {  # Spread evenly over the members that follow a gap of each width.
        (gap, alike[(len(alike) - 1) * i // spots])
        for gap, alike in by_gap.items()
        for i in range(spots + 1)
    }
    if (
        members
        and all(BLOCK <= gap <= _MAX_GAP for gap in by_gap)
        and _ends_at(file, ends[-1], size)
        and all(_lead_to(file.read(m.offset - gap, m.offset), m) for gap, m in chosen)
    ):
        return index.build(TarContents(members, fault=None, cut=None), file.stamp)
    log.warning(_DISAGREES, sidecar.file)
    return None


def _lead_to(headers: bytes, member: TarMember) -> bool:
    """Whether these are the headers of this member, and of no other file."""
    return tar.announces(headers, member.name, member.size) and _names_in(headers) == [member.name]


def _names_in(excerpt: bytes) -> list[str]:
    """The names of the files that begin in an excerpt of a tar."""
    contents = tar.list_bytes(excerpt)
    names = [member.name for member in contents.members]
    return [*names, contents.cut] if contents.cut else names


def _ends_at(file: ShardFile, end: int, size: int) -> bool:
    """Whether tar's end marker lies at `end`, with little after it."""
    if end < 0 or not BLOCK <= size - end <= _MAX_TAIL:
        return False
    return file.read(end, end + BLOCK) == bytes(BLOCK)
