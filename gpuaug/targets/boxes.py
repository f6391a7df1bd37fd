"""Boxes: bounding boxes that are moved and clipped with their image."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.system import cuda
from gpuaug.core.values import spans
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Arrangement, Padded
from gpuaug.core.values.spans import Matrices, Moves
from gpuaug.core.values.step import forward_matrices
from gpuaug.samples.members import is_name
from gpuaug.targets import yolo
from gpuaug.targets.base import SpatialTarget
from gpuaug.targets.numbers import numbers_of

Corners = NDArray[np.float64]  # [boxes, 4]: left, top, right and bottom.
Stored = NDArray[np.float64]  # A sample's corners, and for YOLO its classes as a fifth column.

_FORMATS = "xyxy", "xywh", "cxcywh", "yolo"
_VOC_CORNERS = "xmin", "ymin", "xmax", "ymax"
_CLASS_NAME = re.compile(r"(.*[:._])?(labels?|class(es)?|cls|categor(y|ies))(_?(ids?|idx|index))?")
_OVERHANG = 0.25  # How far a box may reach beyond its photo, as a share of that side.


class _BoxRow(NamedTuple):
    boxes: NDArray[np.float64]
    kept: Integers
    labels: Integers | None = None  # YOLO's, of the kept boxes.


@dataclass(frozen=True)
class Boxes(SpatialTarget):
    """Bounding boxes, [N, 4] for each sample, on the upright photo.

        data = gpuaug.Dataset(shards, 16, targets={"json:boxes": gpuaug.Boxes("xywh")})

    The batch has a dict for each row: "boxes", float32 [N, 4], and "kept", int64 [N], which holds
    their places among the sample's boxes. It also has what they `carry`, by name.

    Args:
        format: "xyxy", "xywh" or "cxcywh", as they are stored. Or "yolo": a class, and then
            cxcywh that is always normalized. A row's dict then has "labels" too, and a sample
            without the member has no objects.
        output_format: The format in which they come out. The default is `format`. Here "yolo" is
            just normalized cxcywh.
        normalized: Whether they are shares of the image's width and height, and not pixels.
            The image is without a layout's padding, unless that is centred.
        min_size: A box that is left narrower or lower than this, in pixels, is dropped.
        min_area: So is one that is left with fewer pixels than this.
        keep_crowds: Whether to keep those that COCO's "iscrowd", beside them, marks as crowds.
        allow_outside: Whether boxes may lie far outside the photo, as those of whole objects that
            are partly in view do. They are then clipped or dropped. Else that is a bad sample.
        carry: Names of what has an entry for each box, as ["json:classes", "masks.npy"]. A row's
            dict has the entries of the kept boxes. Masks must be a LabelMap among the targets too.
    """

    format: str = "xyxy"
    _: KW_ONLY
    output_format: str | None = None
    normalized: bool = False
    min_size: float = 1.0
    min_area: float = 0.0
    keep_crowds: bool = True
    allow_outside: bool = False
    carry: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        checks.settle(
            self,
            format=checks.choice("format", _format_name(self.format), _FORMATS),
            normalized=checks.flag("normalized", self.normalized),
            keep_crowds=checks.flag("keep_crowds", self.keep_crowds),
            allow_outside=checks.flag("allow_outside", self.allow_outside),
        )
        checks.settle(self, carry=_checked_names(self.carry, self.format))
        if self.output_format is not None:
            chosen = checks.choice("output_format", _format_name(self.output_format), _FORMATS)
            checks.settle(self, output_format=chosen)
        for name, least in ("min_size", self.min_size), ("min_area", self.min_area):
            if not (checks.is_finite(least) and least >= 0):
                raise SettingsError(f"{name} must be 0 or more pixels, not {least!r}.")

    @property
    def _final_format(self) -> str:
        return self.output_format or self.format

    @property
    def classes(self) -> str | None:
        """The key in a row's dict of what is named like its boxes' classes, if just one is."""
        names = [name for name in self.carry if _CLASS_NAME.fullmatch(name.lower())]
        return "labels" if self.format == "yolo" else names[0] if len(names) == 1 else None

    def for_detr(self) -> "Boxes":
        """These boxes as DETR takes them: normalized cxcywh, however small, and without crowds."""
        min_size = 0 if self.min_size == Boxes.min_size else self.min_size
        return replace(self, output_format="yolo", min_size=min_size, keep_crowds=False)

    def read(self, content: Any, name: str) -> Stored:
        self._check_own_format(content, name)
        classes = None
        if self.format == "yolo":
            classes, numbers = yolo.read(content, name)
        else:
            numbers = self._numbers(content, name)
        corners = _to_corners(numbers, self.format)
        if (corners[:, 2:] < corners[:, :2]).any():
            problem = f"has a box in {name!r} whose size is negative as {self.format}"
            raise Fault(problem, "Check the format given to Boxes")
        return corners if classes is None else np.column_stack([corners, classes])

    def _check_own_format(self, content: Any, name: str) -> None:
        """Refuse torchvision's BoundingBoxes, or a list of them, if they state another format."""
        for part in content if isinstance(content, list | tuple) else [content]:
            if not (isinstance(part, torch.Tensor) and hasattr(part, "format")):
                continue
            own = _format_name(part.format)
            if own not in _FORMATS:
                problem = f"has boxes in {name!r} that are {own}, and Boxes takes no rotated ones"
                raise Fault(problem, "Store upright boxes", skippable=False)
            if own != self.format:
                problem = f"has boxes in {name!r} that are {own}, and not {self.format}"
                advice = f'Pass Boxes("{own}", output_format="{self._final_format}")'
                raise Fault(problem, advice, skippable=False)

    def _numbers(self, content: Any, name: str) -> NDArray[np.float64]:
        if isinstance(content, list) and content and all(map(_is_voc_box, content)):
            if self.format != "xyxy":
                problem = f"has boxes in {name!r} that are xyxy, and not {self.format}"
                advice = f'Pass Boxes(output_format="{self.format}")'
                raise Fault(problem, advice, skippable=False)
            content = [[box[corner] for corner in _VOC_CORNERS] for box in content]
        numbers = numbers_of(content, name, several=True).astype(np.float64)
        if numbers.shape[1:] == (1, 4):  # A list of BoundingBoxes, each of one box.
            numbers = numbers[:, 0]
        if numbers.size and (numbers.ndim not in (1, 2) or numbers.shape[-1] != 4):
            raise Fault(
                f"has a {name!r} of shape {numbers.shape}, and boxes are [N, 4]",
                'For YOLO\'s five columns, pass Boxes("yolo"). Else keep their classes in a field '
                "of their own",
            )
        numbers = numbers.reshape(-1, 4)
        if not self.normalized and (numbers <= 1).all() and (numbers % 1).any():
            problem = f"has boxes in {name!r} that all lie within one pixel"
            raise Fault(problem, "For shares of the image, pass normalized=True to Boxes")
        if self.normalized and not self.allow_outside and (numbers > 2).any():
            problem = f"has boxes in {name!r} that reach {numbers.max():g} times the image's size"
            raise Fault(problem, "For pixels, leave normalized=True out of Boxes")
        return numbers

    def size_fault(self, value: Stored, size: Size, name: str) -> Fault | None:
        corners = value[:, :4]
        shares = corners if self._is_shares(self.format) else corners / _scales(size)
        if self.allow_outside or not len(value) or (shares.min() >= 0 and shares.max() <= 1):
            return None
        first, last = shares[:, :2], shares[:, 2:]
        is_far = (first < -_OVERHANG) | (last > 1 + _OVERHANG) | (first > 1) | (last < 0)
        has_area = (last > first).all(axis=1)  # Lists are padded with rows such as [-1] * 4.
        far = corners[is_far.any(axis=1) & has_area]
        if not len(far):
            return None
        box = ", ".join(f"{number:g}" for number in _from_corners(far, self.format)[0])
        return Fault(
            f"has the {self.format} box [{box}] in {name!r}, far outside its image, which is "
            f"{size[1]} wide and {size[0]} high",
            "Check the format given to Boxes, and scale boxes to the image as it is stored. If "
            "objects do reach that far, give Boxes allow_outside=True",
        )

    def in_pixels(self, value: Stored, size: Size) -> Corners:
        return value[:, :4] * _scales(size) if self._is_shares(self.format) else value

    def follow(self, value: Stored, size: Size, moves: Moves, name: str) -> _BoxRow:
        corners = self.in_pixels(value, size)
        for move in moves:
            corners = corners * spans.keeps_centres(move.spans, corners)[:, None]
            corners = _moved(corners, move.crop_matrices(), spans.visible_boxes(move.spans))
            whole = np.array([0, 0, *move.size[::-1]])
            for warp in move.real_warps():
                corners = _moved(corners, forward_matrices(warp), whole)
        sides = corners[:, 2:] - corners[:, :2]
        shorter = sides.min(axis=1)
        is_large = (shorter >= self.min_size) & (sides.prod(axis=1) >= self.min_area)
        kept = np.flatnonzero((shorter > 0) & is_large)
        labels = value[kept, 4].astype(np.int64) if self.format == "yolo" else None
        return _BoxRow(self._delivered(corners[kept], moves[-1].size), kept, labels)

    def blank(self, row: _BoxRow) -> _BoxRow:
        return _BoxRow(row.boxes[:0], row.kept[:0], None if row.labels is None else row.labels[:0])

    def collate(
        self, rows: Sequence[_BoxRow], device: torch.device, arrangement: Arrangement | None = None
    ) -> list[dict[str, torch.Tensor]]:
        """A dict for each row. The whole batch takes one copy to the device for each key."""
        if arrangement and isinstance(arrangement.layout, Padded) and arrangement.layout.center:
            rows = [self._centred(row, arrangement, number) for number, row in enumerate(rows)]
        joined: dict[str, NDArray[Any]] = {
            "boxes": np.concatenate([row.boxes for row in rows], dtype=np.float32),
            "kept": np.concatenate([row.kept for row in rows]),
        }
        if labels := [row.labels for row in rows if row.labels is not None]:
            joined["labels"] = np.concatenate(labels)
        counts = [len(row.kept) for row in rows]
        sent = [cuda.send(torch.from_numpy(own), device) for own in joined.values()]
        pieces = [torch.split(own, counts) for own in sent]
        return [dict(zip(joined, values, strict=True)) for values in zip(*pieces, strict=True)]

    def made_up(self, size: Size) -> _BoxRow:
        boxes = self._delivered(np.array([[0.25, 0.25, 0.75, 0.75]]) * _scales(size), size)
        return _BoxRow(boxes, np.arange(1), np.arange(1) if self.format == "yolo" else None)

    def _centred(self, row: _BoxRow, arrangement: Arrangement, number: int) -> _BoxRow:
        corners = _to_corners(row.boxes, self._final_format)
        if self._is_shares(self._final_format):
            corners = corners * _scales(arrangement.sizes[number])
        corners = corners + _scales(arrangement.corners[number])
        return row._replace(boxes=self._delivered(corners, arrangement.padded or (1, 1)))

    def _is_shares(self, format: str) -> bool:
        return self.normalized or format == "yolo"

    def _delivered(self, corners: Corners, size: Size) -> NDArray[np.float64]:
        """Corners in the pixels of an image of this size, as they come out."""
        boxes = _from_corners(corners, self._final_format)
        return boxes / _scales(size) if self._is_shares(self._final_format) else boxes


def _to_corners(boxes: NDArray[np.float64], format: str) -> Corners:
    if format == "xyxy":
        return boxes
    sizes = boxes[:, 2:]
    first = boxes[:, :2] if format == "xywh" else boxes[:, :2] - sizes / 2
    return np.concatenate([first, first + sizes], axis=1)


def _from_corners(corners: Corners, format: str) -> NDArray[np.float64]:
    if format == "xyxy":
        return corners
    sizes = corners[:, 2:] - corners[:, :2]
    anchors = corners[:, :2] if format == "xywh" else corners[:, :2] + sizes / 2
    return np.concatenate([anchors, sizes], axis=1)


def _is_voc_box(box: Any) -> bool:
    return isinstance(box, Mapping) and all(corner in box for corner in _VOC_CORNERS)


def _checked_names(carry: Any, format: str) -> tuple[str, ...]:
    names = [carry] if isinstance(carry, str) else carry
    if not isinstance(names, Sequence) or not all(map(is_name, names)):
        raise SettingsError(f'carry must list names, as ["json:classes"] does, not {carry!r}.')
    keys = {"boxes", "kept", "labels"} if format == "yolo" else {"boxes", "kept"}
    if taken := keys.intersection(names):
        raise SettingsError(f"A row's dict has {min(taken)!r} already. Rename that column.")
    return tuple(dict.fromkeys(names))


def _format_name(given: Any) -> str:
    return str(getattr(given, "value", given)).lower()  # torchvision's is an Enum.


def _scales(size: Size) -> Integers:
    height, width = size
    return np.array([width, height, width, height])


def _moved(corners: Corners, matrix: Matrices, visible: NDArray[Any]) -> Corners:
    """The upright boxes around the moved corners, clipped to `visible`. Empty boxes stay empty."""
    points = corners[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:2, :2].T + matrix[:2, 2]
    points = points.clip(visible[:2], visible[2:])
    moved: Corners = np.concatenate([points.min(axis=1), points.max(axis=1)], axis=1)
    moved[(corners[:, 2:] <= corners[:, :2]).any(axis=1)] = 0
    return moved
