"""The counts and indexes of many shards in one file. docs/shards.md gives the format."""

import contextlib
import io
import json
import os
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from gpuaug.errors import Error
from gpuaug.sources import index
from gpuaug.sources.index import Index

VERSION = 1
SUFFIX = ".gpuaug"

_MAGIC = b"gpuaug manifest\n"
_FOOTER = struct.Struct("<QI")  # The table's length and its CRC-32.
_SPOTS = 32


class Entry(NamedTuple):
    """One shard."""

    name: str  # Relative to the manifest's folder, or absolute if it is not below that.
    size: int
    samples: int
    digest: str
    spots: int
    fault: list[str] | None
    end: int  # Of its index in the manifest. It begins where the one before ends.


class Manifest:
    """Holds the table in columns, since a hundred thousand small objects are slow to make."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                if file.read(len(_MAGIC)) != _MAGIC:
                    raise ValueError("it does not begin like one")
                end = file.seek(-_FOOTER.size, os.SEEK_END)
                length, crc = _FOOTER.unpack(file.read())
                file.seek(max(end - length, 0))
                table = file.read(length) if length <= end else b""
            if not table or zlib.crc32(table) != crc:
                raise ValueError("it is cut short or damaged")
            self._columns = json.loads(table)
        except (OSError, ValueError) as error:
            raise Error(f"{path}: cannot read the manifest ({error}). Run gpuaug index.") from error
        if (version := self._columns["version"]) != VERSION:
            raise Error(f"{path}: the manifest has version {version}. Upgrade gpuaug to read it.")

    def __getitem__(self, number: int) -> Entry:
        return Entry(*(self._columns[field][number] for field in Entry._fields))

    def summary(self, number: int) -> tuple[int, str, list[str] | None]:
        columns = self._columns
        return columns["samples"][number], columns["digest"][number], columns["fault"][number]

    def column(self, field: str) -> list[Any]:
        return cast("list[Any]", self._columns[field])

    def index(self, number: int, shard: Path) -> Index | None:
        """The stored index, if the plain tar at `shard` still looks as it says."""
        entry, start = self[number], self[number - 1].end if number else len(_MAGIC)
        try:
            with self.path.open("rb") as file:
                stored = os.pread(file.fileno(), entry.end - start, start)
        except OSError:
            return None
        found = index.load(io.BytesIO(stored))
        if not found or found.summary.unpacked is not None or found.summary.digest != entry.digest:
            return None
        with contextlib.suppress(OSError):
            if shard.stat().st_size == entry.size and spots(shard, found) == entry.spots:
                return found
        return None


def spots(shard: Path, found: Index) -> int:
    """A checksum of some members' headers. Unlike a date, it survives a copy of the shard."""
    offsets = sorted(offset for offset in found.members[:, 1].tolist() if offset > 0)
    chosen = {offsets[(len(offsets) - 1) * i // _SPOTS] for i in range(_SPOTS + 1) if offsets}
    with shard.open("rb", buffering=0) as file:
        return zlib.crc32(b"".join(os.pread(file.fileno(), 512, at - 512) for at in sorted(chosen)))


def write(file: BinaryIO, entries: Iterable[tuple[Entry, bytes]]) -> None:
    """Each shard comes with its saved index. Their `end` is filled in here."""
    file.write(_MAGIC)
    rows = []
    for entry, stored in entries:
        file.write(stored)
        rows.append(entry._replace(end=file.tell()))
    columns = dict(zip(Entry._fields, zip(*rows, strict=True), strict=True))
    table = json.dumps({"version": VERSION, **columns}, separators=(",", ":")).encode()
    file.write(table + _FOOTER.pack(len(table), zlib.crc32(table)))
