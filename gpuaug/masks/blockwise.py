"""The masks of iBOT and DINOv2: blocks of many sizes, added until they cover a drawn share.

The native code makes the draws of kernels/blockwise.py, bit for bit. Sizes are in fixed point,
because a GPU's exponential rounds differently from the host's.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import native
from gpuaug.core.philox import Purpose, RandomKey, RandomStream, row_words
from gpuaug.core.system import cuda
from gpuaug.core.values.batch_step import BatchContext, ImageShape
from gpuaug.masks.base import Masks, MaskSampler, Published
from gpuaug.masks.choice import below, thin
from gpuaug.masks.grid import GridSize, check_share, image_grid

_ONE = 1 << 32  # One mask, in fixed point.

# The draws of `_goals_by_position`. They are keyed by a position, by a pair's number, and by 0.
_VIEW_DRAW = 0
_RATIO_DRAW = 1
_PHASE_DRAW = 2

# As published: a mask ends after 10 blocks in a row that do not fit, areas start at 4 patches, and
# aspects are log-uniform from 0.3 to 1 / 0.3.
_TRIES = 10
_MIN_AREA = 4
# exp(x) is taken as (1 + x / 4096) ** 4096, which is within 0.02%.
_SQUARINGS = 12
_LOG_ASPECT = 78_904  # log(1 / 0.3) / 4096, with 28 binary places.

_VIEW_DRAWS = 1 << 20  # Each view has this many draws of its own.
_PRIORITY_DRAWS = 1 << 19  # The first half of those place its blocks, and the second complete it.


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
        return (*_BlockwiseTensors._fields, "upperbound")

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


class _BlockwiseTensors(NamedTuple):
    """The batch's fields that are tensors."""

    collated_masks: torch.Tensor
    mask_indices_list: torch.Tensor
    masks_weight: torch.Tensor
    n_masked_patches: torch.Tensor


class BlockwiseInputs(NamedTuple):
    """All that a batch's masks depend on, besides how many patches each row aims at."""

    random: RandomStream
    batch: int
    grid: GridSize
    complete: bool  # Whether single patches make up for what the blocks leave short of the goal.


class BlockwiseSampler(MaskSampler):
    def __init__(self, settings: BlockwiseMask, shape: ImageShape, views: int) -> None:
        self._settings = settings
        self._grid = image_grid(settings, shape)
        rows, columns = self._grid
        self._views = views
        if min(rows, columns) < 2:
            raise SettingsError(f"No block fits in {rows}x{columns} patches. Lower patch_size.")
        if rows * columns * max(settings.ratio) < 1:
            raise SettingsError(
                f"ratio={settings.ratio} masks none of {rows}x{columns} patches. Raise ratio, or "
                "lower patch_size."
            )

    def draw(self, context: BatchContext) -> dict[str, Any]:
        draw_goals = _goals_by_batch if self._settings.quirks else _goals_by_position
        counts, upperbound = draw_goals(self._settings, math.prod(self._grid), self._views, context)
        inputs = BlockwiseInputs(
            random=context.key.bind(Purpose.BLOCKWISE),
            batch=context.rows,
            grid=self._grid,
            complete=not self._settings.quirks,
        )
        fill = _on_device if context.backend == "triton" else _on_host
        tensors = fill(inputs, counts, context.device)
        return tensors._asdict() | {"upperbound": upperbound}


def _on_host(
    inputs: BlockwiseInputs, goals: NDArray[np.int64], device: torch.device
) -> _BlockwiseTensors:
    masks = place(inputs, goals)
    indices = np.flatnonzero(masks)
    counts = masks.sum(axis=1)
    weights = np.repeat(1 / counts.clip(1).astype(np.float32), counts)
    return _BlockwiseTensors(
        collated_masks=cuda.send(torch.from_numpy(masks), device),
        mask_indices_list=cuda.send(torch.from_numpy(indices), device),
        masks_weight=cuda.send(torch.from_numpy(weights), device),
        n_masked_patches=cuda.send(torch.from_numpy(np.array([len(indices)])), device),
    )


def _on_device(
    inputs: BlockwiseInputs, goals: NDArray[np.int64], device: torch.device
) -> _BlockwiseTensors:
    from gpuaug.kernels.blockwise import blockwise

    # Where a mask may fall short, the host places the same blocks and so need not ask the GPU.
    counts = goals if inputs.complete else place(inputs, goals).sum(axis=1)
    offsets = counts.cumsum() - counts
    table = torch.from_numpy(np.stack([goals, offsets], axis=1))
    total = int(counts.sum())
    rows, columns = inputs.grid
    out = _BlockwiseTensors(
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
            **inputs.random.for_kernel(),
            batch=inputs.batch,
            grid=inputs.grid,
            complete=inputs.complete,
        )
    return out


class _Goals(NamedTuple):
    """How many patches each view's mask aims at."""

    counts: NDArray[np.int64]  # [views * B], view-major
    upperbound: int  # Of their sum. It depends on B and the settings alone.


def _goals_by_position(
    settings: BlockwiseMask, patches: int, views: int, context: BatchContext
) -> _Goals:
    """Goals that depend on the position alone, and yet balance within any run of positions.

    Masks are dealt out at even intervals along the epoch, each to a random view of its sample.
    Masks 2k and 2k + 1 have opposite ratios, so only the two at the ends of a run can be unpaired.
    """
    low, high = settings.ratio
    # The positions before p have (p * rate + phase) // _ONE masks in all.
    rate = round(settings.probability * _ONE) * views
    phase = int(_uniforms(context.key.at(0), 1, _PHASE_DRAW)[0] * _ONE)
    earlier_masks, fraction = divmod(context.key.first * rate + phase, _ONE)
    # Masks are numbered from the start of the first pair here. Sample i has those from
    # bounds[i] up to bounds[i + 1].
    first_pair, first_mask = divmod(earlier_masks, 2)
    bounds = first_mask + (fraction + rate * np.arange(context.rows + 1)) // _ONE

    # A sample's views take its masks in turn, from a random view on, until there are none left.
    rotation = (_uniforms(context.key, context.rows, _VIEW_DRAW) * views).astype(np.int64)
    numbers = bounds[:-1] + (np.arange(views)[:, None] + rotation) % views  # [views, B]
    is_masked = numbers < bounds[1:]

    pair, is_second = np.divmod(numbers, 2)
    shares = _uniforms(context.key.at(first_pair), int(pair.max()) + 1, _RATIO_DRAW)[pair]
    ratios = low + (high - low) * np.where(is_second, 1 - shares, shares)
    counts = np.where(is_masked, patches * ratios, 0).astype(np.int64)

    # A pair has the mean ratio. Each of two unpaired masks may exceed that by half the range.
    most_masks = (context.rows * rate + _ONE - 1) // _ONE
    upperbound = math.ceil(patches * (most_masks * (low + high) / 2 + high - low))
    return _Goals(counts.ravel(), upperbound)


def _goals_by_batch(
    settings: BlockwiseMask, patches: int, views: int, context: BatchContext
) -> _Goals:
    """As published: one ratio from each of as many equal intervals, shuffled over the batch."""
    low, high = settings.ratio
    rows = views * context.rows
    masked = int(rows * settings.probability)
    # In torch's float32, whose rounding decides the published bound.
    ratios = torch.linspace(low, high, masked + 1, dtype=torch.float32, device="cpu")
    edges = (patches * ratios).double().numpy()
    # Two numbers for each row: one shuffles the rows, and one picks from an interval.
    random = context.key.uniforms(Purpose.BLOCKWISE_GOALS, context.rows, 2 * views)
    keys, shares = random.T.reshape(2, rows)
    masked_rows = keys.argsort(kind="stable")[:masked]
    counts = np.zeros(rows, np.int64)
    counts[masked_rows] = edges[:-1] + np.diff(edges) * shares[:masked]
    return _Goals(counts, upperbound=int(np.floor(edges[1:]).sum()))


def _uniforms(key: RandomKey, count: int, draw: int) -> NDArray[np.float64]:
    """One of the goals' draws, at each of `count` positions."""
    return key.uniforms(Purpose.BLOCKWISE_GOALS, count, draw + 1)[:, draw]


def place(inputs: BlockwiseInputs, goals: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The masks as [views * B, patches], view-major."""
    masks = np.zeros((len(goals), math.prod(inputs.grid)), np.bool_)
    _place(inputs, goals, masks)
    return masks


@native
def _side(area: int, log_aspect: int) -> int:
    """round(sqrt(area * exp(log_aspect))). The area has 8 binary places, and the aspect 28."""
    aspect = (1 << 28) + log_aspect
    for _ in range(_SQUARINGS):
        aspect = aspect * aspect >> 28
    # Two of the product's 36 binary places are kept, so its root counts halves.
    halves = int(math.sqrt(area * aspect >> 34))
    return (halves + 1) >> 1


@native
def _add_block(
    inputs: BlockwiseInputs, sample: int, draw: int, limit: int, mask: NDArray[np.bool_]
) -> int:
    """Try one block, and return how many patches it adds: `limit` at most."""
    rows, columns = inputs.grid
    share, tilt, down, across = row_words(inputs.random, sample, draw)
    # Both are uniform: the area from _MIN_AREA to `limit`, and the other within +-_LOG_ASPECT.
    area = _MIN_AREA * 256 + (share * (limit - _MIN_AREA) >> 24)
    log_aspect = (tilt * _LOG_ASPECT >> 31) - _LOG_ASPECT
    height = _side(area, log_aspect)
    width = _side(area, -log_aspect)
    if height >= rows or width >= columns:
        return 0
    top = below(down, rows - height + 1)
    left = below(across, columns - width + 1)
    gain = 0
    for y in range(top, top + height):
        for x in range(left, left + width):
            gain += not mask[y * columns + x]
    if gain > limit:
        return 0
    for y in range(top, top + height):
        for x in range(left, left + width):
            mask[y * columns + x] = True
    return gain


@native
def _place(inputs: BlockwiseInputs, goals: NDArray[np.int64], masks: NDArray[np.bool_]) -> None:
    patches = masks.shape[1]
    free = np.empty(patches, np.bool_)
    for row in range(len(goals)):
        view, sample = divmod(row, inputs.batch)
        first_draw = view * _VIEW_DRAWS
        mask = masks[row]
        missing = goals[row]
        misses = 0
        draw = first_draw
        while missing and misses < _TRIES:
            gain = _add_block(inputs, sample, draw, min(missing, patches // 2), mask)
            missing -= gain
            misses = 0 if gain else misses + 1
            draw += 1
        if missing and inputs.complete:
            for patch in range(patches):
                free[patch] = not mask[patch]
            thin(inputs.random, sample, first_draw + _PRIORITY_DRAWS, free, missing)
            for patch in range(patches):
                mask[patch] |= free[patch]
