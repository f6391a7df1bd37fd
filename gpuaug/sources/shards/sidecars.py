"""Reads what other tools leave beside a shard: DALI's and Energon's .idx, img2dataset's stats."""

import json
import logging
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Error
from gpuaug.sources.shards import tar
from gpuaug.sources.shards.tar import BLOCK, Listing, TarMember
from gpuaug.sources.storage.network import Network, RemoteFile

ReadRange = Callable[[int, int], bytes]  # A shard's bytes, from a start to an end.

_DALI = re.compile(rb"v1\.\d+ \d+\s")
_MAX_GAP = 6 * BLOCK  # Between members: the pax headers of a folder and of a file.
_MAX_TAIL = 256 * BLOCK
_SPOTS = 32
# Larger files are passed over, which costs only a scan.
_MAX_INDEX_BYTES = 16 << 20
_MAX_STATS_BYTES = 1 << 20
_MAX_MEMBERS = 120_000  # In DALI's index.
DISAGREES = "%s does not agree with its shard, which is scanned instead."

log = logging.getLogger("gpuaug")


class TooLarge(Error):
    """A file has more bytes than its reader was allowed."""


class SidecarCount(NamedTuple):
    """From Energon or img2dataset. It is checked when the shard is opened."""

    file: str
    samples: int
    offsets: NDArray[np.int64] | None = None  # Of each sample's first header, and of the end.


class DaliIndex(NamedTuple):
    """From DALI. It says all that a scan would."""

    file: str
    text: bytes


def find(shard: str, read: Callable[[str, int], bytes | None]) -> SidecarCount | DaliIndex | None:
    """`shard` is a file's name, and `read` gives the content of another in its folder.

    It raises TooLarge if that has more than the given number of bytes.
    """
    stem = re.sub(r"\.(tar(\.\w+)?|tgz)$", "", shard)
    for name in dict.fromkeys([f"{stem}.idx", f"{shard}.idx", f"{stem}_stats.json"]):
        limit = _MAX_STATS_BYTES if name.endswith(".json") else _MAX_INDEX_BYTES
        try:
            data = read(name, limit)
        except TooLarge:
            log.warning("%s is over the limit of %d MiB, and is not used.", name, limit >> 20)
            continue
        if data is not None:
            try:
                return _parse(name, data)
            except (ValueError, LookupError, TypeError, RecursionError):
                log.warning("%s is in no format that gpuaug knows, and is not used.", name)
    return None


def download(network: Network, found: RemoteFile, limit: int) -> bytes:
    """A whole file, or TooLarge, even if the server does not give its size."""
    if found.size is not None:
        if found.size > limit:
            raise TooLarge
        return network.read(found)
    data = bytearray()

    def add(chunk: bytes) -> None:
        data.extend(chunk)
        if len(data) > limit:
            raise TooLarge

    network.copy(found, 0, None, add)
    return bytes(data)


def _parse(name: str, data: bytes) -> SidecarCount | DaliIndex:
    if name.endswith(".json"):
        samples = json.loads(data)["successes"]  # "count" includes the downloads that failed.
        if type(samples) is not int or samples < 0:
            raise ValueError(samples)
        return SidecarCount(name, samples)
    if _DALI.match(data):
        return DaliIndex(name, data)
    offsets = np.frombuffer(data, "<i8")
    if offsets[0] < 0 or (offsets % BLOCK).any() or (np.diff(offsets) <= 0).any():
        raise ValueError(offsets)
    return SidecarCount(name, len(offsets) - 1, offsets)


def believable(count: SidecarCount, size: int | None, read: ReadRange) -> bool:
    """Whether a tar begins and ends as it should. A cut one is scanned, to find its whole samples.

    `size` is None if the shard cannot be read by offset.
    """
    if not count.samples:  # It would never be opened, and so never checked.
        return False
    if size is None:
        return True
    if count.offsets is None or count.offsets[-1] == size:
        fits = size % BLOCK == 0 and _ends_at(size - 2 * BLOCK, size, read)
    else:
        fits = _ends_at(int(count.offsets[-1]), size, read)
    if fits and count.offsets is not None and (first := int(count.offsets[0])):
        fits = first <= _MAX_GAP and not _files(read(0, first))
    if not fits:
        log.warning(DISAGREES, count.file)
    return fits


def listing(sidecar: DaliIndex, size: int, read: ReadRange, spots: int = _SPOTS) -> Listing | None:
    """None, with a warning, unless it covers the plain tar and agrees with some of its headers."""
    try:
        members = _parse_dali(sidecar.text)
    except ValueError:
        members = []
    ends = [0, *(member.offset + member.size + -member.size % BLOCK for member in members)]
    # DALI leaves out links. They show as wider gaps, so gaps of each width are looked into.
    by_gap: dict[int, list[TarMember]] = {}
    for member, end in zip(members, ends[:-1], strict=True):
        by_gap.setdefault(member.offset - end, []).append(member)
    chosen = {  # Spread evenly over the members that follow a gap of each width.
        (gap, alike[(len(alike) - 1) * i // spots])
        for gap, alike in by_gap.items()
        for i in range(spots + 1)
    }
    if (
        members
        and all(BLOCK <= gap <= _MAX_GAP for gap in by_gap)
        and _ends_at(ends[-1], size, read)
        and all(_leads_to(read(m.offset - gap, m.offset), m) for gap, m in chosen)
    ):
        return Listing(members, fault=None, cut=None)
    log.warning(DISAGREES, sidecar.file)
    return None


def _leads_to(headers: bytes, member: TarMember) -> bool:
    announced = tar.announces(headers, member.name, member.size)
    return announced and _files(headers) == [member.name]


def _files(part: bytes) -> list[str]:
    """The names of the files that begin in a part of a tar."""
    listed = tar.list_bytes(part)
    names = [member.name for member in listed.members]
    return [*names, listed.cut] if listed.cut else names


def _parse_dali(text: bytes) -> list[TarMember]:
    head, _, body = text.decode(errors="surrogateescape").strip().partition("\n")
    if int(head.split(maxsplit=2)[1]) != body.count("\n") + 1:
        raise ValueError(head)
    *found, rest = body.split(maxsplit=4 * _MAX_MEMBERS)
    if len(found) == 4 * _MAX_MEMBERS:
        raise ValueError("too many members")
    words = iter([*found, rest])
    rows = zip(words, words, words, words, strict=True)  # An extension, offset, size and name.
    members = [
        TarMember(tar.normal(name), int(at), int(size), archive=0) for _, at, size, name in rows
    ]
    return sorted(members, key=lambda member: member.offset)


def _ends_at(end: int, size: int, read: ReadRange) -> bool:
    return end >= 0 and BLOCK <= size - end <= _MAX_TAIL and read(end, end + BLOCK) == bytes(BLOCK)
