"""MAE's masks: a fixed number of patches, chosen at random."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import native
from gpuaug.core.philox import Purpose, RandomStream
from gpuaug.core.system import cuda
from gpuaug.core.values.batch_step import BatchContext, ImageShape
from gpuaug.masks.base import Masks, MaskSampler
from gpuaug.masks.choice import thin
from gpuaug.masks.grid import check_share, image_grid


@dataclass(frozen=True)
class RandomPatchMask(Masks):
    """Hides `ratio` of each image's patches. Every subset of that size is equally likely.

    These are MAE's masks, under its names:

        batch = next(iter(gpuaug.Dataset(shards, 256, masks=gpuaug.RandomPatchMask())))
        batch.ids_keep     # int64 [B, kept]: the visible patches, ascending
        batch.mask         # float32 [B, patches]: 1 where hidden
        batch.ids_restore  # int64 [B, patches]: each patch's index among visible + hidden

    Args:
        patch_size: The side of a patch, in pixels.
        ratio: The share of the patches that is hidden.
    """

    _: KW_ONLY
    ratio: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(self, ratio=check_share("ratio", self.ratio))
        if self.ratio == 1:
            raise SettingsError("ratio=1 keeps no patch. Lower ratio.")

    @property
    def fields(self) -> tuple[str, ...]:
        return "ids_keep", "mask", "ids_restore"

    def sampler(self, shape: ImageShape, views: int = 1) -> "RandomPatchSampler":
        patches = math.prod(image_grid(self, shape))
        kept = int(patches * (1 - self.ratio))
        if not kept:
            raise SettingsError(
                f"ratio={self.ratio} keeps none of {patches} patches. Lower ratio or patch_size."
            )
        return RandomPatchSampler(patches, kept)


@dataclass(frozen=True)
class RandomPatchSampler(MaskSampler):
    patches: int
    kept: int

    def draw(self, context: BatchContext) -> dict[str, Any]:
        on_device = context.backend == "triton"
        where = context.device if on_device else "cpu"
        rows = context.rows
        keep = torch.empty((rows, self.kept), dtype=torch.int64, device=where)
        mask = torch.empty((rows, self.patches), dtype=torch.float32, device=where)
        restore = torch.empty((rows, self.patches), dtype=torch.int64, device=where)
        fields = {"ids_keep": keep, "mask": mask, "ids_restore": restore}

        random = context.key.bind(Purpose.RANDOM_PATCHES)
        if on_device:
            from gpuaug.kernels.random_patch import random_patch

            with cuda.current(context.device):
                random_patch(keep, mask, restore, **random.for_kernel())
            return fields
        _fill(keep.numpy(), mask.numpy(), restore.numpy(), random)
        return {name: cuda.send(tensor, context.device) for name, tensor in fields.items()}


@native
def _fill(
    keep: NDArray[np.int64],
    mask: NDArray[np.float32],
    restore: NDArray[np.int64],
    random: RandomStream,
) -> None:
    """Make the draws of kernels/random_patch.py on the host, bit for bit."""
    width = keep.shape[1]
    patches = mask.shape[1]
    kept = np.empty(patches, np.bool_)
    for sample in range(len(keep)):
        kept[:] = True
        thin(random, sample, 0, kept, width)
        so_far = 0
        for patch in range(patches):
            mask[sample, patch] = not kept[patch]
            restore[sample, patch] = so_far if kept[patch] else width + patch - so_far
            if kept[patch]:
                keep[sample, so_far] = patch
                so_far += 1
