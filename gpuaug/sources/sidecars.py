"""Reads what other tools leave beside a shard: DALI's and Energon's .idx, img2dataset's stats."""

import json
import logging
import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.sources import tar
from gpuaug.sources.tar import BLOCK, Entry, Listing

Read = Callable[[int, int], bytes]  # A shard's bytes, from a start to an end.

_DALI = re.compile(rb"v1\.\d+ \d+\s")
_MAX_GAP = 6 * BLOCK  # Between members: the pax headers of a folder and of a file.
_MAX_TAIL = 256 * BLOCK
_SPOTS = 32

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
    """Whether a tar ends as it should. A cut one is scanned, to find its whole samples.

    `size` is None if the shard cannot be read by offset.
    """
    if not count.samples:  # It would never be opened, and so never checked.
        return False
    if size is None:
        return True
    if count.offsets is not None and count.offsets[-1] != size:
        return _ends_at(int(count.offsets[-1]), size, read)
    return size % BLOCK == 0 and _ends_at(size - 2 * BLOCK, size, read)


def listing(members: Members, size: int, read: Read, spots: int = _SPOTS) -> Listing | None:
    """None, with a warning, unless it covers the plain tar and agrees with some of its headers."""
    try:
        entries = _entries(members.text)
    except ValueError:
        entries = []
    ends = [0, *(entry.offset + entry.size + -entry.size % BLOCK for entry in entries)]
    gaps = (entry.offset - end for entry, (end, _) in zip(entries, pairwise(ends), strict=True))
    chosen = {entries[(len(entries) - 1) * i // spots] for i in range(spots + 1) if entries}
    if (
        entries
        and all(BLOCK <= gap <= _MAX_GAP for gap in gaps)
        and _ends_at(ends[-1], size, read)
        and all(tar.announces(read(e.offset - BLOCK, e.offset), e.name, e.size) for e in chosen)
    ):
        return Listing(entries, None, None)
    log.warning("%s does not agree with its shard, which is scanned instead.", members.file)
    return None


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
