"""MAE's masks: a fixed number of patches, chosen at random."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks, cuda, philox
from gpuaug.core.errors import SettingsError
from gpuaug.core.native import native
from gpuaug.masks.base import Masks, Shape
from gpuaug.masks.choice import thin
from gpuaug.masks.grid import check_share, image_grid

_FIELDS = "ids_keep", "mask", "ids_restore"


@dataclass(frozen=True)
class RandomPatchMask(Masks):
    """Hides `ratio` of each image's patches. Every subset of that size is equally likely."""

    _: KW_ONLY
    ratio: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(self, ratio=check_share("ratio", self.ratio))
        if self.ratio == 1:
            raise SettingsError("ratio=1 keeps no patch. Lower ratio.")

    @property
    def fields(self) -> tuple[str, ...]:
        return _FIELDS

    def sampler(self, shape: Shape, views: int = 1) -> "RandomPatchSampler":
        patches = math.prod(image_grid(self, shape))
        kept = int(patches * (1 - self.ratio))
        if not kept:
            raise SettingsError(
                f"ratio={self.ratio} keeps none of {patches} patches. Lower ratio or patch_size."
            )
        return RandomPatchSampler(patches, kept)


@dataclass(frozen=True)
class RandomPatchSampler:
    patches: int
    kept: int

    def draw(
        self,
        seed: int,
        epoch: int,
        start: int,
        positions: range,
        device: torch.device,
        backend: str,
    ) -> dict[str, Any]:
        stream, rows = philox.stream(epoch, philox.Purpose.RANDOM_PATCHES), len(positions)
        where = device if backend == "triton" else "cpu"
        out = [
            torch.empty((rows, self.kept), dtype=torch.int64, device=where),
            torch.empty((rows, self.patches), dtype=torch.float32, device=where),
            torch.empty((rows, self.patches), dtype=torch.int64, device=where),
        ]
        if backend == "triton":
            from gpuaug.kernels import random_patch

            with cuda.current(device):
                random_patch.random_patch(*out, seed=seed, stream=stream, first=positions.start)
        else:
            keep, mask, restore = (tensor.numpy() for tensor in out)
            _fill(keep, mask, restore, np.uint64(seed), stream, positions.start)
            out = [cuda.send(tensor, device) for tensor in out]
        return dict(zip(_FIELDS, out, strict=True))


@native
def _fill(
    keep: NDArray[np.int64],
    mask: NDArray[np.float32],
    restore: NDArray[np.int64],
    seed: np.uint64,
    stream: int,
    first: int,
) -> None:
    """The host's twin of the kernel."""
    width, patches = keep.shape[1], mask.shape[1]
    kept = np.empty(patches, np.bool_)
    for sample in range(len(keep)):
        kept[:] = True
        thin(seed, stream, first + sample, 0, kept, width)
        so_far = 0
        for patch in range(patches):
            mask[sample, patch] = not kept[patch]
            restore[sample, patch] = so_far if kept[patch] else width + patch - so_far
            if kept[patch]:
                keep[sample, so_far] = patch
                so_far += 1
