"""Makes a record of a Python value: an image, a tuple that begins with one, or a mapping."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpuaug.core.arrays import channels_last
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.record import IMAGE_EXTENSIONS, Record, kind

# The first of these that an item has also goes by the name that Members looks for.
_IMAGE_NAMES = ("img", "0")
_LABEL_NAMES = ("label", "target", "1")


class ItemRecord(Record):
    """Members are named by a mapping's keys, or "0", "1" and so on. They are held as they came.

    So `read` is called for the image alone, and gives it as bytes or pixels.
    """

    def __init__(self, source: str, key: str, item: Any) -> None:
        members = _members(item)
        if not any(kind(name) in IMAGE_EXTENSIONS for name in members):
            _alias(members, "image", _IMAGE_NAMES)
        if "cls" not in members:
            _alias(members, "cls", _LABEL_NAMES)
        super().__init__(source, key, tuple(members), dict(enumerate(members.values())))
        self._images: dict[int, Any] = {}

    def read(self, member: int) -> Any:
        if member not in self._images:
            self._images[member] = _image(self.held[member])
        return self._images[member]


def _members(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    # A list that begins with a number is one value, such as a text's tokens.
    row = isinstance(item, list) and item and not isinstance(item[0], int | float | np.number)
    parts = item if row or isinstance(item, tuple) else [item]
    return {str(place): value for place, value in enumerate(parts)}


def _alias(members: dict[str, Any], alias: str, names: tuple[str, ...]) -> None:
    if found := next((name for name in names if name in members), None):
        members[alias] = members[found]


def _image(value: Any) -> Any:
    if isinstance(value, Mapping) and "bytes" in value:  # As Hugging Face's undecoded images.
        value = value["bytes"]
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, np.ndarray | torch.Tensor | Image.Image):
        raise Fault(
            f"has a {type(value).__name__} where an image should be",
            "Give a file's bytes, a Pillow image or an array, choose with image= (False for none)",
        )
    if not isinstance(value, Image.Image) and value.ndim == 1 and "uint8" in str(value.dtype):
        return _on_host(value).tobytes()  # A file's bytes, as torchvision.io.read_file gives them.
    try:
        return _on_host(channels_last(value, "it"))
    except SettingsError as error:
        raise Fault(
            f"has no usable image: {str(error).rstrip('.')}",
            "Leave out transforms such as ToTensor, choose with image= (False for none)",
        ) from None


def _on_host(array: Any) -> Any:
    return array.numpy(force=True) if isinstance(array, torch.Tensor) else array
