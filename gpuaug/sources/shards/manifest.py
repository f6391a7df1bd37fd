"""The counts and indexes of many shards in one file. docs/shards.md gives the format."""

import contextlib
import io
import json
import os
import re
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from gpuaug.core.errors import Error
from gpuaug.sources.shards import index
from gpuaug.sources.shards.index import Index
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network

VERSION = 1
SUFFIX = ".gpuaug"

_MAGIC = b"gpuaug manifest\n"
_FOOTER = struct.Struct("<QI")  # The table's length and its CRC-32.
_SPOTS = 32


class Entry(NamedTuple):
    """One shard."""

    name: str  # Relative to the manifest's folder, else absolute or a URL.
    size: int
    samples: int
    digest: str
    spots: int
    fault: list[str] | None
    end: int  # Of its index in the manifest. It begins where the one before ends.


class Manifest:
    """Holds the table in columns, since a hundred thousand small objects are slow to make."""

    def __init__(self, path: Path | str, network: Network | None = None) -> None:
        """With a `network`, the path is a URL."""
        self.location = str(path)
        self.path = path = urls.shown(self.location) if network else self.location
        self._file = _Remote(network, self.location) if network else _Local(Path(path))
        try:
            if self._file.read(0, len(_MAGIC)) != _MAGIC:
                raise ValueError("it does not begin like one")
            end = self._file.size() - _FOOTER.size
            length, crc = _FOOTER.unpack(self._file.read(end, end + _FOOTER.size))
            table = self._file.read(end - length, end) if length <= end else b""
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

    def stored(self, number: int) -> Index | None:
        """The index that is stored, if it is whole and of a plain tar."""
        entry, start = self[number], self[number - 1].end if number else len(_MAGIC)
        try:
            found = index.load(io.BytesIO(self._file.read(start, entry.end)))
        except OSError:
            return None
        plain = found and found.summary.unpacked is None and found.summary.digest == entry.digest
        return found if plain else None

    def index(self, number: int, shard: Path) -> Index | None:
        """The stored index, if the plain tar at `shard` still looks as it says."""
        entry, found = self[number], self.stored(number)
        if not found:
            return None
        with contextlib.suppress(OSError):
            if shard.stat().st_size == entry.size and spots(shard, found) == entry.spots:
                return found
        return None


class _Local(NamedTuple):
    path: Path

    def size(self) -> int:
        return self.path.stat().st_size

    def read(self, start: int, end: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)


class _Remote:
    def __init__(self, network: Network, url: str) -> None:
        self._network, self._found = network, network.find(url)
        self._whole = None if self._found.ranges else network.read(self._found)

    def size(self) -> int:
        return self._found.size or len(self._whole or b"")

    def read(self, start: int, end: int) -> bytes:
        if self._whole is not None:
            return self._whole[start:end]
        return self._network.read(self._found, start, min(end, self.size()))


def usual_name(shards: Iterable[str]) -> str:
    """From the shards' file names, so that train and val in one folder each get their own."""
    prefix = os.path.commonprefix([name.partition(".")[0] for name in shards])  # noqa: RUF071
    return (re.sub(r"[-_ ]*\d*$", "", prefix) or "shards") + SUFFIX


def spots(shard: Path, found: Index) -> int:
    with shard.open("rb", buffering=0) as file:
        return _spots(file, found)


def _spots(plain: BinaryIO, found: Index) -> int:
    """A checksum of some members' headers. Unlike a date, it survives a copy of the shard."""
    offsets = sorted(offset for offset in found.members[:, 1].tolist() if offset > 0)
    chosen = {offsets[(len(offsets) - 1) * i // _SPOTS] for i in range(_SPOTS + 1) if offsets}
    return zlib.crc32(b"".join(os.pread(plain.fileno(), 512, at - 512) for at in sorted(chosen)))


def describe(plain: BinaryIO, found: Index) -> tuple[Entry, bytes]:
    """A shard as `write` takes it, but for its name."""
    summary, stored, spots = found.summary, io.BytesIO(), _spots(plain, found)
    found.save(stored)
    entry = Entry("", summary.stamp[0], summary.count, summary.digest, spots, summary.fault, 0)
    return entry, stored.getvalue()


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
