"""One remote shard's bytes, from the cache where it has them and else from where they live."""

import hashlib
import io
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import BinaryIO

from gpuaug.core.errors import Error
from gpuaug.core.system import launcher
from gpuaug.core.system.locks import turn
from gpuaug.sources.shards import compression, index, sidecars
from gpuaug.sources.shards.base import Busy
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.tar import BLOCK, compression_of
from gpuaug.sources.shards.verify import ShardFile, changed
from gpuaug.sources.storage import streams, urls
from gpuaug.sources.storage.cache import BoundedCache, PartialFile, discard, pinned
from gpuaug.sources.storage.driver import Refused
from gpuaug.sources.storage.network import Network, RemoteFile
from gpuaug.sources.storage.pieces import ByteRange, Pieces, merged

GAP = 8 * BLOCK  # Bytes between members that are fetched along: padding and long headers.

_SCANNED = "scanned.index"
_LISTED = "listed.index"  # Built from DALI's.
_PATIENCE_SECONDS = 120  # With another process's download, or with the room that it takes.
_POLL_SECONDS = 0.05
_MAX_DOWNLOADS = 8
_ROOM_PER_DOWNLOAD = 8  # In shards: the packed bytes, the unpacked ones, and those being read.

log = logging.getLogger("gpuaug")


class Downloads:
    """Lets as many whole downloads run at once as the cache has room for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._largest = 0
        self.has_warned = False  # That the cache cannot take what is fetched ahead.

    def note_size(self, size: int) -> None:
        with self._lock:
            self._largest = max(self._largest, size)

    @contextmanager
    def admitted(self, cache_size: int, check: Callable[[], None]) -> Iterator[None]:
        """Waits for a turn. `check` raises if the wait should end."""
        room = cache_size // (_ROOM_PER_DOWNLOAD * launcher.local_ranks())
        while True:
            with self._lock:
                fitting = room // self._largest if self._largest else 1
                if self._running < min(max(fitting, 1), _MAX_DOWNLOADS):
                    self._running += 1
                    break
            time.sleep(_POLL_SECONDS / 5)
            check()
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1


class Mirror(ShardFile):
    """A remote shard and its files in the cache. Offsets are in the plain tar.

    A shard that is not `seekable` is only downloaded whole.
    """

    is_local = False

    def __init__(
        self, file: RemoteFile, network: Network, cache: BoundedCache, downloads: Downloads
    ) -> None:
        self.file = file
        self.name = urls.shown(file.url)
        self.stamp = [file.size or 0, 0, 0]
        self.seekable = file.ranges and not compression_of(file.head)
        # The head tells objects apart where the server gives no version, or only whole seconds.
        identity = f"{file.url}\n{file.size}\n{file.version}\n".encode(errors="surrogateescape")
        self.folder = cache.folder / hashlib.sha256(identity + file.head).hexdigest()[:32]
        self.pieces = Pieces(cache, self.folder)
        self._network = network
        self._cache = cache
        self._downloads = downloads
        self._lock = threading.RLock()
        self._scanned: Index | None = None
        self._times_downloaded = 0
        self._stdin_copy: BinaryIO | None = None  # It cannot be made again, so is read while open.

    @property
    def size(self) -> int | None:
        return self.file.size if self.seekable else None

    @property
    def plain_size(self) -> int:
        """The tar's bytes. For a compressed shard that is not scanned yet, the compressed ones."""
        return self._scanned.summary.plain_size if self._scanned else self.file.size or 0

    def read(self, start: int, end: int) -> bytes:
        if (data := self.pieces.read(start, end)) is not None:
            return data
        if self.seekable:
            return self._network.read(self.file, start, end)
        with self.whole() as (plain, _):
            return os.pread(plain.fileno(), end - start, start)

    def sidecar(self) -> sidecars.Sidecar | None:
        if urls.is_stream(self.file.url):
            return None
        return sidecars.find(urls.split(self.file.url).name, self._read_beside)

    def has(self, wanted: ByteRange) -> bool:
        """Whether one piece holds these bytes. It then counts as just used."""
        start, end = wanted
        piece = self.pieces.holding(start, end)
        return piece is not None and self.pieces.touch(piece)

    def fetch(self, ranges: list[ByteRange]) -> None:
        """See that the cache has these ranges, if it can take them."""
        pieces = {(start, end): self.pieces.holding(start, end) for start, end in ranges}
        there = {piece for piece in set(pieces.values()) if piece and self.pieces.touch(piece)}
        missing = [wanted for wanted, piece in pieces.items() if piece not in there]
        try:
            if missing and not self.seekable:
                with self.whole():
                    return
            for start, end in merged(missing, GAP):
                with self._cache.partial(self.folder, end - start) as out:
                    self._network.copy(self.file, start, end, out.write)
                    self.pieces.publish(out, start)
        except OSError as error:
            if not self._downloads.has_warned:
                self._downloads.has_warned = True
                folder = self._cache.folder
                log.warning("Cannot fetch ahead into %s (%s), so reading is slow.", folder, error)

    def cached(self) -> Index | None:
        """The index, if the shard as it is now has been scanned."""
        if self._scanned is None and (found := index.load(self.folder / _SCANNED)):
            # Without a version, only the copy that was scanned is known to match the index.
            self.pieces.refresh()
            if self.file.version or self.pieces.holding(0, found.summary.plain_size):
                self._scanned = found
        return self._scanned

    def listed(self, build: Callable[[], Index | None], wait: bool = True) -> Index | None:
        if not (found := index.load(self.folder / _LISTED)) and (found := build()):
            self._save_index(_LISTED, found)
        return found

    def scan(self, wait: bool = True, stale: Index | None = None) -> Index:
        if stale:
            self._distrust_scan()
        if found := self.cached():
            return found
        with self.whole(wait) as (_, found):
            return found

    @contextmanager
    def whole(self, wait: bool = True) -> Iterator[tuple[BinaryIO, Index]]:
        """The plain tar, which stays in the cache meanwhile, and its index.

        Without `wait`, it raises Busy instead of waiting for another process's download.
        """
        with ExitStack() as stack:
            with self._lock:
                found = self._stored(stack)
                if not found:
                    self._downloads.note_size(self.file.size or 0)
                    with self._downloads.admitted(self._cache.size, self._network.check):
                        found = self._download_in_turn(stack, wait)
            yield found

    def _read_beside(self, name: str, limit: int) -> bytes | None:
        """Another file in the shard's folder, if it is there."""
        try:
            found = self._network.find(urls.beside(self.file.url, name))
            return sidecars.download(self._network, found, limit)
        except Refused:  # Servers refuse a name that they do not know in many ways.
            return None

    def _distrust_scan(self) -> None:
        """Mend or discard the cached index, which a tar header has contradicted.

        The index may only lack signatures, which are then read from the cached tar. Without that,
        the object may have been replaced under the same version, so all that is cached of it goes.
        """
        with self._lock, ExitStack() as stack:
            if self._times_downloaded:  # This process has only just made the index.
                return
            if cached := self._stored(stack):
                plain, found = cached
                self._scanned = found.signed(plain)
                self._save_index(_SCANNED, self._scanned)
            else:
                discard(self.folder)
                self._scanned = None

    def _save_index(self, name: str, found: Index) -> None:
        stored = io.BytesIO()
        found.save(stored)
        try:
            with self._cache.partial(self.folder, len(stored.getvalue())) as out:
                out.write(stored.getvalue())
                self._cache.publish(out, name)
        except OSError as error:
            log.warning("The index of %s is not kept: %s.", self.name, error.strerror)

    def _stored(self, stack: ExitStack) -> tuple[BinaryIO, Index] | None:
        """What `whole` gives, if that takes no download."""
        if not (found := self.cached()):
            return None
        if self._stdin_copy and not self._stdin_copy.closed:
            return self._stdin_copy, found
        self.pieces.refresh()
        piece = self.pieces.holding(0, found.summary.plain_size)
        if piece is None or not self.pieces.touch(piece):
            return None
        try:
            return stack.enter_context(pinned(self.pieces.path(piece))), found
        except OSError:
            return None

    def _download_in_turn(self, stack: ExitStack, wait: bool) -> tuple[BinaryIO, Index]:
        """Of the processes that share the cache, one downloads and the others find its copy."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with turn(self._cache.lock(self.folder), _POLL_SECONDS if wait else 0) as mine:
                if mine or time.monotonic() > deadline:
                    try:
                        return self._stored(stack) or self._download(stack)
                    except OSError as error:
                        raise Error(
                            f"{self.name}: cannot copy the shard into {self._cache.folder} "
                            f"({error.strerror}). Make room there, raise cache_size, or choose "
                            "another cache_dir."
                        ) from error
            if not wait:
                raise Busy
            self._network.check()

    def _download(self, stack: ExitStack) -> tuple[BinaryIO, Index]:
        """Download, unpack and scan the shard. The plain tar stays open on `stack`."""
        self._times_downloaded += 1
        if self._times_downloaded == 3:
            log.warning("%s is downloaded again and again. Raise cache_size.", self.name)
        unpacked = None
        fault = None
        with ExitStack() as temporary:
            received = temporary.enter_context(self._partial(self.file.size or 0))
            self._receive(received)
            size = received.finish()
            if compression_of(os.pread(received.file.fileno(), 16, 0)):
                plain = stack.enter_context(self._partial(0, beside=size))
                fault = compression.decompress(received.file, plain)
                unpacked = plain.finish()
            else:
                plain = received
                stack.enter_context(temporary.pop_all())
        self._downloads.note_size(plain.tell())
        built = index.scan(plain.file, [size, 0, 0], unpacked, fault)
        self._check_download(built)
        self._scanned = built
        self.pieces.publish(plain, 0)
        self._save_index(_SCANNED, built)
        if self.file.url == urls.STDIN:
            self._stdin_copy = plain.file
        return plain.file, built

    def _receive(self, out: PartialFile) -> None:
        if self.file.url == urls.STDIN:
            streams.copy_stdin(out, self._network)
        elif urls.is_stream(self.file.url):
            streams.copy_command(self.file.url, out, self._network)
        else:
            self._network.copy(self.file, 0, None, out.write)

    def _partial(self, size: int, beside: int = 0) -> AbstractContextManager[PartialFile]:
        check = self._network.check
        return self._cache.partial(self.folder, size, _PATIENCE_SECONDS, check, beside)

    def _check_download(self, built: Index) -> None:
        """Raise if a download may be incomplete, or if it differs from an earlier one."""
        if built.summary.fault and self.file.size is None and not urls.is_stream(self.file.url):
            raise Error(
                f"{self.name}: the shard {built.summary.problem}. The server does not give its "
                "length, so the download may have broken off. Try again, or check the file."
            )
        before = self._scanned
        if before and (before.keys != built.keys or before.member_bytes != built.member_bytes):
            raise changed(self.name)
