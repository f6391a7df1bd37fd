"""Finds the shards that a path, URL, brace pattern, glob or folder names."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.core.record import IMAGE_EXTENSIONS, kind
from gpuaug.sources.shards import braces, compression, tar
from gpuaug.sources.shards.globs import MAGIC, Globs
from gpuaug.sources.shards.manifest import SUFFIX
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.driver import Refused
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.resolving import resolve
from gpuaug.sources.storage.settings import Storage
from gpuaug.sources.storage.trust import Origin, admit

_SHARD_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zst|zstd))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)
_LEFTOVER_NAME = re.compile(r"\.(tar|tgz)[.~]", re.IGNORECASE)  # As a.tar.part or a.tar.1.
_PATTERN = re.compile(r"\{|::(?![\da-f:]*\])", re.IGNORECASE)  # Not the :: of an IPv6 address.
_VARIABLE = re.compile(r"\$\{\w+\}")
_MAX_SUBSTITUTIONS = 10  # Of variables within variables, as in WebDataset.

log = logging.getLogger("gpuaug")


def as_names(given: Any) -> list[Any]:
    """A list of names, from one name or any collection of them."""
    if isinstance(given, Set):  # Its order differs from rank to rank.
        return sorted(given, key=str)
    single = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    return [given] if single else list(given)


def is_description(name: str) -> bool:
    """Whether it names a YAML file, which describes shards and is for `open_source`."""
    return not urls.is_stream(name) and urls.split(name).name.lower().endswith((".yaml", ".yml"))


def is_shard_name(name: str) -> bool:
    return bool(_SHARD_NAME.search(name)) or name.endswith(SUFFIX)


def find_shards(names: Sequence[Any]) -> list[Path]:
    """As `locate`, for callers that can use local files only."""
    found = locate(names, Storage())
    if remote := next(filter(urls.is_remote, found), None):
        raise SettingsError(f"{urls.shown(remote)}: only local shards can be used here.")
    return list(map(Path, found))


def locate(
    names: Sequence[Any],
    storage: Storage,
    globs: Globs | None = None,
    origins: Sequence[Origin] = (),
) -> list[str]:
    """Absolute paths, URLs and streams. All names are checked before any URL is listed.

    If the names come out of files, each has its origin. Otherwise they are the user's.
    """
    found = expand(names, storage, globs or Globs(), origins)
    return [url for name in found for url in _list(name, storage.network)]


def expand(
    names: Sequence[Any], storage: Storage, globs: Globs, origins: Sequence[Origin]
) -> list[str]:
    """As `locate`, but it makes no request, and so leaves remote globs and folders as they are."""
    if not names:
        raise SettingsError("The list of shards is empty.")
    braces.count_all(names)
    found: list[str] = []
    for number, given in enumerate(names):
        found += _expand(given, origins[number] if origins else None, storage, globs)
    if found.count(urls.STDIN) > 1:
        raise SettingsError("Standard input is named twice, and can be read only once.")
    return found


def _expand(given: Any, origin: Origin | None, storage: Storage, globs: Globs) -> Iterator[str]:
    """A remote name stays as it is, and a local one becomes the files that it matches."""
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        found = "nothing" if isinstance(given, str) else type(given)
        raise SettingsError(
            f"A shard is named by a path, not by {found}. For images in memory, pass "
            "gpuaug.InMemory(images), and for several sources, gpuaug.Blend(parts)."
        )
    name = os.fspath(given)

    def as_file(part: str) -> str:
        only_a_file = urls.is_stream(part) and not isinstance(given, str)  # Only text is ever run.
        return f"./{part}" if only_a_file else part

    is_pattern = _PATTERN.search(name) and not os.path.exists(resolve(as_file(name), storage))  # noqa: PTH110
    for pattern in name.split("::") if is_pattern else [name]:
        with _hiding_variables(origin):
            if is_description(name):
                advice = "Use gpuaug.open_source(path)"
                raise SettingsError(f"{urls.shown(name)}: YAML is no shard. {advice}.")
            filled, variables = _fill_in(pattern) if is_pattern else (pattern, {})
        source = origin and origin.with_variables(variables)
        with _hiding_variables(source):
            # One by one, so that a range which is too long ends at the first file that is missing.
            for part in braces.expand(filled) if is_pattern else [filled]:
                yield from _files(as_file(part), source, storage, globs)


def _hiding_variables(origin: Origin | None) -> AbstractContextManager[None]:
    return origin.hiding_variables() if origin else nullcontext()


def _files(part: str, origin: Origin | None, storage: Storage, globs: Globs) -> list[str]:
    if origin:
        (name,) = admit([part], origin, storage)
    else:
        name = resolve(part, storage)
        storage.network.servers.add_named(name)
    if urls.is_stream(name) or urls.scheme(name):
        storage.network.check_scheme(name)
        return [name]
    return [str(path.absolute()) for path in _match(name, globs)]


def _fill_in(pattern: str) -> tuple[str, dict[str, str]]:
    """With ${NAME} replaced by the variable WDS_NAME, and the values that were put in."""
    if "${" not in pattern:
        return pattern, {}
    from webdataset.shardlists import envsubst

    filled = pattern
    variables: dict[str, str] = {}
    try:
        for _ in range(_MAX_SUBSTITUTIONS):
            variables |= {spelling: envsubst(spelling) for spelling in _VARIABLE.findall(filled)}
            filled = envsubst(filled)
    except AssertionError as error:
        shown = urls.shown(pattern)
        raise SettingsError(f"{shown}: the pattern cannot be expanded ({error}).") from None
    return filled, variables


def _list(name: str, network: Network) -> list[str]:
    """The objects that a remote glob or folder stands for, which are known by their names."""
    if not urls.is_remote(name) or urls.is_stream(name):
        return [name]
    folder, base, _ = urls.split(name)
    pattern = "*" in folder + base if urls.is_http(name) else MAGIC.search(name)
    named = is_shard_name(base) or (base and urls.is_http(name))
    if named and not pattern:
        return [name]
    try:
        found = network.glob(name if pattern else f"{name.rstrip('/')}/*")
    except Refused as error:
        if pattern or not base:
            raise SettingsError(str(error)) from None
        found = []
    found = sorted((url for url in found if not urls.split(url).name.startswith(".")), key=_natural)
    if shards := [url for url in found if _SHARD_NAME.search(url)] or (found if pattern else []):
        return shards
    if pattern or found or not base or folder.endswith("://"):
        problem = "no file matches this pattern" if pattern else "this folder holds no tar shards"
        raise SettingsError(f"{urls.shown(name)}: {problem}.")
    return [name]


def _match(name: str, globs: Globs) -> list[Path]:
    path = Path(name)
    try:
        if path.is_dir():
            return _in_folder(path)
        if path.is_file():
            return [path]
        if path.exists():
            raise SettingsError(f"{name}: not a regular file. Save the stream to a file first.")
        if not MAGIC.search(name):
            raise SettingsError(f"{name}: no such file or folder.")
        matches = _sorted(globs.match(name))
        # "train-*" also matches the checksums and statistics that lie beside shards.
        shards = [match for match in matches if _is_shard(match)]
        if not matches:
            raise SettingsError(f"{name}: no file matches this pattern.")
        return shards or [shard for match in matches for shard in _match(str(match), globs)]
    except OSError as error:
        raise SettingsError(f"{error.filename or name}: {error.strerror}.") from None


def _in_folder(folder: Path) -> list[Path]:
    shards = _sorted(path for path in folder.iterdir() if path.name[0] != "." and _is_shard(path))
    if not shards and (folder / "data.mdb").exists():
        raise SettingsError(f"{folder}: this is an LMDB folder. Pass gpuaug.Lmdb(path).")
    if (folder / ".nv-meta").is_dir():
        if not shards:
            raise SettingsError(f"{folder}: it has splits. Use gpuaug.open_source(folder).")
        log.warning("%s is read whole. For its splits, use gpuaug.open_source(folder).", folder)
    if not shards:
        raise SettingsError(
            f"{folder}: this folder holds no tar shards. For shards in folders below it, "
            f"pass '{folder}/**/*.tar'. For image files, pass gpuaug.ImageFolder(folder) or run "
            "gpuaug pack, which also takes parquet files."
        )
    return shards


def _is_shard(path: Path) -> bool:
    """By its name, so that a broken shard is reported, or else by its content."""
    if _SHARD_NAME.search(path.name):
        return not path.is_dir()
    if kind(path.name.lower()) in IMAGE_EXTENSIONS or not path.is_file():
        return False
    with path.open("rb") as file:
        if not tar.has_magic(compression.head(file)):
            return False
    if _LEFTOVER_NAME.search(path.name):
        log.warning("%s is left out, as a copy or an unfinished download.", path)
        return False
    return True


def _sorted(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=_natural)


def _natural(path: Path | str) -> tuple[list[Any], Path | str]:
    """With numbers in order, as a brace pattern gives them: 2 before 10."""
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path
