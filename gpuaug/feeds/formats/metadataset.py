"""Energon's Metadataset and MetadatasetV2, and the files and folders that they lead to."""

import os
from pathlib import Path
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.blend import Blend, Part
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.formats import multishard
from gpuaug.feeds.formats.entry import Entry
from gpuaug.feeds.formats.files import Files, join
from gpuaug.feeds.formats.prepared import META, Prepared, check_module, choose_split
from gpuaug.sources.shards.paths import is_description, unwrap
from gpuaug.sources.storage import urls

_MULTIPLIER = "shuffle_over_epochs_multiplier"
_CONFIGS = "split_config", "dataset_config"
_COMMON = "path", "split_part", "subflavors", _MULTIPLIER, *_CONFIGS
_V1, _V2 = (*_COMMON, "subflavor"), (*_COMMON, "subset", "aux")
_AMOUNTS = {"blend": "weight", "blend_epochized": "repetitions"}
FOLDER = "filesystem://"


class Described(Blend):
    """A blend that is known by its file."""

    def __init__(self, parts: list[Part], file: str) -> None:
        super().__init__(parts)
        self._file = urls.shown(file)
        self.storage_options: dict[str, Any] = {}  # With which it was read.

    def __str__(self) -> str:
        return self._file


class Walk:
    def __init__(self, files: Files, concatenate: bool) -> None:
        self._files, self._concatenate = files, concatenate
        self._above: list[tuple[str, str]] = []  # The files being read, each with its split.

    def open(self, path: str, split: str) -> Described:
        if is_description(path):
            return self._document(self._files.require(path), split, split != "train")
        if not (prepared := Prepared.find(self._files, path)):
            raise SettingsError(
                f"{urls.shown(path)}: no YAML file, and no folder with {META}/.info.json. Plain "
                f"shards go to gpuaug.Dataset or gpuaug.Blend as they are.{self._files.refusal}"
            )
        shards, subflavors = prepared.split(split, None, None)
        return Described([Part(shards, subflavors=subflavors)], path)

    def _document(self, document: Entry, split: str, needs_splits: bool) -> Described:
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
        with document.blamed():
            return Described(parts, document.file)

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
            return self._listed(entry["datasets"], split, _V1, "weight")
        key = next((key for key in _AMOUNTS if key in entry), None)
        if key is None:
            _check_keys(entry, (*_V2, *_AMOUNTS))
            return [self._part(entry, split)]
        _check_keys(entry, (key, "subset"))
        parts = self._listed(entry[key], split, _V2, _AMOUNTS[key])
        if not (subset := _subset(entry["subset"])):
            return parts
        with entry.blamed():
            return [Part(Blend(parts), subset=subset)]

    def _listed(self, entries: Entry, split: str, keys: tuple[str, ...], amount: str) -> list[Part]:
        parts = []
        for entry in entries.items():
            _check_keys(entry, (*keys, amount))
            given = entry[amount].number() if amount in entry else 1
            parts.append(self._part(entry, split, **{amount: given}))
        with entries.blamed():
            return list(Blend(parts).parts)

    def _part(self, entry: Entry, split: str, **options: Any) -> Part:
        source, subflavors = self._source(entry, split)
        if entry["subflavor"]:  # The form before there were several.
            subflavors = subflavors | {"__subflavor__": entry["subflavor"].value}
        if entry["subflavors"]:
            subflavors = subflavors | entry["subflavors"].mapping()
        if _MULTIPLIER in entry:
            options[_MULTIPLIER] = entry[_MULTIPLIER].number() if entry[_MULTIPLIER] else None
        aux = {name: self._aux(store) for name, store in entry["aux"].named().items()}
        subset = _subset(entry["subset"])
        with entry.blamed():
            part = Part(source, subset=subset, subflavors=subflavors, aux=aux, **options)
        if self._concatenate:
            return Part(source, subset=subset, subflavors=subflavors, aux=aux)
        return part

    def _source(self, entry: Entry, split: str) -> tuple[Blend | ShardSet, dict[str, Any]]:
        """With the subflavors that it has of its own."""
        path = self._path(entry["path"])
        split = str(entry["split_part"].value) if entry["split_part"] else split
        if prepared := Prepared.find(self._files, path):
            return prepared.split(split, *(entry[k].text() if entry[k] else None for k in _CONFIGS))
        nested = is_description(path)
        for key in _CONFIGS if nested else (*_CONFIGS, "split_part"):
            if entry[key]:
                raise entry[key].error(f"{urls.shown(path)} is no folder with {META}.")
        if not nested:
            return self._plain(path, entry["path"]), {}
        if (_identify(path), split) in self._above:
            circle = " -> ".join(urls.shown(file) for file, _ in [*self._above, (path, split)])
            raise entry["path"].error(f"the metadatasets form a cycle: {circle}.")
        if (document := self._files.find(path)) is None:
            raise entry["path"].error(f"there is no file {urls.shown(path)}.{self._files.refusal}")
        return self._document(document, split, bool(entry["split_part"])), {}

    def _aux(self, entry: Entry) -> ShardSet | str:
        if isinstance(entry.value, dict):
            entry.allow(("fs_path",) if "fs_path" in entry else ("path",))
            is_folder, entry = "fs_path" in entry, entry["fs_path"] or entry["path"]
        else:
            is_folder = entry.text().startswith(("filesystem+", FOLDER))
        path = self._path(entry, FOLDER)
        if is_folder:
            if urls.is_remote(path) or not Path(path).is_dir():
                raise entry.error(f"{urls.shown(path)} is no folder on this machine.")
            return FOLDER + path
        if is_description(path):
            raise entry.error("a metadataset cannot be auxiliary. Name a dataset or a folder.")
        prepared = Prepared.find(self._files, path)
        return prepared.whole() if prepared else self._plain(path, entry)

    def _path(self, entry: Entry, prefix: str = "") -> str:
        name = unwrap(entry.text().removeprefix(prefix))
        self._files.check_pipes([name], entry)
        return name if urls.is_stream(name) else join(join(entry.file, ".."), name)

    def _plain(self, path: str, entry: Entry) -> ShardSet:
        if path.endswith(".jsonl"):
            raise entry.error("JSONL datasets are not supported. Write the lines into tar shards.")
        if not urls.is_remote(path) and Path(path, META).is_dir():
            raise entry.error(f"{path}/{META} has no .info.json. Copy it too, or prepare again.")
        return ShardSet(urls.shown(path), [path], pipes=self._files.allow_pipe, where=str(entry))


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
    text = entry.value.strip() if isinstance(entry.value, str) else ""
    if text == "end":
        return None
    return text if text.endswith("%") else entry.number()


def _identify(file: str) -> str:
    return file if urls.scheme(file) else os.path.realpath(file)
