"""Turns one name into a path or a URL, by the Dataset's `root` and `filesystem`."""

import os
import re
from urllib.parse import unquote

from gpuaug.sources.storage import urls
from gpuaug.sources.storage.settings import Storage

_FILE_URL = re.compile(r"file:(//(localhost(?=/))?|(?=/))", re.IGNORECASE)


def resolve(name: str, storage: Storage) -> str:
    """A name as a path or a URL, taken from the storage's root if there is one."""
    if urls.is_stream(name):
        return name
    name = unwrap(name)
    root = unwrap(os.fspath(storage.root or ""))
    if root and is_relative(name):
        name = urls.within(root, name) if urls.scheme(root) else os.path.join(root, name)  # noqa: PTH118
    filesystem = storage.filesystem
    if filesystem is not None and not urls.scheme(name):
        return str(filesystem.unstrip_protocol(name))
    return name


def unwrap(name: str) -> str:
    """A file: URL, or a name with ~, as a path."""
    if not (url := _FILE_URL.match(name)):
        return os.path.expanduser(name)  # noqa: PTH111
    path = name[url.end() :]
    return path if os.path.exists(path) else unquote(path)  # noqa: PTH110


def is_relative(name: str) -> bool:
    """Whether a name, which has been unwrapped, is a relative path."""
    return not (name.startswith("/") or urls.scheme(name) or urls.is_stream(name))
