"""The list of a source's shards, and which manifest, if any, speaks for each."""

import logging
import os
from collections.abc import Sequence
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


def list_shards(names: Sequence[Any]) -> list[Listed]:
    """A manifest stands for the shards that it names, which are not looked at."""
    paths = find_shards(names)
    beside = _beside([path for path in paths if path.suffix != SUFFIX])
    listed = []
    for path in paths:
        if path.suffix != SUFFIX:
            listed.append(beside.get(path) or Listed(str(path)))
            continue
        try:
            listed += _entries(Manifest(path))
        except Error as error:
            raise SettingsError(str(error)) from error
    return listed


def _entries(manifest: Manifest) -> list[Listed]:
    names, folder = manifest.column("name"), f"{manifest.path.parent}/"
    if manifest.path.is_symlink() and not Path(folder, names[0]).exists():
        folder = f"{manifest.path.resolve().parent}/"
    return [
        Listed(name if name[0] == "/" else folder + name, manifest, number)
        for number, name in enumerate(names)
    ]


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
        for listed, size in zip(_entries(manifest), manifest.column("size"), strict=True):
            path = Path(listed.path)
            if path not in wanted or (status := path.stat()).st_size != size:
                continue
            # A shard that is newer than its manifest was rewritten, or only copied later.
            if status.st_mtime_ns <= written or manifest.index(listed.number, path):
                found[path] = listed
    return found
