"""Lists the files of a tar archive, and notices one that is cut, damaged or no tar at all.

`tarfile` parses all but the plainest headers. It takes a cut, a damaged header and the end of the
first of several joined archives all for the end of the file, so each end it reports is checked.
"""

import io
import posixpath
import re
import tarfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from gpuaug.core.errors import Fault

NOWHERE = -1  # The offset of a link whose target is not in the archive.
BLOCK = tarfile.BLOCKSIZE

# The fields of a header.
_NAME = slice(0, 100)
_SIZE = slice(124, 136)
_CHECKSUM = slice(148, 156)
_TYPE = 156
_MAGIC = slice(257, 262)
_PREFIX = slice(345, 500)

_MAX_HEADER_BYTES = 16 << 20
_MAX_LINK_HOPS = 8
_SHORT_NAME = 96  # It fits a header, with a ./ before it.
# tar pads an archive to whole records. More zeros than that are an unfinished download's.
_USUAL_PADDING = 128 << 10
_MAX_RECORD_BYTES = 16 << 20
_MAX_TRAILING_BYTES = 1 << 20  # After an archive: a signature, or what a download tool printed.
_HEADER_START = re.compile(rb"[^\0]+\0+(?:[0-7 ]{7}.*)?|[^\0]{100}[0-7 ]{7}\0.*", re.DOTALL)
# A size and a checksum in octal, the type of a regular file, and no prefix to the name.
# GNU headers never have one. Incremental archives keep a date there, which tarfile takes for one.
_PLAIN_HEADER = re.compile(
    rb"(?s).{124}(?P<size>[0-7]{11}).{13}(?P<checksum>[0-7]{6})\0 0"
    rb"(?:.{188}\0.{166}|.{100}ustar  \0.{247})"
)

_COMPRESSIONS = {
    rb"\x1f\x8b\x08": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": "bzip2",
    rb"\xfd7zXZ\x00": "xz",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd",
}

_UNPACK = "Unpack it, and pass gpuaug.ImageFolder(folder) or run gpuaug pack"
_WRAP = "Pass a map-style dataset that reads it, or write its samples to tar shards"
_PACK = "Convert it, or its whole folder, with gpuaug pack INPUT OUT, and pass OUT"
_HUGGING_FACE = 'Pass datasets.load_dataset("arrow", data_files=path, split="train") as the source'
_IN_FOLDER = "Pass its folder as gpuaug.ImageFolder(folder)"

# Files that are passed for shards by mistake, by how they begin: what each is, and the advice.
_OTHER_FORMATS = {
    rb"PAR1": ("a parquet file", _PACK),
    rb"ARROW1\0|\xff{4}..\0\0\x10\0\0\0": ("an Arrow file", _HUGGING_FACE),
    rb".{16}\xde\xc0\xef\xbe": ("an LMDB file", "Open it with gpuaug.Lmdb(path)"),
    rb"PK\x03\x04": ("a zip archive", _UNPACK),
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", _UNPACK),
    rb"Rar!\x1a\x07": ("a RAR archive", _UNPACK),
    rb"\x04\x22\x4d\x18": ("an LZ4 file", "Decompress it with lz4 -d"),
    rb"\x89HDF\r\n": ("an HDF5 file", _WRAP),
    rb"\x93NUMPY": ("a NumPy array", _WRAP),
    rb"\x0a\x23\xd7\xce": ("an MXNet RecordIO file", _WRAP),
    rb"\xff\xd8\xff": ("a JPEG image", _IN_FOLDER),
    rb"\x89PNG\r\n": ("a PNG image", _IN_FOLDER),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the file with git lfs pull"),
}


class OtherFormat(Fault):
    """The file is of a known format that is not tar, so skipping it would not help."""


class TarMember(NamedTuple):
    name: str
    offset: int
    size: int
    archive: int  # Which of the joined archives.
    sparse: list[tuple[int, int]] | None = None  # Where the stored runs belong: (start, length).


class TarContents(NamedTuple):
    members: list[TarMember]
    fault: Fault | None  # Why the list ends early.
    cut: str | None  # The name of a file of which only the beginning is there.
    trailing: int = 0  # How many bytes of something else follow the last archive.


class _HeaderReader(io.BufferedReader):
    """Refuses huge reads. tarfile reads a pax header whole, however long it claims to be."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError("header too long")
        return super().read(size)


def list_tar(tar: Path | int) -> TarContents:
    """List the tar at a path, or behind a descriptor, which is left open."""
    with _HeaderReader(io.FileIO(tar, closefd=isinstance(tar, Path))) as file:
        return _TarWalk(file).run()


def list_bytes(data: bytes) -> TarContents:
    with _HeaderReader(io.BytesIO(data)) as file:
        return _TarWalk(file).run()


def has_magic(header: bytes) -> bool:
    return header[_MAGIC] == b"ustar"


def compression_of(head: bytes) -> str | None:
    """The name of the compression of data that begins with these bytes, if it has one."""
    return next((name for start, name in _COMPRESSIONS.items() if re.match(start, head)), None)


def headers_start(name: str, offset: int) -> int:
    """Where the headers of the file at `offset` may begin. One block holds a short ASCII name."""
    if len(name) <= _SHORT_NAME and name.isascii():
        return max(offset - BLOCK, 0)
    return max(offset - (3 + len(_encoded(name)) // BLOCK) * BLOCK, 0)


def announces(headers: bytes, name: str, size: int) -> bool:
    """Whether these bytes end in the header of such a file, after its long name if it has one."""
    header = headers[-BLOCK:]
    if len(header) != BLOCK or header[_SIZE].strip(b"\0 ").lstrip(b"0") != _octal(size):
        return False
    wanted = _encoded(name).lower()
    stored = header[_NAME].partition(b"\0")[0]
    if header[_PREFIX.start] and header[_MAGIC.stop] == 0:
        stored = header[_PREFIX].partition(b"\0")[0] + b"/" + stored
    if stored.lower().lstrip(b"./") == wanted.lstrip(b"./"):
        return True
    if len(stored) < _SHORT_NAME and not stored.isascii():  # It is whole, and another's.
        return False
    before = headers[:-BLOCK].lower()
    return wanted + b"\0" in before or wanted + b"\n" in before  # As GNU and pax end a name.


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _octal(number: int) -> bytes:
    return b"%o" % number if number else b""


class _TarWalk:
    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        self._members: list[TarMember] = []
        self._by_name: dict[str, TarMember] = {}
        self._links: dict[str, str] = {}
        self._cut: str | None = None
        self._trailing = 0

    def run(self) -> TarContents:
        fault = None
        try:
            at = self._archive(0, 0)
            archive = 0
            while at < self._size:
                archive += 1
                at = self._archive(at, archive)
        except Fault as found:
            fault = found
        members = [self._follow(member) for member in self._members]
        return TarContents(members, fault, self._cut, self._trailing)

    def _archive(self, at: int, number: int) -> int:
        """Read one archive, and return where the next one would begin."""
        self._file.seek(at)
        try:
            archive: Any = tarfile.TarFile(fileobj=self._file, encoding="utf-8")
            archive.offset = at  # It has read one header already, which is read again.
            archive.firstmember = None
            while info := self._plain(archive) or archive.next():
                archive.members.clear()
                if archive.offset <= at:  # A negative size.
                    break
                at = archive.offset
                self._add(info, number, at)
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
            pass  # `_end` finds that there is no end marker here.
        return self._end(at)

    def _plain(self, archive: Any) -> tarfile.TarInfo | None:
        """Do as `archive.next()` for the header of an ordinary file, in a fifth of the time."""
        self._file.seek(min(archive.offset, self._size))
        block = self._file.read(BLOCK)
        match = _PLAIN_HEADER.fullmatch(block)
        # Adler-32's low half is 1 plus the sum of the bytes. A checksum counts itself as 8 spaces.
        checksum = (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[_CHECKSUM]) + 8 * 0x20
        if not match or int(match["checksum"], 8) != checksum:
            self._file.seek(-len(block), io.SEEK_CUR)
            return None
        info = tarfile.TarInfo(block[_NAME].partition(b"\0")[0].decode(errors="surrogateescape"))
        info.size = int(match["size"], 8)
        info.offset_data = archive.offset + BLOCK
        archive.offset = info.offset_data + -(-info.size // BLOCK) * BLOCK
        return info

    def _add(self, info: tarfile.TarInfo, archive: int, end: int) -> None:
        name = normal(info.name)
        member = TarMember(name, info.offset_data, info.size, archive, info.sparse)  # type: ignore[arg-type]
        if end > self._size and info.isreg():
            have = self._size - info.offset_data
            if info.sparse or have < info.size:
                self._cut = name
                problem = f"is cut short: {name!r} ends after {have:,} of {info.size:,} bytes"
                raise Fault(problem, "Download it again")
        if info.islnk() and (target := self._by_name.get(normal(info.linkname))):
            member = target._replace(name=name, archive=archive)
            if target.name in self._links:
                self._links[name] = self._links[target.name]
        elif info.islnk() or info.issym():
            member = TarMember(name, NOWHERE, 0, archive)
            folder = posixpath.dirname(name) if info.issym() else ""
            self._links[name] = posixpath.normpath(posixpath.join(folder, info.linkname))
        elif not info.isreg():
            return
        self._members.append(member)
        self._by_name[name] = member

    def _end(self, at: int) -> int:
        """Check for the end marker at `at`, and skip the zeros that follow it."""
        self._file.seek(min(at, self._size))
        block = self._file.read(BLOCK)
        if block != bytes(BLOCK):
            raise self._no_end(at, block)
        self._file.seek(at)
        while chunk := self._file.read(2048 * BLOCK):
            if rest := len(chunk.lstrip(b"\0")):
                start = self._file.tell() - rest
                if 2 * BLOCK <= start - at <= _USUAL_PADDING and self._is_trailing(start):
                    self._trailing = self._size - start
                    return self._size
                return start // BLOCK * BLOCK
        zeros = self._size - at - 2 * BLOCK
        record = 1 << max(zeros, 1).bit_length()
        if zeros > _USUAL_PADDING and (self._size % record or record > _MAX_RECORD_BYTES):
            raise Fault(f"is cut short: its last {zeros:,} bytes are zeros", "Download it again")
        return self._size

    def _is_trailing(self, start: int) -> bool:
        """Whether the bytes from here on are few, and neither an archive nor what is left of one.

        Zeros in the middle of a damaged tar look like an end marker too, but its real one follows.
        """
        if self._size - start > _MAX_TRAILING_BYTES:
            return False
        self._file.seek(start)
        rest = self._file.read(self._size - start)
        if b"ustar" in rest or bytes(BLOCK) in rest or compression_of(rest):
            return False
        return bool(start % BLOCK) or not _HEADER_START.fullmatch(rest[:BLOCK])

    def _no_end(self, at: int, block: bytes) -> Fault:
        if not self._size:
            return Fault("is an empty file", "Download it again")
        if at == 0 and not has_magic(block):
            return _not_a_tar(block)
        # A long name or a pax header takes further blocks, and the cut may be in those.
        if len(block) < BLOCK or (block[_TYPE] in b"xgLK" and self._size - at < 4 * BLOCK):
            problem = f"is cut short: it ends after {self._size:,} bytes, without tar's end marker"
            return Fault(problem, "Download it again")
        return Fault(f"is damaged: it has no valid tar header at byte {at:,}", "Fetch it again")

    def _follow(self, member: TarMember) -> TarMember:
        """Give a symbolic link the bytes of its target, which may come later in the archive."""
        target = member
        for _ in range(_MAX_LINK_HOPS):
            if target.offset == NOWHERE:
                target = self._by_name.get(self._links[target.name], target)
        return (
            target._replace(name=member.name, archive=member.archive)
            if target != member
            else member
        )


def _not_a_tar(head: bytes) -> Fault:
    for start, (name, advice) in _OTHER_FORMATS.items():
        if re.match(start, head, re.DOTALL):
            return OtherFormat(f"is {name}, not a tar archive", advice)
    return Fault(f"is not a tar archive: it begins with {head[:24]!r}", "Check what the file is")


def normal(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")
