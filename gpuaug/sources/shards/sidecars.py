"""Reads what other tools leave beside a shard: DALI's and Energon's .idx, img2dataset's stats.

Whether to believe such a sidecar is for `verify` to say.
"""

import json
import logging
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Error
from gpuaug.sources.shards import tar
from gpuaug.sources.shards.tar import BLOCK, TarMember
from gpuaug.sources.storage.network import Network, RemoteFile

_DALI = re.compile(rb"v1\.\d+ \d+\s")
# Larger files are passed over, which costs only a scan.
_MAX_INDEX_BYTES = 16 << 20
_MAX_STATS_BYTES = 1 << 20

log = logging.getLogger("gpuaug")


class TooLarge(Error):
    """A file has more bytes than its reader was allowed."""


class SidecarCount(NamedTuple):
    """Energon's or img2dataset's count of a shard's samples."""

    file: str
    samples: int
    offsets: NDArray[np.int64] | None = None  # Of each sample's first header, and of the end.


class DaliIndex(NamedTuple):
    """DALI's list of a shard's members, which says all that a scan would."""

    file: str
    text: bytes

    def members(self) -> list[TarMember]:
        """The members in the order of their offsets, or none if the text is malformed."""
        head, _, body = self.text.decode(errors="surrogateescape").strip().partition("\n")
        words = iter(body.split())
        rows = zip(words, words, words, words, strict=True)  # An extension, offset, size and name.
        try:
            if int(head.split(maxsplit=2)[1]) != body.count("\n") + 1:
                return []
            members = [
                TarMember(tar.normal(name), int(at), int(size), archive=0)
                for _, at, size, name in rows
            ]
        except ValueError:
            return []
        return sorted(members, key=lambda member: member.offset)


Sidecar = SidecarCount | DaliIndex


def find(shard: str, read: Callable[[str, int], bytes | None]) -> Sidecar | None:
    """The sidecar of the shard with this file name, if it has one.

    `read(name, limit)` gives another file of its folder, or raises TooLarge if that is over limit.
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


def _parse(name: str, data: bytes) -> Sidecar:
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
