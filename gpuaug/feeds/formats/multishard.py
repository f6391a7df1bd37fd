"""Reads WebDataset's multi-shard YAML as the parts of a blend."""

import os
import re

from gpuaug.core import checks
from gpuaug.core.checks import MAX_POSITION
from gpuaug.feeds.blends.blend import Part
from gpuaug.feeds.blends.shard_set import ShardSet, blamed
from gpuaug.feeds.formats.entry import Entry
from gpuaug.feeds.formats.files import DescriptionFiles, expand
from gpuaug.order.streams import WITH_REPLACEMENT
from gpuaug.sources.shards import wildcards
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.trust import NameOrigin

_VARIABLE = re.compile(r"\$(\w+|\{[^}]*\})", re.ASCII)  # As os.path.expandvars finds them.


def parts(document: Entry, files: DescriptionFiles, concatenate: bool) -> list[Part]:
    document.allow(("prefix", "buckets", "datasets"))
    entries = document["datasets"].items()
    total = 0
    for entry in entries:  # All are counted before any is expanded.
        entry.allow(("name", "buckets", "shards", "choose", "resample"))
        patterns = entry["shards"].texts()
        origin = files.origin(entry.file).with_variables(_variables(*patterns))
        with blamed(entry["shards"]), origin.hiding_variables():
            total += wildcards.count_all(map(_fill_in, patterns))
            wildcards.check_total(total)
    return [_part(entry, document, files, concatenate) for entry in entries]


def _part(entry: Entry, document: Entry, files: DescriptionFiles, concatenate: bool) -> Part:
    buckets = (entry if "buckets" in entry else document)["buckets"]
    folders = buckets.texts() if buckets.value else []
    if len(folders) > 1:
        raise buckets.error("several buckets are not supported, as in WebDataset.")
    prefix = document["prefix"].text() if document["prefix"].value else ""
    names, origins = _names(entry["shards"], prefix, folders[0] if folders else "", files)

    # Both give the shards in an epoch: `choose` without replacement, and `resample` with it.
    choose = _count(entry, "choose", most=len(names))
    resample = _count(entry, "resample", most=MAX_POSITION)
    if choose and resample:
        raise entry["resample"].error("give choose or resample, not both.")
    name = str(entry["name"].value) if entry["name"] else None
    source = ShardSet(
        name or urls.shown(names[0]),
        names,
        origins=origins,
        servers=files.servers,
        where=str(entry["shards"]),
    )
    subflavors = {"name": name} if name else None
    if concatenate or not (choose or resample):
        return Part(source, subflavors=subflavors)
    return Part(
        source,
        repetitions=(choose or resample) / len(names),
        subflavors=subflavors,
        shuffle_over_epochs_multiplier=WITH_REPLACEMENT if resample else 1,
    )


def _names(
    shards: Entry, prefix: str, bucket: str, files: DescriptionFiles
) -> tuple[list[str], list[NameOrigin]]:
    start, folder = _fill_in(prefix), _fill_in(bucket)
    names: list[str] = []
    origins: list[NameOrigin] = []
    of_file = files.origin(shards.file).with_variables(_variables(prefix, bucket))
    for pattern in shards.texts():
        origin = of_file.with_variables(_variables(pattern))
        with origin.hiding_variables():
            found = expand(shards, [_fill_in(pattern)])
        for name in (start + os.path.join(folder, shard) for shard in found):  # noqa: PTH118
            # This is only to fail early. A bare path has to wait for the Dataset's root.
            if origin.variables or urls.scheme(name) or urls.is_stream(name):
                files.admit(name, origin, shards)
            names.append(name)
        origins += [origin] * len(found)
    if not names:
        raise shards.error("the list is empty.")
    return names, origins


def _count(entry: Entry, key: str, most: int) -> int:
    """Shards per epoch, or 0 for all. WebDataset's own default for that is -1."""
    if not entry[key] or (count := entry[key].number()) == -1:
        return 0
    with blamed(entry):
        return checks.integer(key, count, 1, most)


def _fill_in(name: str) -> str:
    return os.path.expanduser(os.path.expandvars(name))  # noqa: PTH111


def _variables(*names: str) -> dict[str, str]:
    """What `_fill_in` takes from the environment. A variable that is not set has no value."""
    found = {}
    for name in names:
        for variable in _VARIABLE.finditer(name):
            found[variable[0]] = os.environ.get(variable[1].removeprefix("{").removesuffix("}"), "")
        if (home := os.path.expandvars(name).partition("/")[0]).startswith("~"):
            found["~"] = os.path.expanduser(home)  # noqa: PTH111
    return found
