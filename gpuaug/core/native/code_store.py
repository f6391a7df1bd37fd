"""Keeps machine code on disk: one file for each variant of a function, written whole and checked.

Code is written to the first of three folders that can be written, and read from any of them, so a
read-only container image can bring its own. The folders are in $NUMBA_CACHE_DIR if that is set, in
the package's `__pycache__`, and in gpuaug's cache.
"""

import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

import numba

from gpuaug.core.native.fingerprint import sources_digest
from gpuaug.core.system import cache, locks

_FOLDER = "gpuaug-native"
_CHECKSUM_BYTES = 32
# Several times what the longest function takes to compile. Running out only repeats that work.
_PATIENCE_SECONDS = 45.0
# Another version of gpuaug may share the folder. Were its code deleted at once, the two would take
# turns to compile for ever.
_STALE_AFTER_SECONDS = 7 * 24 * 3600


class CodeStore:
    """The files of one function. A `variant` names its argument types, compiler and processor."""

    def __init__(self, module: str, function: str) -> None:
        self._module = module
        self._function = function
        # Taken at import, because a file that is edited later is not the one that is running.
        self._digest = sources_digest(module)

    @property
    def folders(self) -> list[Path]:
        """In order of preference."""
        package = sys.modules[self._module.partition(".")[0]]
        parents = [Path(next(iter(package.__path__)), "__pycache__"), cache.folder()]
        if numba.config.CACHE_DIR:
            parents.insert(0, Path(numba.config.CACHE_DIR))
        return [parent / _FOLDER for parent in parents]

    def find(self, variant: str) -> Path | None:
        """The file that `read` would return."""
        return next((path for path, _ in self._copies(variant)), None)

    def read(self, variant: str) -> bytes | None:
        return next((code for _, code in self._copies(variant)), None)

    def write(self, variant: str, code: bytes) -> None:
        """Raises OSError if it cannot."""
        folder = self._writable_folder()
        if folder is None:
            places = " or ".join(str(folder) for folder in self.folders)
            raise OSError(f"cannot write to {places}")
        path = folder / f"{self._name(variant)}.code"
        with cache.writing(path, cache_dir=_cache_of(folder)) as file:
            file.write(hashlib.sha256(code).digest() + code)
        self._delete_stale(folder)

    def turn(self, variant: str) -> AbstractContextManager[object]:
        """Waits while another process compiles this variant."""
        folder = self._writable_folder()
        if folder is None:
            return nullcontext()
        return locks.turn(folder / f"{self._name(variant)}.lock", _PATIENCE_SECONDS)

    def _name(self, variant: str) -> str:
        key = hashlib.sha256(variant.encode()).hexdigest()[:16]
        return f"{self._module}-{self._digest}-{self._function}-{key}"

    def _copies(self, variant: str) -> Iterator[tuple[Path, bytes]]:
        for folder in self.folders:
            path = folder / f"{self._name(variant)}.code"
            try:
                if not _is_trusted(path):
                    continue
                stored = path.read_bytes()
            except OSError:
                continue
            code = stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(code).digest() == stored[:_CHECKSUM_BYTES]:
                yield path, code

    def _writable_folder(self) -> Path | None:
        for folder in self.folders:
            with suppress(OSError):
                probe = partial(tempfile.TemporaryFile, dir=folder)
                cache.in_folder(folder, _cache_of(folder), probe).close()
                return folder
        return None

    def _delete_stale(self, folder: Path) -> None:
        """Delete old files of source that has changed or gone since."""
        package = self._module.partition(".")[0]
        for path in folder.glob(f"*{package}.*-*-*"):
            module, digest, *_ = path.name.lstrip(".").split("-")  # A partial file starts with ".".
            if module.startswith(f"{package}.") and digest != sources_digest(module):
                with suppress(OSError):  # Another process was quicker, or owns it.
                    if time.time() - path.stat().st_mtime > _STALE_AFTER_SECONDS:
                        path.unlink()


def _cache_of(folder: Path) -> Path | None:
    """None outside gpuaug's cache, where code serves all users, as the package itself does."""
    return folder.parent if folder.parent == cache.folder() else None


def _is_trusted(path: Path) -> bool:
    """The file will be run. In a cache that several users share, none may supply another's code."""
    cache_folder = _cache_of(path.parent)
    if cache_folder is None:
        return True
    return path.stat().st_uid in (0, os.geteuid(), cache_folder.stat().st_uid)
