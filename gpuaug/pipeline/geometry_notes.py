"""What is noted of where each row's views lie in its photo, and the batch's fields that tell it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.geometry import SEEN, SHAPE, Box, Geometry, Shapes
from gpuaug.core.values.moves import Move, Trail, product
from gpuaug.core.values.spans import SPAN
from gpuaug.core.values.step import Floats

FIELDS = "boxes", "flipped", "matrices"  # With `Views`, each is a list by view.


class GeometryNotes:
    """Records are kept as plain integers, which numpy assigns several times as fast."""

    def __init__(self, count: int, warps: Sequence[Floats]) -> None:
        """`warps` has those of each view's last pass, for all rows."""
        self._warps = warps
        self._shapes = np.zeros((count, _columns(SHAPE)), np.int64)
        self._seen = np.zeros((count, len(warps), _columns(SEEN)), np.int64)
        self._spans = np.zeros((count, len(warps), 2, _columns(SPAN)), np.int64)
        self.earlier: dict[int, Sequence[Trail]] = {}  # By row and view, the passes on the host.

    def note(self, row_numbers: Integers, shapes: Shapes, geometry: Geometry) -> None:
        self._shapes[row_numbers] = shapes[..., None].view(np.int64)
        self._seen[row_numbers] = geometry.seen[..., None].view(np.int64)
        self._spans[row_numbers] = geometry.spans[..., None].view(np.int64)

    def size(self, row: int) -> tuple[int, int]:
        height, width, *_ = self._shapes[row].tolist()
        return height, width

    def orientation(self, row: int) -> int:
        """The photo's, by EXIF."""
        return int(self._shapes[row].view(SHAPE)["orientation"][0])

    def trails(self, row: int) -> list[Trail]:
        """Of each view."""
        spans = self._spans[row].view(SPAN)[..., 0]
        earlier = self.earlier.get(row) or [()] * len(spans)
        return [
            [*earlier[view], Move(spans[view], warps[row])]
            for view, warps in enumerate(self._warps)
        ]

    def original_sizes(self) -> torch.Tensor:
        return torch.from_numpy(self._shapes[:, :2].copy())

    def fields(self, view: int) -> dict[str, torch.Tensor]:
        """A SEEN record holds a box, and then whether it is flipped."""
        seen = self._seen[:, view]
        return {
            "boxes": torch.from_numpy(seen[:, : len(Box._fields)].copy()),
            "flipped": torch.from_numpy(seen[:, len(Box._fields)] != 0),
            "matrices": self._matrices(view),
        }

    def _matrices(self, view: int) -> torch.Tensor:
        spans = np.ascontiguousarray(self._spans[:, view]).view(SPAN)[..., 0]
        matrices = Move(spans, self._warps[view]).matrices()
        for row, earlier in self.earlier.items():
            matrices[row] = matrices[row] @ product([move.matrices() for move in earlier[view]])
        return torch.from_numpy(matrices[:, :2].astype(np.float32))


def _columns(record: np.dtype[Any]) -> int:
    return len(record.names or ())
