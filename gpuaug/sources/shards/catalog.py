"""The list of a source's shards, and which manifest, if any, covers each."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from gpuaug.core.errors import Error, SettingsError
from gpuaug.sources.shards import verify
from gpuaug.sources.shards.manifest import SUFFIX, Manifest, usual_name
from gpuaug.sources.shards.paths import expand, locate, one_of_each_split
from gpuaug.sources.shards.wildcards import Globs
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.driver import Absent, Refused
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.settings import Storage
from gpuaug.sources.storage.trust import NameOrigin, admit

_MAX_FOLDERS = 64  # Remote ones that are searched for manifests, one after the other.
_NO_COMMANDS = "A manifest may not. Run gpuaug index on the shards again"

log = logging.getLogger("gpuaug")


class _ManifestEntry(NamedTuple):
    """One shard's entry in a manifest."""

    manifest: Manifest
    row: int
    written: int = 0  # The time of a local manifest, in nanoseconds.


@dataclass(eq=False, repr=False)
class Catalog:
    """A source's shards. Naming a manifest stands for naming its shards, which are not looked at.

    The list is kept in columns: a hundred thousand tuples would set off the garbage collector.
    """

    paths: list[str] = field(default_factory=list)  # Absolute, or else URLs or streams.
    manifests: list[Manifest | None] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # In those manifests.

    @staticmethod
    def find(names: Sequence[Any], storage: Storage) -> "Catalog":
        """The catalog of the shards and manifests that a user named."""
        return Finder(storage).find(names)

    @staticmethod
    def joined(catalogs: Iterable["Catalog"]) -> "Catalog":
        whole = Catalog()
        for catalog in catalogs:
            whole.paths += catalog.paths
            whole.manifests += catalog.manifests
            whole.rows += catalog.rows
        return whole

    def find_remote_manifests(self, network: Network) -> None:
        """Take up the manifests in remote shards' folders."""
        uncovered = {
            shard: path
            for shard, path in enumerate(self.paths)
            if not self.manifests[shard] and urls.is_remote(path) and not urls.is_stream(path)
        }
        beside = _beside_remote(list(uncovered.values()), network) if uncovered else {}
        for shard, path in uncovered.items():
            if covered := beside.get(_without_query(path)):
                self.manifests[shard] = covered.manifest
                self.rows[shard] = covered.row

    def add(self, paths: list[str], manifest: Manifest | None, rows: Iterable[int]) -> None:
        self.paths += paths
        self.manifests += [manifest] * len(paths)
        self.rows += rows


class Finder:
    """Makes catalogs. It lists a folder and reads a manifest once, for all parts of a blend."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._globs = Globs()
        self._named: dict[str, Manifest] = {}
        self._folders: dict[Path, dict[str, list[_ManifestEntry]]] = {}

    def note_servers(self, names: Sequence[Any], origins: Sequence[NameOrigin] = ()) -> None:
        """Record the servers that these names lead to, as `find` does, but with no request."""
        for path in expand(names, self.storage, self._globs, origins):
            if is_manifest(path) and not urls.is_remote(path):
                self._add_manifest(Catalog(), path)

    def find(self, names: Sequence[Any], origins: Sequence[NameOrigin] = ()) -> Catalog:
        """The catalog of these shards and manifests. `origins` are as for `locate`."""
        found = locate(names, self.storage, self._globs, origins, one_split=True)
        local = [path for path in found if not (urls.is_remote(path) or is_manifest(path))]
        beside = self._beside_local(local)
        catalog = Catalog()
        for path in found:
            if is_manifest(path):
                self._add_manifest(catalog, path)
                _check_manifest_has_one_split(self._named[path])
            elif covered := beside.get(path):
                catalog.add([path], covered.manifest, [covered.row])
            else:
                catalog.add([path], None, [0])
        return catalog

    def _add_manifest(self, catalog: Catalog, path: str) -> None:
        if path not in self._named:
            try:
                self._named[path] = open_manifest(path, self.storage)
            except Error as error:
                raise SettingsError(str(error)) from error
        origin = NameOrigin(path, _NO_COMMANDS)
        try:
            paths = admit(shard_names(self._named[path]), origin, self.storage)
        except SettingsError as error:
            raise SettingsError(f"{urls.shown(path)}: {error}") from None
        one_of_each_scheme = {urls.scheme(url): url for url in filter(urls.is_remote, paths)}
        for url in one_of_each_scheme.values():
            self.storage.network.check_scheme(url)
        catalog.add(paths, self._named[path], range(len(paths)))

    def _beside_local(self, shards: list[str]) -> dict[str, _ManifestEntry]:
        """The rows of the manifests in the shards' folders. The newest manifest wins."""
        if not shards:
            return {}
        folders = {Path(shard).parent for shard in shards}
        folders.add(Path(os.path.commonpath(folders)))
        rows: dict[str, list[_ManifestEntry]] = {shard: [] for shard in shards}
        for folder in folders:
            if folder not in self._folders:
                self._folders[folder] = _rows_in(folder)
            listed = self._folders[folder]
            for shard in listed.keys() & rows.keys():  # This goes through the shorter of the two.
                rows[shard] += listed[shard]
        found = {}
        for shard, candidates in rows.items():
            for row in sorted(candidates, key=attrgetter("written", "manifest.name"), reverse=True):
                if verify.still_describes(row.manifest, row.row, row.written, Path(shard)):
                    found[shard] = row
                    break
        return found


def open_manifest(name: str, storage: Storage) -> Manifest:
    if not urls.is_remote(name):
        return Manifest(name)
    with storage.network.held():
        return Manifest(name, storage.network)


def shard_names(manifest: Manifest) -> list[str]:
    """The paths or URLs of a manifest's shards. None of them may be opened before `admit`."""
    names = manifest.names
    if urls.is_remote(manifest.location):
        return [name if _is_whole(name) else urls.beside(manifest.location, name) for name in names]
    path = Path(manifest.location)
    folder = f"{path.parent}/"
    if path.is_symlink() and not Path(folder, names[0]).exists():
        folder = f"{path.resolve().parent}/"
    return [name if _is_whole(name) else folder + name for name in names]


def is_manifest(name: str) -> bool:
    return not urls.is_stream(name) and urls.split(name).name.endswith(SUFFIX)


def _check_manifest_has_one_split(manifest: Manifest) -> None:
    """Refuse a manifest of several splits as a source, unless its owner has named it."""
    files = [name.rpartition("/")[2] for name in manifest.names]
    examples = sorted(one_of_each_split(files).values())
    if len(examples) > 1 and urls.split(manifest.location).name == usual_name(files):
        first, second = map(urls.shown, examples[:2])
        raise SettingsError(
            f"{urls.shown(manifest.location)}: its shards are of several splits, as {first} and "
            f"{second} are. Name one split's shards by a pattern, which uses this manifest too. "
            f"To merge them all, copy it to another name, such as all{SUFFIX}, and pass that."
        )


def _is_whole(name: str) -> bool:
    return name.startswith("/") or ("://" in name and urls.scheme(name) is not None)


def _without_query(url: str) -> tuple[str, str]:
    parts = urls.split(url)
    return parts.folder, parts.name


def _beside_remote(shards: list[str], network: Network) -> dict[tuple[str, str], _ManifestEntry]:
    """The rows of the manifests in remote shards' folders, by each shard's folder and name.

    Where a folder cannot be listed, only the names that `gpuaug index` gives are tried.
    """
    network.find(shards[0])  # So that a server which is down is reported by a shard's name.
    folders: dict[str, list[str]] = {}
    for url in shards:
        folders.setdefault(urls.split(url).folder, []).append(url)
    if len(folders) > _MAX_FOLDERS:
        return {}
    found = {}
    for folder, inside in folders.items():
        try:
            files = sorted(network.glob(f"{folder}*{SUFFIX}"))
        except Refused:
            usual = usual_name(urls.split(url).name for url in inside)
            files = [urls.beside(inside[0], name) for name in sorted({usual_name([]), usual})]
        for file in files:
            try:
                manifest = Manifest(file, network)
            except Absent:
                continue
            except Error as error:
                network.check()
                log.warning("%s The shards are scanned instead.", error)
                continue
            for row, url in enumerate(shard_names(manifest)):
                found[_without_query(url)] = _ManifestEntry(manifest, row)
    return found


def _rows_in(folder: Path) -> dict[str, list[_ManifestEntry]]:
    """The rows of all manifests in a folder, by their shards' paths."""
    found: dict[str, list[_ManifestEntry]] = {}
    for file in sorted(filter(Path.is_file, folder.glob(f"[!.]*{SUFFIX}"))):
        try:
            manifest = Manifest(file)
        except Error as error:
            log.warning("%s The shards are scanned instead.", error)
            continue
        written = file.stat().st_mtime_ns
        for row, name in enumerate(shard_names(manifest)):
            found.setdefault(str(Path(name)), []).append(_ManifestEntry(manifest, row, written))
    return found
