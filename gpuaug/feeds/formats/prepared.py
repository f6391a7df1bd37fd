"""A folder that Energon has prepared: its splits, its exclusions and its field map."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gpuaug.core import checks
from gpuaug.core.checks import MAX_POSITION
from gpuaug.feeds.blends.mapped import FieldMap, parse_field
from gpuaug.feeds.blends.shard_set import ShardSet, blamed
from gpuaug.feeds.formats.entry import Entry
from gpuaug.feeds.formats.files import DescriptionFiles, expand, join
from gpuaug.sources.shards import tar
from gpuaug.sources.shards.paths import is_description, is_shard_name
from gpuaug.sources.storage import urls

META = ".nv-meta"
MODULE = "megatron.energon"

_KEYS = "__module__", "__class__", "sample_type", "field_map", "subflavors"
_CODE_KEYS = "sample_loader", "part_filter"  # They name Python functions, which are not run.


class PreparedFolder:
    """A folder with META in it. `info` is its .info.json, which counts each shard's samples."""

    def __init__(self, files: DescriptionFiles, folder: str, info: Entry) -> None:
        self._files = files
        self._folder = folder
        self._name = urls.shown(folder)
        self._info = info
        self._origin = files.origin(join(folder, META))  # Its names count from the folder.
        info.allow(("energon_version", "shard_counts"))
        self._counts = info["shard_counts"]
        self._shards = self._counts.mapping()

    @classmethod
    def find(cls, files: DescriptionFiles, folder: str) -> "PreparedFolder | None":
        """None if the path is not that of a prepared folder."""
        is_shard = urls.is_stream(folder) or is_shard_name(urls.split(folder)[1])
        # A remote path that is named like a shard is taken for one, which saves two requests.
        if is_description(folder) or (is_shard and urls.is_remote(folder)):
            return None
        info = files.find(join(folder, f"{META}/.info.json"), join(folder, f"{META}/.info.yaml"))
        return None if info is None else cls(files, folder, info)

    def whole(self) -> ShardSet:
        """All its shards, as for an auxiliary source, which has no splits."""
        return self._shard_set(self._shards)

    def split(
        self, name: str, split_config: str | None = None, dataset_config: str | None = None
    ) -> tuple[ShardSet, dict[str, Any]]:
        """A split's shards, and their subflavors. The configs name other files in META."""
        if split_config:
            splits = self._files.require(self._meta(split_config))
        else:
            splits = self._files.require(self._meta("split.yaml"), self._meta("split.json"))
        splits.allow(("split_parts", "exclude"))
        part = choose_split(splits["split_parts"], name)
        excluded, keys = self._exclusions(splits["exclude"])
        shards = [shard for shard in expand(part, part.texts()) if shard not in excluded]
        if not shards:
            raise part.error("this split has no shards.")
        if unknown := next((shard for shard in shards if shard not in self._shards), None):
            raise part.error(f"{unknown} is not in {self._counts}. Prepare the folder again.")
        fields, subflavors, loader = self._config(dataset_config)
        found = self._shard_set(
            shards,
            counts=[self._count(shard) for shard in shards],
            excluded={i: keys[shard] for i, shard in enumerate(shards) if shard in keys},
            fields=fields,
            loader=loader,
        )
        return found, subflavors

    def _shard_set(self, shards: Collection[str], **details: Any) -> ShardSet:
        return ShardSet(
            self._name,
            [join(self._folder, shard) for shard in shards],
            origins=[self._origin] * len(shards),
            servers=self._files.servers,
            where=self._name,
            **details,
        )

    def _count(self, shard: str) -> int:
        entry = self._counts[shard]
        count = entry.number()
        if isinstance(count, int) and 0 <= count <= MAX_POSITION:
            return count
        raise entry.error(f"{checks.shown(count)} is no count. Prepare the folder again.")

    def _meta(self, name: str) -> str:
        return self._files.admit(join(self._folder, f"{META}/{name}"), self._origin, self._info)

    def _exclusions(self, entry: Entry) -> tuple[Collection[str], dict[str, set[str]]]:
        """The excluded shards, and the excluded keys of other shards.

        An item is SHARD or SHARD/KEY. Both may hold slashes, so each slash is tried as the divider.
        """
        excluded: set[str] = set()
        keys: dict[str, set[str]] = {}
        for name in expand(entry, entry.texts() if entry else ()):
            slashes = (i for i, letter in enumerate(name) if letter == "/")
            if name in self._shards:
                excluded.add(name)
            elif end := next((i for i in slashes if name[:i] in self._shards), None):
                keys.setdefault(name[:end], set()).add(tar.normal(name[end + 1 :]))
            else:
                raise entry.error(
                    f"{name!r} is no shard or SHARD/KEY of {self._counts}, and so would exclude "
                    "nothing. Correct or remove it."
                )
        return excluded, keys

    def _config(self, name: str | None) -> tuple[FieldMap, dict[str, Any], str]:
        """The field map, the subflavors, and where a sample loader is named, if anywhere.

        Only a file that was asked for must exist.
        """
        read = self._files.require if name else self._files.find
        if (config := read(self._meta(name or "dataset.yaml"))) is None:
            return {}, {}, ""
        config.allow((*_KEYS, *_CODE_KEYS))
        check_module(config)
        loader = str(config["sample_loader"]) if config["sample_loader"] else ""
        fields = {}
        for field, entry in config["field_map"].named().items():
            text = entry.text()
            with blamed(entry):
                fields[field] = parse_field(text)
        subflavors = config["subflavors"].mapping() if config["subflavors"] else {}
        return fields, subflavors, loader


def choose_split(splits: Entry, name: str) -> Entry:
    if name not in splits:
        raise splits.error(f"there is no split {name!r}, only {', '.join(splits.mapping())}.")
    return splits[name]


def check_module(entry: Entry) -> None:
    """Refuse classes that are not Energon's own. What they do is code, which is not run."""
    module = entry["__module__"]
    if module and not f"{module.text()}.".startswith(f"{MODULE}."):
        raise module.error(f"{module.text()} is not supported, only the classes of {MODULE}.")


def write_splits(folder: Path, splits: Mapping[str, Mapping[str, int]]) -> None:
    """Write the files with which `open_source` and Energon find a folder's splits.

    `splits` has the samples in each shard of each split. Shards are named from `folder`.
    """
    import yaml

    counts = {shard: count for shards in splits.values() for shard, count in shards.items()}
    parts = {name: list(shards) for name, shards in splits.items()}
    (folder / META).mkdir()
    texts = {
        ".info.json": json.dumps({"shard_counts": counts}, indent=2) + "\n",
        "split.yaml": yaml.safe_dump({"split_parts": parts, "exclude": []}, sort_keys=False),
        "dataset.yaml": f"__module__: {MODULE}\n__class__: CrudeWebdataset\n",
    }
    for name, text in texts.items():
        (folder / META / name).write_text(text)
