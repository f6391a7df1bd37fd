"""Reads and writes the values of an LMDB file, as bytes."""

import os
import threading
import uuid
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpuaug.core.errors import Error, Fault, SettingsError
from gpuaug.sources.limit import check_size

_COMMIT_BYTES = 32 << 20
_FIRST_MAP_BYTES = 64 << 20

# lmdb refuses to open a file twice in one process.
_OPEN: "weakref.WeakValueDictionary[tuple[int, int], LmdbFile]" = weakref.WeakValueDictionary()
_OPENING = threading.Lock()


class LmdbFile:
    """Read-only and without a lock file. It closes when the last reference goes."""

    def __init__(self, path: Path, size: int) -> None:
        self._path = path
        lmdb = _library()
        try:
            self._env = lmdb.open(
                str(path), subdir=False, readonly=True, lock=False, readahead=False
            )
            needed = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        except lmdb.Error as error:
            raise SettingsError(f"{path}: cannot be opened as an LMDB file ({error}).") from None
        if size < needed:  # Reading a mapped page that is not there would kill the process.
            self._env.close()
            raise SettingsError(
                f"{path}: the file ends after {size:,} of {needed:,} bytes. Fetch it again."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return open_file, (self._path,)

    def get(self, key: bytes, limit: int) -> bytes | None:
        try:
            with self._env.begin(buffers=True) as transaction:
                if (value := transaction.get(key)) is None:
                    return None
                check_size("a record", len(value), limit)
                return bytes(value)
        except _library().Error as error:
            raise Fault(f"cannot be read ({error})", "Fetch the file again") from error


def open_file(path: Path) -> LmdbFile:
    try:
        status = path.stat()
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}.") from None
    identity = status.st_dev, status.st_ino
    with _OPENING:
        file = _OPEN.get(identity)
        if file is None:
            file = _OPEN[identity] = LmdbFile(path, status.st_size)
    return file


def write_file(path: Path, pairs: Iterable[tuple[bytes, bytes]]) -> None:
    """Others see the file whole or not at all."""
    lmdb = _library()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"Cannot make the folder {path.parent} ({error.strerror}).") from error
    options = {"subdir": False, "lock": False, "sync": False, "mode": 0o666}
    try:
        with lmdb.open(os.fspath(partial), map_size=_FIRST_MAP_BYTES, **options) as env:
            waiting = []
            size = 0
            for key, value in pairs:
                waiting.append((key, value))
                size += len(value)
                if size > _COMMIT_BYTES:
                    _commit(env, waiting)
                    waiting = []
                    size = 0
            _commit(env, waiting)
            env.sync(True)
        partial.replace(path)
    except lmdb.Error as error:
        raise Error(f"Cannot write {path} ({error}).") from error
    finally:
        partial.unlink(missing_ok=True)


def _commit(env: Any, pairs: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with env.begin(write=True) as transaction:
                for key, value in pairs:
                    transaction.put(key, value)
            return
        except _library().MapFullError:
            env.set_mapsize(2 * env.info()["map_size"])


def _library() -> Any:
    try:
        import lmdb
    except ImportError:
        raise SettingsError("LMDB files need the lmdb package: pip install lmdb.") from None
    return lmdb
