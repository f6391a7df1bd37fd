"""The list of a source's shards, and which manifest, if any, speaks for each."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuaug.errors import Error, SettingsError
from gpuaug.sources.manifest import SUFFIX, Manifest
from gpuaug.sources.paths import find_shards

log = logging.getLogger("gpuaug")


class Listed(NamedTuple):
    path: str
    manifest: Manifest | None = None
    number: int = 0  # In the manifest.


class Catalog:
    """A manifest stands for the shards that it names, which are not looked at.

    The list is kept in columns: a hundred thousand tuples would set off the garbage collector.
    """

    def __init__(self, names: Sequence[Any]) -> None:
        self.paths: list[str] = []
        self.manifests: list[Manifest | None] = []
        self.numbers: list[int] = []
        found = find_shards(names)
        beside = _beside([path for path in found if path.suffix != SUFFIX])
        for path in found:
            if path.suffix != SUFFIX:
                listed = beside.get(path) or Listed(str(path))
                self._add([listed.path], listed.manifest, [listed.number])
                continue
            try:
                manifest = Manifest(path)
            except Error as error:
                raise SettingsError(str(error)) from error
            paths = _paths(manifest)
            self._add(paths, manifest, range(len(paths)))

    def __getitem__(self, shard: int) -> Listed:
        return Listed(self.paths[shard], self.manifests[shard], self.numbers[shard])

    def _add(self, paths: list[str], manifest: Manifest | None, numbers: Iterable[int]) -> None:
        self.paths += paths
        self.manifests += [manifest] * len(paths)
        self.numbers += numbers


def _paths(manifest: Manifest) -> list[str]:
    names, folder = manifest.column("name"), f"{manifest.path.parent}/"
    if manifest.path.is_symlink() and not Path(folder, names[0]).exists():
        folder = f"{manifest.path.resolve().parent}/"
    return [name if name[0] == "/" else folder + name for name in names]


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
        for number, path in enumerate(map(Path, _paths(manifest))):
            if path not in wanted or (status := path.stat()).st_size != manifest[number].size:
                continue
            # A shard that is newer than its manifest was rewritten, or only copied later.
            if status.st_mtime_ns <= written or manifest.index(number, path):
                found[path] = Listed(str(path), manifest, number)
    return found
