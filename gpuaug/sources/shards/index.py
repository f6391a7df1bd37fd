"""A shard's index: where each member of each sample lies. docs/formats.md gives the file format."""

import hashlib
import json
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.sources.shards.grouping import group
from gpuaug.sources.shards.sample import SparseMaps, TarSample
from gpuaug.sources.shards.tar import BLOCK, Listing
from gpuaug.sources.storage.pieces import ByteRange

VERSION = 1

ANY_BYTES = "surrogateescape"  # Names in a tar need not be UTF-8.

# Where a sample begins: its first row in `Index.members`, and its first byte in `Index.keys`.
START = np.dtype([("member", "<i8"), ("key", "<i8")])
MEMBER = np.dtype([("extension", "<i8"), ("offset", "<i8"), ("size", "<i8")])
_START_BYTES = START.itemsize
_MEMBER_BYTES = MEMBER.itemsize

# These read a few rows faster than numpy does.
_TWO_STARTS = struct.Struct("<4q")
_MEMBER = struct.Struct("<3q")

_IGNORED_NAMES = 5


@dataclass(frozen=True)
class Summary:
    """What an epoch needs to know of a shard before it reads from it."""

    stamp: list[int]  # The shard's size, mtime and ctime when it was scanned.
    unpacked: int | None  # The size of the decompressed copy, if the shard is compressed.
    count: int
    digest: str  # Of the keys, the extensions and the sizes.
    fault: list[str] | None  # The problem and the advice, if the shard ends early.
    ignored: list[str]  # The first few files that belong to no sample.
    ignored_count: int

    @property
    def size(self) -> int:
        """Of the shard as it is stored."""
        return self.stamp[0]

    @property
    def plain_size(self) -> int:
        return self.size if self.unpacked is None else self.unpacked

    @property
    def problem(self) -> str | None:
        return self.fault[0] if self.fault else None


@dataclass(frozen=True)
class Index:
    """Its tables are kept as stored. `starts` and `members` are views with named fields."""

    summary: Summary
    keys: bytes  # Joined, which takes a fraction of the memory of a list.
    start_bytes: bytes
    member_bytes: bytes
    extensions: list[str]
    sparse: SparseMaps

    @property
    def starts(self) -> NDArray[Any]:
        """A START for each sample, and one for the end."""
        return np.frombuffer(self.start_bytes, START)

    @property
    def members(self) -> NDArray[Any]:
        return np.frombuffer(self.member_bytes, MEMBER)

    @property
    def nbytes(self) -> int:
        return len(self.keys) + len(self.start_bytes) + len(self.member_bytes)

    def sample(self, number: int) -> TarSample:
        first, key_start, end, key_end = _TWO_STARTS.unpack_from(
            self.start_bytes, number * _START_BYTES
        )
        rows = self.member_bytes[first * _MEMBER_BYTES : end * _MEMBER_BYTES]
        members = list(_MEMBER.iter_unpack(rows))
        names = tuple([self.extensions[extension] for extension, _, _ in members])
        key = self.keys[key_start:key_end].decode(errors=ANY_BYTES)
        return TarSample(key, names, members, self.sparse)

    def sample_keys(self) -> Iterator[str]:
        ends = pairwise(self.starts["key"].tolist())
        return (self.keys[start:end].decode(errors=ANY_BYTES) for start, end in ends)

    def hull(self, numbers: range) -> ByteRange:
        """One range that covers those of all these samples, found without listing them."""
        firsts = self.starts["member"]
        members = self.members[firsts[numbers.start] : firsts[numbers.stop]]
        start = int(members["offset"].min()) - BLOCK
        end = int((members["offset"] + members["size"]).max())
        return max(start, 0), end

    def save(self, file: BinaryIO) -> None:
        names = {"extensions": self.extensions, "sparse": self.sparse}
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("summary", json.dumps({"version": VERSION} | asdict(self.summary)))
            archive.writestr("names", json.dumps(names))
            archive.writestr("keys", self.keys)
            archive.writestr("starts", self.start_bytes)
            archive.writestr("members", self.member_bytes)


def build(
    listing: Listing,
    stamp: list[int],
    unpacked: int | None = None,
    unpacking_fault: Fault | None = None,
) -> Index:
    """`stamp` and `unpacked` are as in a `Summary`."""
    groups, ignored = group(listing)
    # A tar that is cut inside a file names that file, which says more than the decompressor does.
    fault = listing.fault if listing.cut else unpacking_fault or listing.fault
    content = [(g.key, sorted((name, member.size) for name, member in g.members)) for g in groups]
    summary = Summary(
        stamp=stamp,
        unpacked=unpacked,
        count=len(groups),
        digest=hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16],
        fault=[fault.problem, fault.advice] if fault else None,
        ignored=ignored[:_IGNORED_NAMES],
        ignored_count=len(ignored),
    )
    members = [pair for g in groups for pair in g.members]
    extensions = sorted({name for name, _ in members})
    numbers = {name: number for number, name in enumerate(extensions)}
    rows = [(numbers[name], member.offset, member.size) for name, member in members]
    keys = [g.key.encode(errors=ANY_BYTES) for g in groups]
    starts = np.zeros(len(groups) + 1, START)
    starts["member"][1:] = np.cumsum([len(g.members) for g in groups])
    starts["key"][1:] = np.cumsum([len(key) for key in keys])
    return Index(
        summary,
        keys=b"".join(keys),
        start_bytes=starts.tobytes(),
        member_bytes=np.array(rows, MEMBER).tobytes(),
        extensions=extensions,
        sparse={str(m.offset): m.sparse for _, m in members if m.sparse is not None},
    )


def load(file: Path | BinaryIO) -> Index | None:
    """None if the file is missing, damaged (zip has checksums) or of an unknown version."""
    try:
        with zipfile.ZipFile(file) as archive:
            summary = json.loads(archive.read("summary"))
            if summary.pop("version") != VERSION:
                return None
            names = json.loads(archive.read("names"))
            found = Index(
                Summary(**summary),
                keys=archive.read("keys"),
                start_bytes=archive.read("starts"),
                member_bytes=archive.read("members"),
                extensions=names["extensions"],
                sparse=names["sparse"],
            )
    except Exception:  # Whatever is wrong with it, a scan makes a new one.
        return None
    ragged = len(found.start_bytes) % _START_BYTES or len(found.member_bytes) % _MEMBER_BYTES
    return None if ragged else found
