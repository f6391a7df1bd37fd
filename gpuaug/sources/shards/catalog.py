"""The list of a source's shards, and which manifest, if any, speaks for each."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuaug.core.errors import Error, SettingsError
from gpuaug.sources.shards.manifest import SUFFIX, Manifest, usual_name
from gpuaug.sources.shards.paths import locate
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.driver import Absent, Refused
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.settings import Storage

_MAX_FOLDERS = 64  # Remote ones that are searched for manifests, one after the other.

log = logging.getLogger("gpuaug")


class Listed(NamedTuple):
    path: str
    manifest: Manifest | None = None
    number: int = 0  # In the manifest.


class Catalog:
    """A manifest stands for the shards that it names, which are not looked at.

    The list is kept in columns: a hundred thousand tuples would set off the garbage collector.
    """

    def __init__(self, names: Sequence[Any], storage: Storage) -> None:
        self.paths: list[str] = []
        self.manifests: list[Manifest | None] = []
        self.numbers: list[int] = []
        found, network = locate(names, storage), storage.network
        beside = _beside([Path(p) for p in found if not (urls.is_remote(p) or _is_manifest(p))])
        for path in found:
            if not _is_manifest(path):
                listed = beside.get(Path(path)) or Listed(path)
                self._add([listed.path], listed.manifest, [listed.number])
                continue
            try:
                manifest = open_manifest(path, network)
            except Error as error:
                raise SettingsError(str(error)) from error
            paths = shard_names(manifest)
            for url in {urls.scheme(p): p for p in filter(urls.is_remote, paths)}.values():
                network.check_scheme(url)
            self._add(paths, manifest, range(len(paths)))

    def look_beside_remote(self, network: Network) -> None:
        """Take up the manifests in remote shards' folders."""
        unlisted = [
            (shard, path)
            for shard, path in enumerate(self.paths)
            if not self.manifests[shard] and urls.is_remote(path) and not urls.is_stream(path)
        ]
        found = _beside_remote([path for _, path in unlisted], network) if unlisted else {}
        for shard, path in unlisted:
            if listed := found.get(urls.split(path)[:2]):
                self.manifests[shard], self.numbers[shard] = listed.manifest, listed.number

    @classmethod
    def joined(cls, catalogs: Iterable["Catalog"]) -> "Catalog":
        whole = cls.__new__(cls)
        whole.paths, whole.manifests, whole.numbers = [], [], []
        for catalog in catalogs:
            whole.paths += catalog.paths
            whole.manifests += catalog.manifests
            whole.numbers += catalog.numbers
        return whole

    def __getitem__(self, shard: int) -> Listed:
        return Listed(self.paths[shard], self.manifests[shard], self.numbers[shard])

    def _add(self, paths: list[str], manifest: Manifest | None, numbers: Iterable[int]) -> None:
        self.paths += paths
        self.manifests += [manifest] * len(paths)
        self.numbers += numbers


def open_manifest(name: str, network: Network) -> Manifest:
    if not urls.is_remote(name):
        return Manifest(name)
    with network.held():
        return Manifest(name, network)


def shard_names(manifest: Manifest) -> list[str]:
    """Nothing in a manifest is ever run: a name that is no path or URL is one in its folder."""
    names, at = manifest.column("name"), manifest.location
    if urls.is_remote(at):
        return [name if _is_whole(name) else urls.beside(at, name) for name in names]
    path, folder = Path(at), f"{Path(at).parent}/"
    if path.is_symlink() and not Path(folder, names[0]).exists():
        folder = f"{path.resolve().parent}/"
    return [name if _is_whole(name) else folder + name for name in names]


def _is_whole(name: str) -> bool:
    return name[0] == "/" or ("://" in name and urls.scheme(name) is not None)


def _is_manifest(name: str) -> bool:
    return not urls.is_stream(name) and urls.split(name)[1].endswith(SUFFIX)


def _beside_remote(shards: list[str], network: Network) -> dict[tuple[str, str], Listed]:
    """By folder and name. Without a listing, only the names that `gpuaug index` gives are tried."""
    network.find(shards[0])  # So that a server which is down is reported by a shard's name.
    folders: dict[str, list[str]] = {}
    for url in shards:
        folders.setdefault(urls.split(url)[0], []).append(url)
    found = {}
    for folder, inside in folders.items() if len(folders) <= _MAX_FOLDERS else ():
        try:
            files = sorted(network.glob(f"{folder}*{SUFFIX}"))
        except Refused:
            usual = usual_name(urls.split(url)[1] for url in inside)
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
            for number, url in enumerate(shard_names(manifest)):
                found[urls.split(url)[:2]] = Listed(url, manifest, number)
    return found


def _beside(shards: list[Path]) -> dict[Path, Listed]:
    """The entries of the manifests in the shards' folders. The newest manifest wins."""
    if not shards:
        return {}
    folders = {shard.parent for shard in shards}
    folders.add(Path(os.path.commonpath(folders)))
    files = [path for folder in folders for path in folder.glob(f"[!.]*{SUFFIX}") if path.is_file()]
    wanted, found = set(shards), {}
    for file in sorted(files, key=lambda path: (path.stat().st_mtime_ns, path)):
        try:
            manifest = Manifest(file)
        except Error as error:
            log.warning("%s The shards are scanned instead.", error)
            continue
        written = file.stat().st_mtime_ns
        for number, path in enumerate(map(Path, shard_names(manifest))):
            if path not in wanted or (status := path.stat()).st_size != manifest[number].size:
                continue
            # A shard that is newer than its manifest was rewritten, or only copied later.
            if status.st_mtime_ns <= written or manifest.index(number, path):
                found[path] = Listed(str(path), manifest, number)
    return found
