"""One remote shard's bytes, from the cache where it has them and else from where they live."""

import hashlib
import io
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from gpuaug.core import launcher
from gpuaug.core.errors import Error, Fault
from gpuaug.core.locks import turn
from gpuaug.sources.shards import compression, index, tar
from gpuaug.sources.shards.grouping import group
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.reader import changed
from gpuaug.sources.storage import streams, urls
from gpuaug.sources.storage.network import Found, Network
from gpuaug.sources.storage.pieces import GAP, Pieces, Span, merged
from gpuaug.sources.storage.store import Partial, Store, pinned

_PATIENCE_SECONDS = 120  # With another process's download, or with the room that it takes.
_POLL_SECONDS = 0.05
_MAX_DOWNLOADS = 8
_ROOM_PER_DOWNLOAD = 8  # In shards: the packed bytes, the unpacked ones, and those being read.

log = logging.getLogger("gpuaug")


class Busy(Error):
    """Another process is downloading the shard."""


class Gate:
    """Lets as many whole downloads run at once as the cache has room for."""

    def __init__(self) -> None:
        self._lock, self._running, self.largest = threading.Lock(), 0, 0

    @contextmanager
    def passing(self, room: int, size: int | None, check: Callable[[], None]) -> Iterator[None]:
        room //= _ROOM_PER_DOWNLOAD * launcher.local_ranks()
        while True:
            with self._lock:
                self.largest = max(self.largest, size or 0)
                fitting = room // self.largest if self.largest else 1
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


class Copy:
    def __init__(self, found: Found, network: Network, store: Store, gate: Gate) -> None:
        self.found, self.name = found, urls.shown(found.url)
        self._network, self._store, self._gate = network, store, gate
        self.seekable = found.ranges and not compression.detect(found.head)
        # The head tells objects apart where the server gives no version, or only whole seconds.
        identity = f"{found.url}\n{found.size}\n{found.version}\n".encode(errors="surrogateescape")
        self.folder = store.folder / hashlib.sha256(identity + found.head).hexdigest()[:32]
        self.pieces, self._lock = Pieces(store, self.folder), threading.RLock()
        self._scanned: Index | None = None
        self._downloads = 0

    @property
    def plain_size(self) -> int:
        summary = self._scanned.summary if self._scanned else None
        return (summary.unpacked or summary.stamp[0]) if summary else self.found.size or 0

    def read(self, start: int, end: int) -> bytes:
        if (data := self.pieces.read(start, end)) is not None:
            return data
        if self.seekable:
            return self._network.read(self.found, start, end)
        with self.whole() as (file, _):
            return os.pread(file.fileno(), end - start, start)

    def has(self, start: int, end: int) -> bool:
        """Whether one piece holds these bytes. It then counts as just used."""
        piece = self.pieces.holding(start, end)
        return piece is not None and self.pieces.touch(piece)

    def fetch(self, spans: list[Span]) -> None:
        """See that the cache has these. Raises OSError if it cannot take them."""
        pieces = {span: self.pieces.holding(*span) for span in spans}
        there = {piece for piece in set(pieces.values()) if piece and self.pieces.touch(piece)}
        missing = [span for span, piece in pieces.items() if piece not in there]
        if missing and not self.seekable:
            with self.whole():
                return
        for start, end in merged(missing, GAP):
            with self._store.partial(self.folder, end - start) as out:
                self._network.copy(self.found, start, end, out.write)
                self.pieces.publish(out, start)

    def scanned(self) -> Index | None:
        """The index, if the shard as it is now has been scanned."""
        self._scanned = self._scanned or self.recall("scanned.index")
        return self._scanned

    def scan(self, wait: bool = True) -> Index:
        if found := self.scanned():
            return found
        with self.whole(wait) as (_, found):
            return found

    def recall(self, name: str) -> Index | None:
        return index.load(self.folder / name)

    def keep(self, name: str, found: Index) -> None:
        stored = io.BytesIO()
        found.save(stored)
        try:
            with self._store.partial(self.folder, len(stored.getvalue())) as out:
                out.write(stored.getvalue())
                self._store.publish(out, name)
        except OSError as error:
            log.warning("The index of %s is not kept: %s.", self.name, error.strerror)

    @contextmanager
    def whole(self, wait: bool = True) -> Iterator[tuple[BinaryIO, Index]]:
        """The plain tar, which stays in the cache meanwhile, and its index."""
        with ExitStack() as stack:
            with self._lock:
                found = self._cached(stack)
                if not found:
                    check = self._network.check
                    with self._gate.passing(self._store.size, self.found.size, check):
                        found = self._in_turn(stack, wait)
            yield found

    def _cached(self, stack: ExitStack) -> tuple[BinaryIO, Index] | None:
        if not (found := self.scanned()):
            return None
        unpacked = found.summary.unpacked
        piece = 0, found.summary.stamp[0] if unpacked is None else unpacked
        try:
            file = stack.enter_context(pinned(Path(self.pieces.path(piece)), "rb"))
        except OSError:
            return None
        self.pieces.refresh()
        return (file, found) if self.pieces.touch(piece) else None

    def _in_turn(self, stack: ExitStack, wait: bool) -> tuple[BinaryIO, Index]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with turn(self._store.lock(self.folder), _POLL_SECONDS * wait) as mine:
                if mine or time.monotonic() > deadline:
                    try:
                        return self._cached(stack) or self._download(stack)
                    except OSError as error:
                        raise Error(
                            f"{self.name}: cannot copy the shard into {self._store.folder} "
                            f"({error.strerror}). Make room there, raise cache_size, or choose "
                            "another cache_dir."
                        ) from error
            if not wait:
                raise Busy
            self._network.check()

    def _download(self, stack: ExitStack) -> tuple[BinaryIO, Index]:
        self._downloads += 1
        if self._downloads == 3:
            log.warning("%s is downloaded again and again. Raise cache_size.", self.name)
        with ExitStack() as packed:
            out = packed.enter_context(self._partial(self.found.size or 0))
            if self.found.url == urls.STDIN:
                streams.copy_stdin(out, self._network)
            elif urls.is_stream(self.found.url):
                streams.copy_command(self.found.url, out, self._network)
            else:
                self._network.copy(self.found, 0, None, out.write)
            size, unpacked, fault = out.file.truncate(out.tell()), None, None
            if compression.detect(os.pread(out.file.fileno(), 16, 0)):
                raw, out = out.file, stack.enter_context(self._partial(0))
                fault = compression.decompress(raw, out)
                unpacked = out.file.truncate(out.tell())
            else:
                stack.enter_context(packed.pop_all())
        self._gate.largest = max(self._gate.largest, out.tell())
        listing = tar.list_tar(out.path)
        fault = listing.fault if listing.cut else fault or listing.fault
        self._check_not_the_network(fault)
        before, built = self._scanned, Index.build(*group(listing), fault, [size, 0, 0], unpacked)
        if before and (before.keys, before.members.data) != (built.keys, built.members.data):
            raise changed(self.name)
        self._scanned = built
        self.pieces.publish(out, 0)
        self.keep("scanned.index", self._scanned)
        return out.file, self._scanned

    def _partial(self, size: int) -> AbstractContextManager[Partial]:
        return self._store.partial(self.folder, size, _PATIENCE_SECONDS, self._network.check)

    def _check_not_the_network(self, fault: Fault | None) -> None:
        if fault and self.found.size is None and not urls.is_stream(self.found.url):
            raise Error(
                f"{self.name}: the shard {fault.problem}. The server does not give its length, so "
                "the download may have broken off. Try again, or check the file."
            )
