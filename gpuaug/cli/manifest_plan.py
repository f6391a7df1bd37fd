"""Decides where `gpuaug index` writes a manifest, and what the manifest calls each shard."""

import os
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.errors import Error, SettingsError
from gpuaug.sources.shards.catalog import open_manifest, shard_names
from gpuaug.sources.shards.manifest import SUFFIX, Manifest, usual_name
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network


class ManifestPlan(NamedTuple):
    output: str  # An absolute path or a URL.
    shards: list[str]  # Where they are read from.
    names: list[str]  # What the manifest calls them.


def plan_manifest(shards: list[str], chosen: str, network: Network) -> ManifestPlan:
    """`chosen` is --output: a file, a folder or empty. Only a named file may lose shards."""
    if any(urls.split(shard).name.endswith(SUFFIX) for shard in shards):
        raise SettingsError(f"Name the shards to index, and not a {SUFFIX} file.")
    if all(urls.scheme(shard) for shard in shards):
        return _for_urls(shards, chosen, network)
    if urls.scheme(chosen) or any(map(urls.is_remote, shards)):
        raise SettingsError(
            "A manifest is for local shards and a local --output, or for URLs alone. It cannot "
            "name a command or standard input."
        )
    return _for_files([Path(os.path.normpath(shard)) for shard in shards], chosen)


def _for_files(shards: list[Path], chosen: str) -> ManifestPlan:
    output = Path(chosen or os.path.commonpath([shard.parent for shard in shards]))
    if not chosen or output.suffix != SUFFIX:
        if chosen and output.suffix and not output.is_dir():
            raise SettingsError(f"--output must be a folder or end in {SUFFIX}, not {output}.")
        output /= usual_name(shard.name for shard in shards)
    output = Path(os.path.normpath(output.absolute()))
    folder = output.parent
    if not chosen.endswith(SUFFIX):
        try:
            covered = {folder / name for name in Manifest(output).names}
        except Error:  # There is none, or none worth keeping.
            covered = set()
        if lost := min(filter(Path.exists, covered.difference(shards)), default=None):
            raise _would_drop(str(output), lost.name)
    names = [s.relative_to(folder) if s.is_relative_to(folder) else s for s in shards]
    return ManifestPlan(str(output), list(map(str, shards)), list(map(str, names)))


def _for_urls(shards: list[str], chosen: str, network: Network) -> ManifestPlan:
    usual = usual_name(urls.split(shard).name for shard in shards)
    if chosen:
        output = chosen if chosen.endswith(SUFFIX) else urls.within(chosen, usual)
    elif len({urls.split(shard).folder for shard in shards}) == 1:
        output = urls.beside(shards[0], usual)
    else:
        raise SettingsError("The shards are in several folders. Pass --output.")
    if urls.is_http(output):
        raise SettingsError("Cannot write to an HTTP server. Pass a local --output.")
    if not urls.scheme(output):
        output = str(Path(output).absolute())
    network.check_scheme(output)
    names = [_url_in_manifest(shard, output) for shard in shards]
    if not chosen.endswith(SUFFIX):
        try:
            covered = set(shard_names(open_manifest(output, network)))
        except Error:  # There is none, or none worth keeping.
            covered = set()
        if lost := covered.difference(shards):
            raise _would_drop(urls.shown(output), urls.shown(min(lost)))
    return ManifestPlan(output, shards, names)


def _url_in_manifest(shard: str, output: str) -> str:
    folder = urls.split(output).folder
    if shard.startswith(folder):
        return shard.removeprefix(folder)
    if urls.hide(shard) != shard:
        raise SettingsError(
            f"{urls.shown(shard)}: the manifest would hold this URL's credentials. Index a copy of "
            "the shards, and put the manifest beside them."
        )
    return shard


def _would_drop(manifest: str, shard: str) -> SettingsError:
    return SettingsError(
        f"{manifest} also covers {shard}, which would be dropped. Name all its shards, or pass "
        f"--output FILE{SUFFIX}."
    )
