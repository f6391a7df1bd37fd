"""Shards and runs for the tests of remote storage."""

import contextlib
import tempfile
from pathlib import Path

from gpuaug.sources.settings import Reading
from gpuaug.sources.shards import manifest as format
from gpuaug.sources.shards.local_place import Disk
from gpuaug.sources.shards.local_shard import OpenFiles
from tests.support.shards import TRAIN, encode, load, picture, tar, write


def padded_shard(path, numbers, padding=8000):
    """Small pictures in large files, which are quick to decode and outweigh the tar's headers."""
    photos = [encode(picture(n, 24, 32)) for n in range(7)]
    members = []
    for n in numbers:
        photo, comment = photos[n % 7], bytes([n % 251]) * (padding + n % 13 * 37)
        marker = b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment
        members += (f"{n:04d}.cls", b"%d" % n), (f"{n:04d}.jpg", photo[:2] + marker + photo[2:])
    return write(path, tar(members))


def manifest(folder, names=None):
    """As `gpuaug index` writes it, without the forking that does not suit a server's threads.

    With `names`, it has so many of the shards, and calls them so.
    """
    entries = []
    with tempfile.TemporaryDirectory() as cache:
        disk = Disk(Reading(cache_dir=Path(cache)), OpenFiles())
        for path in sorted(folder.glob("*.tar*")):
            with disk.whole(str(path)) as (file, found):
                entry, stored = format.describe(file, found)
            entries.append((entry._replace(name=path.name), stored))
    if names:
        pairs = zip(entries, names, strict=False)
        entries = [(entry._replace(name=name), stored) for (entry, stored), name in pairs]
    with (folder / "train.gpuaug").open("wb") as file:
        format.write(file, entries)
    return folder / "train.gpuaug"


def epoch(source, **settings):
    """With the shuffle that remote shards get, for local ones too."""
    return list(load(source, 8, **TRAIN | {"shuffle": "window"} | settings))


def cached_bytes(cache):
    total = 0
    for path in Path(cache).glob("remote/v1/*/*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total
