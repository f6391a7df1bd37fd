"""A whole new kind of mask, as a model to copy: it hides random columns of patches."""

from dataclasses import dataclass
from typing import Any

import torch

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import Purpose
from gpuaug.core.system import cuda
from gpuaug.core.values.batch_step import BatchContext, ImageShape
from gpuaug.masks.base import Masks, MaskSampler
from gpuaug.masks.grid import image_grid


@dataclass(frozen=True)
class StripeMask(Masks):
    """Hides `stripes` columns of patches. `batch.hidden` is bool [B, patches]."""

    stripes: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(self, stripes=checks.integer("stripes", self.stripes))

    @property
    def fields(self) -> tuple[str, ...]:
        return ("hidden",)

    def sampler(self, shape: ImageShape, views: int = 1) -> MaskSampler:
        rows, columns = image_grid(self, shape)
        if self.stripes >= columns:
            raise SettingsError(f"stripes={self.stripes} hides all {columns} columns. Lower it.")
        return StripeSampler(rows, columns, self.stripes)


@dataclass(frozen=True)
class StripeSampler(MaskSampler):
    rows: int
    columns: int
    stripes: int

    def draw(self, context: BatchContext) -> dict[str, Any]:
        # The numbers are keyed by position, so ranks and resuming need no code here.
        numbers = context.key.uniforms(Purpose.MASKS, context.rows, self.columns)
        hidden_columns = torch.from_numpy(numbers.argsort(axis=1) < self.stripes)
        # A mask with a kernel would launch that instead, if context.backend is "triton".
        return {"hidden": cuda.send(hidden_columns.tile(self.rows), context.device)}
