"""Reads COCO's annotations: the file as a source, and a sample's objects as DETR's target."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.spans import Moves
from gpuaug.samples.labels import whole_number
from gpuaug.sources.coco import innermost, is_as_stored
from gpuaug.sources.folders.files import Files
from gpuaug.sources.storage.settings import local_path
from gpuaug.targets.base import SpatialTarget, cut_like, sent_together
from gpuaug.targets.boxes import Boxes
from gpuaug.targets.label_map import LabelMap
from gpuaug.targets.numbers import numbers_of

_OBJECT_KEYS = "bbox", "category_id", "area", "iscrowd", "segmentation"
_TEST_SET_KEYS = {"images", "categories", "info", "licenses"}  # Its file has no annotations.
_OF_OBJECTS = "boxes", "labels", "area", "iscrowd", "masks"  # The entries with a row for each.
_BOXES = Boxes("cxcywh", min_size=0)
_MASK = LabelMap(fill=0)
_POLYGON_REACH = 10  # In longer sides. Drawing takes memory by the length of the outline.

Row = dict[str, NDArray[Any]]


def open_file(given: str | os.PathLike[str], root: Any, *, masks: bool) -> Files:
    """The images of an annotation file, by rising id. Each has its own part of it as a .json."""
    path = local_path("source", given)
    try:
        # From bytes, it takes a byte order mark.
        document = json.loads(path.read_bytes(), object_hook=None if masks else _without_outline)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not JSON ({error}). Name COCO's annotations.") from error
    try:
        samples = _samples(document)
    except (KeyError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise SettingsError(
            f'{path} is not in COCO\'s format for detection: {problem}. It needs "images" with '
            'an id and a file_name, and "annotations" with an image_id, a bbox and a category_id, '
            "as instances_train2017.json has."
        ) from error
    return _files(samples, _usual_root(path) if root is None else root)


def is_dataset(source: Any) -> bool:
    """Whether it is a CocoDetection, or torch's Subset or ConcatDataset that begins with one."""
    if isinstance(source, torch.utils.data.Subset | torch.utils.data.ConcatDataset) and len(source):
        source, _ = innermost(source, 0)
    return any(kind.__name__ == "CocoDetection" for kind in type(source).__mro__)


def open_dataset(dataset: Any) -> Files:
    """The images of what `is_dataset`, in its order, as `open_file` gives a file's."""
    root = innermost(dataset, 0)[0].root
    samples = []
    for place in range(len(dataset)):
        own, number = innermost(dataset, place)
        if not is_as_stored(own):
            raise SettingsError(
                f"This {type(own).__name__} has transforms or code of its own, which the recipe "
                "would not run. Pass the path of its annotation file, and its folder as root=."
            )
        image_id = own.ids[number]
        sample = _sample(own.coco.imgs[image_id], image_id, own._load_target(image_id))
        if own.root != root:
            sample["file_name"] = str(Path(own.root, sample["file_name"]).absolute())
        samples.append(sample)
    return _files(samples, root)


def _sample(image: dict[str, Any], number: int, objects: list[Any]) -> dict[str, Any]:
    sides: dict[str, Any] = {side: image[side] for side in ("height", "width") if side in image}
    return {"file_name": image["file_name"], "image_id": number, **sides, "annotations": objects}


def _files(samples: list[dict[str, Any]], root: Any) -> Files:
    return Files(
        [sample.pop("file_name") for sample in samples],
        root=root,
        columns={"json": [json.dumps(sample).encode() for sample in samples]},
    )


def _without_outline(parsed: dict[str, Any]) -> dict[str, Any]:
    """Polygons are most of the file, so dropping each at once spares most of the memory."""
    parsed.pop("segmentation", None)
    return parsed


def _samples(document: Any) -> list[dict[str, Any]]:
    if not isinstance(document, dict):
        raise TypeError(f"it holds a {type(document).__name__}")
    by_id: dict[int, dict[str, Any]] = {}
    for image in document["images"]:
        number = whole_number(image["id"])
        if number is None or number in by_id:
            raise ValueError(f"the image id {image['id']!r} comes twice, or is no whole number")
        by_id[number] = _sample(image, number, [])
    if not by_id:
        raise ValueError("it lists no images")
    for own in () if document.keys() <= _TEST_SET_KEYS else document["annotations"]:
        if missing := {"bbox", "category_id"}.difference(own):
            raise KeyError(min(missing))
        number = whole_number(own["image_id"])
        if number is None or number not in by_id:
            raise ValueError(f"an object is of the image {own['image_id']!r}, which is not listed")
        kept = {key: own[key] for key in _OBJECT_KEYS if key in own}
        by_id[number]["annotations"].append(kept)
    return [by_id[number] for number in sorted(by_id)]


def _usual_root(path: Path) -> Path:
    """train2017 for annotations/instances_train2017.json, or else the file's own folder."""
    beside = path.parent.parent / path.stem.rpartition("_")[2]
    return beside if path.parent.name == "annotations" and beside.is_dir() else path.parent


class _Objects(NamedTuple):
    image_id: NDArray[np.int64]  # [1]
    stated: tuple[Any, Any]  # The image's height and width, or None for each.
    corners: NDArray[np.float64]
    labels: NDArray[np.int64]
    areas: NDArray[np.float64]
    outlines: list[Any]

    @property
    def size(self) -> int:
        """How many there are, as an array says."""
        return len(self.labels)


@dataclass(frozen=True)
class CocoObjects(SpatialTarget):
    """Makes DETR's target of a .json with an "image_id", and "annotations" as COCO has them."""

    masks: bool = False

    def __post_init__(self) -> None:
        if self.masks and not find_spec("pycocotools"):
            raise SettingsError("COCO's masks are drawn by pycocotools: pip install pycocotools")

    def read(self, content: Any, name: str) -> Any:
        try:
            objects = content["annotations"]
            crowds = _whole([own.get("iscrowd") or 0 for own in objects], "iscrowd")
            objects = [own for own, is_crowd in zip(objects, crowds, strict=True) if not is_crowd]
            boxes = numbers_of([own["bbox"] for own in objects], "bbox", several=True)
            boxes = boxes.astype(np.float64).reshape(len(objects), 4)
            if (boxes <= 1).all() and (boxes % 1).any():
                raise Fault("has boxes that all lie within one pixel", "Give each bbox in pixels")
            areas = [
                own.get("area", box[2] * box[3]) for own, box in zip(objects, boxes, strict=True)
            ]
            return _Objects(
                _whole([content["image_id"]], "image_id"),
                (whole_number(content.get("height")), whole_number(content.get("width"))),
                np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
                _whole([own["category_id"] for own in objects], "category_id"),
                numbers_of(areas, "area").reshape(len(objects)),
                [own.get("segmentation") for own in objects],
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise Fault(
                f"has a .{name} that is not in COCO's format ({error!r})",
                'Give it an "image_id", and "annotations" that each have a category_id and a bbox '
                "of four numbers",
            ) from error

    def size_fault(self, value: Any, size: Size, name: str) -> Fault | None:
        if not all(value.stated) or value.stated == size:
            return None
        problem = f"has an image of {size} pixels, and annotations for one of {value.stated}"
        return Fault(problem, "Use the images that were annotated, or correct the annotations")

    def follow(self, value: Any, size: Size, moves: Moves, name: str) -> Row:
        corners = value.corners.clip(0, size[::-1] * 2)
        moved = _BOXES.follow(corners, size, moves, name)
        kept, final = moved.kept, moves[-1].size
        # An object's area grows and shrinks with its box.
        before = (corners[kept, 2:] - corners[kept, :2]).prod(axis=1)
        areas = value.areas[kept] * moved.boxes[:, 2:].prod(axis=1) / before
        row = {
            "boxes": (moved.boxes / (final[::-1] * 2)).astype(np.float32),
            "labels": value.labels[kept],
            "area": areas.astype(np.float32),
            "iscrowd": np.zeros(len(kept), np.int64),
            "image_id": value.image_id,
            "orig_size": np.array(size),
            "size": np.array(final),
        }
        if self.masks:
            row["masks"] = np.empty((len(kept), *final), bool)
            for mask, place in zip(row["masks"], kept, strict=True):
                drawn = _drawn(value.outlines[place], size)
                mask[:] = _MASK.follow(drawn, size, moves, name).classes
        return row

    def blank(self, row: Row) -> Row:
        return {key: values[:0] if key in _OF_OBJECTS else values for key, values in row.items()}

    def collate(
        self, rows: Sequence[Row], device: torch.device, arrangement: Arrangement | None = None
    ) -> list[dict[str, torch.Tensor]]:
        """A dict for each row, which takes no account of padding."""
        columns = [[row[key] for row in rows] for key in rows[0]]
        sent = [cut_like(sent_together(column, device), column) for column in columns]
        return [dict(zip(rows[0], values, strict=True)) for values in zip(*sent, strict=True)]

    def made_up(self, size: Size) -> Row:
        raise SettingsError("Batches without data cannot have COCO's objects. Use Boxes.")


def _whole(numbers: list[Any], name: str) -> NDArray[np.int64]:
    found = numbers_of(numbers, name).reshape(len(numbers))
    if (found % 1).any():
        raise ValueError(f"{name} must be a whole number")
    return found.astype(np.int64)


def _drawn(outline: Any, size: Size) -> NDArray[np.uint8]:
    """An object's mask, from its polygons or its run lengths."""
    mask = import_module("pycocotools.mask")
    if not outline:
        raise Fault("has an object without a segmentation", "Add it, or leave out masks=True")
    try:
        if isinstance(outline, list):
            polygons = [numbers_of(own, "segmentation").tolist() for own in outline]
            polygons = [own for own in polygons if len(own) >= 6]  # Fewer enclose nothing.
            if not all(np.abs(own).max() <= _POLYGON_REACH * max(size) for own in polygons):
                raise ValueError("a polygon lies far outside the image")
            if not polygons:
                return np.zeros(size, np.uint8)
            outline = mask.merge(mask.frPyObjects(polygons, *size))
        elif tuple(outline["size"]) != size:
            raise ValueError(f"it is for an image of {outline['size']}")
        elif isinstance(outline["counts"], list):
            if sum(outline["counts"]) != size[0] * size[1]:
                raise ValueError("its runs do not add up to the image")
            outline = mask.frPyObjects(outline, *size)
        return np.ascontiguousarray(mask.decode(outline))
    except Exception as error:  # pycocotools raises Exception itself.
        raise Fault(f"has a segmentation that cannot be drawn ({error})", "Correct it") from error
