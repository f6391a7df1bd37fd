"""Reads the items of torchvision's CocoDetection without decoding their JPEGs."""

import io
from bisect import bisect_right
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from gpuaug.core.values.record import JPEG_START
from gpuaug.sources.items import ItemRecord, image_file

_DATASET_MODULE = "torchvision.datasets.coco"
_WRAPPER_MODULE = "torchvision.tv_tensors._dataset_wrapper"


def is_as_stored(dataset: Any) -> bool:
    """Whether it is a CocoDetection whose images are its files, by torchvision's own code."""
    return (
        _is_from(dataset, "__getitem__", _DATASET_MODULE)
        and _is_from(dataset, "_load_image", _DATASET_MODULE)
        and dataset.transforms is None
    )


def read(
    dataset: Any, number: int, turn: AbstractContextManager[Any], source: str, limit: int
) -> ItemRecord | None:
    """The record of `dataset[number]`, with its image still encoded.

    It is None, which says to ask the dataset, unless the result is certainly the same. The dataset
    may be wrapped for v2, and in Subsets and ConcatDatasets. `turn` surrounds what may be a
    subclass's code.
    """
    key = str(number)
    dataset, number = innermost(dataset, number)
    wrap = None
    if _is_from(dataset, "__getitem__", _WRAPPER_MODULE) and dataset.transforms is None:
        dataset, wrap = dataset._dataset, dataset._wrapper
    if not is_as_stored(dataset):
        return None
    image_id = dataset.ids[number]
    data = image_file(str(Path(dataset.root, dataset.coco.imgs[image_id]["file_name"])), limit)
    if not data.startswith(JPEG_START):  # Its conversion of others to RGB may differ from ours.
        return None
    with turn:
        target = dataset._load_target(image_id)
    if wrap:  # It takes only the image's size, which is in the header.
        _, target = wrap(number, (Image.open(io.BytesIO(data)), target))
    return _EncodedItem(source, key, (data, target), limit)


def hides_objects(dataset: Any, number: int) -> bool:
    """Whether the item is of a wrapper for v2 that gives every image only its id."""
    inner, _ = innermost(dataset, number)
    is_wrapper = _is_from(inner, "__getitem__", _WRAPPER_MODULE)
    return is_wrapper and set(inner._target_keys or ()) == {"image_id"}


class _EncodedItem(ItemRecord):
    """The decoder gets the JPEG through `read`. Fields and cookers get the dataset's own image."""

    def __init__(self, source: str, key: str, item: tuple[bytes, Any], limit: int) -> None:
        super().__init__(source, key, item, limit)
        self._data = item[0]
        self.held = {place: own for place, own in self.held.items() if own is not self._data}

    def read(self, member: int) -> Any:
        return super().read(member) if member in self.held else self._data

    def content(self, name: str) -> Any:
        if self.place(name) in self.held:
            return super().content(name)
        return Image.open(io.BytesIO(self._data)).convert("RGB")


def innermost(dataset: Any, number: int) -> tuple[Any, int]:
    """The dataset within torch's Subsets and ConcatDatasets that has an item, and its number."""
    if type(dataset) is Subset:
        return innermost(dataset.dataset, dataset.indices[number])
    if type(dataset) is ConcatDataset:
        number = range(len(dataset))[number]
        place = bisect_right(dataset.cumulative_sizes, number)
        first = dataset.cumulative_sizes[place - 1] if place else 0
        return innermost(dataset.datasets[place], number - first)
    return dataset, number


def _is_from(dataset: Any, method: str, module: str) -> bool:
    """Whether that module's code is what the method runs, and no subclass's or patch's."""
    function = getattr(getattr(dataset, method, None), "__func__", None)
    return bool(getattr(function, "__globals__", {}).get("__name__") == module)
