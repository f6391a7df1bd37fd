"""Reads YOLO's labels: for each object a class, and a box's centre and size as shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.targets.numbers import is_json, numbers_of, rows_of

_COLUMNS = 5
_MAX_SHARE = 2  # A number beyond it is in pixels. A smaller excess is judged by the photo.
_MAX_CLASS = 2**53  # Floats hold it exactly.
_FORM = "the class, the centre's x and y, the width and the height"


def read(content: Any, name: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The classes [N] and the boxes [N, 4] of a label file, or of an array. Raises Fault."""
    if isinstance(content, str) and not is_json(content):
        lines = dict(rows_of(content, name, several=True))
        for place, line in lines.items():
            _check_columns(len(line), f"line {place} of its {name!r}")
        content = list(lines.values())
    numbers = numbers_of(content, name, several=True).astype(np.float64)
    if numbers.size:
        _check_columns(np.atleast_1d(numbers).shape[-1], f"each row of its {name!r}")
    numbers = numbers.reshape(-1, _COLUMNS)
    classes, boxes = numbers[:, 0], numbers[:, 1:]
    if len(bad := classes[(classes % 1 != 0) | (classes < 0) | (classes > _MAX_CLASS)]):
        problem = f"has the class {bad[0]:g} in its {name!r}, and YOLO's are whole numbers from 0"
        raise Fault(problem, f"Write {_FORM}, in that order")
    if (boxes > _MAX_SHARE).any():
        raise Fault(
            f"has {boxes.max():g} in a box of its {name!r}, which looks like pixels or per cent",
            "Divide x and the width by the image's width, and y and the height by its height",
        )
    return classes, boxes


def _check_columns(count: int, where: str) -> None:
    if count == _COLUMNS:
        return
    problem = f"has {count} numbers in {where}, and YOLO's boxes have {_COLUMNS}"
    if count < _COLUMNS:
        raise Fault(problem, f"Write {_FORM}")
    if count == _COLUMNS + 1:
        raise Fault(f"{problem}. One is perhaps a confidence or a track", f"Keep only {_FORM}")
    raise Fault(
        f"{problem}. That is perhaps a polygon, a rotated box or keypoints",
        "Export the labels for detection, as upright boxes",
    )
