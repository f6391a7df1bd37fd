"""Reads WebDataset's multi-shard YAML as the parts of a blend."""

import os

from gpuaug.core import checks
from gpuaug.feeds.blends.blend import MAX_REPETITIONS, Part
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.formats.entry import Entry
from gpuaug.feeds.formats.files import DescriptionFiles, expand
from gpuaug.order.strands import WITH_REPLACEMENT
from gpuaug.sources.shards import braces
from gpuaug.sources.storage import urls


def parts(document: Entry, files: DescriptionFiles, concatenate: bool) -> list[Part]:
    document.allow(("prefix", "buckets", "datasets"))
    entries = document["datasets"].items()
    total = 0
    for entry in entries:  # All are counted before any is expanded.
        entry.allow(("name", "buckets", "shards", "choose", "resample"))
        patterns = entry["shards"].texts()
        with entry["shards"].blamed():
            total += braces.count_all(map(_fill_in, patterns))
            braces.check_total(total)
    return [_part(entry, document, files, concatenate) for entry in entries]


def _part(entry: Entry, document: Entry, files: DescriptionFiles, concatenate: bool) -> Part:
    buckets = (entry if "buckets" in entry else document)["buckets"]
    folders = buckets.texts() if buckets.value else []
    if len(folders) > 1:
        raise buckets.error("several buckets are not supported, as in WebDataset.")
    prefix = _fill_in(document["prefix"].text()) if document["prefix"].value else ""
    folder = _fill_in(folders[0]) if folders else ""
    shards = expand(entry["shards"], map(_fill_in, entry["shards"].texts()))
    if not shards:
        raise entry["shards"].error("the list is empty.")
    names = [prefix + os.path.join(folder, shard) for shard in shards]  # noqa: PTH118
    files.check_pipes(names, entry["shards"])

    # Both give the shards in an epoch: `choose` without replacement, and `resample` with it.
    choose = _count(entry, "choose", most=len(names))
    resample = _count(entry, "resample", most=MAX_REPETITIONS)
    if choose and resample:
        raise entry["resample"].error("give choose or resample, not both.")
    name = str(entry["name"].value) if entry["name"] else None
    source = ShardSet(name or urls.shown(names[0]), names, pipes=files.allow_pipe)
    subflavors = {"name": name} if name else None
    if concatenate or not (choose or resample):
        return Part(source, subflavors=subflavors)
    return Part(
        source,
        repetitions=(choose or resample) / len(names),
        subflavors=subflavors,
        shuffle_over_epochs_multiplier=WITH_REPLACEMENT if resample else 1,
    )


def _count(entry: Entry, key: str, most: int) -> int:
    """Shards per epoch, or 0 for all. WebDataset's own default for that is -1."""
    if not entry[key] or (count := entry[key].number()) == -1:
        return 0
    with entry.blamed():
        return checks.integer(key, count, 1, most)


def _fill_in(name: str) -> str:
    return os.path.expanduser(os.path.expandvars(name))  # noqa: PTH111
