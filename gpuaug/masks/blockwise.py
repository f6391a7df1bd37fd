"""The masks of iBOT and DINOv2: blocks of many sizes, added until they cover a drawn share."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks, philox
from gpuaug.core.errors import SettingsError
from gpuaug.core.system import cuda
from gpuaug.core.values.batch_step import BatchContext, ImageShape
from gpuaug.masks import blockwise_cpu
from gpuaug.masks.base import Masks, MaskSampler, Published
from gpuaug.masks.blockwise_cpu import BlockwiseInputs
from gpuaug.masks.blockwise_goals import Quota, by_batch, by_position
from gpuaug.masks.grid import check_share, image_grid


@dataclass(frozen=True)
class BlockwiseMask(Masks):
    """The masks of iBOT and DINOv2, under DINOv2's names.

    There is a row for each of the leading views that have the first view's size, view-major.

        batch = gpuaug.BlockwiseMask(14).sample(64, 224, views=2)  # Or as a Dataset's `masks`.
        batch.collated_masks     # bool [views * B, patches]
        batch.mask_indices_list  # int64 [N]: the true values, as flat indices
        batch.masks_weight       # float32 [N]: for each, 1 / the masked patches of its row
        batch.n_masked_patches   # int64 [1]: N
        batch.upperbound         # An int that N never exceeds at this batch size

    Args:
        patch_size: The side of a patch, in pixels.
        ratio: The range of a masked view's share of masked patches.
        probability: The share of the views that are masked.
    """

    _: KW_ONLY
    ratio: tuple[float, float] = (0.1, 0.5)
    probability: float = 0.5

    quirks: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(
            self,
            ratio=checks.interval("ratio", self.ratio, 1),
            probability=check_share("probability", self.probability),
        )

    @property
    def fields(self) -> tuple[str, ...]:
        return (*_Tensors._fields, "upperbound")

    @staticmethod
    def published(patch_size: int = 16, **settings: Any) -> "BlockwiseMask":
        """The collator that DINOv2 was published with, quirks included.

        It shuffles ratios over each rank's batch, so they depend on the world size, and a mask
        stays short of its ratio when no further block is found.
        """
        return PublishedBlockwiseMask(patch_size, **settings)

    def sampler(self, shape: ImageShape, views: int = 1) -> "BlockwiseSampler":
        return BlockwiseSampler(self, shape, views)


class PublishedBlockwiseMask(Published, BlockwiseMask):
    """What `BlockwiseMask.published` returns."""


class _Tensors(NamedTuple):
    """Under their names in a batch."""

    collated_masks: torch.Tensor
    mask_indices_list: torch.Tensor
    masks_weight: torch.Tensor
    n_masked_patches: torch.Tensor


class BlockwiseSampler(MaskSampler):
    def __init__(self, settings: BlockwiseMask, shape: ImageShape, views: int) -> None:
        self._settings = settings
        self._grid = image_grid(settings, shape)
        rows, columns = self._grid
        self._quota = Quota(rows * columns, views, settings.ratio, settings.probability)
        if min(rows, columns) < 2:
            raise SettingsError(f"No block fits in {rows}x{columns} patches. Lower patch_size.")
        if rows * columns * max(settings.ratio) < 1:
            raise SettingsError(
                f"ratio={settings.ratio} masks none of {rows}x{columns} patches. Raise ratio, or "
                "lower patch_size."
            )

    def draw(self, context: BatchContext) -> dict[str, Any]:
        draw_goals = by_batch if self._settings.quirks else by_position
        stream = philox.stream(context.epoch, philox.Purpose.BLOCKWISE_GOALS)
        goals = draw_goals(self._quota, context.seed, stream, context.positions)
        inputs = BlockwiseInputs(
            seed=np.uint64(context.seed),
            stream=philox.stream(context.epoch, philox.Purpose.BLOCKWISE),
            first=context.positions.start,
            batch=len(context.positions),
            grid=self._grid,
            complete=not self._settings.quirks,
        )
        place = _on_device if context.backend == "triton" else _on_host
        tensors = place(inputs, goals.counts, context.device)
        return tensors._asdict() | {"upperbound": goals.upperbound}


def _on_host(inputs: BlockwiseInputs, goals: NDArray[np.int64], device: torch.device) -> _Tensors:
    masks = blockwise_cpu.place(inputs, goals)
    indices = np.flatnonzero(masks)
    counts = masks.sum(axis=1)
    weights = np.repeat(1 / counts.clip(1).astype(np.float32), counts)
    return _Tensors(
        collated_masks=cuda.send(torch.from_numpy(masks), device),
        mask_indices_list=cuda.send(torch.from_numpy(indices), device),
        masks_weight=cuda.send(torch.from_numpy(weights), device),
        n_masked_patches=cuda.send(torch.from_numpy(np.array([len(indices)])), device),
    )


def _on_device(inputs: BlockwiseInputs, goals: NDArray[np.int64], device: torch.device) -> _Tensors:
    from gpuaug.kernels.blockwise import blockwise

    # Where a mask may fall short, the host places the same blocks and so need not ask the GPU.
    counts = goals if inputs.complete else blockwise_cpu.place(inputs, goals).sum(axis=1)
    offsets = counts.cumsum() - counts
    table = torch.from_numpy(np.stack([goals, offsets], axis=1))
    total = int(counts.sum())
    rows, columns = inputs.grid
    out = _Tensors(
        collated_masks=torch.empty((len(goals), rows * columns), dtype=torch.bool, device=device),
        mask_indices_list=torch.empty((total,), dtype=torch.int64, device=device),
        masks_weight=torch.empty((total,), dtype=torch.float32, device=device),
        n_masked_patches=torch.empty((1,), dtype=torch.int64, device=device),
    )
    with cuda.current(device):
        blockwise(
            masks=out.collated_masks,
            indices=out.mask_indices_list,
            weights=out.masks_weight,
            total=out.n_masked_patches,
            table=cuda.send(table, device),
            seed=int(inputs.seed),
            stream=inputs.stream,
            first=inputs.first,
            batch=inputs.batch,
            grid=inputs.grid,
            complete=inputs.complete,
        )
    return out
