"""Energon's Metadataset and MetadatasetV2, and the files and folders that they lead to."""

import os
from pathlib import Path
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.blend import MAX_DEPTH, Blend, Part
from gpuaug.feeds.blends.shard_set import ShardSet, blamed
from gpuaug.feeds.formats import multishard
from gpuaug.feeds.formats.entry import Entry
from gpuaug.feeds.formats.files import DescriptionFiles, join
from gpuaug.feeds.formats.prepared import META, PreparedFolder, check_module, choose_split
from gpuaug.sources.shards.paths import is_description
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.settings import is_relative, unwrap

_MULTIPLIER = "shuffle_over_epochs_multiplier"
_CONFIG_KEYS = "split_config", "dataset_config"
# The keys that a part may have, in each version.
_COMMON_KEYS = "path", "split_part", "subflavors", _MULTIPLIER, *_CONFIG_KEYS
_V1_KEYS = *_COMMON_KEYS, "subflavor"
_V2_KEYS = *_COMMON_KEYS, "subset", "aux"
# For each key that lists parts, the key with which such a part gives its amount.
_AMOUNTS = {"blend": "weight", "blend_epochized": "repetitions"}

FOLDER = "filesystem://"  # Before the path of an auxiliary source that is a folder of loose files.


class Described(Blend):
    """What `open_source` returns: a Blend that was read from a file or a prepared folder."""

    def __init__(self, parts: list[Part], file: str) -> None:
        super().__init__(parts)
        self._file = urls.shown(file)
        self.storage_options: dict[str, Any] = {}  # With which it was read.

    def __str__(self) -> str:
        return self._file

    def __repr__(self) -> str:
        count = len(self.parts)
        parts = "1 part" if count == 1 else f"{count} parts"
        return f"<Blend of {parts} from {self._file!r}>"


class DescriptionReader:
    """Turns a description into a blend, following the paths in it to further descriptions."""

    def __init__(
        self, files: DescriptionFiles, concatenate: bool, share: bool, *, follow_urls: bool = True
    ) -> None:
        """With `share`, a file that is included again gives the same Blend, which takes no time.

        Without `follow_urls`, all URLs are taken for plain shards, and no request is made.
        """
        self._follow_urls = follow_urls
        self._files = files
        self._share = share
        self._made: dict[tuple[str, str, bool], Described] = {}
        self.has_shared = False
        self._concatenate = concatenate
        # The files being read, outermost first, each with its split. A repeat would be a cycle.
        self._above: list[tuple[str, str]] = []

    def open(self, path: str, split: str) -> Described:
        if is_description(path):
            return self._document(self._files.require(path), split, needs_splits=split != "train")
        if not (prepared := PreparedFolder.find(self._files, path)):
            raise SettingsError(
                f"{urls.shown(path)}: no YAML file, and no folder with {META}/.info.json. Plain "
                f"shards go to gpuaug.Dataset or gpuaug.Blend as they are.{self._files.refusal}"
            )
        shards, subflavors = prepared.split(split)
        return Described([Part(shards, subflavors=subflavors)], path)

    def _document(self, document: Entry, split: str, needs_splits: bool) -> Described:
        """Either tool's YAML. `needs_splits` says that a split was asked for by name."""
        key = document.file, split, needs_splits
        if self._share and key in self._made:
            self.has_shared = True
            return self._made[key]
        if len(self._above) == MAX_DEPTH:
            raise document.error(f"it is included {MAX_DEPTH} files deep. List the parts in fewer.")
        if "splits" in document or "__class__" in document:
            self._above.append((_identify(document.file), split))
            parts = self._metadataset(document, split)
            self._above.pop()
        elif "datasets" not in document:
            raise document.error("has no key splits (Energon) or datasets (WebDataset).")
        elif needs_splits:
            raise document.error(f"WebDataset's YAML has no splits, so no {split!r}.")
        else:
            parts = multishard.parts(document, self._files, self._concatenate)
        with blamed(document):
            self._made[key] = Described(parts, document.file)
        return self._made[key]

    def _metadataset(self, document: Entry, split: str) -> list[Part]:
        document.allow(("__module__", "__class__", "splits"))
        check_module(document)
        kind = document["__class__"].text() if document["__class__"] else "Metadataset"
        if kind not in ("Metadataset", "MetadatasetV2"):
            raise document["__class__"].error(f"{kind} is not Metadataset or MetadatasetV2.")
        entry = choose_split(document["splits"], split)
        if kind == "Metadataset":
            if "datasets" not in entry and any(key in entry for key in (*_AMOUNTS, "path")):
                raise entry.error("this form needs __class__: MetadatasetV2.")
            entry.allow(("datasets",))
            return self._listed(entry["datasets"], split, _V1_KEYS, "weight")
        key = next((key for key in _AMOUNTS if key in entry), None)
        if key is None:
            _check_keys(entry, (*_V2_KEYS, *_AMOUNTS))
            return [self._part(entry, split)]
        _check_keys(entry, (key, "subset"))
        parts = self._listed(entry[key], split, _V2_KEYS, _AMOUNTS[key])
        if not (subset := _subset(entry["subset"])):
            return parts
        with blamed(entry):
            return [Part(Blend(parts), subset=subset)]

    def _listed(self, entries: Entry, split: str, keys: tuple[str, ...], amount: str) -> list[Part]:
        """A list of parts, each of which may have `keys` and the key `amount`."""
        parts = []
        for entry in entries.items():
            _check_keys(entry, (*keys, amount))
            given = entry[amount].number() if amount in entry else 1
            parts.append(self._part(entry, split, **{amount: given}))
        with blamed(entries):  # A Blend checks the parts against each other.
            return list(Blend(parts).parts)

    def _part(self, entry: Entry, split: str, **options: Any) -> Part:
        source, subflavors = self._source(entry, split)
        if entry["subflavor"]:  # Energon's older form, with only one.
            subflavors = subflavors | {"__subflavor__": entry["subflavor"].value}
        if entry["subflavors"]:
            subflavors = subflavors | entry["subflavors"].mapping()
        if _MULTIPLIER in entry:
            options[_MULTIPLIER] = entry[_MULTIPLIER].number() if entry[_MULTIPLIER] else None
        aux = {name: self._aux(store) for name, store in entry["aux"].named().items()}
        subset = _subset(entry["subset"])
        with blamed(entry):
            part = Part(source, subset=subset, subflavors=subflavors, aux=aux, **options)
        if self._concatenate:  # The amount and the multiplier have been checked, and are dropped.
            return Part(source, subset=subset, subflavors=subflavors, aux=aux)
        return part

    def _source(self, entry: Entry, split: str) -> tuple[Blend | ShardSet, dict[str, Any]]:
        """What a part's path leads to, and the subflavors that a prepared folder gives itself."""
        path = self._path(entry["path"])
        split = str(entry["split_part"].value) if entry["split_part"] else split
        if urls.scheme(path) and not self._follow_urls:
            return self._plain(path, entry["path"]), {}
        if prepared := PreparedFolder.find(self._files, path):
            configs = {key: entry[key].text() for key in _CONFIG_KEYS if entry[key]}
            return prepared.split(split, **configs)
        nested = is_description(path)
        meaningless = _CONFIG_KEYS if nested else (*_CONFIG_KEYS, "split_part")
        for key in meaningless:
            if entry[key]:
                raise entry[key].error(f"{urls.shown(path)} is no folder with {META}.")
        if not nested:
            return self._plain(path, entry["path"]), {}
        if (_identify(path), split) in self._above:
            circle = " -> ".join(urls.shown(file) for file, _ in [*self._above, (path, split)])
            raise entry["path"].error(f"the metadatasets form a cycle: {circle}.")
        if (document := self._files.find(path)) is None:
            raise entry["path"].error(f"there is no file {urls.shown(path)}.{self._files.refusal}")
        return self._document(document, split, needs_splits=bool(entry["split_part"])), {}

    def _aux(self, entry: Entry) -> ShardSet | str:
        """An auxiliary source: shards, or the path of a folder after FOLDER."""
        if isinstance(entry.value, dict):
            is_folder = "fs_path" in entry
            entry.allow(("fs_path",) if is_folder else ("path",))
            entry = entry["fs_path"] or entry["path"]
        else:
            is_folder = entry.text().startswith(("filesystem+", FOLDER))
        path = self._path(entry, FOLDER)
        if is_folder:
            if urls.is_remote(path) or not Path(path).is_dir():
                raise entry.error(f"{urls.shown(path)} is no folder on this machine.")
            return FOLDER + path
        if is_description(path):
            raise entry.error("a metadataset cannot be auxiliary. Name a dataset or a folder.")
        follow = self._follow_urls or not urls.scheme(path)
        prepared = PreparedFolder.find(self._files, path) if follow else None
        return prepared.whole() if prepared else self._plain(path, entry)

    def _path(self, entry: Entry, prefix: str = "") -> str:
        """A relative path counts from the folder of the file that names it."""
        name = entry.text().removeprefix(prefix)
        if is_relative(unwrap(name)):
            name = join(join(entry.file, ".."), unwrap(name))
        name = self._files.admit(name, self._files.origin(entry.file), entry)
        return os.path.normpath(name) if name.startswith("/") else name

    def _plain(self, path: str, entry: Entry) -> ShardSet:
        if path.endswith(".jsonl"):
            raise entry.error("JSONL datasets are not supported. Write the lines into tar shards.")
        if not urls.is_remote(path) and Path(path, META).is_dir():
            raise entry.error(f"{path}/{META} has no .info.json. Copy it too, or prepare again.")
        return ShardSet(
            urls.shown(path),
            [path],
            origins=[self._files.origin(entry.file)],
            servers=self._files.servers,
            where=str(entry),
        )


def _check_keys(entry: Entry, known: tuple[str, ...]) -> None:
    if "join" in entry:
        raise entry["join"].error(
            "join is not supported, since its joiner is code. Give the first dataset as path and "
            "the others as aux, and join them in a cooker."
        )
    entry.allow(known)


def _subset(entry: Entry) -> Any:
    if not entry:
        return None
    entry.allow(("range",))
    return tuple(map(_end, entry["range"].items()))


def _end(entry: Entry) -> Any:
    """One end of a subset, as a Part takes it: a number, a percentage, or None for "end"."""
    text = entry.value.strip() if isinstance(entry.value, str) else ""
    if text == "end":
        return None
    return text if text.endswith("%") else entry.number()


def _identify(file: str) -> str:
    """The same for all paths to one file, also through links."""
    return file if urls.scheme(file) else os.path.realpath(file)
