"""The counts and indexes of many shards in one file. See docs/internals/formats.md."""

import io
import json
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from gpuaug.core.errors import Error
from gpuaug.sources.shards import index, sidecars
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.tar import BLOCK
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network

VERSION = 1
SUFFIX = ".gpuaug"

_MAGIC = b"gpuaug manifest\n"
_FOOTER = struct.Struct("<QI")  # The table's length and its CRC-32.
_SPOTS = 32
_SIZES = "photo_sizes"  # An optional column: where each shard's PhotoSizes begin, and the end.
_SIZES_BYTES = 4 << 20  # That are read at once.
_MAX_TABLE_BYTES = 128 << 20  # About a million shards.
_MAX_UNRANGED_BYTES = 256 << 20  # From a server without ranges, it is held in memory.


class ManifestRow(NamedTuple):
    """One shard. The fields' names are those of the stored columns."""

    name: str  # Relative to the manifest's folder, else absolute or a URL.
    size: int
    samples: int
    digest: str
    spots: int  # A checksum of some members' headers.
    fault: list[str] | None
    end: int  # Of its index in the manifest. It begins where the one before ends.
    fault_code: str | None = None  # As in its index's summary.


class Manifest:
    """An open manifest. Its table is in columns, since 100,000 small objects are slow to make."""

    def __init__(self, location: Path | str, network: Network | None = None) -> None:
        """With a `network`, the location is a URL."""
        self.location = str(location)
        self.name = urls.shown(self.location) if network else self.location
        try:
            self._file = (
                _RemoteManifest(network, self.location)
                if network
                else _LocalManifest(Path(location))
            )
            columns = json.loads(self._read_table())
        except sidecars.TooLarge as error:
            raise Error(
                f"{self.name}: the manifest is over the limit of {_MAX_UNRANGED_BYTES >> 20} MiB "
                "for a server without range requests. Index the shards in several parts."
            ) from error
        except (OSError, ValueError) as error:
            message = f"{self.name}: cannot read the manifest ({error}). Run gpuaug index."
            raise Error(message) from error
        if (version := columns["version"]) != VERSION:
            raise Error(
                f"{self.name}: the manifest has version {version}. Upgrade gpuaug to read it."
            )
        self.names: list[str] = columns["name"]
        self.sizes: list[int] = columns["size"]
        self.samples: list[int] = columns["samples"]
        self.digests: list[str] = columns["digest"]
        self.faults: list[list[str] | None] = columns["fault"]
        self.fault_codes: list[str | None] = columns.get("fault_code") or [
            index.released_fault_code(fault) for fault in self.faults
        ]
        self.spots: list[int] = columns["spots"]
        self._ends: list[int] = columns["end"]
        self._size_bounds = self._as_bounds(columns.get(_SIZES))
        self._read_sizes = 0, b""  # The latest read, after its offset.

    def photo_sizes(self, row: int) -> bytes | None:
        """A shard's stored PhotoSizes, if it has any. The next shards' are read along."""
        if not self._size_bounds:
            return None
        start, end = self._size_bounds[row : row + 2]
        offset, data = self._read_sizes
        if not offset <= start <= end <= offset + len(data):
            try:
                stop = max(end, min(start + _SIZES_BYTES, self._size_bounds[-1]))
                offset, data = self._read_sizes = start, self._file.read(start, stop)
            except OSError:
                return None
        return data[start - offset : end - offset]

    def stored(self, row: int) -> Index | None:
        """A shard's stored index, if it is whole and of a plain tar."""
        found = self._load(row)
        if found is None or found.summary.unpacked is not None:
            return None
        return found if found.summary.digest == self.digests[row] else None

    def extensions(self, row: int) -> list[str]:
        """The extensions of a shard's members, or none if its index is damaged."""
        found = self._load(row)
        return found.extensions if found else []

    def _as_bounds(self, listed: Any) -> list[int]:
        """The column of sizes, or none if it is absent or senseless. The headers then serve."""
        if not isinstance(listed, list) or list(map(type, listed)) != [int] * (len(self.names) + 1):
            return []
        is_within = 0 <= listed[0] <= listed[-1] <= self._file.size()
        return listed if is_within and listed == sorted(listed) else []

    def _load(self, row: int) -> Index | None:
        start = self._ends[row - 1] if row else len(_MAGIC)
        try:
            return index.load(io.BytesIO(self._file.read(start, self._ends[row])))
        except OSError:
            return None

    def _read_table(self) -> bytes:
        if self._file.read(0, len(_MAGIC)) != _MAGIC:
            raise ValueError("it does not begin like one")
        end = self._file.size() - _FOOTER.size
        length, crc = _FOOTER.unpack(self._file.read(end, end + _FOOTER.size))
        if _MAX_TABLE_BYTES < length <= end:
            raise ValueError(f"its table is over the limit of {_MAX_TABLE_BYTES >> 20} MiB")
        table = self._file.read(end - length, end) if length <= end else b""
        if not table or zlib.crc32(table) != crc:
            raise ValueError("it is cut short or damaged")
        return table


class _LocalManifest(NamedTuple):
    path: Path

    def size(self) -> int:
        return self.path.stat().st_size

    def read(self, start: int, end: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)


class _RemoteManifest:
    def __init__(self, network: Network, url: str) -> None:
        self._network = network
        self._found = network.find(url)
        self._whole = None
        if not self._found.ranges:
            self._whole = sidecars.download(network, self._found, _MAX_UNRANGED_BYTES)

    def size(self) -> int:
        return self._found.size or len(self._whole or b"")

    def read(self, start: int, end: int) -> bytes:
        if self._whole is not None:
            return self._whole[start:end]
        return self._network.read(self._found, start, min(end, self.size()))


def usual_name(shards: Iterable[str]) -> str:
    """A manifest's default name, from its shards' names, so that train and val get one each."""
    prefix = os.path.commonprefix([name.partition(".")[0] for name in shards])  # noqa: RUF071
    return (re.sub(r"[-_ ]*\d*$", "", prefix) or "shards") + SUFFIX


def spot_checksum(found: Index, read: Callable[[int, int], bytes]) -> int:
    """A checksum of some members' headers. Unlike a date, it survives a copy of the shard."""
    offsets = sorted(offset for offset in found.members["offset"].tolist() if offset > 0)
    chosen = {offsets[(len(offsets) - 1) * i // _SPOTS] for i in range(_SPOTS + 1) if offsets}
    return zlib.crc32(b"".join(read(offset - BLOCK, offset) for offset in sorted(chosen)))


def describe(plain: BinaryIO, found: Index) -> tuple[ManifestRow, bytes]:
    """A shard's row, still without a name, and its saved index, as `write` takes them."""
    stored = io.BytesIO()
    # Signatures that do not follow from names would vouch for a shard whose names have changed.
    replace(found, signature_bytes=b"").save(stored)
    row = ManifestRow(
        name="",
        size=found.summary.size,
        samples=found.summary.count,
        digest=found.summary.digest,
        spots=spot_checksum(found, lambda start, end: os.pread(plain.fileno(), end - start, start)),
        fault=found.summary.fault,
        end=0,
        fault_code=found.summary.fault_code,
    )
    return row, stored.getvalue()


def write(
    file: BinaryIO, shards: Iterable[tuple[ManifestRow, bytes]], sizes: Sequence[bytes] = ()
) -> None:
    """Write a manifest of these rows and saved indexes. Each row's `end` is filled in here.

    `sizes` has each shard's stored PhotoSizes, or is empty. It is looked at after `shards`.
    """
    file.write(_MAGIC)
    rows = []
    for row, stored in shards:
        file.write(stored)
        rows.append(row._replace(end=file.tell()))
    columns = {name: [getattr(row, name) for row in rows] for name in ManifestRow._fields}
    if sizes:
        columns[_SIZES] = list(accumulate(map(len, sizes), initial=file.tell()))
        file.writelines(sizes)
    table = json.dumps({"version": VERSION, **columns}, separators=(",", ":")).encode()
    file.write(table + _FOOTER.pack(len(table), zlib.crc32(table)))
