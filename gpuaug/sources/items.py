"""Makes a record of a Python value: an image, a tuple that begins with one, or a mapping."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.record import (
    IMAGE_EXTENSIONS,
    ITEM_IMAGE_NAMES,
    ITEM_LABEL_NAMES,
    Raster,
    Record,
    kind,
)
from gpuaug.pixels.arrays import held_image
from gpuaug.samples.labels import UNLABELLED, whole_number
from gpuaug.sources.limit import read_file


class ItemRecord(Record):
    """A Python value as a record. Members are named by a mapping's keys, or "0", "1" and so on.

    They are held as they came, so `read` is called for the image alone, and gives bytes or pixels.
    """

    def __init__(self, source: str, key: str, item: Any, limit: int = sys.maxsize) -> None:
        """`limit` is on the size of an image file that the item names."""
        members = _members(item)
        has_image = any(kind(name) in IMAGE_EXTENSIONS for name in members)
        if not has_image and (found := _alias(members, "image", ITEM_IMAGE_NAMES)):
            self.aliases = {"image": found}
        if "cls" not in members and (found := _alias(members, "cls", ITEM_LABEL_NAMES)):
            self.aliases = {**self.aliases, "cls": found}
        super().__init__(source, key, tuple(members), dict(enumerate(members.values())))
        target = members.get("1")
        self.lacks_objects = isinstance(target, dict) and target.keys() == {"image_id"}
        self._limit = limit
        self._images: dict[int, Any] = {}

    def mark_unlabelled(self, named: Iterable[str]) -> None:
        """Note which of these members, whose classes have names, say that there is no class."""
        found = {n for n in named if n in self and whole_number(self.content(n)) == UNLABELLED}
        self.unlabelled = found | {self.aliases.get(name, name) for name in found}

    def read(self, member: int) -> Any:
        if member not in self._images:
            self._images[member] = _image(self.held[member], self._limit)
        return self._images[member]


def _members(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    # A list that begins with a number is one value, such as a text's tokens.
    row = isinstance(item, list) and item and not isinstance(item[0], int | float | np.number)
    values = item if row or isinstance(item, tuple) else [item]
    return {str(place): value for place, value in enumerate(values)}


def _alias(members: dict[str, Any], alias: str, names: tuple[str, ...]) -> str | None:
    if found := next((name for name in names if name in members), None):
        members[alias] = members[found]
    return found


def _image(value: Any, limit: int) -> Any:
    if isinstance(value, Mapping):  # As Hugging Face's undecoded images.
        if value.get("bytes") is None and isinstance(value.get("path"), str | os.PathLike):
            return image_file(os.fsdecode(value["path"]), limit)
        value = value.get("bytes", value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Raster):  # InMemory's, which a cooker has passed on.
        return value
    if not isinstance(value, np.ndarray | torch.Tensor | Image.Image):
        advice = (
            "Give a file's bytes, a Pillow image or an array, choose with image= (False for none)"
        )
        if isinstance(value, list | tuple):
            advice += (
                '. For several images, put the name in a list, as image=["images"], with '
                "layout=gpuaug.Patches(...)"
            )
        raise Fault(
            f"has a {type(value).__name__} where an image should be",
            advice,
            skippable=value is None,  # That is a gap in a column, and not the wrong column.
        )
    if not isinstance(value, Image.Image) and value.ndim == 1 and "uint8" in str(value.dtype):
        return _on_host(value).tobytes()  # A file's bytes, as torchvision.io.read_file gives them.
    try:
        return held_image(value, "it")
    except SettingsError as error:
        raise Fault(
            f"has no usable image: {str(error).rstrip('.')}",
            "Correct it, or choose with image= (False for none)",
            skippable=0 in getattr(value, "shape", (0,)),  # Only an empty image is an accident.
        ) from None


def image_file(path: str, limit: int) -> bytes:
    """The bytes of the file that an item names as its image."""
    if "://" in path or "\0" in path:  # It is not shown, since a URL may hold a secret.
        raise Fault(
            "has only a path for its image, and not that of a local file",
            "Download the files, or have the dataset give bytes or decoded images",
            skippable=False,
        )
    try:
        return read_file(Path(path), limit)
    except Fault as fault:
        problem = f"has its image at the path {path!r}, which {fault.problem}"
        raise Fault(problem, fault.advice) from fault.__cause__


def _on_host(array: Any) -> Any:
    return array.numpy(force=True) if isinstance(array, torch.Tensor) else array
