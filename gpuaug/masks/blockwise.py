"""The masks of iBOT and DINOv2: blocks of many sizes, added until they cover a drawn share."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks, cuda, philox
from gpuaug.core.errors import SettingsError
from gpuaug.masks import blockwise_cpu
from gpuaug.masks.base import Masks, Shape
from gpuaug.masks.blockwise_cpu import Draws
from gpuaug.masks.blockwise_goals import Quota, by_batch, by_position
from gpuaug.masks.grid import check_share, image_grid


@dataclass(frozen=True)
class BlockwiseMask(Masks):
    """Masks `probability` of the views, each at a ratio of its patches drawn from `ratio`.

    There is a row for each of the leading views that have the first view's size, view-major.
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
        tensors = "collated_masks", "mask_indices_list", "masks_weight", "n_masked_patches"
        return *tensors, "upperbound"

    @staticmethod
    def published(patch_size: int = 16, **settings: Any) -> "BlockwiseMask":
        """The collator that DINOv2 was published with, quirks included.

        It shuffles ratios over each rank's batch, so they depend on the world size, and a mask
        stays short of its ratio when no further block is found.
        """
        return PublishedBlockwiseMask(patch_size, **settings)

    def sampler(self, shape: Shape, views: int = 1) -> "BlockwiseSampler":
        return BlockwiseSampler(self, shape, views)


class PublishedBlockwiseMask(BlockwiseMask):
    quirks: ClassVar[bool] = True


class BlockwiseSampler:
    def __init__(self, settings: BlockwiseMask, shape: Shape, views: int) -> None:
        self._settings = settings
        self._grid = rows, columns = image_grid(settings, shape)
        self._quota = Quota(rows * columns, views, settings.ratio, settings.probability)
        if min(rows, columns) < 2:
            raise SettingsError(f"No block fits in {rows}x{columns} patches. Lower patch_size.")
        if rows * columns * settings.ratio[1] < 1:
            raise SettingsError(
                f"ratio={settings.ratio} masks none of {rows}x{columns} patches. Raise ratio, or "
                "lower patch_size."
            )

    def draw(
        self,
        seed: int,
        epoch: int,
        start: int,
        positions: range,
        device: torch.device,
        backend: str,
    ) -> dict[str, Any]:
        quirks = self._settings.quirks
        stream = philox.stream(epoch, philox.Purpose.BLOCKWISE_GOALS)
        goals = (by_batch if quirks else by_position)(self._quota, seed, stream, positions)
        stream = philox.stream(epoch, philox.Purpose.BLOCKWISE)
        draws = Draws(
            np.uint64(seed), stream, positions.start, len(positions), self._grid, not quirks
        )
        tensors = (_on_device if backend == "triton" else _on_host)(draws, goals.counts, device)
        return dict(zip(self._settings.fields, [*tensors, goals.upperbound], strict=True))


def _on_host(draws: Draws, goals: NDArray[np.int64], device: torch.device) -> list[torch.Tensor]:
    masks = blockwise_cpu.place(draws, goals)
    indices, counts = np.flatnonzero(masks), masks.sum(axis=1)
    weights = np.repeat(1 / counts.clip(1).astype(np.float32), counts)
    arrays = masks, indices, weights, np.array([len(indices)])
    return [cuda.send(torch.from_numpy(array), device) for array in arrays]


def _on_device(draws: Draws, goals: NDArray[np.int64], device: torch.device) -> list[torch.Tensor]:
    from gpuaug.kernels import blockwise

    # Where a mask may fall short, the host places the same blocks and so need not ask the GPU.
    counts = goals if draws.complete else blockwise_cpu.place(draws, goals).sum(axis=1)
    table = torch.from_numpy(np.stack([goals, counts.cumsum() - counts], axis=1))
    total, (rows, columns) = int(counts.sum()), draws.grid
    out = (
        torch.empty((len(goals), rows * columns), dtype=torch.bool, device=device),
        torch.empty((total,), dtype=torch.int64, device=device),
        torch.empty((total,), dtype=torch.float32, device=device),
        torch.empty((1,), dtype=torch.int64, device=device),
    )
    with cuda.current(device):
        blockwise.blockwise(
            *out,
            cuda.send(table, device),
            seed=int(draws.seed),
            stream=draws.stream,
            first=draws.first,
            batch=draws.batch,
            grid=draws.grid,
            complete=draws.complete,
        )
    return [*out]
