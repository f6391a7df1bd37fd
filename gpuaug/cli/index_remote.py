"""Writes the manifest of remote shards, for `gpuaug index`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import gpuaug
from gpuaug.cli import options as shared
from gpuaug.core import cache
from gpuaug.core.progress import progress
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.shards import manifest
from gpuaug.sources.shards.catalog import open_manifest, shard_names
from gpuaug.sources.shards.manifest import SUFFIX, Entry
from gpuaug.sources.shards.remote.shards import RemoteShards
from gpuaug.sources.shards.source import warn_of_ignored
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.store import Store


def write(shards: list[str], chosen: str, cache_dir: Path, network: Network, on_error: str) -> None:
    if not all(urls.scheme(shard) for shard in shards):
        raise gpuaug.SettingsError(
            "A manifest is for local shards and a local --output, or for URLs alone. It cannot "
            "name a command or standard input."
        )
    output = _output(shards, chosen)
    network.check_scheme(output)
    names = [_name(shard, output) for shard in shards]
    if not chosen.endswith(SUFFIX):
        _check_replaces_nothing(output, shards, network)
    remote = RemoteShards(network, Store(cache_dir, None), len(shards), MAX_MEMBER_BYTES, False)
    counts = []

    def scan(shard: str) -> tuple[Entry, bytes]:
        with remote.copy(shard).whole() as (file, found):
            warn_of_ignored({urls.shown(shard): found.summary})
            return manifest.describe(file, found)

    def entries(scans: Iterator[tuple[Entry, bytes]]) -> Iterator[tuple[Entry, bytes]]:
        for shard, name, (entry, stored) in zip(shards, names, scans, strict=True):
            shared.judge_damage(entry.fault, urls.shown(shard), on_error)
            counts.append(entry.samples)
            yield entry._replace(name=name), stored

    with tempfile.TemporaryDirectory() as folder, remote.mapping(scan, shards) as scans:
        path = Path(folder, "manifest") if urls.is_remote(output) else Path(output)
        with cache.writing(path) as file:
            manifest.write(file, entries(progress(scans, "Indexing", "shard", len(shards))))
        if urls.is_remote(output):
            network.put(path, output)
    print(f"Wrote {urls.shown(output)}: {sum(counts):,} samples in {len(shards):,} shards")


def _output(shards: list[str], chosen: str) -> str:
    output, name = chosen, manifest.usual_name(urls.split(shard)[1] for shard in shards)
    if not chosen:
        if len({urls.split(shard)[0] for shard in shards}) > 1:
            raise gpuaug.SettingsError("The shards are in several folders. Pass --output.")
        output = urls.beside(shards[0], name)
    elif not chosen.endswith(SUFFIX):
        output = urls.within(chosen, name)
    if urls.is_http(output):
        raise gpuaug.SettingsError("Cannot write to an HTTP server. Pass a local --output.")
    return output if urls.scheme(output) else str(Path(output).absolute())


def _name(shard: str, output: str) -> str:
    folder = urls.split(output)[0]
    if shard.startswith(folder):
        return shard.removeprefix(folder)
    if urls.hide(shard) != shard:
        raise gpuaug.SettingsError(
            f"{urls.shown(shard)}: the manifest would hold this URL's credentials. Index a copy of "
            "the shards, and put the manifest beside them."
        )
    return shard


def _check_replaces_nothing(output: str, shards: list[str], network: Network) -> None:
    try:
        others = set(shard_names(open_manifest(output, network))).difference(shards)
    except gpuaug.Error:  # There is none, or none worth keeping.
        return
    if others:
        raise gpuaug.SettingsError(
            f"{urls.shown(output)} also covers {urls.shown(min(others))}, which would be dropped. "
            f"Name all its shards, or pass --output FILE{SUFFIX}."
        )
