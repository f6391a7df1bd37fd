"""Which objects a sample has, where its boxes alone do not say: backgrounds and crowds."""

import threading
from collections.abc import Mapping
from typing import Any

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import SourceOrigin
from gpuaug.samples.entries import is_entry
from gpuaug.samples.member_decoder import find, listed
from gpuaug.sources.base import Source
from gpuaug.targets import carrying
from gpuaug.targets.boxes import Boxes, Stored


class LabelFiles:
    """Tells an image without objects, to which YOLO gives no file, from labels that were not found.

    An image is a background if others of its source have a file. Each part of a blend counts alone.
    """

    def __init__(self, boxes: Mapping[str, Boxes]) -> None:
        self._boxes = {name: own for name, own in boxes.items() if own.format == "yolo"}
        self._exist: dict[tuple[int, str], bool] = {}  # By the source's id and the target's name.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return LabelFiles, (self._boxes,)

    def is_background(self, record: Record, name: str, source: Source) -> bool:
        """Whether the target is a label file that the record lacks. Raises Fault if all lack it."""
        if name not in self._boxes or is_entry(record, name) or find(record, name):
            return False
        if isinstance(record.origin, SourceOrigin):
            source = record.origin.source
        with self._lock:
            if (id(source), name) not in self._exist:
                self._exist[id(source), name] = source.has_member(name)
        if self._exist[id(source), name]:
            return True
        raise record.why_missing(name) or Fault(
            f"has no .{name} member, only {listed(record)}, and none was found in {source}",
            "Check targets=. An ImageFolder finds YOLO's labels beside the images, or in labels/ "
            "beside images/. If these images have no objects, give the first an empty file, or "
            "have a cooker give each an empty list",
            skippable=False,
        )


def empty_crowds(stored: Stored, marks: Any, content: Any, name: str) -> None:
    """Leave the marked boxes no area, so that they are dropped and the others keep their places."""
    if marks is not None:
        is_crowd = carrying.read_entries(marks, "iscrowd") != 0
        carrying.check_count(is_crowd, stored, "iscrowd", name)
        stored[is_crowd.reshape(len(stored)), :4] = 0
    elif hasattr(content, "canvas_size"):  # torchvision's wrapper leaves the marks out by default.
        raise Fault(
            f'has no "iscrowd" beside its {name!r}, by which to leave out crowds',
            'Add it, as wrap_dataset_for_transforms_v2 does with target_keys=["boxes", "labels", '
            '"iscrowd"]',
            skippable=False,
        )
