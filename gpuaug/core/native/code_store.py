"""Keeps machine code on disk: one file for each variant of a function, written whole and checked.

Code is written to the first of three folders that can be written, and read from any of them, so a
read-only container image can bring its own. The folders are in $NUMBA_CACHE_DIR if that is set, in
the package's `__pycache__`, and in gpuaug's cache.
"""

import ast
import functools
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import resources
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import numba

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
        """Where code may be kept, in order of preference."""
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
        """Store a variant's code. Raises OSError if no folder takes it."""
        folder = self._writable_folder()
        if folder is None:
            places = " or ".join(str(folder) for folder in self.folders)
            raise OSError(f"cannot write to {places}")
        path = folder / f"{self._name(variant)}.code"
        with cache.writing(path, cache_dir=_cache_of(folder)) as file:
            file.write(hashlib.sha256(code).digest() + code)
        self._delete_stale(folder)

    def turn(self, variant: str) -> AbstractContextManager[object]:
        """A lock that is held while one process compiles this variant."""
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
                probe = functools.partial(tempfile.TemporaryFile, dir=folder)
                cache.in_folder(folder, _cache_of(folder), probe).close()
                return folder
        return None

    def _delete_stale(self, folder: Path) -> None:
        """Delete old code whose source has since changed or gone."""
        package = self._module.partition(".")[0]
        for path in folder.glob(f"*{package}.*-*-*"):
            module, digest, *_ = path.name.lstrip(".").split("-")  # A partial file starts with ".".
            if module.startswith(f"{package}.") and digest != sources_digest(module):
                with suppress(OSError):  # Another process was quicker, or owns it.
                    if time.time() - path.stat().st_mtime > _STALE_AFTER_SECONDS:
                        path.unlink()


def _cache_of(folder: Path) -> Path | None:
    """gpuaug's cache, if the folder lies in it. Code elsewhere serves all users."""
    return folder.parent if folder.parent == cache.folder() else None


def _is_trusted(path: Path) -> bool:
    """Whether a file may be run. In a shared cache, no user may supply another's code."""
    cache_folder = _cache_of(path.parent)
    if cache_folder is None:
        return True
    return path.stat().st_uid in (0, os.geteuid(), cache_folder.stat().st_uid)


class _ModuleText(NamedTuple):
    text: bytes
    package: str  # Where its relative imports start.


@functools.cache
def sources_digest(module: str) -> str | None:
    """A digest of all the source that a module's machine code can depend on.

    numba builds helpers, constants and types from other modules into a function. So the digest
    covers the module and, in turn, all that it imports from its own top-level package and from
    gpuaug. Only the files' contents count: not their place, nor their time stamps.

    None if there is no source to read: the module is a script, bytecode only, or gone.
    """
    if _source(module) is None:
        return None
    texts: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in texts and (source := _source(name)):
            texts[name] = source.text
            waiting += _imports(source)
    digest = hashlib.sha256()
    for name, text in sorted(texts.items()):
        digest.update(f"{name} {len(text)}\n".encode() + text)
    return digest.hexdigest()[:12]


@functools.cache
def _source(module: str) -> _ModuleText | None:
    """A module's text, from a folder or a zip file. Only the top-level package is imported."""
    top, _, below = module.partition(".")
    if top == "__main__":
        return None
    try:
        root = resources.files(top)
    except (ImportError, TypeError):  # It is absent, or no package.
        return None
    path = below.replace(".", "/")
    as_package = root / f"{path}/__init__.py".lstrip("/")
    if as_package.is_file():
        return _ModuleText(as_package.read_bytes(), module)
    as_module = root / f"{path}.py"
    if as_module.is_file():
        return _ModuleText(as_module.read_bytes(), module.rpartition(".")[0])
    return None


@functools.cache
def _imports(source: _ModuleText) -> list[str]:
    tops = {source.package.partition(".")[0], "gpuaug"}
    statements = _statements(ast.parse(source.text))
    return [name for statement in statements for name in _imported(statement, source.package, tops)]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """All statements, also under `if`, `try` and `def`. ast.walk would visit expressions too."""
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for statement in getattr(node, block, ()):
            yield statement
            yield from _statements(statement)


def _imported(statement: ast.AST, package: str, tops: set[str]) -> Iterator[str]:
    """The modules within these top-level packages that a statement takes names from."""
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            if alias.name.partition(".")[0] in tops:
                yield alias.name
    elif isinstance(statement, ast.ImportFrom):
        parent = resolve_name("." * statement.level + (statement.module or ""), package)
        if parent.partition(".")[0] in tops:
            for alias in statement.names:
                child = f"{parent}.{alias.name}"
                yield child if _source(child) else parent
