"""A shard's index: where each member of each sample lies. docs/formats.md gives the file format."""

import hashlib
import json
import logging
import os
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Integers
from gpuaug.samples.headers import expected_signatures, signature
from gpuaug.sources.shards import tar
from gpuaug.sources.shards.grouping import group, key_and_extension
from gpuaug.sources.shards.sample import SparseMaps, TarSample
from gpuaug.sources.shards.strays import possible_samples
from gpuaug.sources.shards.tar import BLOCK, NOWHERE, Listing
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
# What earlier releases said of bytes after a whole archive, and of other formats. A scan must never
# use these words, or it would be repeated at every start.
_OUTDATED = re.compile(
    r"bytes without tar's end marker|there is no valid tar header|Check the file$"
)
_SIGNATURES = "signatures-v1"
_STRAYS = "strays-v2"  # An empty entry: no ignored file may be a sample.

log = logging.getLogger("gpuaug")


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
    def ignored_keys(self) -> set[str]:
        """The keys under which other tools take the ignored files for samples."""
        return {key_and_extension(name)[0] for name in self.ignored}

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
    # As a scan found them, if any do not follow from the members' names and sizes.
    signature_bytes: bytes = b""

    @cached_property
    def signatures(self) -> Integers:
        """Of the tar header before each member."""
        if self.signature_bytes:
            return np.frombuffer(self.signature_bytes, np.int64).copy()
        extensions = [name.encode(errors=ANY_BYTES) for name in self.extensions]
        return expected_signatures(
            self.starts,
            self.members,
            np.frombuffer(self.keys, np.uint8),
            np.frombuffer(b"".join(extensions), np.uint8),
            np.array([0, *accumulate(map(len, extensions))]),
        )

    @property
    def starts(self) -> NDArray[Any]:
        """A START for each sample, and one for the end."""
        return np.frombuffer(self.start_bytes, START)

    @property
    def members(self) -> NDArray[Any]:
        return np.frombuffer(self.member_bytes, MEMBER)

    @property
    def nbytes(self) -> int:
        signatures = len(self.member_bytes) // _MEMBER_BYTES * 8 + len(self.signature_bytes)
        return len(self.keys) + len(self.start_bytes) + len(self.member_bytes) + signatures

    def sample(self, number: int) -> TarSample:
        first, key_start, end, key_end = _TWO_STARTS.unpack_from(
            self.start_bytes, number * _START_BYTES
        )
        rows = self.member_bytes[first * _MEMBER_BYTES : end * _MEMBER_BYTES]
        members = list(_MEMBER.iter_unpack(rows))
        names = tuple([self.extensions[extension] for extension, _, _ in members])
        key = self.keys[key_start:key_end].decode(errors=ANY_BYTES)
        return TarSample(key, names, members, self.sparse, first)

    def sample_keys(self) -> Iterator[str]:
        ends = pairwise(self.starts["key"].tolist())
        return (self.keys[start:end].decode(errors=ANY_BYTES) for start, end in ends)

    def numbers_like(self, other: "Index") -> bool:
        """Whether each number is the same key with the same extensions, whatever their sizes."""
        if (self.keys, self.start_bytes) != (other.keys, other.start_bytes):
            return False
        samples = np.repeat(np.arange(self.summary.count), np.diff(self.starts["member"]))
        ours, theirs = (
            np.sort(samples * len(self.extensions) + each.members["extension"])
            for each in (self, other)
        )
        return self.extensions == other.extensions and np.array_equal(ours, theirs)

    def signed(self, plain: BinaryIO) -> "Index":
        """With the signatures that the tar has. Itself, if those are its own already.

        The header before a link's bytes, a long name's or a sparse file's does not name them.
        """
        found = [
            expected
            if offset == NOWHERE
            else signature(os.pread(plain.fileno(), BLOCK, offset - BLOCK))
            for offset, expected in zip(
                self.members["offset"].tolist(), self.signatures.tolist(), strict=True
            )
        ]
        if np.array_equal(found, self.signatures):
            return self
        return replace(self, signature_bytes=np.array(found, np.int64).tobytes())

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
            if self.signature_bytes:
                archive.writestr(_SIGNATURES, self.signature_bytes)
            if self.summary.ignored_count:
                archive.writestr(_STRAYS, b"")


def scan(
    plain: BinaryIO,
    stamp: list[int],
    unpacked: int | None = None,
    unpacking_fault: Fault | None = None,
) -> Index:
    """As `build`, from a plain tar, and with the signatures of its headers."""
    return build(tar.list_tar(plain.fileno()), stamp, unpacked, unpacking_fault).signed(plain)


def build(
    listing: Listing,
    stamp: list[int],
    unpacked: int | None = None,
    unpacking_fault: Fault | None = None,
) -> Index:
    """`stamp` and `unpacked` are as in a `Summary`."""
    groups, ignored = group(listing)
    if listing.trailing:
        log.info("%d bytes after the end of an archive are ignored.", listing.trailing)
    # A tar that is cut inside a file names that file, which says more than the decompressor does.
    fault = listing.fault if listing.cut else unpacking_fault or listing.fault
    if not fault and (lost := possible_samples(name for name in ignored if _lacks_extension(name))):
        problem = f"has {len(lost):,} files without an extension, such as {min(lost)!r}"
        fault = Fault(problem, "Pack it anew with names like 0001.jpg")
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


def _lacks_extension(name: str) -> bool:
    return not key_and_extension(name)[1]


def _may_lack_samples(summary: Summary) -> bool:
    """Of an index from a release that took more files for strays. It names only the first few."""
    return summary.ignored_count > len(summary.ignored) or bool(possible_samples(summary.ignored))


def is_outdated(fault: list[str] | None) -> bool:
    """Whether a stored fault may be one that a scan would no longer find, or would name better."""
    return fault is not None and _OUTDATED.search(fault[0] + ". " + fault[1]) is not None


def load(file: Path | BinaryIO) -> Index | None:
    """None if the file is missing, damaged (zip has checksums), outdated or too new."""
    try:
        with zipfile.ZipFile(file) as archive:
            if any(entry.compress_type for entry in archive.infolist()):  # It might be of any size.
                return None
            summary = json.loads(archive.read("summary"))
            if summary.pop("version") != VERSION or is_outdated(summary["fault"]):
                return None
            names = json.loads(archive.read("names"))
            signed = _SIGNATURES in archive.namelist()
            checked_strays = _STRAYS in archive.namelist()
            found = Index(
                Summary(**summary),
                keys=archive.read("keys"),
                start_bytes=archive.read("starts"),
                member_bytes=archive.read("members"),
                extensions=names["extensions"],
                sparse=names["sparse"],
                signature_bytes=archive.read(_SIGNATURES) if signed else b"",
            )
    except Exception:  # Whatever is wrong with it, a scan makes a new one.
        return None
    if not checked_strays and _may_lack_samples(found.summary):
        return None
    ragged = len(found.start_bytes) % _START_BYTES or len(found.member_bytes) % _MEMBER_BYTES
    return None if ragged else found
