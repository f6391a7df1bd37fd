"""A shard's index: where each member of each sample lies. See docs/internals/formats.md."""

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
from gpuaug.core.native.transfer import expected_signatures, signature
from gpuaug.sources.shards import tar
from gpuaug.sources.shards.grouping import group, key_and_extension, possible_samples
from gpuaug.sources.shards.tar import BLOCK, NOWHERE, OtherFormat, TarContents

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
# The codes of faults.
DAMAGED = "damaged"
OTHER_FORMAT = "other format"
# For the migration of faults that releases stored without a code. Those words no longer change.
_RELEASED_FALSE_ALARM = re.compile(
    r"bytes without tar's end marker|there is no valid tar header|Check the file$"
)
_RELEASED_OTHER_FORMAT = ", not a tar archive"

# The optional entries of a stored index.
_FAULT_CODE = "fault-code"
_SIGNATURES = "signatures-v1"
_STRAYS = "strays-v2"  # An empty entry: no ignored file may be a sample.
_ENTRIES = {"summary", "names", "keys", "starts", "members", _FAULT_CODE, _SIGNATURES, _STRAYS}

SparseMaps = dict[str, list[tuple[int, int]]]  # Each sparse member's runs, by its offset.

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
    fault_code: str | None = None

    @property
    def size(self) -> int:
        """The bytes of the shard as it is stored."""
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


@dataclass(slots=True)
class TarSample:
    """Where one sample's members lie."""

    key: str
    names: tuple[str, ...]
    members: list[tuple[int, int, int]]  # Each is an extension's number, an offset and a size.
    sparse: SparseMaps
    first: int = 0  # Its first member's row in the index.


@dataclass(frozen=True)
class Index:
    """A shard's tables, as they are stored. `starts` and `members` are views with named fields."""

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
        """For each member, a hash of the name and the size in the tar header before it."""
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
        """This index with the signatures that the tar really has, or itself if they are the same.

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

    def hull(self, numbers: range) -> tuple[int, int]:
        """The start and the end of one range of bytes that covers all these samples."""
        firsts = self.starts["member"]
        members = self.members[firsts[numbers.start] : firsts[numbers.stop]]
        start = int(members["offset"].min()) - BLOCK
        end = int((members["offset"] + members["size"]).max())
        return max(start, 0), end

    def save(self, file: BinaryIO) -> None:
        names = {"extensions": self.extensions, "sparse": self.sparse}
        summary: dict[str, Any] = {"version": VERSION} | asdict(self.summary)
        fault_code = summary.pop("fault_code")  # Older readers refuse a key that they do not know.
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("summary", json.dumps(summary))
            archive.writestr("names", json.dumps(names))
            archive.writestr("keys", self.keys)
            archive.writestr("starts", self.start_bytes)
            archive.writestr("members", self.member_bytes)
            if fault_code:
                archive.writestr(_FAULT_CODE, fault_code)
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
    """Index a plain tar by reading all its headers. The other arguments are as for `build`."""
    return build(tar.list_tar(plain.fileno()), stamp, unpacked, unpacking_fault).signed(plain)


def build(
    contents: TarContents,
    stamp: list[int],
    unpacked: int | None = None,
    unpacking_fault: Fault | None = None,
) -> Index:
    """Index a list of a tar's files. `stamp` and `unpacked` are as in a `Summary`."""
    groups, ignored = group(contents)
    if contents.trailing:
        log.info("%d bytes after the end of an archive are ignored.", contents.trailing)
    # A tar that is cut inside a file names that file, which says more than the decompressor does.
    fault = contents.fault if contents.cut else unpacking_fault or contents.fault
    bare = (name for name in ignored if not key_and_extension(name)[1])
    if not fault and (lost := possible_samples(bare)):
        problem = f"has {len(lost):,} files without an extension, such as {min(lost)!r}"
        fault = Fault(problem, "Pack it anew with names like 0001.jpg")
    fault_code = OTHER_FORMAT if isinstance(fault, OtherFormat) else DAMAGED
    hashed = [(g.key, sorted((name, member.size) for name, member in g.members)) for g in groups]
    summary = Summary(
        stamp=stamp,
        unpacked=unpacked,
        count=len(groups),
        digest=hashlib.sha256(json.dumps(hashed).encode()).hexdigest()[:16],
        fault=[fault.problem, fault.advice] if fault else None,
        fault_code=fault_code if fault else None,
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


def released_fault_code(fault: list[str] | None) -> str | None:
    """The code of a fault that was stored without one, or None if it may be a false alarm."""
    if not fault or _RELEASED_FALSE_ALARM.search(". ".join(fault)):
        return None
    return OTHER_FORMAT if fault[0].endswith(_RELEASED_OTHER_FORMAT) else DAMAGED


def load(file: Path | BinaryIO) -> Index | None:
    """A stored index, or None if it is missing, damaged (zip has checksums), too old or too new."""
    try:
        with zipfile.ZipFile(file) as archive:
            if any(entry.compress_type for entry in archive.infolist()):  # It might be of any size.
                return None
            entries = {name: archive.read(name) for name in _ENTRIES & set(archive.namelist())}
        stored = json.loads(entries["summary"])
        if stored.pop("version") != VERSION:
            return None
        code = entries.get(_FAULT_CODE, b"").decode() or released_fault_code(stored["fault"])
        summary = Summary(**stored, fault_code=code)
        names = json.loads(entries["names"])
        found = Index(
            summary,
            keys=entries["keys"],
            start_bytes=entries["starts"],
            member_bytes=entries["members"],
            extensions=names["extensions"],
            sparse=names["sparse"],
            signature_bytes=entries.get(_SIGNATURES, b""),
        )
    except Exception:  # Whatever is wrong with it, a scan makes a new one.
        return None
    if summary.fault and not summary.fault_code:
        return None
    # Without that entry, samples may have been taken for strays, of which only a few are named.
    if _STRAYS not in entries and (
        summary.ignored_count > len(summary.ignored) or possible_samples(summary.ignored)
    ):
        return None
    ragged = len(found.start_bytes) % _START_BYTES or len(found.member_bytes) % _MEMBER_BYTES
    return None if ragged else found
