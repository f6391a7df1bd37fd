"""The rule for a name that comes out of a file: it gets only the powers of that file's own place.

Each such name passes `admit` in its final form, after all patterns and variables are expanded.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from gpuaug.core.errors import SettingsError
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.servers import SERVICES, server
from gpuaug.sources.storage.settings import Storage, is_relative, resolve, unwrap

# Standard input and the environment, as files.
_OF_THE_PROCESS = re.compile(r"/+(dev/(stdin|fd/\d+)|proc/.+/(fd/\d+|environ))")
_AUTHORITY = re.compile(r"[^/?#]*")
_HUB_KINDS = "datasets", "spaces", "buckets", "kernels"  # A model's name has no such word.
_SHORTEST_SECRET = 4
_COPY = "If you trust the file, open a local copy of it"


@dataclass(frozen=True)
class NameOrigin:
    """Where a name comes from."""

    file: str  # An absolute path or a URL.
    no_commands: str  # The remedy for a command in it. Empty if the user has allowed them.
    # The values that the environment put into the name, by their spelling, as $HOME or ~.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    @cached_property
    def is_local(self) -> bool:
        return not urls.scheme(self.file)

    def with_variables(self, variables: Mapping[str, str]) -> "NameOrigin":
        return replace(self, variables={**self.variables, **variables}) if variables else self

    @contextmanager
    def hiding_variables(self) -> Iterator[None]:
        """In the name with which a SettingsError begins, spell each value as the file does."""
        try:
            yield
        except SettingsError as error:
            name, colon, problem = str(error).rpartition(": ")
            for spelling, value in self.variables.items():
                if len(value) >= _SHORTEST_SECRET:
                    name = name.replace(value, spelling)
            raise SettingsError(name + colon + problem) from None


def admit(names: Iterable[str], origin: NameOrigin, storage: Storage) -> list[str]:
    """The paths, URLs or commands that a file's names stand for, or SettingsError if one may not.

    | The file is | It may name                                                           |
    |-------------|-----------------------------------------------------------------------|
    | local       | any file or URL. A variable may fill in a path, or choose a server.   |
    | remote      | what is in its own place or below `root`, and HTTP URLs. No variable. |

    Either may name a command only if the user allowed that for its place. Credentials go to no
    server on the word of a remote file: see `Servers`.
    """
    folder = urls.split(origin.file).folder
    moved = origin.is_local and storage.filesystem is not None  # Its paths become URLs.
    # What is simply in the file's folder needs no closer look, and a manifest may have a million.
    own = () if origin.variables or moved or folder == "/" else folder
    return [
        name if name.startswith(own) and ".." not in name else _checked(name, origin, storage)
        for name in names
    ]


def is_in_place(name: str, file: str) -> bool:
    """Whether both are on this machine, on one server, or in one bucket or repository."""
    if urls.scheme(name) != urls.scheme(file) or not urls.scheme(file):
        return urls.scheme(name) == urls.scheme(file)
    if urls.is_http(file):
        return server(name) == server(file)
    own = _steps(urls.split(file).folder)
    is_hub = urls.scheme(file) == "hf"
    depth = 1
    if is_hub:
        depth = 3 if own and own[0] in _HUB_KINDS else 2

    def place(steps: list[str]) -> str:
        start = "/".join(steps[: min(depth, len(own))])
        return start.partition("@")[0] if is_hub else start  # Any revision will do.

    # Some stores carry out a "..", and others take it for a name.
    written, named = name.partition("://")[2].split("/"), _steps(name)
    return place(own) == place(written) == place(named) and named[:1] != [".."]


def _checked(written: str, origin: NameOrigin, storage: Storage) -> str:
    name = resolve(written, storage)
    if urls.is_stream(name):
        if origin.no_commands:
            raise SettingsError(f"it names a command or standard input. {origin.no_commands}.")
    elif origin.is_local:
        _check_from_local(name, origin, storage)
        if urls.scheme(name):
            storage.servers.add_listed(name)
    else:
        _check_from_remote(name, written, origin, storage)
    return name


def _check_from_local(name: str, origin: NameOrigin, storage: Storage) -> None:
    if not urls.scheme(name) or urls.scheme(name) in ("file", "local"):
        if _OF_THE_PROCESS.fullmatch(posixpath.normpath(name.rpartition("://")[2])):
            raise SettingsError("it names this process's input or environment. Name a file.")
    elif not _is_in_filesystem(name, storage):
        for spelling, value in origin.variables.items():
            if value and not _chooses_server(value, name):
                raise SettingsError(
                    f"it would send the value of {spelling} to a server. Write the value into the "
                    "file, or use one variable that holds the URL from its start."
                )


def _check_from_remote(name: str, written: str, origin: NameOrigin, storage: Storage) -> None:
    if spelling := next(iter(origin.variables), None):
        raise SettingsError(f"a remote file may not use this machine's {spelling}. {_COPY}.")
    shown = urls.shown(written)
    if is_relative(unwrap(written)) and not _is_in_filesystem(name, storage):
        if not storage.root or ".." in unwrap(written).split("/"):
            raise SettingsError(
                f"{shown}: a relative name in a remote file must be below root. Give the Dataset "
                "the shards' folder or URL as root=."
            )
    elif not urls.scheme(name):
        raise SettingsError(f"{shown}: a remote file may not name local files. {_COPY}.")
    elif _is_in_filesystem(name, storage):
        if posixpath.normpath(name.partition("://")[2].lstrip("/")).split("/")[0] == "..":
            raise SettingsError(f"{shown}: it leads out of the filesystem. {_COPY}.")
    elif not (urls.is_http(name) or is_in_place(name, origin.file) or _is_in_root(name, storage)):
        raise SettingsError(
            f"{shown}: a remote file may not name another store, bucket or repository, which "
            f"would be read with your credentials. {_COPY}, or for a manifest, give the "
            "Dataset that place as root=."
        )


def _is_in_root(url: str, storage: Storage) -> bool:
    return bool(storage.root) and is_in_place(url, resolve("name", storage))


def _is_in_filesystem(url: str, storage: Storage) -> bool:
    """Whether it is in the user's `filesystem`, and that is one place, unlike S3 or the web."""
    filesystem = storage.filesystem
    if filesystem is None or urls.is_http(url) or urls.scheme(url) in SERVICES:
        return False
    return urls.scheme(url) == urls.scheme(filesystem.unstrip_protocol("name"))


def _chooses_server(value: str, url: str) -> bool:
    """Whether the value begins the URL, with or without the scheme, and holds its whole host."""
    scheme, _, rest = url.partition("://")
    value = value.removeprefix(f"{scheme}://")
    return rest.startswith(value) and _AUTHORITY.findall(rest)[0] == _AUTHORITY.findall(value)[0]


def _steps(url: str) -> list[str]:
    """The host or bucket, and the folders and the file in it, with each ".." carried out."""
    path = posixpath.normpath(url.partition("://")[2])
    return [] if path == "." else path.split("/")
