"""Names all the source that a module's machine code can depend on, wherever its files lie.

numba builds helpers, constants and types from other modules into a function. A module can reach
only what it imports, so the digest covers the module and, in turn, all that it imports from its
own top-level package.
"""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple


class _Source(NamedTuple):
    text: str
    imports: list[str]


@cache
def sources_digest(module: str) -> str:
    found: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in found:
            found[name] = _source(name).text
            waiting += _source(name).imports
    return hashlib.sha256(ascii(sorted(found.items())).encode()).hexdigest()[:12]


@cache
def _source(name: str) -> _Source:
    module = sys.modules[name]
    path = getattr(module, "__file__", None)
    text = Path(path).read_text(encoding="utf-8") if path else ""
    package = (module.__package__ or name).partition(".")[0]
    imports = [
        imported
        for statement in ast.parse(text).body
        for imported in _imported(statement, module.__package__)
        if imported.partition(".")[0] == package
    ]
    return _Source(text, imports)


def _imported(statement: ast.stmt, package: str | None) -> Iterator[str]:
    """The modules that a statement takes names from. They are loaded, since it has run."""
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom):
        parent = resolve_name("." * statement.level + (statement.module or ""), package)
        for alias in statement.names:
            child = f"{parent}.{alias.name}"
            yield child if child in sys.modules else parent
