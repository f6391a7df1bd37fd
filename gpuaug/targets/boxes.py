"""Boxes: bounding boxes that are moved and clipped with their image."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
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
from gpuaug.targets.base import SpatialTarget, numbers_of

Corners = NDArray[np.float64]  # [boxes, 4]: left, top, right and bottom.

_FORMATS = "xyxy", "xywh", "cxcywh"
_OVERHANG = 0.25  # How far a box may reach beyond its photo, as a share of that side.


class _BoxRow(NamedTuple):
    boxes: NDArray[np.float64]
    kept: Integers


@dataclass(frozen=True)
class Boxes(SpatialTarget):
    """Bounding boxes, [N, 4] for each sample, on the upright photo.

        data = gpuaug.Dataset(shards, 16, targets={"json:boxes": gpuaug.Boxes("xywh")})

    The batch has a dict for each row: "boxes", float32 [N, 4], and "kept", int64 [N], which holds
    their places among the sample's boxes. It also has what they `carry`, by name.

    Args:
        format: "xyxy", "xywh" or "cxcywh", both as they are stored and as they come out.
        normalized: Whether they are shares of the image's width and height, and not pixels.
            The image is without a layout's padding, unless that is centred.
        min_size: A box that is left narrower or lower than this, in pixels, is dropped.
        allow_outside: Whether boxes may lie far outside the photo, as those of whole objects that
            are partly in view do. They are then clipped or dropped. Else that is a bad sample.
        carry: Names of what has an entry for each box, as ["json:classes", "masks.npy"]. A row's
            dict has the entries of the kept boxes. Masks must be a LabelMap among the targets too.
    """

    format: str = "xyxy"
    _: KW_ONLY
    normalized: bool = False
    min_size: float = 1.0
    allow_outside: bool = False
    carry: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        checks.settle(
            self,
            format=checks.choice("format", _format_name(self.format), _FORMATS),
            normalized=checks.flag("normalized", self.normalized),
            allow_outside=checks.flag("allow_outside", self.allow_outside),
            carry=_checked_names(self.carry),
        )
        if not (checks.is_finite(self.min_size) and self.min_size >= 0):
            raise SettingsError(f"min_size must be 0 or more pixels, not {self.min_size!r}.")

    def read(self, content: Any, name: str) -> Corners:
        if isinstance(content, torch.Tensor):  # torchvision's BoundingBoxes know their own.
            own = _format_name(getattr(content, "format", self.format))
            if own != self.format:
                problem = f"has boxes in {name!r} that are {own}, and not {self.format}"
                raise Fault(problem, "Give Boxes their format", skippable=False)
        numbers = numbers_of(content, name).astype(np.float64)
        if numbers.size and (numbers.ndim not in (1, 2) or numbers.shape[-1] != 4):
            problem = f"has a {name!r} of shape {numbers.shape}, and boxes are [N, 4]"
            raise Fault(problem, "Keep their classes in a field of their own")
        numbers = numbers.reshape(-1, 4)
        if not self.normalized and (numbers <= 1).all() and (numbers % 1).any():
            problem = f"has boxes in {name!r} that all lie within one pixel"
            raise Fault(problem, "For shares of the image, pass normalized=True to Boxes")
        if self.normalized and not self.allow_outside and (numbers > 2).any():
            problem = f"has boxes in {name!r} that reach {numbers.max():g} times the image's size"
            raise Fault(problem, "For pixels, leave normalized=True out of Boxes")
        corners = self._to_corners(numbers)
        if (corners[:, 2:] < corners[:, :2]).any():
            problem = f"has a box in {name!r} whose size is negative as {self.format}"
            raise Fault(problem, "Check the format given to Boxes")
        return corners

    def size_fault(self, value: Corners, size: Size, name: str) -> Fault | None:
        shares = value if self.normalized else value / _scales(size)
        if self.allow_outside or not len(value) or (shares.min() >= 0 and shares.max() <= 1):
            return None
        first, last = shares[:, :2], shares[:, 2:]
        is_far = (first < -_OVERHANG) | (last > 1 + _OVERHANG) | (first > 1) | (last < 0)
        has_area = (last > first).all(axis=1)  # Lists are padded with rows such as [-1] * 4.
        far = value[is_far.any(axis=1) & has_area]
        if not len(far):
            return None
        box = ", ".join(f"{number:g}" for number in self._from_corners(far)[0])
        return Fault(
            f"has the {self.format} box [{box}] in {name!r}, far outside its image, which is "
            f"{size[1]} wide and {size[0]} high",
            "Check the format given to Boxes, and scale boxes to the image as it is stored. If "
            "objects do reach that far, give Boxes allow_outside=True",
        )

    def in_pixels(self, value: Corners, size: Size) -> Corners:
        return value * _scales(size) if self.normalized else value

    def follow(self, value: Corners, size: Size, moves: Moves, name: str) -> _BoxRow:
        corners = self.in_pixels(value, size)
        for move in moves:
            corners = corners * spans.keeps_centres(move.spans, corners)[:, None]
            corners = _moved(corners, move.crop_matrices(), spans.visible_boxes(move.spans))
            whole = np.array([0, 0, *move.size[::-1]])
            for warp in move.real_warps():
                corners = _moved(corners, forward_matrices(warp), whole)
        sides = (corners[:, 2:] - corners[:, :2]).min(axis=1)
        kept = np.flatnonzero((sides > 0) & (sides >= self.min_size))
        boxes = self._from_corners(corners[kept])
        return _BoxRow(boxes / _scales(moves[-1].size) if self.normalized else boxes, kept)

    def blank(self, row: _BoxRow) -> _BoxRow:
        return _BoxRow(row.boxes[:0], row.kept[:0])

    def collate(
        self, rows: Sequence[_BoxRow], device: torch.device, arrangement: Arrangement | None = None
    ) -> list[dict[str, torch.Tensor]]:
        """A dict for each row. The whole batch takes two copies to the device."""
        if arrangement and isinstance(arrangement.layout, Padded) and arrangement.layout.center:
            rows = [self._centred(row, arrangement, number) for number, row in enumerate(rows)]
        counts = [len(row.kept) for row in rows]
        boxes = torch.from_numpy(np.concatenate([row.boxes for row in rows], dtype=np.float32))
        kept = torch.from_numpy(np.concatenate([row.kept for row in rows]))
        pieces = [torch.split(cuda.send(joined, device), counts) for joined in (boxes, kept)]
        return [{"boxes": own, "kept": places} for own, places in zip(*pieces, strict=True)]

    def made_up(self, size: Size) -> _BoxRow:
        corners = np.array([[0.25, 0.25, 0.75, 0.75]]) * (1 if self.normalized else _scales(size))
        return _BoxRow(self._from_corners(corners), np.arange(1))

    def _centred(self, row: _BoxRow, arrangement: Arrangement, number: int) -> _BoxRow:
        corners = self.in_pixels(self._to_corners(row.boxes), arrangement.sizes[number])
        corners = corners + _scales(arrangement.corners[number])
        whole = _scales(arrangement.padded or (1, 1)) if self.normalized else 1
        return row._replace(boxes=self._from_corners(corners) / whole)

    def _to_corners(self, boxes: NDArray[np.float64]) -> Corners:
        if self.format == "xyxy":
            return boxes
        sizes = boxes[:, 2:]
        first = boxes[:, :2] - sizes / 2 if self.format == "cxcywh" else boxes[:, :2]
        return np.concatenate([first, first + sizes], axis=1)

    def _from_corners(self, corners: Corners) -> NDArray[np.float64]:
        if self.format == "xyxy":
            return corners
        sizes = corners[:, 2:] - corners[:, :2]
        anchors = corners[:, :2] + sizes / 2 if self.format == "cxcywh" else corners[:, :2]
        return np.concatenate([anchors, sizes], axis=1)


def _checked_names(carry: Any) -> tuple[str, ...]:
    names = [carry] if isinstance(carry, str) else carry
    if not isinstance(names, Sequence) or not all(map(is_name, names)):
        raise SettingsError(f'carry must list names, as ["json:classes"] does, not {carry!r}.')
    if taken := {"boxes", "kept"}.intersection(names):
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
