"""WebDataset's multi-shard YAML."""

import os

from gpuaug.core import checks
from gpuaug.feeds.blends.blend import Part
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.formats.entry import Entry
from gpuaug.feeds.formats.files import Files, expand
from gpuaug.sources.storage import urls


def parts(document: Entry, files: Files, concatenate: bool) -> list[Part]:
    document.allow(("prefix", "buckets", "datasets"))
    return [_part(entry, document, files, concatenate) for entry in document["datasets"].items()]


def _part(entry: Entry, document: Entry, files: Files, concatenate: bool) -> Part:
    entry.allow(("name", "buckets", "shards", "choose", "resample"))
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

    choose, resample = _count(entry, "choose", len(names)), _count(entry, "resample", None)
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
        shuffle_over_epochs_multiplier=-1 if resample else 1,
    )


def _count(entry: Entry, key: str, most: int | None) -> int:
    """Shards per epoch, or 0 for all. WebDataset's own default for that is -1."""
    if not entry[key] or (count := entry[key].number()) == -1:
        return 0
    with entry.blamed():
        return checks.integer(key, count, 1, most)


def _fill_in(name: str) -> str:
    return os.path.expanduser(os.path.expandvars(name))  # noqa: PTH111
