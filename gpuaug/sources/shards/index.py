"""A shard's index: where each member of each sample lies. docs/shards.md gives the file format."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.sources.shards.grouping import Sample

VERSION = 1

ANY_BYTES = "surrogateescape"  # Names in a tar need not be UTF-8.


@dataclass(frozen=True)
class Summary:
    """What an epoch needs to know of a shard before it reads from it."""

    stamp: list[int]  # The shard's size, mtime and ctime when it was scanned.
    unpacked: int | None  # The size of the decompressed copy, if the shard is compressed.
    count: int
    digest: str  # Of the keys, the extensions and the sizes.
    fault: list[str] | None  # The problem and the advice, if the shard ends early.
    ignored: list[str]  # The first few files that belong to no sample,
    ignored_count: int  # and how many there are.


@dataclass(frozen=True)
class Index:
    summary: Summary
    keys: bytes  # Joined, which takes a fraction of the memory of a list.
    extensions: list[str]
    starts: NDArray[np.int64]  # [count + 1, 2]: a sample's first member, and its key's first byte.
    members: NDArray[np.int64]  # [members, 3]: extension number, offset, size.
    sparse: dict[str, list[tuple[int, int]]]  # The runs of a sparse member, by its offset.

    @property
    def nbytes(self) -> int:
        return len(self.keys) + self.starts.nbytes + self.members.nbytes

    def sample(self, number: int) -> tuple[str, tuple[str, ...], list[list[int]]]:
        """A sample's key, its members' names, and their rows of `members`."""
        (first, start), (last, end) = self.starts[number : number + 2].tolist()
        members = self.members[first:last].tolist()
        names = tuple([self.extensions[member[0]] for member in members])
        return self.keys[start:end].decode(errors=ANY_BYTES), names, members

    def sample_keys(self) -> Iterator[str]:
        ends = pairwise(self.starts[:, 1].tolist())
        return (self.keys[start:end].decode(errors=ANY_BYTES) for start, end in ends)

    @staticmethod
    def build(
        samples: list[Sample],
        ignored: list[str],
        fault: Fault | None,
        stamp: list[int],
        unpacked: int | None,
    ) -> "Index":
        entries = [member for sample in samples for member in sample.members]
        numbers = {name: i for i, name in enumerate(sorted({name for name, _ in entries}))}
        rows = [(numbers[name], entry.offset, entry.size) for name, entry in entries]
        content = [(s.key, sorted((name, e.size) for name, e in s.members)) for s in samples]
        summary = Summary(
            stamp,
            unpacked,
            len(samples),
            hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16],
            [fault.problem, fault.advice] if fault else None,
            ignored[:5],
            len(ignored),
        )
        keys = [sample.key.encode(errors=ANY_BYTES) for sample in samples]
        lengths = [(len(s.members), len(key)) for s, key in zip(samples, keys, strict=True)]
        return Index(
            summary,
            b"".join(keys),
            list(numbers),
            np.cumsum([(0, 0), *lengths], axis=0),
            np.array(rows, np.int64).reshape(-1, 3),
            {str(entry.offset): entry.sparse for _, entry in entries if entry.sparse is not None},
        )

    def save(self, file: BinaryIO) -> None:
        names = {"extensions": self.extensions, "sparse": self.sparse}
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("summary", json.dumps({"version": VERSION} | asdict(self.summary)))
            archive.writestr("names", json.dumps(names))
            archive.writestr("keys", self.keys)
            archive.writestr("starts", self.starts.astype("<i8").tobytes())
            archive.writestr("members", self.members.astype("<i8").tobytes())


def load(file: Path | BinaryIO) -> Index | None:
    """None if the file is missing, damaged (zip has checksums) or of an unknown version."""
    try:
        with zipfile.ZipFile(file) as archive:
            summary = json.loads(archive.read("summary"))
            if summary.pop("version") != VERSION:
                return None
            return Index(
                Summary(**summary),
                keys=archive.read("keys"),
                starts=np.frombuffer(archive.read("starts"), "<i8").reshape(-1, 2),
                members=np.frombuffer(archive.read("members"), "<i8").reshape(-1, 3),
                **json.loads(archive.read("names")),
            )
    except Exception:  # Whatever is wrong with it, a scan makes a new one.
        return None
