"""A digest of all the source that a module's machine code can depend on, wherever its files lie.

numba builds helpers, constants and types from other modules into a function. A module can reach
only what it imports, so the digest covers the module and, in turn, all that it imports from its
own top-level package and from gpuaug. It is a function of those files' contents alone: not of their
place, their time stamps, or which of them are loaded.
"""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from importlib.util import resolve_name
from typing import NamedTuple


class _ModuleText(NamedTuple):
    text: bytes
    package: str  # Where its relative imports start.


@cache
def sources_digest(module: str) -> str | None:
    """None if there is no source to read: the module is a script, bytecode only, or gone."""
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


@cache
def _source(module: str) -> _ModuleText | None:
    """Read from a folder or a zip file, without importing anything but the top-level package."""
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


@cache
def _imports(source: _ModuleText) -> list[str]:
    tops = {source.package.partition(".")[0], "gpuaug"}
    statements = _statements(ast.parse(source.text))
    return [name for statement in statements for name in _imported(statement, source.package, tops)]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """At any depth, as under `if`, `try` and `def`. ast.walk would visit every expression too."""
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
