"""Reads what other tools leave beside a shard: DALI's and Energon's .idx, img2dataset's stats."""

import json
import logging
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.sources.shards import tar
from gpuaug.sources.shards.tar import BLOCK, Entry, Listing

Read = Callable[[int, int], bytes]  # A shard's bytes, from a start to an end.

_DALI = re.compile(rb"v1\.\d+ \d+\s")
_MAX_GAP = 6 * BLOCK  # Between members: the pax headers of a folder and of a file.
_MAX_TAIL = 256 * BLOCK
_SPOTS = 32
DISAGREES = "%s does not agree with its shard, which is scanned instead."

log = logging.getLogger("gpuaug")


class Count(NamedTuple):
    """From Energon or img2dataset. It is checked when the shard is opened."""

    file: str
    samples: int
    offsets: NDArray[np.int64] | None = None  # Of each sample's first header, and of the end.


class Members(NamedTuple):
    """From DALI. It says all that a scan would."""

    file: str
    text: bytes


def find(shard: str, read: Callable[[str], bytes | None]) -> Count | Members | None:
    """`shard` is a file's name, and `read` gives the content of another in its folder."""
    stem = re.sub(r"\.(tar(\.\w+)?|tgz)$", "", shard)
    for name in dict.fromkeys([f"{stem}.idx", f"{shard}.idx", f"{stem}_stats.json"]):
        if (data := read(name)) is not None:
            try:
                return _parse(name, data)
            except (ValueError, LookupError, TypeError):
                log.warning("%s is in no format that gpuaug knows, and is not used.", name)
    return None


def _parse(name: str, data: bytes) -> Count | Members:
    if name.endswith(".json"):
        samples = json.loads(data)["successes"]  # "count" includes the downloads that failed.
        if type(samples) is not int or samples < 0:
            raise ValueError(samples)
        return Count(name, samples)
    if _DALI.match(data):
        return Members(name, data)
    offsets = np.frombuffer(data, "<i8")
    if offsets[0] < 0 or (offsets % BLOCK).any() or (np.diff(offsets) <= 0).any():
        raise ValueError(offsets)
    return Count(name, len(offsets) - 1, offsets)


def believable(count: Count, size: int | None, read: Read) -> bool:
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


def listing(members: Members, size: int, read: Read, spots: int = _SPOTS) -> Listing | None:
    """None, with a warning, unless it covers the plain tar and agrees with some of its headers."""
    try:
        entries = _entries(members.text)
    except ValueError:
        entries = []
    ends = [0, *(entry.offset + entry.size + -entry.size % BLOCK for entry in entries)]
    # DALI leaves out links. They show as wider gaps, so gaps of each width are looked into.
    by_gap: dict[int, list[Entry]] = {}
    for entry, end in zip(entries, ends[:-1], strict=True):
        by_gap.setdefault(entry.offset - end, []).append(entry)
    chosen = {
        (gap, alike[(len(alike) - 1) * i // spots])
        for gap, alike in by_gap.items()
        for i in range(spots + 1)
    }
    if (
        entries
        and all(BLOCK <= gap <= _MAX_GAP for gap in by_gap)
        and _ends_at(ends[-1], size, read)
        and all(_leads_to(read(e.offset - gap, e.offset), e) for gap, e in chosen)
    ):
        return Listing(entries, None, None)
    log.warning(DISAGREES, members.file)
    return None


def _leads_to(headers: bytes, entry: Entry) -> bool:
    announced = tar.announces(headers[-BLOCK:], entry.name, entry.size)
    return announced and _files(headers) == [entry.name]


def _files(part: bytes) -> list[str]:
    """The names of the files that begin in a part of a tar."""
    entries, _, cut = tar.list_bytes(part)
    return [entry.name for entry in entries] + ([cut] if cut else [])


def _entries(text: bytes) -> list[Entry]:
    head, *lines = text.decode(errors="surrogateescape").strip().split("\n")
    if int(head.split()[1]) != len(lines):
        raise ValueError(head)
    words = (word for line in lines for word in line.split())
    rows = zip(words, words, words, words, strict=True)
    entries = [Entry(tar.normal(name), int(at), int(size), 0) for _, at, size, name in rows]
    return sorted(entries, key=lambda entry: entry.offset)


def _ends_at(end: int, size: int, read: Read) -> bool:
    return end >= 0 and BLOCK <= size - end <= _MAX_TAIL and read(end, end + BLOCK) == bytes(BLOCK)
