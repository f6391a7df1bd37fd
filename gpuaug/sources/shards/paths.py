"""Finds the shards that a path, URL, brace pattern, glob or folder names."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import IMAGE_EXTENSIONS, kind
from gpuaug.sources.shards import compression, tar, wildcards
from gpuaug.sources.shards.manifest import SUFFIX
from gpuaug.sources.shards.wildcards import MAGIC, Globs
from gpuaug.sources.split_names import is_split, split_in
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.driver import Refused
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.settings import Storage, resolve
from gpuaug.sources.storage.trust import NameOrigin, admit

_SHARD_SUFFIX = r"\.(tar(\.(gz|bz2|xz|zst|zstd))?|tgz|tbz2?|txz|tzst)"
_SHARD_NAME = re.compile(f"{_SHARD_SUFFIX}$", re.IGNORECASE)
_LEFTOVER_NAME = re.compile(f"{_SHARD_SUFFIX}(?=[.~])", re.IGNORECASE)  # As a.tar.part or a.tar.1.
UNFINISHED = (".part", ".partial", ".crdownload", ".download", ".incomplete")
_PREPARED = ".nv-meta"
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
    origins: Sequence[NameOrigin] = (),
    *,
    one_split: bool = False,
) -> list[str]:
    """The absolute paths, URLs and streams of the shards that these names stand for.

    All names are checked before any URL is listed.
    If the names come out of files, each has its origin. Otherwise they are the user's.
    With `one_split`, a folder that holds several splits is refused.
    """
    shards = []
    for name in expand(names, storage, globs or Globs(), origins):
        if urls.is_remote(name):
            shards += _list(name, storage.network, one_split)
        elif name.endswith("/"):
            shards += _in_folder(Path(name), one_split)
        else:
            shards.append(name)
    return shards


def expand(
    names: Sequence[Any], storage: Storage, globs: Globs, origins: Sequence[NameOrigin]
) -> list[str]:
    """As `locate`, but it makes no request, and so leaves remote globs as they are.

    It leaves folders too. A local one ends in a slash.
    """
    if not names:
        raise SettingsError("The list of shards is empty.")
    wildcards.count_all(names)
    found: list[str] = []
    for number, given in enumerate(names):
        found += _expand(given, origins[number] if origins else None, storage, globs)
    if found.count(urls.STDIN) > 1:
        raise SettingsError("Standard input is named twice, and can be read only once.")
    return found


def _expand(given: Any, origin: NameOrigin | None, storage: Storage, globs: Globs) -> Iterator[str]:
    """Expand one name's braces and variables. A local one becomes the files that it matches."""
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
            for part in wildcards.expand(filled) if is_pattern else [filled]:
                yield from _files(as_file(part), source, storage, globs)


def _hiding_variables(origin: NameOrigin | None) -> AbstractContextManager[None]:
    return origin.hiding_variables() if origin else nullcontext()


def _files(part: str, origin: NameOrigin | None, storage: Storage, globs: Globs) -> list[str]:
    if origin:
        (name,) = admit([part], origin, storage)
    else:
        name = resolve(part, storage)
        if urls.scheme(name):
            storage.servers.add_named(name)
    if urls.is_stream(name) or urls.scheme(name):
        storage.network.check_scheme(name)
        return [name]
    return _match(name, globs)


def _fill_in(pattern: str) -> tuple[str, dict[str, str]]:
    """The pattern with ${NAME} replaced by the variable WDS_NAME, and the values put in."""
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


def _list(name: str, network: Network, one_split: bool) -> list[str]:
    """The objects that a remote glob or folder stands for, which are known by their names."""
    if urls.is_stream(name):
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
        if one_split and not pattern:
            is_prepared = bool(network.glob(f"{name.rstrip('/')}/{_PREPARED}/*"))
            files = [urls.split(url).name for url in shards]
            _check_one_split(urls.shown(name).rstrip("/"), files, is_prepared)
        return shards
    if pattern or found or not base or folder.endswith("://"):
        problem = "no file matches this pattern" if pattern else "this folder holds no tar shards"
        raise SettingsError(f"{urls.shown(name)}: {problem}.")
    return [name]


def _match(name: str, globs: Globs) -> list[str]:
    path = Path(name)
    with _reporting_os_errors(name):
        if path.is_dir():
            return [f"{path.absolute()}/"]
        if path.is_file():
            return [str(path.absolute())]
        if path.exists():
            raise SettingsError(f"{name}: not a regular file. Save the stream to a file first.")
        if not MAGIC.search(name):
            raise SettingsError(f"{name}: no such file or folder.")
        matches = _sorted(globs.match(name))
        # "train-*" also matches the checksums and statistics that lie beside shards.
        shards = [str(match.absolute()) for match in matches if _is_shard(match)]
        if not matches:
            raise SettingsError(f"{name}: no file matches this pattern.")
        return shards or [shard for match in matches for shard in _match(str(match), globs)]


@contextmanager
def _reporting_os_errors(name: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(f"{error.filename or name}: {error.strerror}.") from None


def _in_folder(folder: Path, one_split: bool) -> list[str]:
    with _reporting_os_errors(folder):
        inside = _sorted(path for path in folder.iterdir() if path.name[0] != ".")
        shards = list(filter(_is_shard, inside))
        is_prepared = (folder / _PREPARED).is_dir()
        if one_split or not shards:
            _check_one_split(str(folder), [shard.name for shard in shards], is_prepared)
        if shards:
            return list(map(str, shards))
        if (folder / "data.mdb").exists():
            raise SettingsError(f"{folder}: this is an LMDB folder. Pass gpuaug.Lmdb(path).")
        splits = [path for path in inside if is_split(path.name) and path.is_dir()]
    below = f"pass '{folder}/**/*.tar'"
    if splits:
        training = [path for path in splits if split_in(path.name).startswith("train")]
        below = f"name one split, as '{(training or splits)[0]}'"
    raise SettingsError(
        f"{folder}: this folder holds no tar shards. For shards in folders below it, {below}. For "
        "image files, pass gpuaug.ImageFolder(folder) or run gpuaug pack, which also takes parquet "
        "files."
    )


def one_of_each_split(shards: Sequence[str]) -> dict[str, str]:
    """For each split that these file names stand for, one of the names."""
    # Names that differ only in their numbers have the same split, so only the first of each form
    # is examined. One substitution over all names keeps this quick for 100,000 shards.
    forms = re.sub(r"\d+", "0", "\0".join(shards)).split("\0")
    firsts = dict(zip(reversed(forms), reversed(shards), strict=False))
    examples = {split_in(name): name for name in firsts.values()}
    if any(split.startswith("train") for split in examples):
        examples.pop("", None)  # Shards that name no split are for training too.
    return examples


def _check_one_split(folder: str, shards: list[str], is_prepared: bool) -> None:
    """Refuse a folder whose shards, which are given by their file names, are of several splits."""
    if is_prepared:
        raise SettingsError(
            f"{folder}: it has splits. Use gpuaug.open_source(folder, split=...), or on the "
            "command line --split."
        )
    examples = one_of_each_split(shards)
    if len(examples) > 1:
        first, second, *_ = sorted(examples.values())
        split, name = max(examples.items(), key=lambda pair: (pair[0].startswith("train"), pair))
        start = name.lower().rindex(split)
        spelt = name[start : start + len(split)]
        pattern = f"*{spelt}*"
        if any(spelt in other for other in shards if split_in(other) != split):  # pretrain-val.tar
            pattern = f"*{name[start - 1]}{spelt}*" if start else f"{spelt}*"
        raise SettingsError(
            f"{folder}: its shards are of several splits, as {first} and {second} are. Name one "
            f"split's, as '{folder}/{pattern}', or to merge them all, pass '{folder}/*'."
        )


def _is_shard(path: Path) -> bool:
    """Whether a file is a shard: by its name, so that a broken one is reported, or its content."""
    if _SHARD_NAME.search(path.name):
        return not path.is_dir()
    if kind(path.name.lower()) in IMAGE_EXTENSIONS or not path.is_file():
        return False
    with path.open("rb") as file:
        is_tar = tar.has_magic(compression.head(file))
    leftover = _LEFTOVER_NAME.search(path.name)
    if not (leftover and (is_tar or path.name.endswith(UNFINISHED))):
        return is_tar
    whole = path.with_name(path.name[: leftover.end()])
    if not whole.exists():
        raise SettingsError(
            f"{path} looks like an unfinished download, and there is no {whole.name}. Finish the "
            "download, or rename or remove the file."
        )
    log.info("%s is left out, as a copy of %s.", path, whole.name)
    return False


def _sorted(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=_natural)


def _natural(path: Path | str) -> tuple[list[Any], Path | str]:
    """A sort key that puts numbers in order, as a brace pattern gives them: 2 before 10."""
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path
